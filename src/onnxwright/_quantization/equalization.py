"""Cross-layer equalization: scale the channels between convolutions, in their weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from onnxwright._ir import Array, Graph, Node, Value
from onnxwright._ops import Trait, has_trait
from onnxwright._quantization.balancing import best_scale, by_channel, input_importance, one_grid
from onnxwright._quantization.emitter import Emitter
from onnxwright._quantization.layers import Layer
from onnxwright._quantization.statistics import Channels

_GAIN_FOR_EACH_MUL = 3
"""By how much a scale must lower the squared error, for each Mul that it needs."""

_SCALING_ALONG = (
    "Relu LeakyRelu PRelu MaxPool AveragePool GlobalAveragePool GlobalMaxPool Resize Identity"
).split()


@dataclass(eq=False)
class _Group:
    """Values whose channels are scaled alike."""

    values: list[Value]
    rounded: list[Channels] = field(default_factory=list)
    readers: list[Layer] = field(default_factory=list)
    entries: list[Value] = field(default_factory=list)
    """Those that no layer produces."""
    exits: list[tuple[Node, int]] = field(default_factory=list)
    """Readers that need the true values."""


def _channels(value: Value) -> int | None:
    shape = value.shape or ()
    return shape[1] if len(shape) > 1 and isinstance(shape[1], int) else None


def _carried(node: Node) -> list[int]:
    """The inputs that pass a positive scale of each channel on to the result."""
    if len(node.outputs) != 1 or not (count := _channels(node.output)):
        return []
    alike = [n for n, v in enumerate(node.inputs) if _channels(v) == count and not v.constant]
    ranked = [n for n in alike if node.inputs[n].rank == node.output.rank]
    if node.kind == "Add":
        return ranked if len(ranked) == 2 else []
    if node.kind == "Mul" and node.inputs[0] is not node.inputs[1]:
        return [n for n in ranked if not node.inputs[n].produced_by("Sigmoid", "HardSigmoid")][:1]
    if node.kind in ("Flatten", "Reshape", "Squeeze") and node.inputs[0].shape:
        return alike[:1] if alike[:1] == [0] and set(node.inputs[0].shape[2:]) <= {1} else []
    return [0] if node.kind in _SCALING_ALONG and 0 in alike else []


def _groups(layers: Mapping[Node, Layer], rounded: Mapping[Value, Channels]) -> Iterator[_Group]:
    seen = set[Value]()
    for start in (value for value in rounded if _channels(value)):
        if start in seen:
            continue
        group = _Group([start])
        seen.add(start)
        for value in group.values:
            producer, linked = value.producer, list[Value]()
            if producer and (slots := _carried(producer)):
                linked += [producer.inputs[slot] for slot in slots]
            elif not (producer in layers and value.produced_by("Conv")):
                group.entries.append(value)
            for reader in value.readers:
                for slot in (n for n, each in enumerate(reader.inputs) if each is value):
                    if slot in _carried(reader):
                        linked.append(reader.output)
                    elif (
                        reader in layers and not slot and (reader.kind == "Conv" or value.rank == 2)
                    ):
                        group.readers.append(layers[reader])
                    elif not has_trait(reader, Trait.SIZING):
                        group.exits.append((reader, slot))
            group.values += [each for each in dict.fromkeys(linked) if each not in seen]
            seen.update(linked)
        group.rounded = [rounded[value] for value in group.values if value in rounded]
        yield group


def _importances(graph: Graph, layers: Mapping[Node, Layer]) -> dict[Value, Array]:
    """About how much an error in each channel of a value moves what follows, squared."""
    found: dict[Value, Array] = {}
    for node in reversed(graph.nodes):
        if len(node.outputs) != 1 or not (count := _channels(node.output)):
            continue
        after = found.setdefault(node.output, np.ones(count))
        if (layer := layers.get(node)) and (node.kind == "Conv" or node.output.rank == 2):
            energies = by_channel(layer, np.square(layer.matrices())).sum(-1)
            shares = {layer.input: (after.reshape(layer.groups, 1, -1) @ energies).ravel()}
        else:
            shares = {value: after for value in node.inputs if not value.constant}
        for value, share in shares.items():
            if _channels(value) == len(share) and share.mean() > 0:
                found[value] = found.get(value, 0) + share / share.mean()
    return found


def equalize(
    graph: Graph, limits: Mapping[Layer, int], rounded: Mapping[Value, Channels]
) -> dict[str, tuple[Channels, Array]]:
    """Rewrite the float model. Returns, by name, where each rounded value's statistics are now.

    `limits` has each product with the limit of its integer weights.
    """
    layers = {layer.node: layer for layer in limits if layer.has_constant_bias}
    importances, emitter = _importances(graph, layers), Emitter(graph)
    moved = {value.name: (channels, np.ones(1, np.float32)) for value, channels in rounded.items()}
    chosen = []
    for group in _groups(layers, rounded):
        count = _channels(group.values[0])
        is_inside = all(n.graph is graph and n is not graph.result for n, _ in group.exits)
        if not is_inside or any(len(each.low) != count for each in group.rounded):
            continue
        readers = [
            (r, importances.get(r.node.output, np.ones(r.weight.shape[r.axis])), limits[r])
            for r in group.readers
        ]
        importance = importances.get(group.values[0], np.ones(count or 0))
        importance = input_importance(readers) if readers else importance
        ranges = [(each.low, each.high) for each in group.rounded]
        variance = np.max([each.variance for each in group.rounded], 0)
        scale, error, present = best_scale(*one_grid(ranges), variance, importance, readers)
        muls = len(group.entries) + len({node.inputs[slot] for node, slot in group.exits})
        if present > error * max(1.05, _GAIN_FOR_EACH_MUL * muls):
            chosen.append((group, scale))
    for group, scale in chosen:
        names = _apply(group, scale, layers, emitter)
        moved |= {names[v]: (rounded[v], scale) for v in group.values if v in rounded}
    emitter.finish()
    return moved


def _apply(
    group: _Group, scale: Array, layers: Mapping[Node, Layer], emitter: Emitter
) -> dict[Value, str]:
    """Divide the group's values by `scale`. Returns the name of each one's scaled form."""

    def along(value: Value, factors: Array) -> Array:
        return factors.reshape(-1, *[1] * ((value.rank or 2) - 2))

    names, restored = {value: value.name for value in group.values}, dict[Value, Value]()
    exits = {(node, slot): node.inputs[slot] for node, slot in group.exits}
    for value in group.values:
        if value in group.entries:
            readers = list(value.readers)
            scaled = emitter.add("Mul", [value, along(value, 1 / scale)], f"{value.name}_scaled")
            for node in readers:
                node.set_inputs(
                    scaled if v is value and (node, n) not in exits else v
                    for n, v in enumerate(node.inputs)
                )
            names[value], restored[value] = scaled.name, value
        elif value.producer and value.producer in layers:
            layer = layers[value.producer]
            emitter.set_weight(layer, layer.matrices() / scale.reshape(layer.groups, -1, 1))
            if bias := layer.node.input(2):
                assert bias.constant
                emitter.set_input(layer.node, 2, bias.constant.array() / scale)
    for (node, slot), value in exits.items():
        if value not in restored:
            restored[value] = emitter.add("Mul", [value, along(value, scale)], f"{value.name}_true")
        emitter.set_input(node, slot, restored[value])
    for layer in group.readers:
        matrices = by_channel(layer, layer.matrices()) * scale.reshape(layer.groups, 1, -1, 1)
        emitter.set_weight(layer, matrices)
    return names

"""Name the node behind a value that differs."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxwright._compare.elements import Distance
from onnxwright._ir import Array, Graph, Node, Tensor, Value, dtypes
from onnxwright._ir.provenance import module_path
from onnxwright._ir.walks import region
from onnxwright._results import Divergence

MOST_NAMED = 40
_SAMPLED = 1024


def culprit(nodes: Sequence[Node], theirs: Sequence[Node], changing: Collection[Value]) -> Node:
    """Which of several nodes, whose work `theirs` do in their own way, most likely differs.

    That is the one with the most weights that the other side lacks, or else the first whose
    like the other side lacks.
    """
    if len(nodes) == 1:
        return nodes[0]
    stored = [t for node in theirs for value in node.inputs if (t := _stored(value))]
    lacking = {
        node: sum(_lacking(tensor, stored) for tensor in _weights(node, changing)) for node in nodes
    }
    if any(lacking.values()):
        return max(nodes, key=lacking.__getitem__)
    forms = [_form(node) for node in theirs]
    return next((node for node in nodes if _form(node) not in forms), nodes[-1])


def _form(node: Node) -> tuple[str, str]:
    plain = {k: v for k, v in node.attributes.items() if isinstance(v, int | float | str | tuple)}
    return node.kind, "" if node.subgraphs else str(sorted(plain.items()))


def _stored(value: Value) -> Tensor | None:
    tensor = value.tensor or (value.constant if value.produced_by("Constant") else None)
    is_weight = tensor and (tensor.dtype in dtypes.FLOATS or dtypes.bits(tensor.dtype) == 8)
    return tensor if tensor and is_weight and tensor.dtype in dtypes.NATIVE else None


def _weights(node: Node, changing: Collection[Value]) -> Iterator[Tensor]:
    """Also those that are transposed, cast or dequantized first."""
    fixed = [value for value in node.inputs if value not in changing]
    behind = (each for before in region(fixed, lambda _: False)[0] for each in before.inputs)
    yield from filter(None, map(_stored, dict.fromkeys([*fixed, *behind])))


def _lacking(weight: Tensor, stored: Sequence[Tensor]) -> float:
    """About how many of its elements occur in none of `stored`, in whatever arrangement."""
    if not weight.size:
        return 0
    sample: Array = np.unique(weight.array().ravel()[:: math.ceil(weight.size / _SAMPLED)])
    found = np.zeros(sample.size, bool)
    for other in stored:
        elements = other.array().ravel()
        places = np.searchsorted(sample, elements).clip(max=sample.size - 1)
        found[places[sample[places] == elements]] = True
    return float(weight.size * (1 - found.mean()))


def named_in(message: str, nodes: Sequence[Node]) -> Node | None:
    """The node that a runtime's complaint speaks of. A short name may be in it by chance."""
    named = [
        node
        for node in nodes
        if len(node.label) > 3 and node.label != node.op and node.label in message
        if re.search(rf"(?<![\w/.]){re.escape(node.label)}(?![\w/])", message)
        # An unnamed node goes by its output, which may be a plain word such as "input".
        if node.name or not node.label.isalpha()
    ]
    return max(named, key=lambda node: len(node.label), default=None)


def refused_node(message: str, graph: Graph, feeds: Mapping[str, Any]) -> Divergence | None:
    """The place of a failure, if the message names a node that the first model has too."""
    if not (node := named_in(message, list(graph.nodes))) or not node.outputs:
        return None
    apart = Distance(math.inf, message.rstrip("."))
    return replace(divergence_at(node, node.output, apart, math.inf, feeds), kind="failure")


def divergence_at(
    node: Node, value: Value, apart: Distance, input_error: float, seen: Mapping[str, Any]
) -> Divergence:
    """`seen` has something with a shape for the values that were looked at."""
    shapes = {
        each.name: getattr(seen.get(each.name), "shape", each.fact.static_shape)
        for each in (*node.inputs, value)
    }
    return Divergence(
        node=node.label,
        value=value.name,
        detail=apart.detail,
        operator=node.kind,
        module=module_path(node),
        shapes={name: list(shape) for name, shape in shapes.items() if name and shape is not None},
        error=apart.error if math.isfinite(apart.error) else None,
        input_error=input_error if math.isfinite(input_error) else None,
    )

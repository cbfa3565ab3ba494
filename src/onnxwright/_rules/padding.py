"""Fold Pad into the nodes that can pad."""

from __future__ import annotations

import math

from onnxwright._dims import nonzero
from onnxwright._ir import Node, Value
from onnxwright._ops.parameters import constant_ints, constant_number
from onnxwright._rewrite import Builder, RuleSet
from onnxwright._rules.matching import sole_reader

rule = RULES = RuleSet()


def amounts(pad: Node) -> list[int] | None:
    """A Pad's constant amounts, for every axis."""
    pads, axes, rank = constant_ints(pad, "pads"), constant_ints(pad, "axes"), pad.inputs[0].rank
    if not pads or axes is None or (axes and not rank):
        return None
    if not axes or not rank:
        return list(pads)
    full = [0] * (2 * rank)
    for index, axis in enumerate(axes):
        full[axis % rank], full[axis % rank + rank] = pads[index], pads[index + len(axes)]
    return full


def _filling(pad: Node | None) -> tuple[list[int], float] | None:
    """The amounts and the value of a Pad that only adds constant elements."""
    if pad is None or pad.attributes.get("mode", "constant") != "constant":
        return None
    pads, fill = amounts(pad), constant_number(pad, "value", 0)
    return None if pads is None or fill is None or min(pads) < 0 else (pads, fill)


@rule("Pad")
def merge_pads(outer: Node, op: Builder) -> Value | None:
    """Two Pads with the same constant are one."""
    inner = outer.inputs[0].solely_from("Pad")
    first, second = _filling(inner), _filling(outer)
    if inner is None or first is None or second is None or first[1] != second[1]:
        return None
    total = [a + b for a, b in zip(first[0], second[0])]
    return op.like(outer, inner.inputs[0], *outer.inputs[1:3], pads=total)


@rule("Conv", "AveragePool", "MaxPool")
def fold_pad(node: Node, op: Builder) -> Value | None:
    """A convolution or a pool does the padding itself, where that gives the same values."""
    pad = node.inputs[0].produced_by("Pad")
    filling, attributes = _filling(pad), node.attributes
    if pad is None or filling is None or attributes.get("auto_pad", "VALID").startswith("SAME"):
        return None
    (pads, fill), rank = filling, len(filling[0]) // 2
    own = attributes.get("pads") or [0] * (2 * rank - 4)
    if any(pads[:2] + pads[rank : rank + 2]) or (
        any(own) and attributes.get("auto_pad") == "VALID"
    ):
        return None
    total = [a + b for a, b in zip(own, pads[2:rank] + pads[rank + 2 :])]
    changes: dict[str, object] = {"pads": total, "auto_pad": None}
    if node.op != "Conv":
        plain = not attributes.get("ceil_mode") and set(attributes.get("dilations", [1])) == {1}
        inside = all(amount < size for amount, size in zip(total, attributes["kernel_shape"] * 2))
        filled = all(map(nonzero, pad.inputs[0].shape[1:] if pad.inputs[0].shape else [0]))
        if not plain or not inside or not filled or len(node.outputs) > 1:
            return None
    if node.op == "AveragePool":
        if any(own) and not attributes.get("count_include_pad"):
            return None
        changes["count_include_pad"] = 1
    if node.op == "MaxPool":  # Its own padding never wins.
        harmless = fill == -math.inf or (fill <= 0 and pad.inputs[0].produced_by("Relu"))
    else:
        harmless = fill == 0
    return op.like(node, pad.inputs[0], *node.inputs[1:], **changes) if harmless else None


@rule("Unsqueeze")
def move_pad_to_conv(node: Node, op: Builder) -> Value | None:
    """A Pad moves past the Unsqueeze between it and a Conv, which can then absorb it."""
    pad = node.inputs[0].solely_from("Pad")
    filling, axes, rank = _filling(pad), constant_ints(node, "axes"), node.output.rank
    if not (pad and filling and axes and rank and sole_reader(node.output, "Conv")) or filling[1]:
        return None
    added, amount = {axis % rank for axis in axes}, iter(filling[0])
    pads = [0 if index % rank in added else next(amount) for index in range(2 * rank)]
    if any(pads[:2] + pads[rank : rank + 2]):
        return None
    return op.like(pad, op.like(node, pad.inputs[0], *node.inputs[1:]), pads=pads)

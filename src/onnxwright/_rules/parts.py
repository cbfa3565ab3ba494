"""Which part of its input a Slice, a Split or a Gather takes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from onnxwright._dims import Dim, nonzero
from onnxwright._ir import Node, Value
from onnxwright._ops.families.slicing import cut
from onnxwright._ops.parameters import constant_ints
from onnxwright._rewrite import Builder
from onnxwright._rules.matching import scalar


class Bounds(NamedTuple):
    start: int
    end: int
    step: int


def bounds(node: Node) -> dict[int, Bounds] | None:
    """A Slice's constant bounds by axis."""
    starts, ends, axes, steps = (
        constant_ints(node, n) for n in ("starts", "ends", "axes", "steps")
    )
    rank = node.inputs[0].rank
    if starts is None or ends is None or axes is None or steps is None or not rank:
        return None
    rows = zip(axes or itertools.count(), starts, ends, steps or itertools.repeat(1))
    return {axis % rank: Bounds(start, end, step) for axis, start, end, step in rows}


def sliced(op: Builder, x: Value, by_axis: dict[int, Bounds], after: Node | None = None) -> Value:
    starts, ends, steps = zip(*by_axis.values())
    parameters = {"starts": starts, "ends": ends, "axes": list(by_axis)}
    parameters |= {"steps": steps} if set(steps) != {1} else {}
    return op.make("Slice", [x], parameters, after=after).output


class Part(NamedTuple):
    """The elements from `start` up to `end` along one axis of `whole`."""

    whole: Value
    axis: int
    start: Dim
    end: Dim


def as_part(value: Value) -> Part | None:
    node = value.produced_by("Slice", "Split", "Gather")
    if node is None or (shape := node.inputs[0].shape) is None or value.rank != len(shape):
        return None
    whole, axis = node.inputs[0], node.attributes.get("axis", 0) % max(len(shape), 1)
    if node.op == "Split":
        lengths = [
            (each.shape or ())[axis] for each in node.outputs[: node.outputs.index(value) + 1]
        ]
        return Part(whole, axis, sum(lengths[:-1]), sum(lengths))
    if node.op == "Gather":
        items = node.inputs[1].fact.items if node.inputs[1].constant else None
        if (
            not items
            or not isinstance(first := items[0], int)
            or first < 0 <= first + len(items) - 1
        ):
            return None
        start = first if first >= 0 else shape[axis] + first
        consecutive = items == tuple(range(first, first + len(items)))
        return Part(whole, axis, start, start + len(items)) if consecutive else None
    cuts = {axis: cut(shape[axis], *each) for axis, each in (bounds(node) or {}).items()}
    cuts = {axis: each for axis, each in cuts.items() if each != (0, shape[axis], 1)}
    if len(cuts) != 1:
        return None
    ((axis, (first_, length, step)),) = cuts.items()
    return Part(whole, axis, first_, first_ + length) if step == 1 else None


def as_element(value: Value) -> Part | None:
    """The part that a Gather with a scalar index takes, before it drops the axis."""
    node = value.produced_by("Gather")
    if node is None or node.inputs[1].rank != 0 or not (shape := node.inputs[0].shape):
        return None
    index, axis = scalar(node.inputs[1]), node.attributes.get("axis", 0) % len(shape)
    if index is None:
        return None
    start = index if index >= 0 else shape[axis] + index
    return Part(node.inputs[0], axis, start, start + 1)


def split(op: Builder, x: Value, axis: int, lengths: Sequence[Dim]) -> list[Value] | None:
    """`x` in consecutive parts, whose lengths must be constant or all alike."""
    attributes: dict[str, object] = {"axis": axis}
    if all(isinstance(length, int) for length in lengths):
        attributes["split"] = list(lengths)
    elif len(set(lengths)) > 1 or not nonzero(lengths[0]):
        return None
    elif op.opset >= 18:
        attributes["num_outputs"] = len(lengths)
    return op.make("Split", [x], attributes, len(lengths)).outputs

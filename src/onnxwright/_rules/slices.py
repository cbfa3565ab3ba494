"""Slices and Concats."""

from __future__ import annotations

import itertools

from onnxwright._dims import UNKNOWN, Dim
from onnxwright._ir import Node, Value
from onnxwright._ops.families.slicing import FAR, cut
from onnxwright._rewrite import Builder, RuleSet
from onnxwright._rules.matching import same_shape
from onnxwright._rules.parts import Bounds, Part, as_element, as_part, bounds, sliced
from onnxwright._rules.views import view

rule = RULES = RuleSet()


def _composed(first: Bounds, second: Bounds, size: Dim) -> Bounds | None:
    if isinstance(size, int):
        one = cut(size, *first)
        two = cut(one.length, *second)
        start, step = one.first + two.first * one.step, one.step * two.step
        if not isinstance(start, int) or not isinstance(two.length, int) or abs(step) >= FAR:
            return None
        end = start + (two.length - 1) * step + (1 if step > 0 else -1)
        return Bounds(start, end if end >= 0 else -FAR, step) if two.length else Bounds(0, 0, 1)
    if (
        first.step != 1
        or second.step < 1
        or not 0 <= first.start < FAR
        or not 0 <= second.start < FAR
    ):
        return None
    if second.end >= FAR:
        end = first.end
    elif second.end >= 0 and first.end >= 0:
        end = min(first.end, first.start + second.end)
    elif second.end < 0 and (first.end < 0 or first.end >= FAR):
        end = max(min(first.end, 0) + second.end, -FAR)
    else:
        return None
    return Bounds(first.start + second.start, end, second.step)


@rule("Slice")
def merge_slices(outer: Node, op: Builder) -> Value | None:
    """Two Slices in a row are one."""
    inner = outer.inputs[0].produced_by("Slice")
    if inner is None or not (merged := bounds(inner)) or not (later := bounds(outer)):
        return None
    x = inner.inputs[0]
    if x.shape is None or any(
        b.step < 0 and b.end >= FAR for b in (*merged.values(), *later.values())
    ):
        return None
    for axis, second in later.items():
        both = _composed(merged[axis], second, x.shape[axis]) if axis in merged else second
        if both is None:
            return None
        merged[axis] = both
    return sliced(op, x, merged, outer)


def _axis(concat: Node) -> int:
    axis: int = concat.attributes["axis"]
    return axis % concat.output.rank if concat.output.rank else axis


@rule("Concat")
def drop_empty_operands(node: Node, op: Builder) -> Value | None:
    """A tensor of length 0 adds nothing to a Concat."""
    kept = [x for x in node.inputs if x.shape is None or x.shape[_axis(node)] != 0]
    return op.like(node, *kept) if 0 < len(kept) < len(node.inputs) else None


@rule("Concat")
def merge_concats(outer: Node, op: Builder) -> Value | None:
    """A Concat of Concats on one axis is one."""
    inputs: list[Value] = []
    for x in outer.inputs:
        inner = x.solely_from("Concat")
        inputs += inner.inputs if inner and _axis(inner) == _axis(outer) else [x]
    return op.like(outer, *inputs) if inputs != outer.inputs and len(inputs) <= 256 else None


@rule("Concat")
def rejoin_parts(node: Node, op: Builder) -> Value | None:
    """Joining all the parts of a tensor in their order gives that tensor."""
    first = as_part(node.inputs[0])
    if first is None or first.axis != _axis(node) or first.whole.shape is None:
        return None
    end: Dim = 0
    for part in map(as_part, node.inputs):
        if part is None or part[:3] != (first.whole, first.axis, end) or part.end is UNKNOWN:
            return None
        end = part.end
    return first.whole if end == first.whole.shape[first.axis] else None


@rule("Slice", "Split", "Gather")
def pick_from_concat(node: Node, op: Builder) -> list[Value | None] | None:
    """A part of a Concat that is exactly one of its inputs is that input."""
    concat = node.inputs[0].produced_by("Concat")
    if concat is None or concat.output.shape is None or any(x.shape is None for x in concat.inputs):
        return None
    axis = _axis(concat)
    ends = list(itertools.accumulate((x.shape or ())[axis] for x in concat.inputs))
    pieces = {
        Part(concat.output, axis, *span): x for x, *span in zip(concat.inputs, [0, *ends], ends)
    }
    if (element := as_element(node.output)) and node.output.shape is not None:
        piece = pieces.get(element)
        return [view(op, piece, node.output.shape) if piece else None]
    return [pieces.get(part) if (part := as_part(value)) else None for value in node.outputs]


@rule("Gather")
def drop_whole_gather(node: Node, op: Builder) -> Value | None:
    """Gathering every element in order does nothing."""
    x = node.inputs[0]
    whole = same_shape(x, node.output) and (part := as_part(node.output)) and part.start == 0
    return x if whole else None

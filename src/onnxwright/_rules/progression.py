"""Integer tensors whose elements rise evenly along each axis, as indices made by Range do."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxwright._dims import UNKNOWN, Dim, at_least, lower, upper
from onnxwright._ir import Shape, Value, dtypes
from onnxwright._ops.families.reshaping import permutation
from onnxwright._rules.matching import VIEWS


class Progression(NamedTuple):
    """Element `i` is `offset + sum(i * steps)`. An axis of size 1 has step 0."""

    offset: Dim
    steps: tuple[Dim, ...]
    shape: Shape

    @staticmethod
    def of(value: Value, depth: int = 12) -> Progression | None:
        shape = value.shape
        if value.dtype not in dtypes.INDICES or shape is None or not depth:
            return None
        found = _of_known(value, shape) or _of_computed(value, shape, depth - 1)
        if found is None or UNKNOWN in (found.offset, *found.steps):
            return None
        steps = (0,) * (len(shape) - len(found.steps)) + found.steps
        return Progression(
            found.offset, tuple(0 if n == 1 else s for n, s in zip(shape, steps)), shape
        )

    def widened(self, shape: Shape) -> Progression | None:
        """The same after broadcasting, unless an axis that varies might have been a 1."""
        extra = len(shape) - len(self.shape)
        if any(step != 0 and a != b for step, a, b in zip(self.steps, self.shape, shape[extra:])):
            return None
        return Progression(self.offset, (0,) * extra + self.steps, shape)

    def extremes(self) -> tuple[Dim, Dim] | None:
        low = high = self.offset
        for step, size in zip(self.steps, self.shape):
            if lower(step) >= 0:
                high += step * (size - 1)
            elif upper(step) <= 0:
                low += step * (size - 1)
            else:
                return None
        return low, high


def _of_known(value: Value, shape: Shape) -> Progression | None:
    items = value.fact.items
    if items and len(items) == 1 and not isinstance(items[0], tuple):
        return Progression(items[0], (), shape)
    if value.constant is None or not 0 < value.constant.size <= 1 << 16:
        return None
    array = value.constant.array().astype(np.int64)
    steps = [np.unique(np.diff(array, axis=axis)) for axis in range(array.ndim)]
    if any(len(each) > 1 for each in steps) or np.abs(array).max() >= 1 << 31:
        return None
    return Progression(int(array.item(0)), tuple(int(each.sum()) for each in steps), shape)


def _of_computed(value: Value, shape: Shape, depth: int) -> Progression | None:
    node = value.produced_by("Range", "Add", "Sub", "Mul", "Expand", "Cast", "Transpose", *VIEWS)
    first = Progression.of(node.inputs[0], depth) if node else None
    if node is None or first is None:
        return None
    if node.op in VIEWS:
        old = [(size, step) for size, step in zip(first.shape, first.steps) if size != 1]
        if [size for size, _ in old] != [size for size in shape if size != 1]:
            return None
        return Progression(
            first.offset, tuple(0 if n == 1 else old.pop(0)[1] for n in shape), shape
        )
    if node.op == "Transpose":
        return Progression(
            first.offset, tuple(first.steps[a] for a in permutation(node) or ()), shape
        )
    if node.op in ("Expand", "Cast"):
        return first.widened(shape)
    second = Progression.of(node.inputs[-1], depth // 2)
    if second is not None and node.op == "Range":
        return Progression(first.offset, (second.offset,), shape)
    left, right = first.widened(shape), second.widened(shape) if second else None
    if left is None or right is None:
        return None
    if node.op != "Mul":
        sign = 1 if node.op == "Add" else -1
        steps = tuple(a + sign * b for a, b in zip(left.steps, right.steps))
        return Progression(left.offset + sign * right.offset, steps, shape)
    for varying, (factor, own, _) in ((left, right), (right, left)):
        if set(own) <= {0}:
            return Progression(
                varying.offset * factor, tuple(s * factor for s in varying.steps), shape
            )
    return None


def decided(value: Value) -> bool | None:
    """The one outcome of a comparison of progressions, if their ranges do not overlap."""
    node = value.produced_by("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
    sides = [Progression.of(x) for x in node.inputs] if node else []
    ranges = [found for side in sides if side and (found := side.extremes())]
    if node is None or len(ranges) < 2:
        return None
    (low, high), (other_low, other_high) = ranges if "Less" in node.op else ranges[::-1]
    strict = int(not node.op.endswith("Equal"))
    if at_least(other_low, high + strict):
        return True
    return False if at_least(low + strict, other_high + 1) else None

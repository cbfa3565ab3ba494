"""Building blocks for translations that compute with indices."""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright._export.context import Context, Operand, Size, Symbolic, is_nonnegative
from onnxwright._ir import Value, dtypes

END = 2**63 - 1


def as_index(g: Context, index: Operand) -> Value:
    return g.tensor(index, dtypes.INT64)


def flat(g: Context, x: Value) -> Value:
    return x if g.rank(x) == 1 else g.Reshape(x, [-1])


def at_least_1d(g: Context, x: Value) -> Value:
    """PyTorch indexes a scalar as if it had one dimension."""
    return x if g.rank(x) else flat(g, x)


def with_rank_of(g: Context, result: Value, original: Value) -> Value:
    """Undo `at_least_1d`."""
    return result if g.rank(original) else g.reshape(result, [])


def count_up(g: Context, count: Size) -> Value:
    return g.Range(0, as_index(g, count), 1)


def along(g: Context, vector: Value, axis: int, rank: int) -> Value:
    """A vector laid along one axis of a tensor whose other sizes are 1."""
    others = [each for each in range(rank) if each != axis]
    return g.Unsqueeze(vector, axes=others) if others else vector


def from_start(g: Context, position: Size, size: Size) -> Size:
    """A position that may count from the end, counted from the start."""
    if isinstance(position, int):
        return position if position >= 0 else size + position
    if is_nonnegative(position):
        return position
    return position + size * Symbolic(g, as_index(g, g.Less(position.value, 0)))


def transposed(g: Context, x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else g.Transpose(x, perm=list(order))


def filled(g: Context, number: Operand, like: Value, dtype: int | None = None) -> Value:
    return g.Expand(g.tensor(number, dtype), g.Shape(like))


def choose(g: Context, condition: Value, chosen: Value, other: Value) -> Value:
    if chosen.dtype == dtypes.BOOL:  # Few runtimes have a Where for booleans.
        return g.Or(g.And(condition, chosen), g.And(g.Not(condition), other))
    return g.Where(condition, chosen, other)


def wrapped(g: Context, index: Value, size: Size) -> Value:
    """Indices that may count from the end, counted from the start."""
    return g.Where(g.Less(index, 0), g.Add(index, as_index(g, size)), index)


def spread(g: Context, vector: Value, axis: int, like: Value) -> Value:
    """A vector along one axis, repeated to the shape of `like`."""
    return g.Expand(along(g, vector, axis, g.rank(like)), g.Shape(like))


def restored(g: Context, x: Value, order: Sequence[int]) -> Value:
    """Undo `transposed`."""
    return transposed(g, x, [order.index(axis) for axis in range(len(order))])

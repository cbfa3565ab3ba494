"""Sorting, order statistics and searches in sorted data."""

from __future__ import annotations

import math
from functools import partial

from onnxwright._export.aten.positions import (
    along,
    as_index,
    at_least_1d,
    choose,
    count_up,
    filled,
    flat,
    spread,
    with_rank_of,
)
from onnxwright._export.context import Context, Operand, Size, aten
from onnxwright._ir import Value, dtypes

_FEW_BOUNDARIES = 64
"""Up to this many are all compared at once; more are bisected."""


def _ordered(g: Context, x: Value) -> Value:
    return g.tensor(x, dtypes.INT32) if x.dtype == dtypes.BOOL else x


@aten("topk")
def topk(
    g: Context, x: Value, k: Size, dim: int = -1, largest: bool = True, ordered: bool = True
) -> list[Value]:
    if not g.rank(x):
        return [x, g.constant(0)]
    attributes = {"axis": g.axis(x, dim), "largest": int(largest)}
    return g.make("TopK", [_ordered(g, x), g.vector([k])], attributes, 2).outputs


@aten("sort")
def sort(
    g: Context, x: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> list[Value]:
    """TopK is always stable."""
    return topk(g, x, g.size(at_least_1d(g, x), dim), dim, descending)


@aten("argsort")
def argsort(
    g: Context, x: Value, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Value:
    return sort(g, x, dim, descending)[1]


def _nan_last(g: Context, x: Value) -> Value:
    """TopK does not say where it puts NaN."""
    if x.dtype not in dtypes.FLOATS:
        return x
    return g.Where(g.IsNaN(x), g.tensor(math.inf, x.dtype), x)


def _picked(g: Context, x: Value, axis: int, index: Value, keepdim: bool) -> list[Value]:
    """The elements at an index of size 1 on the axis, and the index."""
    results = [g.GatherElements(at_least_1d(g, x), index, axis=axis), index]
    return results if keepdim and g.rank(x) else [g.Squeeze(r, axes=[axis]) for r in results]


@aten("kthvalue")
def kthvalue(g: Context, x: Value, k: Size, dim: int = -1, keepdim: bool = False) -> list[Value]:
    axis = g.axis(x, dim)
    order = topk(g, _nan_last(g, at_least_1d(g, x)), k, axis, largest=False)[1]
    return _picked(g, x, axis, g.Gather(order, [-1], axis=axis), keepdim)


def _median(
    skips_nan: bool, g: Context, x: Value, dim: int | None = None, keepdim: bool = False
) -> list[Value] | Value:
    if dim is None:
        return _median_along(skips_nan, g, flat(g, x), 0, False)[0]
    return _median_along(skips_nan, g, x, g.axis(x, dim), keepdim)


def _median_along(skips_nan: bool, g: Context, x: Value, axis: int, keepdim: bool) -> list[Value]:
    items = at_least_1d(g, x)
    size, order = g.size(items, axis), argsort(g, _nan_last(g, items), axis)
    index = g.Gather(order, g.vector([(size - 1) // 2]), axis=axis)
    if x.dtype in dtypes.FLOATS:
        is_nan = g.tensor(g.IsNaN(items), dtypes.INT32)
        nans = as_index(g, g.ReduceSum(is_nan, axes=[axis]))
        if skips_nan:
            middle = g.Div(g.Max(g.Sub(as_index(g, size - 1), nans), 0), 2)
            index = g.GatherElements(order, middle, axis=axis)
        else:
            index = g.Where(g.Greater(nans, 0), g.ArgMax(is_nan, axis=axis), index)
    return _picked(g, x, axis, index, keepdim)


aten("median")(partial(_median, False))
aten("nanmedian")(partial(_median, True))


@aten("mode")
def mode(g: Context, x: Value, dim: int = -1, keepdim: bool = False) -> list[Value]:
    axis = g.axis(x, dim)
    values, order = sort(g, at_least_1d(g, x), axis)
    same = g.Equal(g.Unsqueeze(values, axes=[axis]), g.Unsqueeze(values, axes=[axis + 1]))
    counts = g.ReduceSum(g.tensor(same, dtypes.INT32), axes=[axis], keepdims=0)
    # The last of the smallest value that is most frequent.
    last = g.Add(g.ArgMax(counts, axis=axis), as_index(g, g.ReduceMax(counts, axes=[axis])))
    return _picked(g, x, axis, g.GatherElements(order, g.Sub(last, 1), axis=axis), keepdim)


def _running(comparison: str, g: Context, x: Value, dim: int) -> list[Value]:
    """The extreme so far. Among equals the latest wins, and NaN beats every number."""
    axis, items = g.axis(x, dim), _ordered(g, at_least_1d(g, x))
    size, rank = g.size(items, axis), g.rank(items)
    positions = count_up(g, size)

    def replaces(later: Value, earlier: Value) -> Value:
        wins = g.make(comparison, [later, earlier], {}).output
        return g.Or(wins, g.IsNaN(later)) if x.dtype in dtypes.FLOATS else wins

    if isinstance(size, int):
        best, index = items, spread(g, positions, axis, items)
        for step in range(max(size - 1, 0).bit_length()):
            back = g.Max(g.Sub(positions, 1 << step), 0)
            earlier = g.Gather(best, back, axis=axis)
            wins = replaces(best, earlier)
            best = g.Where(wins, best, earlier)
            index = g.Where(wins, index, g.Gather(index, back, axis=axis))
    else:
        # The number of doublings is not known, so each element meets every other.
        row, column = (along(g, positions, at, rank + 1) for at in (axis, axis + 1))
        ahead = g.Less(row, column)
        wins = replaces(g.Unsqueeze(items, axes=[axis + 1]), g.Unsqueeze(items, axes=[axis]))
        records = g.ReduceMin(as_index(g, g.Or(wins, ahead)), axes=[axis + 1])
        places = g.Mul(g.Mul(records, row), as_index(g, g.Not(g.Greater(row, column))))
        index = g.ReduceMax(places, axes=[axis], keepdims=0)
        best = g.GatherElements(items, index, axis=axis)
    return [with_rank_of(g, each, x) for each in (best, index)]


aten("cummax")(partial(_running, "GreaterOrEqual"))
aten("cummin")(partial(_running, "LessOrEqual"))


def _insertion_points(g: Context, boundaries: Value, values: Value, right: bool) -> Value:
    last, size = g.rank(boundaries) - 1, g.size(boundaries, -1)

    def passes(boundary: Value, value: Value) -> Value:
        """Negated, so that NaN passes them all."""
        return g.Not((g.Greater if right else g.GreaterOrEqual)(boundary, value))

    if not isinstance(size, int) or size <= _FEW_BOUNDARIES:
        rank = g.rank(values)
        rows = g.Unsqueeze(boundaries, axes=[last]) if last else boundaries
        passed = as_index(g, passes(rows, g.Unsqueeze(values, axes=[rank])))
        return g.ReduceSum(passed, axes=[rank], keepdims=0)
    found, read = filled(g, 0, values, dtypes.INT64), g.GatherElements if last else g.Gather
    for step in reversed(range(size.bit_length())):
        further = g.Min(g.Add(found, 1 << step), size)
        found = choose(
            g, passes(read(boundaries, g.Sub(further, 1), axis=last), values), further, found
        )
    return found


@aten("searchsorted")
def searchsorted(
    g: Context,
    boundaries: Value,
    values: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    boundaries, values = g.comparable(boundaries, values)
    if sorter is not None:
        boundaries = g.GatherElements(boundaries, sorter, axis=g.rank(boundaries) - 1)
    return _insertion_points(g, boundaries, values, right or side == "right")


@aten("bucketize")
def bucketize(
    g: Context, values: Operand, boundaries: Value, *, out_int32: bool = False, right: bool = False
) -> Value:
    values, boundaries = g.comparable(values, boundaries)
    return _insertion_points(g, boundaries, values, right)

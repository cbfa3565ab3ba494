"""Writing and reducing into the elements that tensors of indices name.

Repeated indices go through ScatterElements, which onnxruntime applies in order. It spreads a
ScatterND over threads.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright._export.aten.indexing import by_axis, coordinates, is_mask, leading_count
from onnxwright._export.aten.positions import (
    as_index,
    at_least_1d,
    choose,
    filled,
    flat,
    restored,
    spread,
    transposed,
    with_rank_of,
    wrapped,
)
from onnxwright._export.context import Context, Operand, aten, product
from onnxwright._ir import Value, dtypes

_REDUCTIONS = {
    **dict.fromkeys(("add", "sum", "mean"), "add"),
    **dict.fromkeys(("multiply", "prod"), "mul"),
    "amax": "max",
    "amin": "min",
}
_WIDER = {dtypes.BOOL: dtypes.INT32, dtypes.FLOAT16: dtypes.FLOAT, dtypes.BFLOAT16: dtypes.FLOAT}
"""For the types that onnxruntime scatters but cannot reduce."""


def scattered(
    g: Context,
    x: Value,
    axis: int,
    index: Value,
    updates: Value,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    """`index` and `updates` have one shape, and `x` has their rank."""
    if reduce is None:
        return g.ScatterElements(x, index, g.tensor(updates, x.dtype), axis=axis)
    reduction, dtype = _REDUCTIONS[reduce], _WIDER.get(x.dtype, x.dtype)
    start, updates = g.tensor(x, dtype), g.tensor(updates, dtype)
    if not include_self:
        start = scattered(
            g, start, axis, index, filled(g, dtypes.neutral(reduction, dtype), index, dtype)
        )
    total = g.ScatterElements(start, index, updates, axis=axis, reduction=reduction)
    if reduce == "mean":
        counter = dtype if dtype in dtypes.FLOATS else dtypes.INT64
        own, ones = filled(g, int(include_self), x, counter), filled(g, 1, index, counter)
        counts = g.Max(scattered(g, own, axis, index, ones, "sum"), g.tensor(1, counter))
        total = g.tensor(total, counter)
        if counter == dtypes.INT64:  # The mean of integers is rounded down.
            total = g.Sub(total, g.Mod(total, counts))
        total = g.Div(total, counts)
    return g.tensor(total, x.dtype)


@aten("scatter", "scatter_reduce")
def scatter(
    g: Context,
    x: Value,
    dim: int,
    index: Value,
    source: Operand,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Value:
    if 0 in (index.shape or ()):  # An empty index may have any rank.
        return x
    index = at_least_1d(g, index)
    if isinstance(source, Value) and g.rank(source):
        axes = [a for a, size in enumerate(index.shape or ()) if size != (source.shape or ())[a]]
        ends = g.vector(g.size(index, axis) for axis in axes)
        updates = g.Slice(source, [0] * len(axes), ends, axes) if axes else source
    else:
        updates = filled(g, source, index)
    result = scattered(g, at_least_1d(g, x), g.axis(x, dim), index, updates, reduce, include_self)
    return with_rank_of(g, result, x)


@aten("scatter_add")
def scatter_add(g: Context, x: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter(g, x, dim, index, source, "sum")


@aten("index_copy", "index_reduce")
def index_reduce(
    g: Context,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Value:
    axis, source = g.axis(x, dim), at_least_1d(g, source)
    places = spread(g, flat(g, index), axis, source)
    result = scattered(g, at_least_1d(g, x), axis, places, source, reduce, include_self)
    return with_rank_of(g, result, x)


@aten("index_add")
def index_add(
    g: Context, x: Value, dim: int, index: Value, source: Value, *, alpha: Operand = 1
) -> Value:
    if alpha != 1:
        source = g.Mul(*(g.tensor(each, _WIDER.get(x.dtype, x.dtype)) for each in (source, alpha)))
    return index_reduce(g, x, dim, index, source, "sum")


@aten("index_fill")
def index_fill(g: Context, x: Value, dim: int, index: Value, value: Operand) -> Value:
    indices = [*[None] * g.axis(x, dim), flat(g, index)]
    return with_rank_of(g, index_put(g, at_least_1d(g, x), indices, g.tensor(value)), x)


@aten("put")
def put(g: Context, x: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    reduce = "sum" if accumulate else None
    result = scattered(g, flat(g, x), 0, flat(g, index), flat(g, source), reduce)
    return g.reshape(result, g.shape(x))


def _without_leading_ones(g: Context, values: Value, rank: int) -> Value:
    extra = g.rank(values) - rank
    return g.Squeeze(values, axes=list(range(extra))) if extra > 0 else values


def _put_by_mask(
    g: Context, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool
) -> Value | None:
    """One mask that gives all its elements the same values needs no data-dependent size."""
    (first, mask), *others = [(at, each) for at, each in enumerate(indices) if each is not None]
    if others or not is_mask(mask) or (accumulate and x.dtype == dtypes.BOOL):
        return None
    behind = g.rank(x) - first - g.rank(mask)
    if any(size != 1 for size in g.shape(values)[: max(g.rank(values) - behind, 0)]):
        return None
    values, mask = _without_leading_ones(g, values, behind), g.tensor(mask, dtypes.BOOL)
    if behind:
        mask = g.Unsqueeze(mask, axes=[g.rank(mask) + axis for axis in range(behind)])
    return choose(g, mask, g.Add(x, values) if accumulate else values, x)


@aten("index_put", "_unsafe_index_put", "_index_put_impl")
def index_put(
    g: Context,
    x: Value,
    indices: Sequence[Value | None],
    values: Value,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Value:
    values = g.tensor(values)
    if (chosen := _put_by_mask(g, x, indices, values, accumulate)) is not None:
        return chosen
    places = by_axis(g, indices)
    axes, points = list(places), coordinates(g, list(places.values()))
    others = [axis for axis in range(g.rank(x)) if axis not in places]
    counts, rest = g.shape(points)[:-1], [g.size(x, axis) for axis in others]
    leading = leading_count(axes)
    sizes = [*rest[:leading], *counts, *rest[leading:]]
    updates = g.Expand(_without_leading_ones(g, values, len(sizes)), g.vector(sizes))
    reduce = "sum" if accumulate else None
    if len(axes) == 1 and (accumulate or leading):
        updates = g.reshape(updates, [*rest[:leading], product(counts), *rest[leading:]])
        return index_reduce(g, x, leading, places[leading], updates, reduce)
    end = leading + len(counts)
    updates = transposed(
        g, updates, [*range(leading, end), *range(leading), *range(end, len(sizes))]
    )
    data = transposed(g, x, axes + others)
    if not accumulate:
        return restored(g, g.ScatterND(data, points, updates), axes + others)
    rows = wrapped(g, places[axes[0]], g.size(x, axes[0]))
    for axis in axes[1:]:
        size = g.size(x, axis)
        rows = g.Add(g.Mul(rows, as_index(g, size)), wrapped(g, places[axis], size))
    merged = g.reshape(data, [product(g.size(x, axis) for axis in axes), *rest])
    merged = index_reduce(g, merged, 0, rows, g.reshape(updates, [product(counts), *rest]), reduce)
    return restored(g, g.reshape(merged, g.shape(data)), axes + others)

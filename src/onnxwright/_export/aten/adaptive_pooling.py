"""Pooling to a given size, whose windows may differ in length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from onnxwright._export.aten.spatial import batched_like, per_axis, positions, trailed, with_batch
from onnxwright._export.context import Context, Size, aten, product
from onnxwright._ir import Value, dtypes


def _even_window(g: Context, x: Value, sizes: Sequence[Size]) -> dict[str, list[int]] | None:
    """The attributes of a plain pool that does the same, if there is one."""
    window: dict[str, list[int]] = {"kernel_shape": [], "strides": []}
    for old, new in zip(g.shape(x)[-len(sizes) :], sizes):
        if not (isinstance(old, int) and isinstance(new, int) and 0 < new <= old):
            return None
        stride = old // new
        length = old - (new - 1) * stride
        bounds = [(i * old // new, -(-(i + 1) * old // new)) for i in range(new)]
        if bounds != [(i * stride, i * stride + length) for i in range(new)]:
            return None
        window["kernel_shape"].append(length)
        window["strides"].append(stride)
    return window


def _changed_axes(g: Context, x: Value, sizes: Sequence[Size]) -> Iterator[tuple[int, Size]]:
    """The last comes first, so that a tie goes to the first element in row-major order."""
    result = g.result[0] if isinstance(g.result, list | tuple) else g.result
    for axis, size in zip(reversed(range(g.rank(x))), reversed(sizes)):
        if str(g.arguments[0].shape[axis]) != str(result.shape[axis]):
            yield axis, size


def _taps(g: Context, old: Size, new: Size) -> tuple[Value, Value, Value]:
    """Places `[taps, windows]` to read, which of them repeat the last, and the lengths."""
    length, count = (g.tensor(each, dtypes.INT64) for each in (old, new))
    scaled = g.Mul(positions(g, new), length)
    first = g.Div(scaled, count)
    last = g.Div(g.Add(scaled, g.tensor(old - 1, dtypes.INT64)), count)
    taps = g.Add(first, trailed(g, positions(g, (old + new - 2) // new + 1), 1))
    repeated = g.Greater(taps, last)
    return g.Where(repeated, last, taps), repeated, g.Add(g.Sub(last, first), 1)


def average(count: int, g: Context, x: Value, size: Sequence[Size]) -> Value:
    sizes = per_axis(size, count)
    if g.rank(x) - count in (1, 2):
        if all(each == 1 for each in sizes):
            return batched_like(g, g.GlobalAveragePool(with_batch(g, x, count)), x, count)
        if window := _even_window(g, x, sizes):
            return batched_like(g, g.AveragePool(with_batch(g, x, count), **window), x, count)
    y = x if x.dtype == dtypes.DOUBLE else g.tensor(x, dtypes.FLOAT)
    for axis, new in _changed_axes(g, x, sizes):
        if new == 1:
            y = g.ReduceMean(y, axes=[axis])
            continue
        taps, repeated, lengths = _taps(g, g.size(x, axis), new)
        behind, zero = g.rank(x) - axis - 1, g.tensor(0, y.dtype)
        kept = g.Where(trailed(g, repeated, behind), zero, g.Gather(y, taps, axis=axis))
        total = g.ReduceSum(kept, axes=[axis], keepdims=0)
        y = g.Div(total, trailed(g, g.tensor(lengths, y.dtype), behind))
    return y


def maximum(count: int, g: Context, x: Value, size: Sequence[Size]) -> list[Value]:
    sizes, y, image = per_axis(size, count), x, g.shape(x)[-count:]
    places = g.Expand(g.reshape(positions(g, product(image)), image), g.Shape(x))
    for axis, new in _changed_axes(g, x, sizes):
        taps = _taps(g, g.size(x, axis), new)[0]
        y, places = (g.Gather(each, taps, axis=axis) for each in (y, places))
        places = g.GatherElements(places, g.ArgMax(y, axis=axis), axis=axis)
        y, places = g.ReduceMax(y, axes=[axis], keepdims=0), g.Squeeze(places, axes=[axis])
    # With a plain pool for the values, the gathers stay only if the indices are read.
    if all(each == 1 for each in sizes):
        y = batched_like(g, g.GlobalMaxPool(with_batch(g, x, count)), x, count)
    elif window := _even_window(g, x, sizes):
        y = batched_like(g, g.MaxPool(with_batch(g, x, count), **window), x, count)
    return [y, places]


for _count in (1, 2, 3):
    aten(f"adaptive_avg_pool{_count}d", f"_adaptive_avg_pool{_count}d")(partial(average, _count))
    aten(f"adaptive_max_pool{_count}d")(partial(maximum, _count))

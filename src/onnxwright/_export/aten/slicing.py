"""Reading and replacing regularly spaced parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence

from torch.fx.experimental.symbolic_shapes import statically_known_true

from onnxwright._export.aten.positions import (
    END,
    along,
    as_index,
    count_up,
    flat,
    from_start,
    restored,
    spread,
    transposed,
)
from onnxwright._export.context import Context, Size, Symbolic, aten
from onnxwright._export.tensors import Untranslatable
from onnxwright._ir import Value


@aten("slice.Tensor")
def slice_(
    g: Context,
    x: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Value:
    start, end = 0 if start is None else start, END if end is None else end
    if (start, end, step) == (0, END, 1):
        return x
    steps = None if step == 1 else g.vector([step])
    return g.Slice(x, g.vector([start]), g.vector([end]), [g.axis(x, dim)], steps)


@aten("select.int")
def select(g: Context, x: Value, dim: int, index: Size) -> Value:
    return g.Gather(x, as_index(g, index), axis=g.axis(x, dim))


@aten("narrow", "narrow_copy")
def narrow(g: Context, x: Value, dim: int, start: Size | Value, length: Size) -> Value:
    first = Symbolic(g, as_index(g, start)) if isinstance(start, Value) else start
    first = from_start(g, first, g.size(x, dim))
    return slice_(g, x, dim, first, first + length)


@aten("flip", "prims::rev")
def flip(g: Context, x: Value, dims: Sequence[int]) -> Value:
    axes = [g.axis(x, dim) for dim in dims if g.rank(x) and g.size(x, dim) not in (0, 1)]
    count = len(axes)
    return g.Slice(x, [-1] * count, [-END] * count, axes, [-1] * count) if axes else x


@aten("roll")
def roll(g: Context, x: Value, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Value:
    if not dims:
        return g.reshape(roll(g, flat(g, x), shifts, [0]), g.shape(x))
    for shift, dim in zip(shifts, dims):
        size = g.size(x, dim) if g.rank(x) else 1
        if shift == 0 or size in (0, 1):
            continue
        if isinstance(size, Symbolic):  # It may be 0, and is a divisor.
            size = Symbolic(g, g.Max(size.value, 1))
        cut = -shift % size
        x = g.Concat(slice_(g, x, dim, cut), slice_(g, x, dim, 0, cut), axis=g.axis(x, dim))
    return x


def _diagonal_places(
    g: Context, x: Value, offset: int, dim1: int, dim2: int
) -> tuple[list[int], Value, Value]:
    """The order that puts both axes last, the tensor with them merged, and the diagonal in it."""
    pair = [g.axis(x, dim1), g.axis(x, dim2)]
    others = [axis for axis in range(g.rank(x)) if axis not in pair]
    rows, columns = (g.size(x, axis) for axis in pair)
    top, left = max(-offset, 0), max(offset, 0)
    length = g.Max(g.Min(as_index(g, rows - top), as_index(g, columns - left)), 0)
    places = g.Mul(count_up(g, Symbolic(g, length)), as_index(g, columns + 1))
    sizes = [*(g.size(x, axis) for axis in others), rows * columns]
    merged = g.reshape(transposed(g, x, others + pair), sizes)
    return others + pair, merged, g.Add(places, as_index(g, top * columns + left))


@aten("diagonal.default")
def diagonal(g: Context, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    _, merged, places = _diagonal_places(g, x, offset, dim1, dim2)
    return g.Gather(merged, places, axis=g.rank(merged) - 1)


def _replaced(g: Context, x: Value, axis: int, places: Value, source: Value) -> Value:
    return g.ScatterElements(x, spread(g, places, axis, source), g.tensor(source), axis=axis)


@aten("diagonal_scatter")
def diagonal_scatter(
    g: Context, x: Value, source: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    order, merged, places = _diagonal_places(g, x, offset, dim1, dim2)
    merged = _replaced(g, merged, g.rank(merged) - 1, places, source)
    split = g.reshape(merged, [g.size(x, axis) for axis in order])
    return restored(g, split, order)


def _spliced(g: Context, x: Value, dim: int, start: Size, end: Size, source: Value) -> Value:
    before = [] if start == 0 else [slice_(g, x, dim, 0, start)]
    after = [] if end in (END, g.size(x, dim)) else [slice_(g, x, dim, end)]
    parts = [*before, g.tensor(source), *after]
    return g.Concat(*parts, axis=g.axis(x, dim)) if len(parts) > 1 else parts[0]


@aten("slice_scatter")
def slice_scatter(
    g: Context,
    x: Value,
    source: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Value:
    if step != 1:
        places = slice_(g, count_up(g, g.size(x, dim)), 0, start, end, step)
        return _replaced(g, x, g.axis(x, dim), places, source)
    start, end = 0 if start is None else start, END if end is None else end
    if start != 0 and end != END:
        # The given end may lie before the start.
        end = g.size(slice_(g, x, dim, 0, start), dim) + g.size(source, dim)
    return _spliced(g, x, dim, start, end, source)


@aten("select_scatter")
def select_scatter(g: Context, x: Value, source: Value, dim: int, index: Size) -> Value:
    end = END if index == -1 else index + 1
    if isinstance(index, Symbolic):
        end = from_start(g, index, g.size(x, dim)) + 1
    return _spliced(g, x, dim, index, end, g.Unsqueeze(source, axes=[g.axis(x, dim)]))


def _memory_order(g: Context) -> list[int]:
    """The axes of the first argument as they lie in its storage, which it must fill."""
    fake, known = g.arguments[0], statically_known_true
    remaining = [axis for axis in range(fake.ndim) if not known(fake.shape[axis] == 1)]
    order, stride = [axis for axis in range(fake.ndim) if axis not in remaining], 1
    while inner := [axis for axis in remaining if known(fake.stride(axis) == stride)]:
        order.insert(0, inner[0])
        remaining.remove(inner[0])
        stride *= fake.shape[inner[0]]
    if remaining or not known(fake.untyped_storage().nbytes() == stride * fake.element_size()):
        raise Untranslatable("It addresses the memory of a tensor that is part of a larger one.")
    return order


def _strided_places(
    g: Context, sizes: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> Value:
    places = as_index(g, 0 if offset is None else offset)
    for axis, (size, stride) in enumerate(zip(sizes, strides)):
        steps = g.Mul(count_up(g, size), as_index(g, stride))
        places = g.Add(places, along(g, steps, axis, len(sizes)))
    return places


@aten("as_strided", "prims::as_strided")
def as_strided(
    g: Context, x: Value, sizes: Sequence[Size], strides: Sequence[Size], offset: Size | None = None
) -> Value:
    memory = flat(g, transposed(g, x, _memory_order(g)))
    return g.Gather(memory, _strided_places(g, sizes, strides, offset))


@aten("as_strided_scatter")
def as_strided_scatter(
    g: Context,
    x: Value,
    source: Value,
    sizes: Sequence[Size],
    strides: Sequence[Size],
    offset: Size | None = None,
) -> Value:
    order = _memory_order(g)
    stored = transposed(g, x, order)
    places = flat(g, _strided_places(g, sizes, strides, offset))
    memory = g.ScatterElements(flat(g, stored), places, flat(g, g.tensor(source)))
    return restored(g, g.reshape(memory, g.shape(stored)), order)

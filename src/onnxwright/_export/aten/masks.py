"""Operators that choose elements by a mask. Most give a size that depends on the data."""

from __future__ import annotations

from onnxwright._export.aten.positions import as_index, at_least_1d, choose, flat
from onnxwright._export.context import Context, Operand, Size, aten
from onnxwright._ir import Value, dtypes


@aten("masked_fill")
def masked_fill(g: Context, x: Value, mask: Value, value: Operand) -> Value:
    return choose(g, g.tensor(mask, dtypes.BOOL), *g.promote(value, x))


def _broadcast(g: Context, x: Value, mask: Value) -> tuple[Value, Value]:
    return g.Expand(x, g.Shape(mask)), g.Expand(mask, g.Shape(x))


@aten("masked_select")
def masked_select(g: Context, x: Value, mask: Value) -> Value:
    x, mask = _broadcast(g, x, mask)
    return g.Gather(flat(g, x), g.Gather(g.NonZero(flat(g, mask)), 0))


@aten("masked_scatter")
def masked_scatter(g: Context, x: Value, mask: Value, source: Value) -> Value:
    x, mask = _broadcast(g, x, mask)
    # Counting from 1 leaves a place for the elements before the first that is chosen.
    counts = g.CumSum(as_index(g, flat(g, mask)), 0)
    supply = g.Concat(flat(g, g.tensor(0)), flat(g, g.tensor(source)), axis=0)
    return choose(g, mask, g.Gather(supply, g.reshape(counts, g.shape(x))), x)


def _nonzero_rows(g: Context, x: Value) -> Value:
    return g.NonZero(g.tensor(at_least_1d(g, x), dtypes.BOOL))


@aten("nonzero")
def nonzero(g: Context, x: Value) -> Value:
    places = g.Transpose(_nonzero_rows(g, x), perm=[1, 0])
    return places if g.rank(x) else g.Slice(places, [0], [0], [1])


@aten("nonzero_numpy", "where.default")
def nonzero_by_axis(g: Context, x: Value) -> list[Value]:
    rows = _nonzero_rows(g, x)
    return [g.Gather(rows, axis) for axis in range(max(g.rank(x), 1))]


@aten("nonzero_static")
def nonzero_static(g: Context, x: Value, *, size: Size, fill_value: int = -1) -> Value:
    filler = g.Expand(g.tensor(fill_value), g.vector([size, g.rank(x)]))
    return g.Slice(g.Concat(nonzero(g, x), filler, axis=0), [0], g.vector([size]), [0])

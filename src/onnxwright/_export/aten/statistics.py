"""Variances, norms and distances."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from onnxwright._export.aten.creation import count_to
from onnxwright._export.aten.reductions import Dims, count_along, mean, reduce
from onnxwright._export.aten.views import broadcast
from onnxwright._export.context import Context, aten
from onnxwright._ir import Value, dtypes


def _widened(g: Context, x: Value) -> Value:
    """Sums of squares overflow in half precision, where PyTorch also uses float32."""
    return g.tensor(x, dtypes.DOUBLE if g.dtype == dtypes.DOUBLE else dtypes.FLOAT)


def _spread(
    root: bool,
    with_mean: bool,
    g: Context,
    x: Value,
    dims: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Value | list[Value]:
    if isinstance(dims, bool):  # The overload without dimensions.
        dims, unbiased = None, dims
    wide, lost = _widened(g, x), int(unbiased) if correction is None else correction
    deviations = g.Sub(wide, reduce(g, "ReduceMean", wide, dims, True))
    squares, count = g.Mul(deviations, deviations), count_along(g, x, dims)
    if lost == 0 and count != 0:
        spread = reduce(g, "ReduceMean", squares, dims, keepdim)
    else:
        freedom = g.Relu(g.Sub(g.tensor(count, wide.dtype), g.tensor(lost, wide.dtype)))
        spread = g.Div(reduce(g, "ReduceSum", squares, dims, keepdim), freedom)
    spread = g.Sqrt(spread) if root else spread
    return [spread, mean(g, x, dims, keepdim)] if with_mean else spread


aten("var")(partial(_spread, False, False))
aten("std")(partial(_spread, True, False))
aten("var_mean")(partial(_spread, False, True))
aten("std_mean")(partial(_spread, True, True))


@aten("prims::var")
def primitive_variance(
    g: Context, x: Value, dims: Dims, correction: float | None = 1, output_dtype: Any = None
) -> Value | list[Value]:
    return _spread(False, False, g, x, dims, correction=correction)


@aten("linalg_vector_norm", "norm")
def norm(
    g: Context, x: Value, order: Any = 2, dims: Dims = None, keepdim: bool = False, **options: Any
) -> Value:
    x, order = _widened(g, x), 2 if order is None else order
    if order in (1, 2) and g.rank(x):
        return reduce(g, f"ReduceL{int(order)}", x, dims, keepdim)
    if order == 0:
        return reduce(g, "ReduceSum", g.tensor(g.tensor(x, dtypes.BOOL), x.dtype), dims, keepdim)
    if math.isinf(order) or not g.rank(x):
        return reduce(g, "ReduceMax" if order > 0 else "ReduceMin", g.Abs(x), dims, keepdim)
    total = reduce(g, "ReduceSum", g.Pow(g.Abs(x), g.tensor(order, x.dtype)), dims, keepdim)
    return g.Pow(total, g.tensor(1 / order, x.dtype))


@aten("dist")
def distance(g: Context, x: Value, y: Value, order: float = 2) -> Value:
    return norm(g, g.Sub(*g.promote(x, y)), order)


@aten("cdist", "_cdist_forward", "_euclidean_dist")
def all_distances(g: Context, x: Value, y: Value, order: float = 2, mode: Any = None) -> Value:
    x, y = g.promote(x, y)
    return norm(g, g.Sub(g.Unsqueeze(x, axes=[-2]), g.Unsqueeze(y, axes=[-3])), order, -1)


@aten("pdist", "_pdist_forward")
def distances_within(g: Context, x: Value, order: float = 2) -> Value:
    rows = count_to(g, g.size(x, 0))
    above = g.reshape(g.Less(g.Unsqueeze(rows, axes=[1]), rows), [g.size(x, 0) * g.size(x, 0)])
    return g.Compress(all_distances(g, x, x, order), above)


@aten("cosine_similarity")
def cosine_similarity(g: Context, x: Value, y: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    wide = (_widened(g, each) for each in broadcast(g, [x, y]))
    units = [g.Div(v, g.Max(norm(g, v, 2, dim, True), g.tensor(eps, v.dtype))) for v in wide]
    return reduce(g, "ReduceSum", g.Mul(*units), dim)

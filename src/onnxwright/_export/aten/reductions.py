"""Sums, extremes and counts along axes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from onnxwright._export.context import Context, Size, aten, product
from onnxwright._ir import Value, dtypes

Dims: TypeAlias = int | Sequence[int] | None


def axes_of(g: Context, x: Value, dims: Dims) -> list[int]:
    """No dimensions mean all of them, and a scalar has none, whatever is asked."""
    asked = [dims] if isinstance(dims, int) else dims or range(g.rank(x))
    return sorted(g.axis(x, dim) for dim in asked) if g.rank(x) else []


def count_along(g: Context, x: Value, dims: Dims) -> Size:
    return product(g.size(x, axis) for axis in axes_of(g, x, dims))


def reduce(g: Context, op: str, x: Value, dims: Dims, keepdim: bool = False) -> Value:
    axes = axes_of(g, x, dims)
    return g.make(op, [x], {"axes": axes, "keepdims": int(keepdim)}).output if axes else x


def numeric(g: Context, x: Value) -> Value:
    """Booleans and narrow integers, which few kernels take, as int32."""
    narrow = dtypes.BOOL, dtypes.INT8, dtypes.UINT8, dtypes.INT16
    return g.tensor(x, dtypes.INT32) if x.dtype in narrow else x


def _reduction(
    op: str, g: Context, x: Value, dims: Dims = None, keepdim: bool = False, **options: Any
) -> Value:
    return reduce(g, op, numeric(g, g.tensor(x)), dims, keepdim)


aten("sum")(partial(_reduction, "ReduceSum"))
aten("prod")(partial(_reduction, "ReduceProd"))
aten("amax", "max.default")(partial(_reduction, "ReduceMax"))
aten("amin", "min.default")(partial(_reduction, "ReduceMin"))
aten("logsumexp", "special_logsumexp")(partial(_reduction, "ReduceLogSumExp"))


def _primitive(op: str, g: Context, x: Value, dims: Dims, output_dtype: Any = None) -> Value:
    return _reduction(op, g, x, dims) if dims is None or dims else x


for _name, _op in (("sum", "Sum"), ("prod", "Prod"), ("amax", "Max"), ("amin", "Min")):
    aten(f"prims::{_name}")(partial(_primitive, f"Reduce{_op}"))


@aten("mean")
def mean(g: Context, x: Value, dims: Dims = None, keepdim: bool = False, **options: Any) -> Value:
    if 0 in (x.shape or ()):  # ReduceMean leaves this open, and PyTorch gives NaN.
        return g.Add(_reduction("ReduceSum", g, x, dims, keepdim), g.tensor(float("nan")))
    return _reduction("ReduceMean", g, x, dims, keepdim)


@aten("aminmax")
def both_extremes(g: Context, x: Value, dim: Dims = None, keepdim: bool = False) -> list[Value]:
    return [_reduction(op, g, x, dim, keepdim) for op in ("ReduceMin", "ReduceMax")]


def _position(
    op: str, g: Context, x: Value, dim: int | None = None, keepdim: bool = False
) -> Value:
    if dim is None or not g.rank(x):
        return g.reshape(_position(op, g, g.reshape(x, [-1]), 0), g.result.shape)
    options = {"axis": g.axis(x, dim), "keepdims": int(keepdim)}
    return g.make(op, [numeric(g, x)], options).output


def _extreme(which: str, g: Context, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
    if not g.rank(x):
        return [x, g.constant(0)]
    values = reduce(g, f"Reduce{which}", numeric(g, x), dim, keepdim)
    return [values, _position(f"Arg{which}", g, x, dim, keepdim)]


aten("argmax")(partial(_position, "ArgMax"))
aten("argmin")(partial(_position, "ArgMin"))
aten("max.dim")(partial(_extreme, "Max"))
aten("min.dim")(partial(_extreme, "Min"))


def _count(g: Context, flags: Value, dims: Dims, keepdim: bool) -> Value:
    ones = g.tensor(flags, dtypes.INT64)
    listed_none = isinstance(dims, Sequence) and not dims
    return ones if listed_none else reduce(g, "ReduceSum", ones, dims, keepdim)


@aten("any")
def any_true(g: Context, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return g.Greater(_count(g, g.tensor(x, dtypes.BOOL), dims, keepdim), 0)


@aten("all")
def all_true(g: Context, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return g.Equal(_count(g, g.Not(g.tensor(x, dtypes.BOOL)), dims, keepdim), 0)


@aten("count_nonzero")
def count_nonzero(g: Context, x: Value, dims: Dims = None) -> Value:
    return _count(g, g.tensor(x, dtypes.BOOL), None if dims in ([], ()) else dims, False)

"""Sums, extremes and scans along axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from onnxwright._export.context import Context, aten
from onnxwright._ir import Value

Dims: TypeAlias = int | Sequence[int] | None


def axes_of(g: Context, x: Value, dims: Dims) -> list[int]:
    """No dimensions mean all of them, and a scalar has none, whatever is asked."""
    asked = [dims] if isinstance(dims, int) else dims or range(g.rank(x))
    return sorted(g.axis(x, dim) for dim in asked) if g.rank(x) else []


def reduce(g: Context, op: str, x: Value, dims: Dims, keepdim: bool) -> Value:
    axes = axes_of(g, x, dims)
    return g.make(op, [x], {"axes": axes, "keepdims": int(keepdim)}).output if axes else x


@aten("sum")
def total(
    g: Context, x: Value, dims: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    return reduce(g, "ReduceSum", g.tensor(x), dims, keepdim)


@aten("mean")
def mean(
    g: Context, x: Value, dims: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    return reduce(g, "ReduceMean", g.tensor(x), dims, keepdim)

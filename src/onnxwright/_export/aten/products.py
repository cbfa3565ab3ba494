"""Products of vectors and matrices."""

from __future__ import annotations

from typing import Any

from onnxwright._export.aten.arithmetic import add, multiply, scaled
from onnxwright._export.context import Context, Operand, aten
from onnxwright._ir import Value


@aten("matmul", "mm", "bmm", "mv", "dot", "vdot", "linalg_matmul")
def matmul(g: Context, x: Value, y: Value, dtype: Any = None) -> Value:
    return g.MatMul(*g.promote(x, y))


@aten("linear")
def linear(g: Context, x: Value, weight: Value, bias: Value | None = None) -> Value:
    operands = g.promote(x, weight, *([] if bias is None else [bias]))
    if g.rank(x) == g.rank(weight) == 2 and g.result.is_floating_point():
        return g.Gemm(*operands, transB=1)
    x, weight, *biases = operands
    result = g.MatMul(x, g.Transpose(weight, perm=[1, 0]) if g.rank(weight) == 2 else weight)
    return g.Add(result, *biases) if biases else result


def _accumulate(g: Context, x: Value, term: Value, beta: Operand, alpha: Operand) -> Value:
    """With a `beta` of 0 PyTorch does not read `x`, so its NaNs do not spread."""
    return scaled(g, term, alpha) if beta == 0 else add(g, scaled(g, term, alpha), x, beta)


@aten("addmm.default", "addmv", "baddbmm.default")
def add_matmul(
    g: Context, x: Value, left: Value, right: Value, beta: Operand = 1, alpha: Operand = 1
) -> Value:
    matrices = g.rank(left) == g.rank(right) == 2 and 0 not in (left.shape or ())
    if matrices and g.result.is_floating_point() and alpha == beta == 1:
        return g.Gemm(*g.promote(left, right, x))
    return _accumulate(g, x, matmul(g, left, right), beta, alpha)


@aten("addbmm")
def add_summed_matmul(
    g: Context, x: Value, left: Value, right: Value, beta: Operand = 1, alpha: Operand = 1
) -> Value:
    total = g.ReduceSum(matmul(g, left, right), axes=[0], keepdims=0)
    return _accumulate(g, x, total, beta, alpha)


@aten("outer", "ger")
def outer(g: Context, x: Value, y: Value) -> Value:
    return multiply(g, g.Unsqueeze(x, axes=[1]), y)


@aten("addr")
def add_outer(
    g: Context, x: Value, left: Value, right: Value, beta: Operand = 1, alpha: Operand = 1
) -> Value:
    return _accumulate(g, x, outer(g, left, right), beta, alpha)

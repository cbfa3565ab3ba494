"""Products of vectors and matrices."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

from onnxwright._export.aten.arithmetic import add, multiply, scaled
from onnxwright._export.context import Context, Operand, aten
from onnxwright._export.tensors import Untranslatable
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


@aten("einsum")
def einsum(g: Context, equation: str, tensors: Sequence[Value], path: Any = None) -> Value:
    """Runtimes differ on capitals, ellipses and broadcasting, so none of them is left."""
    left, arrow, right = equation.replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        right = "." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    spans = [g.rank(x) - len(term.replace(".", "")) for x, term in zip(tensors, left.split(","))]
    hidden = "".join(map(chr, range(256, 256 + max(spans))))
    terms = [t.replace(".", hidden[len(hidden) - n :]) for t, n in zip(left.split(","), spans)]
    wide = {c for x, t in zip(tensors, terms) for c, size in zip(t, x.shape or ()) if size != 1}
    operands = g.promote(*tensors)
    for at, (x, term) in enumerate(zip(operands, terms)):
        if units := [i for i, c in enumerate(term) if c in wide and g.size(x, i) == 1]:
            operands[at] = g.Squeeze(x, axes=units)
            terms[at] = "".join(c for i, c in enumerate(term) if i not in units)
    labels = dict.fromkeys("".join(terms))
    if len(labels) > len(ascii_lowercase) or not all(terms):
        raise Untranslatable("Einsum takes neither scalars nor more than 26 labels.")
    plain = f"{','.join(terms)}->{right.replace('.', hidden)}"
    letters = {ord(label): letter for label, letter in zip(labels, ascii_lowercase)}
    return g.Einsum(*operands, equation=plain.translate(letters))


@aten("bilinear")
def bilinear(g: Context, x: Value, y: Value, weight: Value, bias: Value | None = None) -> Value:
    result = einsum(g, "...i,oij,...j->...o", [x, weight, y])
    return result if bias is None else add(g, result, bias)

"""Composite activations, in the forms that runtimes recognize and that keep their precision."""

from __future__ import annotations

import math

from onnxwright._ir import Node, dtypes
from onnxwright._lowering.goal import Goal, Lowerings
from onnxwright._lowering.spelling import cast, summable
from onnxwright._rewrite import Builder, Patch

lowering = LOWERINGS = Lowerings()


@lowering("Gelu")
def gelu(node: Node, op: Builder, goal: Goal) -> Patch:
    x = node.inputs[0]
    if node.attributes.get("approximate") == "tanh":
        cubic = op.Mul(op.Pow(x, op.constant(3, x.dtype)), op.constant(0.044715, x.dtype))
        step = op.Tanh(op.Mul(op.Add(x, cubic), op.constant(math.sqrt(2 / math.pi), x.dtype)))
    else:
        step = op.Erf(op.Div(x, op.constant(math.sqrt(2), x.dtype)))
    return op.Mul(op.Mul(x, op.Add(step, op.constant(1, x.dtype))), op.constant(0.5, x.dtype))


@lowering("Mish")
def mish(node: Node, op: Builder, goal: Goal) -> Patch:
    x = node.inputs[0]
    return op.Mul(x, op.Tanh(op.Softplus(x)))


@lowering("Softplus")
def softplus(node: Node, op: Builder, goal: Goal) -> Patch:
    x = node.inputs[0]
    return op.Add(op.Relu(x), op.Log1p(op.Exp(op.Neg(op.Abs(x)))))


@lowering("HardSwish")
def hard_swish(node: Node, op: Builder, goal: Goal) -> Patch:
    x = node.inputs[0]
    return op.Mul(x, op.HardSigmoid(x, alpha=1 / 6, beta=0.5))


@lowering("Swish")
def swish(node: Node, op: Builder, goal: Goal) -> Patch:
    x, alpha = node.inputs[0], node.attributes.get("alpha", 1.0)
    return op.Mul(x, op.Sigmoid(x if alpha == 1 else op.Mul(x, op.constant(alpha, x.dtype))))


@lowering("Celu")
def celu(node: Node, op: Builder, goal: Goal) -> Patch:
    x, alpha = node.inputs[0], node.attributes.get("alpha", 1.0)
    if alpha <= 0:
        return None
    if alpha == 1:
        return op.Elu(x)
    factor = op.constant(alpha, x.dtype)
    return op.Mul(op.Elu(op.Div(x, factor)), factor)


@lowering("Expm1")
def expm1(node: Node, op: Builder, goal: Goal) -> Patch:
    """tanh(x / 2) * (exp(x) + 1), in which nothing cancels near zero."""
    x = summable(op, node.inputs[0])
    half, one = op.constant(0.5, x.dtype), op.constant(1, x.dtype)
    return cast(op, op.Mul(op.Tanh(op.Mul(x, half)), op.Add(op.Exp(x), one)), node.output.dtype)


@lowering("Log1p")
def log1p(node: Node, op: Builder, goal: Goal) -> Patch:
    """Near zero, where 1 + x loses digits, the series of 2 * atanh(x / (2 + x))."""
    x = summable(op, node.inputs[0])
    ratio = op.Div(x, op.Add(x, op.constant(2, x.dtype)))
    square, terms = op.Mul(ratio, ratio), 9 if x.dtype == dtypes.DOUBLE else 4
    series, *rest = (op.constant(2 / (2 * k + 1), x.dtype) for k in reversed(range(terms)))
    for coefficient in rest:
        series = op.Add(op.Mul(series, square), coefficient)
    is_small = op.Less(op.Abs(x), op.constant(0.25, x.dtype))
    y = op.Where(is_small, op.Mul(series, ratio), op.Log(op.Add(x, op.constant(1, x.dtype))))
    return cast(op, y, node.output.dtype)

"""Activation functions, softmax and dropout."""

from __future__ import annotations

from functools import partial
from typing import Any

from onnxwright._export.context import Context, Operand, aten
from onnxwright._export.tensors import Untranslatable
from onnxwright._ir import Value, dtypes


@aten("relu")
def relu(g: Context, x: Value) -> Value:
    return g.Relu(x) if g.result.is_floating_point() else g.Max(*g.promote(x, 0))


@aten("hardtanh")
def hardtanh(g: Context, x: Value, low: Operand = -1, high: Operand = 1) -> Value:
    return g.Clip(*g.promote(x, low, high))


@aten("relu6")
def relu6(g: Context, x: Value) -> Value:
    return hardtanh(g, x, 0, 6)


@aten("leaky_relu")
def leaky_relu(g: Context, x: Value, slope: float = 0.01) -> Value:
    return g.LeakyRelu(x, alpha=float(slope))


@aten("rrelu")
def rrelu(
    g: Context, x: Value, low: float = 1 / 8, high: float = 1 / 3, training: bool = False, *_: Any
) -> Value:
    if training:
        raise Untranslatable("It draws random slopes in training mode.")
    return leaky_relu(g, x, (low + high) / 2)


@aten("prelu")
def prelu(g: Context, x: Value, slope: Value) -> Value:
    x, slope = g.promote(x, slope)
    return g.PRelu(x, g.reshape(slope, [-1, *[1] * (g.rank(x) - 2)] if g.rank(x) else []))


@aten("elu")
def elu(g: Context, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if input_scale != 1:
        raise Untranslatable("Elu cannot scale its input.")
    if scale == 1:
        return g.Elu(x, alpha=float(alpha))
    return g.Selu(x, alpha=float(alpha), gamma=float(scale))


@aten("celu")
def celu(g: Context, x: Value, alpha: float = 1) -> Value:
    if alpha < 0 or g.dtype != dtypes.FLOAT:
        return g.Where(
            g.Greater(x, g.tensor(0)),
            x,
            g.Mul(g.Sub(g.Exp(g.Div(x, g.tensor(alpha))), g.tensor(1)), g.tensor(alpha)),
        )
    return g.Celu(x, alpha=float(alpha))


@aten("selu")
def selu(g: Context, x: Value) -> Value:
    return g.Selu(x)


@aten("gelu")
def gelu(g: Context, x: Value, approximate: str = "none") -> Value:
    return g.Gelu(x, approximate=None if approximate == "none" else approximate)


@aten("silu")
def silu(g: Context, x: Value) -> Value:
    return g.Mul(x, g.Sigmoid(x))


@aten("mish")
def mish(g: Context, x: Value) -> Value:
    return g.Mish(x)


@aten("hardsigmoid")
def hardsigmoid(g: Context, x: Value) -> Value:
    return g.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@aten("hardswish")
def hardswish(g: Context, x: Value) -> Value:
    return g.HardSwish(x)


@aten("softplus")
def softplus(g: Context, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    steep = x if beta == 1 else g.Mul(x, g.tensor(beta))
    soft = g.Softplus(steep) if beta == 1 else g.Div(g.Softplus(steep), g.tensor(beta))
    # From 20 on the curve is within 2e-9 of the line.
    return soft if threshold >= 20 else g.Where(g.Greater(steep, g.tensor(threshold)), x, soft)


@aten("log_sigmoid")
def log_sigmoid(g: Context, x: Value) -> Value:
    return g.Neg(g.Softplus(g.Neg(x)))


@aten("threshold")
def threshold(g: Context, x: Value, limit: Operand, number: Operand) -> Value:
    return g.Where(g.LessOrEqual(x, g.tensor(limit)), g.tensor(number), x)


@aten("hardshrink")
def hardshrink(g: Context, x: Value, width: Operand = 0.5) -> Value:
    return g.Where(g.LessOrEqual(g.Abs(x), g.tensor(width)), g.tensor(0), x)


@aten("softshrink")
def softshrink(g: Context, x: Value, width: float = 0.5) -> Value:
    return g.Sub(x, hardtanh(g, x, -width, width))


@aten("glu")
def glu(g: Context, x: Value, dim: int = -1) -> Value:
    signal, gate = g.make("Split", [x], {"axis": g.axis(x, dim), "num_outputs": 2}, 2).outputs
    return g.Mul(signal, g.Sigmoid(gate))


def _softmax(op: str, g: Context, x: Value, dim: int, *options: Any, **named: Any) -> Value:
    if not g.rank(x):
        return g.reshape(_softmax(op, g, g.reshape(x, [1]), 0), [])
    return g.make(op, [g.tensor(x)], {"axis": g.axis(x, dim)}).output


aten("softmax", "_softmax", "special_softmax")(partial(_softmax, "Softmax"))
aten("log_softmax", "_log_softmax", "special_log_softmax")(partial(_softmax, "LogSoftmax"))


@aten("_safe_softmax")
def safe_softmax(g: Context, x: Value, dim: int, dtype: Any = None) -> Value:
    """A row that is masked out entirely gives zeros."""
    x = g.tensor(x)
    largest = g.ReduceMax(x, axes=[g.axis(x, dim)]) if g.rank(x) else x
    masked = g.Equal(largest, g.tensor(float("-inf")))
    return g.Where(masked, g.tensor(0), _softmax("Softmax", g, x, dim))


@aten("dropout")
def dropout(g: Context, x: Value, share: float, training: bool) -> Value:
    return native_dropout(g, x, share, training)[0] if training and share else x


@aten("native_dropout")
def native_dropout(g: Context, x: Value, share: float, training: bool | None) -> list[Value]:
    if training is False or share in (0, 1):
        dropped = training is not False and share == 1
        mask = g.Expand(g.tensor(not dropped, dtypes.BOOL), g.Shape(x))
        return [g.Mul(x, g.tensor(0)) if dropped else x, mask]
    options = g.tensor(share, dtypes.FLOAT), g.tensor(True, dtypes.BOOL)
    return g.make("Dropout", [x, *options], {}, 2).outputs


@aten("feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def other_dropout(g: Context, x: Value, share: float, training: bool) -> Value:
    if training and share:
        raise Untranslatable("It has no translation in training mode.")
    return x

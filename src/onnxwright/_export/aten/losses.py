"""Loss functions."""

from __future__ import annotations

from onnxwright._export.aten.activations import log_sigmoid
from onnxwright._export.aten.functions import times_logarithm
from onnxwright._export.aten.reductions import mean, reduce
from onnxwright._export.context import Context, aten
from onnxwright._export.tensors import Untranslatable
from onnxwright._ir import Value, dtypes

_NONE, _MEAN, _SUM = range(3)


def _reduced(g: Context, losses: Value, reduction: int, weight: Value | None = None) -> Value:
    losses = losses if weight is None else g.Mul(losses, g.tensor(weight))
    if reduction == _NONE:
        return losses
    return mean(g, losses) if reduction == _MEAN else reduce(g, "ReduceSum", losses, None)


@aten("mse_loss")
def squared_error(g: Context, x: Value, target: Value, reduction: int = _MEAN) -> Value:
    error = g.Sub(*g.promote(x, target))
    return _reduced(g, g.Mul(error, error), reduction)


@aten("l1_loss")
def absolute_error(g: Context, x: Value, target: Value, reduction: int = _MEAN) -> Value:
    return _reduced(g, g.Abs(g.Sub(*g.promote(x, target))), reduction)


@aten("huber_loss")
def huber(g: Context, x: Value, target: Value, reduction: int = _MEAN, delta: float = 1) -> Value:
    error = absolute_error(g, x, target, _NONE)
    capped = g.Min(error, g.tensor(delta))
    return _reduced(g, g.Mul(capped, g.Sub(error, g.Mul(capped, g.tensor(0.5)))), reduction)


@aten("smooth_l1_loss")
def smooth(g: Context, x: Value, target: Value, reduction: int = _MEAN, beta: float = 1) -> Value:
    if not beta:
        return absolute_error(g, x, target, reduction)
    return g.Div(huber(g, x, target, reduction, beta), g.tensor(beta))


@aten("binary_cross_entropy")
def binary_entropy(
    g: Context, x: Value, target: Value, weight: Value | None = None, reduction: int = _MEAN
) -> Value:
    x, target, one, floor = g.promote(x, target, 1, -100)
    yes, no = (g.Max(g.Log(chance), floor) for chance in (x, g.Sub(one, x)))
    return _reduced(g, g.Sub(g.Mul(g.Sub(target, one), no), g.Mul(target, yes)), reduction, weight)


@aten("binary_cross_entropy_with_logits")
def binary_entropy_of_logits(
    g: Context,
    x: Value,
    target: Value,
    weight: Value | None = None,
    positive_weight: Value | None = None,
    reduction: int = _MEAN,
) -> Value:
    x, target, one = g.promote(x, target, 1)
    yes = target if positive_weight is None else g.Mul(target, g.tensor(positive_weight))
    losses = g.Sub(g.Mul(g.Sub(one, target), g.Softplus(x)), g.Mul(yes, log_sigmoid(g, x)))
    return _reduced(g, losses, reduction, weight)


@aten("kl_div")
def divergence(
    g: Context, x: Value, target: Value, reduction: int = _MEAN, log_target: bool = False
) -> Value:
    x, target = g.promote(x, target)
    if log_target:
        return _reduced(g, g.Mul(g.Exp(target), g.Sub(target, x)), reduction)
    return _reduced(g, g.Sub(times_logarithm(g, target, target), g.Mul(target, x)), reduction)


@aten("nll_loss", "nll_loss_nd", "nll_loss2d")
def likelihood(
    g: Context,
    x: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignored: int = -100,
) -> Value:
    axis, target = min(g.rank(x) - 1, 1), g.tensor(target, dtypes.INT64)
    target = target if axis else g.reshape(target, [])
    skipped, zero = g.Equal(target, ignored), g.tensor(0)
    classes = g.Where(skipped, 0, target)
    picked = g.GatherElements(g.tensor(x), g.Unsqueeze(classes, axes=[axis]), axis=axis)
    shares = g.Where(skipped, zero, g.tensor(1 if weight is None else g.Gather(weight, classes)))
    losses = g.Where(skipped, zero, g.Neg(g.Mul(g.Squeeze(picked, axes=[axis]), shares)))
    if reduction != _MEAN:
        return _reduced(g, losses, reduction)
    return g.Div(_reduced(g, losses, _SUM), _reduced(g, shares, _SUM))


@aten("cross_entropy_loss")
def cross_entropy(
    g: Context,
    x: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignored: int = -100,
    smoothing: float = 0,
) -> Value:
    if smoothing or g.arguments[1].is_floating_point():
        raise Untranslatable("Soft targets have no direct translation.")
    logarithms = g.LogSoftmax(g.tensor(x), axis=min(g.rank(x) - 1, 1))
    return likelihood(g, logarithms, target, weight, reduction, ignored)

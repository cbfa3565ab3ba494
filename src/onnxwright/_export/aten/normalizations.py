"""Batch, instance, group, layer, RMS and weight normalization."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxwright._export.aten.spatial import trailed
from onnxwright._export.context import Context, Size, aten, product
from onnxwright._ir import Value, dtypes


def _widest(g: Context, *operands: Value | None) -> int:
    """A half-precision input may come with float parameters, which must not be rounded."""
    types = {g.dtype, *(each.dtype for each in operands if each)}
    return next((each for each in (dtypes.DOUBLE, dtypes.FLOAT) if each in types), g.dtype)


def _or_filled(
    g: Context, given: Value | None, fill: int, sizes: Sequence[Size], dtype: int
) -> Value:
    if given:
        return g.tensor(given, dtype)
    numbers = [size for size in sizes if isinstance(size, int)]
    if len(numbers) == len(sizes):
        return g.constant(np.full(numbers, fill), dtype)
    return g.Expand(g.tensor(fill, dtype), g.vector(sizes))


def _affine(g: Context, y: Value, weight: Value | None, bias: Value | None) -> Value:
    for op, vector in (("Mul", weight), ("Add", bias)):
        if vector:
            y = g.make(op, [y, trailed(g, g.tensor(vector, y.dtype), g.rank(y) - 2)], {}).output
    return y


def _moments(g: Context, x: Value, axes: Sequence[int], eps: float) -> tuple[Value, Value, Value]:
    """The normalized input, the mean, and the reciprocal of the deviation."""
    x = x if x.dtype == dtypes.DOUBLE else g.tensor(x, dtypes.FLOAT)
    mean = g.ReduceMean(x, axes=list(axes))
    centred = g.Sub(x, mean)
    variance = g.ReduceMean(g.Mul(centred, centred), axes=list(axes))
    inverse = g.Reciprocal(g.Sqrt(g.Add(variance, g.tensor(eps, x.dtype))))
    return g.Mul(centred, inverse), mean, inverse


@aten("native_batch_norm", "_native_batch_norm_legit.default")
def native_batch_norm(
    g: Context,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Value]:
    if training or not (mean and variance):
        y, *statistics = _moments(g, x, [0, *range(2, g.rank(x))], eps)
        return [_affine(g, y, weight, bias), *(g.reshape(each, [-1]) for each in statistics)]
    dtype, channels = _widest(g, x, weight, mean), [g.size(x, 1)]
    y = g.BatchNormalization(
        g.tensor(x, dtype),
        _or_filled(g, weight, 1, channels, dtype),
        _or_filled(g, bias, 0, channels, dtype),
        g.tensor(mean, dtype),
        g.tensor(variance, dtype),
        epsilon=float(eps),
    )
    return [y, g.constant([], dtype), g.constant([], dtype)]


@aten("batch_norm")
def batch_norm(
    g: Context,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Value:
    return native_batch_norm(g, x, weight, bias, mean, variance, training, momentum, eps)[0]


@aten("_native_batch_norm_legit_no_training")
def batch_norm_no_training(
    g: Context,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> list[Value]:
    return native_batch_norm(g, x, weight, bias, mean, variance, False, momentum, eps)


def _per_instance(
    g: Context, x: Value, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    channels = [g.size(x, 1)]
    scale, shift = (
        _or_filled(g, v, fill, channels, x.dtype) for v, fill in ((weight, 1), (bias, 0))
    )
    return g.InstanceNormalization(x, scale, shift, epsilon=float(eps))


@aten("instance_norm")
def instance_norm(
    g: Context,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Value:
    if not use_input_stats:
        return native_batch_norm(g, x, weight, bias, mean, variance, False, momentum, eps)[0]
    return _per_instance(g, g.tensor(x, _widest(g, x, weight, bias)), weight, bias, eps)


def _grouped(g: Context, x: Value, groups: int) -> Value:
    # Beside an empty batch, a size of -1 is ambiguous.
    size = product(g.shape(x)[1:]) // groups if 0 in (x.shape or ()) else -1
    return g.Reshape(x, g.vector([0, groups, size]))


@aten("group_norm")
def group_norm(
    g: Context,
    x: Value,
    groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Value:
    """onnxruntime has a kernel for InstanceNormalization, and none for GroupNormalization."""
    x = g.tensor(x, _widest(g, x, weight, bias))
    if g.size(x, 1) == groups and g.rank(x) > 2:
        return _per_instance(g, x, weight, bias, eps)
    y = _per_instance(g, _grouped(g, x, groups), None, None, eps)
    return _affine(g, g.Reshape(y, g.Shape(x), allowzero=1), weight, bias)


@aten("native_group_norm")
def native_group_norm(
    g: Context,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    eps: float,
) -> list[Value]:
    statistics = _moments(g, _grouped(g, x, groups), [2], eps)[1:]
    y = group_norm(g, x, groups, weight, bias, eps)
    return [y, *(g.Squeeze(each, axes=[2]) for each in statistics)]


@aten("layer_norm")
def layer_norm(
    g: Context,
    x: Value,
    sizes: Sequence[Size],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    if 0 in (x.shape or ()):
        return x
    dtype = _widest(g, x, weight, bias)
    return g.LayerNormalization(
        g.tensor(x, dtype),
        _or_filled(g, weight, 1, sizes, dtype),
        bias and g.tensor(bias, dtype),
        axis=-len(sizes),
        epsilon=float(eps),
    )


@aten("native_layer_norm")
def native_layer_norm(
    g: Context,
    x: Value,
    sizes: Sequence[Size],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> list[Value]:
    statistics = _moments(g, x, range(-len(sizes), 0), eps)[1:]
    return [layer_norm(g, x, sizes, weight, bias, eps), *statistics]


@aten("rms_norm")
def rms_norm(
    g: Context,
    x: Value,
    sizes: Sequence[Size],
    weight: Value | None = None,
    eps: float | None = None,
) -> Value:
    if 0 in (x.shape or ()):
        return x
    dtype = _widest(g, x, weight)
    if eps is None:
        eps = float(np.finfo("f8" if x.dtype == dtypes.DOUBLE else "f4").eps)
    scale = _or_filled(g, weight, 1, sizes, dtype)
    return g.RMSNormalization(g.tensor(x, dtype), scale, axis=-len(sizes), epsilon=float(eps))


@aten("_weight_norm")
def weight_norm(g: Context, direction: Value, length: Value, dim: int = 0) -> Value:
    direction, length = g.promote(direction, length)
    # Here a dim of -1 means that no axis is kept.
    axes = [
        axis for axis in range(g.rank(direction)) if dim == -1 or axis != g.axis(direction, dim)
    ]
    norm = g.ReduceL2(direction, axes=axes) if axes else g.Abs(direction)
    return g.Mul(direction, g.Div(length, norm))

"""Patterns of quantized layers. Scales are powers of two, so that their floats are exact too."""

import numpy as np

from onnxwright._ir import dtypes
from random_graphs.generator import need


def _integers(g, dtype, *shape, most=127):
    need(all(isinstance(dim, int) for dim in shape))
    low = -most if dtype == dtypes.INT8 else 0
    return g.op.constant(g.numbers.integers(low, most + 1, shape), dtype)


def _scales(g, *shape):
    return g.op.constant(2.0 ** g.numbers.integers(-6, -3, shape), dtypes.FLOAT)


def _quantized(g, x, dtype=None):
    need(x.dtype == dtypes.FLOAT and g.opset >= 13)
    grid = _scales(g), _integers(g, dtype or g.choice((dtypes.UINT8, dtypes.INT8)), most=40)
    return g.QuantizeLinear(x, *grid), *grid


def _rounded(g, x):
    return g.DequantizeLinear(*_quantized(g, x))


def _weights(g, axis, *shape):
    """With a scale for all, or for each index of `axis`, or now and then of another."""
    dtype, axis = g.choice((dtypes.INT8, dtypes.INT8, dtypes.UINT8)), g.choice((axis,) * 5 + (1,))
    each = g.choice(((), (shape[axis],)))
    zeros = _integers(g, dtype, *each, most=g.choice((0, 0, 9)))
    return g.DequantizeLinear(_integers(g, dtype, *shape), _scales(g, *each), zeros, axis=axis)


def _finished(g, y):
    y = g.choice((g.Relu, g.Identity, lambda y: g.Add(y, _rounded(g, g.Neg(y)))))(y)
    return _rounded(g, y) if g.chance(0.7) else y


def _window(g, x):
    """The shape of the filters, and the attributes."""
    need(2 < x.rank < 6 and isinstance(x.shape[1], int) and x.shape[1])
    channels, space = x.shape[1], x.rank - 2
    group = g.choice([n for n in (1, 1, 2, channels) if channels % n == 0])
    shape = group * g.choice((1, 1, 3, 7, 17)), channels // group
    attributes = {"group": group, "strides": [g.choice((1, 1, 2))] * space}
    attributes["pads"] = [g.randint(0, 1) for _ in range(2 * space)]
    return (*shape, *(g.choice((1, 2, 3)) for _ in range(space))), attributes


def convolution(g, x):
    shape, attributes = _window(g, x)
    return _finished(g, g.Conv(_rounded(g, x), _weights(g, 0, *shape), **attributes))


def product(g, x):
    need(x.rank and x.shape[-1] != 0)
    weights = _weights(g, 1, x.shape[-1], g.choice((1, 3, 5, 17, 70)))
    return _finished(g, g.MatMul(_rounded(g, x), weights))


def pool(g, x):
    need(2 < x.rank < 5)
    space, operator = x.rank - 2, g.choice((g.MaxPool, g.AveragePool))
    return _finished(g, operator(_rounded(g, x), kernel_shape=[2] * space, pads=[1, 0] * space))


def moved(g, x):
    return _rounded(g, g.grow(_rounded(g, x), 1))


def integer_layer(g, x):
    """Its weights have 7 bits, since onnxruntime's sums of 8 saturate on some processors."""
    need(x.rank and x.shape[-1] != 0)
    codes, _, zero = _quantized(g, x, dtypes.UINT8)
    if g.chance(0.3):
        codes, _, zero = g.make("DynamicQuantizeLinear", [g.Round(x)], {}, 3)
    dtype = g.choice((dtypes.UINT8, dtypes.INT8))
    if g.chance():
        weights = _integers(g, dtype, x.shape[-1], g.choice((2, 19)), most=63)
        sums = g.MatMulInteger(codes, weights, zero, _integers(g, dtype, most=9))
    else:
        shape, attributes = _window(g, x)
        sums = g.ConvInteger(codes, _integers(g, dtype, *shape, most=63), zero, **attributes)
    return g.Mul(g.Cast(sums, to=dtypes.FLOAT), g.op.constant(np.float32(2**-10), dtypes.FLOAT))


PATTERNS = [convolution, convolution, product, pool, moved, integer_layer]

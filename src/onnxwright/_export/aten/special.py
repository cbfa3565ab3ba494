"""Special functions that ONNX lacks, computed in float64 to the precision of float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import torch
from numpy.polynomial import Chebyshev, chebyshev

from onnxwright._export.context import Context, aten
from onnxwright._export.tensors import Untranslatable
from onnxwright._ir import Value, dtypes

_SHIFT = 8
"""From here on, the asymptotic series of the gamma family are accurate."""


def _number(g: Context, number: float) -> Value:
    return g.tensor(number, dtypes.DOUBLE)


def _special(*names: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        @aten(*names)
        def in_double(g: Context, x: Value) -> Value:
            if g.dtype == dtypes.DOUBLE:
                raise Untranslatable("Its approximation is not accurate enough for float64.")
            return function(g, g.tensor(x, dtypes.DOUBLE))

        return function

    return register


def _polynomial(g: Context, x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = _number(g, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = g.Add(g.Mul(total, x), _number(g, coefficient))
    return total


def _fitted(
    g: Context, x: Value, function: Callable[[torch.Tensor], torch.Tensor], top: float = math.inf
) -> Value:
    """A function that is smooth and bounded from 0 to `top`, as a polynomial in 1 / (x + 4)."""
    domain = 1 / (top + 4), 1 / 4
    fit = Chebyshev.interpolate(lambda t: function(torch.tensor(1 / t - 4)).numpy(), 26, domain)
    place = _polynomial(g, g.Reciprocal(g.Add(x, _number(g, 4))), fit.mapparms())
    return _polynomial(g, place, chebyshev.cheb2poly(fit.coef).tolist())


def _is_negative(g: Context, x: Value) -> Value:
    return g.Less(x, _number(g, 0))


def _scaled_tail(g: Context, x: Value) -> Value:
    """erfcx(|x|)."""
    size = g.Abs(x)
    bounded = _fitted(g, size, lambda t: torch.special.erfcx(t) * (t + 1))
    return g.Div(bounded, g.Add(size, _number(g, 1)))


@_special("special_erfcx", "prims::erfcx")
def scaled_erfc(g: Context, x: Value) -> Value:
    tail = _scaled_tail(g, x)
    return g.Where(_is_negative(g, x), g.Sub(g.Mul(g.Exp(g.Mul(x, x)), _number(g, 2)), tail), tail)


@_special("erfc", "special_erfc", "prims::erfc")
def erfc(g: Context, x: Value) -> Value:
    tail = g.Mul(_scaled_tail(g, x), g.Exp(g.Neg(g.Mul(x, x))))
    return g.Where(_is_negative(g, x), g.Sub(_number(g, 2), tail), tail)


def _quantile(g: Context, centred: Value, product: Value) -> Value:
    """The normal quantile of p, given 2p - 1 and 4p(1 - p)."""

    def ratio(depth: torch.Tensor) -> torch.Tensor:
        size = (-torch.expm1(-(depth**2))).sqrt()
        found: torch.Tensor = torch.special.ndtri(torch.exp(-(depth**2)) / (2 + 2 * size))
        return -found / size

    # The smallest float32 is at a depth of 10.1.
    inner = _fitted(g, g.Sqrt(g.Neg(g.Log(product))), ratio, top=10.2)
    return g.Mul(centred, g.Where(g.Equal(product, _number(g, 0)), _number(g, math.inf), inner))


@_special("erfinv", "special_erfinv", "prims::erf_inv")
def inverse_erf(g: Context, x: Value) -> Value:
    quantile = _quantile(g, x, g.Sub(_number(g, 1), g.Mul(x, x)))
    return g.Mul(quantile, _number(g, math.sqrt(0.5)))


@_special("special_ndtri", "prims::ndtri")
def normal_quantile(g: Context, p: Value) -> Value:
    return _quantile(g, _polynomial(g, p, [-1, 2]), g.Mul(p, _polynomial(g, p, [4, -4])))


@_special("special_i0e", "prims::bessel_i0e")
def scaled_bessel_i0(g: Context, x: Value) -> Value:
    bounded = _fitted(g, g.Abs(x), lambda t: torch.special.i0e(t) * (t + 1).sqrt())
    return g.Div(bounded, g.Sqrt(g.Add(g.Abs(x), _number(g, 1))))


@_special("special_i1e", "prims::bessel_i1e")
def scaled_bessel_i1(g: Context, x: Value) -> Value:
    bounded = _fitted(g, g.Abs(x), lambda t: torch.special.i1e(t) * (t + 1) ** 1.5 / t)
    result = g.Div(g.Mul(bounded, x), g.Pow(g.Add(g.Abs(x), _number(g, 1)), _number(g, 1.5)))
    return g.Where(g.IsInf(x), _number(g, 0), result)


def _unscaled(scaled: Callable[..., Value], g: Context, x: Value) -> Value:
    return g.Mul(scaled(g, x), g.Exp(g.Abs(x)))


_special("i0", "special_i0", "special_modified_bessel_i0")(partial(_unscaled, scaled_bessel_i0))
_special("special_i1", "special_modified_bessel_i1")(partial(_unscaled, scaled_bessel_i1))


def _shifted(g: Context, x: Value) -> list[Value]:
    """x, x + 1, ..., after reflecting what is negative to 1 - x."""
    start = g.Where(_is_negative(g, x), g.Sub(_number(g, 1), x), x)
    return [start, *(g.Add(start, _number(g, step)) for step in range(1, _SHIFT + 1))]


def _sine_of_turns(g: Context, x: Value) -> Value:
    """sin(pi x) up to its sign, and exactly 0 at whole numbers."""
    return g.Sin(g.Mul(g.Sub(x, g.Round(x)), _number(g, math.pi)))


@_special("lgamma", "special_gammaln", "prims::lgamma")
def log_gamma(g: Context, x: Value) -> Value:
    *steps, far = _shifted(g, x)
    series = [math.log(2 * math.pi) / 2, 1 / 12, 0, -1 / 360, 0, 1 / 1260, 0, -1 / 1680]
    total = g.Sub(g.Mul(g.Sub(far, _number(g, 0.5)), g.Log(far)), far)
    total = g.Add(total, _polynomial(g, g.Reciprocal(far), series))
    total = g.Sub(total, g.Log(reduce(g.Mul, steps)))
    mirror = g.Log(g.Div(_number(g, math.pi), g.Abs(_sine_of_turns(g, x))))
    result = g.Where(_is_negative(g, x), g.Sub(mirror, total), total)
    return g.Where(g.IsInf(x), g.Abs(x), result)


@_special("digamma", "special_digamma", "special_psi", "prims::digamma")
def digamma(g: Context, x: Value) -> Value:
    *steps, far = _shifted(g, x)
    series = [0, -1 / 2, -1 / 12, 0, 1 / 120, 0, -1 / 252, 0, 1 / 240]
    total = g.Add(g.Log(far), _polynomial(g, g.Reciprocal(far), series))
    total = g.Sub(total, reduce(g.Add, map(g.Reciprocal, steps)))
    sine = _sine_of_turns(g, x)
    cotangent = g.Div(g.Sqrt(g.Sub(_number(g, 1), g.Mul(sine, sine))), sine)
    mirrored = g.Sub(total, g.Mul(cotangent, _number(g, math.pi)))
    mirrored = g.Where(g.Equal(sine, _number(g, 0)), _number(g, math.nan), mirrored)
    return g.Where(_is_negative(g, x), mirrored, total)

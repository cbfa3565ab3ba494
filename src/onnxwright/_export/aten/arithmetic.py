"""Elementwise arithmetic."""

from __future__ import annotations

from onnxwright._export.context import Context, Operand, Symbolic, aten
from onnxwright._ir import Value, dtypes


def scaled(g: Context, x: Operand, factor: Operand) -> Value:
    return g.tensor(x) if factor == 1 else multiply(g, x, factor)


def _factors(g: Context, *operands: Operand) -> list[Value]:
    """PyTorch scales float16 by a float32 number, which matters where float16 cannot hold it."""
    extreme = any(
        isinstance(each, Symbolic)
        or (not isinstance(each, Value) and not 1e-4 < abs(each or 1) < 6e4)
        for each in operands
    )
    dtype = dtypes.FLOAT if extreme and g.dtype == dtypes.FLOAT16 else g.dtype
    return [g.tensor(each, dtype) for each in operands]


@aten("mul", "multiply", "prims::mul")
def multiply(g: Context, x: Operand, y: Operand) -> Value:
    return g.tensor((g.And if g.dtype == dtypes.BOOL else g.Mul)(*_factors(g, x, y)))


@aten("add", "prims::add")
def add(g: Context, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return (g.Or if g.dtype == dtypes.BOOL else g.Add)(g.tensor(x), scaled(g, y, alpha))


@aten("sub", "subtract", "prims::sub")
def subtract(g: Context, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return g.Sub(g.tensor(x), scaled(g, y, alpha))


@aten("rsub")
def subtract_from(g: Context, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return subtract(g, y, x, alpha)


@aten("div", "divide", "true_divide", "prims::div")
def divide(g: Context, x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return floor_divide(g, x, y)
    quotient = g.tensor(g.Div(*_factors(g, x, y)))
    return truncate(g, quotient) if rounding_mode else quotient


@aten("floor_divide")
def floor_divide(g: Context, x: Operand, y: Operand) -> Value:
    x, y, zero, one = g.promote(x, y, 0, 1)
    if not g.result.is_floating_point():
        return g.Div(g.Sub(x, g.Mod(x, y)), y)
    # Flooring the rounded quotient would make 1 // 0.1 ten, where it is nine.
    rest = g.Mod(x, y, fmod=1)
    quotient = g.Round(g.Div(g.Sub(x, rest), y))
    floored = g.Where(_signs_differ(g, rest, y), g.Sub(quotient, one), quotient)
    return g.Where(g.Equal(y, zero), g.Div(x, y), floored)


def _signs_differ(g: Context, x: Value, y: Value) -> Value:
    return g.Less(g.Mul(g.Sign(x), y), g.tensor(0))


@aten("remainder", "prims::remainder")
def remainder(g: Context, x: Operand, y: Operand) -> Value:
    x, y = g.promote(x, y)
    if not g.result.is_floating_point():
        return g.Mod(x, y)
    rest = g.Mod(x, y, fmod=1)
    return g.Where(_signs_differ(g, rest, y), g.Add(rest, y), rest)


@aten("fmod", "prims::fmod")
def truncated_remainder(g: Context, x: Operand, y: Operand) -> Value:
    x, y = g.promote(x, y)
    # onnxruntime takes integers through floating point for this kind of Mod.
    return g.Mod(x, y, fmod=1) if g.result.is_floating_point() else g.Sub(x, g.Mul(g.Div(x, y), y))


@aten("trunc", "fix", "prims::trunc")
def truncate(g: Context, x: Value) -> Value:
    if not g.result.is_floating_point():
        return x
    return g.Where(g.Less(x, g.tensor(0)), g.Ceil(x), g.Floor(x))


@aten("frac")
def fraction(g: Context, x: Value) -> Value:
    return g.Sub(x, truncate(g, x))


@aten("pow", "float_power", "prims::pow")
def power(g: Context, x: Operand, y: Operand) -> Value:
    if g.result.is_floating_point():
        return g.Sqrt(g.tensor(x)) if y == 0.5 else g.Pow(*g.promote(x, y))
    if isinstance(y, Value | Symbolic):
        return g.Pow(*(g.tensor(each, dtypes.INT64) for each in (x, y)))
    # Pow goes through floating point, which cannot hold every integer.
    result = g.tensor(x) if y else g.Expand(g.tensor(1), g.Shape(x))
    for bit in f"{int(y):b}"[1:]:
        result = g.Mul(result, result)
        result = multiply(g, result, x) if bit == "1" else result
    return result


@aten("square")
def square(g: Context, x: Value) -> Value:
    return multiply(g, x, x)


@aten("maximum", "max.other", "prims::maximum")
def maximum(g: Context, x: Operand, y: Operand) -> Value:
    return (g.Or if g.dtype == dtypes.BOOL else g.Max)(*g.promote(x, y))


@aten("minimum", "min.other", "prims::minimum")
def minimum(g: Context, x: Operand, y: Operand) -> Value:
    return (g.And if g.dtype == dtypes.BOOL else g.Min)(*g.promote(x, y))


@aten("fmax", "prims::fmax")
def maximum_of_numbers(g: Context, x: Value, y: Value) -> Value:
    return maximum(g, *_without_nan(g, x, y))


@aten("fmin", "prims::fmin")
def minimum_of_numbers(g: Context, x: Value, y: Value) -> Value:
    return minimum(g, *_without_nan(g, x, y))


def _without_nan(g: Context, x: Value, y: Value) -> tuple[Value, Value]:
    x, y = g.promote(x, y)
    if not g.result.is_floating_point():
        return x, y
    return g.Where(g.IsNaN(x), y, x), g.Where(g.IsNaN(y), x, y)


@aten("clamp", "clip", "clamp_min")
def clamp(g: Context, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    x = g.tensor(x)
    # Clip turns infinity into a finite number on a side that has no bound.
    if isinstance(low, int | float) and isinstance(high, int | float) and low <= high:
        return g.Clip(x, *g.promote(low, high))
    x = x if low is None else maximum(g, x, low)
    return x if high is None else minimum(g, x, high)


@aten("clamp_max")
def clamp_max(g: Context, x: Value, high: Operand) -> Value:
    return minimum(g, x, high)


@aten("lerp")
def interpolate(g: Context, start: Value, end: Value, weight: Operand) -> Value:
    start, end, share, half, one = g.promote(start, end, weight, 0.5, 1)
    span = g.Sub(end, start)
    early, late = g.Add(start, g.Mul(share, span)), g.Sub(end, g.Mul(span, g.Sub(one, share)))
    if isinstance(weight, int | float):
        return early if abs(weight) < 0.5 else late
    return g.Where(g.Less(g.Abs(share), half), early, late)


@aten("addcmul")
def add_product(g: Context, x: Value, left: Value, right: Value, value: Operand = 1) -> Value:
    return add(g, x, multiply(g, scaled(g, left, value), right))


@aten("addcdiv")
def add_quotient(g: Context, x: Value, left: Value, right: Value, value: Operand = 1) -> Value:
    return add(g, x, divide(g, scaled(g, left, value), right))

"""Arithmetic on the symbolic elements of small tensors.

A size that passes through float32 is taken to be below 2**24, where that type is exact, and one
that passes through int32 to fit.
"""

from __future__ import annotations

import math

from onnxwright._dims import (
    UNKNOWN,
    Dim,
    ceil_divide,
    choose,
    divide_exactly,
    is_positive,
    is_zero,
    lower,
    maximum,
    minimum,
    product,
    upper,
)
from onnxwright._ir import Item, Ratio

_FINEST_EXACT_STEP = 64


def _ratio(numerator: Dim, denominator: int) -> Item:
    if numerator is UNKNOWN:
        return UNKNOWN
    whole = divide_exactly(numerator, denominator)
    return Ratio(numerator, denominator) if whole is None else whole


def _exact(item: Item) -> tuple[Dim, int]:
    """The element as a fraction, if floating point holds it without rounding."""
    top, bottom = item if isinstance(item, Ratio) else (item, 1)
    fits = _FINEST_EXACT_STEP % bottom == 0 and (not isinstance(top, int) or abs(top) < 1 << 16)
    return (top, bottom) if fits else (UNKNOWN, 1)


def add_floats(left: Item, right: Item, sign: int = 1) -> Item:
    (a, b), (c, d) = _exact(left), _exact(right)
    common = math.lcm(b, d)
    return _ratio(a * (common // b) + sign * c * (common // d), common)


def multiply_floats(left: Item, right: Item) -> Item:
    (a, b), (c, d) = _exact(left), _exact(right)
    return _ratio(a * c, b * d)


def divide_floats(left: Item, right: Item) -> Item:
    (a, b), (c, d) = _exact(left), _exact(right)
    if isinstance(c, int):
        return _ratio(a * d, b * c) if c > 0 else UNKNOWN
    whole = divide_exactly(a * d, c) if lower(c) > 0 else None
    return UNKNOWN if whole is None else _ratio(whole, b)


def floor(item: Item) -> Dim:
    return item.numerator // item.denominator if isinstance(item, Ratio) else item


def ceil(item: Item) -> Dim:
    return ceil_divide(*item) if isinstance(item, Ratio) else item


def truncate(item: Item) -> Dim:
    return divide(*item) if isinstance(item, Ratio) else item


def divide(dividend: Dim, divisor: Dim) -> Dim:
    """Integer division toward zero."""
    if upper(divisor) < 0:
        return -divide(dividend, -divisor)
    if lower(divisor) < 0 or dividend is UNKNOWN or divisor == 0:
        return UNKNOWN
    if lower(dividend) >= 0:
        return dividend // divisor
    if (exact := divide_exactly(dividend, divisor)) is not None:
        return exact
    return maximum(dividend, 0) // divisor - maximum(-dividend, 0) // divisor


def _difference(left: Item, right: Item) -> Dim:
    if isinstance(left, Ratio) or isinstance(right, Ratio):
        (a, b), (c, d) = _exact(left), _exact(right)
        return a * d - c * b
    return left - right


def equal(left: Item, right: Item) -> Dim:
    return is_zero(_difference(left, right))


def less(left: Item, right: Item) -> Dim:
    return is_positive(_difference(right, left))


def extreme(*items: Item, greatest: bool) -> Dim:
    dims = [UNKNOWN if isinstance(item, Ratio) else item for item in items]
    return maximum(*dims) if greatest else minimum(*dims)


def select(condition: Dim, chosen: Item, other: Item) -> Item:
    if isinstance(condition, int) or chosen == other:
        return other if condition == 0 else chosen
    if isinstance(chosen, Ratio) or isinstance(other, Ratio):
        return UNKNOWN
    return choose(condition, chosen, other)


def power(base: Item, exponent: Item) -> Dim:
    if isinstance(base, Ratio) or not isinstance(exponent, int) or not 0 <= exponent <= 4:
        return UNKNOWN
    return product([base] * exponent)

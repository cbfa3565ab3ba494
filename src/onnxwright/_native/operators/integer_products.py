"""Products of 8-bit integers, on the kernels for floats, in parts whose sums are exact there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnxwright._ir import Node, dtypes
from onnxwright._native.codegen.code import Task
from onnxwright._native.codegen.deferred import KernelResult, Operand, stored
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.sizes import Unsupported
from onnxwright._native.codegen.terms import Term
from onnxwright._native.codegen.views import View, channels_last
from onnxwright._native.operators.products import multiply, packed, product_of, require_same_depth
from onnxwright._native.operators.windows import (
    MOST_SPATIAL_AXES,
    Geometry,
    each_channel,
    windows_of,
    zero_padded,
)

_WIDEST = 255
_MOST_WEIGHT = 2**24 // _WIDEST
"""Weights whose magnitudes add up to no more than this give sums that a float holds exactly."""


def _centred(node: Node, code: Emitter, index: int, trailing: int = 0) -> View:
    """As floats. A vector of zero points runs along the axis with `trailing` axes behind it."""
    x, zero = code.view(node.inputs[index]), code.optional(node, index + 2)
    zero = zero or View.of(np.zeros((), np.uint8))
    if zero.rank == 1:
        zero = code.reshaped(zero, (zero.size, *[1] * trailing))
    centred = Term(code, dtypes.FLOAT, x.dims, "{0} - {1}", x, zero)
    if x.is_constant and zero.is_constant:
        return View.of(x.array().astype(np.float32) - zero.array())
    return stored(code, centred)


def _part_length(weights: View, axis: int, others: tuple[int, ...] = ()) -> int:
    """How much of `axis` may be summed at once, together with all of the `others`."""
    size, together = weights.dims[axis], weights.permuted(others).size
    if not isinstance(size, int) or not isinstance(together, int):
        raise Unsupported("The length of its sums is known only at run time.")
    length = _MOST_WEIGHT // (_WIDEST * max(together, 1))
    if weights.is_constant and length < size and weights.size:
        magnitudes = np.abs(weights.array()).sum(others, np.float64, keepdims=True)
        for parts in range(1, min(size, 32) + 1):
            longer = -(-size // parts)
            sums = np.add.reduceat(magnitudes, np.arange(0, size, longer), axis)
            if longer <= length or sums.max() <= _MOST_WEIGHT:
                return max(longer, length)
    if not length:
        raise Unsupported("Its sums may be too large to be exact as floats.")
    return length


def _in_parts(code: Emitter, size: int, length: int, part: Callable[[int, int], Operand]) -> Term:
    """The sum of `part(first, count)` over an axis."""
    first = part(0, min(length, size))
    total = Term(code, dtypes.INT32, first.dims, "(int32_t){0}", first)
    for start in range(length, size, length):
        more = part(start, min(length, size - start))
        total = Term(code, total.dtype, total.dims, "{0} + (int32_t){1}", stored(code, total), more)
    return total


@emits("MatMulInteger")
def integer_product(node: Node, code: Emitter) -> Term:
    a, b = _centred(node, code, 0, 1), _centred(node, code, 1)
    require_same_depth(code, a.dims[-1], b)
    length, depth = _part_length(b, b.rank - 2), b.dims[-2]
    assert isinstance(depth, int)

    def part(first: int, count: int) -> Operand:
        factors = a.sliced(a.rank - 1, first, count), b.sliced(b.rank - 2, first, count)
        return product_of(code, *factors)

    return _in_parts(code, depth, length, part)


@emits("ConvInteger")
def integer_convolution(node: Node, code: Emitter) -> Term:
    dims, groups = code.shape(node.output), node.attributes.get("group", 1)
    x, weights = _centred(node, code, 0), _centred(node, code, 1, len(dims) - 1)
    order, taps, depth = channels_last(len(dims)), range(2, len(dims)), weights.dims[1]
    geometry = Geometry.of(node, weights.dims[2:], x.dims[2:], dims[2:])
    length = _part_length(weights, 1, tuple(taps))
    assert isinstance(depth, int)
    if groups > 1 and weights.dims[:2] == (groups, 1) and len(taps) <= MOST_SPATIAL_AXES:
        by_tap = weights.permuted((*taps, 0))
        sums = each_channel(code, "OW_WEIGHTED_SUM", x, geometry, dims, by_tap, None)
        return _in_parts(code, 1, 1, lambda *_: sums)
    padded = zero_padded(code, x, geometry.before, geometry.after)

    def part(first: int, count: int) -> Operand:
        own = padded.split(1, groups, depth).sliced(2, first, count)
        if groups > 1 and count < depth:
            own = code.dense(own, (0, *range(3, own.rank), 1, 2))
        own = own.at(1, 0)
        own = replace(own, dims=(own.dims[0], groups * count, *own.dims[2:]))
        grouped = weights.sliced(1, first, count).split(0, groups, dims[1] // groups)

        def write(target: View, finish: Task | None) -> None:
            matrices = packed(code, grouped.permuted((0, *(tap + 1 for tap in taps), 2, 1)))
            rows, pixels = windows_of(own, geometry, dims[2:]), target.permuted(order)
            multiply(code, pixels, rows, matrices, None, finish, tap_axes=len(taps), groups=groups)

        return KernelResult(dtypes.FLOAT, dims, order, write)

    return _in_parts(code, depth, length, part)

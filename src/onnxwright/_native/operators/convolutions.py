"""Convolutions, with the channels innermost. The input's windows are the rows of a product."""

from __future__ import annotations

import math
from itertools import product
from typing import NamedTuple, cast

import numpy as np

from onnxwright._dims import Dim, ceil_divide, maximum
from onnxwright._ir import Node, Shape, dtypes
from onnxwright._native.codegen.code import Task
from onnxwright._native.codegen.deferred import KernelResult, Operand
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.sizes import Unsupported
from onnxwright._native.codegen.views import View, channels_last
from onnxwright._native.operators.integer_products import dequantized_convolution
from onnxwright._native.operators.packing import packed
from onnxwright._native.operators.products import multiply
from onnxwright._native.operators.windows import (
    Geometry,
    by_filter,
    each_channel,
    is_depthwise,
    windows_of,
    zero_padded,
)
from onnxwright._native.operators.winograd import by_winograd, suits_winograd
from onnxwright._native.weight_formats import NARROW

_ANY_NAN = """
int32_t any = 0;
for (int64_t i = 0; i < count; i++) any |= x[i] != x[i];
*found = any;
"""


def _operands(node: Node, code: Emitter) -> tuple[Operand, View, View | None]:
    return code.operand(node.inputs[0]), code.view(node.inputs[1]), code.optional(node, 2)


@emits("Conv")
def conv(node: Node, code: Emitter) -> Operand:
    x, weights, bias = _operands(node, code)
    dims, groups = code.shape(node.output), node.attributes.get("group", 1)
    order, taps = channels_last(len(dims)), range(2, len(dims))
    geometry = Geometry.of(node, weights.dims[2:], x.dims[2:], dims[2:])
    if exact := dequantized_convolution(code, x, weights, bias, geometry, dims, groups):
        return exact
    if is_depthwise(weights.dims[1] * groups, groups, dims):
        weights = weights.permuted((*taps, 0))
        return each_channel(code, "OW_WEIGHTED_SUM", x, geometry, dims, weights, bias)
    if groups == 1 and suits_winograd(weights, geometry, dims, code.cpu):
        return by_winograd(code, x, weights, bias, geometry.before, dims)
    padded = zero_padded(code, x, geometry.before, geometry.after)

    def write(target: View, finish: Task | None) -> None:
        matrices = packed(code, by_filter(weights, groups))
        rows, pixels = windows_of(padded, geometry, dims[2:]), target.permuted(order)
        multiply(code, pixels, rows, matrices, bias, finish, tap_axes=len(taps), groups=groups)

    direct = KernelResult(x.dtype, dims, order, write, needs_target=False)
    if groups > 1 or (pixels := _pixels_per_row(weights, geometry, code.cpu.lanes)) == 1:
        return direct
    result = _several_pixels_at_once(code, padded, weights, bias, geometry, dims, pixels)
    # A pixel that is not finite has met the zeros of filters whose windows do not hold it.
    spoiled = code.allocate(dtypes.INT32, ())
    code.serial(_ANY_NAN, x=result, count=result.size, found=spoiled)
    with code.block(f"if (*{code.c(spoiled)})"):
        write(result, None)
    return result


def _pixels_per_row(weights: View, geometry: Geometry, lanes: int) -> int:
    """How many neighbouring outputs should share a vector, where the filters do not fill one."""
    if not weights.is_constant or geometry.dilations[-1] != 1 or weights.size == 0:
        return 1
    filters, channels, *_, width, stride = cast("list[int]", [*weights.dims, geometry.strides[-1]])
    pixels = max(lanes // filters, 1)
    steps = width * channels
    if filters <= NARROW:  # Alone, these would be dot products.
        steps = filters * (-(-steps // lanes) + 1)
    return pixels if (width + (pixels - 1) * stride) * channels < 0.8 * pixels * steps else 1


def _several_pixels_at_once(
    code: Emitter,
    padded: View,
    weights: View,
    bias: View | None,
    geometry: Geometry,
    dims: Shape,
    pixels: int,
) -> View:
    """As a convolution with a wider window and stride, whose filters are shifted copies."""
    last, stride = len(dims) - 1, cast("int", geometry.strides[-1])
    order = channels_last(len(dims))
    result, done = code.allocate(padded.dtype, dims, order), dims[last] // pixels * pixels
    for together, first, count in ((pixels, 0, done // pixels), (1, done, dims[last] - done)):
        margins = [(at * stride, (together - 1 - at) * stride) for at in range(together)]
        copies = [np.pad(weights.array(), [*[(0, 0)] * last, margin]) for margin in margins]
        wide = View.of(np.concatenate(copies))
        wider = geometry._replace(
            kernel=wide.dims[2:], strides=(*geometry.strides[:-1], stride * together)
        )
        target = result.sliced(last, first, count, together).sliced(1, 0, wide.dims[0])
        rows = windows_of(padded.sliced(last, first * stride, 1), wider, target.dims[2:])
        matrix = packed(code, wide.permuted((*range(2, last + 1), 1, 0)).unsqueezed(0))
        biases = bias and code.reshaped(bias.stretched((together, dims[1])), wide.dims[:1])
        multiply(code, target.permuted(order), rows, matrix, biases, tap_axes=last - 1)
    return result


class _Phase(NamedTuple):
    """The outputs `start + j * stride` of one axis of a transposed convolution.

    They are a plain convolution: its tap `t` has the weight `last_tap - t * tap_step`, and reads
    the input at `j + first_read + t * gap`.
    """

    start: int
    outputs: Dim
    taps: int
    last_tap: int
    tap_step: int
    first_read: int
    gap: int


def _phases(count: Dim, size: int, stride: int, dilation: int, before: int) -> list[_Phase]:
    shared = math.gcd(stride, dilation)
    phases = []
    for start in range(stride):
        taps = [tap for tap in range(size) if (start + before - tap * dilation) % stride == 0]
        last = max(taps, default=0)
        first_read = (start + before - last * dilation) // stride if taps else 0
        outputs = ceil_divide(count - start, stride)
        phases.append(
            _Phase(
                start, outputs, len(taps), last, stride // shared, first_read, dilation // shared
            )
        )
    return phases


def _margins(size: Dim, phases: list[_Phase]) -> tuple[Dim, Dim]:
    reading = [phase for phase in phases if phase.taps]
    ends = [p.outputs + p.first_read + (p.taps - 1) * p.gap - size for p in reading]
    return max([0, *(-phase.first_read for phase in reading)]), maximum(0, *ends)


@emits("ConvTranspose")
def conv_transpose(node: Node, code: Emitter) -> View:
    x, weights, bias = _operands(node, code)
    dims, groups = code.shape(node.output), node.attributes.get("group", 1)
    order, rank = channels_last(len(dims)), len(dims) - 2
    geometry = Geometry.of(node, weights.dims[2:], x.dims[2:], dims[2:])
    if not all(isinstance(size, int) for size in geometry.kernel):
        raise Unsupported("The size of its window is known only at run time.")
    axes = [_phases(*entries) for entries in zip(dims[2:], *geometry[:4])]  # type: ignore[arg-type]
    before, after = zip(*map(_margins, x.dims[2:], axes))
    padded = zero_padded(code, x, before, after)
    result = code.allocate(x.dtype, dims, order)
    for phases in product(*axes):
        source, target, taps = padded, result, weights
        for axis, (phase, front, stride) in enumerate(zip(phases, before, geometry.strides), 2):
            source = source.sliced(axis, front + phase.first_read, 1)
            target = target.sliced(axis, phase.start, phase.outputs, stride)
            taps = taps.sliced(axis, phase.last_tap, phase.taps, -phase.tap_step)
        gaps: Shape = tuple(phase.gap for phase in phases)
        plain = geometry._replace(kernel=taps.dims[2:], strides=(1,) * rank, dilations=gaps)
        grouped = taps.split(0, groups, x.dims[1] // groups)
        matrices = packed(code, grouped.permuted((0, *range(3, rank + 3), 1, 2)))
        rows = windows_of(source, plain, target.dims[2:])
        multiply(code, target.permuted(order), rows, matrices, bias, tap_axes=rank, groups=groups)
    return result

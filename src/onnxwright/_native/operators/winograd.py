"""The convolutions for `kernels/winograd.c`."""

from __future__ import annotations

import math

import numpy as np

from onnxwright._dims import evaluate, symbols
from onnxwright._ir import Shape
from onnxwright._native.codegen.code import Task
from onnxwright._native.codegen.deferred import KernelResult, Operand
from onnxwright._native.codegen.emitter import Emitter
from onnxwright._native.codegen.views import View, channels_last
from onnxwright._native.cpu import Cpu
from onnxwright._native.operators.packing import packed
from onnxwright._native.operators.windows import Geometry, by_filter, with_channels_innermost

_TILES = (2, 4)
_MOST_DEPTH_TAPS = 16
_LEAST_CHANNELS = 8
_USUAL_SIZES = {2: 256, 3: 64}
"""Of an image's and a volume's open axes."""


def suits_winograd(weights: View, geometry: Geometry, dims: Shape, cpu: Cpu) -> bool:
    """Whether it applies, and should be faster than the direct form at usual sizes."""
    if not (
        weights.is_constant
        and len(geometry.kernel) in _USUAL_SIZES
        and geometry.kernel[-2:] == (3, 3)
        and geometry.kernel[0] in range(1, _MOST_DEPTH_TAPS + 1)
        and set(geometry.strides + geometry.dilations) == {1}
    ):
        return False
    array = weights.array()
    # Sums of whole numbers may have to be exact, as where they count or stand for integers.
    is_real = np.isfinite(array).all() and (array != np.rint(array)).any()
    if min(array.shape[:2]) < _LEAST_CHANNELS or not is_real:
        return False
    usual = {each.name: _USUAL_SIZES[len(dims) - 2] for dim in dims[2:] for each in symbols(dim)}
    *planes, height, width = (evaluate(dim, usual) or 1 for dim in (dims[0], *dims[2:]))
    (filters, channels), depth = array.shape[:2], array.size // 9 // array.shape[0]

    def cycles(tile: int) -> float:
        """For the products, the transforms, and reading each weight from memory."""
        tiles = math.prod(planes) * -(-height // tile) * -(-width // tile)
        transforms = 6 * (channels + filters) * (tile > 1)
        work = tiles * (depth * filters / 2 + transforms) / cpu.lanes
        return float((tile + 2) ** 2 * (work + 1.5 * depth * filters))

    return min(map(cycles, _TILES)) < cycles(1)


def by_winograd(
    code: Emitter,
    source: Operand,
    weights: View,
    bias: View | None,
    before: Shape,
    dims: Shape,
) -> KernelResult:
    x, flat = with_channels_innermost(code, source), 5 - len(dims)

    def write(target: View, finish: Task | None) -> None:
        code.kernel(
            "winograd",
            "winograd",
            x=x,
            bias=bias and code.dense(bias),
            weights=packed(code, by_filter(weights, 1)).pointer,
            y=target,
            batch=dims[0],
            channels=weights.dims[1],
            filters=weights.dims[0],
            depth_taps=1 if flat else weights.dims[2],
            x_strides=(x.strides[0], *[0] * flat, *x.strides[2:]),
            sizes=(*[1] * flat, *x.dims[2:]),
            counts=(*[1] * flat, *dims[2:]),
            before=(*[0] * flat, *before),
            finish=finish,
        )

    return KernelResult(source.dtype, dims, channels_last(len(dims)), write, needs_target=False)

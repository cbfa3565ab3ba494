"""The geometry of convolutions and pooling, and the kernel that treats each channel by itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from onnxwright._dims import Dim, at_least, maximum
from onnxwright._ir import Node, Shape, dtypes
from onnxwright._native.codegen.code import Raw, Task
from onnxwright._native.codegen.deferred import KernelResult, Operand, stored
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.quantized import Bytes, as_bytes, on_one_grid
from onnxwright._native.codegen.sizes import Unsupported
from onnxwright._native.codegen.strides import times
from onnxwright._native.codegen.terms import write_into
from onnxwright._native.codegen.views import View, channels_last

MOST_SPATIAL_AXES = 3


class Geometry(NamedTuple):
    """Each has an entry for each spatial axis."""

    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape

    @staticmethod
    def of(node: Node, kernel: Sequence[Dim], sizes: Sequence[Dim], counts: Shape) -> Geometry:
        """`counts` are the output's sizes."""
        rank, way = len(kernel), node.attributes.get("auto_pad", "NOTSET")
        strides, dilations = (
            node.attributes.get(n) or (1,) * rank for n in ("strides", "dilations")
        )
        pads = (way in ("NOTSET", "") and node.attributes.get("pads")) or (0,) * 2 * rank
        own = Geometry(tuple(kernel), strides, dilations, pads[:rank], pads[rank:])
        if not way.startswith("SAME"):
            return own
        needs = [reach - size for reach, size in zip(own.reach(counts), sizes)]
        # Where the windows leave more than this unread, onnxruntime starts further in.
        spare = 1 + (way == "SAME_LOWER")
        for need, extent, stride in zip(needs, own.reach((1,) * rank), strides):
            if not (at_least(extent + spare, stride) or at_least(need, -spare)):
                raise Unsupported("Runtimes disagree on auto_pad with gaps between windows.")
        totals = [maximum(need, 0) for need in needs]
        before = tuple((total + (way == "SAME_LOWER")) // 2 for total in totals)
        return own._replace(before=before, after=tuple(t - b for t, b in zip(totals, before)))

    def reach(self, counts: Shape) -> list[Dim]:
        """How much of the padded input so many windows cover."""
        axes = zip(counts, self.strides, self.kernel, self.dilations)
        return [(count - 1) * step + (size - 1) * gap + 1 for count, step, size, gap in axes]


def with_channels_innermost(code: Emitter, x: Operand) -> View:
    view = stored(code, x)
    is_fit = view.strides[1] == 1 or view.dims[1] == 1
    return view if is_fit else code.dense(view, channels_last(view.rank))


def zero_padded(
    code: Emitter, x: Operand, before: Shape, after: Shape, zero: View | None = None
) -> View:
    """With the channels innermost. No amount may be negative."""
    if all(amount == 0 for amount in before + after):
        return with_channels_innermost(code, x)
    sizes = [size + a + b for size, a, b in zip(x.dims[2:], before, after)]
    result = inner = code.allocate(x.dtype, (*x.dims[:2], *sizes), channels_last(len(x.dims)))
    for axis, (size, front, back) in enumerate(zip(x.dims[2:], before, after), 2):
        for first, length in ((0, front), (front + size, back)):
            margin = inner.sliced(axis, first, length)
            if length != 0:
                code.copy(margin, zero.stretched(margin.dims)) if zero else code.fill(margin, 0)
        inner = inner.sliced(axis, front, size)
    write_into(code, inner, x)
    return result


def windows_of(padded: View, geometry: Geometry, counts: Shape) -> View:
    """Axes: the batch, the output's positions, the taps, the channels."""
    batch, channel, *steps = padded.strides
    dims = (padded.dims[0], *counts, *geometry.kernel, padded.dims[1])
    strides = (*map(times, steps, geometry.strides), *map(times, steps, geometry.dilations))
    return replace(padded, dims=dims, strides=(batch, *strides, channel))


def by_filter(weights: View, groups: int) -> View:
    """A convolution's weights with the axes groups, taps, channels and filters."""
    grouped = weights.split(0, groups, weights.dims[0] // groups)
    return grouped.permuted((0, *range(3, grouped.rank), 2, 1))


def is_depthwise(channels: Dim, groups: int, dims: Shape) -> bool:
    """`dims` are those of the result."""
    return groups > 1 and channels == dims[1] == groups and len(dims) - 2 <= MOST_SPATIAL_AXES


def each_channel(
    code: Emitter,
    kind: str,
    source: Operand | Bytes,
    geometry: Geometry,
    dims: Shape,
    weights: View | None = None,
    bias: View | None = None,
    scales: View | None = None,
) -> KernelResult:
    """`kind` is one of those in `kernels/window.h`. Bytes need `scales`, and give floats."""
    missing = MOST_SPATIAL_AXES - len(geometry.kernel)
    if missing < 0:
        raise Unsupported(f"It has more than {MOST_SPATIAL_AXES} spatial axes.")
    given = source if isinstance(source, Bytes) else None
    x = with_channels_innermost(code, source.integers if isinstance(source, Bytes) else source)
    kernel = "byte_window" if given else "window"

    def write(target: View, finish: Task | None) -> None:
        entries = {"sizes": x.dims[2:], "counts": dims[2:], **geometry._asdict()}
        code.kernel(
            kernel,
            kernel,
            kind=Raw("int", kind),
            x=x,
            weights=weights and code.dense(weights),
            bias=bias and code.dense(bias),
            y=target,
            zero=given.zero_argument(code) if given else None,
            scales=scales and code.dense(scales),
            batch=dims[0],
            channels=dims[1],
            x_strides=(x.strides[0], *[0] * missing, *x.strides[2:]),
            finish=finish,
            **{n: (*[int(n not in ("before", "after"))] * missing, *e) for n, e in entries.items()},
        )

    dtype = dtypes.FLOAT if given else x.dtype
    return KernelResult(dtype, dims, channels_last(len(dims)), write, needs_target=False)


@emits("MaxPool", "AveragePool")
def pool(node: Node, code: Emitter) -> KernelResult:
    x, dims = code.operand(node.inputs[0]), code.shape(node.output)
    geometry = Geometry.of(node, node.attributes["kernel_shape"], x.dims[2:], dims[2:])
    mean = "OW_MEAN_WITH_PADDING" if node.attributes.get("count_include_pad") else "OW_MEAN"
    kind, grid = "OW_MAXIMUM" if node.op == "MaxPool" else mean, on_one_grid(x)
    if grid and grid.scale.is_constant and 0 < grid.scale.array() < math.inf:
        source, scales = as_bytes(code, grid.integers, grid.zero), grid.scale.stretched(dims[1:2])
        return each_channel(code, kind, source, geometry, dims, scales=scales)
    return each_channel(code, kind, x, geometry, dims)

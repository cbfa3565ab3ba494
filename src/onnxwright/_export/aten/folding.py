"""Cut a tensor into sliding windows, and add such windows up again."""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright._export.aten.spatial import (
    batched_like,
    fixed,
    per_axis,
    positions,
    trailed,
    with_batch,
)
from onnxwright._export.context import Context, Size, aten
from onnxwright._ir import Value


@aten("unfold")
def unfold(g: Context, x: Value, dim: int, size: Size, step: int) -> Value:
    if not g.rank(x):
        return g.Expand(x, g.vector([size]))
    axis, (step,) = g.axis(x, dim), fixed([step], "step")
    starts = positions(g, (g.size(x, axis) - size) // step + 1, step)
    windows = g.Gather(x, g.Add(trailed(g, starts, 1), positions(g, size)), axis=axis)
    return g.Transpose(windows, perm=[*range(axis + 1), *range(axis + 2, g.rank(x) + 1), axis + 1])


@aten("im2col")
def image_to_columns(g: Context, x: Value, *window: Sequence[int]) -> Value:
    kernel, dilations, pads, strides = (fixed(per_axis(each, 2), "window") for each in window)
    y = with_batch(g, x, 2)
    y = g.Pad(y, [0, 0, *pads] * 2) if any(pads) else y
    batch, channels, *image = g.shape(y)
    counts = [(image[i] - (kernel[i] - 1) * dilations[i] - 1) // strides[i] + 1 for i in (0, 1)]
    for i in (1, 0):
        offsets = trailed(g, positions(g, kernel[i], dilations[i]), 1)
        y = g.Gather(y, g.Add(offsets, positions(g, counts[i], strides[i])), axis=2 + i)
    sizes = [batch, channels * kernel[0] * kernel[1], counts[0] * counts[1]]
    return batched_like(g, g.reshape(g.Transpose(y, perm=[0, 1, 2, 4, 3, 5]), sizes), x, 2)


@aten("col2im")
def columns_to_image(g: Context, x: Value, size: Sequence[Size], *window: Sequence[int]) -> Value:
    kernel, dilations, pads, strides = (fixed(per_axis(each, 2), "window") for each in window)
    y = g.Col2Im(
        with_batch(g, x, 1),
        g.vector(per_axis(size, 2)),
        kernel,
        dilations=dilations,
        pads=pads * 2,
        strides=strides,
    )
    return batched_like(g, y, x, 1)

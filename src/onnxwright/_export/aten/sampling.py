"""Sampling at the places of a grid."""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright._export.context import Context, Size, aten
from onnxwright._ir import Value


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    g: Context, x: Value, grid: Value, mode: int, padding: int, align_corners: bool
) -> Value:
    return g.GridSample(
        *g.promote(x, grid),
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=int(align_corners),
    )


@aten("affine_grid_generator")
def affine_grid(g: Context, theta: Value, sizes: Sequence[Size], align_corners: bool) -> Value:
    image = sizes[:1:-1]
    if align_corners and not all(isinstance(size, int) and size > 1 for size in image):
        # PyTorch puts a single pixel at 0, as ONNX does only without align_corners. The two
        # kinds of grid differ by a factor of n / (n - 1).
        lengths = g.tensor(g.vector(image))
        gaps = g.Max(g.Sub(lengths, g.tensor(1)), g.tensor(1))
        factors = g.Concat(g.Div(lengths, gaps), g.constant([1], g.dtype), axis=0)
        theta, align_corners = g.Mul(theta, factors), False
    return g.AffineGrid(theta, g.vector(sizes), align_corners=int(align_corners))

"""Pooling with a fixed window, and its inverse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from onnxwright._export.aten.spatial import batched_like, fixed, per_axis, with_batch
from onnxwright._export.context import Context, Size, aten, product
from onnxwright._ir import Value, dtypes


def _window(
    count: int, kernel: Sequence[Size], stride: Sequence[Size], padding: Sequence[Size]
) -> list[list[int]]:
    return [fixed(per_axis(each, count), "window") for each in (kernel, stride or kernel, padding)]


def _ceil_padding(
    g: Context, x: Value, extents: list[int], strides: list[int], pads: list[int]
) -> list[int]:
    """The padding behind each axis with which rounding down gives the windows of ceil_mode.

    Opsets and runtimes disagree on ceil_mode itself, where the last window starts in the padding.
    """
    found = []
    for size, extent, stride, pad in zip(g.shape(x)[2:], extents, strides, pads):
        most = max(pad, min(pad + stride, extent) - 1)
        if isinstance(size, int):
            most = max(pad, most - (size + pad + most - extent) % stride)
        found.append(most)
    return found


def max_pool_with_indices(
    count: int,
    g: Context,
    x: Value,
    kernel: Sequence[Size],
    stride: Sequence[Size] = (),
    padding: Sequence[Size] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> list[Value]:
    image = with_batch(g, x, count)
    attributes = _max_window(g, image, kernel, stride, padding, dilation, ceil_mode)
    y, indices = g.make("MaxPool", [image], attributes, outputs=2).outputs
    # ONNX counts through the whole tensor, and PyTorch within each channel.
    indices = g.Mod(indices, g.tensor(product(g.shape(image)[2:]), dtypes.INT64))
    return [batched_like(g, each, x, count) for each in (y, indices)]


def max_pool(
    count: int,
    g: Context,
    x: Value,
    kernel: Sequence[Size],
    stride: Sequence[Size] = (),
    padding: Sequence[Size] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Value:
    image = with_batch(g, x, count)
    y = g.MaxPool(image, **_max_window(g, image, kernel, stride, padding, dilation, ceil_mode))
    return batched_like(g, y, x, count)


def _max_window(
    g: Context,
    image: Value,
    kernel: Sequence[Size],
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> dict[str, Any]:
    count = g.rank(image) - 2
    sizes, strides, pads = _window(count, kernel, stride, padding)
    dilations = per_axis(dilation, count)
    extents = [(size - 1) * step + 1 for size, step in zip(sizes, dilations)]
    after = _ceil_padding(g, image, extents, strides, pads) if ceil_mode else pads
    # Runtimes take no padding as large as the kernel, which dilations can call for.
    fits = all(pad < size for pad, size in zip(after, sizes))
    return {
        "kernel_shape": sizes,
        "strides": strides,
        "pads": pads + (after if fits else pads),
        "dilations": dilations if extents != sizes else None,
        "ceil_mode": 1 if ceil_mode and not fits else None,
    }


def average_pool(
    count: int,
    g: Context,
    x: Value,
    kernel: Sequence[Size],
    stride: Sequence[Size] = (),
    padding: Sequence[Size] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    image = with_batch(g, x, count)
    sizes, strides, pads = _window(count, kernel, stride, padding)
    after = _ceil_padding(g, image, sizes, strides, pads) if ceil_mode else pads
    counts_padding = bool(divisor_override) or (count_include_pad and any(pads))
    if counts_padding and after != pads and not divisor_override:
        # The stated padding counts toward the average, and what ceil_mode adds does not.
        image, counts_padding = g.Pad(image, [0, 0, *pads] * 2), False
        pads, after = [0] * count, [total - own for total, own in zip(after, pads)]
    y = g.AveragePool(
        image,
        kernel_shape=sizes,
        strides=strides,
        pads=pads + after,
        count_include_pad=int(counts_padding),
    )
    if divisor_override:
        y = g.Mul(y, g.tensor(math.prod(sizes) / divisor_override))
    return batched_like(g, y, x, count)


@aten("max_unpool2d", "max_unpool3d")
def max_unpool(
    g: Context, x: Value, indices: Value, sizes: Sequence[Size], *window: Sequence[int]
) -> Value:
    shape = g.shape(x)
    leading, area = shape[: -len(sizes)], product(shape[-len(sizes) :])
    values, places = (g.reshape(each, [*leading, area]) for each in (x, indices))
    zeros = g.Expand(g.tensor(0), g.vector([*leading, product(sizes)]))
    return g.reshape(g.ScatterElements(zeros, places, values, axis=-1), [*leading, *sizes])


for _count in (1, 2, 3):
    aten(f"max_pool{_count}d")(partial(max_pool, _count))
    aten(f"max_pool{_count}d_with_indices")(partial(max_pool_with_indices, _count))
    aten(f"avg_pool{_count}d")(partial(average_pool, _count))

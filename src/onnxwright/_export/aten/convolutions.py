"""Convolutions and transposed convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright._export.aten.spatial import batched_like, fixed, per_axis, trailed, with_batch
from onnxwright._export.context import Context, Size, aten
from onnxwright._ir import Value


def _pad_image(g: Context, x: Value, before: Sequence[Size], after: Sequence[Size]) -> Value:
    return g.Pad(x, g.vector([0, 0, *before, 0, 0, *after]))


def _kernel_shape(g: Context, weight: Value) -> list[Size] | None:
    kernel = g.shape(weight)[2:]
    return kernel if all(isinstance(size, int) for size in kernel) else None


@aten("conv1d", "conv2d", "conv3d", "_convolution_mode")
def conv(
    g: Context,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[Size] = (1,),
    padding: Sequence[Size] | str = (0,),
    dilation: Sequence[Size] = (1,),
    groups: Size = 1,
) -> Value:
    count = g.rank(weight) - 2
    dilations = fixed(per_axis(dilation, count), "dilation")
    if padding == "same":
        totals = [(size - 1) * step for size, step in zip(g.shape(weight)[2:], dilations)]
        before, after = [total // 2 for total in totals], [(total + 1) // 2 for total in totals]
    else:
        stated: Sequence[Size] = [0] if isinstance(padding, str) else padding
        before, after = per_axis(stated, count), per_axis(stated, count)
    image, pads = with_batch(g, g.tensor(x), count), before + after
    if not all(isinstance(amount, int) for amount in pads):
        image = _pad_image(g, image, before, after)
        pads = [0 for _ in pads]
    y = g.Conv(
        image,
        g.tensor(weight),
        bias and g.tensor(bias),
        kernel_shape=_kernel_shape(g, weight),
        strides=fixed(per_axis(stride, count), "stride"),
        pads=pads,
        dilations=dilations,
        group=fixed([groups], "number of groups")[0],
    )
    return batched_like(g, y, x, count)


@aten("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    g: Context,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[Size] = (1,),
    padding: Sequence[Size] = (0,),
    output_padding: Sequence[Size] = (0,),
    groups: Size = 1,
    dilation: Sequence[Size] = (1,),
) -> Value:
    count = g.rank(weight) - 2
    strides, pads = (
        fixed(per_axis(each, count), "stride and padding") for each in (stride, padding)
    )
    extra, bias = per_axis(output_padding, count), bias and g.tensor(bias)
    # onnxruntime takes only an output padding that is less than the stride.
    is_whole = all(isinstance(more, int) and more < step for more, step in zip(extra, strides))
    y = g.ConvTranspose(
        with_batch(g, g.tensor(x), count),
        g.tensor(weight),
        bias if is_whole else None,
        kernel_shape=_kernel_shape(g, weight),
        strides=strides,
        pads=pads + (pads if is_whole else [0] * count),
        output_padding=extra if is_whole and any(extra) else None,
        dilations=fixed(per_axis(dilation, count), "dilation"),
        group=fixed([groups], "number of groups")[0],
    )
    if not is_whole:
        y = _pad_image(g, y, [0] * count, [more - less for more, less in zip(extra, pads)])
        y = g.Add(y, trailed(g, bias, count)) if bias else y
    return batched_like(g, y, x, count)


@aten("convolution", "_convolution.default")
def convolution(
    g: Context,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
    *backend_hints: bool,
) -> Value:
    if transposed:
        return conv_transpose(g, x, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(g, x, weight, bias, stride, padding, dilation, groups)

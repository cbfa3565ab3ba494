"""Col2Im without scatter: each pixel gathers and adds what the blocks hold for it."""

from __future__ import annotations

import math

from onnxwright._ir import Node
from onnxwright._lowering.goal import Goal, Lowerings, Unlowerable
from onnxwright._lowering.library.formulas import Term, inputs, product
from onnxwright._rewrite import Builder, Patch

lowering = LOWERINGS = Lowerings()


@lowering("Col2Im")
def gather_columns(node: Node, op: Builder, goal: Goal) -> Patch:
    x, image_shape, block_shape = inputs(node, op, 3)
    (rank,) = image_shape.value.fact.static_shape or block_shape.value.fact.static_shape or (0,)
    if not rank:
        raise Unlowerable("The number of its image axes is not known.")
    strides, dilations = (node.attributes.get(key, [1] * rank) for key in ("strides", "dilations"))
    pads = node.attributes.get("pads", [0] * 2 * rank)
    image, block = ([v.entry(axis) for axis in range(rank)] for v in (image_shape, block_shape))
    counts = [
        (image[a] + (pads[a] + pads[a + rank] - 1) - (block[a] - 1) * dilations[a]) / strides[a] + 1
        for a in range(rank)
    ]
    batch, channels = x.size(0), x.size(1) / product(op, block)
    paired = [0, *(1 + axis + half for axis in range(rank) for half in (0, rank))]
    x = x.reshaped(batch * channels, *block, *counts).Transpose(perm=paired)
    x = x.reshaped(batch * channels, *(size * count for size, count in zip(block, counts)))
    for a in range(rank):
        pixels = image[a].positions() + pads[a]
        table = _sources(pixels, block[a], counts[a], strides[a], dilations[a])
        x = x.extended(a + 1, 1).Gather(table, axis=a + 1).reduced("Sum", a + 1)
    return x.reshaped(batch, channels, *image).value


def _sources(pixels: Term, size: Term, count: Term, stride: int, dilation: int) -> Term:
    """For each pixel, a column of `offset * count + block`, filled up with `size * count`."""
    # The offsets within a block that can land on one pixel are `period` apart.
    common = math.gcd(stride, dilation)
    period = stride // common
    offsets = ((size + (period - 1)) / period).positions().trailed(1) * period
    if period > 1:
        offsets += pixels / common % period * pow(dilation // common, -1, period) % period
    starts = pixels - offsets * dilation
    blocks = starts / stride
    lands = (offsets < size).And((blocks * stride).equals(starts)).And(blocks.below(count))
    return lands.choose(offsets * count + blocks, size * count)

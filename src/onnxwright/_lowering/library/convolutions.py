"""DeformConv, and ConvTranspose whose padding is implied."""

from __future__ import annotations

import math

import numpy as np

from onnxwright._ir import Node
from onnxwright._lowering.goal import Goal, Lowerings, Unlowerable
from onnxwright._lowering.library.formulas import Term, inputs, number, optional, vector
from onnxwright._lowering.library.interpolation import sampled
from onnxwright._lowering.limits import require_small_table
from onnxwright._rewrite import Builder, Patch

lowering = LOWERINGS = Lowerings()


def _geometry(node: Node, weights: Term) -> tuple[list[int], list[int], list[int]]:
    """The kernel's sizes, strides and dilations."""
    kernel = node.attributes.get("kernel_shape") or [size.known for size in weights.sizes(2)]
    if None in kernel:
        raise Unlowerable("The size of its kernel is not known.")
    ones = [1] * len(kernel)
    return kernel, node.attributes.get("strides", ones), node.attributes.get("dilations", ones)


@lowering("DeformConv")
def sample_and_convolve(node: Node, op: Builder, goal: Goal) -> Patch:
    x, weights, offsets = inputs(node, op, 3)
    kernel, strides, dilations = _geometry(node, weights)
    rank, taps, groups = len(kernel), math.prod(kernel), node.attributes.get("offset_group", 1)
    pads, real = node.attributes.get("pads", [0] * rank), x.real_dtype
    batch, channels, space = x.size(0), x.size(1), offsets.sizes(2)
    require_small_table(rank, *kernel)
    offsets, coordinates = offsets.to(real).reshaped(batch * groups, taps, rank, *space), []
    for axis, steps in enumerate(np.indices(kernel)):
        starts = (space[axis].positions() * strides[axis] - pads[axis]).trailed(rank - axis - 1)
        regular = starts + starts.alike(steps.ravel() * dilations[axis]).trailed(rank)
        coordinates.append(regular.to(real) + offsets.entry(axis, 2))
    images = x.reshaped(batch * groups, channels / groups, *x.sizes(2))
    columns = sampled(images, coordinates, "linear", "zeros")
    if mask := optional(node, op, 4):
        columns *= mask.reshaped(batch * groups, 1, taps, *space)
    columns = columns.reshaped(batch, channels * taps, *space)
    pointwise = weights.reshaped(weights.size(0), weights.size(1) * taps, *[1] * rank)
    return columns.Conv(pointwise, node.input(3), group=node.attributes.get("group")).value


@lowering("ConvTranspose")
def state_pads(node: Node, op: Builder, goal: Goal) -> Patch:
    way, wanted = node.attributes.get("auto_pad", "NOTSET"), node.attributes.get("output_shape")
    if way == "NOTSET" and not wanted:
        return None
    x, weights = inputs(node, op, 2)
    kernel, strides, dilations = _geometry(node, weights)
    rank = len(kernel)
    extra, before, after = node.attributes.get("output_padding", [0] * rank), [], []
    for axis in range(rank):
        surplus = extra[axis] + (kernel[axis] - 1) * dilations[axis] + 1 - strides[axis]
        if wanted:
            total = x.size(axis + 2) * strides[axis] + (surplus - wanted[axis - rank])
        elif way != "VALID" and surplus < 0:
            raise Unlowerable("Runtimes disagree on auto_pad with a stride wider than the kernel.")
        else:
            total = number(op, 0 if way == "VALID" else surplus)
        # An output that is longer than the full result grows at its end.
        before.append((total.at_least(0) + int(way != "SAME_UPPER")) / 2)
        after.append(total - before[-1])
    implied = {"auto_pad": None, "output_shape": None}
    pads = [amount.known for amount in before + after]
    if all(amount is not None and amount >= 0 for amount in pads):
        return op.like(node, pads=pads, **implied)
    full = Term(op, op.like(node, x.value, weights.value, pads=None, **implied))
    result = full.Pad(0 - vector(op, 0, 0, *before, 0, 0, *after))
    bias = optional(node, op, 2)
    return (result + bias.trailed(rank) if bias else result).value

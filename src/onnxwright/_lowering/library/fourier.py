"""Fourier transforms as matrix products."""

from __future__ import annotations

import math

from onnxwright._ir import Node, dtypes
from onnxwright._lowering.goal import Goal, Lowerings, Unlowerable
from onnxwright._lowering.library.formulas import Term, inputs, optional
from onnxwright._ops.parameters import constant_ints
from onnxwright._rewrite import Builder, Patch

lowering = LOWERINGS = Lowerings()

_LONGEST = 8192
_LONGEST_QUIET = 2048


def _is_complex(signal: Term) -> bool:
    if (parts := signal.size(-1).known) is None:
        raise Unlowerable("It is not known whether its input is real or complex.")
    return parts == 2


@lowering("DFT")
def multiply_by_waves(node: Node, op: Builder, goal: Goal) -> Patch:
    (given,) = inputs(node, op, 1)
    if (axes := constant_ints(node, "axis")) is None:
        raise Unlowerable("Its axis is known only at run time.")
    axis = (axes[0] if axes else -2) % given.rank
    inverse, onesided = node.attributes.get("inverse"), node.attributes.get("onesided")
    to_real = inverse and onesided
    if stated := optional(node, op, 1):
        length = stated.to(dtypes.INT64).reshaped()
    else:
        length = (given.size(axis) - 1) * 2 if to_real else given.size(axis)
    if (length.known or 0) > _LONGEST:
        raise Unlowerable(f"As a matrix product, its length may be {_LONGEST}, not {length.known}.")
    if length.known is None or length.known > _LONGEST_QUIET:
        goal.warn(node, "It becomes a matrix product, whose size is the square of its length.")

    half, real = length / 2 + 1, given.real_dtype
    used = given.size(axis).at_most(half if to_real else length)
    x = given.cut(axis, 0, used).to(real).moved(axis, -2)
    rows = used.positions().trailed(1)
    # Whole turns are removed in integers, so that the angles stay accurate.
    turns = rows * (half if onesided and not inverse else length).positions() % length
    angles = turns.to(real) / length.to(real) * (2 * math.pi if inverse else -2 * math.pi)
    cosines, sines = angles.Cos(), angles.Sin()
    if to_real:  # Each bin stands for its mirror image too, unless it is its own.
        x *= ((rows * 2 % length > 0).to(real) + 1).to(real)
    a, b = x.entry(0, -1), x.entry(1, -1) if _is_complex(given) else None
    result = (a.MatMul(cosines) - b.MatMul(sines) if b else a.MatMul(cosines)).trailed(1)
    if not to_real:
        imaginary = a.MatMul(sines) + b.MatMul(cosines) if b else a.MatMul(sines)
        result = result.Concat(imaginary.trailed(1), axis=given.rank - 1)
    if inverse:
        result /= length.to(real)
    return result.moved(-2, axis).to(given.dtype).value


@lowering("STFT")
def transform_frames(node: Node, op: Builder, goal: Goal) -> Patch:
    signal, step = inputs(node, op, 2)
    window, stated = optional(node, op, 2), optional(node, op, 3)
    if signal.rank == 2:
        signal = signal.trailed(1)
    step, length = step.to(dtypes.INT64).reshaped(), window.size(0) if window else signal.size(1)
    if stated and not (window and length.known):
        length = stated.to(dtypes.INT64).reshaped()
    starts = ((signal.size(1) - length) / step + 1).positions() * step
    frames = signal.Gather(starts.trailed(1) + length.positions(), axis=1)
    if window:
        frames *= window.trailed(1)
    onesided = node.attributes.get("onesided", 1)
    if onesided and _is_complex(signal):
        return frames.DFT(axis=op.constant(2)).cut(2, 0, length / 2 + 1).value
    return frames.DFT(axis=op.constant(2), onesided=onesided).value

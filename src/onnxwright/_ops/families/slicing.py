"""Operators that cut or extend axes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxwright._dims import UNKNOWN, Dim, ceil_divide, lower, maximum, minimum, upper
from onnxwright._ir import Fact, dtypes
from onnxwright._ops.families.generators import sizes
from onnxwright._ops.registry import FIRST, Kernel, evaluates, infers
from onnxwright._ops.site import Site

FAR = 2**31 - 1
"""A slice bound this far out lies beyond every dimension."""


class Cut(NamedTuple):
    """The elements `first + i * step` for `i` below `length`."""

    first: Dim
    length: Dim
    step: int


def _position(bound: Dim, size: Dim, low: int, high: Dim) -> Dim:
    """A slice bound, counted from the front and clamped."""
    if lower(bound) >= FAR:
        return high
    if upper(bound) <= -FAR:
        return minimum(low, high)
    if lower(bound) >= 0:
        return minimum(bound, high)
    if upper(bound) < 0:
        return minimum(maximum(bound + size, low), high)
    if upper(bound) == 0:  # Such as `-length`, where 0 means the front.
        return minimum(maximum(bound + size * minimum(-bound, 1), low), high)
    return UNKNOWN


def cut(size: Dim, start: Dim, end: Dim, step: int) -> Cut:
    if step > 0:
        first = _position(start, size, 0, size)
        distance = _position(end, size, 0, size) - first
        if lower(start) >= 0 and lower(end) >= 0:  # The same, in a form that stays short.
            distance = _position(end, size, 0, size) - start
    else:
        first = _position(start, size, 0, size - 1)
        # Going backward, onnxruntime reads the largest integer as the front; ONNX does not.
        distance = UNKNOWN if lower(end) >= FAR else first - _position(end, size, -1, size - 1)
    if lower(start) >= FAR and step > 0:
        distance = 0
    return Cut(first, ceil_divide(maximum(distance, 0), min(abs(step), FAR)), step)


@infers("Slice")
def slice_(site: Site) -> Fact:
    shape = list(site.shape())
    if any(fact.static_shape is None and site.has(i) for i, fact in enumerate(site.facts) if i):
        return site.like([UNKNOWN] * len(shape))
    starts, ends = site.parameter("starts") or (), site.parameter("ends") or ()
    axes, steps = site.parameter("axes"), site.parameter("steps")
    axes = tuple(range(len(starts))) if axes is None else axes
    steps = (1,) * len(starts) if steps is None else steps
    if len(lengths := {len(part) for part in (starts, ends, axes, steps)}) > 1:
        message = f"Its starts, ends, axes and steps have different lengths: {sorted(lengths)}."
        site.fail("parameter-length", message)
    if 0 in steps:
        site.fail("parameter-value", "A step is 0.")
    known = [axis for axis in axes if isinstance(axis, int)]
    if len(known) < len(axes):
        return site.like([UNKNOWN] * len(shape))
    for axis, start, end, step in zip(site.axes(known, len(shape)), starts, ends, steps):
        shape[axis] = (
            cut(shape[axis], start, end, step).length if isinstance(step, int) else UNKNOWN
        )
    return site.like(shape)


@evaluates("Slice", moves=FIRST)
def slice_kernel(site: Site) -> Kernel:
    shape, starts = site.shape(), site.ints("starts") or ()
    index = [slice(None)] * len(shape)
    for axis, start, end, step in zip(
        site.ints("axes") or range(len(starts)),
        starts,
        site.ints("ends") or (),
        site.ints("steps") or (1,) * len(starts),
    ):
        first, length, _ = cut(shape[axis], start, end, step)
        assert isinstance(first, int) and isinstance(length, int)
        stop = first + (length - 1) * step + (1 if step > 0 else -1)
        index[axis] = slice(first, stop if stop >= 0 else None, step) if length else slice(0)
    return lambda x, *_: x[(*index, ...)]


@infers("Pad")
def pad(site: Site) -> Fact:
    shape = list(site.shape())
    mode = site.choice("mode", "constant", "reflect", "edge", "wrap")
    if mode == "wrap" and site.opset < 19:
        site.tolerate("The mode 'wrap' needs opset 19.")
    if site.opset >= 11:
        site.single(2)
        if site.facts[1].static_shape is None or (site.has(3) and site.facts[3].tensor is None):
            return site.like([UNKNOWN] * len(shape))
    given, pads = site.ints("axes"), site.parameter("pads") or ()
    axes = range(len(shape)) if given is None else site.axes(given, len(shape))
    if len(pads) != 2 * len(axes):
        site.fail(
            "parameter-length",
            f"It has {len(pads)} pads, but {len(axes)} axes need twice that many.",
        )
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        if mode == "reflect" and isinstance(size := shape[axis], int) and lower(before + after) > 0:
            if max(lower(before), lower(after)) >= size:
                site.warn(
                    "window-size",
                    f"It reflects more than the {size - 1} elements that axis {axis} offers.",
                )
        if mode == "reflect":
            site.scope.prefer(shape[axis] - 1, maximum(before, after))
        shape[axis] += before + after
        site.at_least(shape[axis], 0, "shape-value", f"Cropping leaves axis {axis} with size {{}}.")
    return site.like(shape)


@evaluates("Pad", moves=FIRST)
def pad_kernel(site: Site) -> Kernel:
    pads, rank = site.ints("pads") or (), len(site.shape())
    if site.attr("mode", "constant") != "constant" or min(pads, default=-1) < 0 or site.has(3):
        return None
    if site.facts[0].dtype not in dtypes.NATIVE or (site.facts[0].tensor is None and site.has(2)):
        return None
    widths, fill = list(zip(pads, pads[rank:])), site.attr("value", 0)
    return lambda x, _=None, value=None, *rest: np.pad(
        x, widths, constant_values=(fill or 0) if value is None else value.item()
    )


@infers("CenterCropPad")
def center_crop_pad(site: Site) -> Fact:
    shape, target = list(site.shape()), sizes(site, site.vector(1))
    axes = site.axes(site.attr("axes", range(len(shape))), len(shape))
    if len(axes) != len(target):
        site.fail("parameter-length", f"It has {len(target)} sizes for {len(axes)} axes.")
    for axis, size in zip(axes, target):
        shape[axis] = size
    return site.like(shape)

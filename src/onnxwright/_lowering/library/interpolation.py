"""Read an image between its pixels."""

from __future__ import annotations

import itertools
import math

from onnxwright._ir import dtypes
from onnxwright._lowering.library.formulas import Term, product
from onnxwright._lowering.limits import require_few_steps


def cubic_weight(distance: Term, a: float) -> Term:
    """Keys' kernel, for distances from 0 on."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return (distance < 1).choose(near, (distance < 2).choose(far, 0))


def pixel_rows(image: Term) -> Term:
    """A row of channels for each pixel of each image."""
    count = product(image.op, [image.size(0), *image.sizes(2)])
    return image.moved(1, -1).reshaped(count, image.size(1))


def _taps(coordinate: Term, mode: str) -> list[tuple[Term, Term | None]]:
    if mode == "nearest":
        return [(coordinate.Round(), None)]
    low = coordinate.Floor()
    part = coordinate - low
    if mode == "linear":
        return [(low, 1 - part), (low + 1, part)]
    return [(low + step, cubic_weight((part - step).Abs(), -0.75)) for step in (-1, 0, 1, 2)]


def _inside(pixel: Term, size: Term, padding: str, aligned: bool) -> Term:
    """The index to read. With zeros as padding, the image has a frame of them."""
    last = (size - 1).to(pixel.dtype)
    if padding == "zeros":
        pixel += 1
    elif padding == "reflection":
        period = (last * 2).at_least(1) if aligned else last * 2 + 2
        pixel -= (pixel / period).Floor() * period
        pixel = pixel.at_most((period if aligned else period - 1) - pixel)
    return pixel.at_least(0).at_most(last).to(dtypes.INT64)


def sampled(
    image: Term, coordinates: list[Term], mode: str, padding: str, aligned: bool = False
) -> Term:
    """`[N, C, ...]` read at pixel coordinates `[N, *points]`, giving `[N, C, *points]`."""
    if padding == "zeros":
        image = image.Pad([0, 0, *[1] * len(coordinates)] * 2)
    sizes, rows, axes = image.sizes(2), pixel_rows(image), []
    for axis, coordinate in enumerate(coordinates):
        stride = product(image.op, sizes[axis + 1 :])
        axes.append(
            [
                (_inside(pixel, sizes[axis], padding, aligned) * stride, weight)
                for pixel, weight in _taps(coordinate, mode)
            ]
        )
    starts = image.size(0).positions() * product(image.op, sizes)
    starts, parts = starts.trailed(coordinates[0].rank - 1), []
    require_few_steps(math.prod(map(len, axes)))
    for corner in itertools.product(*axes):
        part = rows.Gather(sum((offset for offset, _ in corner), starts))
        if weights := [weight for _, weight in corner if weight]:
            part = part.to(weights[0].dtype) * product(image.op, weights).trailed(1)
        parts.append(part)
    return sum(parts[1:], parts[0]).to(image.dtype).moved(-1, 1)

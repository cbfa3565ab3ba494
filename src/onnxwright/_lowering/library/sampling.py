"""GridSample, AffineGrid and RoiAlign, by gathers and arithmetic."""

from __future__ import annotations

import itertools

from onnxwright._ir import Node, dtypes
from onnxwright._lowering.goal import Goal, Lowerings
from onnxwright._lowering.library.formulas import Term, inputs
from onnxwright._lowering.library.interpolation import pixel_rows, sampled
from onnxwright._lowering.limits import unrolled
from onnxwright._rewrite import Builder, Patch

lowering = LOWERINGS = Lowerings()


@lowering("GridSample")
def gather_grid(node: Node, op: Builder, goal: Goal) -> Patch:
    image, grid = inputs(node, op, 2)
    grid, aligned = grid.to(grid.real_dtype), bool(node.attributes.get("align_corners"))
    coordinates = []
    for axis, length in enumerate(image.sizes(2)):
        unit, size = grid.entry(image.rank - 3 - axis, -1) + 1, length.to(grid.dtype)
        coordinates.append(unit / 2 * (size - 1) if aligned else (unit * size - 1) / 2)
    mode = node.attributes.get("mode", "linear").removeprefix("bi")
    padding = node.attributes.get("padding_mode", "zeros")
    return sampled(image, coordinates, mode, padding, aligned).value


@lowering("AffineGrid")
def compute_grid(node: Node, op: Builder, goal: Goal) -> Patch:
    given, sizes = inputs(node, op, 2)
    rank = Term(op, node.output).rank - 2
    theta = given.to(given.real_dtype).unsqueezed(*range(1, rank + 1))
    grid = theta.entry(rank, -1)
    for column in range(rank):
        length = sizes.entry(rank + 1 - column)
        span = (length - 1).at_least(1) if node.attributes.get("align_corners") else length
        steps = (length.positions() * 2 + 1 - length).to(theta.dtype) / span.to(theta.dtype)
        grid += steps.trailed(column + 1) * theta.entry(column, -1)
    return grid.to(given.dtype).value


@lowering("RoiAlign")
def gather_regions(node: Node, op: Builder, goal: Goal) -> Patch:
    """Shifting the regions would not do: the old form also widens those below one pixel."""
    if goal.has(node.op) and not _has_half_pixels(node):
        return None
    image, regions, batches = inputs(node, op, 3)
    regions = regions.to(image.real_dtype) * node.attributes.get("spatial_scale", 1.0)
    height, width = image.sizes(2)
    rows, row_count = _region_taps(node, regions.entry(1, 1), regions.entry(3, 1), height, "height")
    columns, count = _region_taps(node, regions.entry(0, 1), regions.entry(2, 1), width, "width")
    pixels, parts = pixel_rows(image).to(regions.dtype), []
    for (y, y_weight), (x, x_weight) in itertools.product(rows, columns):
        index = ((batches.trailed(2) * height + y) * width).trailed(2) + x.unsqueezed(1, 2)
        weight = y_weight.trailed(2) * x_weight.unsqueezed(1, 2)
        parts.append(pixels.Gather(index) * weight.trailed(1))
    if _takes_maximum(node):
        result = parts[0].Max(*parts[1:]).reduced("Max", 2, 4)
    else:
        result = sum(parts[1:], parts[0]).reduced("Sum", 2, 4)
        result /= (row_count * count).at_least(1).trailed(1)
    goal.warn(node, "It is computed by gathers, which hold all samples of all regions at once.")
    return result.moved(-1, 1).to(image.dtype).value


def _has_half_pixels(node: Node) -> bool:
    return bool(node.attributes.get("coordinate_transformation_mode") != "output_half_pixel")


def _takes_maximum(node: Node) -> bool:
    return bool(node.attributes.get("mode", "avg").lower() == "max")


def _region_taps(
    node: Node, start: Term, end: Term, size: Term, side: str
) -> tuple[list[tuple[Term, Term]], Term]:
    """Two pixels and weights `[regions, bins, samples]`, and each region's number of samples."""
    bins = node.attributes.get(f"output_{side}", 1)
    if _has_half_pixels(node):
        start, end = start - 0.5, end - 0.5
    extent = end - start if _has_half_pixels(node) else (end - start).at_least(1)
    step = (extent / bins).trailed(2)
    if ratio := node.attributes.get("sampling_ratio", 0):
        count, samples = step.alike([[[ratio]]]), step.alike(list(unrolled(ratio)))
    else:
        count = step.Ceil().at_least(0)
        most = count.Concat(count.alike([[[1]]]), axis=0).reduced("Max", 0, 1, 2)
        samples = most.to(dtypes.INT64).positions().to(step.dtype)
    # A region with fewer samples repeats its last, which a maximum does not notice.
    used = count > 0 if _takes_maximum(node) else samples < count
    within = (samples.at_most(count - 1) + 0.5) * step / count.at_least(1)
    place = start.trailed(2) + step.alike(list(unrolled(bins))).trailed(1) * step + within
    size = size.to(place.dtype)
    used = used.And((place < -1).Or(place > size).Not())
    place = place.at_least(0).at_most(size - 1)
    low = place.Floor()
    taps = (low, 1 - (place - low)), ((low + 1).at_most(size - 1), place - low)
    return [(pixel.to(dtypes.INT64), used.choose(weight, 0)) for pixel, weight in taps], count

"""Operators that read elements at indices. Every index is checked before any is used."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxwright._dims import Dim, at_least
from onnxwright._ir import Node
from onnxwright._native.codegen.c_types import c_type
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.strides import merged, plus, times
from onnxwright._native.codegen.views import View

_CHECK = """
for (int64_t column = 0; column < depth; column++) {
    const int64_t size = sizes[column];
    int64_t least = INT64_MAX, most = INT64_MIN;
    for (int64_t i = 0; i < count; i++) {
        least = ow_min(least, indices[i * depth + column]);
        most = ow_max(most, indices[i * depth + column]);
    }
    if (count && (least < -size || most >= size)) {
        ow_fail(run, "%s: index %lld lies outside an axis of size %lld.", place,
                (long long)(most >= size ? most : least), (long long)size);
    }
}
"""

_ROWS = """
for (int64_t item = begin; item < end;) {{
    const int64_t outer = item / count, first = item % count;
    const int64_t stop = ow_min(count, first + end - item);
    for (int64_t i = first; i < stop; i++) {{
        const int64_t index = indices[i] + (indices[i] < 0 ? size : 0);
        const {element} *from = x + outer * outer_step + index * step;
        {element} *to = y + (outer * count + i) * inner;
        OW_INDEPENDENT for (int64_t j = 0; j < inner; j++) to[j] = from[j * inner_step];
    }}
    item += stop - first;
}}
"""


def checked_indices(
    code: Emitter, indices: View, sizes: Sequence[Dim], order: Sequence[int] | None = None
) -> View:
    """Dense in `order`. With several sizes, the indices come in tuples. They may be negative."""
    indices = code.dense(indices, order)
    if indices.is_constant and len(sizes) == 1:
        array = indices.array()
        needed = max(int(array.max(initial=-1)) + 1, -int(array.min(initial=0)))
        if at_least(sizes[0], needed):
            return indices
    count = indices.size if len(sizes) == 1 else indices.permuted(range(indices.rank - 1)).size
    code.serial(_CHECK, indices=indices, count=count, depth=len(sizes), sizes=sizes)
    return indices


def _checked_index(code: Emitter, index: Dim, size: Dim) -> Dim:
    """Counted from the front."""
    at, whole = code.c(index), code.c(size)
    if not (at_least(index, -size) and at_least(size, index + 1)):
        message = "index {} lies outside an axis of size {}."
        code.require(f"{at} >= -{whole} && {at} < {whole}", message, index, size)
    if at_least(index, 0):
        return index
    if at_least(-1, index):
        return plus(size, index)
    return code.sizes.variable(f"{at} < 0 ? {at} + {whole} : {at}")


def _as_view(node: Node, code: Emitter, x: View, axis: int) -> View | None:
    """For one index, or for constant ones that are evenly spaced along each of their axes."""
    indices, steps = node.inputs[1], []
    if (dims := indices.shape) is not None and all(dim == 1 for dim in dims):
        first, steps = (
            _checked_index(code, code.integers(indices)[0], x.dims[axis]),
            [0] * len(dims),
        )
    elif (tensor := indices.fact.tensor) is not None and tensor.size:
        array, dims = tensor.array().astype(np.int64), tensor.shape
        differences = [np.diff(array, axis=a) for a in range(array.ndim)]
        low, high = int(array.min()), int(array.max())
        if low < 0 <= high or any((d != d.flat[0]).any() for d in differences if d.size):
            return None
        _checked_index(code, low if low < 0 else high, x.dims[axis])
        first = _checked_index(code, int(array.flat[0]), x.dims[axis])
        steps = [int(d.flat[0]) if d.size else 0 for d in differences]
    else:
        return None
    rest, strides = x.at(axis, first), [times(x.strides[axis], step) for step in steps]
    return View(
        x.dtype,
        x.memory,
        (*rest.dims[:axis], *dims, *rest.dims[axis:]),
        (*rest.strides[:axis], *strides, *rest.strides[axis:]),
        rest.offset,
    )


def _single_step(view: View) -> Dim | None:
    _, (steps,) = merged(view.dims, view.strides)
    return None if len(steps) > 1 else steps[0] if steps else 1


def gathered(code: Emitter, x: View, axis: int, indices: View) -> View:
    """`indices` are dense and within the axis."""
    order, added = x.order, indices.rank - 1
    outer, inner = order[: order.index(axis)], order[order.index(axis) + 1 :]
    if any(_single_step(x.permuted(part)) is None for part in (outer, inner)):
        x = code.dense(x, order)
    front, back = ([a + added * (a > axis) for a in part] for part in (outer, inner))
    dims = (*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :])
    y = code.allocate(x.dtype, dims, [*front, *range(axis, axis + indices.rank), *back])
    task = code.task(
        _ROWS.format(element=c_type(x.dtype)),
        x=x,
        y=y,
        indices=indices,
        count=indices.size,
        size=x.dims[axis],
        step=x.strides[axis],
        outer_step=_single_step(x.permuted(outer)),
        inner=x.permuted(inner).size,
        inner_step=_single_step(x.permuted(inner)),
    )
    code.parallel(task, times(x.permuted(outer).size, indices.size), y.size // 2)
    return y


@emits("Gather")
def gather(node: Node, code: Emitter) -> View:
    x = code.view(node.inputs[0])
    axis = node.attributes.get("axis", 0) % x.rank
    if view := _as_view(node, code, x, axis):
        return view
    indices = checked_indices(code, code.view(node.inputs[1]), [x.dims[axis]])
    return gathered(code, x, axis, indices)

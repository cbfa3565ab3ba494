"""Operators that read elements at indices. Every index is checked before any is used."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxwright._dims import Dim, at_least
from onnxwright._ir import Node, dtypes
from onnxwright._native.codegen.c_types import c_type
from onnxwright._native.codegen.code import Argument
from onnxwright._native.codegen.deferred import Operand, stored
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.sizes import Unsupported
from onnxwright._native.codegen.strides import merged, plus, times, volume
from onnxwright._native.codegen.views import View
from onnxwright._native.operators.arithmetic import cast_to
from onnxwright._native.operators.packing import format_of, packed
from onnxwright._native.weight_formats import FLOAT32, NARROW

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

# Visits each element of the indices. `at` is where it points in a tensor with these strides.
EACH_ELEMENT = """
for (int64_t row = {begin}; row < {end} && length; row++) {{
    const int64_t start = ow_offset(last, shape, strides, row);
    for (int64_t i = 0, own = row * length; i < length; i++, own++) {{
        const int64_t index = indices[own] + (indices[own] < 0 ? size : 0);
        const int64_t at = start + i * last_step + index * step;
        {action}
    }}
}}
"""

# Visits each tuple of the indices, and each element of the dense slice at which it points.
EACH_TUPLE = """
for (int64_t row = {begin}; row < {end}; row++) {{
    int64_t start = row / per_batch * batch_step;
    for (int64_t column = 0; column < depth; column++) {{
        const int64_t index = indices[row * depth + column];
        start += (index + (index < 0 ? sizes[column] : 0)) * strides[column];
    }}
    OW_INDEPENDENT for (int64_t j = 0; j < inner; j++) {{
        const int64_t at = start + j, own = row * inner + j;
        {action}
    }}
}}
"""


def _checked_indices(code: Emitter, indices: View, sizes: Sequence[Dim]) -> View:
    """Dense. With several sizes, the indices come in tuples. They may be negative."""
    indices = code.dense(indices)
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
    is_packed = axis == 0 and _is_packed_table(node, code, x)
    if not is_packed and (view := _as_view(node, code, x, axis)):
        return view
    indices = _checked_indices(code, code.view(node.inputs[1]), [x.dims[axis]])
    return packed_rows(code, x, indices) if is_packed else gathered(code, x, axis, indices)


def _is_packed_table(node: Node, code: Emitter, x: View) -> bool:
    """Whether it is narrow or tied to a product, so that its rows are packed as columns."""
    if x.rank != 2 or c_type(x.dtype) != "float" or not x.is_constant or not x.size:
        return False
    if format_of(code, as_columns(x)) is not FLOAT32:
        return True
    readers = list(node.inputs[0].readers)
    turned = (r for each in readers if each.kind == "Transpose" for r in each.output.readers)
    is_tied = any(each.kind in ("Gemm", "MatMul") for each in turned) or any(
        each.kind == "Gemm" and each.attributes.get("transB") for each in readers
    )
    return is_tied and at_least(x.dims[0], NARROW + 1)


def as_columns(table: View) -> View:
    return table.permuted((1, 0)).unsqueezed(0)


def packed_rows(code: Emitter, table: View, indices: Operand) -> View:
    """`indices` are within a constant table of more than `NARROW` rows."""
    places = code.dense(stored(code, cast_to(code, indices, dtypes.INT64)))
    y = code.allocate(table.dtype, (*places.dims, table.dims[1]))
    code.kernel(
        "formats",
        "gather_columns",
        weights=packed(code, as_columns(table)).pointer,
        indices=places,
        y=y,
        count=places.size,
        depth=table.dims[1],
        columns=table.dims[0],
    )
    return y


def element_walk(node: Node, code: Emitter, x: View) -> tuple[Dim, dict[str, Argument]]:
    """The number of rows, and the arguments, for `EACH_ELEMENT`."""
    axis = node.attributes.get("axis", 0) % x.rank
    indices = _checked_indices(code, code.view(node.inputs[1]), [x.dims[axis]])
    for other, (size, count) in enumerate(zip(x.dims, indices.dims)):
        if other != axis:
            code.require_at_least(size, count, "its data has size {} where its indices have {}.")
    strides = [0 if other == axis else step for other, step in enumerate(x.strides)]
    return volume(indices.dims[:-1]), {
        "indices": indices,
        "last": x.rank - 1,
        "shape": indices.dims,
        "strides": strides,
        "length": indices.dims[-1],
        "last_step": strides[-1],
        "size": x.dims[axis],
        "step": x.strides[axis],
    }


@emits("GatherElements")
def gather_elements(node: Node, code: Emitter) -> View:
    x = code.view(node.inputs[0])
    rows, arguments = element_walk(node, code, x)
    y = code.allocate(x.dtype, code.view(node.inputs[1]).dims)
    body = EACH_ELEMENT.format(begin="begin", end="end", action="y[own] = x[at];")
    code.parallel(code.task(body, x=x, y=y, **arguments), rows, times(y.size, 2))
    return y


def tuple_length(indices: View) -> int:
    if not isinstance(depth := indices.dims[-1], int):
        raise Unsupported("The length of its index tuples is known only at run time.")
    return depth


def tuple_walk(code: Emitter, x: View, indices: View, batch: int = 0) -> dict[str, Argument]:
    """The arguments for `EACH_TUPLE`. The axes of `x` behind the indexed ones are dense."""
    depth = tuple_length(indices)
    sizes = x.dims[batch : batch + depth]
    return {
        "indices": _checked_indices(code, indices, sizes),
        "depth": depth,
        "sizes": sizes,
        "strides": x.strides[batch : batch + depth],
        "per_batch": volume(indices.dims[batch:-1]) if batch else 1,
        "batch_step": x.strides[batch - 1] if batch else 0,
        "inner": volume(x.dims[batch + depth :]),
    }


@emits("GatherND")
def gather_tuples(node: Node, code: Emitter) -> View:
    x, indices = map(code.view, node.inputs)
    batch = node.attributes.get("batch_dims", 0)
    for own, given in zip(x.dims[:batch], indices.dims):
        code.require_same(own, given, "its data has batch size {}, but its indices have {}.")
    rest = range(batch + tuple_length(indices), x.rank)
    x = code.dense(x) if batch or not x.permuted(rest).is_dense() else x
    arguments = tuple_walk(code, x, indices, batch)
    y = code.allocate(x.dtype, (*indices.dims[:-1], *x.permuted(rest).dims))
    body = EACH_TUPLE.format(begin="begin", end="end", action="y[own] = x[at];")
    code.parallel(code.task(body, x=x, y=y, **arguments), volume(indices.dims[:-1]), y.size)
    return y

"""The same operator on operands of a plainer form, for runtimes that mishandle the general one.

OpenCV holds every tensor as a matrix, so scalars and vectors need care.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from onnxwright._ir import Node, Shape, Value, dtypes
from onnxwright._lowering.goal import Goal, Lowerings
from onnxwright._lowering.limits import require_small_table
from onnxwright._ops.parameters import REDUCTIONS, constant_ints
from onnxwright._rewrite import ANY, Builder, Patch
from onnxwright._rules.constants import fold_constants
from onnxwright._rules.matching import scalar
from onnxwright._rules.parts import Bounds, bounds, sliced
from onnxwright._rules.views import constant_target

lowering = LOWERINGS = Lowerings()

_BROADCASTING = (
    "Add Sub Mul Div Pow Min Max Sum Mean Where Equal Less LessOrEqual Greater GreaterOrEqual"
).split()
_NUMBERS = dtypes.FLOATS | dtypes.INTEGERS
_MOST_PADDED_PARTS = 16


def _widened(op: Builder, x: Value, axes: Sequence[int]) -> Value:
    return op.Unsqueeze(x, axes=list(axes)) if axes else x


def _in_shape(op: Builder, x: Value, shape: Shape | None) -> Value | None:
    target = None if shape is None else constant_target(x.shape, shape)
    return None if target is None else op.Reshape(x, target)


@lowering(ANY)
def fold_at_any_size(node: Node, op: Builder, goal: Goal) -> Patch:
    """Here a constant may grow, which simplification does not allow."""
    return fold_constants(node, op) if goal.objections(node) else None


@lowering("Reshape", "Squeeze")
def scalar_by_reduction(node: Node, op: Builder, goal: Goal) -> Patch:
    if node.output.rank != 0 or node.output.dtype not in _NUMBERS or not goal.objections(node):
        return None
    return op.ReduceSum(node.inputs[0], keepdims=0)


@lowering("Squeeze", "Unsqueeze")
def view_by_reshape(node: Node, op: Builder, goal: Goal) -> Patch:
    x, axes, rank = node.inputs[0], constant_ints(node, "axes"), node.output.rank
    if not goal.objections(node):
        return None
    if node.op == "Unsqueeze" and x.rank == 1 and rank is not None and axes:
        ones = {axis % rank for axis in axes}
        return op.Reshape(x, [1 if axis in ones else -1 for axis in range(rank)])
    if (result := _in_shape(op, x, node.output.shape)) is not None:
        return result
    if node.op == "Squeeze" or not axes or len(axes) < 2 or rank is None:
        return None
    for axis in sorted(axis % rank for axis in axes):
        x = op.Unsqueeze(x, axes=[axis])
    return x


@lowering(*_BROADCASTING)
def broadcast_vectors_as_rows(node: Node, op: Builder, goal: Goal) -> Patch:
    if not goal.objections(node) or not node.output.rank:
        return None
    ones = range(max(node.output.rank - 1, 1))
    result = op.like(node, *(_widened(op, x, ones) if x.rank == 1 else x for x in node.inputs))
    if not goal.prefers(result, node):
        return None
    return op.Reshape(result, [-1]) if node.output.rank == 1 else result


@lowering("Expand")
def expand_by_multiplication(node: Node, op: Builder, goal: Goal) -> Patch:
    x, shape = node.inputs
    if shape.constant is None or not goal.objections(node) or x.dtype == dtypes.STRING:
        return None
    dtype = dtypes.FLOAT if x.dtype == dtypes.BOOL else x.dtype
    sizes = shape.constant.array().ravel().tolist()
    require_small_table(*sizes)
    ones = op.constant(np.ones(sizes), dtype)
    if x.dtype == dtypes.BOOL:
        return op.Cast(op.Mul(op.Cast(x, to=dtype), ones), to=x.dtype)
    return op.Mul(x, ones)


@lowering(
    *REDUCTIONS,
    *"ArgMax ArgMin CumSum Gather LayerNormalization LogSoftmax ScatterElements Slice".split(),
    *"Softmax Split TopK".split(),
)
def count_axis_from_front(node: Node, op: Builder, goal: Goal) -> Patch:
    x = node.inputs[0]
    if not x.rank or not goal.objections(node):
        return None
    if node.op == "CumSum":
        if (axis := scalar(node.inputs[1])) is None:
            return None
        results = op.all_like(node, x, np.int64(axis % x.rank))
    elif node.op == "Slice" or node.op in REDUCTIONS:
        if not (axes := constant_ints(node, "axes")):
            return None
        results = op.all_like(node, axes=[axis % x.rank for axis in axes])
    else:
        last = node.op in ("LayerNormalization", "LogSoftmax", "Softmax", "TopK")
        results = op.all_like(node, axis=node.attributes.get("axis", -last) % x.rank)
    return results if goal.prefers(results[0], node) else None


@lowering("ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def reduce_axis_by_axis(node: Node, op: Builder, goal: Goal) -> Patch:
    x, axes = node.inputs[0], constant_ints(node, "axes") or ()
    if len(axes) < 2 or not x.rank or x.dtype not in dtypes.FLOATS or not goal.objections(node):
        return None
    for axis in sorted({axis % x.rank for axis in axes}, reverse=True):
        x = op.like(node, x, [axis])
    return x if goal.prefers(x, node) else None


@lowering("Concat", "GatherElements", "ScatterElements", "ScatterND", "Tile")
def work_on_columns(node: Node, op: Builder, goal: Goal) -> Patch:
    """With a last axis of size 1, no operand is a vector or an input of the model."""
    rank = node.output.rank
    if not rank or not goal.objections(node):
        return None

    def column(x: Value) -> Value:
        return op.Unsqueeze(x, axes=[-1 if x.rank is None else x.rank])

    x, *others = node.inputs
    if node.op == "Tile":
        result = op.like(node, column(x), op.Concat(others[0], [1], axis=0))
    elif node.op == "ScatterND":
        result = op.like(node, column(x), others[0], column(others[1]))
    else:
        axis = node.attributes.get("axis", 0) % rank
        result = op.like(node, *map(column, node.inputs), axis=axis)
    return op.Squeeze(result, axes=[rank]) if goal.prefers(result, node) else None


@lowering("Concat")
def add_padded_parts(node: Node, op: Builder, goal: Goal) -> Patch:
    rank = node.output.rank
    if not rank or not goal.objections(node) or node.output.dtype not in _NUMBERS:
        return None
    axis = node.attributes["axis"] % rank
    sizes = [size for x in node.inputs if x.shape and isinstance(size := x.shape[axis], int)]
    if len(sizes) < len(node.inputs) or len(sizes) > _MOST_PADDED_PARTS:
        return None
    parts = []
    for index, x in enumerate(node.inputs):
        pads = [0] * (2 * rank)
        pads[axis], pads[rank + axis] = sum(sizes[:index]), sum(sizes[index + 1 :])
        parts += [op.Pad(x, pads)] if sizes[index] else []
    return reduce(op.Add, parts) if parts else None


@lowering("Resize")
def state_default_mapping(node: Node, op: Builder, goal: Goal) -> Patch:
    if "coordinate_transformation_mode" in node.attributes:
        return None
    result = op.like(node, coordinate_transformation_mode="half_pixel")
    return result if goal.prefers(result, node) else None


@lowering("Gather")
def gather_from_matrices(node: Node, op: Builder, goal: Goal) -> Patch:
    x, indices = node.inputs
    if not x.rank or indices.rank is None or not goal.objections(node):
        return None
    axis, lacking = node.attributes.get("axis", 0) % x.rank, max(2 - indices.rank, 0)
    data = _widened(op, x, [1] if x.rank == 1 else [])
    result = op.Gather(data, _widened(op, indices, range(lacking)), axis=axis)
    added = [*range(axis, axis + lacking), *([indices.rank + lacking] if x.rank == 1 else [])]
    return op.Squeeze(result, axes=added) if added and goal.prefers(result, node) else None


@lowering("MatMul")
def multiply_whole_matrices(node: Node, op: Builder, goal: Goal) -> Patch:
    """Vectors become matrices, and a constant batch gets the batch axes of the result."""
    a, b = node.inputs
    if not a.rank or not b.rank or node.output.shape is None or not goal.objections(node):
        return None
    batch = node.output.shape[: max(a.rank, b.rank, 2) - 2]
    left = _widened(op, a, [0] if a.rank == 1 else [])
    right = _widened(op, b, [1] if b.rank == 1 else [])
    sizes = [size for size in batch if isinstance(size, int)]
    if b.constant and b.rank > 2 and len(sizes) == len(batch):
        require_small_table(*sizes, *b.constant.shape[-2:])
        right = op.constant(np.broadcast_to(b.constant.array(), (*sizes, *b.constant.shape[-2:])))
    result = op.like(node, left, right)
    added = [len(batch) + side for side, x in enumerate(node.inputs) if x.rank == 1]
    if not goal.prefers(result, node):
        return None
    return op.Squeeze(result, axes=added) if added else result


@lowering("Slice")
def reverse_by_gather(node: Node, op: Builder, goal: Goal) -> Patch:
    x, cuts = node.inputs[0], bounds(node) or {}
    backward = {axis: cut for axis, cut in cuts.items() if cut.step < 0}
    if not backward or x.shape is None or not goal.objections(node):
        return None
    for axis, (start, end, step) in backward.items():
        if x.shape is None or not isinstance(size := x.shape[axis], int):
            return None
        # Unlike Python, ONNX moves a start that lies before the axis to its first element.
        kept = range(size)[max(start, -size) : end : step]
        require_small_table(len(kept))
        x = op.Gather(x, np.fromiter(kept, np.int64, len(kept)), axis=axis)
    forward: dict[int, Bounds] = {axis: cut for axis, cut in cuts.items() if cut.step > 0}
    return sliced(op, x, forward) if forward else x


@lowering("Pad")
def gather_borders(node: Node, op: Builder, goal: Goal) -> Patch:
    x, mode, pads = node.inputs[0], node.attributes.get("mode"), constant_ints(node, "pads")
    shape = x.shape
    if mode not in ("edge", "reflect") or not shape or not pads or min(pads) < 0:
        return None
    if node.input(3) or not goal.objections(node):
        return None
    for axis, (size, *ends) in enumerate(zip(shape, pads, pads[len(shape) :])):
        if any(ends):
            if not isinstance(size, int) or size == 0:
                return None
            require_small_table(size + sum(ends))
            x = op.Gather(x, np.pad(np.arange(size, dtype=np.int64), ends, mode), axis=axis)
    return x

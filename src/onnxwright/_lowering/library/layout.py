"""Newer forms of the operators that measure, reshape, split and select."""

from __future__ import annotations

import itertools

from onnxwright._ir import Node, dtypes
from onnxwright._lowering.goal import Goal, Lowerings, Unlowerable
from onnxwright._lowering.spelling import cast, extent, positions, rank_of
from onnxwright._rewrite import Builder, Patch

lowering = LOWERINGS = Lowerings()


@lowering("Shape")
def part_of_shape(node: Node, op: Builder, goal: Goal) -> Patch:
    if not node.attributes:
        return None
    start, end = node.attributes.get("start", 0), node.attributes.get("end", (1 << 63) - 1)
    return op.Slice(op.Shape(node.inputs[0]), [start], [end])


@lowering("Reshape")
def reshape_to_zeros(node: Node, op: Builder, goal: Goal) -> Patch:
    """Without `allowzero` a 0 copies the input's size, so the input is given a 0 there."""
    if not node.attributes.get("allowzero"):
        return None
    x, shape = node.inputs
    (rank,) = shape.shape or (None,)
    if not isinstance(rank, int):
        raise Unlowerable("The rank of its result is not known.")
    if rank < 2:
        return op.Reshape(x, [-1] * rank)
    entries = shape.fact.items or ()
    fixed = [entry if isinstance(entry, int) and entry else -1 for entry in entries]
    if fixed.count(-1) == 1:
        return op.Reshape(x, fixed)
    column = op.Reshape(x, [-1] + [1] * (rank - 1))
    occupied = op.Cast(op.Cast(shape, to=dtypes.BOOL), to=dtypes.INT64)
    return op.Reshape(op.Expand(column, occupied), shape)


@lowering("Split")
def split_by_slices(node: Node, op: Builder, goal: Goal) -> Patch:
    x, axis, count = node.inputs[0], node.attributes.get("axis", 0), len(node.outputs)
    if sizes := node.input(1):
        bounds = [op.constant([0])]
        for index in range(count):
            bounds.append(op.Add(bounds[-1], op.Gather(sizes, [index])))
    else:
        chunk = op.Div(op.Add(extent(op, x, axis), [count - 1]), count)
        bounds = [op.constant([0]), *(op.Mul(chunk, index + 1) for index in range(count))]
    return [op.Slice(x, start, end, [axis]) for start, end in itertools.pairwise(bounds)]


@lowering("Trilu")
def triangle(node: Node, op: Builder, goal: Goal) -> Patch:
    x, rows = node.inputs[0], positions(op, node.inputs[0], -2, 1)
    diagonal = op.Sub(positions(op, x, -1), rows)
    beyond = op.Less if node.attributes.get("upper", 1) else op.Greater
    dropped = beyond(diagonal, node.input(1) or 0)
    if x.dtype == dtypes.BOOL:
        return op.And(op.Not(dropped), x)
    return op.Where(dropped, op.constant("" if x.dtype == dtypes.STRING else 0, x.dtype), x)


@lowering("GatherND")
def gather_in_batches(node: Node, op: Builder, goal: Goal) -> Patch:
    """Each index tuple is given its own position in the batch."""
    if not (batch := node.attributes.get("batch_dims")):
        return None
    x, indices = node.inputs[0], cast(op, node.inputs[1], dtypes.INT64)
    rank, shape = rank_of(indices), op.Concat(op.Shape(indices, end=-1), [1], axis=0)
    own = [op.Expand(positions(op, indices, a, rank - a - 1), shape) for a in range(batch)]
    return op.GatherND(x, op.Concat(*own, indices, axis=rank - 1))


@lowering("RNN", "GRU", "LSTM")
def batch_first_recurrence(node: Node, op: Builder, goal: Goal) -> Patch:
    if not node.attributes.get("layout"):
        return None
    inputs = [
        op.Transpose(value, perm=[1, 0, 2]) if index in (0, 5, 6) and node.input(index) else value
        for index, value in enumerate(node.inputs)
    ]
    y, *states = op.all_like(node, *inputs, layout=None)
    return [op.Transpose(y, perm=[2, 0, 1, 3]), *(op.Transpose(s, perm=[1, 0, 2]) for s in states)]


@lowering("CastLike")
def cast_like(node: Node, op: Builder, goal: Goal) -> Patch:
    x, like = node.inputs
    return op.Cast(x, to=like.dtype, **node.attributes) if like.dtype else None

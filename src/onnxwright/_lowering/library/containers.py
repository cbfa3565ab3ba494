"""Sequences of constant length and optionals, as the tensors that they hold."""

from __future__ import annotations

import numpy as np

from onnxwright._dims import UNKNOWN
from onnxwright._ir import Node, Value, dtypes
from onnxwright._ir.fact import OptionalFact, SequenceFact
from onnxwright._lowering.goal import Goal, Lowerings, Unlowerable
from onnxwright._lowering.limits import unrolled
from onnxwright._lowering.spelling import cast, rank_of
from onnxwright._rewrite import Builder, Patch
from onnxwright._rules.matching import scalar

lowering = LOWERINGS = Lowerings()


def _parts(split: Node, op: Builder) -> list[Value] | None:
    fact, x, axis = split.output.fact, split.inputs[0], split.attributes.get("axis", 0)
    if not isinstance(fact, SequenceFact) or not isinstance(fact.length, int):
        return None
    count, sizes = fact.length, split.input(1)
    if sizes is None:
        keeps = split.attributes.get("keepdims", 1)
        return [op.Gather(x, [index] if keeps else index, axis=axis) for index in unrolled(count)]
    sizes = cast(op, sizes, dtypes.INT64)
    if rank_of(sizes):
        return op.make("Split", [x, sizes], {"axis": axis}, count).outputs
    return [
        op.Slice(x, op.Mul(sizes, [i]), op.Mul(sizes, [i + 1]), [axis]) for i in unrolled(count)
    ]


def _members(sequence: Value, op: Builder) -> list[Value] | None:
    edits = []
    while node := sequence.produced_by("SequenceInsert", "SequenceErase", "Identity"):
        edits.append(node)
        sequence = node.inputs[0]
    split = sequence.produced_by("SplitToSequence")
    start = sequence.produced_by("SequenceConstruct", "SequenceEmpty")
    members = _parts(split, op) if split else list(start.inputs) if start else None
    if members is None:
        return None
    members = list(members)
    for edit in reversed(edits):
        inserts = edit.op == "SequenceInsert"
        given = edit.input(1 + inserts)
        position = scalar(given) if given else len(members) - (not inserts)
        if position is None:
            return None
        if inserts:
            members.insert(position, edit.inputs[1])
        elif edit.op == "SequenceErase":
            del members[position : position + 1 or None]
    return members


@lowering("SequenceAt", "SequenceLength", "ConcatFromSequence")
def read_sequence(node: Node, op: Builder, goal: Goal) -> Patch:
    if (members := _members(node.inputs[0], op)) is None:
        raise Unlowerable("The members of its sequence are known only at run time.")
    if node.op == "SequenceLength":
        return op.constant(len(members))
    if node.op == "ConcatFromSequence":
        axis = node.attributes["axis"]
        if node.attributes.get("new_axis"):
            members = [op.Unsqueeze(member, axes=[axis]) for member in members]
        return op.Concat(*members, axis=axis)
    position = scalar(node.inputs[1])
    if position is not None and -len(members) <= position < len(members):
        return members[int(position)]
    shapes = {member.shape for member in members}
    if len(shapes) != 1 or (shape := shapes.pop()) is None or UNKNOWN in shape:
        raise Unlowerable("It picks at run time among members whose shapes may differ.")
    stacked = op.Concat(*(op.Unsqueeze(member, axes=[0]) for member in members), axis=0)
    return op.Gather(stacked, node.inputs[1])


@lowering("OptionalGetElement", "OptionalHasElement")
def read_optional(node: Node, op: Builder, goal: Goal) -> Patch:
    content = node.input(0)
    if content and (wrapper := content.produced_by("Optional")):
        content = wrapper.input(0)
    elif content and (isinstance(content.fact, OptionalFact) or not content.fact.type_name):
        return None
    return content if node.op == "OptionalGetElement" else op.constant(np.array(bool(content)))

"""Sequences whose members are known."""

from __future__ import annotations

from onnxwright._ir import Node, Value
from onnxwright._ir.fact import SequenceFact
from onnxwright._rewrite import Builder, Patch, RuleSet
from onnxwright._rules.matching import scalar
from onnxwright._rules.parts import Bounds, sliced

rule = RULES = RuleSet()


def _members(sequence: Value) -> list[Value] | None:
    appended: list[Value] = []
    while (
        (node := sequence.produced_by("SequenceInsert"))
        and not node.input(2)
        and len(appended) < 256
    ):
        sequence = node.inputs[0]
        appended.insert(0, node.inputs[1])
    start = sequence.produced_by("SequenceConstruct", "SequenceEmpty")
    return [*start.inputs, *appended] if start else None


@rule("SequenceAt")
def pick_member(node: Node, op: Builder) -> Value | None:
    """A constant position in a sequence that was just built or split is a tensor or a slice."""
    sequence, position = node.inputs[0], scalar(node.inputs[1])
    if position is None:
        return None
    if members := _members(sequence):
        member: Value = members[position]
        return member
    split, fact = sequence.produced_by("SplitToSequence"), sequence.fact
    if split is None or not isinstance(fact, SequenceFact):
        return None
    x, axis = split.inputs[0], split.attributes.get("axis", 0)
    if not split.input(1) and not split.attributes.get("keepdims", 1):
        return op.Gather(x, position, axis=axis)
    if not fact.members:
        return None
    lengths = [(member.shape or ())[axis] for member in fact.members]
    start = sum(lengths[:position])
    end = start + lengths[position]
    return (
        sliced(op, x, {axis: Bounds(start, end, 1)}, node)
        if isinstance(start, int) and isinstance(end, int)
        else None
    )


@rule("ConcatFromSequence")
def concat_members(node: Node, op: Builder) -> Patch:
    """Joining a sequence that was just built is a Concat."""
    members, axis = _members(node.inputs[0]), node.attributes["axis"]
    if not members:
        return None
    if node.attributes.get("new_axis"):
        members = [op.Unsqueeze(member, axes=[axis]) for member in members]
    return op.if_smaller(
        {node.output: op.make("Concat", members, {"axis": axis}, after=node).output}
    )

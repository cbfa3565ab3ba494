"""Merge Transposes, and fold them into the nodes around them."""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright._ir import Node, Value, dtypes
from onnxwright._ops.families.reshaping import permutation
from onnxwright._ops.parameters import REDUCTIONS, constant_ints, keeps_axes
from onnxwright._rewrite import Builder, RuleSet

rule = RULES = RuleSet()


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def transposed(op: Builder, x: Value, order: Sequence[int], after: Node | None = None) -> Value:
    if list(order) == sorted(order):
        return x
    return op.make("Transpose", [x], {"perm": list(order)}, after=after).output


@rule("Transpose")
def drop_identity_transpose(node: Node, op: Builder) -> Value | None:
    """A permutation that moves no axis, or only swaps axes of size 1, does nothing."""
    order, shape = permutation(node), node.inputs[0].shape
    if order is None:
        return None
    moved = [(old, new) for new, old in enumerate(order) if old != new]
    return node.inputs[0] if all(shape and shape[a] == shape[b] == 1 for a, b in moved) else None


@rule("Transpose")
def merge_transposes(outer: Node, op: Builder) -> Value | None:
    """Two permutations in a row are one."""
    inner = outer.inputs[0].produced_by("Transpose")
    if inner is None or not (first := permutation(inner)) or not (second := permutation(outer)):
        return None
    return transposed(op, inner.inputs[0], [first[axis] for axis in second], outer)


@rule("Gemm", "MatMul")
def fold_transpose_into_gemm(node: Node, op: Builder) -> Value | None:
    """A matrix product transposes its operands itself."""
    if node.op == "MatMul" and (op.opset < 11 or node.output.dtype not in dtypes.FLOATS):
        return None
    inputs, attributes = list(node.inputs), dict(node.attributes)
    if any(value.rank != 2 or value.produced_by("DequantizeLinear") for value in inputs[:2]):
        return None
    for index, flag in enumerate(("transA", "transB")):
        transpose = inputs[index].solely_from("Transpose")
        if transpose is not None and permutation(transpose) == (1, 0):
            inputs[index], attributes[flag] = transpose.inputs[0], int(not attributes.get(flag))
    return None if inputs == node.inputs else op.make("Gemm", inputs, attributes, after=node).output


@rule(*REDUCTIONS, "ArgMax", "ArgMin", reassociates=True)
def fold_transpose_into_reduction(node: Node, op: Builder) -> Value | None:
    """A Transpose that only moves the axes that are then reduced is not needed."""
    transpose = node.inputs[0].solely_from("Transpose")
    single = node.op.startswith("Arg")
    axes = (node.attributes.get("axis", 0),) if single else constant_ints(node, "axes")
    if not transpose or not (order := permutation(transpose)) or not axes:
        return None
    reduced = [order[axis] for axis in axes]
    kept = [axis for axis in order if axis not in reduced]
    if kept != sorted(kept) or keeps_axes(node):
        return None
    changes = {"axis": reduced[0]} if single else {"axes": sorted(reduced)}
    return op.like(node, transpose.inputs[0], **changes)

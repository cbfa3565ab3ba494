"""Recognize a spelled-out rotary embedding."""

from __future__ import annotations

from onnxwright._ir import Node, Value
from onnxwright._ops.parameters import constant_ints
from onnxwright._rewrite import Builder, RuleSet, Stage
from onnxwright._rules.matching import FUSIBLE, either_order, operand_and_scalar, same_shape

rule = RULES = RuleSet()


def _last_axis_parts(value: Value) -> list[Value]:
    node = value.produced_by("Concat")
    on_last = node and value.rank and node.attributes["axis"] % value.rank == value.rank - 1
    return list(node.inputs) if node and on_last else []


def _swaps_halves(turned: Value, x: Value) -> bool:
    """Whether `turned` is `concat(-second half, first half)` of `x`."""
    parts = _last_axis_parts(turned)
    negation = parts[0].produced_by("Neg") if len(parts) == 2 else None
    split = parts[1].produced_by("Split") if negation else None
    return bool(
        negation
        and split
        and split.inputs[0] is x
        and split.attributes.get("axis") in (3, -1)
        and list(split.outputs) == [parts[1], negation.inputs[0]]
        and same_shape(*parts)
    )


def _has_equal_halves(table: Value) -> bool:
    if node := table.produced_by("Cos", "Sin", "Cast"):
        return _has_equal_halves(node.inputs[0])
    if scaled := operand_and_scalar(table, "Mul")[0]:
        return _has_equal_halves(scaled)
    parts = _last_axis_parts(table)
    return len(parts) == 2 and parts[0] is parts[1]


def _table_for(factor: Value, x: Value) -> Value | None:
    """`factor` as [batch, steps, size], if all heads share it and it repeats its first half."""
    node = factor.produced_by("Unsqueeze")
    if node is None or constant_ints(node, "axes") not in ((1,), (-3,)):
        return None
    table, (batch, _, steps, size) = node.inputs[0], x.shape or ()
    return table if table.shape == (batch, steps, size) and _has_equal_halves(table) else None


@rule("Add", stage=Stage.RESTRUCTURE)
def fuse_rotary_embedding(node: Node, op: Builder) -> Value | None:
    """`x * cos + rotate_half(x) * sin` is RotaryEmbedding, from opset 23."""
    if op.opset < 23 or node.output.dtype not in FUSIBLE:
        return None
    for first, second in either_order(node):
        straight, crossed = first.solely_from("Mul"), second.solely_from("Mul")
        if not (straight and crossed):
            return None
        for x, cos in either_order(straight):
            size = x.shape[3] if x.shape and x.rank == 4 else None
            for turned, sin in either_order(crossed):
                if isinstance(size, int) and _swaps_halves(turned, x):
                    tables = [_table_for(each, x) for each in (cos, sin)]
                    if all(tables):
                        halves = (op.Slice(each, [0], [size // 2], [2]) for each in tables)
                        return op.RotaryEmbedding(x, *halves)
    return None

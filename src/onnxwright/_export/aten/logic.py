"""Comparisons, logic and bits."""

from __future__ import annotations

from functools import partial

from onnxwright._export.context import Context, Operand, aten
from onnxwright._ir import Value, dtypes


def _compare(op: str, g: Context, x: Operand, y: Operand) -> Value:
    operands = g.comparable(x, y)
    if op != "Equal" and operands[0].dtype == dtypes.BOOL:
        operands = [g.tensor(each, dtypes.INT32) for each in operands]
    return g.make(op, operands, {}).output


aten("eq", "prims::eq")(partial(_compare, "Equal"))
aten("lt", "less", "prims::lt")(partial(_compare, "Less"))
aten("le", "less_equal", "prims::le")(partial(_compare, "LessOrEqual"))
aten("gt", "greater", "prims::gt")(partial(_compare, "Greater"))
aten("ge", "greater_equal", "prims::ge")(partial(_compare, "GreaterOrEqual"))


@aten("ne", "not_equal", "prims::ne")
def not_equal(g: Context, x: Operand, y: Operand) -> Value:
    return g.Not(_compare("Equal", g, x, y))


def _logical(op: str, g: Context, *operands: Operand) -> Value:
    return g.make(op, [g.tensor(each, dtypes.BOOL) for each in operands], {}).output


def _bitwise(op: str, g: Context, *operands: Operand) -> Value:
    name = op if g.dtype == dtypes.BOOL else f"Bitwise{op}"
    return g.make(name, g.promote(*operands), {}).output


for _op in ("And", "Or", "Xor", "Not"):
    _name = _op.lower()
    aten(f"logical_{_name}")(partial(_logical, _op))
    aten(f"bitwise_{_name}", f"prims::bitwise_{_name}", f"__{_name}__")(partial(_bitwise, _op))


@aten("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar", "prims::where")
def where(g: Context, condition: Value, x: Operand, y: Operand) -> Value:
    condition = g.tensor(condition, dtypes.BOOL)
    x, y = g.promote(x, y)
    if g.dtype == dtypes.BOOL:  # onnxruntime has no Where for booleans.
        return g.Or(g.And(condition, x), g.And(g.Not(condition), y))
    return g.Where(condition, x, y)

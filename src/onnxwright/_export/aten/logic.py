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


@aten("bitwise_left_shift", "__lshift__", "prims::shift_left")
def shift_left(g: Context, x: Operand, bits: Operand) -> Value:
    return g.Mul(g.tensor(x, dtypes.INT64), _power_of_two(g, bits))


@aten("bitwise_right_shift", "__rshift__", "prims::shift_right_arithmetic")
def shift_right(g: Context, x: Operand, bits: Operand) -> Value:
    x, bits = (g.tensor(each, dtypes.INT64) for each in (x, bits))
    # 2 ** 63 does not fit, and by then only the sign is left.
    scale = _power_of_two(g, g.Min(bits, 62))
    only_sign = g.Neg(g.tensor(g.Less(x, 0), dtypes.INT64))
    return g.Where(g.Less(bits, 63), g.Div(g.Sub(x, g.Mod(x, scale)), scale), only_sign)


def _power_of_two(g: Context, bits: Operand) -> Value:
    """BitShift takes only unsigned numbers."""
    return g.Gather(
        [*(2**n for n in range(63)), -(2**63), 0], g.Min(g.tensor(bits, dtypes.INT64), 64)
    )

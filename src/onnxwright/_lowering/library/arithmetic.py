"""Comparisons, remainders, powers and the bits of integers."""

from __future__ import annotations

from functools import reduce

from onnxwright._ir import Node, Value, dtypes
from onnxwright._lowering.goal import Goal, Lowerings, Unlowerable
from onnxwright._lowering.spelling import cast, narrowed, summable
from onnxwright._rewrite import Builder, Patch
from onnxwright._rules.matching import scalar

lowering = LOWERINGS = Lowerings()


def _signed(op: Builder, x: Value) -> Value:
    """An integer as int32 or int64, for which every runtime has kernels. uint64 wraps."""
    fits = x.dtype == dtypes.INT32 or dtypes.bits(x.dtype) < 32
    return cast(op, x, dtypes.INT32 if fits else dtypes.INT64)


def _require_exact_integers(goal: Goal) -> None:
    if goal.target and not goal.target.exact_integers:
        raise Unlowerable("It computes integers as floats, which loses bits.")


def _is_negative(op: Builder, x: Value) -> Value:
    return op.Less(x, op.constant(0, x.dtype))


def _floor_quotient(op: Builder, x: Value, divisor: Value) -> Value:
    return op.Div(op.Sub(x, op.Mod(x, divisor)), divisor)


@lowering("GreaterOrEqual", "LessOrEqual")
def compare_or_equal(node: Node, op: Builder, goal: Goal) -> Patch:
    high, low = node.inputs if node.op == "GreaterOrEqual" else reversed(node.inputs)
    if high.dtype in dtypes.INTEGERS:
        return op.Not(op.Less(high, low))
    return op.Or(op.Greater(high, low), op.Equal(high, low))  # Both are false for NaN.


@lowering("Max", "Min")
def integer_extreme(node: Node, op: Builder, goal: Goal) -> Patch:
    dtype = node.output.dtype
    if dtype not in dtypes.INTEGERS:
        return None

    def pick(a: Value, b: Value) -> Value:
        keys = [op.Add(v, -(1 << 63)) if dtype == dtypes.UINT64 else v for v in (a, b)]
        return op.Where(op.Greater(*keys) if node.op == "Max" else op.Less(*keys), a, b)

    return cast(op, reduce(pick, [_signed(op, value) for value in node.inputs]), dtype)


@lowering("Clip", "Relu")
def clamp_by_extremes(node: Node, op: Builder, goal: Goal) -> Patch:
    x = node.inputs[0]
    if low := op.constant(0, x.dtype) if node.op == "Relu" else node.input(1):
        x = op.Max(x, low)
    return op.Min(x, node.inputs[2]) if node.input(2) else x


@lowering("Pow")
def power_of_mixed_types(node: Node, op: Builder, goal: Goal) -> Patch:
    x, y = node.inputs
    if x.dtype not in dtypes.INTEGERS:
        if x.dtype == y.dtype:
            return None
        common = dtypes.DOUBLE if dtypes.DOUBLE in (x.dtype, y.dtype) else dtypes.FLOAT
    elif (exponent := scalar(y)) in range(1, 9) and not y.rank:
        return narrowed(op, reduce(op.Mul, [_signed(op, x)] * int(exponent)), x.dtype, goal)
    else:
        common = dtypes.DOUBLE
        if dtypes.bits(x.dtype) == 64:
            goal.warn(node, "It is computed as a double, which is exact up to 2**53.")
    return cast(op, op.Pow(cast(op, x, common), cast(op, y, common)), x.dtype)


@lowering("Mod")
def remainder(node: Node, op: Builder, goal: Goal) -> Patch:
    dtype, truncates = node.output.dtype, node.attributes.get("fmod")
    is_integer = dtype in dtypes.INTEGERS
    if dtype == dtypes.UINT64 or (truncates and not is_integer):
        return None
    a, b = (_signed(op, v) if is_integer else summable(op, v) for v in node.inputs)
    rest = op.Sub(a, op.Mul(op.Div(a, b), b)) if is_integer else op.Mod(a, b, fmod=1)
    if not truncates:
        opposed = _is_negative(op, op.Mul(rest, op.Sign(b)))
        rest = op.Where(opposed, op.Add(rest, b), rest)
        # Even a zero takes the divisor's sign.
        rest = rest if is_integer else op.Mul(op.Abs(rest), op.Sign(b))
    return cast(op, rest, dtype)


def _common_bits(op: Builder, a: Value, b: Value, bits: int) -> Value:
    for x, other in ((a, b), (b, a)):
        mask = None if other.rank else scalar(other)
        if mask is not None and 0 <= mask < 1 << dtypes.bits(x.dtype) - 2 and not mask & mask + 1:
            return op.Mod(x, op.constant(mask + 1, x.dtype))
    has_sign = bits == dtypes.bits(a.dtype)
    powers = op.constant([1 << bit for bit in range(bits - has_sign)], a.dtype)
    two = op.constant(2, a.dtype)
    digits = [op.Mod(_floor_quotient(op, op.Unsqueeze(v, axes=[-1]), powers), two) for v in (a, b)]
    # MatMul keeps to integers, where some runtimes' ReduceSum goes through floats.
    low = op.MatMul(op.Mul(*digits), powers)
    if not has_sign:
        return low
    negative = cast(op, op.And(_is_negative(op, a), _is_negative(op, b)), a.dtype)
    return op.Add(low, op.Mul(negative, op.constant(-(1 << bits - 1), a.dtype)))


@lowering("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(node: Node, op: Builder, goal: Goal) -> Patch:
    _require_exact_integers(goal)
    dtype = node.output.dtype
    a, b = (_signed(op, value) for value in node.inputs)
    y = common = _common_bits(op, a, b, dtypes.bits(dtype))
    if node.op != "BitwiseAnd":
        y = op.Add(op.Sub(a, common), b if node.op == "BitwiseOr" else op.Sub(b, common))
    return narrowed(op, y, dtype, goal)


@lowering("BitwiseNot")
def bitwise_not(node: Node, op: Builder, goal: Goal) -> Patch:
    _require_exact_integers(goal)
    x, dtype = _signed(op, node.inputs[0]), node.output.dtype
    ones = -1 if dtype in (*dtypes.SIGNED, dtypes.UINT64) else (1 << dtypes.bits(dtype)) - 1
    return cast(op, op.Sub(op.constant(ones, x.dtype), x), dtype)


@lowering("BitShift")
def bit_shift(node: Node, op: Builder, goal: Goal) -> Patch:
    _require_exact_integers(goal)
    dtype, leftward = node.output.dtype, node.attributes["direction"] == "LEFT"
    if dtype == dtypes.UINT64 and not leftward:
        return None
    x, count = (_signed(op, value) for value in node.inputs)
    bits, width = dtypes.bits(dtype), dtypes.bits(x.dtype)
    limit = op.constant(bits, x.dtype)
    count = op.Where(op.Or(_is_negative(op, count), op.Greater(count, limit)), limit, count)

    def looked_up(table: list[int]) -> Value:
        return op.Gather(op.constant(table, x.dtype), count)

    if leftward:
        powers = [1 << k if k < width - 1 else -(1 << k) for k in range(bits)]
        return narrowed(op, op.Mul(x, looked_up([*powers, 0])), dtype, goal)
    x = _floor_quotient(op, x, looked_up([1 << min(k, width - 2) for k in range(bits + 1)]))
    if bits == width:  # The last power of two does not fit the type.
        x = _floor_quotient(op, x, looked_up([1] * (bits - 1) + [2, 2]))
    return cast(op, x, dtype)


@lowering("BitCast")
def bit_cast(node: Node, op: Builder, goal: Goal) -> Patch:
    x, dtype = node.inputs[0], node.attributes["to"]
    if x.dtype in (dtype, dtypes.BOOL):
        return cast(op, x, dtype)
    if not {x.dtype, dtype} <= dtypes.INTEGERS:
        raise Unlowerable("Only BitCast can reach the bits of a floating-point number.")
    return narrowed(op, _signed(op, x), dtype, goal)

"""The same values by plainer arithmetic, for runtimes that round, compare or convert otherwise.

OpenCV holds every tensor as floats, so constant masks and integers need care.
"""

from __future__ import annotations

import numpy as np

from onnxwright._ir import Node, Value, dtypes
from onnxwright._lowering.goal import Goal, Lowerings
from onnxwright._lowering.limits import require_small_table
from onnxwright._rewrite import Builder, Patch
from onnxwright._rules.matching import scalar

lowering = LOWERINGS = Lowerings()


@lowering("And", "Or", "Xor")
def logic_by_counting(node: Node, op: Builder, goal: Goal) -> Patch:
    count = op.Add(*(op.Cast(x, to=dtypes.FLOAT) for x in node.inputs))
    if node.op == "Xor":
        return op.Equal(count, np.float32(1))
    return op.Greater(count, np.float32(1.5 if node.op == "And" else 0.5))


@lowering("Where")
def compute_constant_condition(node: Node, op: Builder, goal: Goal) -> Patch:
    """`x == x` is 0 or 1 whatever x holds, and keeps the comparison from being folded again."""
    mask, *choices = node.inputs
    x = next((each for each in choices if each.constant is None), None)
    if x is None or not goal.objections(node):
        return None
    if node.output.dtype == dtypes.BOOL:
        return op.Or(op.And(mask, choices[0]), op.And(op.Not(mask), choices[1]))
    if mask.constant is None:
        return None
    anchor = op.Cast(op.Equal(x, x), to=dtypes.FLOAT)
    threshold = np.where(mask.constant.array(), np.float32(-1), np.float32(2))
    result = op.like(node, op.Greater(anchor, threshold), *choices)
    return result if goal.prefers(result, node) else None


@lowering("Cast")
def convert_before_cast(node: Node, op: Builder, goal: Goal) -> Patch:
    """After this the Cast changes the type alone, so a runtime may skip it."""
    x, to = node.inputs[0], node.output.dtype
    if not any(objection.silent for objection in goal.objections(node)):
        return None
    if to == dtypes.BOOL:
        return op.Not(op.Equal(x, op.constant(np.zeros(()), x.dtype)))
    if x.dtype not in dtypes.FLOATS or to not in dtypes.INTEGERS:
        return None
    return op.like(node, op.Floor(op.Mul(op.Sign(x), op.Floor(op.Abs(x)))))


@lowering("Div", "Pow")
def truncate_float_result(node: Node, op: Builder, goal: Goal) -> Patch:
    """For a target that computes integers as floats anyway, but keeps the fraction."""
    dtype = node.output.dtype
    if dtype not in dtypes.INTEGERS or not any(each.silent for each in goal.objections(node)):
        return None
    result = op.like(node, *(op.Cast(x, to=dtypes.DOUBLE) for x in node.inputs))
    return op.Cast(result, to=dtype) if goal.prefers(result, node) else None


@lowering("ReduceMax", "ReduceMin")
def extreme_of_nothing(node: Node, op: Builder, goal: Goal) -> Patch:
    x, shape = node.inputs[0], node.output.fact.static_shape
    if 0 not in (x.shape or ()) or shape is None or x.dtype not in dtypes.FLOATS:
        return None
    require_small_table(*shape)
    return op.constant(np.full(shape, np.inf if node.op == "ReduceMin" else -np.inf), x.dtype)


@lowering("NonMaxSuppression")
def raise_overlap_threshold(node: Node, op: Builder, goal: Goal) -> Patch:
    """`overlap > t` is `overlap >= the next float`. The name tells a target that this was done."""
    given = node.input(3)
    threshold = 0.0 if given is None else scalar(given)
    if threshold is None or not goal.objections(node):
        return None
    above = max(np.nextafter(np.float32(threshold), np.float32(1)), np.finfo(np.float32).tiny)
    inclusive = op.constant(np.array([above], np.float32), name="inclusive_iou_threshold")
    result = op.like(node, *node.inputs[:2], node.input(2), inclusive, node.input(4))
    return result if goal.prefers(result, node) else None


@lowering("DynamicQuantizeLinear")
def quantize_by_arithmetic(node: Node, op: Builder, goal: Goal) -> Patch:
    x, zero, top = node.inputs[0], np.float32(0), np.float32(255)
    low = op.Min(op.ReduceMin(x, keepdims=0), zero)
    span = op.Sub(op.Max(op.ReduceMax(x, keepdims=0), zero), low)
    scale = op.Where(op.Equal(span, zero), np.float32(1), op.Div(span, top))
    offset = op.Round(op.Clip(_steps(op, op.Neg(low), scale), zero, top))
    y = op.Clip(op.Add(op.Round(_steps(op, x, scale)), offset), zero, top)
    return [op.Cast(y, to=dtypes.UINT8), scale, op.Cast(offset, to=dtypes.UINT8)]


def _steps(op: Builder, x: Value, scale: Value) -> Value:
    """`x / scale`, which keeps its side of a tie where the runtime multiplies by a reciprocal.

    Each half of the scale's digits gives an exact product, and so the remainder is exact.
    """
    spread = op.Mul(scale, np.float32(4097))
    high = op.Sub(spread, op.Sub(spread, scale))
    whole = op.Round(op.Div(x, scale))
    rest = op.Sub(op.Sub(x, op.Mul(whole, high)), op.Mul(whole, op.Sub(scale, high)))
    return op.Add(whole, op.Div(rest, scale))

"""Recognize spelled-out activations and reductions that have a standard operator."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

from onnxwright._dims import at_least, product
from onnxwright._ir import Node, Value, dtypes
from onnxwright._ops.parameters import constant_ints, constant_number, keeps_axes
from onnxwright._rewrite import Builder, Patch, RuleSet, Stage
from onnxwright._rules.matching import (
    FUSIBLE,
    either_order,
    is_about,
    operand_and_scalar,
    power_base,
    scalar,
)

rule = RULES = RuleSet()

_MOST_TERMS = 1024


def _polynomial(value: Value, x: Value, depth: int = 6) -> dict[int, float] | None:
    """`value` as a polynomial in `x`: the coefficient of each power."""
    if value is x:
        return {1: 1.0}
    if (number := scalar(value)) is not None and (value.rank or 0) <= (x.rank or 0):
        return {0: number}
    node = value.produced_by("Add", "Mul", "Div", "Pow") if depth else None
    parts = [_polynomial(each, x, depth - 1) for each in node.inputs] if node else [None]
    if node is None or not parts[0] or not parts[1]:
        return None
    left, right, total = parts[0], parts[1], defaultdict[int, float](float)
    if node.op == "Pow":
        return {int(right[0]): 1.0} if left == {1: 1} and right in ({0: 2}, {0: 3}) else None
    if node.op == "Div":
        return {n: a / right[0] for n, a in left.items()} if [*right] == [0] and right[0] else None
    pairs = [(m + n, a * b) for m, a in left.items() for n, b in right.items()]
    for power, coefficient in pairs if node.op == "Mul" else (*left.items(), *right.items()):
        total[power] += coefficient
    return dict(total)


def _is_polynomial(value: Value, x: Value, wanted: dict[int, float]) -> bool:
    found = _polynomial(value, x) or {}
    return found.keys() == wanted.keys() and all(
        is_about(found[n], wanted[n], x.dtype) for n in found
    )


def _gated(node: Node) -> Iterator[tuple[Value, Value, float]]:
    """The node's output as `x * gate * number`, for each way to read it so."""
    if node.output.dtype not in FUSIBLE:
        return
    outer, value = 1.0, node.output
    for _ in range(2):
        joining = value.produced_by("Mul")
        for left, right in either_order(joining) if joining else ():
            for x, a in _scaled(left):
                for gate, b in _scaled(right):
                    yield x, gate, outer * a * b
        (_, _), *inner = _scaled(value)
        if not inner:
            return
        value, outer = inner[0][0], outer * inner[0][1]


def _scaled(value: Value) -> Iterator[tuple[Value, float]]:
    """`value` as `x * number`: first itself times 1, then without a scalar factor if it has one."""
    yield value, 1.0
    for op in ("Mul", "Div"):
        x, number = operand_and_scalar(value, op)
        if x is not None and number:
            yield x, number if op == "Mul" else 1 / number


@rule("Mul", "Div")
def fuse_gelu(node: Node, op: Builder) -> Value | None:
    """`x * (1 + erf(x / sqrt(2))) / 2`, or its tanh form, is Gelu, from opset 20."""
    for x, gate, factor in _gated(node) if op.opset >= 20 else ():
        bent, one = operand_and_scalar(gate, "Add")
        curve = bent.produced_by("Erf", "Tanh") if bent else None
        if curve and one == 1 and factor == 0.5:
            slope = math.sqrt(2 / math.pi)
            wanted = {1: math.sqrt(0.5)} if curve.op == "Erf" else {1: slope, 3: 0.044715 * slope}
            if _is_polynomial(curve.inputs[0], x, wanted):
                return op.Gelu(x, approximate="tanh" if curve.op == "Tanh" else None)
    return None


def _bounds(node: Node | None) -> tuple[float, float] | None:
    """What a Clip, a Relu, or a Min or Max with a scalar limits its input to."""
    if node is None:
        return None
    if node.op == "Relu":
        return 0, math.inf
    if node.op == "Clip":
        low, high = constant_number(node, "min", -math.inf), constant_number(node, "max", math.inf)
        return (low, high) if low is not None and high is not None and low <= high else None
    x, number = operand_and_scalar(node.output, node.op)
    if x is None or math.isnan(number):
        return None
    return (number, math.inf) if node.op == "Max" else (-math.inf, number)


def _limited(node: Node) -> Value:
    return node.inputs[node.op in ("Min", "Max") and scalar(node.inputs[0]) is not None]


@rule("Clip", "Relu", "Min", "Max")
def merge_clips(outer: Node, op: Builder) -> Value | None:
    """Constant limits in a row are one Clip, or a Relu."""
    second = _bounds(outer) if outer.output.dtype in FUSIBLE else None
    if second is None:
        return None
    x, (low, high) = _limited(outer), second
    inner = x.produced_by("Clip", "Relu", "Min", "Max")
    if inner and (first := _bounds(inner)):
        low, high = (min(max(bound, low), high) for bound in first)
        if (low, high) == first:
            return x
        x = _limited(inner)
    elif outer.op == "Relu" or second != (0, math.inf):
        return None
    if (low, high) == (0, math.inf):
        return op.make("Relu", [x], {}, after=outer).output
    limits = {"min": float(low), "max": float(high)}
    given = limits if op.opset < 11 else {k: op.constant(v, x.dtype) for k, v in limits.items()}
    return op.make("Clip", [x], dict(given), after=outer).output


def _ramp(op: Builder, clip: Node | None, factor: float) -> Value | None:
    """`factor` times a Clip's output as a HardSigmoid, if that runs from 0 to 1."""
    limits = _bounds(clip)
    if (
        clip is None
        or limits is None
        or limits[0]
        or not is_about(limits[1] * factor, 1, clip.output.dtype)
    ):
        return None
    x, alpha, beta = clip.inputs[0], factor, 0.0
    shifted, shift = operand_and_scalar(x, "Add")
    if shifted is not None:
        x, beta = shifted, shift * factor
    *_, (x, slope) = _scaled(x)
    return op.HardSigmoid(x, alpha=alpha * slope, beta=beta)


@rule("Mul", "Div", "Clip")
def fuse_hard_sigmoid(node: Node, op: Builder) -> Patch:
    """A line clipped and scaled to run from 0 to 1 is HardSigmoid."""
    if node.output.dtype not in FUSIBLE:
        return None
    if node.op == "Clip":
        return op.if_smaller({node.output: _ramp(op, node, 1.0)})
    producers = [x.producer for x in node.inputs if x.producer]
    if not any(x.produced_by("Clip") for each in (node, *producers) for x in each.inputs):
        return None
    *_, (clipped, factor) = _scaled(node.output)
    if factor != 1 and (ramp := _ramp(op, clipped.solely_from("Clip"), factor)):
        return ramp
    for x, gate, factor in _gated(node):
        if factor != 1 and (ramp := _ramp(op, gate.solely_from("Clip"), factor)):
            return op.if_smaller({node.output: op.Mul(x, ramp)})
    return None


@rule("Mul")
def fuse_gated_activation(node: Node, op: Builder) -> Value | None:
    """`x` times a gate of itself is HardSwish from opset 14, Mish from 18, and Swish in 24."""
    for x, other in either_order(node) if node.output.dtype in FUSIBLE else ():
        gate = other.solely_from("HardSigmoid", "Tanh", "Sigmoid")
        if gate is None:
            continue
        source, attributes = gate.inputs[0], gate.attributes
        if gate.op == "HardSigmoid" and source is x and op.opset >= 14:
            if is_about(attributes.get("alpha"), 1 / 6, x.dtype) and is_about(
                attributes.get("beta", 0.5), 0.5, x.dtype
            ):
                return op.HardSwish(x)
        elif gate.op == "Tanh" and op.opset >= 18:
            if (softplus := source.produced_by("Softplus")) and softplus.inputs[0] is x:
                return op.Mish(x)
        elif gate.op == "Sigmoid" and op.opset == 24:  # onnxruntime cannot run it in later ones.
            for scaled, factor in _scaled(source):
                if scaled is x:
                    return op.Swish(x, alpha=factor)
    return None


@rule("Max", "Where")
def fuse_leaky_relu(node: Node, op: Builder) -> Value | None:
    """Choosing between `x` and a small multiple of it by its sign is LeakyRelu."""
    if node.output.dtype not in FUSIBLE:
        return None
    for x, other in either_order(node) if node.op == "Max" else [node.inputs[1:]]:
        scaled, slope = operand_and_scalar(other, "Mul")
        if scaled is not x or not 0 < slope < 1:
            continue
        if node.op == "Max" or any(
            operand_and_scalar(node.inputs[0], test) == (x, 0)
            for test in ("Greater", "GreaterOrEqual")
        ):
            return op.LeakyRelu(x, alpha=slope)
    return None


def _reduced_axis(value: Value, name: str, x: Value) -> int | None:
    """The one axis over which `value` reduces `x`, keeping its rank."""
    node = value.produced_by(name)
    axes = constant_ints(node, "axes") if node and node.inputs[0] is x else None
    kept = node is not None and keeps_axes(node)
    return axes[0] % x.rank if axes and len(axes) == 1 and kept and x.rank else None


@rule("Div")
def fuse_softmax(node: Node, op: Builder) -> Value | None:
    """`exp(x - max(x))` divided by its sum is Softmax."""
    powers = node.inputs[0]
    exp = powers.produced_by("Exp") if powers.dtype in FUSIBLE else None
    shifted = exp.inputs[0].produced_by("Sub") if exp else None
    if shifted is None or (axis := _reduced_axis(node.inputs[1], "ReduceSum", powers)) is None:
        return None
    x, peak = shifted.inputs
    if axis != _reduced_axis(peak, "ReduceMax", x) or (op.opset < 13 and axis + 1 != x.rank):
        return None
    return op.Softmax(x, axis=axis)


@rule("ReduceSum", "Sqrt", stage=Stage.RESTRUCTURE, reassociates=True)
def fuse_norm_reduction(node: Node, op: Builder) -> Value | None:
    """A sum of magnitudes is ReduceL1, and the root of a sum of squares is ReduceL2."""
    total = node if node.op == "ReduceSum" else node.inputs[0].solely_from("ReduceSum")
    if total is None or not (axes := constant_ints(total, "axes")):
        return None
    terms = total.inputs[0]
    magnitude = terms.produced_by("Abs") if node is total else None
    x = magnitude.inputs[0] if magnitude else None if node is total else power_base(terms, 2)
    if x is None or x.dtype != dtypes.FLOAT or x.shape is None or len(terms.readers) > 1:
        return None
    # onnxruntime adds these up one by one, which is less exact than its ReduceSum.
    if not at_least(_MOST_TERMS, product(x.shape[axis] for axis in axes)):
        return None
    attributes = {"axes": axes, "keepdims": total.attributes.get("keepdims")}
    return op.make("ReduceL1" if magnitude else "ReduceL2", [x], attributes, after=total).output

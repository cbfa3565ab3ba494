"""Recognize spelled-out normalizations, and fold scales and shifts into them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxwright._ir import Node, Value, dtypes
from onnxwright._ops.families.normalization import is_training
from onnxwright._ops.parameters import constant_ints, keeps_axes
from onnxwright._rewrite import Builder, RuleSet, Stage
from onnxwright._rules.affine import (
    AFFINE,
    as_affine,
    is_part_of_activation,
    rounded,
    variable_input,
)
from onnxwright._rules.layer import MOST_COPIED_BYTES
from onnxwright._rules.matching import (
    FUSIBLE,
    either_order,
    only_first_output_used,
    operand_and_scalar,
    power_base,
    same_shape,
    scalar,
)

rule = RULES = RuleSet()


class _Mean(NamedTuple):
    """The mean of `x` over its axes from `axis` on."""

    x: Value
    axis: int


def _trailing_mean(value: Value | None) -> _Mean | None:
    node = value.produced_by("ReduceMean") if value else None
    if node is None or not keeps_axes(node) or not (rank := node.inputs[0].rank):
        return None
    axes = sorted(axis % rank for axis in constant_ints(node, "axes") or ())
    return _Mean(node.inputs[0], -len(axes)) if axes and axes == [*range(axes[0], rank)] else None


def _variance(total: Value) -> tuple[_Mean, float] | None:
    """`total` as `mean(x ** 2) + epsilon`."""
    spread, epsilon = operand_and_scalar(total, "Add")
    mean = _trailing_mean(spread)
    x = power_base(mean.x, 2) if mean else None
    return (_Mean(x, mean.axis), epsilon) if mean and x and epsilon >= 0 else None


def _under_root(value: Value) -> Value | None:
    root = value.produced_by("Sqrt")
    return root.inputs[0] if root else power_base(value, 0.5)


def _under_inverse_root(value: Value) -> Value | None:
    node = value.produced_by("Reciprocal", "Div")
    if (
        node
        and (node.op == "Reciprocal" or scalar(node.inputs[0]) == 1)
        and same_shape(node.inputs[-1], value)
    ):
        return _under_root(node.inputs[-1])
    return power_base(value, -0.5)


def _divisions_by_root(node: Node) -> Iterator[tuple[Value, _Mean, float]]:
    for x, other in either_order(node):
        total = _under_root(other) if node.op == "Div" else _under_inverse_root(other)
        if total and (found := _variance(total)):
            yield x, *found


def _centered(value: Value) -> _Mean | None:
    node = value.produced_by("Sub")
    mean = _trailing_mean(node.inputs[1]) if node else None
    return mean if node and mean and mean.x is node.inputs[0] else None


def _normalized(op: Builder, name: str, over: _Mean, epsilon: float) -> Value | None:
    x, axis = over
    shape = [dim for dim in (x.shape or ())[axis:] if isinstance(dim, int)]
    if x.dtype not in FUSIBLE or len(shape) != -axis or not 0 < np.prod(shape) <= 1 << 14:
        return None
    op.allowance = MOST_COPIED_BYTES
    ones = op.constant(np.ones(shape), x.dtype)
    return op.make(name, [x, ones], {"axis": axis, "epsilon": float(epsilon)}).output


@rule("Div", "Mul")
def fuse_layer_normalization(node: Node, op: Builder) -> Value | None:
    """`(x - mean) / sqrt(variance + epsilon)` is LayerNormalization, from opset 17."""
    for x, squares, epsilon in _divisions_by_root(node) if op.opset >= 17 else ():
        mean = _centered(x)
        if mean and mean == _centered(squares.x) and mean.axis == squares.axis:
            return _normalized(op, "LayerNormalization", mean, epsilon)
    return None


@rule("Add")
def fuse_distributed_normalization(node: Node, op: Builder) -> Value | None:
    """TensorFlow's `x * factor + (beta - mean * factor)` is LayerNormalization, from opset 17."""
    for left, right in either_order(node) if op.opset >= 17 else ():
        product, difference = left.produced_by("Mul"), right.produced_by("Sub")
        shifted = difference.inputs[1].produced_by("Mul") if difference else None
        if not (product and difference and shifted):
            continue
        for (x, factor), (center, same) in itertools.product(
            either_order(product), either_order(shifted)
        ):
            mean, weighted = _trailing_mean(center), factor.produced_by("Mul")
            if factor is not same or mean is None or mean.x is not x:
                continue
            for inverse, gamma in either_order(weighted) if weighted else [(factor, None)]:
                total = _under_inverse_root(inverse)
                found = _variance(total) if total else None
                if found and _centered(found[0].x) == mean and found[0].axis == mean.axis:
                    y = _normalized(op, "LayerNormalization", mean, found[1])
                    return y and op.Add(op.Mul(y, gamma) if gamma else y, difference.inputs[0])
    return None


@rule("Div", "Mul")
def fuse_rms_normalization(node: Node, op: Builder) -> Value | None:
    """`x / sqrt(mean(x * x) + epsilon)` is RMSNormalization, from opset 23."""
    for x, squares, epsilon in _divisions_by_root(node) if op.opset >= 23 else ():
        if squares.x is x:
            return _normalized(op, "RMSNormalization", squares, epsilon)
    return None


_CHANNEL_AXIS = {
    "BatchNormalization": 1,
    "InstanceNormalization": 1,
    "LayerNormalization": -1,
    "RMSNormalization": -1,
}


@rule(*AFFINE)
def fold_into_normalization(node: Node, op: Builder) -> Value | None:
    """Per-channel arithmetic folds into the scale and bias of the normalization before."""
    x = variable_input(node)
    norm = x.solely_from(*_CHANNEL_AXIS)
    affine = as_affine(node, _CHANNEL_AXIS[norm.op]) if norm and x is norm.output else None
    if norm is None or affine is None or not only_first_output_used(norm) or is_training(norm):
        return None
    gamma, beta = norm.inputs[1], norm.input(2)
    if gamma.constant is None or (beta and beta.constant is None) or gamma.dtype != x.dtype:
        return None
    if (
        (norm.op == "RMSNormalization" and affine.shifts)
        or not gamma.rank
        or (beta and beta.shape != gamma.shape)
    ):
        return None
    if max(affine.scale.size, affine.shift.size) not in (1, gamma.constant.shape[-1]):
        return None
    offset = beta.constant.array() if beta and beta.constant else np.zeros(gamma.constant.shape)
    scale = rounded(op, gamma.constant.array() * affine.scale, x.dtype) if affine.scales else gamma
    bias = (
        rounded(op, offset * affine.scale + affine.shift, x.dtype)
        if beta or affine.shifts
        else None
    )
    if scale is None or (bias is None and (beta or affine.shifts)):
        return None
    op.allowance = MOST_COPIED_BYTES
    return op.like(norm, norm.inputs[0], scale, bias, *norm.inputs[3:])


@rule("Add", "Sub", stage=Stage.MERGE, reassociates=True)
def fuse_channel_affine(node: Node, op: Builder) -> Value | None:
    """A per-channel scale and shift of a feature map are one BatchNormalization."""
    x = variable_input(node)
    inner = x.solely_from("Mul", "Div") if x.dtype == dtypes.FLOAT and (x.rank or 0) > 2 else None
    first, second = as_affine(inner, 1), as_affine(node, 1) if inner else None
    if first is None or second is None or is_part_of_activation(node) or op.opset < 9:
        return None
    channels = max(first.scale.size, second.shift.size)
    if channels == 1:
        return None
    epsilon = 2.0**-16  # With this variance, the divisor is exactly 1.
    vectors = first.scale * second.scale, second.shift, 0, 1 - epsilon
    op.allowance = 8 * channels
    parameters = [op.constant(np.broadcast_to(each, channels), dtypes.FLOAT) for each in vectors]
    return op.BatchNormalization(first.x, *parameters, epsilon=epsilon)

"""Fold scales, shifts and views into the layers around them."""

from __future__ import annotations

from typing import cast

import numpy as np

from onnxwright._ir import Array, Node, Tensor, Value, dtypes
from onnxwright._rewrite import Builder, Patch, RuleSet, Stage
from onnxwright._rules.affine import (
    AFFINE,
    Affine,
    as_affine,
    is_part_of_activation,
    rounded,
    variable_input,
)
from onnxwright._rules.layer import Layer
from onnxwright._rules.matching import VIEWS, broadcast_shape, either_order
from onnxwright._rules.parts import as_part
from onnxwright._rules.views import view

rule = RULES = RuleSet()

_MOST_FOLDED_SHIFT = 16
"""A larger shift in front of a layer may cancel something, which a bias would do too late."""


@rule(*AFFINE)
def fold_into_layer_before(node: Node, op: Builder) -> Value | None:
    """BatchNormalization and per-channel arithmetic fold into the convolution or product before."""
    x = variable_input(node)
    layer = Layer.of(x.producer) if len(x.readers) == 1 else None
    affine = as_affine(node, layer.axis) if layer else None
    if layer is None or affine is None:
        return None
    if layer.node.op == "MatMul" and layer.bias is None and affine.shifts and not affine.scales:
        return None
    weight: Value | None = layer.node.inputs[1]
    if affine.scales:
        weight = layer.rescaled(op, layer.spread(affine.scale, output=True))
    changed = affine.shifts or (layer.bias is not None and affine.scales)
    offset = layer.offset() * affine.scale + affine.shift if changed else None
    return layer.rebuilt(op, layer.x, weight, offset)


def _affine_before(layer: Layer, value: Value) -> Affine | None:
    node = value.solely_from(*AFFINE)
    if node is None or layer.node.attributes.get("transA") or is_part_of_activation(node):
        return None
    affine = as_affine(node, layer.axis)
    # A scale in front of a float16 layer often keeps it from overflowing.
    return affine if value.dtype != dtypes.FLOAT16 else None


@rule("Conv", "ConvTranspose", "Gemm", "MatMul", stage=Stage.RESTRUCTURE, reassociates=True)
def fold_into_layer_after(node: Node, op: Builder) -> Patch:
    """A per-channel scale folds into the next layer, and so does a shift if that does not pad."""
    layer = Layer.starting_at(node)
    affine = _affine_before(layer, layer.x) if layer else None
    if layer is None or affine is None:
        return None
    x, scale, offset = affine.x, affine.scale, None
    if affine.shifts and layer.pads:
        # The shift stays, but a scale in front of it can still pass.
        earlier = None if affine.scales else _affine_before(layer, affine.x)
        if earlier is None or earlier.shifts or np.abs(earlier.scale).min() < 1e-3 or not x.rank:
            return None
        quotient = affine.shift / earlier.scale
        shape = [-1, *[1] * (x.rank - 2)] if quotient.size > 1 else []
        if (shift := rounded(op, quotient.reshape(shape), x.dtype)) is None:
            return None
        x, scale = op.Add(earlier.x, shift), earlier.scale
    elif affine.shifts:
        if np.abs(affine.shift).max() > _MOST_FOLDED_SHIFT or (
            node.op == "MatMul" and not layer.bias
        ):
            return None
        offset = layer.offset() + _response(layer, affine.shift)
    weight: Value | None = node.inputs[1]
    if (scale != 1).any():
        weight = layer.rescaled(op, layer.spread(scale, output=False))
    result = layer.rebuilt(op, x, weight, offset)
    return None if result is None else {layer.last.output: result}


def _response(layer: Layer, shift: Array) -> Array:
    """What a layer without padding adds to each output channel when its input is shifted."""
    weight = layer.weight.array()
    terms = weight * layer.spread(shift, output=False).astype(weight.dtype)
    summed = tuple(range(1, terms.ndim)) if layer.outputs_first else 0
    return np.asarray(terms.sum(summed, np.float64) * layer.node.attributes.get("alpha", 1.0))


def _path_to_layer(value: Value, depth: int = 0) -> list[tuple[Node, Value]] | None:
    """Nodes that a scale commutes with, each with the input by which a layer is reached."""
    node = value.producer
    if node is None or len(value.readers) > 1 or depth > 8:
        return None
    if Layer.of(node):
        return []
    if node.kind == "Split":
        part, layer = as_part(value), Layer.of(node.inputs[0].producer)
        by_channel = part and layer and part.axis == layer.axis % (value.rank or 1)
        return [(node, node.inputs[0])] if by_channel and len(node.inputs[0].readers) == 1 else None
    passing = node.inputs[:1] if node.kind in (*VIEWS, "Transpose") else []
    if node.kind == "MatMul" and node.inputs[0] is not node.inputs[1]:
        passing = node.inputs
    for x in passing:
        if (path := _path_to_layer(x, depth + 1)) is not None:
            return [*path, (node, x)]
    return None


@rule("Mul", "Div", stage=Stage.RESTRUCTURE, reassociates=True)
def move_scale_to_layer(node: Node, op: Builder) -> Patch:
    """A scalar factor moves back through views and products to a layer that absorbs it."""
    x = variable_input(node)
    path = _path_to_layer(x) if x.dtype in (dtypes.FLOAT, dtypes.DOUBLE) else None
    affine = as_affine(node, -1) if path else None
    if not path or affine is None or affine.scale.size != 1:
        return None
    (first, source), pairs = path[0], {}
    if first.op == "Split":
        scaled = path[1][1] if path[1:] else x
        part, shape = as_part(scaled), source.shape or ()
        assert part is not None
        factors = np.ones(cast(int, shape[part.axis])).reshape(
            -1, *[1] * (len(shape) - part.axis - 1)
        )
        factors[cast(int, part.start) : cast(int, part.end)] = affine.scale
        op.order, op.allowance = first.order, factors.nbytes
        moved = op.Mul(source, op.constant(factors, x.dtype))
        pairs = dict(zip(first.outputs, op.all_like(first, moved, *first.inputs[1:])))
        result, path, op.order = pairs.pop(scaled), path[1:], node.order
    else:
        result = op.Mul(source, op.constant(affine.scale[0], x.dtype))
    for step, passed in path:
        result = op.like(step, *(result if each is passed else each for each in step.inputs))
    return pairs | {node.output: result}


@rule("Add")
def fuse_gemm(add: Node, op: Builder) -> Value | None:
    """A MatMul of two matrices and an Add are one Gemm."""
    for product, bias in either_order(add):
        node = product.solely_from("MatMul", "Gemm")
        if node is None or node.input(2) or product is bias or product.dtype not in dtypes.FLOATS:
            continue
        matrices = all(
            x.rank == 2 and not x.produced_by("DequantizeLinear") for x in node.inputs[:2]
        )
        if matrices and broadcast_shape(product.shape, bias.shape) == product.shape:
            attributes = node.attributes | {"beta": None}
            return op.make("Gemm", [*node.inputs[:2], bias], attributes, after=node).output
    return None


@rule(*VIEWS, stage=Stage.RESTRUCTURE)
def unflatten_product(node: Node, op: Builder) -> Value | None:
    """Flattening the leading axes for a matrix product, and restoring them, is one MatMul."""
    layer = Layer.of(node.inputs[0].solely_from("Gemm", "MatMul"))
    flatten = layer.x.produced_by(*VIEWS) if layer else None
    shape = node.output.shape
    if layer is None or flatten is None or not shape or len(shape) < 3 or layer.x.rank != 2:
        return None
    attributes, weight = layer.node.attributes, layer.node.inputs[1]
    plain = (
        not attributes.get("transA")
        and attributes.get("alpha", 1) == attributes.get("beta", 1) == 1
    )
    if (
        not plain
        or shape[-1] != layer.channels(output=True)
        or (layer.bias and layer.bias.rank != 1)
    ):
        return None
    if layer.outputs_first and len(weight.readers) > 1:
        return None
    x = view(op, flatten.inputs[0], (*shape[:-1], layer.channels(output=False)))
    if x is None or (op.nodes and len(layer.x.readers) > 1):
        return None
    if layer.outputs_first:
        weight = op.Transpose(weight)
    product = op.make("MatMul", [x, weight], {}, after=layer.node).output
    return op.Add(product, layer.bias) if layer.bias else product


@rule("Conv", stage=Stage.RESTRUCTURE, reassociates=True)
def merge_pointwise_conv(node: Node, op: Builder) -> Value | None:
    """A 1x1 convolution merges into the one before it, where that leaves fewer weights."""
    first = Layer.of(node.inputs[0].solely_from("Conv"))
    second = Layer.of(node) if first else None
    if not first or not second or first.groups * second.groups > 1 or second.pads:
        return None
    rows, inner, *kernel = second.weight.shape
    shape = (rows, *first.weight.shape[1:])
    pointwise = {*kernel, *node.attributes.get("strides", ())} == {1}
    if not pointwise or first.weight.dtype == dtypes.FLOAT16:
        return None
    if rows * first.weight.size // inner > first.weight.size + second.weight.size:
        return None
    mixing = second.weight.array().reshape(rows, inner).astype(np.float64)
    merged = Tensor.computed(
        first.weight.dtype, shape, lambda w: mixing @ w.reshape(inner, -1), first.weight
    )
    biased = first.bias or second.bias
    offset = mixing @ np.broadcast_to(first.offset(), inner) + second.offset() if biased else None
    return first.rebuilt(op, first.x, op.constant(merged), offset)

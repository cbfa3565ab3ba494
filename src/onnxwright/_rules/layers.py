"""Fold scales and shifts into the weights of the layers around them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxwright._ir import Array, Node, Tensor, Value, dtypes
from onnxwright._rewrite import Builder, RuleSet
from onnxwright._rules.affine import AFFINE, Affine, as_affine, variable_input
from onnxwright._rules.matching import broadcast_shape, either_order

rule = RULES = RuleSet()

_MOST_COPIED_BYTES = 1 << 16
"""A shared weight has to be copied before it can be changed."""


class Layer(NamedTuple):
    """A node that multiplies by a constant weight and may add a constant bias."""

    node: Node
    weight: Tensor
    bias: Tensor | None

    @staticmethod
    def of(node: Node | None) -> Layer | None:
        if node is None or node.kind not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            return None
        weight, bias = node.inputs[1].constant, node.input(2)
        if weight is None or weight.dtype not in dtypes.FLOATS or (bias and bias.constant is None):
            return None
        if not weight.size or (node.op == "MatMul" and len(weight.shape) != 2):
            return None
        return Layer(node, weight, bias.constant if bias else None)

    @property
    def axis(self) -> int:
        """Where the input and the output have their channels."""
        return 1 if "Conv" in self.node.op else -1

    @property
    def groups(self) -> int:
        return int(self.node.attributes.get("group", 1))

    @property
    def outputs_first(self) -> bool:
        """Whether the weight's first axis counts output channels, and its second input ones."""
        return self.node.op == "Conv" or bool(self.node.attributes.get("transB"))

    def channels(self, *, output: bool) -> int:
        first, second = self.weight.shape[:2]
        return first if output == self.outputs_first else second * self.groups

    def spread(self, vector: Array, *, output: bool) -> Array:
        """One number for each input or output channel, laid out to broadcast over the weight."""
        rows, columns, *kernel = self.weight.shape
        vector, ones = np.broadcast_to(vector, self.channels(output=output)), [1] * len(kernel)
        if output == self.outputs_first:
            return vector.reshape(rows, 1, *ones)
        by_group = vector.reshape(self.groups, columns, *ones)
        return by_group if self.groups == 1 else by_group.repeat(rows // self.groups, 0)

    def offset(self) -> Array:
        """What is added to the product."""
        bias = self.bias.array().astype(np.float64) if self.bias else np.zeros(1)
        return np.asarray(bias * self.node.attributes.get("beta", 1.0))

    def rebuilt(
        self, op: Builder, x: Value, factors: Array | None, offset: Array | None
    ) -> Value | None:
        """The layer on `x`, with its weight multiplied by `factors` and with a new offset."""
        node, dtype = self.node, self.weight.dtype
        weight: Value | None = node.inputs[1]
        bias = node.input(2)
        op.allowance = _MOST_COPIED_BYTES
        if factors is not None:
            weight = rescaled(op, node.inputs[1], factors)
        if offset is not None:
            channels = (self.channels(output=True),)
            offset = np.broadcast_to(offset, np.broadcast_shapes(offset.shape, channels))
            bias = rounded(op, offset, dtype, f"{(bias or node.inputs[1]).name}_bias")
            if bias is None:
                return None
        changes = {"beta": None} if node.op == "Gemm" and offset is not None else {}
        return weight and op.like(node, x, weight, bias, **changes)


def rounded(op: Builder, exact: Array, dtype: int, stem: str) -> Value | None:
    """`exact` as a constant of `dtype`, unless it overflows or much of it underflows."""
    with np.errstate(all="ignore"):
        result = exact.astype(dtypes.to_numpy(dtype))
        error, scale = np.abs(result - exact).max(initial=0), np.abs(exact).max(initial=0)
    if not np.isfinite(result).all() or error > 2 * np.finfo(result.dtype).eps * scale:
        return None
    return op.constant(result, name=op.editor.names.fresh(stem))


def rescaled(op: Builder, value: Value, factors: Array) -> Value | None:
    weight, stem = value.constant, f"{value.name or 'weight'}_scaled"
    assert weight is not None
    if weight.dtype == dtypes.FLOAT16:
        return rounded(op, weight.array() * factors, weight.dtype, stem)
    narrow = factors.astype(dtypes.to_numpy(weight.dtype))
    product = Tensor.computed(weight.dtype, weight.shape, lambda array: array * narrow, weight)
    return op.constant(product, name=op.editor.names.fresh(stem))


def followed_by(op: Builder, layer: Layer, affine: Affine) -> Value | None:
    """The layer with `affine` applied to its output."""
    if affine.shifts and layer.node.op == "MatMul":
        return None
    factors = layer.spread(affine.scale, output=True) if affine.scales else None
    changed = affine.shifts or (layer.bias is not None and affine.scales)
    offset = layer.offset() * affine.scale + affine.shift if changed else None
    return layer.rebuilt(op, layer.node.inputs[0], factors, offset)


@rule(*AFFINE)
def fold_into_layer_before(node: Node, op: Builder) -> Value | None:
    """BatchNormalization and per-channel arithmetic fold into the Conv, ConvTranspose or Gemm before."""
    x = variable_input(node)
    layer = Layer.of(x.producer) if len(x.readers) == 1 else None
    affine = layer and as_affine(node, layer.axis)
    return followed_by(op, layer, affine) if layer and affine else None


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

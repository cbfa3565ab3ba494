"""Remove nodes that do nothing."""

from __future__ import annotations

import math

from onnxwright._ir import Node, Value
from onnxwright._ops.effects import is_training_dropout
from onnxwright._ops.parameters import constant_ints, constant_number
from onnxwright._rewrite import Builder, Patch, RuleSet
from onnxwright._rules.matching import VIEWS, only_first_output_used, same_shape, uniform

rule = RULES = RuleSet()


@rule("Identity")
def drop_identity(node: Node, op: Builder) -> Value | None:
    """An Identity goes, unless an output needs it for its name."""
    source, result = node.inputs[0], node.graph.result
    if result in node.output.readers:
        named = (
            source.producer is None or source.graph is not node.graph or result in source.readers
        )
        if named and len(node.output.readers) == 1:
            return None
    return source


@rule("Dropout")
def drop_inactive_dropout(node: Node, op: Builder) -> Value | None:
    """Outside training, Dropout passes its input on."""
    if is_training_dropout(node) or not only_first_output_used(node):
        return None
    return node.inputs[0]


@rule("Concat", "Sum", "Mean", "Min", "Max", "Split")
def drop_single_operand(node: Node, op: Builder) -> Value | None:
    """Joining, combining or splitting into just one tensor does nothing."""
    return node.inputs[0] if len(node.outputs if node.op == "Split" else node.inputs) == 1 else None


@rule(*VIEWS, "Expand", "Tile", "CenterCropPad")
def drop_same_shape(node: Node, op: Builder) -> Value | None:
    """Reshaping or repeating a tensor into the shape that it has does nothing."""
    return node.inputs[0] if same_shape(node.inputs[0], node.output) else None


@rule("Slice")
def drop_whole_slice(node: Node, op: Builder) -> Value | None:
    """A forward Slice that keeps every element does nothing."""
    steps = constant_ints(node, "steps")
    whole = same_shape(node.inputs[0], node.output)
    return node.inputs[0] if whole and steps is not None and min(steps, default=1) > 0 else None


@rule("Pad")
def drop_empty_pad(node: Node, op: Builder) -> Value | None:
    """Padding by zero elements does nothing."""
    pads = constant_ints(node, "pads")
    return node.inputs[0] if pads is not None and not any(pads) else None


@rule("MaxPool", "AveragePool")
def drop_unit_pool(node: Node, op: Builder) -> Value | None:
    """Pooling single elements with stride 1 does nothing."""
    steps = (*node.attributes["kernel_shape"], *node.attributes.get("strides", ()))
    if set(steps) != {1} or any(node.attributes.get("pads", ())) or len(node.outputs) > 1:
        return None
    return node.inputs[0]


@rule("Resize")
def drop_unit_resize(node: Node, op: Builder) -> Value | None:
    """Resizing by a factor of 1 does nothing."""
    if op.opset < 11 or node.attributes.get("coordinate_transformation_mode", "").startswith("tf_"):
        return None
    scales = node.input(2)
    exact = scales is None or scales.shape == (0,) or uniform(scales) == 1
    stretching = node.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    return (
        node.inputs[0] if exact and stretching and same_shape(node.inputs[0], node.output) else None
    )


@rule("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
def drop_unit_reduction(node: Node, op: Builder) -> Value | None:
    """Reducing axes of size 1 does nothing."""
    x = node.inputs[0]
    return x if same_shape(x, node.output) else None


@rule("Clip")
def drop_unbounded_clip(node: Node, op: Builder) -> Value | None:
    """A Clip from minus to plus infinity does nothing."""
    low, high = constant_number(node, "min", 0), constant_number(node, "max", 0)
    return node.inputs[0] if (low, high) == (-math.inf, math.inf) else None


@rule("Conv", "ConvTranspose", "Gemm", "LayerNormalization")
def drop_zero_bias(node: Node, op: Builder) -> Patch:
    """A bias of zeros is left out."""
    bias = node.input(2)
    if bias is None or (node.op == "Gemm" and op.opset < 11) or uniform(bias) != 0:
        return None
    if node.op == "LayerNormalization" and op.opset < 17:
        return None
    return op.all_like(node, *node.inputs[:2])


@rule("RNN", "GRU", "LSTM")
def drop_zero_state(node: Node, op: Builder) -> Patch:
    """A recurrent layer's bias, initial state or peepholes are left out if they are zeros."""
    inputs = [
        None if index in (3, 5, 6, 7) and uniform(value) == 0 else value
        for index, value in enumerate(node.inputs)
    ]
    return op.all_like(node, *inputs) if None in inputs else None


@rule("MaxPool", "LayerNormalization")
def drop_unused_outputs(node: Node, op: Builder) -> Value | None:
    """Optional outputs that nothing reads are not computed."""
    if len(node.outputs) == 1 or not only_first_output_used(node):
        return None
    if node.op == "LayerNormalization" and op.opset < 17:
        return None
    return op.make(node.op, node.inputs, node.attributes, after=node).output

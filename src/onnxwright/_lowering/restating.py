"""Write a node for another opset, where the operator means the same in both."""

from __future__ import annotations

from typing import Any

from onnx import helper

from onnxwright._ir import Node, Value, dtypes
from onnxwright._lowering.goal import Unlowerable
from onnxwright._ops.parameters import BECAME_INPUT, input_position
from onnxwright._ops.schemas import schema_for
from onnxwright._rewrite import Builder

_VALUES_SINCE = {
    ("mode", "wrap"): 19,
    ("coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    ("reduction", "max"): 18,
    ("reduction", "min"): 18,
}
_ONLY_FOR_SMALL_FLOATS = ("saturate", "round_mode")
_NUMBERS = ("min", "max", "value")


def is_unchanged(node: Node, opset: int) -> bool:
    """Whether both opsets have the very same version of the operator."""
    old, new = schema_for(node.op, "", node.opset), schema_for(node.op, "", opset)
    return old is not None and new is not None and old.since == new.since


def operands(node: Node) -> tuple[list[Value], dict[str, Any]]:
    """The node's inputs and attributes, with every parameter that ever moved among the latter."""
    inputs, attributes = list(node.inputs), dict(node.attributes)
    for op, name in BECAME_INPUT:
        position = input_position(op, name, node.opset) if op == node.op else None
        if position is not None:
            attributes[name] = node.input(position)
            del inputs[position:]
    return inputs, attributes


def _is_idle(node: Node, name: str, content: Any) -> bool:
    """Whether an attribute says only what leaving it out would."""
    schema = schema_for(node.op, "", node.opset)
    formal = schema.attributes.get(name) if schema else None
    if formal is not None and formal.default_value.name:
        default = helper.get_attribute_value(formal.default_value)
        if content == (default.decode() if isinstance(default, bytes) else default):
            return True
    if name in _ONLY_FOR_SMALL_FLOATS:
        return not dtypes.name(node.output.dtype).startswith(("float8", "float6", "float4"))
    if name == "axis" and node.op.endswith("uantizeLinear"):
        return node.inputs[1].shape == ()
    return name == "dilations" and set(content) <= {1}


def _as_parameter(op: Builder, node: Node, name: str, content: Any) -> Any:
    """`content` in the form that the builder's opset takes."""
    if input_position(node.op, name, op.opset) is not None:
        if isinstance(content, Value):
            return content
        if name in _NUMBERS:
            return op.constant(content, node.inputs[0].dtype)
        floats = dtypes.FLOAT if name == "scales" else dtypes.INT64
        return op.constant([content] if name == "k" else content, floats)
    if not isinstance(content, Value):
        return content
    if content.constant is None:
        raise Unlowerable(f"Opset {op.opset} needs its {name} to be constant.")
    entries = content.constant.array().ravel().tolist()
    if name in _NUMBERS:
        return float(entries[0])
    return entries[0] if name in ("axis", "k") else entries or None


def restated(node: Node, op: Builder, *replaced: Any, **changes: Any) -> list[Value]:
    """The node in the builder's opset, with these inputs and attribute changes."""
    schema = schema_for(node.op, "", op.opset)
    if schema is None or schema.onnx.deprecated:
        raise Unlowerable(f"Opset {op.opset} has no {node.op}.")
    inputs, attributes = operands(node)
    kept = {}
    for name, content in (attributes | changes).items():
        if content is None:
            continue
        if (node.op, name) in BECAME_INPUT:
            content = _as_parameter(op, node, name, content)
        if isinstance(content, str) and _VALUES_SINCE.get((name, content), 0) > op.opset:
            raise Unlowerable(f"Opset {op.opset} has no {name}={content}.")
        if name in schema.attributes or input_position(node.op, name, op.opset) is not None:
            kept[name] = content
        elif content is not None and not _is_idle(node, name, content):
            raise Unlowerable(f"In opset {op.opset}, {node.op} has no {name}.")
    count = len(node.outputs)
    while count > schema.onnx.max_output and not node.outputs[count - 1].readers:
        count -= 1
    for value, formal in zip(node.outputs, schema.outputs):
        if (
            value.dtype
            and value.readers
            and value.fact.type_name not in schema.allowed_types(formal)
        ):
            returned = dtypes.name(value.dtype)
            raise Unlowerable(f"In opset {op.opset}, {node.op} cannot return {returned}.")
    return op.make(node.op, replaced or inputs, kept, count, node).outputs

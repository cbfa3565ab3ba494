"""What a condition can see of a node: its attributes, and the facts of its inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx import helper

from onnxwright._dims import UNKNOWN
from onnxwright._ir import Graph, Node, Tensor, Value, dtypes
from onnxwright._ir.fact import OpaqueFact, OptionalFact, SequenceFact
from onnxwright._ir.graph import ABSENT
from onnxwright._ops.parameters import parameter_input
from onnxwright._ops.schemas import schema_for

CONTAINERS = {SequenceFact: "sequence", OptionalFact: "optional", OpaqueFact: "map"}
_FAMILIAR = {dtypes.FLOAT: "float32", dtypes.DOUBLE: "float64"}


class Undecided(Exception):
    """The answer is not known before the model runs."""


def element_name(dtype: int) -> str:
    return _FAMILIAR.get(dtype) or dtypes.name(dtype)


def type_of(value: Value) -> str | None:
    return element_name(value.dtype) if value.dtype else CONTAINERS.get(type(value.fact))


def _known(content: Any) -> Any:
    if content is None:
        raise Undecided
    return content


def _contents(value: Value) -> Tensor | None:
    """Runtimes that need a constant take an input's default for one."""
    return value.tensor if value.constant is None and value.is_input else value.constant


def _values(value: Value) -> tuple[Any, ...]:
    if (tensor := _contents(value)) is None:
        return tuple(_known(value.fact.items))
    return tuple(tensor.array().ravel().tolist())


def _extreme(value: Value, which: str) -> Any:
    array = _known(_contents(value)).array()
    if array.size == 0 or value.dtype == dtypes.STRING:
        raise Undecided
    return getattr(array, which)().item()


def _is_main(graph: Graph | None) -> bool:
    return graph is not None and graph.owner is None


PROPERTIES: dict[str, Callable[[Value], Any]] = {
    "present": lambda value: value is not ABSENT,
    "constant": lambda value: _contents(value) is not None and not _is_computed(value),
    "computed": lambda value: value is not ABSENT and not PROPERTIES["constant"](value),
    "foldable": lambda value: _contents(value) is not None,
    "type": lambda value: _known(type_of(value)),
    "rank": lambda value: _known(value.rank),
    "shape": lambda value: _known(value.shape),
    "static": lambda value: value.fact.static_shape is not None,
    "values": _values,
    "min": lambda value: _extreme(value, "min"),
    "max": lambda value: _extreme(value, "max"),
    "name": lambda value: value.name,
    "producer": lambda value: value.producer.kind if value.producer else "",
    "readers": lambda value: tuple(r.kind for r in value.readers if r is not r.graph.result),
    "is_input": lambda value: value.is_input and _is_main(value.graph),
    "is_output": lambda value: any(
        r is r.graph.result and _is_main(r.graph) for r in value.readers
    ),
}


def _is_computed(value: Value) -> bool:
    return value.producer is not None and value.producer.kind != "Constant"


class Operands(tuple[Value, ...]):
    """Inputs or outputs, by position or by the name in the schema. Any may be absent."""

    names: Sequence[str] = ()

    @staticmethod
    def of(values: Sequence[Value], formals: Sequence[Any] = ()) -> Operands:
        operands = Operands(values)
        operands.names = [formal.name for formal in formals]
        return operands

    def at(self, index: int) -> Value:
        return self[index] if -len(self) <= index < len(self) else ABSENT

    def named(self, name: str) -> Value:
        return self.at(self.names.index(name)) if name in self.names else ABSENT


def inputs_of(node: Node) -> Operands:
    schema = schema_for(node.op, node.domain, node.opset)
    return Operands.of(node.inputs, schema.inputs if schema else ())


def outputs_of(node: Node) -> Operands:
    schema = schema_for(node.op, node.domain, node.opset)
    given = [ABSENT if node.verbatim and not value.name else value for value in node.outputs]
    return Operands.of(given, schema.outputs if schema else ())


def attribute_of(node: Node, name: str) -> Any:
    """The attribute, the input that took its place, its default, or else an empty list."""
    if (value := parameter_input(node, name)) is not None:
        values = _values(value)
        return values[0] if value.rank == 0 or name == "k" else values
    if name in node.attributes:
        content = node.attributes[name]
        if isinstance(content, Tensor):
            return tuple(content.array().ravel().tolist())
        return element_name(content) if name in ("to", "dtype") else content
    schema = schema_for(node.op, node.domain, node.opset)
    formal = schema.attributes.get(name) if schema else None
    if formal is None or not formal.default_value.type:
        return ()
    default = helper.get_attribute_value(formal.default_value)
    if isinstance(default, list):
        return tuple(each.decode() if isinstance(each, bytes) else each for each in default)
    return default.decode() if isinstance(default, bytes) else default


def member(owner: Any, name: str) -> Any:
    if isinstance(owner, Node):
        return attribute_of(owner, name)
    if isinstance(owner, Operands):
        return owner.named(name)
    if isinstance(owner, Graph) and name in ("inputs", "outputs"):
        return Operands.of(getattr(owner, name))
    if isinstance(owner, Value) and name in PROPERTIES:
        return PROPERTIES[name](owner)
    if owner == () or owner is UNKNOWN:
        raise Undecided
    raise TypeError(f"there is no '{name}' in {owner!r}")

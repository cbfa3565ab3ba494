"""Build the graph from protos. Broken models load too, since they are to be repaired."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    ValueInfoProto,
)

from onnxwright._ir.calls import require_shallow
from onnxwright._ir.graph import ABSENT, Graph, Model, Node, Value, standard_domain
from onnxwright._ir.tensor import Payloads, Tensor


def model_from_proto(proto: ModelProto, payloads: Payloads) -> Model:
    graph = _Scope(Graph(opsets_of(proto.opset_import)), payloads).read_graph(proto.graph)
    return Model(proto, payloads, graph)


def instantiate(
    function: FunctionProto, call: Node, payloads: Payloads, opsets: dict[str, int] | None = None
) -> Graph:
    """The function's body with the call's attributes filled in and its absent inputs left out."""
    graph = Graph(opsets or call.graph.opsets | opsets_of(function.opset_import))
    defaults = {attribute.name: attribute for attribute in function.attribute_proto}
    scope = _Scope(graph, payloads, arguments=defaults | call.attributes)
    for index, name in enumerate(function.input):
        if call.input(index) is None:
            graph.inputs.append(ABSENT)
            scope.values[name] = ABSENT
        else:
            scope.add_input(ValueInfoProto(name=name))
    scope.read_nodes(function.node)
    scope.finish([ValueInfoProto(name=name) for name in function.output], ())
    return graph


def function_as_graph(function: FunctionProto, payloads: Payloads) -> Graph:
    """The function's body as it is written, attribute references included."""
    scope = _Scope(Graph(opsets_of(function.opset_import)), payloads)
    for name in function.input:
        scope.add_input(ValueInfoProto(name=name))
    scope.read_nodes(function.node)
    scope.finish([ValueInfoProto(name=name) for name in function.output], ())
    return scope.graph


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {standard_domain(entry.domain): entry.version for entry in imports}


class _Scope:
    def __init__(
        self,
        graph: Graph,
        payloads: Payloads,
        outer: _Scope | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        self.graph, self.payloads, self.outer = graph, payloads, outer
        self.arguments: Mapping[str, Any] | None = outer.arguments if outer else arguments
        self.values: dict[str, Value] = {"": ABSENT}
        self.awaited: dict[str, Value] = {}

    def read_graph(self, proto: GraphProto) -> Graph:
        graph = self.graph
        graph.proto = proto
        for declared in proto.input:
            self.add_input(declared)
        for stored in proto.initializer:
            name = stored.name
            value = self.values.get(name)
            if value is None or not value.is_input or value.tensor is not None:
                value = self.define(name)
            value.tensor = Tensor.from_proto(stored, self.payloads)
            graph.initializers[value] = None
        for sparse in proto.sparse_initializer:
            value = self.values.get(sparse.values.name)
            if value is None or not value.is_input:
                graph.sparse.append(self.define(sparse.values.name))
        self.read_nodes(proto.node)
        self.finish(list(proto.output), proto.value_info)
        return graph

    def add_input(self, declared: ValueInfoProto) -> None:
        value = self.define(declared.name)
        value.is_input, value.declared = True, declared
        self.graph.inputs.append(value)

    def define(self, name: str) -> Value:
        value = self.awaited.pop(name, None) or Value(name)
        value.graph = self.graph
        if name:
            self.values[name] = value
        return value

    def look_up(self, name: str) -> Value:
        scope: _Scope | None = self
        while scope is not None:
            if value := scope.values.get(name):
                return value
            scope = scope.outer
        return self.awaited.setdefault(name, Value(name))

    def read_nodes(self, protos: Iterable[NodeProto]) -> None:
        graph, values = self.graph, self.values
        for order, proto in enumerate(protos):
            inputs = [values.get(name) or self.look_up(name) for name in proto.input[:]]
            node = Node(proto.op_type, inputs, {}, graph, standard_domain(proto.domain))
            node.name, node.order, node.proto = proto.name, order, proto
            node.verbatim = self.arguments is None
            node.link()
            for attribute in proto.attribute[:]:
                content = self.read_attribute(attribute, node)
                if content is not None:
                    node.attributes[attribute.name] = content
            for name in proto.output[:]:
                value = self.define(name)
                value.producer = node
                node.outputs.append(value)
            graph.nodes[node] = None

    def read_attribute(self, attribute: AttributeProto, node: Node) -> Any:
        if attribute.ref_attr_name:
            if self.arguments is None:
                return attribute
            given = self.arguments.get(attribute.ref_attr_name)
            if isinstance(given, Graph):
                return self.read_subgraph(given.proto, node)
            if not isinstance(given, AttributeProto) or given.ref_attr_name:
                return given
            attribute = given
        match attribute.type:
            case AttributeProto.INT:
                return attribute.i
            case AttributeProto.INTS:
                return tuple(attribute.ints[:])
            case AttributeProto.TENSOR:
                return Tensor.from_proto(attribute.t, self.payloads)
            case AttributeProto.FLOAT:
                return attribute.f
            case AttributeProto.STRING:
                return attribute.s.decode(errors="surrogateescape")
            case AttributeProto.FLOATS if attribute.floats:
                return tuple(attribute.floats[:])
            case AttributeProto.STRINGS if attribute.strings:
                return tuple(each.decode(errors="surrogateescape") for each in attribute.strings)
            case AttributeProto.GRAPH:
                return self.read_subgraph(attribute.g, node)
            case AttributeProto.GRAPHS if attribute.graphs:
                return tuple(self.read_subgraph(each, node) for each in attribute.graphs)
        return attribute

    def read_subgraph(self, proto: GraphProto, owner: Node) -> Graph:
        inner = _Scope(Graph(self.graph.opsets, owner), self.payloads, self)
        require_shallow(inner.graph)
        owner.subgraphs = [*owner.subgraphs, inner.read_graph(proto)]
        for name, value in inner.awaited.items():
            kept = self.awaited.setdefault(name, value)
            if kept is not value:
                value.hand_readers_to(kept)
        return inner.graph

    def finish(self, outputs: list[ValueInfoProto], annotations: Iterable[ValueInfoProto]) -> None:
        self.graph.declared_outputs = outputs
        self.graph.result.set_inputs([self.look_up(declared.name) for declared in outputs])
        for declared in annotations:
            value = self.values.get(declared.name)
            if value is not None and not value.is_input and value is not ABSENT:
                value.declared = declared

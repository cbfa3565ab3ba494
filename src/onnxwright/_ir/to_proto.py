"""Turn the graph back into protos, with markers in place of large payloads."""

from __future__ import annotations

from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from onnxwright._ir.calls import require_shallow
from onnxwright._ir.graph import Graph, Model, Node, standard_domain
from onnxwright._ir.provenance import prose
from onnxwright._ir.tensor import Payloads, Tensor

_MODELLED = frozenset({"node", "initializer", "input", "output", "value_info"})


def model_to_proto(model: Model) -> ModelProto:
    proto = ModelProto()
    _copy_fields(model.proto, proto, frozenset({"graph", "functions", "opset_import"}))
    proto.ir_version = model.ir_version
    spelling = {standard_domain(entry.domain): entry.domain for entry in model.proto.opset_import}
    for domain, version in model.graph.opsets.items():
        proto.opset_import.add(domain=spelling.get(domain, domain), version=version)
    proto.functions.extend(model.functions.values())
    write_graph(model.graph, proto.graph, model.payloads)
    return proto


def _copy_fields(source: Any, target: Any, skipped: frozenset[str]) -> None:
    for field, content in source.ListFields():
        if field.name in skipped:
            continue
        if isinstance(content, bytes) and field.type == field.TYPE_STRING:
            content = prose(content)
        if isinstance(content, str | bytes | int | float):
            setattr(target, field.name, content)
        else:
            getattr(target, field.name).MergeFrom(content)


def write_graph(graph: Graph, proto: GraphProto, payloads: Payloads) -> None:
    require_shallow(graph)  # Inlining functions can deepen it.
    _copy_fields(graph.proto, proto, _MODELLED)
    for node in graph.nodes:
        write_node(node, proto.node.add(), payloads)
    for value in graph.initializers:
        assert value.tensor is not None
        stored = proto.initializer.add()
        value.tensor.write_to(stored, payloads)
        stored.name = value.name
    for value in graph.inputs:
        _declare(proto.input.add(), value.declared, value.name)
    for declared, value in zip(graph.declared_outputs, graph.outputs):
        _declare(proto.output.add(), declared, value.name)
    for value in graph.values():
        if value.declared is not None and value.name and not value.is_input:
            _declare(proto.value_info.add(), value.declared, value.name)


def _declare(proto: ValueInfoProto, declared: ValueInfoProto | None, name: str) -> None:
    if declared is not None:
        proto.CopyFrom(declared)
    proto.name = name


def write_node(node: Node, proto: NodeProto, payloads: Payloads) -> None:
    if node.proto is not None and not node.subgraphs:
        proto.CopyFrom(node.proto)
        del proto.input[:], proto.output[:]
    elif node.proto is not None:
        _copy_fields(node.proto, proto, frozenset({"input", "output", "attribute"}))
    if proto.op_type != node.op:
        proto.op_type = node.op
    if node.domain:
        proto.domain = node.domain
    if node.name or proto.name:
        proto.name = node.name
    proto.input.extend([value.name for value in node.inputs])
    proto.output.extend([value.name for value in node.outputs])
    if node.subgraphs or not node.verbatim:
        del proto.attribute[:]
        for name, content in node.attributes.items():
            _write_attribute(proto.attribute.add(), name, content, payloads)


def _write_attribute(proto: AttributeProto, name: str, content: Any, payloads: Payloads) -> None:
    match content:
        case int():
            proto.type, proto.i = AttributeProto.INT, content
        case float():
            proto.type, proto.f = AttributeProto.FLOAT, content
        case str():
            proto.type, proto.s = AttributeProto.STRING, content.encode(errors="surrogateescape")
        case Tensor():
            proto.type = AttributeProto.TENSOR
            content.write_to(proto.t, payloads)
        case Graph():
            proto.type = AttributeProto.GRAPH
            write_graph(content, proto.g, payloads)
        case AttributeProto():
            proto.CopyFrom(content)
        case (float(), *_):
            proto.type = AttributeProto.FLOATS
            proto.floats.extend(content)
        case (str(), *_):
            proto.type = AttributeProto.STRINGS
            proto.strings.extend(each.encode(errors="surrogateescape") for each in content)
        case (Graph(), *_):
            proto.type = AttributeProto.GRAPHS
            for graph in content:
                write_graph(graph, proto.graphs.add(), payloads)
        case _:
            proto.type = AttributeProto.INTS
            proto.ints.extend(content)
    proto.name = name

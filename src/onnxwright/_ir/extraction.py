"""Cut a part out of a model's main graph."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import GraphProto, ModelProto, ValueInfoProto

from onnxwright._errors import UsageError
from onnxwright._ir.calls import function_key, nodes_within
from onnxwright._ir.graph import ABSENT, Graph, Model, Node, Value
from onnxwright._ir.to_proto import model_to_proto
from onnxwright._ir.types import write_type


def extracted(model: Model, inputs: Sequence[Value], outputs: Sequence[Value]) -> ModelProto:
    """What computes `outputs` from `inputs`, for a model whose facts were inferred.

    Its inputs are all of `inputs`, even those that were weights or are not read, and then the
    model's own that are still needed. Large tensors stay markers of `model.payloads`.
    """
    whole, cut = model.graph, dict.fromkeys(inputs)
    for value in (*inputs, *outputs):
        if value.graph is not whole:
            raise UsageError(f"'{value.name}' is not a value of the main graph.")
    nodes, sources = _needed(outputs, cut)

    # The part borrows the model's nodes and values, and links nothing to them.
    part = Graph(whole.opsets)
    part.nodes = {node: None for node in whole.nodes if node in nodes}
    declared = dict(zip(whole.outputs, whole.declared_outputs))
    part.inputs = [_as_input(value, declared.get(value, value.declared)) for value in cut]
    part.inputs += [value for value in whole.inputs if value in sources]
    part.initializers = {value: None for value in whole.initializers if value in sources}
    part.result.inputs = list(dict.fromkeys(outputs))
    part.declared_outputs = [_declaration(v, declared.get(v, v.declared)) for v in part.outputs]
    part.proto = _shell(whole.proto, part, {value.name for value in sources})

    piece = Model(model.proto, model.payloads, part)
    piece.ir_version, piece.functions = model.ir_version, {}
    proto = model_to_proto(piece)
    proto.ClearField("training_info")
    _add_called_functions(proto, model)
    _yield_names_to_inputs(proto.graph, whole)
    return proto


def _needed(outputs: Sequence[Value], cut: dict[Value, None]) -> tuple[set[Node], set[Value]]:
    """The nodes behind the outputs, and the inputs and weights that they read."""
    nodes, sources, pending = set[Node](), set[Value](), list(outputs)
    while pending:
        value = pending.pop()
        if value in cut or value is ABSENT:
            continue
        if value.producer is None:
            sources.add(value)
        elif value.producer not in nodes:
            nodes.add(value.producer)
            pending += value.producer.dependencies()
    return nodes, sources


def _declaration(value: Value, declared: ValueInfoProto | None) -> ValueInfoProto:
    result = ValueInfoProto()
    if declared is not None:
        result.CopyFrom(declared)
    write_type(value.fact, result.type)
    return result


def _as_input(value: Value, declared: ValueInfoProto | None) -> Value:
    stand_in = Value(value.name)
    stand_in.is_input, stand_in.declared = True, _declaration(value, declared)
    if not stand_in.declared.type.WhichOneof("value"):
        raise UsageError(f"The type of '{value.name}' is unknown, so it cannot be an input.")
    return stand_in


def _shell(whole: GraphProto, part: Graph, sources: set[str]) -> GraphProto:
    """What a graph holds beside its nodes, dense weights and declarations."""
    names = sources | {value.name for value in part.values()}
    return GraphProto(
        name=whole.name or "graph",
        sparse_initializer=[s for s in whole.sparse_initializer if s.values.name in sources],
        quantization_annotation=[
            each
            for each in whole.quantization_annotation
            if names >= {each.tensor_name, *(p.value for p in each.quant_parameter_tensor_names)}
        ],
    )


def _add_called_functions(proto: ModelProto, model: Model) -> None:
    idle = dict(model.functions)
    bodies = [proto.graph.node]
    while idle and bodies:
        for node in nodes_within(bodies.pop()):
            if function := idle.pop(function_key(node), None):
                bodies += [function.node, *(each.g.node for each in function.attribute_proto)]
    proto.functions.extend(each for key, each in model.functions.items() if key not in idle)


def _yield_names_to_inputs(graph: GraphProto, whole: Graph) -> None:
    """A node that is needed for one output may also compute a value that is now an input."""
    inputs = {each.name for each in graph.input}
    taken: set[str] = set()
    for node in graph.node:
        for index, name in enumerate(node.output):
            if name in inputs:
                taken = taken or {value.name for each in whole.graphs() for value in each.values()}
                while name in taken:
                    name += "_unused"
                taken.add(name)
                node.output[index] = name
    declared = inputs | {each.name for each in graph.output}
    for index in reversed(range(len(graph.value_info))):
        if graph.value_info[index].name in declared:
            del graph.value_info[index]

"""What a target has against a model."""

from __future__ import annotations

from collections.abc import Iterator

from onnxwright._ir import Graph, Model, Node
from onnxwright._ops import Fault, Inference
from onnxwright._targets import Target
from onnxwright._targets.subject import type_of


def model_faults(model: Model, target: Target) -> Iterator[Fault]:
    """Those that belong to no node. The model's values need their facts."""
    name, opsets, graph = target.name, target.opsets, model.graph
    if (opset := graph.opsets.get("", opsets[0])) not in opsets:
        supported = f"{name} supports {opsets[0]} to {opsets[-1]}"
        yield Fault("target-opset", f"Its opset is {opset}, but {supported}.")
    if target.ir_version and model.ir_version > target.ir_version:
        message = f"Its IR version is {model.ir_version}, but {name} reads {target.ir_version}"
        yield Fault("target-ir-version", f"{message} at most.")
    if not target.functions and model.functions and any(map(model.called, graph.all_nodes())):
        yield Fault("target-functions", f"It calls local functions, which {name} does not read.")
    for side, values in (("Input", model.required_inputs), ("Output", graph.outputs)):
        for value in values:
            if not target.has_type(value):
                message = (
                    f"{side} '{value.name}' has the type {type_of(value)}, which {name} lacks."
                )
                yield Fault("target-type", message)
    for value in () if target.constant_outputs else graph.outputs:
        if value.constant is not None:
            message = f"Output '{value.name}' is a constant, which {name} cannot return."
            yield Fault("target-refuses", message)


def node_faults(inference: Inference, target: Target) -> Iterator[Fault]:
    for node, calls in _imported(inference, inference.model.graph, ()):
        objections = target.objections(node)
        for message, silent in objections:
            yield Fault("target-miscomputes" if silent else "target-refuses", message, node, calls)
        for message in () if objections else target.doubts(node):
            yield Fault("target-doubt", message, node, calls, is_violation=False)


def _imported(
    inference: Inference, graph: Graph, calls: tuple[Node, ...]
) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    """Each node that a runtime would read, with the function calls that lead to it."""
    for node in graph.nodes:
        if node in inference.bodies:
            yield from _imported(inference, inference.bodies[node], (*calls, node))
        elif not inference.model.called(node):
            yield node, calls
        for subgraph in node.subgraphs:
            yield from _imported(inference, subgraph, calls)

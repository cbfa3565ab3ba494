"""Compute ahead of time what does not depend on the inputs."""

from __future__ import annotations

import math

import numpy as np
from onnx import ModelProto, ValueInfoProto

from onnxwright._io import materialize
from onnxwright._ir import Fact, Node, Tensor, Value, dtypes
from onnxwright._ir.graph import ABSENT, RETURN
from onnxwright._ir.to_proto import write_node
from onnxwright._ops import Trait, has_trait
from onnxwright._ops.effects import is_pure
from onnxwright._ops.schemas import schema_for
from onnxwright._rewrite import ANY, Builder, Editor, Patch, RuleSet
from onnxwright._runtime import open_session

rule = RULES = RuleSet()

_MOST_RUNTIME_ELEMENTS = 1 << 22
_MOST_WEIGHT_ELEMENTS = 1 << 24
"""More may be read of a stored weight, such as one under weight normalization."""
_MOST_TRIPS = 1000


@rule("Constant")
def lift_constants(node: Node, op: Builder) -> Patch:
    """A Constant node becomes an initializer."""
    value = node.output
    if value.constant is None:
        return None

    def lift(editor: Editor) -> None:
        value.producer, value.tensor, node.outputs = None, value.constant, []
        editor.remove(node)
        editor.intern(value)

    return lift


@rule(ANY)
def fold_constants(node: Node, op: Builder) -> Patch:
    """A result that is known ahead of time becomes a constant, unless the file would grow."""
    if not _is_known(node) or node.op == "Constant" or _dequantizes(node):
        return None
    nodes = [node]
    source = node.inputs[0] if node.op in ("Slice", "Gather") else ABSENT
    # Parts of one weight pay for themselves only together.
    if source.tensor and all(each.op == node.op and _is_known(each) for each in source.readers):
        parts = [reader.output.constant for reader in source.readers]
        if sum(part.nbytes for part in parts if part) <= source.tensor.nbytes:
            nodes = list(source.readers)
    used = [value for each in nodes for value in each.outputs if value.readers]
    return {value: op.constant(value.constant) for value in used}


def _is_known(node: Node) -> bool:
    for value in node.outputs:
        if value.fact.tensor is None and value.readers:
            return False
    return bool(node.outputs)


def _dequantizes(node: Node) -> bool:
    """Whether the node, or one that it follows, widens a weight of 8 bits or fewer."""
    for _ in range(8):
        source = node.inputs[0] if node.inputs else ABSENT
        if source.constant is None or source.constant.size <= 1:
            return False
        if node.op in ("Cast", "CastLike") and source.dtype != dtypes.BOOL:
            widens = dtypes.bits(source.dtype) <= 8 < dtypes.bits(node.output.dtype)
            if widens and any(reader.op != RETURN for reader in node.output.readers):
                return True
        producers = [value.producer for value in node.inputs if value.producer]
        if not producers:
            return False
        node = producers[0]
    return False


class _Tried(set[Node]):
    """Nodes that onnxruntime has been asked about."""


@rule(ANY)
def fold_on_runtime(node: Node, op: Builder) -> Patch:
    """onnxruntime computes any other deterministic operator whose inputs are all constant."""
    for value in node.inputs:
        if value.fact.tensor is None and value is not ABSENT:
            return None
    sources = [value for value in node.dependencies() if value is not ABSENT]
    if (
        _is_known(node)
        or has_trait(node, Trait.UNFOLDABLE)
        or node in op.state(_Tried)
        or _dequantizes(node)
    ):
        return None
    op.state(_Tried).add(node)
    if not is_pure(node, op.editor.model) or not _is_bounded(node, sources):
        return None
    try:
        session = open_session(_alone(node, sources, op).SerializeToString())
        arrays = session.run(None, {})
    except Exception:  # It has no kernel for this, or rejects the values; the node stays.
        return None
    used = [value for value in node.outputs if value.readers]
    results = [Tensor.of(array) for array in arrays if isinstance(array, np.ndarray)]
    if [result.dtype for result in results] != [value.dtype for value in used]:
        return None
    # The facts let later nodes fold even if this result is too large to keep.
    for value, result in zip(used, results):
        op.editor.improve(value, Fact.constant(result))
    return {value: op.constant(result) for value, result in zip(used, results)}


def _is_bounded(node: Node, sources: list[Value]) -> bool:
    """Whether evaluating the node takes little time and memory."""
    for value in sources:
        most = _MOST_RUNTIME_ELEMENTS if value.producer else _MOST_WEIGHT_ELEMENTS
        if value.constant is None or value.constant.size > most:
            return False
    inner = [each for graph in node.subgraphs for each in graph.all_nodes()]
    if any(each.op == "Loop" or has_trait(each, Trait.UNFOLDABLE) for each in inner):
        return False
    if node.op == "Loop":
        limit = node.inputs[0].fact.items
        if not (limit and isinstance(limit[0], int) and limit[0] <= _MOST_TRIPS):
            return False
    shapes = [value.fact.static_shape for each in (node, *inner) for value in each.outputs]
    if None in shapes and any(has_trait(each, Trait.SIZED_BY_VALUES) for each in (node, *inner)):
        return False
    tensors_only = all(value.dtype for value in node.outputs if value.readers)
    return tensors_only and all(math.prod(s or ()) <= _MOST_RUNTIME_ELEMENTS for s in shapes)


def _alone(node: Node, sources: list[Value], op: Builder) -> ModelProto:
    """A model of just this node and its constants."""
    payloads = op.editor.model.payloads
    model = ModelProto(ir_version=min(op.editor.model.ir_version, 10))
    # The model's opset may be newer than onnxruntime's, though this operator is not.
    schema = None if node.subgraphs else schema_for(node.op, "", node.opset)
    model.opset_import.add(version=max(schema.since, 7) if schema else op.opset)
    graphs = [graph for subgraph in node.subgraphs for graph in subgraph.graphs()]
    for value in (*sources, *node.outputs, *(v for graph in graphs for v in graph.values())):
        if not value.name and (value.readers or value.producer is node):
            value.name = op.editor.names.fresh("value")
    write_node(node, model.graph.node.add(), payloads)
    for value in dict.fromkeys(sources):
        assert value.constant is not None
        value.constant.write_to(stored := model.graph.initializer.add(), payloads)
        stored.name = value.name
    model.graph.output.extend(ValueInfoProto(name=v.name) for v in node.outputs if v.readers)
    return materialize(model, payloads)

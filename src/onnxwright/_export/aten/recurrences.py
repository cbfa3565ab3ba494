"""Recurrent layers and their cells."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from onnx import ValueInfoProto

from onnxwright._dims import UNKNOWN
from onnxwright._export.context import Context, aten
from onnxwright._export.tensors import Untranslatable
from onnxwright._ir import Fact, Graph, Node, Value
from onnxwright._ir.types import write_type

_GATES = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2], "rnn_tanh": [0], "rnn_relu": [0]}
"""PyTorch's gates in ONNX's order."""

_OPERATORS = {"lstm": "LSTM", "gru": "GRU", "rnn_tanh": "RNN", "rnn_relu": "RNN"}


def _linear(g: Context, x: Value, weight: Value, bias: Value | None = None) -> Value:
    y = g.MatMul(x, g.Transpose(weight, perm=[1, 0]))
    return g.Add(y, bias) if bias else y


def _parts(g: Context, x: Value, count: int, axis: int) -> list[Value]:
    if count == 1:
        return [x]
    return g.make("Split", [x], {"axis": axis, "num_outputs": count}, outputs=count).outputs


def _lstm_step(g: Context, gates: Value, memory: Value) -> list[Value]:
    admit, keep, candidate, reveal = _parts(g, gates, 4, -1)
    memory = g.Add(g.Mul(g.Sigmoid(keep), memory), g.Mul(g.Sigmoid(admit), g.Tanh(candidate)))
    return [g.Mul(g.Sigmoid(reveal), g.Tanh(memory)), memory]


def cell(kind: str, g: Context, x: Value, state: Any, *weights: Value | None) -> Any:
    x, hidden, *memory = g.promote(x, *(state if kind == "lstm" else [state]))
    w, r, w_bias, r_bias = (each and g.tensor(each) for each in (*weights, None, None)[:4])
    assert w and r
    fresh, past = _linear(g, x, w, w_bias), _linear(g, hidden, r, r_bias)
    if kind == "lstm":
        return _lstm_step(g, g.Add(fresh, past), *memory)
    if kind != "gru":
        return (g.Tanh if kind == "rnn_tanh" else g.Relu)(g.Add(fresh, past))
    *gates, (news, olds) = zip(_parts(g, fresh, 3, -1), _parts(g, past, 3, -1))
    reset, update = (g.Sigmoid(g.Add(*pair)) for pair in gates)
    candidate = g.Tanh(g.Add(news, g.Mul(reset, olds)))
    return g.Add(candidate, g.Mul(update, g.Sub(hidden, candidate)))


def _whole_layer(
    g: Context, kind: str, x: Value, states: list[Value], directions: list[list[Value]]
) -> list[Value]:
    hidden = g.size(directions[0][1], 1)
    if not isinstance(hidden, int):
        raise Untranslatable("ONNX needs a constant hidden size.")
    rows = [gate * hidden + row for gate in _GATES[kind] for row in range(hidden)]
    w, r, *biases = (
        g.Gather(g.Concat(*(g.Unsqueeze(each, axes=[0]) for each in pair), axis=0), rows, axis=1)
        for pair in zip(*directions)
    )
    attributes = {
        "hidden_size": hidden,
        "direction": "bidirectional" if directions[1:] else None,
        "linear_before_reset": 1 if kind == "gru" else None,
        "activations": ["Relu"] * len(directions) if kind == "rnn_relu" else None,
    }
    inputs = [x, w, r, g.Concat(*biases, axis=1) if biases else None, None, *states]
    y, *finals = g.make(_OPERATORS[kind], inputs, attributes, outputs=1 + len(states)).outputs
    if not directions[1:]:
        return [g.Squeeze(y, axes=[1]), *finals]
    return [g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, 2 * hidden]), *finals]


def _declared(g: Context, fact: Fact) -> ValueInfoProto:
    declared = ValueInfoProto(name=g.editor.names.fresh("state"))
    write_type(fact.without_contents().map_dims(lambda _: UNKNOWN), declared.type)
    return declared


def _projected_direction(
    g: Context, x: Value, states: Sequence[Value], weights: list[Value], backward: int
) -> list[Value]:
    """ONNX's LSTM has no projection, so a Scan takes the steps."""
    w, r, *biases, projection = weights
    gates = _linear(g, x, w, g.Add(*biases) if biases else None)
    r, projection = (g.Transpose(each, perm=[1, 0]) for each in (r, projection))
    scan = Node("Scan", [*states, gates], {}, g.graph)
    body = Graph(g.graph.opsets, scan)
    body.proto.name = "step"
    g.editor.scopes[body] = g.scope.branch()
    for source in scan.inputs:
        fact = Fact(source.dtype, (source.shape or ())[-2:])
        declared = _declared(g, fact)
        value = Value(declared.name, body)
        value.is_input, value.declared, value.fact = True, declared, fact
        body.inputs.append(value)
    inner, (hidden, memory, fresh) = Context(g.editor, body.result), body.inputs
    hidden, memory = _lstm_step(inner, inner.Add(fresh, inner.MatMul(hidden, r)), memory)
    hidden = inner.MatMul(hidden, projection)
    body.result.set_inputs([hidden, memory, inner.Identity(hidden)])
    body.declared_outputs += [_declared(g, value.fact) for value in body.outputs]
    for order, node in enumerate(inner.nodes):
        node.order = order
        body.add(node)
    scan.subgraphs = [body]
    scan.attributes = {
        "body": body,
        "num_scan_inputs": 1,
        "scan_input_directions": (backward,),
        "scan_output_directions": (backward,),
    }
    *finals, y = (scan.add_output() for _ in body.outputs)
    g.faults += inner.faults + g.editor.infer_quietly(scan)
    g.nodes.append(scan)
    return [y, *(g.Unsqueeze(each, axes=[0]) for each in finals)]


def _projected_layer(
    g: Context, x: Value, states: list[Value], directions: list[list[Value]]
) -> list[Value]:
    results = [
        _projected_direction(g, x, [g.Gather(state, side) for state in states], weights, side)
        for side, weights in enumerate(directions)
    ]
    return [g.Concat(*parts, axis=axis) for parts, axis in zip(zip(*results), (2, 0, 0))]


@aten("onnxwright::recurrent")
def recurrent(
    g: Context,
    kind: str,
    x: Value,
    states: Sequence[Value],
    weights: Sequence[Value],
    biased: bool,
    layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    x, sides, finals = g.tensor(x), 1 + bidirectional, []
    x = g.Transpose(x, perm=[1, 0, 2]) if batch_first else x
    count = len(weights) // (layers * sides)
    groups = [g.promote(*weights[at : at + count]) for at in range(0, len(weights), count)]
    for at in range(0, layers * sides, sides):
        initial = [g.Slice(state, [at], [at + sides], [0]) for state in g.promote(*states)]
        if count > 2 + 2 * biased:
            x, *final = _projected_layer(g, x, initial, groups[at : at + sides])
        else:
            x, *final = _whole_layer(g, kind, x, initial, groups[at : at + sides])
        finals.append(final)
    y = g.Transpose(x, perm=[1, 0, 2]) if batch_first else x
    return [y, *(g.Concat(*parts, axis=0) for parts in zip(*finals))]


def layer(
    kind: str,
    g: Context,
    x: Value,
    state: Any,
    weights: Sequence[Value],
    biased: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    if dropout and training and layers > 1:
        raise Untranslatable("It drops values at random. Call eval() on the module.")
    states = state if kind == "lstm" else [state]
    return recurrent(g, kind, x, states, weights, biased, layers, bidirectional, batch_first)


for _kind in _GATES:
    aten(f"{_kind}.input")(partial(layer, _kind))
    aten(f"{_kind}_cell")(partial(cell, _kind))

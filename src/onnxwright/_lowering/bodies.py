"""The last resort: the function body that the standard gives an operator."""

from __future__ import annotations

from onnxwright._ir import Graph, Node, Value
from onnxwright._ir.graph import ABSENT
from onnxwright._lowering.goal import Goal, Lowerings, Unlowerable
from onnxwright._ops.fallback import function_body
from onnxwright._rewrite import ANY, Builder, Patch

lowering = LOWERINGS = Lowerings()

_MOST_STEPS = 256


@lowering(ANY)
def expand_function_body(node: Node, op: Builder, goal: Goal) -> Patch:
    body = function_body(node, [value.fact for value in node.inputs])
    if body is None:
        return None
    op.opset = body.opsets[""]
    return _replay(body, op, {ABSENT: ABSENT} | dict(zip(body.inputs, node.inputs)))


def _replay(graph: Graph, op: Builder, values: dict[Value, Value]) -> list[Value]:
    values |= {value: op.constant(value.tensor) for value in graph.initializers}
    for node in graph.nodes:
        inputs = [values[value] for value in node.inputs]
        if node.op == "If" and (condition := inputs[0].constant):
            taken = "then_branch" if condition.array().item() else "else_branch"
            outputs = _replay(node.attributes[taken], op, values)
        elif node.op == "Scan" and node.attributes.keys() == {"body", "num_scan_inputs"}:
            outputs = _unrolled(node, inputs, op, values)
        elif node.subgraphs:
            raise Unlowerable("Its standard expansion needs control flow.")
        else:
            outputs = op.make(node.op, inputs, node.attributes, len(node.outputs)).outputs
            if node.op == "Constant" and outputs[0].constant:
                outputs = [op.constant(outputs[0].constant)]
        values |= zip(node.outputs, outputs)
    return [values.get(value, ABSENT) for value in graph.outputs]


def _unrolled(
    scan: Node, inputs: list[Value], op: Builder, values: dict[Value, Value]
) -> list[Value]:
    body, count = scan.attributes["body"], len(inputs) - scan.attributes["num_scan_inputs"]
    states, sequences, rows = inputs[:count], inputs[count:], []
    steps = (sequences[0].shape or [None])[0]
    if not isinstance(steps, int) or not 0 < steps <= _MOST_STEPS:
        raise Unlowerable(f"Its expansion needs a fixed length of 1 to {_MOST_STEPS} steps.")
    for step in range(steps):
        elements = [op.Gather(x, step) for x in sequences]
        results = _replay(body, op, values | dict(zip(body.inputs, states + elements)))
        states = results[:count]
        rows.append([op.Unsqueeze(y, axes=[0]) for y in results[count:]])
    return states + [op.Concat(*column, axis=0) for column in zip(*rows)]

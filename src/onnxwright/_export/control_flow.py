"""Translate calls that hold graphs of their own: `cond`, `while_loop` and mode switches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from onnx import ValueInfoProto
from torch import fx

from onnxwright._dims import UNKNOWN
from onnxwright._export.context import Context, Symbolic
from onnxwright._export.tensors import Untranslatable
from onnxwright._ir import Fact, Graph, Node, Value, dtypes
from onnxwright._ir.graph import ABSENT
from onnxwright._ir.types import write_type

if TYPE_CHECKING:
    from onnxwright._export.translator import Translator


def region(
    translator: Translator, name: str, args: Sequence[Any], site: fx.Node | None
) -> list[Any]:
    if name in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
        at = next(i for i, each in enumerate(args) if isinstance(each, fx.GraphModule))
        return translator.run(args[at], args[at + 1 :], site)
    if name == "while_loop":
        return _loop(translator, *args, site=site)
    if name != "cond":
        raise Untranslatable("This kind of control flow has no translation to ONNX.")
    condition, *modules, operands = args
    if isinstance(condition, bool):
        return translator.run(modules[not condition], operands, site)
    g = translator.g
    node = Node("If", [g.tensor(condition, dtypes.BOOL)], {}, g.graph)
    node.subgraphs = [_branch(translator, node, module, operands, site) for module in modules]
    node.attributes = dict(zip(("then_branch", "else_branch"), node.subgraphs))
    results = [node.add_output() for _ in node.subgraphs[0].outputs]
    g.faults += translator.editor.infer_quietly(node)
    g.nodes.append(node)
    return results


def _branch(
    translator: Translator,
    owner: Node,
    module: fx.GraphModule,
    operands: Sequence[Any],
    site: fx.Node | None,
) -> Graph:
    outer, graph = translator.g, Graph(translator.g.graph.opsets, owner)
    graph.proto.name = "branch"
    translator.editor.scopes[graph] = outer.scope.branch()
    translator.g = Context(translator.editor, graph.result)
    try:
        results = [translator.as_value(each) for each in translator.run(module, operands, site)]
        translator.close([translator.editor.names.fresh("result") for _ in results], results)
    finally:
        translator.g = outer
    return graph


def _loop(
    translator: Translator,
    test: fx.GraphModule,
    step: fx.GraphModule,
    carried: Sequence[Any],
    fixed: Sequence[Any],
    *,
    site: fx.Node | None,
) -> list[Any]:
    def goes_on(state: Sequence[Value]) -> Value:
        [answer] = translator.run(test, operands(state), site)
        return translator.g.reshape(translator.g.tensor(answer, dtypes.BOOL), [])

    def operands(state: Sequence[Value]) -> list[Any]:
        pairs = zip(state, carried)
        return [
            *(v if isinstance(c, Value) else Symbolic(translator.g, v) for v, c in pairs),
            *fixed,
        ]

    outer, first = translator.g, [translator.as_value(each) for each in carried]
    node = Node("Loop", [ABSENT, goes_on(first), *first], {}, outer.graph)
    body = Graph(outer.graph.opsets, node)
    body.proto.name = "body"
    node.subgraphs, node.attributes = [body], {"body": body}
    translator.editor.scopes[body] = outer.scope.branch()
    # PyTorch requires that what is carried keeps its shape.
    facts = [value.fact.without_contents() for value in first]
    for fact in (Fact(dtypes.INT64, ()), Fact(dtypes.BOOL, ()), *facts):
        body.inputs.append(value := Value(translator.editor.names.fresh("carried"), body))
        value.fact, value.is_input, value.declared = fact, True, ValueInfoProto(name=value.name)
        write_type(fact.map_dims(lambda _: UNKNOWN), value.declared.type)
    translator.g = Context(translator.editor, body.result)
    try:
        state = [
            translator.as_value(each)
            for each in translator.run(step, operands(body.inputs[2:]), site)
        ]
        results = [goes_on(state), *state]
        translator.close([translator.editor.names.fresh("result") for _ in results], results)
    finally:
        translator.g = outer
    for fact in facts:
        node.add_output().fact = fact
    outer.nodes.append(node)
    return list(node.outputs)

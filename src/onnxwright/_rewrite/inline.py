"""Replace calls of local functions by their bodies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import FunctionProto, NodeProto

from onnxwright._ir import Graph, Model, Node
from onnxwright._ir.calls import function_key, nodes_within
from onnxwright._ir.from_proto import instantiate, opsets_of
from onnxwright._ir.graph import definition_key, standard_domain
from onnxwright._ops.schemas import schema_for
from onnxwright._rewrite.editor import Editor
from onnxwright._rewrite.names import Names


def inline_functions(model: Model) -> int:
    """Inline every call whose operators mean the same in the model's opsets. Count them."""
    if not model.functions:
        return 0
    inliner = _Inliner(model)
    inliner.expand(model.graph)
    drop_unused_functions(model)
    return inliner.count


def drop_unused_functions(model: Model) -> None:
    pending = [function for node in model.graph.all_nodes() if (function := model.called(node))]
    used, domains = set(), {node.domain for node in model.graph.all_nodes()}
    while pending:
        function = pending.pop()
        if (key := definition_key(function)) not in used:
            used.add(key)
            for node in nodes_within(function.node):
                domains.add(standard_domain(node.domain))
                if callee := model.functions.get(function_key(node)):
                    pending.append(callee)
    for key in model.functions.keys() - used:
        del model.functions[key]
        if key[0] and key[0] not in domains:
            model.graph.opsets.pop(key[0], None)


class _Inliner:
    def __init__(self, model: Model) -> None:
        self.model, self.count = model, 0
        self.names, self.node_names = Names.of_values(model.graph), Names.of_nodes(model.graph)
        self.fits: dict[int, bool] = {}

    def expand(self, graph: Graph) -> None:
        graph.nodes = dict.fromkeys(self._expanded(list(graph.nodes), graph))
        for order, node in enumerate(graph.nodes):
            node.order = order

    def _expanded(self, nodes: Iterable[Node], graph: Graph) -> Iterator[Node]:
        for node in nodes:
            function = self.model.called(node)
            if function is not None and self._fits(function):
                yield from self._expanded(self._inline(node, function, graph), graph)
            else:
                for inner in node.subgraphs:
                    self.expand(inner)
                yield node

    def _fits(self, function: FunctionProto) -> bool:
        if id(function) not in self.fits:
            own, outer = opsets_of(function.opset_import), self.model.graph.opsets
            for domain, version in own.items():
                outer.setdefault(domain, version)
            self.fits[id(function)] = all(
                self._same_meaning(node, own, outer) for node in nodes_within(function.node)
            )
        return self.fits[id(function)]

    def _same_meaning(self, node: NodeProto, own: dict[str, int], outer: dict[str, int]) -> bool:
        domain = standard_domain(node.domain)
        if own.get(domain, outer.get(domain)) == outer.get(domain):
            return True
        first, second = (schema_for(node.op_type, domain, each[domain]) for each in (own, outer))
        if first is None or second is None:
            return function_key(node) in self.model.functions
        return first.since == second.since or node.op_type == "Constant"

    def _inline(self, call: Node, function: FunctionProto, graph: Graph) -> list[Node]:
        self.count += 1
        body = instantiate(function, call, self.model.payloads, graph.opsets)
        for inner in reversed(list(body.graphs())):
            inner.sort()
            for value in inner.values():
                if value.name:
                    Editor.rename(value, self.names.fresh(value.name))
        for formal, actual in zip(body.inputs, call.inputs):
            formal.hand_readers_to(actual)
        nodes = list(body.nodes)
        for node in nodes:
            if node.name or call.name:
                node.name = self.node_names.fresh(f"{call.label}/{node.name or node.op}")
        call.set_inputs([])
        for graph_attribute in call.subgraphs:
            for inner in graph_attribute.graphs():
                for node in (*inner.nodes, inner.result):
                    node.set_inputs([])
        results = body.outputs
        body.result.set_inputs([])
        for node in nodes:
            graph.add(node)
        for outer, result in zip(call.outputs, results):
            outer.hand_readers_to(result)
            # The caller's name for a result survives on the node that computes it.
            if outer.name and result.producer in body.nodes:
                result.name, result.declared = outer.name, outer.declared
        return nodes

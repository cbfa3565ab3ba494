"""Which of the user's nodes each node of a rewritten graph stands for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from onnxwright._analysis.formulas import Formula, Formulas
from onnxwright._io import Document
from onnxwright._ir import Graph, Node, Value
from onnxwright._ir.provenance import module_path
from onnxwright._ops import Inference, Scope, Trait, has_trait
from onnxwright._ops.costs import COST, NoFormula, Shapes
from onnxwright._rewrite.inline import inline_functions

_Named = TypeVar("_Named")
_Host = TypeVar("_Host")
_Groups: TypeAlias = dict[Node, list[Node]]


@dataclass(frozen=True, eq=False)
class SourceNode:
    label: str
    operator: str
    outer: str | None
    """The node of the main graph in whose subgraph or function it lies."""
    module: str | None
    multiply_adds: Formula | None
    """None if it has many, and their number is not known."""


class Lineage:
    """`model` is the document's, with its functions inlined. Its owner may rename what is in it."""

    def __init__(self, document: Document) -> None:
        self.model = model = document.model()
        own = set(model.graph.nodes)
        calls = {node.label: module_path(node) for node in own if model.called(node)}
        for node in filter(model.called, model.graph.all_nodes()):
            node.name = node.label  # The names of a body's nodes will start with it.
        inline_functions(model)
        for graph in reversed(list(model.graph.graphs())):
            graph.sort()
        inference = Inference(model, trust_names=True).run()
        scopes, self._formulas = inference.scopes(), Formulas(inference)
        is_ours = model.proto.producer_name == "onnxwright"
        self.sources: dict[Node, SourceNode] = {}
        for node in model.graph.all_nodes():
            top = [node, *_owners(node.graph)][-1]
            call = None if top in own else next(filter(calls.__contains__, _heads(top.name)), None)
            self.sources[node] = SourceNode(
                node.label,
                node.op,
                call or (None if top is node else top.label),
                module_path(node) or (calls[call] if call else _scope(node) if is_ours else None),
                self._multiply_adds(node, scopes.get(node.graph)),
            )

    def _multiply_adds(self, node: Node, scope: Scope | None) -> Formula | None:
        if node.kind not in COST:
            return None if has_trait(node, Trait.COSTLY) else 0
        if scope is None or any(owner.kind != "If" for owner in _owners(node.graph)):
            return None
        try:
            return self._formulas.of(COST[node.kind](Shapes(node, scope.current)))
        except (NoFormula, IndexError, KeyError, TypeError, ValueError):  # It may be faulty.
            return None

    def groups(
        self,
        rewritten: Graph,
        named: Callable[[Node], list[Node]] | None = None,
        layout_changes: Collection[str] = (),
    ) -> dict[Node, list[SourceNode]]:
        """A rewritten node stands for those whose name or results it has, and what it absorbed.

        `named` reads names that the rewriter has changed. `layout_changes` are the operators that
        it puts around its kernels, and that count as part of them.
        """
        nodes = _Index((node.name, node.graph, node) for node in self.sources)
        values = _Index((v.name, node.graph, v) for node in self.sources for v in node.outputs)
        groups: _Groups = {}
        survivors: dict[Value, Node] = {}
        for node in rewritten.all_nodes():
            claimed = named(node) if named else nodes.find(node.name, node.graph)
            kept = [old for new in node.outputs for old in values.find(new.name, node.graph)]
            survivors |= dict.fromkeys(kept, node)
            producers = [value.producer for value in kept if value.producer]
            if node.op in layout_changes:
                claimed = [each for each in claimed + producers if each.op == node.op]
            else:
                claimed = claimed + producers
            groups[node] = list(dict.fromkeys(claimed))
        _absorb(list(self.sources), groups, survivors)
        finishing = set(survivors.values())
        _share_products(groups, finishing)
        _inherit(groups, finishing)
        return {node: [self.sources[each] for each in group] for node, group in groups.items()}

    def completed(self, kernels: Iterable[list[Node]]) -> list[list[SourceNode]]:
        """The nodes that a runtime names for each kernel, and those that it folded into them."""
        groups = {position: list(nodes) for position, nodes in enumerate(kernels)}
        results = {value for node in self.sources for value in node.outputs}
        _absorb(list(self.sources), groups, results)
        return [[self.sources[each] for each in group] for group in groups.values()]


class _Index(dict[tuple[str, object], _Named]):
    """Sibling subgraphs may use one name, and a node may have left its subgraph."""

    def __init__(self, entries: Iterable[tuple[str, Graph, _Named]]) -> None:
        for name, graph, entry in entries:
            self.setdefault((name, _place(graph)), entry)
            self.setdefault((name, None), entry)

    def find(self, name: str, graph: Graph) -> list[_Named]:
        keys = (name, _place(graph)), (name, None)
        return [self[key] for key in keys if name and key in self][:1]


def _place(graph: Graph) -> tuple[str, str]:
    return graph.owner.label if graph.owner else "", graph.proto.name


def _owners(graph: Graph) -> Iterator[Node]:
    while graph.owner:
        yield graph.owner
        graph = graph.owner.graph


def _scope(node: Node) -> str | None:
    """Our exporter's names start with the module, and outlive its metadata in later rewrites."""
    return node.name.partition("/")[0] if "/" in node.name else None


def _heads(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def _absorb(
    originals: list[Node], groups: dict[_Host, list[Node]], survivors: Collection[Value]
) -> None:
    """A node that is gone joins the kernel before it as an epilogue, or else the one after it."""
    hosts = {each: host for host, group in reversed(groups.items()) for each in group}
    positions = {host: position for position, host in enumerate(groups)}
    gone = [node for node in _computing(originals) if node not in hosts]

    def join(node: Node, host: _Host) -> None:
        hosts[node] = host
        groups[host].append(node)

    for node in filter(_is_projection, gone):  # Those of one input may have become a wider one.
        siblings = filter(_is_projection, node.inputs[0].readers)
        if sibling := next(filter(hosts.__contains__, siblings), None):
            join(node, hosts[sibling])
    for node in (each for each in gone if each.kind not in COST):
        before = [
            hosts[source]
            for value in node.inputs
            if (source := value.producer) in hosts and source and value not in survivors
            if all(hosts.get(reader, hosts[source]) == hosts[source] for reader in value.readers)
        ]
        if before:
            join(node, max(before, key=positions.__getitem__))
    for node in reversed(gone):
        after = [hosts[each] for value in node.outputs for each in value.readers if each in hosts]
        if after and node not in hosts:
            join(node, after[0])


def _is_projection(node: Node) -> bool:
    weight = node.input(1)
    return node.kind in ("MatMul", "Gemm") and weight is not None and weight.constant is not None


def _computing(nodes: list[Node]) -> Iterator[Node]:
    """Those that depend on the inputs' elements. The others may have been folded."""
    flowing: set[Value] = set()
    for node in nodes:
        reads = (v in flowing or (v.is_input and v.tensor is None) for v in node.inputs)
        if (node.subgraphs or any(reads)) and not has_trait(node, Trait.SIZING):
            flowing.update(node.outputs)
            yield node


def _share_products(groups: _Groups, finishing: Collection[Node]) -> None:
    """Products of one input may have become a wider one, whose result is split."""
    for split in (node for node in groups if node.kind == "Split" and node.inputs):
        products = [each for each in groups[split] if each.kind in COST]
        before = split.inputs[0].producer
        while products and before in groups and before and before not in finishing:
            if before.kind in COST:
                groups[before] = list(dict.fromkeys(groups[before] + products))
                break
            before = next((value.producer for value in before.inputs if value.producer), None)


def _inherit(groups: _Groups, finishing: Collection[Node]) -> None:
    """A node that stands for none is a step towards its reader, or else of the node before it."""
    for node in reversed(groups):
        if not groups[node] and node not in finishing:
            after = (groups.get(reader) for value in node.outputs for reader in value.readers)
            groups[node] = next(filter(None, after), [])
    for node in groups:
        if not groups[node]:
            before = (groups.get(value.producer) for value in node.inputs if value.producer)
            groups[node] = next(filter(None, before), [])

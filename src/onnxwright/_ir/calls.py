"""The call graph of local functions, and the limits on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

from onnxwright._errors import UsageError
from onnxwright._ir.graph import Graph, definition_key, standard_domain

MOST_NESTED_GRAPHS = 30
"""Protobuf parses 100 nested messages, and each graph takes three."""

MOST_NESTING = 64
"""Function calls and subgraphs inside each other."""

MOST_EXPANDED_NODES = 2_000_000


def require_shallow(graph: Graph) -> None:
    depth, outer = 0, graph.parent
    while outer is not None:
        depth, outer = depth + 1, outer.parent
    if depth > MOST_NESTED_GRAPHS:
        raise UsageError(f"Subgraphs nest deeper than the limit of {MOST_NESTED_GRAPHS}.")


def function_key(node: NodeProto) -> tuple[str, str, str]:
    return standard_domain(node.domain), node.op_type, node.overload


def _graphs_in(attribute: AttributeProto) -> list[GraphProto]:
    return [attribute.g, *attribute.graphs] if attribute.HasField("g") else attribute.graphs[:]


def nodes_within(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in _graphs_in(attribute):
                yield from nodes_within(graph.node)


@dataclass
class _Tally:
    """What some nodes expand to, and how much deeper the nesting goes below them."""

    operators: Counter[str] = field(default_factory=Counter)
    references: Counter[str] = field(default_factory=Counter)
    """How often each attribute of the enclosing function is used. It may be a graph."""
    depth: int = 0

    def include(self, other: _Tally, times: int = 1, below: int = 0) -> None:
        for own, added in ((self.operators, other.operators), (self.references, other.references)):
            for name, count in added.items():
                own[name] += count * times
        self.depth = max(self.depth, other.depth + below)


class _Census:
    def __init__(self, model: ModelProto) -> None:
        self.functions = {definition_key(each): each for each in model.functions}
        self._done: dict[tuple[str, str, str], tuple[_Tally, dict[str, _Tally]]] = {}
        self._active: list[tuple[str, str, str]] = []

    def of_nodes(self, nodes: Iterable[NodeProto], level: int) -> _Tally:
        tally = _Tally()
        for node in nodes if level <= MOST_NESTING else ():
            if self.functions and function_key(node) in self.functions:
                tally.include(self._of_call(node, level + 1), below=1)
                continue
            domain = standard_domain(node.domain)
            tally.operators[f"{domain}::{node.op_type}" if domain else node.op_type] += 1
            for attribute in node.attribute:
                if attribute.ref_attr_name or _graphs_in(attribute):
                    tally.include(self._of_attribute(attribute, level))
        if level + tally.depth > MOST_NESTING:
            raise UsageError(f"Calls and subgraphs nest deeper than the limit of {MOST_NESTING}.")
        return tally

    def _of_attribute(self, attribute: AttributeProto, level: int) -> _Tally:
        tally = _Tally()
        if attribute.ref_attr_name:
            tally.references[attribute.ref_attr_name] = 1
        for graph in _graphs_in(attribute):
            tally.include(self.of_nodes(graph.node, level + 1), below=1)
        return tally

    def _of_call(self, call: NodeProto, level: int) -> _Tally:
        body, defaults = self._of_function(function_key(call), level)
        given = {each.name: self._of_attribute(each, level) for each in call.attribute}
        # The call costs time too, even if the body is empty.
        tally = _Tally(body.operators + Counter(Constant=1), depth=body.depth)
        for name, argument in (defaults | given).items():
            tally.include(argument, body.references[name], below=body.depth)
        return tally

    def _of_function(
        self, key: tuple[str, str, str], level: int
    ) -> tuple[_Tally, dict[str, _Tally]]:
        """The body, and each attribute's default."""
        if key in self._active:
            chain = " -> ".join(each[1] for each in (*self._active[self._active.index(key) :], key))
            raise UsageError(f"Local functions are recursive, which ONNX forbids: {chain}.")
        if key not in self._done:
            self._active.append(key)
            function = self.functions[key]
            defaults = {
                each.name: self._of_attribute(each, level) for each in function.attribute_proto
            }
            self._done[key] = self.of_nodes(function.node, level), defaults
            self._active.pop()
        return self._done[key]


def count_operators(model: ModelProto) -> Counter[str]:
    """Operators but Constant, through subgraphs and calls. Refuses a model beyond the limits."""
    operators = _Census(model).of_nodes(model.graph.node, 0).operators
    if model.functions and operators.total() > MOST_EXPANDED_NODES:
        raise UsageError(
            f"Its function calls expand to {operators.total():,} nodes,"
            f" more than the limit of {MOST_EXPANDED_NODES:,}."
        )
    del operators["Constant"]
    return +operators

"""The call graph of local functions, and the limits on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from onnx import ModelProto, NodeProto

from onnxwright._errors import UsageError
from onnxwright._ir.graph import Graph, standard_domain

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


def _subgraph_nodes(node: NodeProto) -> Iterator[Iterable[NodeProto]]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g.node
        yield from (graph.node for graph in attribute.graphs)


def nodes_within(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for inner in _subgraph_nodes(node):
            yield from nodes_within(inner)


def count_operators(model: ModelProto) -> Counter[str]:
    """Operators but Constant, through subgraphs and calls. Refuses a model beyond the limits."""
    functions = {(standard_domain(f.domain), f.name, f.overload): f for f in model.functions}
    done: dict[tuple[str, str, str], tuple[Counter[str], int]] = {}
    active: list[tuple[str, str, str]] = []

    def count(nodes: Iterable[NodeProto], level: int) -> tuple[Counter[str], int]:
        """The operators, and how much deeper the nesting goes."""
        found, depth = Counter[str](), 0
        for node in nodes if level <= MOST_NESTING else ():
            parts = [count(inner, level + 1) for inner in _subgraph_nodes(node)]
            if functions and (key := function_key(node)) in functions:
                parts.append(called(key, level + 1))
            else:
                domain = standard_domain(node.domain)
                found[f"{domain}::{node.op_type}" if domain else node.op_type] += 1
            for operators, below in parts:
                found.update(operators)
                depth = max(depth, below + 1)
        if level + depth > MOST_NESTING:
            raise UsageError(f"Calls and subgraphs nest deeper than the limit of {MOST_NESTING}.")
        return found, depth

    def called(key: tuple[str, str, str], level: int) -> tuple[Counter[str], int]:
        if key in active:
            chain = " -> ".join(each[1] for each in (*active[active.index(key) :], key))
            raise UsageError(f"Local functions are recursive, which ONNX forbids: {chain}.")
        if key not in done:
            active.append(key)
            operators, depth = count(functions[key].node, level)
            done[active.pop()] = operators + Counter(Constant=1), depth  # The call costs time too.
        return done[key]

    operators = count(model.graph.node, 0)[0]
    if functions and operators.total() > MOST_EXPANDED_NODES:
        raise UsageError(
            f"Its function calls expand to {operators.total():,} nodes,"
            f" more than the limit of {MOST_EXPANDED_NODES:,}."
        )
    del operators["Constant"]
    return operators

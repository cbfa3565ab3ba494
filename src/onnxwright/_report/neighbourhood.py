"""Find the node that a result speaks of, and describe it and the nodes next to it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple

from onnxwright._check import Examination
from onnxwright._check.findings import as_finding
from onnxwright._ir import Fact, Graph, Node, Tensor, Value
from onnxwright._ir.graph import ABSENT, RETURN
from onnxwright._ops import Fault
from onnxwright._results import Divergence, Finding

_MOST_IN_A_ROW = 4
_MOST_ATTRIBUTES = 6
_MOST_ITEMS_SHOWN = 6


class Box(NamedTuple):
    """`kind` is how it is drawn: a `port` is a graph's input or output."""

    kind: Literal["focus", "node", "port", "weight", "missing", "more"]
    title: str
    name: str = ""
    details: tuple[str, ...] = ()


class Neighbourhood(NamedTuple):
    sources: list[Box]
    focus: Box
    readers: list[Box]


class Atlas:
    """A model's nodes, by the names that findings and divergences give them."""

    def __init__(self, examination: Examination) -> None:
        self._examination = examination

    def of_finding(self, finding: Finding) -> Neighbourhood | None:
        """None, rather than a guess, if several nodes could be meant."""
        if finding.node is None:
            return None
        nodes = self._at_fault.get((finding.place, finding.message)) or {
            node: None
            for node, calls in self._by_path.get(finding.node, ())
            if as_finding(Fault(finding.code, "", node, calls)).place == finding.place
        }
        return _around(*nodes) if len(nodes) == 1 else None

    def of_node(self, name: str, value: str | None = None) -> Neighbourhood | None:
        nodes = [node for node, _ in self._by_path.get(name, ())]
        if len(nodes) > 1:
            nodes = [node for node in nodes if any(each.name == value for each in node.outputs)]
        return _around(*nodes) if len(nodes) == 1 else None

    @cached_property
    def _at_fault(self) -> dict[tuple[str, str], dict[Node, None]]:
        """This tells apart nodes that share a name."""
        found: dict[tuple[str, str], dict[Node, None]] = {}
        for fault in self._examination.faults:
            if node := fault.node:
                finding = as_finding(fault)
                found.setdefault((finding.place, finding.message), {})[node] = None
        return found

    @cached_property
    def _by_path(self) -> dict[str, list[tuple[Node, tuple[Node, ...]]]]:
        found: dict[str, list[tuple[Node, tuple[Node, ...]]]] = {}
        for node, calls in self._walk(self._examination.model.graph, ()):
            path = "/".join(each.label for each in (*calls, node))
            found.setdefault(path, []).append((node, calls))
        return found

    def _walk(
        self, graph: Graph, calls: tuple[Node, ...]
    ) -> Iterator[tuple[Node, tuple[Node, ...]]]:
        for node in graph.all_nodes():
            yield node, calls
            if body := self._examination.inference.bodies.get(node):
                yield from self._walk(body, (*calls, node))


def sketch(found: Divergence, outputs: list[str]) -> Neighbourhood:
    """From what a divergence says itself: what the node reads, and the outputs that it spoils."""
    read = {name: shape for name, shape in found.shapes.items() if name != found.value}
    sources = (Box("node", "value", name, (str(shape),)) for name, shape in read.items())
    result = (f"→ {found.shapes[found.value]}",) if found.value in found.shapes else ()
    return Neighbourhood(
        _row(sources, len(read)),
        Box("focus", found.operator or "node", found.node, result),
        _row((Box("port", "reaches output", name) for name in outputs), len(outputs)),
    )


def _around(node: Node) -> Neighbourhood:
    inputs = [value for value in node.inputs if value is not ABSENT]
    uses = {reader: value for value in node.outputs for reader in value.readers}
    attributes = (
        f"{name}={text}" for name, each in node.attributes.items() if (text := _attribute(each))
    )
    results = (f"→ {_typed(value.fact)}" for value in node.outputs if value.name)
    details = (*islice(attributes, _MOST_ATTRIBUTES), *islice(results, _MOST_IN_A_ROW))
    return Neighbourhood(
        _row(map(_source, inputs), len(inputs)),
        Box("focus", node.kind, node.label, details),
        _row(map(_reader, uses, uses.values()), len(uses)),
    )


def _row(boxes: Iterator[Box], count: int) -> list[Box]:
    if count <= _MOST_IN_A_ROW:
        return list(boxes)
    shown = list(islice(boxes, _MOST_IN_A_ROW - 1))
    return [*shown, Box("more", f"{count - len(shown):,} more")]


def _source(value: Value) -> Box:
    details = (_typed(value.fact),)
    if value.producer is not None:
        return Box("node", value.producer.kind, value.producer.label, details)
    if value.graph is None:
        return Box("missing", "undefined", value.name)
    if value.is_input and value.tensor is None:
        return Box("port", "input", value.name, details)
    return Box("weight", "initializer", value.name, details)


def _reader(node: Node, value: Value) -> Box:
    if node.op == RETURN:
        return Box("port", "output", value.name)
    return Box("node", node.kind, node.label)


def _typed(fact: Fact) -> str:
    if type(fact) is Fact and not fact.dtype and fact.shape is None:
        return "unknown"
    if fact.items and len(fact.items) <= _MOST_ITEMS_SHOWN and fact.tensor is not None:
        return f"{fact} = {{{', '.join(map(str, fact.items))}}}"
    return str(fact)


def _attribute(content: Any) -> str | None:
    match content:
        case float():
            return f"{content:g}"
        case int() | str():
            return str(content)
        case Tensor():
            return str(Fact(content.dtype, content.shape))
        case (int() | float() | str(), *_):
            shown = [_attribute(each) or "" for each in content[:_MOST_ITEMS_SHOWN]]
            return f"[{', '.join(shown)}{', …' * (len(content) > len(shown))}]"
    return None

"""Choose the values inside a graph that are worth comparing."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from onnxwright._dims import evaluate, product
from onnxwright._ir import Graph, Node, Value, dtypes

_WATCHED_ELEMENTS = 1 << 25
_DECIDING = frozenset(
    "ArgMax ArgMin Ceil Floor Round Sign Hardmax Greater GreaterOrEqual Less LessOrEqual"
    " NonMaxSuppression".split()
)


def _readers(value: Value) -> Iterator[Node]:
    pending = [value]
    for current in pending:
        for node in current.readers:
            if node.kind in ("Identity", "Dropout"):
                pending += [each for each in node.outputs[:1] if each not in pending]
            elif node.kind not in ("Shape", "Size"):
                yield node


def _marks(value: Value) -> set[tuple[str, str]]:
    """What the value's readers can be recognized by in another model."""
    return {
        (node.kind, name)
        for node in _readers(value)
        for name in (node.label, *(each.name for each in node.outputs[:1]))
    }


def shared_values(first: Graph, second: Graph) -> list[Value]:
    """The first graph's computed floats that the second has too, by name and by a reader.

    A name alone is not enough: some optimizers fold a node into its producer, and keep the
    producer's name for the new result.
    """
    twins = {value.name: value for node in second.nodes for value in node.outputs}
    return [
        value
        for node in first.nodes
        for value in node.outputs
        if value.name and value.dtype in dtypes.FLOATS and not value.constant
        if value.name in twins and _marks(value) & _marks(twins[value.name])
    ]


def upstream(
    starts: Sequence[Value], stop: Callable[[Value], bool] = lambda _: False
) -> list[Value]:
    """`starts` and the values whose elements they depend on, the nearest first."""
    queue, seen = list(starts), set(starts)
    for value in queue:
        if value.producer and not stop(value) and value.producer.op not in ("Shape", "Size"):
            fresh = [v for v in dict.fromkeys(value.producer.dependencies()) if v not in seen]
            seen.update(fresh)
            queue += fresh
    return queue


def decisions(graph: Graph) -> list[Value]:
    """Results of rounding or ranking floats, which hide most changes to those floats."""
    return [
        value
        for value in upstream(graph.outputs)
        if (node := value.produced_by(*_DECIDING))
        and any(v.dtype in dtypes.FLOATS and v.producer and not v.constant for v in node.inputs)
    ]


def _elements(value: Value, sizes: Mapping[str, int]) -> int:
    known = None if value.shape is None else evaluate(product(value.shape), sizes)
    return 1 << 16 if known is None else known


def batches(values: Sequence[Value], sizes: Mapping[str, int]) -> Iterator[list[Value]]:
    """The values in order, as many at a time as fit in memory."""
    batch, elements = list[Value](), 0
    for value in values:
        batch.append(value)
        elements += _elements(value, sizes)
        if elements >= _WATCHED_ELEMENTS:
            yield batch
            batch, elements = [], 0
    if batch:
        yield batch


def thinned(values: list[Value], sizes: Mapping[str, int]) -> list[Value]:
    """As many of the values as fit in memory, evenly spread."""
    elements = sum(_elements(value, sizes) for value in values)
    return values[:: math.ceil(elements / _WATCHED_ELEMENTS) or 1]

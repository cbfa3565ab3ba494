"""Compute vectors of sizes in few nodes, from the earliest tensors that have them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from onnxwright._dims import Dim, Expr, divide_exactly, lower
from onnxwright._dims.expression import as_atom, constant_term, polynomial
from onnxwright._dims.operations import Floor
from onnxwright._ir import Shape, Value, dtypes
from onnxwright._rewrite import Builder

_MOST_DEPTH = 3
_MOST_CANDIDATES = 48


def _order(value: Value, op: Builder) -> int:
    return value.producer.order if value.producer and value.graph is op.graph else -1


class Vectors:
    """What has been built is reused, so requests must come in the graph's order."""

    def __init__(self, op: Builder, tensors: Iterable[Value]) -> None:
        self.op = op
        self.built: dict[Shape, Value] = {}
        self.scalars: dict[Dim, Value] = {}
        self.holders: dict[Dim, Shape] = {}
        self.ranges: dict[Shape, tuple[Value, Shape, int]] = {}
        for value in tensors:
            shape = op.scope.current(value).shape or ()
            if shape in self.ranges and len(self.ranges[shape][1]) == len(shape):
                continue
            for start in range(len(shape)):
                for end in range(start + 1, len(shape) + 1):
                    self.ranges.setdefault(shape[start:end], (value, shape, start))
            if op.opset < 15 and len(self.ranges.get(shape, (0, shape))[1]) > len(shape):
                self.ranges[shape] = value, shape, 0

    def remember(self, items: Shape, value: Value) -> Value:
        if value.rank == 0:
            return self.scalars.setdefault(items[0], value)
        for dim in items:
            self.holders.setdefault(dim, items)
        return self.built.setdefault(items, value)

    def _source(self, items: Shape, before: int) -> tuple[Value, Shape, int] | None:
        found = self.ranges.get(items)
        return found if found and _order(found[0], self.op) < before else None

    def can_build(self, dim: Dim, before: int, depth: int = _MOST_DEPTH) -> bool:
        if isinstance(dim, int) or self._source((dim,), before):
            return True
        return depth > 0 and any(
            self.can_build(a, before, depth - 1) and self.can_build(b, before, depth - 1)
            for _, a, b in _decompositions(dim)
        )

    def scalar(self, dim: Dim) -> Value:
        if dim not in self.scalars:
            if dim not in self.holders:
                source = self._source((dim,), self.op.order)
                self.vector(source[1] if source and self.op.opset < 15 else (dim,))
            holder = self.holders[dim]
            self.scalars[dim] = self.op.Gather(self.built[holder], holder.index(dim))
        return self.scalars[dim]

    def vector(self, items: Shape) -> Value:
        if all(isinstance(dim, int) for dim in items):
            return self.op.constant(items, dtypes.INT64)
        return self.built.get(items) or self.remember(
            items, self._at_once(items) or self._composed(items)
        )

    def _at_once(self, items: Shape) -> Value | None:
        """The vector by one node more, or by a Gather from a whole shape."""
        op, source = self.op, self._source(items, self.op.order)
        if source and (op.opset >= 15 or source[1] == items):
            tensor, shape, start = source
            end = start + len(items)
            return op.Shape(tensor, start=start or None, end=end if end < len(shape) else None)
        recent = list(itertools.islice(reversed(self.built), _MOST_CANDIDATES))
        first = next(dim for dim in items if isinstance(dim, Expr))
        for known in (*recent, *filter(None, [self.holders.get(first)])):
            if set(items) <= set(known):
                return op.Gather(self.built[known], [known.index(dim) for dim in items])
        for known in recent:
            spread = known * len(items) if len(known) == 1 else known
            if len(spread) == len(items):
                for name in ("Add", "Mul"):
                    numbers = [
                        a - b if name == "Add" else divide_exactly(a, b)
                        for a, b in zip(items, spread)
                    ]
                    if all(isinstance(number, int) for number in numbers):
                        return op.make(name, [self.built[known], numbers], {}).output
        if source:
            return op.Gather(self.vector(source[1]), list(range(source[2], source[2] + len(items))))
        return None

    def _composed(self, items: Shape) -> Value:
        op = self.op
        if len(items) > 1:
            return op.Concat(*map(self.vector, self._runs(items)), axis=0)
        for depth in range(_MOST_DEPTH):
            for name, a, b in _decompositions(items[0]):
                if self.can_build(a, op.order, depth) and self.can_build(b, op.order, depth):
                    return op.make(name, [self.vector((a,)), self.vector((b,))], {}).output
        raise AssertionError(f"{items[0]} was said to be buildable")

    def _runs(self, items: Shape) -> Iterator[Shape]:
        """Consecutive pieces, each as long as it can be had cheaply."""
        start = 0
        while start < len(items):
            pieces = [items[start:end] for end in range(len(items) - (start == 0), start, -1)]
            run = next(
                piece
                for piece in pieces
                if len(piece) == 1
                or piece in self.built
                or all(isinstance(dim, int) for dim in piece)
                or (
                    isinstance(piece[0], Expr)
                    and isinstance(piece[-1], Expr)
                    and not all((dim,) in self.built for dim in piece if isinstance(dim, Expr))
                    and self._source(piece, self.op.order)
                )
            )
            yield run
            start += len(run)


def _decompositions(dim: Dim) -> Iterator[tuple[str, Dim, Dim]]:
    """Ways to get `dim` from two simpler expressions by one operator."""
    if not isinstance(dim, Expr):
        return
    (monomial, coefficient), *others = dim.terms
    if constant := constant_term(dim):
        yield "Add", dim - constant, constant
    elif others:
        lead = polynomial({monomial: coefficient})
        yield "Add", lead, dim - lead
    if not others and coefficient != 1:
        yield "Mul", polynomial({monomial: 1}), coefficient
    elif not others and len(monomial) > 1:
        yield "Mul", monomial[0].dim, polynomial({monomial[1:]: 1})
    atom = as_atom(dim)
    # Div rounds toward zero, which is down only where nothing is negative.
    if isinstance(atom, Floor) and lower(atom.arguments[0]) >= 0 and lower(atom.arguments[1]) > 0:
        yield "Div", atom.arguments[0], atom.arguments[1]

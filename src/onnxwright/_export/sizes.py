"""The sizes at which an export is verified."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, TypeAlias

import sympy
import torch
from torch import fx
from torch.utils import _pytree as pytree

from onnxwright._export.decisions import Decision
from onnxwright._export.decomposing import example
from onnxwright._export.dynamism import sizes_of, traced_sizes
from onnxwright._export.program import Translation
from onnxwright._export.refusals import first_beyond
from onnxwright._export.subject import Subject

Sizes: TypeAlias = dict[Any, int]
Dimension: TypeAlias = tuple[Any, ...]
"""Symbols that change together."""

_CHANGES: list[Callable[[int], int]] = [
    lambda n: n + 3,
    lambda n: n + 1,
    lambda n: n + 8,
    lambda n: 2 * n,
    lambda n: n + 32,
    lambda n: n - 1,
]
_INEQUALITY = (sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge)
_MOST_GROWTH, _SMALL_TENSOR = 8, 1 << 22
"""How large a tensor may get to reach the other side of a branch: a factor, or else elements."""


def size_expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def _without_window(length: Any) -> Any:
    """A mask also covers the positions that a sliding window has dropped."""
    clamps = (each for each in length.args if type(each).__name__ == "Min")
    return length.xreplace({each: each.args[-1] for each in clamps if each.args[0].is_number})


class SizeSpace:
    def __init__(self, subject: Subject, translation: Translation) -> None:
        self.symbols = symbols = translation.symbols
        self.graph, self._names = translation.program.graph, list(translation.inputs)
        leaves = (subject.leaves[at] for at in translation.positions if subject.leaves)
        self._given = {n: list(getattr(x, "shape", ())) for n, x in zip(self._names, leaves)}
        self._positions, self._declared = translation.positions, subject.axes
        self._axes = {
            (position, index): size_expression(size)
            for position, fake in zip(translation.positions, translation.inputs.values())
            for index, size in enumerate(sizes_of(fake))
        }
        traced = traced_sizes(symbols.environment)
        self.example = {symbol: traced[symbol] for symbol in symbols.labels if symbol in traced}
        self._implied: dict[Any, Any] = {}
        """The symbols that PyTorch has expressed by others."""
        for position, index in self._declared.keys() & self._axes.keys():
            own = subject.decisions.shapes[position][index]
            if own in self.example and own != self._axes[position, index]:
                self._implied[own], self._axes[position, index] = self._axes[position, index], own
        decisions = subject.decisions
        # PyTorch compares sizes too, as when it clamps a slice, and what follows has the outcome.
        limits = {g.condition: g for g in decisions.guards if isinstance(g.condition, _INEQUALITY)}
        self.branches = [
            branch
            for branch in (decisions.branches | limits).values()
            if branch.condition.free_symbols <= self.example.keys()
        ]

    def shapes(self, sizes: Sizes) -> list[list[int]]:
        """Of each input."""
        shapes: dict[int, list[int]] = {position: [] for position in self._positions}
        for (position, _), size in self._axes.items():
            shapes[position].append(int(size.xreplace(sizes)))
        return list(shapes.values())

    def groups(self) -> Iterator[list[Sizes]]:
        """Groups of alternatives. They leave what the trace assumed, but not what was declared."""
        dimensions = self.dimensions
        planned: list[Iterable[Sizes]] = [self._all_changed(), *self._unequal()]
        planned += [[self._at({each: 1})] for each in dimensions]
        planned += [[self._at(dict.fromkeys(dimensions, 1))]]
        planned += [[self._at({each: 0})] for each in dimensions if self._is_cache(each)]
        seen = [self.example | self.sizes_in(self._given)]
        planned += [filter(self._is_affordable, self.beyond(each)) for each in self.branches]
        for alternatives in planned:
            group = [sizes for sizes in alternatives if self.is_declared(sizes)]
            if group and group[0] not in seen:
                yield [sizes for sizes in group if sizes not in seen]
                seen.append(group[0])

    @cached_property
    def _joins(self) -> list[tuple[fx.Node, int]]:
        """Each concatenation, with its axis."""
        joins = (torch.ops.aten.cat.default, torch.ops.aten.concat.default)
        nodes = (node for node in self.graph.nodes if node.target in joins)
        return [(n, n.args[1] if n.args[1:] else n.kwargs.get("dim", 0)) for n in nodes]

    @cached_property
    def totals(self) -> dict[Any, Any]:
        """The axes that are as long as something that the module joins, like a decoder's mask.

        No guard says so if the module pads or slices a mask of another length.
        """
        lengths = dict.fromkeys(size_expression(example(n).shape[axis]) for n, axis in self._joins)
        sums = map(_without_window, lengths)
        decisions = self.symbols.decisions
        compared = [
            {s for own in each.condition.free_symbols for s in self._implied.get(own, own).atoms()}
            for each in (*decisions.guards, *self.branches)
        ]
        totals: dict[Any, Any] = {}
        for joined in (each for each in sums if each.is_Add):
            terms = joined.free_symbols
            for symbol in self.symbols.names.keys() - terms:
                if (
                    terms <= self.example.keys() - totals.keys()
                    and not any(symbol in other.free_symbols for other in totals.values())
                    and joined.xreplace(self.example) == self.example[symbol]
                    and any(symbol in each and each & terms for each in compared)
                ):
                    totals.setdefault(symbol, joined)
        return totals

    @cached_property
    def dimensions(self) -> list[Dimension]:
        return self._grouped([each for each in self.symbols.names if each not in self.totals])

    def _grouped(self, symbols: Iterable[Any]) -> list[Dimension]:
        """Symbols of one size go together if they have one name, or none and the same axis."""
        keys = {
            size: (declared.name if (declared := self._declared.get(place)) else "") or place[1]
            for place, size in reversed(self._axes.items())
        }
        grouped = defaultdict(list)
        for symbol in symbols:
            grouped[keys.get(symbol, symbol), self.example[symbol]].append(symbol)
        return [tuple(each) for each in grouped.values()]

    def _at(self, changes: dict[Dimension, int]) -> Sizes:
        """The example with these changes, and with what follows from them."""
        sizes = self.example | {symbol: n for each, n in changes.items() for symbol in each}
        for derived in (self.totals, self._implied):
            sizes |= {symbol: int(by.xreplace(sizes)) for symbol, by in derived.items()}
        return sizes

    def _alone(self, dimension: Dimension, size: int) -> Sizes:
        return self.example | dict.fromkeys(dimension, size)

    def is_declared(self, sizes: Sizes) -> bool:
        for place, expression in self._axes.items():
            size, declared = int(expression.xreplace(sizes)), self._declared.get(place)
            if size < 0 or (declared and not declared.allows(size)):
                return False
        return True

    def _is_traced(self, sizes: Sizes) -> bool:
        ranges = self.symbols.program.range_constraints
        return (
            self.is_declared(sizes)
            and all(
                ranges[s].lower <= n <= ranges[s].upper for s, n in sizes.items() if s in ranges
            )
            and all(Decision(g.expr, None).holds(sizes) for g in self.symbols.environment.guards)
        )

    def _all_changed(self) -> Iterator[Sizes]:
        """Sizes that the trace admits, those that change most first."""
        example = {each: self.example[each[0]] for each in self.dimensions}
        for first in range(len(_CHANGES) if example else 0):
            sizes = {each: _CHANGES[first](size) for each, size in example.items()}
            if not self._is_traced(self._at(sizes)):
                sizes = example
                for each, size in example.items():
                    options = (sizes | {each: change(size)} for change in _CHANGES[first:])
                    sizes = next((o for o in options if self._is_traced(self._at(o))), sizes)
            if sizes != example:
                yield self._at(sizes)

    def _unequal(self) -> Iterator[Iterable[Sizes]]:
        """Of dimensions that are equal in the example, like a height and a width, each alone."""
        earlier: set[int] = set()
        for each in self.dimensions:
            if (size := self.example[each[0]]) in earlier:
                changed = [self._at({each: change(size)}) for change in _CHANGES]
                yield filter(self._is_traced, changed)
            earlier.add(size)

    def _is_cache(self, dimension: Dimension) -> bool:
        """Whether it is the length of an input that the module only appends to."""

        def is_input(node: Any) -> bool:
            copies = node.target is torch.ops.aten.clone.default
            return bool(node.op == "placeholder" or (copies and is_input(node.args[0])))

        return any(
            is_input(part)
            and example(part).dim() == example(node).dim()
            and size_expression(example(part).shape[axis]) in dimension
            for node, axis in self._joins
            for part in pytree.tree_leaves(node.args[0])
        )

    def paths(self, branches: list[Decision]) -> Iterator[tuple[Dimension, Callable[[int], Sizes]]]:
        """The ways to change one dimension. A branch may be all that ties it to another."""
        for each in self.dimensions:
            yield each, partial(lambda own, n: self._at({own: n}), each)
        asked = {symbol for branch in branches for symbol in branch.condition.free_symbols}
        for each in self._grouped(self.example):
            strict = any(
                a.is_strict for p, a in self._declared.items() if self._axes.get(p) in each
            )
            if asked.intersection(each) and not (strict or self.totals.keys() & each):
                moved = partial(self._alone, each)
                if not any(t.free_symbols.intersection(each) for t in self.totals.values()):
                    yield each, moved

    def beyond(self, branch: Decision) -> Iterator[Sizes]:
        """Near sizes at which the code goes the other way."""
        for each, at in self.paths([branch]):
            moved = at(self.example[each[0]] + 1)
            if all(moved[s] == self.example[s] for s in branch.condition.free_symbols):
                continue
            size, holds = self.example[each[0]], partial(all_hold, [branch], at)
            for direction in (-1, 1):
                if edge := first_beyond(size, holds, direction):
                    # At the edge itself both sides often agree.
                    yield from (at(n) for n in (edge + direction, edge) if n and not holds(n))

    @cached_property
    def _volumes(self) -> set[Any]:
        values = (example(node) for node in self.graph.nodes)
        shapes = {
            tuple(map(size_expression, v.shape)) for v in values if isinstance(v, torch.Tensor)
        }
        volumes = (sympy.Mul(*shape) for shape in shapes)
        return {v for v in volumes if v.free_symbols and v.free_symbols <= self.example.keys()}

    def _is_affordable(self, sizes: Sizes) -> bool:
        own, other = (
            max((int(volume.xreplace(at)) for volume in self._volumes), default=0)
            for at in (self.example, sizes)
        )
        return other <= max(_MOST_GROWTH * own, _SMALL_TENSOR)

    def sizes_in(self, shapes: Mapping[str, list[int]]) -> Sizes:
        """A number that is an input has no shape, and is left out."""
        sizes, names = {}, dict(zip(self._positions, self._names))
        for (position, index), size in self._axes.items():
            shape = shapes.get(names[position], [])
            if index < len(shape) and len(size.free_symbols) == 1:
                [symbol] = size.free_symbols
                offset = size.xreplace({symbol: 0})  # A derived Dim is linear.
                sizes[symbol] = int(
                    (shape[index] - offset) // (size.xreplace({symbol: 1}) - offset)
                )
        return sizes


def all_hold(decisions: list[Decision], at: Callable[[int], Sizes], size: int) -> bool:
    sizes = at(size)
    return all(each.holds(sizes) for each in decisions)

"""Any run of views and Transposes is one permutation of factors of the axes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from onnxwright._dims import Dim, divide_exactly, product
from onnxwright._ir import Node, Shape, Value
from onnxwright._ops.families.reshaping import permutation
from onnxwright._rewrite import Builder, RuleSet
from onnxwright._rules.matching import VIEWS
from onnxwright._rules.transposes import inverse, transposed
from onnxwright._rules.views import repeated_view, view

rule = RULES = RuleSet()

_MOST_AXES = 6


class _Factor:
    def __init__(self, size: Dim) -> None:
        self.size = size


class _Layout:
    """The factors in the order of the source's memory, and in that of the current tensor."""

    def __init__(self, shape: Shape) -> None:
        self.source = [_Factor(size) for size in shape if size != 1]
        self.current = list(self.source)

    def axes(self, factors: list[_Factor], shape: Shape) -> list[list[_Factor]] | None:
        """The factors of each axis of `shape`. One that straddles two axes is split."""
        groups, position = [], 0
        for size in shape:
            start, needed = position, size
            while needed != 1:
                if position == len(factors):
                    return None
                factor = factors[position]
                if (rest := divide_exactly(needed, factor.size)) is None:
                    if (inner := divide_exactly(factor.size, needed)) is None:
                        return None
                    factor.size, rest, piece = needed, 1, _Factor(inner)
                    for listing in (self.source, self.current):
                        listing.insert(listing.index(factor) + 1, piece)
                needed, position = rest, position + 1
            groups.append(factors[start:position])
        return groups if position == len(factors) else None


def _arrangement(groups: list[list[_Factor]], factors: list[_Factor]) -> list[int] | None:
    """The order of the groups that lists `factors`. Empty groups keep their places."""
    filled = sorted(
        (i for i, g in enumerate(groups) if g), key=lambda i: factors.index(groups[i][0])
    )
    if [factor for index in filled for factor in groups[index]] != factors:
        return None
    return [filled.pop(0) if group else index for index, group in enumerate(groups)]


def _plans(source: Shape, layout: _Layout, shape: Shape) -> Iterator[tuple[Shape, list[int]]]:
    """Shapes to view the source in, each with the permutation that gives the final order."""
    final, original = layout.axes(layout.current, shape), layout.axes(layout.source, source)
    if original is not None and (order := _arrangement(original, layout.current)) is not None:
        if len(source) == len(shape) and source.count(1) == shape.count(1):
            ones, rest = (
                iter([a for a in order if (source[a] == 1) == one]) for one in (True, False)
            )
            order = [next(ones if size == 1 else rest) for size in shape]
        yield source, order
    if final is not None and (order := _arrangement(final, layout.source)) is not None:
        yield tuple(shape[axis] for axis in order), inverse(order)
    successor = dict(itertools.pairwise(layout.current))
    runs: list[list[_Factor]] = []
    for factor in layout.source:
        if runs and successor.get(runs[-1][-1]) is factor:
            runs[-1].append(factor)
        else:
            runs.append([factor])
    if len(runs) <= _MOST_AXES and (order := _arrangement(runs, layout.current)) is not None:
        yield tuple(product(factor.size for factor in run) for run in runs), order


def _traced(chain: list[Node], source: Shape) -> _Layout | None:
    layout = _Layout(source)
    for node in chain:
        if node.op == "Transpose":
            shape = node.inputs[0].shape
            groups = None if shape is None else layout.axes(layout.current, shape)
            if groups is None:
                return None
            layout.current[:] = [
                factor for axis in permutation(node) or () for factor in groups[axis]
            ]
    return layout


@rule("Transpose", *VIEWS)
def regroup_axes(outer: Node, op: Builder) -> Value | None:
    """A run of views and Transposes becomes the shortest run that moves elements the same way."""
    chain, shape = [outer], outer.output.shape
    while len(chain) < 8 and (inner := chain[0].inputs[0].solely_from("Transpose", *VIEWS)):
        chain.insert(0, inner)
    for start in range(len(chain) - 1) if shape and 0 not in shape else ():
        run, x = chain[start:], chain[start].inputs[0]
        if shape is None or x.shape is None or all(node.op != "Transpose" for node in run):
            continue
        layout = _traced(run, x.shape)
        costed = [
            (
                (first != x.shape)
                + (order != sorted(order))
                + (tuple(first[a] for a in order) != shape),
                first,
                order,
            )
            for first, order in (_plans(x.shape, layout, shape) if layout else ())
        ]
        for cost, first, order in sorted(costed, key=lambda plan: plan[0]):
            viewed = view(op, x, first) if cost < len(run) else None
            if viewed and (result := repeated_view(op, outer, transposed(op, viewed, order))):
                return result
    return None

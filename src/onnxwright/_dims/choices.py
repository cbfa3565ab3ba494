"""Comparisons as expressions that are 0 or 1, and choices between two expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxwright._dims.bounds import lower, nonzero, upper
from onnxwright._dims.expression import UNKNOWN, Atom, Dim, atoms, operand, substitute, text
from onnxwright._dims.knowledge import Condition, Knowledge
from onnxwright._dims.operations import Minimum, divide_exactly, maximum, minimum


class Choice(Atom):
    """Kept whole, since multiplying it out would lose its bounds."""

    def __init__(self, test: Dim, chosen: Dim, other: Dim) -> None:
        self.arguments = test, chosen, other
        self.low, self.high = min(lower(chosen), lower(other)), max(upper(chosen), upper(other))
        cases = [(size, text(at)) for size, at in ((chosen, test), (other, 1 - test)) if size != 0]
        products = (f"{operand(size)} * min(max({at}, 0), 1)" for size, at in cases)
        self.text = f"({' + '.join(products)})"

    def rebuild(self, arguments: Sequence[Dim]) -> Dim:
        return if_positive(*arguments)

    def bound_sum(self, dim: Dim, lower: Callable[[Dim], float]) -> float:
        return min(lower(substitute(dim, {self: case})) for case in self.arguments[1:])


def is_positive(dim: Dim) -> Dim:
    return minimum(maximum(dim, 0), 1)


def is_zero(dim: Dim) -> Dim:
    return 0 if nonzero(dim) else 1 - is_positive(dim) - is_positive(-dim)


def if_positive(test: Dim, chosen: Dim, other: Dim) -> Dim:
    """`chosen if test > 0 else other`."""
    flag, gap = is_positive(test), chosen - other
    if isinstance(flag, int):
        return chosen if flag else other
    if gap == 0 or gap is UNKNOWN:
        return other + gap
    if flag is UNKNOWN:
        return UNKNOWN
    for condition, result in (
        (Condition(0, test, False), chosen),
        (Condition(test, 1, False), other),
    ):
        assuming = Knowledge()
        assuming.learn(condition)
        if assuming.resolve(gap) == 0:
            return result
    for ramp in (test, test - 1):
        if (slope := divide_exactly(gap, ramp)) is not None:
            return other + slope * maximum(ramp, 0)
    if isinstance(gap, int):
        return other + flag * gap
    return Choice.intern(test, chosen, other).dim


def choose(flag: Dim, chosen: Dim, other: Dim) -> Dim:
    """`chosen if flag else other`, for a flag that is 0 or 1."""
    if isinstance(flag, int):
        return chosen if flag else other
    # The comparison behind a flag is one of the ways in which its minima can come out.
    for test in _outcomes(flag):
        if is_positive(test) == flag:
            return if_positive(test, chosen, other)
    return chosen if chosen == other else other + flag * (chosen - other)


def _outcomes(dim: Dim, depth: int = 2) -> list[Dim]:
    atom = next((each for each in atoms(dim) if isinstance(each, Minimum)), None)
    if atom is None or not depth:
        return [dim]
    cases = (substitute(dim, {atom: argument}) for argument in atom.arguments)
    return [outcome for case in cases for outcome in _outcomes(case, depth - 1)]

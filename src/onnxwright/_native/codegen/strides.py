"""Arithmetic on sizes and strides that, unlike that of dimensions, never gives up."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce

from onnxwright._dims import UNKNOWN, Dim, differ, evaluate, symbols
from onnxwright._dims.expression import Atom, operand

_USUAL_SIZE = 64
_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "*": operator.mul,
    "+": operator.add,
    "!=": lambda left, right: int(left != right),
}


class Unexpanded(Atom):
    """A C operator on two expressions."""

    def __init__(self, sign: str, left: Dim, right: Dim) -> None:
        self.sign, self.arguments = sign, (left, right)
        self.low, self.high = (0, 1) if sign == "!=" else (-math.inf, math.inf)
        self.text = f"({operand(left)} {sign} {operand(right)})"

    def rebuild(self, arguments: Sequence[Dim]) -> Dim:
        return _unexpanded(self.sign, *arguments)


def _unexpanded(sign: str, left: Dim, right: Dim) -> Dim:
    if isinstance(left, int) and isinstance(right, int):
        return _OPERATIONS[sign](left, right)
    return Unexpanded.intern(sign, left, right).dim


def times(left: Dim, right: Dim) -> Dim:
    result = left * right
    return _unexpanded("*", left, right) if result is UNKNOWN else result


def plus(left: Dim, right: Dim) -> Dim:
    result = left + right
    return _unexpanded("+", left, right) if result is UNKNOWN else result


def volume(dims: Iterable[Dim]) -> Dim:
    return reduce(times, (1, *dims))


def is_not_one(dim: Dim) -> Dim:
    return 1 if differ(dim, 1) else _unexpanded("!=", dim, 1)


@lru_cache(1 << 12)
def estimate(dim: Dim) -> int:
    """The magnitude at usual sizes. It steers choices that affect speed only."""
    sizes = {each.name: int(min(max(_USUAL_SIZE, each.low), each.high)) for each in symbols(dim)}
    value = evaluate(dim, sizes)
    return _USUAL_SIZE if value is None else abs(value)


def dense_strides(dims: Sequence[Dim], order: Sequence[int]) -> tuple[Dim, ...]:
    """`order` lists the axes from the outermost in memory to the innermost."""
    strides: dict[int, Dim] = {}
    step: Dim = 1
    for axis in reversed(order):
        strides[axis], step = step, times(step, dims[axis])
    return tuple(strides[axis] for axis in range(len(dims)))


def merged(
    dims: Sequence[Dim], *strides: Sequence[Dim]
) -> tuple[tuple[Dim, ...], list[tuple[Dim, ...]]]:
    """The fewest axes that walk each tensor's elements in the same order."""
    axes: list[tuple[Dim, ...]] = []
    for dim, *steps in zip(dims, *strides):
        if dim == 1:
            continue
        if axes and all(outer == times(step, dim) for outer, step in zip(axes[-1][1:], steps)):
            dim = times(axes.pop()[0], dim)
        axes.append((dim, *steps))
    columns = [tuple(axis[index] for axis in axes) for index in range(1 + len(strides))]
    return columns[0], columns[1:]

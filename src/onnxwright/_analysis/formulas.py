"""Sizes as formulas in the inputs' shapes, in a form that JSON can hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from onnxwright._dims import UNKNOWN, Dim, as_symbol
from onnxwright._dims.expression import Atom, Symbol
from onnxwright._dims.operations import Broadcast, Floor, Minimum
from onnxwright._ops import Inference
from onnxwright._ops.costs import NoFormula, Products

Formula: TypeAlias = "int | list[Any]"
"""A number, `["size", input, axis]`, or an operation and its operands."""

_SIGNS: dict[type[Atom], str] = {Floor: "//", Minimum: "min", Broadcast: "broadcast"}
_OPERATIONS: dict[str, Callable[[list[int]], int]] = {
    "+": sum,
    "*": math.prod,
    "//": lambda sizes: sizes[0] // sizes[1] if sizes[1] else 0,
    "min": min,
    "broadcast": lambda sizes: min(sizes) and max(sizes),
}


class Formulas:
    def __init__(self, inference: Inference) -> None:
        self._axes = {
            only.name: ["size", value.name, axis]
            for value in inference.model.required_inputs
            for axis, dim in enumerate(inference.declared_inputs[value].shape or ())
            if (only := as_symbol(dim))
        }

    def of(self, products: Products) -> Formula:
        """Raises `NoFormula` unless the inputs' shapes decide every size."""
        return _joined("+", [_joined("*", [*map(self._dim, sizes)]) for sizes in products])

    def _dim(self, dim: Dim) -> Formula:
        if isinstance(dim, int):
            return dim
        if dim is UNKNOWN:
            raise NoFormula("a shape is unknown")
        terms = [_joined("*", [factor, *map(self._atom, atoms)]) for atoms, factor in dim.terms]
        return _joined("+", terms)

    def _atom(self, atom: Atom) -> Formula:
        if not isinstance(atom, Symbol):
            return [_SIGNS[type(atom)], *map(self._dim, atom.arguments)]
        if atom.name not in self._axes:
            raise NoFormula("a size depends on data")
        return self._axes[atom.name]


def _joined(sign: str, operands: list[Formula]) -> Formula:
    operation = _OPERATIONS[sign]
    number = operation([each for each in operands if isinstance(each, int)])
    rest: list[Formula] = [each for each in operands if not isinstance(each, int)]
    rest += [number] * (number != operation([]) or not rest)
    return rest[0] if len(rest) == 1 else [sign, *rest]


def evaluated(formula: Formula, shapes: Mapping[str, Sequence[int]]) -> int:
    if isinstance(formula, int):
        return formula
    sign, *operands = formula
    if sign == "size":
        size: int = shapes[operands[0]][operands[1]]
        return size
    return _OPERATIONS[sign]([evaluated(each, shapes) for each in operands])

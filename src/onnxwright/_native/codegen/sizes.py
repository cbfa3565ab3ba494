"""Dimension expressions as C."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager

from onnxwright._dims import UNKNOWN, Dim, Symbol, as_symbol, symbol, symbols
from onnxwright._dims.choices import Choice
from onnxwright._dims.expression import Atom, as_atom, terms
from onnxwright._dims.operations import Broadcast, Floor, Minimum
from onnxwright._native.codegen.c_types import c_integer
from onnxwright._native.codegen.program import Program
from onnxwright._native.codegen.strides import Unexpanded

_LONGEST_SIZE = 200
"""In characters. Arithmetic on longer expressions is slow, and in the end gives up."""


class Unsupported(Exception):
    """The node at hand cannot be compiled. The text says why."""


class Impossible(Unsupported):
    """It fails whenever it is reached."""


class Sizes:
    """Each expression is computed once in a block, into an integer of the program."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._places: dict[tuple[str, bool], str] = {}
        self._computed: ChainMap[Dim, str] = ChainMap()

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._computed = self._computed.new_child()
        try:
            yield
        finally:
            self._computed = self._computed.parents

    def bind(self, named: Symbol, expression: str) -> None:
        place = self._places[named.name, named.fresh] = self._program.integer()
        self._program.add(f"{place} = {expression};")

    def variable(self, expression: str, *, signed: bool = False) -> Dim:
        """A C expression's present value. Unless `signed`, it must not be negative."""
        place = self._program.integer()
        self._program.add(f"{place} = {expression};")
        return self._named(place, -math.inf if signed else 0)

    def unassigned(self) -> Dim:
        """A size that later statements set."""
        return self._named(self._program.integer())

    def _named(self, place: str, low: float = 0) -> Dim:
        self._places[place, True] = place
        return symbol(place, low, fresh=True)

    def abbreviated(self, size: Dim) -> Dim:
        """A symbol for a size, which is the same each time in a block."""
        return self._named(self.c(size))

    def shortened(self, size: Dim) -> Dim:
        return self.abbreviated(size) if len(str(size)) > _LONGEST_SIZE else size

    def knows(self, dim: Dim) -> bool:
        return dim is not UNKNOWN and all(
            (each.name, each.fresh) in self._places for each in symbols(dim)
        )

    def c(self, dim: Dim) -> str:
        if isinstance(dim, int):
            return c_integer(dim)
        if not self.knows(dim):
            raise Unsupported("One of its sizes cannot be derived.")
        if named := as_symbol(dim):
            return self._places[named.name, named.fresh]
        if dim not in self._computed:
            atom = as_atom(dim)
            expression = self._atom(atom) if atom else self._polynomial(dim)
            place = self._computed[dim] = self._program.integer()
            self._program.add(f"{place} = {expression};")
        return self._computed[dim]

    def _polynomial(self, dim: Dim) -> str:
        products = []
        for monomial, coefficient in terms(dim):
            factors = [self.c(atom.dim) for atom in monomial]
            factors += [c_integer(coefficient)] * (coefficient != 1 or not factors)
            products.append(" * ".join(factors))
        return " + ".join(products)

    def _atom(self, atom: Atom) -> str:
        first, *others = map(self.c, atom.arguments)
        if isinstance(atom, Choice):
            return f"{first} > 0 ? {others[0]} : {others[1]}"
        if isinstance(atom, Unexpanded):
            return f"(int64_t){first} {atom.sign} {others[0]}"
        function = {Floor: "ow_floor_divide", Minimum: "ow_min", Broadcast: "ow_broadcast"}
        for other in others:
            first = f"{function[type(atom)]}({first}, {other})"
        return first

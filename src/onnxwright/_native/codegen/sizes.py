"""Dimension expressions as C."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from onnxwright._dims import UNKNOWN, Dim, Symbol, as_symbol, symbol, symbols
from onnxwright._dims.choices import Choice
from onnxwright._dims.expression import Atom, as_atom, terms
from onnxwright._dims.operations import Broadcast, Floor, Minimum
from onnxwright._native.codegen.c_types import c_integer
from onnxwright._native.codegen.program import Program
from onnxwright._native.codegen.strides import Unexpanded


class Unsupported(Exception):
    """The node at hand cannot be compiled. The text says why."""


class Sizes:
    """Each expression is computed once in a block, into an integer of the program."""

    def __init__(self, program: Program, abbreviations: Mapping[Dim, Dim]) -> None:
        self._program, self._abbreviations = program, abbreviations
        self._places: dict[tuple[str, bool], str] = {}
        self._computed: ChainMap[Dim, str] = ChainMap()

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._computed = self._computed.new_child()
        yield
        self._computed = self._computed.parents

    def bind(self, named: Symbol, expression: str) -> None:
        place = self._places[named.name, named.fresh] = self._program.integer()
        self._program.add(f"{place} = {expression};")

    def variable(self, expression: str, *, signed: bool = False) -> Dim:
        """A C expression's present value. Unless `signed`, it must not be negative."""
        place = self._program.integer()
        self._places[place, True] = place
        self._program.add(f"{place} = {expression};")
        return symbol(place, -math.inf if signed else 0, fresh=True)

    def knows(self, dim: Dim) -> bool:
        return dim is not UNKNOWN and all(
            (each.name, each.fresh) in self._places or self.knows(self._long_form(each))
            for each in symbols(dim)
        )

    def _long_form(self, short: Symbol) -> Dim:
        for long, dim in self._abbreviations.items():
            if (named := as_symbol(dim)) and (named.name, True) == (short.name, short.fresh):
                return long
        return UNKNOWN

    def c(self, dim: Dim) -> str:
        if isinstance(dim, int):
            return c_integer(dim)
        if dim is UNKNOWN:
            raise Unsupported("One of its sizes cannot be derived.")
        if named := as_symbol(dim):
            return self._places.get((named.name, named.fresh)) or self.c(self._long_form(named))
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

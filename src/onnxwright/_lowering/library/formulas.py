"""Write a lowering as a formula: `(x + 0.5).Floor()` builds two nodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnxwright._ir import Node, Value, dtypes
from onnxwright._lowering.goal import Unlowerable
from onnxwright._rewrite import Builder


@dataclass(frozen=True, eq=False)
class Term:
    """A value with arithmetic, in which a Python number takes the value's element type.

    Any operator is a method. Sizes are int64 scalars, constant where they are known.
    """

    op: Builder
    value: Value

    def __getattr__(self, kind: str) -> Callable[..., Term]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return partial(self._apply, kind)

    def _apply(self, kind: str, /, *inputs: Any, **attributes: Any) -> Term:
        given = [each.value if isinstance(each, Term) else each for each in (self, *inputs)]
        return Term(self.op, self.op.make(kind, given, attributes).output)

    def alike(self, other: Any) -> Term:
        """A number or an array as a constant of this type."""
        if isinstance(other, Term):
            return other
        return Term(self.op, self.op.constant(other, self.dtype))

    def __add__(self, other: Term | float) -> Term:
        return self.Add(self.alike(other))

    def __sub__(self, other: Term | float) -> Term:
        return self.Sub(self.alike(other))

    def __rsub__(self, other: float) -> Term:
        return self.alike(other).Sub(self)

    def __mul__(self, other: Term | float) -> Term:
        return self.Mul(self.alike(other))

    def __truediv__(self, other: Term | float) -> Term:
        """Integers are divided toward zero."""
        return self.Div(self.alike(other))

    def __mod__(self, other: Term | int) -> Term:
        """For integers. It stays clear of Mod, which some runtimes compute in floating point."""
        rest = self - self / other * other
        return (rest < 0).choose(rest + other, rest)

    def __lt__(self, other: Term | float) -> Term:
        return self.Less(self.alike(other))

    def __gt__(self, other: Term | float) -> Term:
        return self.Greater(self.alike(other))

    def equals(self, other: Term | float) -> Term:
        return self.Equal(self.alike(other))

    def below(self, end: Term | int) -> Term:
        """Whether an integer is from 0 up to `end`."""
        return (self > -1).And(self < end)

    def choose(self, then: Term, otherwise: Term | float) -> Term:
        return self.Where(then, then.alike(otherwise))

    def at_least(self, low: Term | float) -> Term:
        """NaN becomes the bound. Max would not take integers in opset 11."""
        return (self > low).choose(self, low)

    def at_most(self, high: Term | float) -> Term:
        return (self < high).choose(self, high)

    def to(self, dtype: int) -> Term:
        return self if dtype == self.dtype else self.Cast(to=dtype)

    @property
    def dtype(self) -> int:
        if not self.value.dtype:
            raise Unlowerable("The type of an input is not known.")
        return self.value.dtype

    @property
    def real_dtype(self) -> int:
        """The type in which to compute coordinates and weights for this value."""
        return dtypes.DOUBLE if self.dtype == dtypes.DOUBLE else dtypes.FLOAT

    @property
    def rank(self) -> int:
        if self.value.rank is None:
            raise Unlowerable("The rank of an input is not known.")
        return self.value.rank

    @property
    def known(self) -> int | None:
        """The integer that a scalar holds, if that is fixed."""
        items = self.value.fact.items
        return items[0] if items and isinstance(items[0], int) else None

    def size(self, axis: int) -> Term:
        size = self.value.shape and self.value.shape[axis]
        return number(self.op, size) if isinstance(size, int) else self.Shape().entry(axis)

    def sizes(self, start: int = 0, end: int | None = None) -> list[Term]:
        return [self.size(axis) for axis in range(self.rank)[start:end]]

    def entry(self, index: int, axis: int = 0) -> Term:
        return self.Gather(self.op.constant(index), axis=axis)

    def positions(self) -> Term:
        """0, 1, ... up to this scalar."""
        return self.alike(0).Range(self, self.alike(1))

    def unsqueezed(self, *axes: int) -> Term:
        return self.Unsqueeze(axes=list(axes)) if axes else self

    def trailed(self, count: int) -> Term:
        """With that many axes of size 1 at the end."""
        return self.unsqueezed(*range(self.rank, self.rank + count))

    def reshaped(self, *sizes: Term | int) -> Term:
        return self.Reshape(vector(self.op, *sizes))

    def moved(self, source: int, destination: int) -> Term:
        order = list(range(self.rank))
        order.insert(destination % self.rank, order.pop(source))
        return self if order == sorted(order) else self.Transpose(perm=order)

    def cut(self, axis: int, start: Term | int, end: Term | int) -> Term:
        return self.Slice(vector(self.op, start), vector(self.op, end), [axis])

    def extended(self, axis: int, count: Term | int, fill: float = 0) -> Term:
        """With `count` more elements at the end of an axis."""
        pads = [count if index == self.rank + axis else 0 for index in range(2 * self.rank)]
        return self.Pad(vector(self.op, *pads), self.alike(fill) if fill else None)

    def reduced(self, kind: str, *axes: int) -> Term:
        return self._apply(f"Reduce{kind}", axes=list(axes), keepdims=0)


def inputs(node: Node, op: Builder, count: int) -> list[Term]:
    return [Term(op, value) for value in node.inputs[:count]]


def optional(node: Node, op: Builder, index: int) -> Term | None:
    value = node.input(index)
    return None if value is None else Term(op, value)


def number(op: Builder, content: int) -> Term:
    return Term(op, op.constant(content))


def vector(op: Builder, *entries: Term | int) -> Term:
    fixed = [entry if isinstance(entry, int) else entry.known for entry in entries]
    if None not in fixed:
        return Term(op, op.constant(fixed))
    first, *rest = (
        vector(op, entry) if isinstance(entry, int) else entry.unsqueezed(0) for entry in entries
    )
    return first.Concat(*rest, axis=0) if rest else first


def product(op: Builder, factors: list[Term]) -> Term:
    result = factors[0] if factors else number(op, 1)
    for factor in factors[1:]:
        result *= factor
    return result

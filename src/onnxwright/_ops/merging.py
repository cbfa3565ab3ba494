"""What several alternative facts have in common."""

from __future__ import annotations

from collections.abc import Callable

from onnxwright._dims import UNKNOWN, Dim
from onnxwright._ir import UNTYPED, Fact
from onnxwright._ir.fact import OpaqueFact, OptionalFact, SequenceFact


def _equal(left: Dim, right: Dim) -> Dim:
    return left if left == right else UNKNOWN


def common(left: Fact, right: Fact, agree: Callable[[Dim, Dim], Dim] = _equal) -> Fact:
    """A fact that holds for a value that is either of the two."""
    if isinstance(left, OptionalFact) or isinstance(right, OptionalFact):
        a, b = (f if isinstance(f, OptionalFact) else OptionalFact(f, True) for f in (left, right))
        present = a.present if a.present == b.present else None
        return OptionalFact(common(a.element, b.element, agree), present)
    if isinstance(left, SequenceFact) and isinstance(right, SequenceFact):
        # The members of an empty sequence have every shape.
        filled = [side.element for side in (left, right) if side.length != 0] or [left.element]
        return SequenceFact(common(filled[0], filled[-1], agree), agree(left.length, right.length))
    if type(left) is not type(right):
        return UNTYPED
    if isinstance(left, OpaqueFact):
        return left
    dtype = left.dtype or right.dtype
    if left.shape is None or right.shape is None or len(left.shape) != len(right.shape):
        return Fact(dtype)
    shape = tuple(map(agree, left.shape, right.shape))
    if left.items and right.items and left.shape == right.shape:
        items = (
            UNKNOWN if isinstance(a, tuple) or isinstance(b, tuple) else agree(a, b)
            for a, b in zip(left.items, right.items)
        )
        return Fact.holding(dtype, shape, tuple(items))
    return Fact(dtype, shape)


def map_sizes(fact: Fact, change: Callable[[Dim], Dim]) -> Fact:
    """The fact without contents, with `change` applied to its sizes at any depth."""
    if isinstance(fact, SequenceFact):
        return SequenceFact(map_sizes(fact.element, change), change(fact.length))
    if isinstance(fact, OptionalFact):
        return OptionalFact(map_sizes(fact.element, change))
    return fact.without_contents().map_dims(change)


def outline(fact: Fact) -> object:
    """Equal for two facts that say the same about type and shape."""
    if isinstance(fact, SequenceFact):
        return "sequence", outline(fact.element), fact.length
    if isinstance(fact, OptionalFact):
        return "optional", outline(fact.element)
    return fact.dtype, fact.shape

"""Proven bounds on expressions. A `False` here means "not proven", never "disproven"."""

from __future__ import annotations

import math
from functools import lru_cache

from onnxwright._dims.expression import (
    CACHE_SIZE,
    UNKNOWN,
    Dim,
    atoms,
    common_factor,
    constant_term,
    without_factor,
)

_DEPTH = 3
_FAR = 1 << 256
"""Bounds beyond this are loosened, since a huge integer cannot meet an infinity."""


def lower(dim: Dim) -> float:
    return dim if isinstance(dim, int) else _lower(dim, _DEPTH)


def upper(dim: Dim) -> float:
    return dim if isinstance(dim, int) else -lower(-dim)


def at_least(left: Dim, right: Dim) -> bool:
    return lower(left - right) >= 0


def nonzero(dim: Dim) -> bool:
    if isinstance(dim, int):
        return dim != 0
    step = math.gcd(*(coefficient for monomial, coefficient in dim.terms if monomial))
    return (step > 1 and constant_term(dim) % step != 0) or lower(dim) > 0 or upper(dim) < 0


def differ(left: Dim, right: Dim) -> bool:
    return nonzero(left - right)


def _times(left: tuple[float, float], right: tuple[float, float]) -> tuple[float, float]:
    corners = [a * b if a and b else 0 for a in left for b in right]
    low, high = min(corners), max(corners)
    return -math.inf if low < -_FAR else min(low, _FAR), math.inf if high > _FAR else max(
        high, -_FAR
    )


@lru_cache(CACHE_SIZE)
def _lower(dim: Dim, depth: int) -> float:
    if isinstance(dim, int):
        return dim
    if dim is UNKNOWN:
        return -math.inf
    best: float = 0
    for monomial, coefficient in dim.terms:
        interval: tuple[float, float] = coefficient, coefficient
        for atom in monomial:
            interval = _times(interval, (atom.low, atom.high))
        best += interval[0]
    if depth == 0 or sum(1 for monomial, _ in dim.terms if monomial) < 2:
        return best
    # Terms that share symbols move together, which plain intervals do not see.
    constant = constant_term(dim)
    if shared := common_factor(dim - constant):
        rest = without_factor(dim - constant, shared)
        interval = _lower(rest, depth - 1), -_lower(-rest, depth - 1)
        best = max(best, _times((shared.low, shared.high), interval)[0] + constant)
    for atom in sorted(atoms(dim), key=lambda atom: atom.rank)[-2:]:
        best = max(best, atom.bound_sum(dim, lambda relaxed: _lower(relaxed, depth - 1)))
    return best

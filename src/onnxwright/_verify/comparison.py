"""How far two results are apart, measured against their own scale."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from onnxwright._ir import Array, Graph, dtypes

FOREIGN_TOLERANCE = 1e-3
"""Another runtime fuses, and approximates functions, in its own way."""

NOISE_FACTOR = 8
CLEAR = 10
"""A difference of this many tolerances has a cause of its own."""

_TOLERANCES = {dtypes.BFLOAT16: 3e-2, dtypes.FLOAT16: 4e-3, dtypes.FLOAT: 1e-4, dtypes.DOUBLE: 1e-7}
_MASKED = 1e8
"""Numbers beyond this usually stand for infinity, and would drown the others' scale."""

_SATURATED = 1e-4


class Distance(NamedTuple):
    """`error` is infinite where types or shapes differ, and for integers the share that differ."""

    error: float
    detail: str = ""
    discrete: bool = False


def tolerance_of(graph: Graph) -> float | None:
    """That of the coarsest float type in a graph whose facts were inferred, if it has any."""
    used = {value.dtype for each in graph.graphs() for value in each.values()}
    return next((tolerance for dtype, tolerance in _TOLERANCES.items() if dtype in used), None)


def _scale(magnitudes: Array) -> float:
    ordinary = magnitudes[magnitudes < _MASKED]
    if not ordinary.any():
        ordinary = magnitudes[np.isfinite(magnitudes)]
    peak = float(ordinary.max(initial=0))
    return peak * math.sqrt(np.square(ordinary / peak).mean()) if peak else 0.0


def distance(wanted: Any, got: Any, floor: float = 0.0) -> Distance:
    """The largest `|wanted - got| / (|wanted| + rms(wanted) + floor)` of any element."""
    if isinstance(wanted, dict) and isinstance(got, dict) and wanted.keys() == got.keys():
        return distance(np.array([*wanted.values()]), np.array([got[key] for key in wanted]), floor)
    if isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
        return max((distance(a, b, floor) for a, b in zip(wanted, got)), default=Distance(0))
    if not isinstance(wanted, np.ndarray) or not isinstance(got, np.ndarray):
        same = wanted is None and got is None
        return Distance(0) if same else Distance(math.inf, "its type, length or keys differ")
    if (wanted.dtype, wanted.shape) != (got.dtype, got.shape):
        described = [f"{array.dtype}{list(array.shape)}" for array in (wanted, got)]
        return Distance(
            math.inf, f"it is {described[0]} in one model and {described[1]} in the other"
        )
    if wanted.dtype.kind in "biuOUS":
        count = int(np.count_nonzero(wanted != got))
        return Distance(
            count / max(wanted.size, 1), f"{count} of {wanted.size} elements differ", True
        )
    if not wanted.size:
        return Distance(0)
    wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
    a, b = wanted.astype(wide).ravel(), got.astype(wide).ravel()
    with np.errstate(all="ignore"):
        errors = np.abs(a - b) / (np.abs(a) + _scale(np.abs(a)) + floor)
    errors[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
    errors[np.isnan(errors)] = math.inf
    worst = int(errors.argmax())
    at = [int(index) for index in np.unravel_index(worst, wanted.shape)]
    return Distance(
        float(errors[worst]),
        f"element {at} is {a[worst]:.7g} in one model and {b[worst]:.7g} in the other",
    )


def result_distance(wanted: Any, got: Any) -> Distance:
    # Runtimes compute a saturated activation to an absolute precision only.
    return distance(wanted, got, 0.0 if is_telling(wanted) else 1e-2)


def is_telling(result: Any) -> bool:
    """Whether a wrong model would be likely to give another result."""
    if not isinstance(result, np.ndarray) or result.dtype.kind in "OUSc":
        return (
            result is not None
            and len(np.atleast_1d(result) if isinstance(result, np.ndarray) else result) > 0
        )
    numbers = result.astype(np.float64).ravel()
    finite = numbers[np.isfinite(numbers)]
    if result.dtype.kind in "biu":
        return len(np.unique(finite[: 1 << 20])) > 7
    if finite.size * 2 <= numbers.size or (finite.size > 1 and finite.min() == finite.max()):
        return False
    magnitudes = np.abs(finite)
    between = (magnitudes > _SATURATED) & (np.abs(magnitudes - 1) > _SATURATED)
    return bool(between.mean() > 0.02)

"""What a comparison shows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from onnxwright._results.base import Result


@dataclass(frozen=True, kw_only=True)
class Divergence(Result):
    node: str
    value: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class Verification(Result):
    status: Literal["passed", "failed", "skipped"]
    reason: str | None = None
    """Why it failed or was skipped."""
    runs: list[dict[str, list[int]]] = field(default_factory=list)
    """The input shapes of each run that was compared."""
    max_error: float | None = None
    """The largest `|a - b| / (|a| + rms(a))` of any compared element."""
    notes: list[str] = field(default_factory=list)
    """What was not verified, or only in part."""
    first_divergence: Divergence | None = None

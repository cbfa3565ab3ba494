"""What a comparison shows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from onnxwright._results.base import Result


@dataclass(frozen=True, kw_only=True)
class Divergence(Result):
    """Where the first model and the other side part. Names are those of the first model."""

    node: str
    value: str
    detail: str
    operator: str = ""
    module: str | None = None
    """The module that the node was exported from, if the model tells."""
    shapes: dict[str, list[int]] = field(default_factory=dict)
    """The shapes of the node's inputs and of `value`, by name."""
    error: float | None = None
    """Of `value`, as `max_error` is measured. That of a fault leaves out what its inputs bring
    along. None for NaN, another shape, or no result."""
    input_error: float | None = None
    """The largest error of the values that `value` is computed from."""
    kind: Literal["fault", "rounding", "failure", "unknown"] = "fault"
    """`fault`: the node computes something else. `rounding`: it magnifies a difference as small as
    rounding. `failure`: the other side refuses the node, crashes or hangs. `unknown`: the value
    differs, and the nodes before it could not all be tried."""
    merged: list[str] = field(default_factory=list)
    """If the other side does several nodes' work in one step, those nodes, `node` among them."""
    counterpart: str | None = None
    """The node of the second model that computes what stands for `value`."""
    later: list[str] = field(default_factory=list)
    """Some later nodes that compute something else too, such as those that share a weight."""


@dataclass(frozen=True, kw_only=True)
class ValueDistance(Result):
    node: str
    value: str
    error: float
    """An estimate of `rms(a - b) / rms(a)`. 1,000 stands for another shape."""


@dataclass(frozen=True, kw_only=True)
class OutputComparison(Result):
    name: str
    compared: bool
    """Whether there was evidence about it, on informative values, for or against."""
    error: float | None
    """As `max_error` is measured, or for integers the share that differ. None if it was not run,
    or for NaN or another shape."""
    tolerance: float
    reason: str | None = None
    """Why it differs, was not compared, or agrees although its error is above the tolerance."""
    cosine: float | None = None
    """After quantization, where `error` is `|a - b| / |a|` over all held-back samples."""
    top1: float | None = None
    """After quantization, the share of rows whose largest element is the same one."""


@dataclass(frozen=True, kw_only=True)
class Verification(Result):
    status: Literal["passed", "failed", "skipped"]
    reason: str | None = None
    """Why it failed or was skipped."""
    runs: list[dict[str, list[int]]] = field(default_factory=list)
    """The input shapes of each run that was compared."""
    max_error: float | None = None
    """The largest `|a - b| / (|a| + s)` of any element, where `s` is the size of its neighbours.
    Where a model amplifies rounding, that of any stretch: `outputs` has the errors at its end."""
    notes: list[str] = field(default_factory=list)
    """What was not verified, or only in part."""
    first_divergence: Divergence | None = None
    errors_along: list[ValueDistance] = field(default_factory=list)
    """The errors of values that both sides have, in the first model's order. At most 2,000."""
    repro: str | None = None
    """The folder in which a small model and a script that show the difference were saved."""
    outputs: list[OutputComparison] = field(default_factory=list)
    sides: list[str] = field(default_factory=list)
    """What the two sides are called, after a failure or from `verify`."""

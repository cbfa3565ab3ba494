"""What the public functions return. `to_json` gives what the command line's `--json` prints."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True, kw_only=True)
class _Result:
    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class _ModelResult(_Result):
    model: ModelProto | None = field(default=None, repr=False)
    """The resulting model, if no output path was given."""

    def to_json(self) -> dict[str, Any]:
        fields = asdict(replace(self, model=None))
        del fields["model"]
        return fields


@dataclass(frozen=True, kw_only=True)
class Finding(_Result):
    """A fault, or something that is legal but probably unmeant."""

    code: str
    severity: Literal["error", "warning"]
    node: str | None
    """The node's name, behind those of the function calls that lead to it: `up/deconv`."""
    message: str
    repairable: bool
    advice: str
    place: str
    source: str | None = None
    """The module or line that the exporter recorded."""

    def __str__(self) -> str:
        lines = [f"{self.severity}[{self.code}] {self.place}", self.message]
        lines += [f"From {self.source}."] if self.source else []
        return "\n  ".join([*lines, self.advice])


@dataclass(frozen=True, kw_only=True)
class CheckResult(_Result):
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


@dataclass(frozen=True, kw_only=True)
class RepairResult(_ModelResult):
    findings: list[Finding]
    """What was found. Those that are `repairable` have been mended, as their `advice` says."""


@dataclass(frozen=True, kw_only=True)
class Divergence(_Result):
    node: str
    value: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class Verification(_Result):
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


@dataclass(frozen=True, kw_only=True)
class Float16Conversion(_Result):
    converted: int
    """The nodes that now compute in float16."""
    kept: dict[str, int]
    """How many stay float32, by reason."""
    max_error: float | None = None
    """The verification's, if it passed."""


@dataclass(frozen=True, kw_only=True)
class OptimizeResult(_ModelResult):
    nodes_before: int
    nodes_after: int
    bytes_before: int
    bytes_after: int
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    rules: dict[str, int]
    """How often each rule fired."""
    findings: list[Finding]
    """What was repaired first."""
    verification: Verification
    notes: list[str]
    fp16: Float16Conversion | None = None


@dataclass(frozen=True, kw_only=True)
class SignatureEntry(_Result):
    name: str
    type: str
    dims: list[int] | None
    """-1 for a size that is not constant. None if the rank is unknown."""
    shape: list[int | str | None] | None
    """The same with an expression, where there is one, in place of each -1."""


@dataclass(frozen=True, kw_only=True)
class Signature(_Result):
    inputs: list[SignatureEntry]
    outputs: list[SignatureEntry]


@dataclass(frozen=True, kw_only=True)
class ShapesResult(_ModelResult):
    values: int
    known: int
    """The values whose every dimension follows from the input dimensions."""
    findings: list[Finding]
    """Errors, behind which nothing can be derived."""
    explanation: list[str]


@dataclass(frozen=True, kw_only=True)
class TargetCondition(_Result):
    operators: list[str]
    effect: str
    """`refused`, `miscomputed` or `warning`."""
    message: str


@dataclass(frozen=True, kw_only=True)
class TargetSummary(_Result):
    """A limit that is None is no limit."""

    name: str
    description: str
    source: str
    opsets: list[int]
    """The first and the last."""
    ir_version: int | None
    functions: bool
    runtime: str | None
    types: list[str] | None
    operators: list[str]
    """`*` stands for every standard operator that is not `missing`."""
    missing: list[str]
    conditions: list[TargetCondition]


@dataclass(frozen=True, kw_only=True)
class ExportResult(OptimizeResult):
    """The "before" figures are those of the graph as it is first translated."""

    aten_operators: dict[str, int]
    decomposed: dict[str, int]
    """The operators for which PyTorch's own decomposition was used."""
    seconds: dict[str, float]
    """For each stage."""
    output_errors: dict[str, float]
    """Each output's `max_error` against eager PyTorch."""

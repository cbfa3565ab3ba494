"""What is said about a model or a target."""

from __future__ import annotations

from dataclasses import dataclass

from onnxwright._results.base import ModelResult, Result
from onnxwright._results.findings import Finding


@dataclass(frozen=True, kw_only=True)
class SignatureEntry(Result):
    name: str
    type: str
    dims: list[int] | None
    """-1 for a size that is not constant. None if the rank is unknown."""
    shape: list[int | str | None] | None
    """The same with an expression, where there is one, in place of each -1."""


@dataclass(frozen=True, kw_only=True)
class Signature(Result):
    inputs: list[SignatureEntry]
    outputs: list[SignatureEntry]


@dataclass(frozen=True, kw_only=True)
class ShapesResult(ModelResult):
    values: int
    known: int
    """The values whose every dimension follows from the input dimensions."""
    findings: list[Finding]
    """Errors, behind which nothing can be derived."""
    explanation: list[str]


@dataclass(frozen=True, kw_only=True)
class TargetCondition(Result):
    operators: list[str]
    effect: str
    """`refused`, `miscomputed` or `warning`."""
    message: str


@dataclass(frozen=True, kw_only=True)
class TargetSummary(Result):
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
class MultiplyAdds(Result):
    """The work of one run in matrix products, convolutions, recurrences and attention."""

    formula: str
    """A Python expression over the model's dimensions."""
    count: int | None
    """Its value, if it has no dimension in it."""
    not_counted: list[str]
    notes: list[str]
    """Where the formula is an upper bound, and what its sizes that depend on data are."""


@dataclass(frozen=True, kw_only=True)
class ModelInfo(Result):
    producer: str
    producer_version: str
    ir_version: int
    opsets: dict[str, int]
    """By domain. The standard one is `ai.onnx`."""
    metadata: dict[str, str]
    bytes: int
    signature: Signature
    nodes: int
    operators: dict[str, int]
    parameters: int
    """The elements of all initializers and Constant nodes."""
    parameters_by_type: dict[str, int]
    multiply_adds: MultiplyAdds
    errors: int
    """How many `check` reports. Behind an error, shapes are unknown."""


@dataclass(frozen=True, kw_only=True)
class ExtractResult(ModelResult):
    signature: Signature
    nodes_before: int
    nodes_after: int
    findings: list[Finding]
    """The model's errors that lie in the part."""
    notes: list[str]

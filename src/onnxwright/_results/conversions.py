"""What the pipeline returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from onnxwright._results.base import ModelResult, Result
from onnxwright._results.descriptions import Signature
from onnxwright._results.findings import Finding
from onnxwright._results.verification import Verification


@dataclass(frozen=True, kw_only=True)
class Float16Conversion(Result):
    converted: int
    """The nodes that now compute in float16."""
    kept: dict[str, int]
    """How many stay float32, by reason."""
    max_error: float | None = None
    """The verification's, if it passed."""
    stored: int = 0
    """The weights that are stored as float16, though float32 nodes read them."""


@dataclass(frozen=True, kw_only=True)
class OptimizeResult(ModelResult):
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
class ExportResult(OptimizeResult):
    """The "before" figures are those of the graph as it is first translated."""

    aten_operators: dict[str, int]
    decomposed: dict[str, int]
    """The operators for which PyTorch's own decomposition was used."""
    seconds: dict[str, float]
    """For each stage."""
    output_errors: dict[str, float]
    """Each output's `max_error` against eager PyTorch."""
    task: str | None = None
    """What a Hugging Face model was exported for."""
    files: list[str] = field(default_factory=list)
    """What was written into its folder. The other figures are those of all graphs together."""


@dataclass(frozen=True, kw_only=True)
class CompileResult(OptimizeResult):
    """The "after" figures are those of the graph that was compiled, and the library's size."""

    signature: Signature
    cpu: str
    compiler: str
    tag: str
    platform: str = ""


@dataclass(frozen=True, kw_only=True)
class QuantizedLayer(Result):
    node: str
    operator: str
    scheme: Literal["static", "dynamic", "int8", "int4", "float"]
    """`static` and `dynamic` compute in integers. `int8` and `int4` only store the weights so."""
    reason: str | None = None
    """Why it has a more cautious scheme than the others."""
    share: float | None = None
    """Of the squared error of the outputs. None without calibration data."""
    fused: bool | None = None
    """Whether onnxruntime runs it as an integer kernel, where that is meant."""


@dataclass(frozen=True, kw_only=True)
class QuantizeResult(OptimizeResult):
    layers: list[QuantizedLayer]
    calibration_samples: int
    held_back_samples: int
    speedup: float | None
    """Float32's time over the result's, on onnxruntime with one thread on this machine."""
    kl_divergence: float | None = None
    """For a decoder, that of the next token's distribution from float32's, in nats a position."""
    top1_agreement: float | None = None
    """For a decoder, the share of positions at which the likeliest token is float32's."""

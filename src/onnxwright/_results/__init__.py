"""What the public functions return. `to_json` gives what the command line's `--json` prints."""

from onnxwright._results.conversions import (
    CompileResult,
    ExportResult,
    Float16Conversion,
    OptimizeResult,
)
from onnxwright._results.descriptions import (
    ExtractResult,
    ModelInfo,
    ShapesResult,
    Signature,
    SignatureEntry,
    TargetCondition,
    TargetSummary,
)
from onnxwright._results.findings import CheckResult, Finding, RepairResult
from onnxwright._results.verification import Divergence, Verification

__all__ = [
    "CheckResult",
    "CompileResult",
    "Divergence",
    "ExportResult",
    "ExtractResult",
    "Finding",
    "Float16Conversion",
    "ModelInfo",
    "OptimizeResult",
    "RepairResult",
    "ShapesResult",
    "Signature",
    "SignatureEntry",
    "TargetCondition",
    "TargetSummary",
    "Verification",
]

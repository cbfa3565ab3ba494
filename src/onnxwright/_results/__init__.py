"""What the public functions return. `to_json` gives what the command line's `--json` prints."""

from onnxwright._results.benchmarks import BenchResult, Measurement, NodeTime
from onnxwright._results.conversions import (
    CompileResult,
    ExportResult,
    Float16Conversion,
    OptimizeResult,
    QuantizedLayer,
    QuantizeResult,
)
from onnxwright._results.descriptions import (
    ExtractResult,
    ModelInfo,
    MultiplyAdds,
    ShapesResult,
    Signature,
    SignatureEntry,
    TargetCondition,
    TargetSummary,
)
from onnxwright._results.findings import CheckResult, Finding, RepairResult
from onnxwright._results.verification import (
    Divergence,
    OutputComparison,
    ValueDistance,
    Verification,
)

__all__ = [
    "BenchResult",
    "CheckResult",
    "CompileResult",
    "Divergence",
    "ExportResult",
    "ExtractResult",
    "Finding",
    "Float16Conversion",
    "Measurement",
    "ModelInfo",
    "MultiplyAdds",
    "NodeTime",
    "OptimizeResult",
    "OutputComparison",
    "QuantizeResult",
    "QuantizedLayer",
    "RepairResult",
    "ShapesResult",
    "Signature",
    "SignatureEntry",
    "TargetCondition",
    "TargetSummary",
    "ValueDistance",
    "Verification",
]

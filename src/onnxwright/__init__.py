"""Make an ONNX model valid and small, and show that it still computes the same thing.

Only the names in `__all__` are public.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnxwright._errors import ModelError, OnnxwrightError, UsageError, VerificationError
from onnxwright._results import (
    BenchResult,
    CheckResult,
    CompileResult,
    Divergence,
    ExportResult,
    ExtractResult,
    Finding,
    Float16Conversion,
    Measurement,
    ModelInfo,
    MultiplyAdds,
    NodeTime,
    OptimizeResult,
    OutputComparison,
    QuantizedLayer,
    QuantizeResult,
    RepairResult,
    ShapesResult,
    Signature,
    SignatureEntry,
    TargetCondition,
    TargetSummary,
    ValueDistance,
    Verification,
)
from onnxwright._version import __version__

if TYPE_CHECKING:
    from onnxwright._api.benchmarking import bench
    from onnxwright._api.checking import check, repair
    from onnxwright._api.compiling import compile
    from onnxwright._api.exporting import export, register_lowering
    from onnxwright._api.inspecting import extract, info, view
    from onnxwright._api.optimizing import optimize, rules
    from onnxwright._api.quantizing import quantize
    from onnxwright._api.reporting import report
    from onnxwright._api.shaping import shapes, signature
    from onnxwright._api.targeting import targets
    from onnxwright._api.verifying import verify
    from onnxwright._api.viewer import Viewer
    from onnxwright._native.session import ExecutionSession, OMExecutionSession
    from onnxwright._native.stream import Stream

__all__ = [
    "BenchResult",
    "CheckResult",
    "CompileResult",
    "Divergence",
    "ExecutionSession",
    "ExportResult",
    "ExtractResult",
    "Finding",
    "Float16Conversion",
    "Measurement",
    "ModelError",
    "ModelInfo",
    "MultiplyAdds",
    "NodeTime",
    "OMExecutionSession",
    "OnnxwrightError",
    "OptimizeResult",
    "OutputComparison",
    "QuantizeResult",
    "QuantizedLayer",
    "RepairResult",
    "ShapesResult",
    "Signature",
    "SignatureEntry",
    "Stream",
    "TargetCondition",
    "TargetSummary",
    "UsageError",
    "ValueDistance",
    "Verification",
    "VerificationError",
    "Viewer",
    "__version__",
    "bench",
    "check",
    "compile",
    "export",
    "extract",
    "info",
    "optimize",
    "quantize",
    "register_lowering",
    "repair",
    "report",
    "rules",
    "shapes",
    "signature",
    "targets",
    "verify",
    "view",
]

_HOMES = {
    "_api.benchmarking": ("bench",),
    "_api.checking": ("check", "repair"),
    "_api.compiling": ("compile",),
    "_api.exporting": ("export", "register_lowering"),
    "_api.inspecting": ("extract", "info", "view"),
    "_api.optimizing": ("optimize", "rules"),
    "_api.quantizing": ("quantize",),
    "_api.reporting": ("report",),
    "_api.shaping": ("shapes", "signature"),
    "_api.targeting": ("targets",),
    "_api.verifying": ("verify",),
    "_api.viewer": ("Viewer",),
    "_native.session": ("ExecutionSession", "OMExecutionSession"),
    "_native.stream": ("Stream",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import the functions on first use, as `onnx` is slow to load and `--help` needs none."""
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"onnxwright.{module}"), name)
        raise AttributeError(f"module 'onnxwright' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__

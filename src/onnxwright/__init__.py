"""Make an ONNX model valid and small, and show that it still computes the same thing.

Only the names in `__all__` are public.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnxwright._errors import ModelError, OnnxwrightError, UsageError, VerificationError
from onnxwright._results import (
    CheckResult,
    Divergence,
    ExportResult,
    Finding,
    Float16Conversion,
    OptimizeResult,
    RepairResult,
    ShapesResult,
    Signature,
    SignatureEntry,
    TargetCondition,
    TargetSummary,
    Verification,
)
from onnxwright._version import __version__

if TYPE_CHECKING:
    from onnxwright._api import (
        check,
        export,
        optimize,
        register_lowering,
        repair,
        rules,
        shapes,
        signature,
        targets,
        verify,
    )

__all__ = [
    "CheckResult",
    "Divergence",
    "ExportResult",
    "Finding",
    "Float16Conversion",
    "ModelError",
    "OnnxwrightError",
    "OptimizeResult",
    "RepairResult",
    "ShapesResult",
    "Signature",
    "SignatureEntry",
    "TargetCondition",
    "TargetSummary",
    "UsageError",
    "Verification",
    "VerificationError",
    "__version__",
    "check",
    "export",
    "optimize",
    "register_lowering",
    "repair",
    "rules",
    "shapes",
    "signature",
    "targets",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import the functions on first use, as `onnx` is slow to load and `--help` needs none."""
        if name in __all__:
            return getattr(import_module("onnxwright._api"), name)
        raise AttributeError(f"module 'onnxwright' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__

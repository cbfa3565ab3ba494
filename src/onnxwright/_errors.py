"""The exceptions that the public functions raise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxwright._results import Finding, OptimizeResult


class OnnxwrightError(Exception):
    """The base of every error that onnxwright raises on purpose."""


class UsageError(OnnxwrightError):
    """An argument or a file cannot be used. The command line exits with status 2."""


class ModelError(OnnxwrightError):
    """The model has errors that cannot be repaired. The command line exits with status 1."""

    def __init__(self, message: str, findings: Sequence[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = list(findings)


class VerificationError(OnnxwrightError):
    """The result was not shown to be right. The command line exits with status 1."""

    def __init__(self, message: str, result: OptimizeResult | None = None) -> None:
        super().__init__(message)
        self.result = result

"""What a report says first."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from onnxwright._errors import ModelError, VerificationError
from onnxwright._report.quantized import measured_text
from onnxwright._report.text import Tone, counted, disagreement_text, largest_error_text
from onnxwright._report.timings import conditions_text, headline
from onnxwright._results import (
    BenchResult,
    CheckResult,
    CompileResult,
    ExportResult,
    OptimizeResult,
    QuantizeResult,
    Verification,
)

Outcome: TypeAlias = (
    BenchResult | OptimizeResult | CheckResult | Verification | ModelError | VerificationError
)


class Verdict(NamedTuple):
    tone: Tone | Literal["neutral"]
    headline: str
    detail: str = ""


def verdict_on(outcome: Outcome) -> Verdict:
    match outcome:
        case BenchResult():
            return Verdict("neutral", headline(outcome), conditions_text(outcome))
        case CheckResult():
            return _on_findings(outcome)
        case ModelError():
            message = str(outcome)
            for finding in outcome.findings[:1]:  # They follow in the message, and in the report.
                message = message.partition(f"\n{finding.severity}[")[0]
            return Verdict("bad", "Failed: nothing was written", message)
        case VerificationError(result=OptimizeResult(verification=found)) if (
            found.status == "failed"
        ):
            return Verdict("bad", f"Failed: {disagreement_text(found)}", str(outcome))
        case VerificationError():
            return Verdict("bad", "Failed: the result was not verified", str(outcome))
        case Verification():
            return _on_comparison(outcome, "the results agree")
        case ExportResult():
            return _on_comparison(outcome.verification, "the model computes what PyTorch does")
        case QuantizeResult(verification=Verification(status="passed")):
            return Verdict("good", "Quantized: within the error budget", measured_text(outcome))
        case CompileResult():
            return _on_comparison(outcome.verification, "the library computes what the model does")
    return _on_comparison(outcome.verification, "the result computes what the original does")


def _on_findings(result: CheckResult) -> Verdict:
    if not result.findings:
        return Verdict("good", "Passed: no errors and no warnings")
    errors, repairable = len(result.errors), sum(each.repairable for each in result.findings)
    counts = f"{counted(errors, 'error')}, {counted(len(result.findings) - errors, 'warning')}"
    detail = f"{repairable:,} of them can be repaired by onnxwright." if repairable else ""
    if errors:
        return Verdict("bad", f"Failed: {counts}", detail)
    return Verdict("doubtful", f"Valid: {counts}", detail)


def _on_comparison(verification: Verification, agreement: str) -> Verdict:
    if verification.status == "skipped":
        return Verdict("doubtful", "Not verified", verification.reason or "")
    if verification.status == "failed":
        return Verdict(
            "bad", f"Failed: {disagreement_text(verification)}", verification.reason or ""
        )
    detail = f"Compared on {counted(len(verification.runs), 'input set')}."
    if verification.max_error is not None:
        detail += f" The {largest_error_text(verification)}."
    return Verdict("good", f"Verified: {agreement}", detail)

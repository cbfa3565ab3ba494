"""Results as a person reads them."""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright._cli.terminal import say, say_table
from onnxwright._results import Finding, OptimizeResult, Signature, Verification


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def show_findings(findings: Sequence[Finding]) -> None:
    for finding in findings:
        say(f"{finding}\n")


def show_verification(verification: Verification) -> None:
    if verification.status == "passed":
        runs = counted(len(verification.runs), "input set")
        say(f"Verified on {runs}; the largest relative error is {verification.max_error:.1e}.")
    else:
        verdict = "Not verified." if verification.status == "skipped" else "The models differ."
        say(f"{verdict} {verification.reason}")
    for run in verification.runs:
        say("  " + (", ".join(f"{name} {shape}" for name, shape in run.items()) or "(no inputs)"))
    if found := verification.first_divergence:
        say(f"The first difference is at node '{found.node}': {found.detail}.")
    for note in verification.notes:
        say(f"Note: {note}")


def show_optimization(result: OptimizeResult) -> None:
    show_findings(result.findings)
    before, after = result.operators_before, result.operators_after
    rows = [(name, before.get(name, 0), after.get(name, 0)) for name in before | after]
    rows += [("All nodes", result.nodes_before, result.nodes_after)]
    rows += [("Bytes", result.bytes_before, result.bytes_after)]
    cells = [(name, f"{a:,}", f"{b:,}", f"{b - a:+,}" if a != b else "") for name, a, b in rows]
    say_table([("Operator", "Before", "After", "Change"), *cells], "<>>>")
    say("")
    if half := result.fp16:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in half.kept.items())
        kept = f" Kept in float32: {reasons}." if reasons else ""
        say(f"Converted {counted(half.converted, 'node')} to float16.{kept}")
    for note in result.notes:
        say(f"Note: {note}")
    show_verification(result.verification)


def show_signature(signature: Signature) -> None:
    rows = [("", "Name", "Type", "Shape")]
    for side, entries in (("input", signature.inputs), ("output", signature.outputs)):
        for entry in entries:
            sizes = ", ".join("?" if size is None else str(size) for size in entry.shape or ())
            rows.append(
                (side, entry.name, entry.type, "unknown" if entry.shape is None else f"[{sizes}]")
            )
    say_table(rows, "<<<<")

"""Results as a person reads them."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from onnxwright._cli.terminal import say, say_table
from onnxwright._report.text import (
    byte_count,
    counted,
    disagreement_text,
    error_text,
    largest_error_text,
    notable_first,
    output_error_text,
    run_text,
    shape_text,
    shortened,
)
from onnxwright._results import (
    ExportResult,
    Finding,
    Float16Conversion,
    ModelInfo,
    OptimizeResult,
    OutputComparison,
    Signature,
    TargetSummary,
    Verification,
)

_MOST_PASSED = 12
_MOST_AGREEING_OUTPUTS = 4


def show_findings(findings: Sequence[Finding]) -> None:
    for finding in findings:
        say(f"{finding}\n", "bad" if finding.severity == "error" else "doubtful")


def show_notes(notes: Sequence[str]) -> None:
    for note in notes:
        say(f"Note: {note}")


def show_verification(verification: Verification) -> None:
    if verification.status == "passed":
        runs = counted(len(verification.runs), "input set")
        say(f"Verified on {runs}; the {largest_error_text(verification)}.", "good")
    elif verification.status == "skipped":
        say(f"Not verified. {verification.reason}", "doubtful")
    else:
        say(f"Failed: {disagreement_text(verification)}. {verification.reason}", "bad")
    for run in verification.runs:
        say(f"  {run_text(run)}")
    show_outputs(verification.outputs, _MOST_PASSED if verification.status == "passed" else None)
    if found := verification.first_divergence:
        say(f"The first difference is at node '{found.node}': {found.detail}.")
    tabled = {f"'{each.name}': {each.reason}" for each in verification.outputs}
    show_notes([note for note in verification.notes if note not in tabled])


def show_outputs(outputs: Sequence[OutputComparison], most: int | None = None) -> None:
    """Those that differ, were excused or were not compared, and the worst few of the others."""
    ordered, notable = notable_first(outputs)
    shown = ordered[: notable + _MOST_AGREEING_OUTPUTS][:most]
    rows = [
        ("", each.name, output_error_text(each), error_text(each.tolerance), each.reason or "")
        for each in shown
    ]
    if rows:
        say_table([("", "Output", "Error", "Tolerance", ""), *rows], "<<>><")
    if rest := len(ordered) - len(shown):
        how = "are listed by --json" if notable > len(shown) else "agreed at least as well"
        say(f"  {counted(rest, 'more output')} {how}.")


def show_float16(half: Float16Conversion | None) -> None:
    if half:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in half.kept.items())
        kept = f" Kept in float32: {reasons}." if reasons else ""
        say(f"Converted {counted(half.converted, 'node')} to float16.{kept}")
        if half.stored:
            say(f"Stored {counted(half.stored, 'weight')} of float32 nodes as float16.")


def show_optimization(result: OptimizeResult) -> None:
    show_findings(result.findings)
    before, after = result.operators_before, result.operators_after
    same = [name for name in before if before[name] == after.get(name)]
    rows = [(n, before.get(n, 0), after.get(n, 0)) for n in before | after if n not in same]
    if same:
        nodes = sum(before[name] for name in same)
        rows += [(f"{len(same):,} unchanged", nodes, nodes)]
    rows += [("All nodes", result.nodes_before, result.nodes_after)]
    rows += [("Bytes", result.bytes_before, result.bytes_after)]
    cells = [(name, f"{a:,}", f"{b:,}", f"{b - a:+,}" if a != b else "") for name, a, b in rows]
    say_table([("Operator", "Before", "After", "Change"), *cells], "<>>>")
    say("")
    show_float16(result.fp16)
    show_notes(result.notes)
    show_verification(result.verification)


def show_signature(signature: Signature) -> None:
    rows = [("", "Name", "Type", "Shape")]
    for side, entries in (("input", signature.inputs), ("output", signature.outputs)):
        rows += [(side, entry.name, entry.type, shape_text(entry)) for entry in entries]
    say_table(rows, "<<<<")


def show_info(info: ModelInfo) -> None:
    types = ", ".join(f"{count:,} {name}" for name, count in info.parameters_by_type.items())
    cost = info.multiply_adds
    facts = [
        ("Producer", f"{info.producer} {info.producer_version}".strip() or "not stated"),
        ("IR version", str(info.ir_version)),
        ("Opsets", ", ".join(f"{domain} {version}" for domain, version in info.opsets.items())),
        ("Size", byte_count(info.bytes)),
        ("Parameters", f"{info.parameters:,}" + (types and f" ({types})")),
    ]
    facts += [("Metadata", shortened(f"{k} = {v}", 88)) for k, v in info.metadata.items()]
    say_table(facts, "<<")
    say("")
    show_signature(info.signature)
    say("")
    counts = [*info.operators.items(), ("All nodes", info.nodes)]
    say_table([("Operator", "Count"), *((name, f"{n:,}") for name, n in counts)], "<>")
    formula = cost.formula if cost.count is None else f"{cost.count:,}"
    say("\n" + textwrap.fill(f"Multiply-adds: {formula}", 100, subsequent_indent="  "))
    for line in cost.not_counted:
        say(f"Not counted: {line}")
    show_notes(cost.notes)
    if info.errors:
        say(f"The model has {counted(info.errors, 'error')}. See `onnxwright check`.", "bad")


def show_targets(targets: Sequence[TargetSummary]) -> None:
    rows = [
        (
            t.name,
            f"{t.opsets[0]} to {t.opsets[1]}",
            str(t.ir_version or ""),
            t.source.split(". ")[0],
        )
        for t in targets
    ]
    say_table([("Target", "Opsets", "IR", "Source"), *rows], "<<><")


def show_target(target: TargetSummary) -> None:
    operators = ["all standard ones" if kind == "*" else kind for kind in target.operators]
    facts = {
        target.name: target.description or "a target",
        "Source": target.source,
        "Opsets": f"{target.opsets[0]} to {target.opsets[1]}",
        "IR version": f"up to {target.ir_version}" if target.ir_version else "any",
        "Local functions": "read" if target.functions else "not read",
        "Types": "any" if target.types is None else ", ".join(target.types),
        "Operators": ", ".join(operators),
        "Missing": ", ".join(target.missing),
    }
    for label, text in facts.items():
        if text:
            say(textwrap.fill(f"{label}: {text}", 100, subsequent_indent="  "))
    titles = {"refused": "Refused", "miscomputed": "Silently miscomputed", "warning": "Doubtful"}
    for effect, title in titles.items():
        if conditions := [each for each in target.conditions if each.effect == effect]:
            say(f"\n{title}:")
        for each in conditions:
            line = f"  {', '.join(each.operators).replace('*', 'Any operator')}: {each.message}"
            say(textwrap.fill(line, 100, subsequent_indent="    "))


def show_export(result: ExportResult) -> None:
    calls, nodes = sum(result.aten_operators.values()), result.nodes_after
    say(
        f"{counted(calls, 'PyTorch call')} became {counted(nodes, 'node')},"
        f" in {result.bytes_after:,} bytes."
    )
    for title, counts in (
        ("PyTorch", result.aten_operators),
        ("Decomposed", result.decomposed),
        ("ONNX", result.operators_after),
    ):
        if counts:
            listed = ", ".join(f"{name} {count}" for name, count in counts.items())
            say(textwrap.fill(f"{title}: {listed}", 100, subsequent_indent="  "))
    say("Seconds: " + ", ".join(f"{stage} {spent:.1f}" for stage, spent in result.seconds.items()))
    show_float16(result.fp16)
    show_notes(result.notes)
    show_verification(result.verification)

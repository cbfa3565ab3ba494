"""What a report holds, whatever its format."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from onnxwright._errors import ModelError, VerificationError
from onnxwright._report.neighbourhood import Atlas, Neighbourhood, sketch
from onnxwright._report.plot import Plot
from onnxwright._report.quantized import (
    SPEED_CONDITIONS,
    ShareChart,
    predictions,
    samples_text,
    schemes_text,
    unfused_text,
)
from onnxwright._report.text import (
    byte_count,
    error_text,
    kind_text,
    notable_first,
    output_error_text,
    shortened,
    side_names,
)
from onnxwright._report.timings import Profile, profiles
from onnxwright._report.verdict import Outcome, Verdict, verdict_on
from onnxwright._results import (
    BenchResult,
    CheckResult,
    CompileResult,
    Divergence,
    ExportResult,
    Finding,
    OptimizeResult,
    QuantizeResult,
    Signature,
    Verification,
)

_Shown = TypeVar("_Shown")


class Side(NamedTuple):
    """One of the models that a report is about."""

    signature: Signature
    operators: Mapping[str, int]
    atlas: Atlas


class Figure(NamedTuple):
    label: str
    text: str
    remark: str = ""


class Bar(NamedTuple):
    """`share` is its length in percent."""

    label: str
    text: str
    share: float
    remark: str = ""


@dataclass
class Page:
    outcome: Outcome
    title: str
    first: Side | None
    second: Side | None
    seconds: Mapping[str, float]
    rule_summaries: Mapping[str, str]
    trace: Verification | None = None
    """A comparison that was made for the plot alone."""

    @cached_property
    def verdict(self) -> Verdict:
        return verdict_on(self.outcome)

    @cached_property
    def conversion(self) -> OptimizeResult | None:
        outcome = self.outcome
        result = outcome.result if isinstance(outcome, VerificationError) else outcome
        return result if isinstance(result, OptimizeResult) else None

    @cached_property
    def verification(self) -> Verification | None:
        if isinstance(self.outcome, Verification):
            return self.outcome
        return self.conversion.verification if self.conversion else None

    @property
    def sections(self) -> dict[str, str]:
        """The headings of those that have something to say. What explains a failure comes first."""
        if isinstance(self.outcome, BenchResult):
            titles = {name: f"Profile of {each.title}" for name, each in self.profiles.items()}
            return {"models": "Models", **titles}
        conversion, verification = self.conversion, self.verification
        compared = verification and verification.status != "skipped" and not self.quantized
        sections = {
            "divergence": self.divergence and "First difference",
            "outputs": self.output_errors and "Outputs",
            "layers": self.quantized and self.quantized.layers and "Layers",
            "operators": self.operators and "Operators",
            "rules": conversion and "Rules applied",
            "findings": self.findings and ("Repairs" if conversion else "Findings"),
            "signatures": self.signatures and "Signature",
            "stages": self.seconds and "Time",
            "errors": compared and "Error along the network",
        }
        early = ["divergence", "outputs", "errors"] if self.divergence or not conversion else []
        order = [*early, *(() if conversion else ["findings"]), *sections]
        return {name: title for name in order if isinstance(title := sections[name], str)}

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        """By section."""
        found = profiles(self.outcome) if isinstance(self.outcome, BenchResult) else []
        return {f"profile{number}": each for number, each in enumerate(found, 1)}

    @property
    def figures(self) -> list[Figure]:
        if isinstance(self.outcome, BenchResult):
            return []
        figures, result = list[Figure](), self.conversion
        if quantized := self.quantized:
            figures += _quantization_figures(quantized)
        elif result:
            nodes, size = (result.nodes_before, result.nodes_after), result.bytes_before
            growth = "" if isinstance(result, CompileResult) else _change(size, result.bytes_after)
            figures += [
                Figure("Nodes", f"{nodes[1]:,}", f"from {nodes[0]:,}{_change(*nodes)}"),
                Figure(
                    "Size",
                    byte_count(result.bytes_after),
                    f"from {byte_count(size)}{growth}",
                ),
            ]
        elif self.operators:
            for side, counts in zip(self.sides, zip(*self.operators.values())):
                label = f"Nodes in {side}" if len(self.sides) > 1 else "Nodes"
                figures.append(Figure(label, f"{sum(counts):,}"))
        if result and (half := result.fp16):
            kept = ", ".join(f"{count:,} {reason}" for reason, count in half.kept.items())
            figures.append(Figure("In float16", f"{half.converted:,}", kept and f"kept: {kept}"))
        if isinstance(result, CompileResult):
            figures.append(Figure("Built for", result.cpu, f"by {result.compiler}"))
        if self.verification and (error := self.verification.max_error) is not None:
            text = f"{error:.3g}" if quantized else error_text(error)
            figures.append(Figure("Largest error", text, "relative"))
        if self.seconds:
            figures.append(Figure("Time", f"{sum(self.seconds.values()):.1f} s"))
        return figures

    @property
    def notes(self) -> list[str]:
        result = self.conversion
        holders = (result or self.outcome, self.verification)
        noted = (BenchResult, OptimizeResult, CheckResult, Verification)
        notes = [note for each in holders if isinstance(each, noted) for note in each.notes]
        if self.quantized and (unfused := unfused_text(self.quantized.layers)):
            notes.append(unfused)
        if self.verification and self.verification.repro:
            notes.append(
                f"A small model that shows the difference is in {self.verification.repro}."
            )
        if self.trace and self.trace.status == "skipped":
            notes.append(f"The error along the network was not traced. {self.trace.reason}")
        # The trace knows nothing of float16's tolerance.
        if self.trace and self.trace.status == "failed" and not (result and result.fp16):
            notes.append(f"The closer comparison for the plot did not pass: {self.trace.reason}")
        return list(dict.fromkeys(notes))

    @property
    def sides(self) -> list[str]:
        if self.conversion:
            return ["Translated" if self.exported else "Before", "After"]
        if self.first and self.second and self.verification:
            return [shortened(name, 24) for name in side_names(self.verification)]
        return ["Count"]

    @property
    def exported(self) -> ExportResult | None:
        return self.conversion if isinstance(self.conversion, ExportResult) else None

    @property
    def quantized(self) -> QuantizeResult | None:
        return self.conversion if isinstance(self.conversion, QuantizeResult) else None

    @cached_property
    def share_chart(self) -> ShareChart | None:
        layers = self.quantized.layers if self.quantized else []
        return ShareChart(layers) if any(layer.share for layer in layers) else None

    @cached_property
    def operators(self) -> dict[str, list[int]]:
        """Each operator's count on each of the `sides`."""
        if result := self.conversion:
            counts: list[Mapping[str, int]] = [result.operators_before, result.operators_after]
        else:
            counts = [side.operators for side in (self.first, self.second) if side]
        rows = {name: [each.get(name, 0) for each in counts] for side in counts for name in side}
        return dict(sorted(rows.items(), key=lambda row: -max(row[1])))

    @property
    def unchanged(self) -> dict[str, int]:
        """The operators of which two sides have equally many."""
        rows = self.operators.items() if len(self.sides) == 2 else ()
        return {name: before for name, (before, after) in rows if before == after}

    @property
    def rules(self) -> list[Bar]:
        counts = self.conversion.rules if self.conversion else {}
        most = max([1, *counts.values()])
        return [
            Bar(name, f"{count:,}", 100 * count / most, self.rule_summaries.get(name, ""))
            for name, count in counts.items()
        ]

    @property
    def findings(self) -> Sequence[Finding]:
        if isinstance(self.outcome, CheckResult | ModelError):
            return self.outcome.findings
        return self.conversion.findings if self.conversion else []

    @property
    def finding_counts(self) -> Counter[tuple[str, str]]:
        return Counter((each.severity, each.code) for each in self.findings)

    def drawn_findings(
        self, most: int
    ) -> tuple[list[tuple[Finding, Neighbourhood | None]], list[Finding]]:
        """Some with their surroundings, and the rest. A common code crowds out no rare one."""
        seen, turns = Counter[str](), []
        for finding in self.findings:
            seen[finding.code] += 1
            turns.append(seen[finding.code])
        chosen = set(sorted(range(len(turns)), key=turns.__getitem__)[:most])
        drawn = [
            (finding, self.first.atlas.of_finding(finding) if self.first else None)
            for index, finding in enumerate(self.findings)
            if index in chosen
        ]
        return drawn, [each for index, each in enumerate(self.findings) if index not in chosen]

    @property
    def divergence(self) -> Divergence | None:
        return self.verification.first_divergence if self.verification else None

    @property
    def divergence_facts(self) -> dict[str, str]:
        found = self.divergence
        assert found is not None and self.verification is not None
        facts = {
            "Kind": kind_text(self.verification),
            "Module": found.module,
            "Value": found.value,
            "Its error": None if found.error is None else f"{found.error:.1e}",
            "Its inputs' error": None if found.input_error is None else f"{found.input_error:.1e}",
            "Shapes": ", ".join(f"{shortened(n, 24)} {shape}" for n, shape in found.shapes.items()),
            "Done in one step": ", ".join(found.merged),
            f"In {side_names(self.verification)[1]}": found.counterpart
            if found.counterpart != found.node
            else None,
            "Also differing": ", ".join(found.later),
        }
        return {label: text for label, text in facts.items() if text}

    @property
    def divergence_drawings(self) -> dict[str, Neighbourhood]:
        found = self.divergence
        assert found is not None and self.verification is not None
        first = self.first.atlas.of_node(found.node, found.value) if self.first else None
        if self.first is None or self.exported:  # Its graph was never written.
            first = sketch(found, self.failed_outputs)
        if self.second is None or found.counterpart is None:
            return self._captioned(first, None)
        return self._captioned(first, self.second.atlas.of_node(found.counterpart, found.value))

    @property
    def signatures(self) -> dict[str, Signature]:
        before = self.first.signature if self.first else None
        after = self.second.signature if self.second else None
        if isinstance(self.conversion, CompileResult):
            after = self.conversion.signature
        return self._captioned(before, after)

    def _captioned(self, first: _Shown | None, second: _Shown | None) -> dict[str, _Shown]:
        """Two that are the same are shown once."""
        if first and second and first != second:
            return dict(zip(self.sides, (first, second)))
        caption = "Both sides" if first and second else ""
        return {caption: only} if (only := first or second) else {}

    @property
    def stages(self) -> list[Bar]:
        longest = max([1e-9, *self.seconds.values()])
        return [Bar(name, f"{s:.2f} s", 100 * s / longest) for name, s in self.seconds.items()]

    @cached_property
    def plot(self) -> Plot | None:
        source = self.trace or self.verification
        marked = self.divergence.value if self.divergence else None
        return Plot(source.errors_along, marked) if source and source.errors_along else None

    @property
    def failed_outputs(self) -> list[str]:
        failed = self.verification and self.verification.status == "failed"
        outputs = self.verification.outputs if self.verification and failed else []
        return [each.name for each in outputs if each.compared and each.reason]

    @property
    def output_errors(self) -> list[Bar]:
        outputs, _ = notable_first(self.verification.outputs if self.verification else [])
        return [
            Bar(
                each.name,
                output_error_text(each),
                _logarithmic_share(each.error or 0),
                f"Tolerance {error_text(each.tolerance)}. {each.reason or ''}".rstrip(),
            )
            for each in outputs
        ]


def _quantization_figures(result: QuantizeResult) -> Iterator[Figure]:
    before, after = result.bytes_before, result.bytes_after
    yield Figure("Size", byte_count(after), f"from {byte_count(before)}{_change(before, after)}")
    yield from (Figure(*each) for each in predictions(result))
    if result.speedup is not None:
        yield Figure("Speed-up", f"{result.speedup:.2f}x", SPEED_CONDITIONS)
    yield Figure("Layers", f"{len(result.layers):,}", f"of which {schemes_text(result.layers)}")
    if result.calibration_samples:
        samples = result.calibration_samples + result.held_back_samples
        yield Figure("Samples", f"{samples:,}", f"of which {samples_text(result)}")


def _logarithmic_share(error: float) -> float:
    """On a scale from 1e-9 to 1."""
    return 100 + 100 / 9 * math.log10(min(1, max(error, 1e-9)))


def _change(before: int, after: int) -> str:
    percent = round(100 * (after - before) / before) if before else 0
    return f" ({percent:+,}%)" if percent else ""

"""A profile as one typical call: its nodes end to end, under the modules that they belong to."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from onnxwright._ir.provenance import enclosing_modules
from onnxwright._results import BenchResult, Measurement, NodeTime


@dataclass
class Span:
    """In milliseconds. One without a `row` is a module."""

    name: str
    depth: int
    start: float
    end: float
    row: NodeTime | None = None
    caption: str = ""
    """Its name, as short as it can be under the spans around it."""


def spans_of(measurement: Measurement) -> list[Span]:
    """Each comes before those in it."""
    spans, around, now = list[Span](), list[Span](), 0.0
    for row in measurement.nodes:
        modules, end = enclosing_modules(row.module), now + row.ms
        around = [span for span, name in zip(around, modules) if span.name == name]
        for depth in range(len(around), len(modules)):
            own = modules[depth].removeprefix(f"{modules[depth - 1]}.")
            around.append(Span(modules[depth], depth, now, end, caption=own))
            spans.append(around[-1])
        for span in around:
            span.end = end
        spans.append(Span(row.inner or row.node, len(around), now, end, row, row.operator))
        now = end
    return spans


def side_text(measurement: Measurement) -> str:
    is_library = measurement.runtime == "library"
    return measurement.model + ("" if is_library else f" on {measurement.runtime}")


def chrome_trace(result: BenchResult) -> dict[str, Any]:
    """Each measurement is a process."""
    events: list[dict[str, Any]] = []
    for number, measurement in enumerate(result.results, 1):
        place = {"pid": number, "tid": number}
        title = {"name": side_text(measurement)}
        events.append({"ph": "M", "name": "process_name", **place, "args": title})
        for span in spans_of(measurement):
            # Viewers nest spans by whole nanoseconds.
            start, end = (round(1e6 * ms) for ms in (span.start, span.end))
            times = {"ts": start / 1e3, "dur": (end - start) / 1e3}
            kind, details = ("node", asdict(span.row)) if span.row else ("module", {})
            event = {"ph": "X", "name": span.name, "cat": kind, "args": details}
            events.append(event | place | times)
    return {"traceEvents": events, "displayTimeUnit": "ms"}

"""What `bench` found, in words and tables, for a terminal or a page."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from onnxwright._ir.provenance import enclosing_modules
from onnxwright._report.text import byte_count, counted, error_text, run_text
from onnxwright._report.timeline import Span, side_text, spans_of
from onnxwright._results import BenchResult, Measurement, NodeTime

_LEAST_MODULE_SHARE = 0.01
_LEAST_DRAWN_SHARE = 0.0005
_MOST_DEPTH = 12


def milliseconds(ms: float) -> str:
    if ms < 0.1:
        return f"{1e3 * ms:.1f} µs"
    return f"{ms:,.{0 if ms >= 100 else 1 if ms >= 10 else 2 if ms >= 1 else 3}f} ms"


def _rate(count: float | None) -> str:
    return "" if count is None else f"{count:,.{0 if count >= 100 else 1 if count >= 1 else 3}f}"


def speed_text(measurement: Measurement) -> str:
    """Against the first."""
    if (speedup := measurement.speedup) is None:
        return ""
    if measurement.within_noise:
        return "within noise"
    return f"{speedup:.2f}x faster" if speedup > 1 else f"{1 / speedup:.2f}x slower"


def conditions_text(result: BenchResult) -> str:
    threads = counted(result.threads, "thread") if result.threads else "each runtime's own threads"
    return f"Timed with {threads} on {run_text(result.shapes)}."


def headline(result: BenchResult) -> str:
    first, *others = result.results
    if not others:
        return f"{side_text(first)} takes {milliseconds(first.median_ms)}"
    told = [each for each in others if not each.within_noise]
    if not told:
        return f"The difference{'s are' if len(others) > 1 else ' is'} within the noise"
    best = min(told, key=lambda each: each.median_ms)
    return f"{side_text(best)} is {speed_text(best)} than {side_text(first)}"


def comparison(result: BenchResult) -> dict[str, list[str]]:
    """The columns that have something to say, by heading."""
    rows = [
        {
            "Median": milliseconds(each.median_ms),
            "Against the first": speed_text(each),
            "p99": milliseconds(each.p99_ms),
            "Calls/s": _rate(each.calls_per_second),
            "Prompt tokens/s": _rate(each.prompt_tokens_per_second),
            "Generated tokens/s": _rate(each.generated_tokens_per_second),
            "Load": milliseconds(each.load_ms),
            "Peak memory": f"{each.peak_mb:,.0f} MB",
            "Size": byte_count(each.bytes),
            "Error": "" if each.error is None else error_text(each.error),
        }
        for each in result.results
    ]
    columns = {heading: [row[heading] for row in rows] for heading in rows[0]}
    return {heading: cells for heading, cells in columns.items() if any(cells)}


class Line(NamedTuple):
    """A row of a profile's table. `share` is in percent of a call."""

    name: str
    time: str
    share: float
    depth: int = 0
    kernel: str = ""
    rate: str = ""
    """Billions of multiply-adds a second."""
    fused: tuple[str, ...] = ()


class Profile:
    def __init__(self, measurement: Measurement) -> None:
        self.measurement, self.title = measurement, side_text(measurement)

    def share(self, ms: float) -> float:
        return 100 * ms / self.measurement.median_ms

    @cached_property
    def nodes(self) -> list[Line]:
        """The slowest first."""
        return [
            self._line(row.node + (f" > {row.inner}" if row.inner else ""), [row])._replace(
                kernel=_kernel_text(row), fused=tuple(row.fused)
            )
            for row in sorted(self.measurement.nodes, key=lambda row: -row.ms)
        ]

    @cached_property
    def operators(self) -> list[Line]:
        groups: dict[str, list[NodeTime]] = {}
        for row in self.measurement.nodes:
            # The pieces of a normalization or an activation go by the operator that they became.
            is_fusion = row.fused and row.multiply_adds == 0 and row.kernel[:1].isupper()
            groups.setdefault(row.kernel if is_fusion else row.operator or row.node, []).append(row)
        return sorted(map(self._line, groups, groups.values()), key=lambda line: -line.share)

    @cached_property
    def modules(self) -> list[Line]:
        """As a tree, without the small ones."""
        groups: dict[str, list[NodeTime]] = {}
        children: dict[str, dict[str, None]] = {}
        for row in self.measurement.nodes:
            path = enclosing_modules(row.module)[:_MOST_DEPTH]
            for parent, module in zip(["", *path], path):
                groups.setdefault(module, []).append(row)
                children.setdefault(parent, {})[module] = None

        def below(parent: str, depth: int) -> Iterator[Line]:
            for module in children.get(parent, ()):
                line = self._line(module, groups[module])._replace(depth=depth)
                if line.share >= 100 * _LEAST_MODULE_SHARE:
                    yield line
                    yield from below(module, depth + 1)

        return list(below("", 0))

    @cached_property
    def spans(self) -> list[Span]:
        """Those that are wide enough to be seen."""
        least = _LEAST_DRAWN_SHARE * self.measurement.median_ms
        return [
            span
            for span in spans_of(self.measurement)
            if span.end - span.start >= least and span.depth <= _MOST_DEPTH
        ]

    @property
    def remainder(self) -> str:
        rest = self.measurement.median_ms - sum(row.ms for row in self.measurement.nodes)
        if self.share(rest) < 1:
            return ""
        return f"{milliseconds(rest)} ({self.share(rest):.0f}%) go to passing inputs and outputs."

    def _line(self, name: str, rows: list[NodeTime]) -> Line:
        ms = sum(row.ms for row in rows)
        counts = [row.multiply_adds for row in rows]
        work = 0 if None in counts else sum(filter(None, counts))
        rate = f"{work / ms / 1e6:,.1f}" if work else ""
        return Line(name, milliseconds(ms), self.share(ms), rate=rate)


def _kernel_text(row: NodeTime) -> str:
    is_plain = row.kernel == row.operator or not row.operator
    return row.kernel if is_plain else f"{row.operator} as {row.kernel}"


def profiles(result: BenchResult) -> list[Profile]:
    return [Profile(each) for each in result.results if each.nodes]

"""Take all figures of sides that have loaded their models."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from onnxwright._bench.kernels import profile_kernels
from onnxwright._bench.profiles import module_times, node_times
from onnxwright._bench.sides import Side
from onnxwright._bench.timing import Times, is_within_noise, time_in_turn
from onnxwright._bench.workload import Workload
from onnxwright._compare.budget import relative_error
from onnxwright._results import BenchResult, Measurement
from onnxwright._runners.probe import drawing_nodes


@dataclass(frozen=True)
class Race:
    loaded: dict[Side, float]
    """The milliseconds that each side took to load."""
    workload: Workload
    seconds: float
    threads: int | None
    progress: Callable[[str], None]

    def run(self, profiler_folder: Path | None) -> BenchResult:
        sides, work, generation = list(self.loaded), self.workload.timed, self.workload.generation
        timed = work if work.caches else work._replace(sets=work.sets[:1])
        settings = self.seconds, self.threads, self.progress
        times = time_in_turn(sides, timed, *settings)
        results = [self._measured(*each) for each in zip(sides, times)]
        if generation:
            steps = times if generation is work else time_in_turn(sides, generation, *settings)
            results = [self._with_rates(*each) for each in zip(results, steps)]
        results = [
            replace(result, peak_mb=side.ask("peak_bytes") / 1e6)
            for side, result in zip(sides, results)
        ]
        notes = list(self.workload.notes)
        for index, (error, note) in enumerate(self._errors(sides), 1):
            notes += [note] * bool(note)
            results[index] = replace(
                results[index],
                speedup=times[0].median / times[index].median,
                within_noise=is_within_noise(times[0], times[index]),
                error=error,
            )
        for index, side in enumerate(sides if profiler_folder else ()):
            assert profiler_folder is not None
            self.progress(f"Profiling {side.title}")
            median = times[index].median
            kernels = profile_kernels(side, timed, self.seconds / 4, median, profiler_folder)
            side.stop()  # The next one's files take the same names.
            nodes = node_times(kernels, self.workload.shapes)
            results[index] = replace(results[index], nodes=nodes, modules=module_times(nodes))
        shapes, notes = self.workload.shapes, list(dict.fromkeys(notes))
        return BenchResult(results=results, shapes=shapes, threads=self.threads, notes=notes)

    def _measured(self, side: Side, times: Times) -> Measurement:
        calls = times.calls
        return Measurement(
            model=side.contender.name,
            runtime=side.runtime_name,
            median_ms=times.median,
            p99_ms=float(np.percentile(calls, 99)),
            calls=len(calls),
            calls_per_second=1e3 * len(calls) / sum(calls),
            load_ms=self.loaded[side],
            peak_mb=0,
            bytes=side.contender.bytes,
        )

    def _with_rates(self, result: Measurement, times: Times) -> Measurement:
        prompt, step = self.workload.tokens
        return replace(
            result,
            prompt_tokens_per_second=1e3 * prompt / float(np.median(times.prompts)),
            generated_tokens_per_second=1e3 * step / times.median,
        )

    def _errors(self, sides: list[Side]) -> Iterator[tuple[float | None, str]]:
        """Of each side but the first, with a note."""
        if len(sides) == 1:
            return
        self.progress("Comparing the results")
        wanted = sides[0].ask("results", self.workload.timed)
        draws = any(drawing_nodes(side.contender.document.proto) for side in sides)
        for side in sides[1:]:
            error = _largest_error(wanted, side.ask("results", self.workload.timed))
            if math.isfinite(error):
                yield error, "The error includes that of other random numbers." * draws
            else:
                why = "its outputs differ from the first's in name, type, shape or NaN"
                yield None, f"No error is given for {side.title}: {why}."


def _largest_error(wanted: list[dict[str, Any]], got: list[dict[str, Any]]) -> float:
    if wanted[0].keys() != got[0].keys():
        return math.inf
    columns = ([[each[name] for each in side] for side in (wanted, got)] for name in wanted[0])
    return float(max((relative_error(*each) for each in columns), default=0))

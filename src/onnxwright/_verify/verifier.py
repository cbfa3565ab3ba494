"""Decide whether a second model computes what a first one does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from onnxwright._dims import evaluate, product
from onnxwright._io import Document
from onnxwright._ir import Value, dtypes
from onnxwright._results import Divergence, Verification
from onnxwright._verify.comparison import distance, is_telling
from onnxwright._verify.feeds import GivenInputs
from onnxwright._verify.probe import RunFailure, opened
from onnxwright._verify.reference import Reference, Trial

_TOLERANCES = {dtypes.BFLOAT16: 3e-2, dtypes.FLOAT16: 4e-3, dtypes.FLOAT: 1e-4, dtypes.DOUBLE: 1e-7}
_NOISE_FACTOR = 8
_MOST_NOISE = 0.3
_TIE_SHARE = 1e-4
_MOST_WATCHED = 24
_WATCHED_ELEMENTS = 1 << 25


class _Mismatch(Exception):
    def __init__(self, reason: str, trial: Trial | None = None) -> None:
        super().__init__(reason)
        self.trial = trial


class Verifier:
    """The first model's results are kept, so that several candidates can be judged."""

    def __init__(
        self, document: Document, inputs: GivenInputs | None, progress: Callable[[str], None]
    ) -> None:
        self.reference, self.progress = Reference(document, inputs), progress
        used = {value.dtype for graph in self.reference.graph.graphs() for value in graph.values()}
        self.tolerance = next((t for dtype, t in _TOLERANCES.items() if dtype in used), 1e-4)

    def judge(self, other: Document, *, locate: bool = True) -> Verification:
        reference = self.reference
        self.notes: list[str] = []
        self.worst = 0.0
        try:
            self._compare_interfaces(other)
            self.progress("Running the original")
            reference.pair_draws_with(other)
            try:
                trials = reference.trials()
            except RunFailure as failure:
                return Verification(status="skipped", reason=str(failure))
            self.progress("Running the result")
            compared = self._compare(
                other, trials, [value.name for value in reference.graph.outputs]
            )
            self._look_behind_outputs(other, trials)
        except _Mismatch as mismatch:
            self.progress("Looking for the first difference")
            found = (
                self._first_divergence(other, mismatch.trial) if mismatch.trial and locate else None
            )
            runs = [mismatch.trial.shapes] if mismatch.trial else []
            return Verification(
                status="failed", reason=str(mismatch), runs=runs, first_divergence=found
            )
        if not compared:
            reason = (
                "Rounding alone changes the results on these inputs. Pass real ones with --inputs."
            )
            return Verification(status="skipped", reason=reason)
        runs, notes = [trial.shapes for trial in compared], reference.gaps() + self.notes
        return Verification(status="passed", runs=runs, max_error=self.worst, notes=notes)

    def _compare_interfaces(self, other: Document) -> None:
        mine, theirs = self.reference.model, other.model()
        needed, offered = (
            {v.name for v in side} for side in (mine.required_inputs, theirs.graph.inputs)
        )
        if needed - offered or {value.name for value in theirs.required_inputs} - needed:
            names = [[value.name for value in model.required_inputs] for model in (mine, theirs)]
            raise _Mismatch(f"The inputs differ: {names[0]} against {names[1]}.")
        names = [[value.name for value in model.graph.outputs] for model in (mine, theirs)]
        if names[0] != names[1]:
            raise _Mismatch(f"The outputs differ: {names[0]} against {names[1]}.")

    def _results(
        self, other: Document, trials: Sequence[Trial], watch: Sequence[str]
    ) -> Iterator[dict[str, Any]]:
        trial = None
        try:
            with opened(other, watch=watch, own_seeds=self.reference.own_seeds) as session:
                for trial in trials:
                    yield session.run(trial.feeds)
        except RunFailure as failure:
            when = f"on the inputs {trial.shapes}" if trial else "to load"
            raise _Mismatch(f"The second model fails {when}: {failure}") from None

    def _compare(
        self, other: Document, trials: Sequence[Trial], names: list[str], watch: Sequence[str] = ()
    ) -> list[Trial]:
        """Raise on a mismatch, and return the trials that could tell."""
        results = list(self._results(other, trials, watch))
        conclusive, noisy = [], None
        for index, (trial, got) in enumerate(zip(trials, results)):
            for name in names:
                wanted = trial.results[name]
                # Runtimes compute a saturated activation to an absolute precision only.
                floor = 0.0 if is_telling(wanted) else 1e-2
                apart = distance(wanted, got[name], floor)
                if apart.error > (_TIE_SHARE if apart.discrete else self.tolerance):
                    noisy = noisy or self.reference.nudged_results(trials, watch)
                    noise = distance(wanted, noisy[index].get(name, wanted), floor).error
                    if apart.error > _NOISE_FACTOR * noise:
                        raise _Mismatch(f"'{name}' differs: {apart.detail}.", trial)
                    if apart.error > _MOST_NOISE:
                        self.notes.append(f"Rounding alone changes '{name}' on {trial.shapes}.")
                        break
                self.worst = max(self.worst, apart.error)
            else:
                conclusive.append(trial)
        return conclusive

    def _shared_values(self, other: Document) -> list[Value]:
        """The first model's computed floats whose names the second model has too."""
        names = {name for node in other.proto.graph.node for name in node.output}
        values = (value for node in self.reference.graph.nodes for value in node.outputs)
        return [
            v for v in values if v.name in names and v.dtype in dtypes.FLOATS and not v.constant
        ]

    def _look_behind_outputs(self, other: Document, trials: Sequence[Trial]) -> None:
        """Where an output proves nothing, compare the last values before it that do."""
        outputs = self.reference.graph.outputs
        mute = [
            v
            for v in outputs
            if not v.constant and not any(is_telling(t.results[v.name]) for t in trials)
        ]
        if not mute:
            return
        shared = set(self._shared_values(other)) - set(outputs)
        nearest = _upstream(mute, shared, lambda _: False)[:_MOST_WATCHED]
        watch = [value.name for value in nearest]
        try:
            watched = self.reference.rerun(trials[:2], watch) if watch else []
        except RunFailure:
            watched = []
        telling = {v for v in nearest if any(is_telling(t.results[v.name]) for t in watched)}
        last = [value.name for value in _upstream(mute, telling, telling.__contains__)]
        if last:
            self._compare(other, watched, last, watch)
        for value in mute:
            if (
                not _upstream([value], telling, telling.__contains__)
                and value.dtype in dtypes.FLOATS
            ):
                self.notes.append(f"'{value.name}' was saturated or constant, so it shows little.")

    def _first_divergence(self, other: Document, trial: Trial) -> Divergence | None:
        """The first value of the same name that differs clearly, a bounded batch at a time."""
        values, faint = self._shared_values(other), None
        while values:
            batch, elements = [], 0
            while values and elements < _WATCHED_ELEMENTS:
                batch.append(value := values.pop(0))
                elements += evaluate(product(value.shape or ()), trial.sizes) or 1 << 16
            watch = [value.name for value in batch]
            try:
                (wanted,), (got,) = (
                    self.reference.rerun([trial], watch),
                    self._results(other, [trial], watch),
                )
            except (RunFailure, _Mismatch):
                break
            for value in batch:
                apart = distance(wanted.results[value.name], got[value.name])
                if apart.error > self.tolerance and value.producer:
                    found = Divergence(
                        node=value.producer.label, value=value.name, detail=apart.detail
                    )
                    if apart.error > 20 * self.tolerance:
                        return found
                    faint = faint or found
        return faint


def _upstream(
    starts: Sequence[Value], wanted: set[Value], stop: Callable[[Value], bool]
) -> list[Value]:
    """The wanted values that `starts` depend on, the nearest first."""
    queue, seen = list(starts), set(starts)
    for value in queue:
        if value.producer and not stop(value) and value.producer.op not in ("Shape", "Size"):
            fresh = [
                each for each in dict.fromkeys(value.producer.dependencies()) if each not in seen
            ]
            seen.update(fresh)
            queue += fresh
    return [value for value in queue if value in wanted]

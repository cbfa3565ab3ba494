"""Decide whether a second model computes what a first one does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onnxwright._dims import from_inputs
from onnxwright._io import Document
from onnxwright._ir import Model, Value, dtypes
from onnxwright._results import Divergence, Verification
from onnxwright._verify.comparison import Distance, distance, is_telling
from onnxwright._verify.feeds import GivenInputs
from onnxwright._verify.intermediates import batches, decisions, shared_values, thinned, upstream
from onnxwright._verify.probe import RunFailure, opened
from onnxwright._verify.reference import Reference, Trial

_TOLERANCES = {dtypes.BFLOAT16: 3e-2, dtypes.FLOAT16: 4e-3, dtypes.FLOAT: 1e-4, dtypes.DOUBLE: 1e-7}
_HALVED_TOLERANCE = 3e-2
_HALVED_TIE_SHARE = 1e-2
NOISE_FACTOR = 8
_MOST_NOISE = 0.3
_TIE_SHARE = 1e-4
_MOST_WATCHED = 24
_CLEAR = 10
"""A difference of this many tolerances has a cause of its own."""

_FAINT = 0.01
_FAINT_NOISE_FACTOR = 2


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
        self._sized_by_data = {
            value.name
            for value in self.reference.graph.values()
            if not all(map(from_inputs, value.shape or ()))
        }
        # Without floats there is no rounding to tip a tie.
        self.tie_share = _TIE_SHARE if used & _TOLERANCES.keys() else 0.0
        self._halved = False

    def allow_float16(self) -> None:
        """From now on, the second model may round to float16 where the first does not."""
        self._halved, self.tie_share = True, _HALVED_TIE_SHARE
        self.tolerance = max(self.tolerance, _HALVED_TOLERANCE)
        self.reference.least_nudge = 2.0**-11

    def judge(self, other: Document, *, locate: bool = True) -> Verification:
        reference = self.reference
        self.notes: list[str] = []
        self.worst = 0.0
        self._faint: list[tuple[float, Trial]] = []
        theirs = other.model()
        self._shared = shared_values(reference.graph, theirs.graph)
        try:
            self._compare_interfaces(theirs)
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
            if self._faint and not self._halved:
                self._trace_faint(other, max(self._faint, key=lambda entry: entry[0])[1])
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
        if self._halved and self.worst > self.tolerance:
            self.notes.append("This model magnifies rounding errors. Test it on your own data.")
        runs, notes = [trial.shapes for trial in compared], reference.gaps() + self.notes
        return Verification(status="passed", runs=runs, max_error=self.worst, notes=notes)

    def _compare_interfaces(self, theirs: Model) -> None:
        mine = self.reference.model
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
                    got = session.run(trial.feeds)
                    yield got | (_widened(got, trial, watch) if self._halved else {})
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
                apart = result_distance(wanted, got[name])
                limit = self.tie_share if apart.discrete else self.tolerance
                if apart.error > limit * (1 if apart.discrete else _FAINT):
                    noisy = noisy or self.reference.nudged_results(trials, watch)
                    noise = result_distance(wanted, noisy[index].get(name, wanted)).error
                    # Where rounding changes everything, it may also change a data-dependent size.
                    chaotic = noise > _MOST_NOISE and name in self._sized_by_data
                    allowed = NOISE_FACTOR * noise
                    if self._halved and noise <= _MOST_NOISE:
                        allowed = min(allowed, _MOST_NOISE)
                    if apart.error > max(limit, allowed) and not chaotic:
                        raise _Mismatch(f"'{name}' differs: {apart.detail}.", trial)
                    if apart.error > _MOST_NOISE:
                        self.notes.append(f"Rounding alone changes '{name}' on {trial.shapes}.")
                        break
                    if apart.error > _FAINT_NOISE_FACTOR * noise:
                        self._faint.append((apart.error, trial))
                self.worst = max(self.worst, apart.error)
            else:
                conclusive.append(trial)
        return conclusive

    def _trace_faint(self, other: Document, trial: Trial) -> None:
        """An output is off by little, yet by more than rounding. Look for a clear cause.

        That is a value which differs clearly, and from which the difference reaches an output
        without ever healing. One that heals is a rewrite, such as a bias before a normalization.
        """
        self.progress("Tracing a faint difference")
        outputs = self.reference.graph.outputs
        values = thinned(self._shared, trial.sizes)
        watch = [value.name for value in values]
        try:
            (wanted,) = self.reference.rerun([trial], watch)
            (got,) = self._results(other, [trial], watch)
        except (RunFailure, _Mismatch):
            return
        (noisy,) = self.reference.nudged_results([trial], watch)
        healed, clear = set[Value](), dict[Value, str]()
        for value in (*values, *outputs):
            result = wanted.results[value.name]
            apart = result_distance(result, got[value.name])
            noise = result_distance(result, noisy.get(value.name, result)).error
            if apart.error <= max(_FAINT * self.tolerance, _FAINT_NOISE_FACTOR * noise):
                healed.add(value)
            elif apart.error > max(_CLEAR * self.tolerance, NOISE_FACTOR * noise):
                clear[value] = apart.detail
        for value in reversed(upstream(outputs, healed.__contains__)):
            if value in clear:
                reason = f"The outputs differ slightly, and '{value.name}' clearly: {clear[value]}."
                raise _Mismatch(reason, trial)

    def _look_behind_outputs(self, other: Document, trials: Sequence[Trial]) -> None:
        """Where an output or a decision proves little, compare the last telling values before."""
        outputs = self.reference.graph.outputs
        mute = [
            v
            for v in outputs
            if not v.constant and not any(is_telling(t.results[v.name]) for t in trials)
        ]
        hiding = list(dict.fromkeys([*mute, *decisions(self.reference.graph)]))
        shared = set(self._shared).difference(outputs, hiding)
        nearest = [value for value in upstream(hiding) if value in shared][:_MOST_WATCHED]
        watch = [value.name for value in nearest]
        try:
            watched = self.reference.rerun(trials[:2], watch) if watch else []
        except RunFailure:
            watched = []
        telling = {v for v in nearest if any(is_telling(t.results[v.name]) for t in watched)}
        if last := [v.name for v in upstream(hiding, telling.__contains__) if v in telling]:
            self._compare(other, watched, last, watch)
        for value in mute:
            if value.dtype in dtypes.FLOATS and telling.isdisjoint(upstream([value])):
                self.notes.append(f"'{value.name}' was saturated or constant, so it shows little.")

    def _first_divergence(self, other: Document, trial: Trial) -> Divergence | None:
        """The first shared value that differs clearly or, failing that, at all."""
        faint = None
        for batch in batches(self._shared, trial.sizes):
            watch = [value.name for value in batch]
            try:
                (wanted,) = self.reference.rerun([trial], watch)
                (got,) = self._results(other, [trial], watch)
            except (RunFailure, _Mismatch):
                break
            for value in batch:
                apart = distance(wanted.results[value.name], got[value.name])
                if apart.error > self.tolerance and value.producer:
                    found = Divergence(
                        node=value.producer.label, value=value.name, detail=apart.detail
                    )
                    if apart.error > _CLEAR * self.tolerance:
                        return found
                    faint = faint or found
        return faint


def _widened(got: dict[str, Any], trial: Trial, watch: Sequence[str]) -> dict[str, Any]:
    """The watched float16 values, in the types that they have in the first model."""
    return {
        name: got[name].astype(trial.results[name].dtype)
        for name in watch
        if name in trial.results and getattr(got[name], "dtype", None) == np.float16
    }


def result_distance(wanted: Any, got: Any) -> Distance:
    # Runtimes compute a saturated activation to an absolute precision only.
    return distance(wanted, got, 0.0 if is_telling(wanted) else 1e-2)

"""Bring two sides to the same input sets, and hold a hearing on their results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from onnx import ModelProto

from onnxwright._compare.intermediates import drawn_values, is_sizing
from onnxwright._compare.reference import Reference, Trial
from onnxwright._compare.sides import Sides
from onnxwright._inputs import Feeds, Inputs
from onnxwright._ir import Value
from onnxwright._ir.graph import standard_domain
from onnxwright._ir.walks import downstream
from onnxwright._results import Verification
from onnxwright._runners.onnxruntime import OnnxRuntime
from onnxwright._runners.probe import drawing_nodes
from onnxwright._runners.runner import Results, RunFailure, Runner, Seeding, Unsupported, Untestable
from onnxwright._verify.budgets import within_budget
from onnxwright._verify.hearing import Hearing
from onnxwright._verify.policy import Policy
from onnxwright._verify.verdict import Verdict


class Judge:
    """`stand_in` replaces a reference that cannot run, such as a model before its repair."""

    def __init__(
        self,
        reference: Runner,
        inputs: Inputs,
        progress: Callable[[str], None],
        stand_in: Runner | None = None,
    ) -> None:
        self._reference, self._progress = Reference(reference, inputs, progress), progress
        self._stand_in, self._notes = stand_in, list[str]()

    def feeds(self) -> list[Feeds]:
        """The input sets in use, the user's first."""
        try:
            return [trial.feeds for trial in self._reference.trials() if not trial.defies_names]
        except RunFailure:
            return []

    def __call__(self, candidate: Runner, policy: Policy, only: Trial | None = None) -> Verdict:
        """`only` is a trial of an earlier verdict, to be repeated alone."""
        reference = self._reference
        sides = Sides(
            reference.runner,
            candidate,
            self._progress,
            policy.tolerance,
            policy.atol or 0,
            policy.bias_share,
        )
        if not candidate.is_opaque and (why := _other_interface(reference.runner, candidate)):
            return Verdict(Verification(status="failed", reason=why), sides)
        unshared = self._share_draws(candidate)
        try:
            trials = reference.trials()
        except RunFailure as failure:
            if self._stand_in is None:
                return Verdict(Verification(status="skipped", reason=str(failure)), sides)
            self._reference = Reference(self._stand_in, reference.inputs, self._progress)
            self._stand_in = None
            self._notes.append("The original cannot run, so the repaired model stood in for it.")
            return self(candidate, policy, only)
        if policy.budget:
            trials = [trial for trial in trials if trial.is_given] or trials
        if policy.loss or policy.budget:  # Such sets test rewrites, and often repeat one row.
            trials = [trial for trial in trials if not trial.defies_names]
        if isinstance(candidate, OnnxRuntime):
            candidate.may_sort = reference.runner.leaves_order_open
            candidate.may_restate = policy.thorough or not _loads_alike(reference.runner, candidate)
        verdict = self._heard(sides, policy, [only] if only in trials else trials, unshared)
        notes = [*self._notes, *reference.runner.notes, *candidate.notes]
        notes += reference.gaps() if verdict.verification.status == "passed" else []
        verification = replace(verdict.verification, notes=notes + verdict.verification.notes)
        return replace(verdict, verification=verification, unshared=unshared)

    def _share_draws(self, candidate: Runner) -> set[Value]:
        """Random nodes get a seed each if both sides name them alike, and else all the same.

        Returns the values for which the two cannot be made to draw alike.
        """
        reference, runner = self._reference, self._reference.runner
        if not runner.draws:
            return set()
        if Seeding.NONE in (runner.seeding, candidate.seeding):
            return set(downstream(reference.graph, drawn_values(reference.model), is_sizing))
        own_seeds = _drawn(runner.document.proto) & _drawn(candidate.document.proto)
        candidate.own_seeds = own_seeds if candidate.seeding is Seeding.BY_NODE else set()
        reference.reseed(set(candidate.own_seeds))
        return set()

    def _heard(
        self, sides: Sides, policy: Policy, trials: list[Trial], unshared: set[Value]
    ) -> Verdict:
        candidate, trial = sides.candidate, None
        objections = {t: why for t in trials if (why := candidate.objection(t.feeds, t.results))}
        results: dict[Trial, Results] = {}
        self._progress(f"Running {candidate.title}")
        try:
            with candidate.open() as run:
                for trial in [each for each in trials if each not in objections]:
                    self._progress(f"Running {candidate.title} (input set {len(results) + 1})")
                    try:
                        results[trial] = run(trial.feeds | self._own_cache(trial, policy, results))
                    except RunFailure as failure:
                        # Other runtimes, and older libraries, may hold a model to its names.
                        may_refuse = trial.defies_names and not isinstance(candidate, OnnxRuntime)
                        if isinstance(failure, Untestable) or not may_refuse:
                            raise
                        objections[trial] = str(failure).rstrip(".")
        except Untestable as obstacle:
            return Verdict(Verification(status="skipped", reason=str(obstacle)), sides)
        except RunFailure as failure:
            if isinstance(failure, Unsupported) and getattr(candidate, "may_restate", False):
                reason = f"This onnxruntime cannot run {candidate.title}: {failure}"
                return Verdict(Verification(status="skipped", reason=reason), sides)
            when = f"on the inputs {trial}" if trial else "to load"
            subject = candidate.title.replace("the ", "The ", 1)
            reason = f"{subject} fails {when}: {str(failure).rstrip('.')}."
            runs = [trial.shapes] if trial else []
            verification = Verification(status="failed", reason=reason, runs=runs)
            return Verdict(verification, sides, trial or trials[0], failure=str(failure))
        if policy.budget:
            return within_budget(sides, policy.budget, results, unshared, self._reference.decoder)
        return Hearing(sides, policy, results, objections, unshared).verdict()

    def _own_cache(self, trial: Trial, policy: Policy, results: dict[Trial, Results]) -> Feeds:
        """A quantized decoder's cache is judged by what it does to the later logits."""
        decoder = self._reference.decoder
        if decoder and policy.budget and trial.follows in results:
            return decoder.cache_after(results[trial.follows])
        return {}


def _drawn(proto: ModelProto) -> set[str]:
    return {node.output[0] for node in drawing_nodes(proto) if node.output}


def _loads_alike(reference: Runner, candidate: Runner) -> bool:
    """Whether the runtime took the reference as it is, in the versions that the candidate has.

    A kernel that the runtime lacks is then the fault of a rewrite.
    """
    mine, theirs = (
        next((o.version for o in proto.opset_import if not standard_domain(o.domain)), None)
        for proto in (reference.document.proto, candidate.document.proto)
    )
    return isinstance(reference, OnnxRuntime) and not reference.notes and mine == theirs


def _other_interface(reference: Runner, candidate: Runner) -> str | None:
    graph, needed = candidate.document.proto.graph, reference.model.required_inputs
    offered = [each.name for each in graph.input]
    defaults = {each.name for each in graph.initializer}
    defaults |= {each.values.name for each in graph.sparse_initializer}
    mine, theirs = [value.name for value in needed], [n for n in offered if n not in defaults]
    if set(mine) - set(offered) or set(theirs) - set(mine):
        return f"The inputs differ: {mine} against {theirs}."
    mine = [value.name for value in reference.model.graph.outputs]
    theirs = [each.name for each in graph.output]
    return None if mine == theirs else f"The outputs differ: {mine} against {theirs}."

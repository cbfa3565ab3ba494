"""Choose the search that suits the two sides."""

from __future__ import annotations

from dataclasses import replace

from onnxwright._compare.intermediates import namesakes, thinned
from onnxwright._compare.pairing import Pairing, paired
from onnxwright._compare.reference import Trial
from onnxwright._compare.sides import Sides
from onnxwright._compare.stretches import Stretches
from onnxwright._diagnose.bisection import Bisection
from onnxwright._diagnose.blame import divergence_at, refused_node
from onnxwright._diagnose.cases import Diagnosis
from onnxwright._diagnose.locating import Locator
from onnxwright._ir import Value
from onnxwright._results import Verification
from onnxwright._runners.deployed import Deployed
from onnxwright._runners.onnxruntime import OnnxRuntime
from onnxwright._verify import Verdict


def diagnose(verdict: Verdict, found: Diagnosis | None = None) -> Verification:
    """The verdict's result, with the place of the difference."""
    found, verification = found or diagnosis_of(verdict), verdict.verification
    return replace(
        verification,
        first_divergence=found.divergence,
        errors_along=found.errors_along,
        sides=[verdict.sides.reference.title, verdict.sides.candidate.title],
        notes=list(dict.fromkeys(verification.notes + found.notes)),
    )


def diagnosis_of(verdict: Verdict, *, trace: bool = False) -> Diagnosis:
    """With `trace`, the errors along the network are listed for sides that agree too."""
    sides, trial, value = verdict.sides, verdict.trial, verdict.value
    reference, candidate = sides.reference, sides.candidate
    if trial is None:
        return Diagnosis()
    if verdict.verification.status != "failed":
        traceable = trace and not candidate.is_opaque
        return (
            Locator(sides, trial, _pairing(verdict, trial)).healthy() if traceable else Diagnosis()
        )
    sides.progress("Looking for the first difference")
    if value and sides.in_blocks and not candidate.is_opaque:
        return _by_stretches(sides, trial, value)
    if isinstance(candidate, Deployed) and candidate.document is reference.document:
        ends = [value] if value else reference.model.graph.outputs
        diagnosis = Bisection(sides, candidate, trial, verdict.failure).run(ends, verdict.unshared)
        if value and not candidate.is_opaque:
            diagnosis.errors_along = _pairing(verdict, trial).listed()
        return diagnosis
    if value is None:
        return Diagnosis(refused_node(verdict.failure or "", reference.model.graph, trial.feeds))
    if not isinstance(reference, OnnxRuntime):
        return _in_the_source(sides, trial, value)
    return Locator(sides, trial, _pairing(verdict, trial)).explain(value, verdict.error)


def _pairing(verdict: Verdict, trial: Trial) -> Pairing:
    """Another runtime is asked for some values only, since each look inside may be a build."""
    sides = verdict.sides
    if verdict.pairing and verdict.pairing.trial is trial:
        return verdict.pairing
    if isinstance(sides.candidate, OnnxRuntime):
        return paired(sides, trial)
    shared = [*namesakes(sides.reference, sides.candidate)]
    return paired(sides, trial, thinned(shared, trial.sizes))


def _by_stretches(sides: Sides, trial: Trial, end: Value) -> Diagnosis:
    """The other searches would blame the first product that gives its activations 8 bits."""
    twins = namesakes(sides.reference, sides.candidate) | {end: end.name}
    found = Stretches(sides, twins).compare([trial], [end]).difference
    if found is None or found.value.producer is None:
        return Diagnosis()
    return Diagnosis(
        divergence_at(found.value.producer, found.value, found.apart, 0.0, trial.feeds)
    )


def _in_the_source(sides: Sides, trial: Trial, end: Value) -> Diagnosis:
    """The first PyTorch call that gives something else from the same values, with its module."""
    from onnxwright._runners.eager import Eager

    eager = sides.reference
    assert isinstance(eager, Eager)
    twins = namesakes(eager, sides.candidate) | {end: end.name}
    found = Stretches(sides, twins).compare([trial], [end]).difference
    if found is None:
        note = (
            "The export agrees with the captured program, call by call. So the module takes"
            " another path on these inputs than it did when it was captured."
        )
        return Diagnosis(notes=[note])
    value, (module, call) = found.value, eager.place_of(found.value.name)
    if value.producer is None:
        return Diagnosis()
    place = divergence_at(value.producer, value, found.apart, 0.0, trial.feeds)
    return Diagnosis(replace(place, node=module or value.name, module=module, detail=call))

"""Weigh the results of two sides. Each output and each input set is judged alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from typing import Any, Literal

from onnxwright._compare.elements import Distance, is_evidence, is_telling, same_form
from onnxwright._compare.faults import FaultSearch
from onnxwright._compare.intermediates import deciding_floats, is_sizing, namesakes, upstream
from onnxwright._compare.noise import Draws, Explanation, Lazily, explanation
from onnxwright._compare.order import in_one_order
from onnxwright._compare.pairing import Pairing, paired
from onnxwright._compare.reference import Trial
from onnxwright._compare.sides import Sides
from onnxwright._compare.stretches import Difference, Outcome, Stretches
from onnxwright._ir import Value
from onnxwright._ir.walks import downstream
from onnxwright._ops import Trait, has_trait
from onnxwright._ops.rounding import decides, rounds
from onnxwright._results import OutputComparison, Verification
from onnxwright._runners.runner import Results, Run
from onnxwright._verify.policy import Policy
from onnxwright._verify.verdict import Verdict

_DRAWS, _DRAWS_FOR_TIES = 3, 8
_DRAWS_FOR_BLOCKS = 24
"""Activations of 8 bits move whole rows together, so a few draws would miss the usual offset."""
_MOST_LOSSY_TIES = 0.05
"""The share of an integer output that a conversion may tip."""


def _is_saturated(value: Value, result: object) -> bool:
    """Whether it lies in the flat tail of the function that gave it."""
    if is_telling([result]):
        return False
    before = upstream([value], lambda each: bool(each.producer and rounds(each.producer)))
    return any(has_trait(each.producer, Trait.SATURATING) for each in before if each.producer)


class Hearing:
    """An output agrees within its tolerance, or else must pass two tests.

    Its difference has to look like the noise that rounding makes there, and each stretch before it
    has to agree when it starts from the reference's values.
    """

    def __init__(
        self,
        sides: Sides,
        policy: Policy,
        results: Mapping[Trial, Results],
        objections: Mapping[Trial, str],
        unshared: set[Value],
    ) -> None:
        self.sides, self.policy, self.results, self.trials = sides, policy, results, list(results)
        self.graph, self.objections = sides.reference.model.graph, objections
        outputs = dict.fromkeys(self.graph.outputs)
        self.outputs = [value for value in outputs if value not in unshared and results]
        why = next(iter(objections.values())) if not results else "it depends on random numbers"
        self.open = dict.fromkeys(outputs.keys() - self.outputs, why)
        """Why each of these was not compared."""
        self.remarks: dict[Value, str] = {}
        self.notes = [f"Not run on {trial}: {why}." for trial, why in objections.items()]
        self.worst: dict[Value, Difference] = {}
        self.largest_error = 0.0
        self.doubtful: list[Difference] = []
        self.wrong: list[Difference] = []

    def verdict(self) -> Verdict:
        with ExitStack() as stack:
            noisy = Lazily(stack, self._noisy)
            for trial in self.trials:
                self._weigh(trial, noisy)
                if self.wrong:
                    return self._failed(self.wrong[0])
        if found := self._look_inside():
            return self._failed(found)
        left = [trial for trial in self.objections if trial.is_given]
        if left and self.results:
            self.open |= dict.fromkeys(self.outputs, f"your inputs {left[0]} could not be run")
        if self.open:
            value, why = next(iter(self.open.items()))
            more = f" Neither were {len(self.open) - 1} more." if len(self.open) > 1 else ""
            given = any(trial.is_given for trial in self.trials)
            advice = "" if given or value not in self.outputs else " Real --inputs may help."
            return self._ended("skipped", f"'{value.name}' was not compared: {why}.{more}{advice}")
        return self._ended("passed", None)

    def _noisy(self) -> AbstractContextManager[Run]:
        self.sides.progress("Measuring how far rounding moves the results")
        return self.sides.noisy.open()

    def _weigh(self, trial: Trial, noisy: Lazily) -> None:
        sides = self.sides
        wanted, got = (in_one_order(self.graph, e) for e in (trial.results, self.results[trial]))
        draws = Draws(noisy, trial.feeds, None if sides.has_own_noise else got)
        for value in self.outputs:
            own = wanted[value.name]
            theirs = sides.candidate.conformed(own, got[value.name])
            found = Difference(value, sides.distance(own, theirs), trial)
            if value not in self.worst or found.apart.error > self.worst[value].apart.error:
                self.worst[value] = found
            if sides.agree(value, found.apart):
                self.largest_error = max(self.largest_error, found.apart.error)
            else:
                excusable = self._is_excusable(found, own, theirs, draws)
                (self.doubtful if excusable else self.wrong).append(found)

    def _is_excusable(self, found: Difference, wanted: object, got: object, draws: Draws) -> bool:
        """Whether it could be rounding. The user's own tolerance leaves room for ties only."""
        sides, policy, (value, apart, trial) = self.sides, self.policy, found
        before = [each.producer for each in upstream([value]) if each.producer]
        ties = any(map(decides, before))
        if apart.discrete and (policy.loss or policy.rtol is not None):
            return ties and apart.error <= _MOST_LOSSY_TIES
        if policy.rtol is not None or not (same_form(wanted, got) or (ties and not policy.loss)):
            return False
        if policy.loss and not trial.is_given and _is_saturated(value, wanted):
            return True  # Made-up inputs lead there. The function's argument is judged instead.
        # Without stretches to confirm it, or where the loss is meant, each element must fit.
        is_final = bool(policy.loss) or sides.candidate.is_opaque
        enough = Explanation.CHAOS if is_final else Explanation.OVERALL
        most = _DRAWS_FOR_TIES if ties else _DRAWS
        if sides.rounds_in_blocks(before):
            ties, most = True, _DRAWS_FOR_BLOCKS
        drawn = draws.of(value.name, wanted, most)
        cause = explanation(wanted, got, drawn, sides.tolerance(value), sides.atol, enough)
        if sides.candidate.is_opaque and cause is not Explanation.ROUNDING:
            self.open[value] = "rounding alone changes it, and the library cannot be cut open"
            return cause <= Explanation.CHAOS or (ties and cause is Explanation.OVERALL)
        return cause <= enough

    @cached_property
    def _dependent(self) -> list[Value]:
        """The outputs that depend on the inputs' elements. Others need only be equal."""
        flowing = downstream(self.graph, self.sides.reference.model.required_inputs, is_sizing)
        return [value for value in self.outputs if value in flowing and not value.constant]

    def _failing(self, holds: Callable[[list[Any]], bool], values: Sequence[Value]) -> list[Value]:
        return [v for v in values if not holds([trial.results[v.name] for trial in self.trials])]

    def _look_inside(self) -> Difference | None:
        """Confirm what rounding is to excuse, and see behind what would hide a fault."""
        faint = self._failing(is_telling, self._dependent)
        mute = self._failing(is_evidence, faint)
        if self.sides.candidate.is_opaque:
            self.open |= dict.fromkeys(mute, "it is NaN, infinite, empty or constant on both sides")
            noisy = (each.value for each in self.doubtful)
            self.remarks |= dict.fromkeys(noisy, "Its error is within the noise of rounding.")
            return None
        doubted = list(dict.fromkeys(each.value for each in self.doubtful))
        mute += dict.fromkeys(
            value
            for value, _, trial in self.doubtful
            if value not in mute and _is_saturated(value, trial.results[value.name])
        )
        hiding = [] if self.policy.loss or self.policy.rtol is not None else self._hiding(faint)
        ends = list(dict.fromkeys([*doubted, *mute, *hiding]))
        outcome = self._by_stretches(ends, mute) if ends else Outcome()
        if outcome.difference:
            return outcome.difference
        self.largest_error = max(self.largest_error, outcome.largest_error)
        for value in doubted:
            apart = self.worst[value].apart
            size = (
                apart.detail if apart.discrete or math.isinf(apart.error) else f"{apart.error:.1e}"
            )
            self.remarks[value] = (
                f"Its error ({size}) is rounding: each stretch before it agrees by itself."
            )
        for value in mute:
            self.remarks[value] = (
                "It was saturated or constant, so the values before it were compared, and its"
                " last steps on made-up values."
            )
        differs = any(found.apart.error for found in self.worst.values())
        if self.policy.thorough and self.policy.rtol is None and (differs or ends):
            search = FaultSearch(self.sides, self._pairing, self.sides.coarsest)
            if suspect := search.hidden_fault([*self.outputs, *outcome.last_telling]):
                return Difference(suspect.value, suspect.own_error, self._pairing.trial)
        return None

    def _hiding(self, faint: list[Value]) -> list[Value]:
        computed = [value for value in faint if any(v.producer for v in upstream([value])[1:])]
        deciding = downstream(self.graph, deciding_floats(self.outputs), is_sizing)
        return [*computed, *(value for value in self.outputs if value in deciding)]

    @property
    def _most_telling(self) -> Trial:
        worst = max(self.worst.values(), key=lambda found: found.apart.error, default=None)
        return worst.trial if worst and worst.apart.error else self.trials[0]

    @cached_property
    def _pairing(self) -> Pairing:
        self.sides.progress("Comparing the values inside")
        return paired(self.sides, self._most_telling)

    def _by_stretches(self, ends: list[Value], mute: list[Value]) -> Outcome:
        sides = self.sides
        trials = list(dict.fromkeys(each.trial for each in self.doubtful)) or self.trials[:1]
        if self.policy.thorough:
            twins = self._pairing.exchangeable()
        else:
            twins = namesakes(sides.reference, sides.candidate)
        twins |= {value: value.name for value in self.outputs}
        lossy, guessed = bool(self.policy.loss), self.policy.thorough
        outcome = Stretches(sides, twins, lossy=lossy, guessed=guessed).compare(trials, ends, mute)
        # An output that agrees, and is evidence, needs no stretch in its favour.
        needy = {*mute, *(each.value for each in self.doubtful)}
        for start, why in outcome.open.items():
            for value in needy.intersection(downstream(self.graph, [start], is_sizing)):
                self.open.setdefault(value, why)
        return outcome

    def _failed(self, found: Difference) -> Verdict:
        value, apart, trial = found
        reason = f"'{value.name}' differs: {apart.detail}."
        self.remarks = {each.value: f"It differs: {each.apart.detail}." for each in self.wrong}
        if not self.wrong:
            reached = downstream(self.graph, [value], is_sizing)
            self.remarks = {output: reason for output in self.outputs if output in reached}
            if value not in self.outputs:
                reason = f"The outputs hardly show it, but {reason}"
        doubted = dict.fromkeys((each.value for each in self.doubtful), "another fault came first")
        self.open = {v: why for v, why in (self.open | doubted).items() if v not in self.remarks}
        verification = Verification(
            status="failed", reason=reason, runs=[trial.shapes], outputs=self._listed()
        )
        pairing = vars(self).get("_pairing")
        return Verdict(verification, self.sides, trial, value, apart.error, pairing=pairing)

    def _ended(self, status: Literal["passed", "skipped"], reason: str | None) -> Verdict:
        listed = self._listed()
        notes = [
            f"'{v.name}': {remark}" for v, remark in self.remarks.items() if v not in self.open
        ]
        verification = Verification(
            status=status,
            reason=reason,
            runs=[trial.shapes for trial in self.trials],
            max_error=None if reason else self.largest_error,
            notes=self.notes + notes[:5],
            outputs=listed,
        )
        trial = self._most_telling if self.trials else None
        return Verdict(verification, self.sides, trial, pairing=vars(self).get("_pairing"))

    def _listed(self) -> list[OutputComparison]:
        def entry(value: Value) -> OutputComparison:
            apart = self.worst[value].apart if value in self.worst else Distance(math.inf)
            why = self.open.get(value)
            return OutputComparison(
                name=value.name,
                compared=why is None,
                error=apart.error if math.isfinite(apart.error) else None,
                tolerance=0.0 if apart.discrete else self.sides.tolerance(value),
                reason=f"Not compared: {why}." if why else self.remarks.get(value),
            )

        return [entry(value) for value in dict.fromkeys(self.graph.outputs)]

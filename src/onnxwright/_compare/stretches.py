"""Compare two sides stretch by stretch, each stretch on the reference's values.

A stretch runs from some values that both sides have to the next ones. As each starts afresh, no
error is amplified beyond it, and a decision is made on the very same floats. Activations to
which a product may give 8 bits start a stretch as values of 8 bits, so that needs no tolerance.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnxwright._compare.elements import Distance, is_evidence, is_telling
from onnxwright._compare.intermediates import deciding_floats, order_of, thinned, upstream
from onnxwright._compare.noise import Explanation
from onnxwright._compare.reference import Trial
from onnxwright._compare.replay import Replay, by_name
from onnxwright._compare.sides import Sides
from onnxwright._inputs import Feeds
from onnxwright._inputs.made_up import VARIATIONS, varied
from onnxwright._ir import Array, Value
from onnxwright._ir.walks import region
from onnxwright._ops.rounding import decides
from onnxwright._runners.activation_blocks import on_grid
from onnxwright._runners.runner import RunFailure

_MOST_ROUNDS = 6
_MOST_NEW_CUTS = 64
_CUTS_BEFORE_A_MUTE_VALUE = 24

_Arrays = dict[Value, Array]


class Difference(NamedTuple):
    value: Value
    apart: Distance
    trial: Trial


@dataclass
class Outcome:
    difference: Difference | None = None
    """The first one that rounding does not explain."""
    open: dict[Value, str] = field(default_factory=dict)
    """The stretches that show nothing either way, by their last value, with the reason."""
    largest_error: float = 0.0
    """Of the stretches that agree within their tolerance."""
    last_telling: list[Value] = field(default_factory=list)
    """The cuts after which a decision or a mute value hides most of a difference."""


class _Reading(NamedTuple):
    """What a stretch did. The larger, the worse."""

    explanation: Explanation
    difference: Difference


class Stretches:
    """`twins` has the candidate's name for floats of the reference, and for its outputs.

    With `lossy`, errors are meant to add up, so only decisions start a new stretch. With
    `guessed`, a twin may differ from its value in a way that has no effect.
    """

    def __init__(
        self,
        sides: Sides,
        twins: Mapping[Value, str],
        *,
        lossy: bool = False,
        guessed: bool = False,
    ) -> None:
        self.sides, self.twins, self.lossy, self.guessed = sides, dict(twins), lossy, guessed
        self._outputs = set(sides.reference.model.graph.outputs)
        self._cuts: set[Value] = set()
        self._telling: set[Value] = set()
        self._evident: set[Value] = set()

    def compare(
        self, trials: Sequence[Trial], ends: Sequence[Value], mute: Collection[Value] = ()
    ) -> Outcome:
        """`ends` are outputs. The stretches before `mute` ones are also run on made-up values."""
        self._trials, self._replays, outcome = trials, list[Replay](), Outcome()
        self._choose_cuts(ends, mute)
        try:
            self._settle([*self._cuts, *ends], outcome)
            outcome.open = {v: why for v, why in outcome.open.items() if v not in mute}
            if mute and not outcome.difference:
                self._vary(self._blind(mute), outcome)
            hiding = [*(value for value in ends if value not in self._telling), *self._decisive]
            before = upstream(hiding, self._telling.__contains__)
            outcome.last_telling = [v for v in before if v in self._telling and v in self._cuts]
        except RunFailure as failure:
            why = f"its parts cannot be run by themselves ({str(failure).rstrip('.')})"
            outcome.open |= dict.fromkeys(ends, why)
        outcome.largest_error = max((each.largest_error for each in self._replays), default=0.0)
        return outcome

    def _is_cuttable(self, value: Value) -> bool:
        return value in self.twins and value.producer is not None and value not in self._outputs

    def _choose_cuts(self, ends: Sequence[Value], mute: Collection[Value]) -> None:
        deciding = deciding_floats(ends)
        self._decisive = {v for v in upstream(deciding, self._is_cuttable) if self._is_cuttable(v)}
        self._cuts |= self._decisive
        near = upstream([*mute], self._is_cuttable if self.lossy else lambda _: False)
        self._cuts.update([*filter(self._is_cuttable, near)][:_CUTS_BEFORE_A_MUTE_VALUE])
        if in_blocks := {} if self.lossy else self.sides.in_blocks:
            self._cuts.update(v for v in upstream(ends) if v in in_blocks and self._is_cuttable(v))
        else:
            self._refine(ends, lambda _: False)

    def _refine(self, targets: Sequence[Value], stop: Callable[[Value], bool]) -> list[Value]:
        """Cut the stretches before `targets` further."""
        inside = (value for node in region(targets, stop)[0] for value in node.outputs)
        fresh = [v for v in inside if self._is_cuttable(v) and v not in self._cuts]
        sizes = max((trial.sizes for trial in self._trials), key=lambda each: sum(each.values()))
        chosen = [] if self.lossy else thinned(fresh, sizes, _MOST_NEW_CUTS)
        self._cuts.update(chosen)
        return chosen

    def _sources(self, value: Value) -> list[Value]:
        return region([value], self._cuts.__contains__)[1]

    def _settle(self, pending: list[Value], outcome: Outcome) -> None:
        """A stretch that differs is cut finer. If it cannot be, its last value may be no true twin,
        or differ in a way that has no effect. Then the stretch is joined to those that follow.
        """
        targets, inherited = set(pending), dict[Value, Difference]()
        for turn in reversed(range(_MOST_ROUNDS)):
            readings, again = self._read(sorted(set(pending), key=order_of)), list[Value]()
            sources = {value: self._sources(value) for value in targets} if readings else {}
            for value, (found, difference) in readings.items():
                if self.sides.in_blocks and found is Explanation.NONE and not self._ties(value):
                    # The outputs' noise of 8 bits can hide a fused kernel's fault, and so can a cut
                    # through that kernel. Finer stretches then only tell the place.
                    outcome.difference = outcome.difference or difference
                followers = [each for each, before in sources.items() if value in before]
                if value in again:  # It started from a value that is no longer a cut.
                    continue
                if turn and (finer := self._refine([value], self._cuts.__contains__)):
                    again += [*finer, value]
                    targets.update(finer)
                elif turn and value in self._cuts and self._may_join(value, followers, readings):
                    self._cuts.remove(value)
                    targets.remove(value)
                    del self.twins[value]
                    again += followers
                    if found is Explanation.NONE and readings.keys().isdisjoint(followers):
                        inherited |= dict.fromkeys(followers, inherited.get(value, difference))
                elif self._is_fault(value, found) or value in inherited:
                    outcome.difference = inherited.get(value, difference)
                    return
                else:
                    outcome.open[value] = f"rounding alone decides '{value.name}'"
            if not (pending := [value for value in again if value in targets]):
                return

    def _may_join(self, value: Value, followers: list[Value], off: Collection[Value]) -> bool:
        """Not if what follows treats it alike on both sides, but would hide the difference."""
        if value in self.sides.in_blocks:  # The noise of 8 bits would then excuse it.
            return False
        hidden = value in self._decisive or not self._telling.issuperset(followers)
        return any(each in off for each in followers) or (self.guessed and not hidden)

    def _is_fault(self, value: Value, found: Explanation) -> bool:
        """Ties are too many and too rare for some draws to show them all."""
        return found is Explanation.NONE or (found is Explanation.OVERALL and not self._ties(value))

    def _ties(self, value: Value) -> bool:
        nodes = region([value], self._cuts.__contains__)[0]
        on_grid = {*self._cuts, *self.sides.reference.model.graph.inputs}
        return any(map(decides, nodes)) or self.sides.rounds_in_blocks(nodes, on_grid)

    def _read(self, targets: list[Value]) -> dict[Value, _Reading]:
        """The stretches that differ by more than rounding excuses, in order."""
        sides, border = self.sides, region(targets, self._cuts.__contains__)[1]
        readings: dict[Value, _Reading] = {}
        with ExitStack() as stack:
            names = [value.name for value in (*targets, *border)]
            run = stack.enter_context(sides.reference.replaying(names, {}))
            replay, on_given = None, None
            for number, trial in enumerate(self._trials, 1):
                sides.progress(f"Comparing stretch by stretch (input set {number})")
                wanted, feeds = run(trial.feeds), trial.feeds
                given = {value: wanted[value.name] for value in border}
                if sides.in_blocks:
                    feeds, given = self._on_grids(feeds, given)
                    on_given = on_given or stack.enter_context(
                        sides.reference.replaying([v.name for v in targets], by_name(given))
                    )
                    wanted = on_given(feeds | by_name(given))
                replay = replay or self._replay(stack, targets, given)
                for value, found, apart in replay.differences(feeds, given, wanted):
                    if value not in readings or found > readings[value].explanation:
                        readings[value] = _Reading(found, Difference(value, apart, trial))
                for known, holds in ((self._telling, is_telling), (self._evident, is_evidence)):
                    known.update(v for v in targets if v not in known and holds([wanted[v.name]]))
        return {value: readings[value] for value in targets if value in readings}

    def _on_grids(self, feeds: Feeds, given: _Arrays) -> tuple[Feeds, _Arrays]:
        feeds, given = dict(feeds), dict(given)
        for value, blocks in self.sides.in_blocks.items():
            if value in given:
                given[value] = on_grid(given[value], blocks)
            elif value.is_input and value.name in feeds:
                feeds[value.name] = on_grid(feeds[value.name], blocks)
        return feeds, given

    def _replay(
        self, stack: ExitStack, targets: list[Value], samples: Mapping[Value, Array]
    ) -> Replay:
        self._replays.append(Replay(self.sides, self.twins, self._ties, stack, targets, samples))
        return self._replays[-1]

    def _blind(self, mute: Collection[Value]) -> list[Value]:
        """The mute values, and the cuts before them that showed nothing either."""
        before = upstream([*mute], lambda value: value in self._evident and value not in mute)
        return [v for v in before if v in mute or (v in self._cuts and v not in self._evident)]

    def _vary(self, blind: list[Value], outcome: Outcome) -> None:
        """A difference on made-up values is no fault, since no input may lead to them."""
        sides, trial = self.sides, self._trials[0]
        border = region(blind, self._cuts.__contains__)[1]
        real = sides.reference.results(trial.feeds, [value.name for value in border])
        samples = {value: real[value.name] for value in border}
        seen = {value: list[Any]() for value in blind}
        with ExitStack() as stack:
            names = [value.name for value in blind]
            run = stack.enter_context(sides.reference.replaying(names, by_name(samples)))
            replay = self._replay(stack, blind, samples)
            for turn in range(VARIATIONS):
                feeds, given = self._on_grids(varied(trial.feeds, turn), varied(samples, turn))
                try:
                    wanted = run(feeds | by_name(given))
                    found = replay.differences(feeds, given, wanted, seen)
                except RunFailure:
                    continue
                drowned = {each.value for each in found if each.explanation is Explanation.CHAOS}
                for value, _, apart in (each for each in found if each.value not in drowned):
                    del seen[value]
                    why = f"on made-up values '{value.name}' differs: {apart.detail}"
                    outcome.open[value] = why
                for value in seen.keys() - drowned:
                    seen[value].append(wanted[value.name])
                    if is_evidence(seen[value][-1:]) or (turn and is_evidence(seen[value])):
                        del seen[value]
                if not seen:
                    return
        for value in seen:
            outcome.open[value] = (
                f"'{value.name}' is NaN, infinite, empty or constant on both sides"
            )

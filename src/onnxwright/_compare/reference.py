"""The side that is taken to be right, and the inputs on which it runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxwright._dims import as_symbol
from onnxwright._errors import UsageError
from onnxwright._inputs import Feeds, Inputs
from onnxwright._inputs.decoders import IDS, Decoder
from onnxwright._inputs.given import given_feeds
from onnxwright._inputs.made_up import FeedMaker
from onnxwright._inputs.sizes import SizeSearch
from onnxwright._ir import Graph
from onnxwright._report.text import run_text
from onnxwright._runners.runner import Results, Run, RunFailure, Runner

_WANTED_TRIALS = 3
_MOST_TRIALS = 6
_PROMPT_LENGTHS = (21, 6, 2)
"""The first that the model takes is used."""
_STEP_LENGTHS = (1, 3, 1)


@dataclass(eq=False)
class Trial:
    """An input set, with the reference's results."""

    feeds: Feeds
    results: Results
    sizes: dict[str, int]
    is_given: bool = False
    defies_names: bool = False
    """Whether it was made up with axes of one name at different sizes."""
    follows: Trial | None = None
    """The step of a decoder whose cache it reads."""

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {
            name: list(given.shape) if isinstance(given, np.ndarray) else [len(given or ())]
            for name, given in self.feeds.items()
        }

    def __str__(self) -> str:
        return run_text(self.shapes) if self.feeds else "(none)"


def sizes_in(graph: Graph, feeds: Feeds) -> dict[str, int]:
    """The sizes that the feeds give to the input dimensions."""
    return {
        only.name: size
        for value in graph.inputs
        for dim, size in zip(value.shape or (), getattr(feeds.get(value.name), "shape", ()))
        if (only := as_symbol(dim))
    }


def _is_mostly_nan(result: object) -> bool:
    if not (isinstance(result, np.ndarray) and result.dtype.kind == "f" and result.size):
        return False
    return bool(np.isnan(result).mean() > 0.25)


class Reference:
    """Its results are kept, so that several candidates can be judged."""

    def __init__(self, runner: Runner, inputs: Inputs, progress: Callable[[str], None]) -> None:
        self.runner, self.inputs, self._progress = runner, inputs, progress
        self.model, self.graph = runner.model, runner.model.graph
        self.decoder = Decoder.of(self.model)
        given, path = inputs.given, runner.document.path
        self._given = [] if given is None else given_feeds(given, self.model, path)
        self._trials: list[Trial] = []
        self._first_failure: Exception | None = None

    @cached_property
    def _branches(self) -> dict[str, str]:
        """Each `If` by its condition."""
        return {
            node.inputs[0].name: node.label
            for node in self.graph.nodes
            if node.kind == "If" and node.inputs and not node.inputs[0].constant
            if node.inputs[0].name in self.runner.values
        }

    @cached_property
    def _maker(self) -> FeedMaker:
        return FeedMaker(self.runner.inference)

    @cached_property
    def _size_search(self) -> SizeSearch:
        return SizeSearch(self.runner.inference)

    def reseed(self, own_seeds: set[str]) -> None:
        if own_seeds != set(self.runner.own_seeds or ()):
            self.runner.own_seeds, self._trials = own_seeds, []

    def trials(self) -> list[Trial]:
        """Raises `RunFailure`, with the way out, if there is none."""
        if not self._trials:
            self._progress(f"Running {self.runner.title}")
            try:
                with self.runner.open([*self._branches]) as run:
                    self._search(run)
            except RunFailure as error:
                raise RunFailure(
                    f"onnxruntime cannot load {self.runner.title}: {error}"
                    " Compare the two on the runtime that they are meant for."
                ) from None
        if not self._trials:
            why = self._first_failure or "It comes with no example."
            raise RunFailure(
                f"No inputs were found that {self.runner.title} accepts: {why}"
                " Pass real ones with --inputs FILE.npz."
            )
        return self._trials

    def _search(self, run: Run) -> None:
        for feeds in self._given:
            try:
                self._trials.append(self._trial(run, feeds, is_given=True))
            except RunFailure as failure:
                raise UsageError(f"The model rejects the given inputs: {failure}") from None
        if self.inputs.only:
            return
        if self.inputs.examples:
            groups = self.inputs.examples()
        elif self.decoder and (step := self._generate(run, self.decoder)):
            groups = self._defying_names(step)
        else:
            groups = self._made_up()
        for alternatives in groups:
            if trial := self._first_accepted(run, alternatives):
                self._trials.append(trial)

    def _generate(self, run: Run, decoder: Decoder) -> Trial | None:
        """A padded prompt, steps after it, and one token alone. Returns the last step."""
        batch, most = decoder.batch or 2, _PROMPT_LENGTHS[0] + sum(_STEP_LENGTHS)
        real = decoder.real_ids(self._given, batch, most)
        ids = decoder.made_up_ids(batch, most) if real is None else real
        prompts = (decoder.padded_prompt(ids[:, :length]) for length in _PROMPT_LENGTHS)
        if (last := self._first_accepted(run, prompts)) is None:
            return None
        first, done = len(self._trials), last.feeds[IDS].shape[1]
        self._trials.append(last)
        for length in _STEP_LENGTHS:
            feeds = decoder.step(last.feeds, last.results, ids[:, done : done + length])
            if trial := self._first_accepted(run, [feeds]):
                trial.follows, last, done = last, trial, done + length
                self._trials.append(trial)
        for trial in self._trials[first:]:
            trial.is_given = real is not None
        if trial := self._first_accepted(run, [decoder.prompt(ids[: decoder.batch or 1, :1])]):
            self._trials.append(trial)
        return last if last.follows else None

    def _first_accepted(self, run: Run, alternatives: Iterable[Feeds]) -> Trial | None:
        """A set that gives mostly NaN is the last resort."""
        found = None
        try:
            for feeds in alternatives:
                try:
                    trial = self._trial(run, feeds)
                except RunFailure as failure:
                    self._first_failure = self._first_failure or failure
                    continue
                outputs = [trial.results[value.name] for value in self.graph.outputs]
                # Rewrites promise nothing at a size of 0 that leaves the outputs empty.
                if 0 in trial.sizes.values() and all(getattr(o, "size", 1) == 0 for o in outputs):
                    return None
                if found or not any(map(_is_mostly_nan, outputs)):
                    return trial
                found = trial
        except MemoryError as failure:
            self._first_failure = self._first_failure or failure
        return found

    def _made_up(self) -> Iterator[Iterable[Feeds]]:
        """It looks at the trials that have been found so far."""
        maker, search, turn = self._maker, self._size_search, 0
        for attempt, sizes in enumerate(self._sizes(search)):
            if self._is_enough(attempt):
                break
            before = len(self._trials)
            yield maker.styles(sizes, turn)
            turn += len(self._trials) > before or attempt % 3 == 2
        for trial in self._trials[len(self._given) :][:1]:
            yield from self._defying_names(trial)

    def _defying_names(self, like: Trial) -> Iterator[Iterable[Feeds]]:
        ordinary = len(self._trials)
        for alternatives in self._size_search.apart(like.sizes):
            yield (self._maker.make(sizes, 0, 0) for sizes in alternatives)
        for trial in self._trials[ordinary:]:
            trial.defies_names = True

    def _sizes(self, search: SizeSearch) -> Iterator[dict[str, int]]:
        yield from search.candidates()
        if self._trials and self._lacks_second_size():
            yield from search.neighbours(self._trials[0].sizes)

    def _is_enough(self, attempts: int) -> bool:
        count = len(self._trials) - len(self._given)
        if attempts < _WANTED_TRIALS:
            return False
        covered = not self._lacks_second_size() and not list(self._branches_not_taken())
        return bool(self._given) or count >= _MOST_TRIALS or (count >= 2 and covered)

    def _trial(self, run: Run, feeds: Feeds, is_given: bool = False) -> Trial:
        self._progress(f"Running {self.runner.title} (input set {len(self._trials) + 1})")
        return Trial(feeds, run(feeds), sizes_in(self.graph, feeds), is_given)

    def _lacks_second_size(self) -> bool:
        dynamic = any(trial.sizes for trial in self._trials)
        return dynamic and len({str(trial.shapes) for trial in self._trials}) < 2

    def _branches_not_taken(self) -> Iterator[str]:
        for name, label in self._branches.items():
            taken = {bool(np.all(trial.results[name])) for trial in self._trials}
            for outcome in {True, False} - taken:
                yield f"the {'then' if outcome else 'else'} branch of If '{label}'"

    def gaps(self) -> Sequence[str]:
        """What the trials leave unverified."""
        notes = [f"No input reached {branch}." for branch in self._branches_not_taken()]
        if self._lacks_second_size():
            notes.append("The model ran at one size only.")
        return notes

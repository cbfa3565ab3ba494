"""The inputs on which the sides are timed and compared."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxwright._bench.sides import Side
from onnxwright._bench.stopwatch import Work
from onnxwright._errors import UsageError
from onnxwright._inputs import Feeds, GivenInputs
from onnxwright._inputs.decoders import IDS, MASK, Decoder
from onnxwright._inputs.given import stream
from onnxwright._inputs.made_up import FeedMaker
from onnxwright._inputs.sizes import SizeSearch
from onnxwright._io import Document
from onnxwright._runners.runner import RunFailure, infer_in_order

_MOST_COMPARED = 16
_LENGTHS = "Choose other lengths with --prompt-tokens and --new-tokens."


@dataclass
class Workload:
    timed: Work
    """Its first set, or else its steps, give the latency. All its sets are compared."""
    shapes: dict[str, list[int]]
    generation: Work | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def tokens(self) -> tuple[int, int]:
        """In the prompt, and in each step."""
        assert self.generation is not None
        prompt, step = self.generation.sets[:2]
        return prompt[IDS].size, step[IDS].size


def choose_workload(
    source: Document,
    sides: list[Side],
    given: GivenInputs | None,
    is_sized: bool,
    lengths: tuple[int, int],
) -> Workload:
    """Each side has run it once. `lengths` are a decoder's prompt and its steps."""
    model, generation, notes = source.model(), None, []
    decoder, is_generating = Decoder.of(model), given is None and not is_sized
    if decoder:
        generation = _generation(decoder, *lengths)
        notes.append(f"A prompt has {lengths[0]} tokens, and {lengths[1]} more follow one by one.")
        if refusal := _refusal(sides, generation):
            if is_generating:
                raise UsageError(f"{refusal} {_LENGTHS}")
            generation, notes = None, [f"No tokens were generated. {refusal} {_LENGTHS}"]
    if generation and is_generating:
        notes.append("A call is one such step, on made-up tokens.")
        return Workload(generation, _shapes_midway(generation), generation, notes)
    if given is None:
        sets = [_made_up(source, sides)]
        notes.append("The inputs are made up. Give real ones with --inputs, or sizes with --dim.")
    else:
        sets = list(itertools.islice(stream(given, model, path=source.path), _MOST_COMPARED))
        if not sets:
            raise UsageError("The inputs are empty. Leave them out to have some made up.")
        if refusal := _refusal(sides, Work(sets)):
            raise UsageError(f"The given inputs were refused. {refusal}")
        if len(sets) > 1:
            compared = f", and the error is that of the first {len(sets)}" * (len(sides) > 1)
            notes.append(f"The first input set is timed{compared}.")
    shapes = {name: _shape(each) for name, each in sets[0].items()}
    return Workload(Work(sets), shapes, generation, notes)


def _shape(given: Any) -> list[int]:
    return list(given.shape) if isinstance(given, np.ndarray) else [len(given or ())]


def _refusal(sides: list[Side], work: Work) -> str | None:
    try:
        for side in sides:
            side.ask("time", work, 0)
    except RunFailure as failure:
        return str(failure)
    return None


def _made_up(source: Document, sides: list[Side]) -> Feeds:
    refusals = []
    for feeds in _attempts(source):
        if not (refusal := _refusal(sides, Work([feeds]))):
            return feeds
        refusals.append(refusal)
    why = refusals[0] if refusals else "They would be too large."
    raise UsageError(f"No inputs were found that run. {why} Pass real ones with --inputs FILE.npz.")


def _attempts(source: Document) -> Iterator[Feeds]:
    inference = infer_in_order(source.model())
    maker = FeedMaker(inference)
    for sizes in {str(each): each for each in SizeSearch(inference).typical_first()}.values():
        try:
            yield from maker.styles(sizes, 0)
        except MemoryError:
            continue


def _generation(decoder: Decoder, prompt: int, steps: int) -> Work:
    """Every side gets the same tokens, whatever it predicts. The child passes the cache on."""
    ids = decoder.made_up_ids(decoder.batch or 1, prompt + steps)
    sets = [decoder.prompt(ids[:, :prompt])]
    empty = {present: sets[0][past] for past, present in decoder.caches.items()}
    for done in range(prompt, prompt + steps):
        seen = {MASK: np.ones_like(ids[:, :done])}
        sets.append(decoder.step(seen, empty, ids[:, done : done + 1]))
    return Work(sets, dict(decoder.caches))


def _shapes_midway(generation: Work) -> dict[str, list[int]]:
    step = len(generation.sets) // 2
    past = generation.sets[0][IDS].shape[1] + step - 1
    feeds = generation.sets[step]
    return {name: [size or past for size in array.shape] for name, array in feeds.items()}

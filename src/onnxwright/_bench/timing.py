"""Run the sides in turn, and tell a difference from noise."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxwright._bench.sides import Side
from onnxwright._bench.stopwatch import Work

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 10
_PAUSE = 0.05
"""Seconds in which one side's threads stop spinning, before the next side runs."""
_STANDARD_ERRORS = 3
_LEAST_NOISE = 0.02
"""Two processes differ by so much in how their memory happens to lie."""


@dataclass
class Times:
    """In milliseconds."""

    rounds: list[list[float]] = field(default_factory=list)
    prompts: list[float] = field(default_factory=list)

    @property
    def calls(self) -> list[float]:
        return [each for turn in self.rounds for each in turn]

    @property
    def median(self) -> float:
        return float(np.median(self.calls))


def time_in_turn(
    sides: Sequence[Side],
    work: Work,
    seconds: float,
    threads: int | None,
    progress: Callable[[str], None],
) -> list[Times]:
    """Each side runs for about `seconds`, after a round that warms it up."""
    found, turn = [Times() for _ in sides], seconds / _MOST_ROUNDS
    stage = "Generating tokens" if work.caches else "Timing"
    for done in range(-1, _MOST_ROUNDS):
        spent = min(sum(each.calls) + sum(each.prompts) for each in found) / 1e3
        if done >= _FEWEST_ROUNDS and spent >= seconds:
            break
        progress(f"{stage} ({done} of {_MOST_ROUNDS} rounds done)" if done >= 0 else "Warming up")
        for side, times in zip(sides, found):
            if len(sides) > 1 and threads != 1:
                time.sleep(min(_PAUSE, turn))
            first, *rest = side.ask("time", work, turn)
            if done < 0:
                continue
            if work.caches:
                times.prompts.append(first)
            # The first call of a turn finds the caches filled by another process.
            times.rounds.append(rest or [first])
    return found


def is_within_noise(first: Times, other: Times) -> bool:
    """Whether their ratio is closer to 1 than its scatter from round to round allows to tell."""
    ratios = np.log([np.median(a) / np.median(b) for a, b in zip(first.rounds, other.rounds)])
    noise = max(_STANDARD_ERRORS * ratios.std(ddof=1) / math.sqrt(ratios.size), _LEAST_NOISE)
    return bool(min(abs(ratios.mean()), abs(math.log(first.median / other.median))) <= noise)

"""The error along a network, on a logarithmic scale."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from onnxwright._results.verification import ValueDistance

_MOST_POINTS = 400
_LOWEST_DECADE, _HIGHEST_DECADE = -16, 3
_TEXT_COLUMNS = 64
_BLOCKS = " ▁▂▃▄▅▆▇█"


class Point(NamedTuple):
    """`x` and `y` are percentages, from the top left."""

    x: float
    y: float
    distance: ValueDistance
    marked: bool


class Tick(NamedTuple):
    y: float
    label: str


class Plot:
    """`marked` names the value at which the models part."""

    def __init__(self, distances: Sequence[ValueDistance], marked: str | None) -> None:
        self.distances, self._marked = distances, marked
        self.worst = max(distances, key=_size)
        self.exact = not _size(self.worst)
        decades = [math.log10(size) for each in distances if (size := _size(each))] or [-7.0]
        # The floor, a decade below the smallest error, stands for no error at all.
        self._floor = max(math.floor(min(decades)), _LOWEST_DECADE) - 1
        self._step = math.ceil(max(math.ceil(max(decades)) - self._floor, 3) / 8)
        steps = math.ceil(max(math.ceil(max(decades)) - self._floor, 3) / self._step)
        self._span = steps * self._step
        self.ticks = [
            Tick(100 * (1 - up / self._span), _decade(self._floor + up) if up else "0")
            for up in range(self._span, -1, -self._step)
        ]
        last = len(distances) - 1
        self.points = [
            Point(
                round(100 * index / last, 2) if last else 50,
                round(100 * (1 - self._height(distances[index])), 2),
                distances[index],
                distances[index].value == marked,
            )
            for index in self._thinned(_MOST_POINTS)
        ]

    def _height(self, distance: ValueDistance) -> float:
        size = _size(distance)
        return max(math.log10(size) - self._floor, 0.5) / self._span if size else 0

    def _thinned(self, most: int) -> list[int]:
        """From each stretch the marked value, or else the worst."""
        distances, stride = self.distances, math.ceil(len(self.distances) / most)
        return [
            max(
                range(start, min(start + stride, len(distances))),
                key=lambda i: (distances[i].value == self._marked, _size(distances[i])),
            )
            for start in range(0, len(distances), stride)
        ]

    def as_text(self) -> list[str]:
        """Columns of blocks. A row reaches up to its label."""
        shown = [self.distances[index] for index in self._thinned(_TEXT_COLUMNS)]
        shown = [each for each in shown for _ in range(min(_TEXT_COLUMNS // len(shown), 4))]
        rows = len(self.ticks) - 1
        eighths = [round(self._height(each) * rows * 8) for each in shown]
        lines = [
            f"{tick.label:>6} ┤" + "".join(_BLOCKS[min(max(n - 8 * row, 0), 8)] for n in eighths)
            for row, tick in zip(reversed(range(rows)), self.ticks)
        ]
        axis = "".join("▲" if each.value == self._marked else "─" for each in shown)
        return [*map(str.rstrip, lines), f"{0:>6} └{axis}"]


def _size(distance: ValueDistance) -> float:
    most = 10.0**_HIGHEST_DECADE
    return distance.error if distance.error < most else most  # Also for NaN.


def _decade(exponent: int) -> str:
    return f"1e{exponent}" if exponent else "1"

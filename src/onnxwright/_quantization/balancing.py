"""Move range between a layer's inputs and its weights, so that 8 bits suit both.

An activation has one step for all its channels, and a weight one for each output. So the channels
are scaled towards one size, and the weights take the inverse. Between convolutions that is folded
into the weights (`equalization`). Elsewhere it takes a Mul (as in SmoothQuant).
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from onnxwright._ir import Array
from onnxwright._quantization.fitted import Migration
from onnxwright._quantization.layers import Layer
from onnxwright._quantization.statistics import Channels

_STRENGTHS = (0.25, 0.5, 0.65, 0.8, 0.9)
_MARGIN = 0.4
"""Of the typical channel's range. A channel that was quiet in the samples may not be so later."""

_PRICE_OF_CENTRING, _PRICE_OF_ROW_GRIDS = 1.15, 3
"""By how much each must lower the squared error, to be worth its nodes."""

_COMPENSATION = 0.4
"""About what compensated rounding leaves of the weights' squared error."""


def by_channel(layer: Layer, squares: Array) -> Array:
    """[groups, outputs, depth] as [groups, outputs, input channels, taps]."""
    return squares.reshape(*squares.shape[:2], layer.input_channels, -1)


def best_scale(
    spans: Array,
    step: Callable[[Array], float],
    variance: Array,
    importance: Array,
    readers: Sequence[tuple[Layer, Array, int]],
) -> tuple[Array, float, float]:
    """The scale with the least expected squared error, that error, and the present one.

    `step` gives the activations' squared step under a scale. Each reader comes with the importance
    of its outputs and the limit of its integer weights.
    """
    if not spans.any() or not importance.any():
        return np.ones(len(spans), np.float32), 0.0, 0.0
    spans = spans + _MARGIN * np.median(spans[spans > 0])
    peaks = [by_channel(each, np.abs(each.matrices())) for each, _, _ in readers]
    taps, peaks = [each.shape[-1] for each in peaks], [each.max(-1) for each in peaks]
    reach = np.sqrt(importance + 1e-3 * importance.mean())

    def error(scale: Array) -> float:
        total = step(scale) * (np.square(scale) @ importance)
        for (layer, after, limit), peak, count in zip(readers, peaks, taps):
            grouped = scale.reshape(layer.groups, 1, -1)
            steps = np.square((peak * grouped).max(-1) / limit) * after.reshape(layer.groups, -1)
            inputs = (variance.reshape(grouped.shape) / np.square(grouped)).sum(-1)
            total += _COMPENSATION * count * float((steps * inputs).sum())
        return float(total)

    options = [np.ones(len(spans)), *(spans**s / reach ** (1 - s) for s in _STRENGTHS)]
    options += [spans**s for s in _STRENGTHS]
    errors = list(map(error, options))
    best = options[int(np.argmin(errors))]
    return (best / np.median(best)).astype(np.float32), min(errors), errors[0]


def one_grid(ranges: Sequence[tuple[Array, Array]]) -> tuple[Array, Callable[[Array], float]]:
    """The spans and the step of values that each have one grid for all their elements."""

    def step(scale: Array) -> float:
        ends = ((min((a / scale).min(), 0), max((b / scale).max(), 0)) for a, b in ranges)
        return float(sum(np.square((high - low) / 255) for low, high in ends))

    return np.max([np.maximum(-low, high) for low, high in ranges], 0), step


def _grid_by_row(rows: Array) -> tuple[Array, Callable[[Array], float]]:
    magnitudes = np.abs(rows)

    def step(scale: Array) -> float:
        """The typical one. A row with an outlier is usually normalized afterwards."""
        return float(np.median((magnitudes / scale.astype(np.float32)).max(1)) / 127) ** 2

    return np.quantile(magnitudes, 0.99, 0), step


def input_importance(readers: Sequence[tuple[Layer, Array, int]]) -> Array:
    total: Array = np.sum(
        [
            (a.reshape(r.groups, 1, -1) @ by_channel(r, np.square(r.matrices())).sum(-1)).ravel()
            for r, a, _ in readers
        ],
        0,
    )
    return total


def migration(
    readers: Sequence[Layer], channels: Channels, limit: int, rows: Array | None
) -> Migration:
    """For products that read one value. With some of its `rows`, each may get a grid of its own."""
    weighed = [(layer, np.ones(layer.weight.shape[layer.axis]), limit) for layer in readers]
    importance, options = input_importance(weighed), []
    for centred, by_row in itertools.product(
        (False, True), (False, True)[: 1 + (rows is not None)]
    ):
        centre = (channels.mean * centred).astype(np.float32)
        if by_row and rows is not None:
            spans, step = _grid_by_row(rows - centre)
        else:
            spans, step = one_grid([(channels.low - centre, channels.high - centre)])
        scale, error, _ = best_scale(spans, step, channels.variance, importance, weighed)
        price = _PRICE_OF_CENTRING**centred * _PRICE_OF_ROW_GRIDS**by_row
        options.append((price * error, Migration(scale, centre, by_row)))
    return min(options, key=lambda option: option[0])[1]

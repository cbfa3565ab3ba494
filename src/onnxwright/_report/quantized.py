"""What quantization did and cost, in words and as a chart, for a terminal or a page."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from onnxwright._report.text import counted, shortened
from onnxwright._results import OutputComparison, QuantizedLayer, QuantizeResult

SCHEMES = {
    "static": "static int8",
    "dynamic": "dynamic int8",
    "int8": "with int8 weights alone",
    "int4": "with int4 weights alone",
    "float": "left in float",
}
MEASURES = ("Error", "Budget", "Cosine", "Top-1")
SPEED_CONDITIONS = "on onnxruntime, one thread"

_MOST_NAMED = 3
_MOST_COLUMNS, _TEXT_COLUMNS, _TEXT_ROWS = 300, 64, 4
_BLOCKS = " ▁▂▃▄▅▆▇█"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def measures(output: OutputComparison) -> tuple[str, ...]:
    """In the order of `MEASURES`."""
    error = "no measure" if output.error is None else f"{output.error:.3g}"
    return (
        error if output.compared else "not compared",
        f"{output.tolerance:.3g}",
        "" if output.cosine is None else f"{output.cosine:.5f}",
        percent(output.top1),
    )


def scheme_counts(layers: Sequence[QuantizedLayer]) -> dict[str, int]:
    counts = Counter[str](layer.scheme for layer in layers)
    return {scheme: counts[scheme] for scheme in SCHEMES if counts[scheme]}


def schemes_text(layers: Sequence[QuantizedLayer]) -> str:
    counts = scheme_counts(layers)
    return ", ".join(f"{count:,} {SCHEMES[scheme]}" for scheme, count in counts.items()) or "none"


def samples_text(result: QuantizeResult) -> str:
    return f"{result.calibration_samples:,} for calibration, {result.held_back_samples:,} held back"


def predictions(result: QuantizeResult) -> list[tuple[str, str, str]]:
    """A decoder's figures, each with its name and its meaning."""
    if result.kl_divergence is None:
        return []
    data = "" if result.held_back_samples else ", on made-up tokens"
    return [
        ("KL divergence", f"{result.kl_divergence:.3g}", f"of the next token's chances{data}"),
        ("Top-1 agreement", percent(result.top1_agreement), f"of the likeliest tokens{data}"),
    ]


def measured_text(result: QuantizeResult) -> str:
    verification, held = result.verification, result.held_back_samples
    runs = counted(len(verification.runs), "input set")
    data = counted(held, "held-back sample") if held else runs
    if verification.max_error is None:
        return f"Compared on {data}."
    return f"The largest relative error of an output is {verification.max_error:.3g}, on {data}."


def unfused_text(layers: Sequence[QuantizedLayer]) -> str | None:
    names = [f"'{shortened(layer.node, 60)}'" for layer in layers if layer.fused is False]
    if not names:
        return None
    rest = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return (
        f"onnxruntime has no integer kernel for {counted(len(names), 'quantized layer')}:"
        f" {', '.join(names[:_MOST_NAMED])}{rest}."
    )


def remark(layer: QuantizedLayer) -> str:
    parts = (layer.reason, "not an integer kernel on onnxruntime" * (layer.fused is False))
    return "; ".join(part.rstrip(".") for part in parts if part)


def by_share(layers: Sequence[QuantizedLayer]) -> list[QuantizedLayer]:
    return sorted(layers, key=lambda layer: -(layer.share or 0))


class Column(NamedTuple):
    """In percent of the chart."""

    x: float
    width: float
    height: float
    layer: QuantizedLayer


class ShareChart:
    """Each layer's share of the error, in the order of the graph. Some layer must have one."""

    def __init__(self, layers: Sequence[QuantizedLayer]) -> None:
        self.layers, self.largest = layers, by_share(layers)[0]
        most = self.largest.share or 0
        steps = (step * 10.0**power for power in range(-4, 0) for step in (1, 1.5, 2, 2.5, 5))
        self._top = 4 * next((step for step in steps if 4 * step >= most), most / 4)
        self.ticks = {25 * down: f"{25 * (4 - down) * self._top:.3g}%" for down in range(5)}
        """Labels by their distance from the top, in percent."""
        shown = self._thinned(_MOST_COLUMNS)
        slot = 100 / len(shown)
        width = min(0.8 * slot, 6)
        self.columns = [
            Column(slot * (index + 0.5) - width / 2, width, 100 * self._height(layer), layer)
            for index, layer in enumerate(shown)
        ]

    def _height(self, layer: QuantizedLayer) -> float:
        return max(layer.share or 0, 0) / self._top

    def _thinned(self, most: int) -> list[QuantizedLayer]:
        """From each stretch, the one with the largest share."""
        layers, stride = self.layers, math.ceil(len(self.layers) / most)
        return [by_share(layers[at : at + stride])[0] for at in range(0, len(layers), stride)]

    def as_text(self) -> list[str]:
        """Columns of blocks. A row reaches up to its label."""
        shown = self._thinned(_TEXT_COLUMNS)
        shown = [each for each in shown for _ in range(min(_TEXT_COLUMNS // len(shown), 4))]
        eighths = [round(self._height(layer) * _TEXT_ROWS * 8) for layer in shown]
        lines = [
            f"{label:>6} ┤" + "".join(_BLOCKS[min(max(n - 8 * row, 0), 8)] for n in eighths)
            for row, label in zip(reversed(range(_TEXT_ROWS)), self.ticks.values())
        ]
        return [*map(str.rstrip, lines), f"{0:>6} └{'─' * len(shown)}"]

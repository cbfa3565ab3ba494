"""Measure, choose and convert."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from onnxwright._ir import Model, dtypes
from onnxwright._lowering import Goal
from onnxwright._ops import Inference
from onnxwright._precision.choice import choose
from onnxwright._precision.conversion import convert
from onnxwright._precision.peaks import measured_peaks
from onnxwright._results import Float16Conversion
from onnxwright._verify.feeds import Feeds


@dataclass
class Halving:
    """`samples` are the inputs on which the ranges of activations are measured."""

    samples: Sequence[Feeds]
    report: Float16Conversion | None = None
    notes: list[str] = field(default_factory=list)

    def apply(self, model: Model, goal: Goal | None) -> None:
        Inference(model).run()
        peaks = measured_peaks(model, self.samples)
        halved, kept = choose(model.graph, peaks, goal)
        unmeasured = [
            node
            for node in halved
            if any(v.name and v.dtype == dtypes.FLOAT and v not in peaks for v in node.outputs)
        ]
        if unmeasured:
            self.notes.append(
                f"The ranges of {len(unmeasured):,} of the float16 nodes were not measured, as"
                " they did not run. They overflow if a value exceeds 65504."
            )
        convert(model.graph, halved)
        Inference(model).run()
        self.report = Float16Conversion(
            converted=len(halved), kept=dict(Counter(kept.values()).most_common())
        )

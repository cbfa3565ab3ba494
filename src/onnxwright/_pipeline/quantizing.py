"""The pass that quantizes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from onnxwright._check.versions import fitting_ir_version
from onnxwright._errors import ModelError
from onnxwright._inputs.decoders import Decoder
from onnxwright._io import Document
from onnxwright._ir import Model
from onnxwright._ops import Trait, has_trait
from onnxwright._pipeline.goals import NotExpressible, objected, require_convertible
from onnxwright._pipeline.lossy import Setting
from onnxwright._pipeline.rewriter import Candidate
from onnxwright._quantization import blocked, predictions
from onnxwright._quantization.layers import find_layers
from onnxwright._quantization.processors import Range
from onnxwright._quantization.quantizer import Quantizer
from onnxwright._quantization.samples import Samples
from onnxwright._quantization.speed import speedup
from onnxwright._results import OptimizeResult, QuantizedLayer, QuantizeResult
from onnxwright._runners.kernels import integer_kernels
from onnxwright._runners.onnxruntime import Tuned
from onnxwright._runners.runner import RunFailure, Runner, infer_in_order
from onnxwright._targets import Placement
from onnxwright._verify import Policy

_MOST_NAMED = 3


@dataclass
class Quantize:
    """`bits` are those of the weights, if they are quantized alone. Else `samples` are needed."""

    name: ClassVar[str] = "quantize"

    samples: Samples | None
    bits: int | None
    max_error: float
    weight_range: Range
    scratch: Path
    _layers: list[QuantizedLayer] = field(default_factory=list, init=False)

    def policy(self, exact: Policy) -> Policy:
        return replace(exact, budget=self.max_error)

    def runner(self, document: Document) -> Runner:
        return Tuned(document, exact_sums=self.weight_range is Range.FULL)

    def attempts(self, exact: Candidate, setting: Setting) -> Iterator[Candidate]:
        target = setting.goal and setting.goal.target
        self._placement = target.quantization if target else Placement()
        self._is_for_onnxruntime = not target or target.is_onnxruntime
        if not self._placement.saturates:
            self.weight_range = Range.FULL
        elif self.weight_range is Range.PAIRS and not self._is_for_onnxruntime:
            self.weight_range = Range.SEVEN_BITS
        self._exact, self._setting = exact.document, setting
        omissions = _require_layers(exact.document, nested=bool(self.bits))
        for model, layers, notes in self._results(exact.document, setting):
            if faults := objected(model, setting.goal):
                raise NotExpressible(faults)
            model.ir_version = max(model.ir_version, fitting_ir_version(model, model.ir_version))
            self._document, self._layers = setting.baseline.settle(model), layers
            yield replace(exact, document=self._document, notes=exact.notes + omissions + notes)

    def _results(
        self, document: Document, setting: Setting
    ) -> Iterator[tuple[Model, list[QuantizedLayer], list[str]]]:
        samples, progress = self.samples, setting.progress
        if self.bits:
            yield from blocked.quantize_weights(
                document, self.bits, samples, setting.goal, self.max_error, self.scratch, progress
            )
            return
        assert samples is not None
        quantizer = Quantizer(document, samples, self._placement, self.weight_range, progress)
        try:
            yield from ((model, layers, []) for model, layers in quantizer.attempts(self.max_error))
        except RunFailure as failure:
            raise ModelError(f"Calibration needs onnxruntime to run the model: {failure}") from None

    def described(self, result: OptimizeResult) -> QuantizeResult:
        """With what onnxruntime makes of the last attempt, if that is where it is to run."""
        layers, notes, gain, setting = self._layers, list(result.notes), None, self._setting
        is_good = bool(setting.samples) and result.verification.status != "failed"
        is_decoder = is_good and Decoder.of(self._document.model()) is not None
        if is_good and self._is_for_onnxruntime:
            setting.progress("Timing the result")
            # A decoder's last set is one token alone.
            gain = speedup(self._exact, self._document, setting.samples[-1 if is_decoder else 0])
            fused = integer_kernels(self._document) or {}
            layers = [
                each
                if each.scheme in ("int8", "float")
                else replace(each, fused=fused.get(each.node))
                for each in layers
            ]
        measured = None
        if is_decoder:
            setting.progress("Comparing the predictions")
            prompts = self.samples.held_back if self.samples else setting.samples
            measured = predictions.compared(self._exact, self.runner(self._document), prompts)
        if not self.bits and not any(each.scheme in ("static", "dynamic") for each in layers):
            notes.append("No layer computes in integers, so the result is smaller but no faster.")
        return QuantizeResult(
            **vars(replace(result, notes=notes)),
            layers=layers,
            calibration_samples=len(self.samples or ()),
            held_back_samples=len(self.samples.held_back) if self.samples else 0,
            speedup=gain,
            **(measured._asdict() if measured else {}),
        )


def _require_layers(document: Document, *, nested: bool) -> list[str]:
    """Returns notes on what is left out. With `nested`, layers in subgraphs are quantized too."""
    model = document.model()
    require_convertible(model)
    infer_in_order(model)
    main, *inner = model.graph.graphs()
    inside, notes = sum(1 for graph in inner for _ in find_layers(graph)), []
    if inside and not nested:
        notes.append(f"Layers inside If, Loop or Scan ({inside}) stay float, but for --weights.")
    if any(has_trait(node, Trait.QUANTIZING) for node in main.nodes):
        notes.append("The model is quantized already, at least in part. That part stays as it is.")
    if not (inside and nested) and next(find_layers(main), None) is None:
        raise ModelError(
            "There is nothing to quantize: no convolution, product, recurrence or table has"
            f" float32 weights. {' '.join(notes)}".strip()
        )
    return notes

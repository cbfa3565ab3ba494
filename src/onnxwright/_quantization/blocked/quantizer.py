"""Choose each weight's format, round it, and write the model."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from onnxwright._errors import ModelError, UsageError
from onnxwright._inputs.decoders import Decoder
from onnxwright._io import Document
from onnxwright._ir import Model
from onnxwright._ir.walks import region
from onnxwright._lowering import Goal
from onnxwright._quantization.all_logits import with_all_logits
from onnxwright._quantization.blocked.allocation import Allocation
from onnxwright._quantization.blocked.calibration import Rounding, calibrated
from onnxwright._quantization.blocked.forms import BLOCKS_OPSET, Writer
from onnxwright._quantization.blocked.grids import Format, Grid, rounded
from onnxwright._quantization.blocked.sensitivity import squared_errors
from onnxwright._quantization.blocked.stretches import Stretches
from onnxwright._quantization.blocked.weights import Weight, grouped, read_by_others
from onnxwright._quantization.layers import Layer, find_layers
from onnxwright._quantization.samples import Samples
from onnxwright._results import QuantizedLayer
from onnxwright._runners.runner import RunFailure, infer_in_order
from onnxwright._targets import Placement

DEFAULT_MAX_ERROR = {4: 0.4, 8: 0.1}

_HELD = "Other nodes need its weight in float."
_DRAFT_SAMPLES = 8
_SAMPLES_FOR_SHARES = 4
_LAST_LAYER = 20
"""Without data, a layer that no other follows is taken for so many times as sensitive."""


def lowest_opset(bits: int) -> int:
    """That of DequantizeLinear in blocks, for either width."""
    return BLOCKS_OPSET


def quantize_weights(
    document: Document,
    bits: int,
    samples: Samples | None,
    goal: Goal | None,
    max_error: float,
    scratch: Path,
    progress: Callable[[str], None],
) -> Iterator[tuple[Model, list[QuantizedLayer], list[str]]]:
    """A result with its layers and notes, and then ever more cautious ones, short of all in float.

    Their tensors lie in `scratch`.
    """
    try:
        yield from _Quantizer(document, bits, samples, goal, scratch, progress).results(max_error)
    except RunFailure as failure:
        raise ModelError(f"Calibration needs onnxruntime to run the model: {failure}") from None
    except OSError as error:
        raise UsageError(
            f"Cannot keep weights and activations in {scratch}: {error.strerror}."
            " Set TMPDIR to a folder with more room, or give fewer samples."
        ) from None


def _formats(
    weight: Weight, bits: int, placement: Placement, is_decoder: bool
) -> Iterator[list[Format]]:
    """For each width from `bits` on, its formats, the best first.

    A decoder's is MatMulNBits itself, which lets a library multiply in integers too.
    """
    signed, channels = not placement.symmetric, Format(8, None)
    splits = not placement.folds_dequantize
    types = [False] if placement.folds_dequantize else [True, False]
    packs = is_decoder and not placement.folds_dequantize
    packed = [Format(4, 32, signed, splits=splits, packed=True)] * packs
    if weight.is_blockable and bits == 4:
        block = 32 if placement.small_blocks else 64
        yield packed + [Format(4, block, signed, each, splits) for each in types]
    if weight.is_blockable and placement.small_blocks:
        fitting = [block for block in (128, 64) if weight.depth % block == 0] or [32]
        # Larger blocks make up for wider scales.
        yield [
            *(each._replace(bits=8) for each in packed),
            *(Format(8, fitting[-1 if each else 0], signed, each, splits) for each in types),
            channels,
        ]
    else:
        yield [channels]


class _Quantizer:
    def __init__(
        self,
        document: Document,
        bits: int,
        samples: Samples | None,
        goal: Goal | None,
        scratch: Path,
        progress: Callable[[str], None],
    ) -> None:
        self._document, self._bits, self._samples, self._goal = document, bits, samples, goal
        self._scratch, self._progress = scratch, progress
        progress("Finding the weights")
        opened = with_all_logits(document)
        inference = infer_in_order(opened.model())
        self._model, self._is_decoder = inference.model, Decoder.of(inference.model) is not None
        self._layers = [each for graph in self._model.graph.graphs() for each in find_layers(graph)]
        held = read_by_others(self._layers)
        self._left = {each: _HELD for each in self._layers if each in held}
        self._ladders = dict[Weight, list[Format]]()
        writer = Writer(inference, goal)
        placement = goal.target.quantization if goal and goal.target else Placement()
        for weight in grouped(each for each in self._layers if each not in held):
            ladder = []
            for formats in _formats(weight, bits, placement, self._is_decoder):
                grids = (_outline(weight, each) for each in formats)
                ladder += [g.format for g in grids if writer.admits(weight.layers, g)][:1]
            if ladder:
                self._ladders[weight] = ladder
            else:
                self._left |= dict.fromkeys(weight.layers, "The target takes it only in float.")
        self._stretches = Stretches(opened, self._model, list(self._ladders))
        self._nearest = dict[tuple[Weight, Format], Grid]()

    def results(self, max_error: float) -> Iterator[tuple[Model, list[QuantizedLayer], list[str]]]:
        if not self._ladders:
            causes = (f" '{layer.node.label}': {why}" for layer, why in self._left.items())
            raise ModelError(f"No weight can be quantized.{next(causes, '')}")
        measured = self._measured_errors(self._samples) if self._samples else {}
        allocation = Allocation(self._ladders, self._errors(measured))
        if self._bits == 4:
            allocation.spend_budget(
                "It is sensitive." if measured else "Small and last layers tend to be sensitive.",
                self._is_decoder,
            )
        while formats := allocation.formats:
            rounding = self._rounded(formats)
            layers = self._described(allocation, measured)
            yield self._written(rounding.grids), layers, self._notes(rounding.grids)
            # The error on calibration data is too low, so aim well below the limit.
            aim = 0.7 * (max_error / rounding.error) ** 2 if rounding.error else 0.3
            allocation.reduce_error(min(aim, 0.5), "The error was above the limit.")

    def _paths(self, folder: str) -> dict[Weight, Path]:
        return {weight: Path(folder, f"{n}.npz") for n, weight in enumerate(self._ladders)}

    def _reporter(self, activity: str) -> Callable[[str], None]:
        return lambda count: self._progress(f"{activity} ({count})")

    def _measured_errors(self, samples: Samples) -> dict[Weight, float]:
        """Of a quick rounding, on samples that it has not seen, if there are any."""
        order = [int(n) for n in np.random.default_rng(0).permutation(len(samples))]
        unseen = order[-max(1, min(_SAMPLES_FOR_SHARES, len(order) // 3)) :]
        seen = (order[: -len(unseen)] or order)[:_DRAFT_SAMPLES]
        formats = {weight: ladder[0] for weight, ladder in self._ladders.items()}
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            draft = calibrated(
                self._stretches,
                formats,
                map(samples.__getitem__, seen),
                self._paths(folder),
                self._scratch,
                self._reporter("Rounding the weights for a trial"),
                corrects=False,
            )
            errors = squared_errors(
                self._stretches,
                draft.grids,
                [samples[index] for index in unseen],
                draft.output_elements,
                self._scratch,
                self._reporter("Measuring each layer's error"),
            )
        return errors if any(errors.values()) else {}

    def _errors(self, measured: Mapping[Weight, float]) -> dict[Weight, float]:
        """Where nothing is measured, layers are taken to be about equally sensitive."""
        if measured:
            mean = sum(measured.values()) / len(measured)
            return {weight: measured.get(weight, mean) for weight in self._ladders}
        reads = (value for layer in self._layers for value in layer.node.dependencies())
        followed = set(region(reads)[0])
        return {
            weight: (1 if all(each.node in followed for each in weight.layers) else _LAST_LAYER)
            / 4.0 ** ladder[0].bits
            for weight, ladder in self._ladders.items()
        }

    def _rounded(self, formats: Mapping[Weight, Format]) -> Rounding:
        paths, rounding = self._paths(tempfile.mkdtemp(dir=self._scratch)), Rounding({}, 0, 0)
        report = self._reporter("Rounding the weights")
        if self._samples:
            rounding = calibrated(
                self._stretches, formats, self._samples, paths, self._scratch, report, corrects=True
            )
        rest = [(weight, each) for weight, each in formats.items() if weight not in rounding.grids]
        for number, (weight, format) in enumerate(rest, 1):
            report(f"{number} of {len(rest)}")
            if (weight, format) not in self._nearest:
                self._nearest[weight, format] = rounded(weight.matrix(), format, paths[weight])
            rounding.grids[weight] = self._nearest[weight, format]
        return rounding

    def _written(self, grids: Mapping[Weight, Grid]) -> Model:
        inference = infer_in_order(self._document.model())
        twins = dict(zip(self._model.graph.all_nodes(), inference.model.graph.all_nodes()))
        writer = Writer(inference, self._goal)
        for weight in (each for each in self._ladders if each in grids):
            writer.write(
                [Layer(twins[each.node], each.slot) for each in weight.layers], grids[weight]
            )
        return writer.finished()

    def _described(
        self, allocation: Allocation, measured: Mapping[Weight, float]
    ) -> list[QuantizedLayer]:
        owners = {layer: weight for weight in self._ladders for layer in weight.layers}
        formats, total, described = allocation.formats, sum(map(allocation.error, measured)), []
        for layer in self._layers:
            weight, width, reason, share = owners.get(layer), 32, self._left.get(layer), None
            if weight is not None:
                width = formats[weight].bits if weight in formats else 32
                reason = allocation.reasons.get(weight)
                if reason is None and width > self._bits:
                    reason = "The target cannot run it in 4 bits."
                    reason = reason if weight.is_blockable else "It cannot be stored in blocks."
                if weight in measured and total:
                    share = allocation.error(weight) / total / len(weight.layers)
            described.append(
                QuantizedLayer(
                    node=layer.node.label,
                    operator=layer.node.op,
                    scheme="int4" if width == 4 else "int8" if width == 8 else "float",
                    reason=reason,
                    share=share,
                )
            )
        return described

    def _notes(self, grids: Mapping[Weight, Grid]) -> list[str]:
        size = sum(weight.size for weight in grids)
        bits = sum(w.size * grid.format.bits_per_weight(w.depth) for w, grid in grids.items())
        notes = [f"The quantized weights take {bits / size:.1f} bits each, with their scales."]
        if self._samples is None:
            notes.append(
                "Without calibration data, each weight was rounded by itself. With it, rounding"
                " errors are made up for, and the sensitive layers are found."
            )
        elif inner := sum(each.node.graph.owner is not None for w in grids for each in w.layers):
            notes.append(f"Calibration does not reach the layers in branches and loops ({inner}).")
        return notes


def _outline(weight: Weight, format: Format) -> Grid:
    """Shapes and types without numbers."""
    scale_type = np.dtype(np.float16) if format.float16 else np.dtype(np.float32)
    rows = weight.size // weight.depth
    columns = np.ones((1, rows), np.float16)
    return Grid(format, None, (rows, weight.depth), scale_type, (0,) * format.splits, columns)

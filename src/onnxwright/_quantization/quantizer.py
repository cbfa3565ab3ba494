"""Quantize weights and activations to 8 bits, as far as the error allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

from onnxwright._compare.budget import relative_error
from onnxwright._io import Document
from onnxwright._ir import Graph, Model, Value
from onnxwright._ir.to_proto import model_to_proto
from onnxwright._ir.walks import downstream
from onnxwright._quantization.choice import Plan, Scheme
from onnxwright._quantization.equalization import equalize
from onnxwright._quantization.fitted import Fitted
from onnxwright._quantization.fitting import Calibration, stored
from onnxwright._quantization.layers import Layer, find_layers
from onnxwright._quantization.processors import Range
from onnxwright._quantization.profit import Work, faster_in_integers
from onnxwright._quantization.regions import IntegerRegions, range_that_matters
from onnxwright._quantization.samples import Samples
from onnxwright._quantization.shares import squared_errors
from onnxwright._quantization.statistics import Channels, Histogram, activations
from onnxwright._quantization.writing import Writer
from onnxwright._results import QuantizedLayer
from onnxwright._runners.onnxruntime import OnnxRuntime, Tuned
from onnxwright._runners.runner import infer_in_order
from onnxwright._targets import Placement

LOWEST_OPSET = 13
"""That of scales for each channel."""

DEFAULT_MAX_ERROR = 0.2

_TRIAL_SAMPLES = 16
_MULTIPLY_ADDS_FOR_SHARES = 1e12
_FEWEST_SAMPLES_FOR_SHARES, _MOST_SAMPLES_FOR_SHARES, _FEWEST_GROUPS = 2, 8, 8
_UNUSABLE = "its activations were infinite, NaN or empty"
_MOST_ATTEMPTS = 4
_HEADROOM = 0.85
"""The held-back samples may fare worse than those that calibrated."""

_COST_OF_EXACT_PRODUCTS, _COST_OF_SATURATING_ONES = 0.35, 0.6
"""An integer multiply-add in float ones, on processors with and without a dot product."""


@dataclass
class Quantizer:
    document: Document
    samples: Samples
    placement: Placement
    weight_range: Range
    progress: Callable[[str], None]

    def attempts(self, max_error: float) -> Iterator[tuple[Model, list[QuantizedLayer]]]:
        """A result, and a more cautious one each time that another is asked for."""
        self._calibrate()
        plan, trial, aim = self._plan, self.samples.spread(_TRIAL_SAMPLES), _HEADROOM * max_error
        with self._exact.open() as run:
            wanted = list(map(run, trial))
        self._measure_shares()
        plan.relieve_cheaply()
        for attempt in range(_MOST_ATTEMPTS):
            must_change = attempt > 0
            while True:
                self.progress("Trying the result on the calibration data")
                with self._runner(model := self._built()).open() as run:
                    got = list(map(run, trial))
                sides = (([r[n] for r in wanted], [r[n] for r in got]) for n in wanted[0])
                error = max(relative_error(*pair) for pair in sides)
                aim = min(aim, 0.7 * error) if must_change else aim
                if error > aim and plan.is_stale:
                    self._measure_shares()
                if error <= aim or not plan.relieve_to(0.8 * (aim / error) ** 2):
                    break
                must_change = False
            if must_change:
                return
            yield model, plan.described()

    def _runner(self, model: Model) -> Tuned:
        document = self.document.revised(model_to_proto(model))
        return Tuned(document, exact_sums=self.weight_range is Range.FULL)

    def _weight_ranges(self, layers: list[Layer]) -> dict[Layer, Range]:
        """Of the products, but for a MatMul or a Gemm that computes in float."""
        integer = set(self._plan.among(layers, "static", "dynamic"))

        def allowed(layer: Layer) -> Range:
            # Depthwise kernels widen their operands, and so never saturate.
            if layer not in integer or layer.is_depthwise:
                return Range.FULL
            is_unpaired = self.weight_range is Range.PAIRS and layer.input_channels % 2
            return Range.SEVEN_BITS if is_unpaired else self.weight_range

        return {
            layer: allowed(layer)
            for layer in layers
            if layer in integer or (layer.node.kind == "Conv" and layer.has_constant_bias)
        }

    def _calibrate(self) -> None:
        runner = OnnxRuntime(self.document)
        graph, layers = runner.model.graph, list(find_layers(runner.model.graph))
        self._plan = plan = self._first_plan(runner, layers)
        channels = self._ranges(runner, layers)
        limits = {layer: Range.FULL.value for layer in layers if layer.is_product}
        limits |= {layer: each.value for layer, each in self._weight_ranges(layers).items()}
        moved = equalize(graph, limits, channels)
        self._exact = OnnxRuntime(self.document.revised(model_to_proto(runner.model)))
        self._layers = layers = list(find_layers(self._exact.model.graph))
        rounded = self._regions(self._exact.model.graph, layers).values
        ranges = self._weight_ranges(layers)
        calibration = Calibration(self._exact, ranges, self.samples, self.placement, self.progress)
        fitted, self._grids = calibration.run({v.name: Histogram(*moved[v.name]) for v in rounded})
        self._fitted = {n: fitted[layer] for n, layer in enumerate(layers) if layer in fitted}
        self._fitted_for_float = {n for n in self._fitted if plan.schemes[n] == "int8"}
        for index, scheme in enumerate(plan.schemes):
            if scheme != "int8" and index not in self._fitted:
                plan.fall_back(index, _UNUSABLE)

    def _first_plan(self, runner: OnnxRuntime, layers: list[Layer]) -> Plan:
        products = [layer for layer in layers if layer.is_product and layer.has_constant_bias]
        names = [value.name for layer in products for value in (layer.input, layer.node.output)]
        with closing(activations(runner, names, self.samples, self.progress, "Measuring")) as runs:
            first = next(runs)
        sizes = (
            (first[each.input.name].size, first[each.node.output.name].size) for each in products
        )
        work = {k: Work(read, out, out * k.depth) for k, (read, out) in zip(products, sizes)}
        self._multiply_adds = sum(each.multiply_adds for each in work.values())
        is_exact = self.weight_range is Range.FULL
        cost = _COST_OF_EXACT_PRODUCTS if is_exact else _COST_OF_SATURATING_ONES
        # The model of cost is that of a runtime on which each region needs a layout of its own.
        is_modelled = self.placement.quantized_outputs
        faster = faster_in_integers(runner.model.graph, work, cost) if is_modelled else work

        def scheme(layer: Layer) -> Scheme:
            is_dynamic = self.placement.dynamic and layer.node.kind != "Conv"
            return "int8" if layer not in faster else "dynamic" if is_dynamic else "static"

        plan = Plan(layers, list(map(scheme, layers)), work)
        slow = (n for n, layer in enumerate(layers) if layer in work and layer not in faster)
        plan.reasons |= dict.fromkeys(slow, "no faster in integers")
        return plan

    def _regions(self, graph: Graph, layers: list[Layer]) -> IntegerRegions:
        return IntegerRegions(graph, self._plan.among(layers, "static"), self.placement)

    def _ranges(self, runner: OnnxRuntime, layers: list[Layer]) -> dict[Value, Channels]:
        graph = runner.model.graph
        channels = {value: Channels(1) for value in self._regions(graph, layers).values}
        names = [value.name for value in channels]
        runs = activations(runner, names, self.samples, self.progress, "Measuring ranges")
        for results in runs if names else ():
            for value, each in channels.items():
                each.add(results[value.name])
        for value, each in channels.items():
            each.anticipate(*range_that_matters(value))
        if unusable := [value for value, each in channels.items() if not each.is_usable]:
            affected = downstream(graph, unusable)
            for index, layer in enumerate(layers):
                if self._plan.schemes[index] == "static" and layer.node.output in affected:
                    self._plan.fall_back(index, _UNUSABLE)
        return {value: channels[value] for value in self._regions(graph, layers).values}

    def _built(self) -> Model:
        model = self._exact.document.model()
        infer_in_order(model)
        layers, writer = list(find_layers(model.graph)), Writer(model.graph, self.placement)
        regions, convolutions = self._regions(model.graph, layers), dict[Layer, Fitted]()
        for index, (layer, scheme) in enumerate(zip(layers, self._plan.schemes, strict=True)):
            if scheme == "int8" and index in self._fitted_for_float:
                writer.stored(layer, self._fitted[index].weights, self._fitted[index].offsets)
            elif scheme == "int8":
                writer.stored(layer, stored(layer))
            elif scheme != "float" and layer.node.kind == "Conv":
                convolutions[layer] = self._fitted[index]
            elif scheme != "float":
                writer.product(layer, self._fitted[index])
        writer.convolutions(convolutions, regions, self._grids)
        writer.finish()
        return model

    def _measure_shares(self) -> None:
        """What happens to a rounded activation is put down to the layer before it."""
        graph, layers = self._exact.model.graph, self._layers
        indices = {layer.output: index for index, layer in enumerate(layers)}
        rounded, owners = set(self._regions(graph, layers).values), dict[str, int]()
        nearest: dict[Value, int] = {}
        for node in graph.nodes:
            before = [nearest[value] for value in node.inputs if value in nearest]
            for value in node.outputs:
                if value in indices or before:
                    nearest[value] = indices[value] if value in indices else max(before)
                    if value in indices or value in rounded:
                        owners[value.name] = nearest[value]
        owners = {name: n for name, n in owners.items() if self._plan.schemes[n] != "float"}
        runs = int(_MULTIPLY_ADDS_FOR_SHARES / (self._multiply_adds + 1))
        count = min(max(runs // len(layers), _FEWEST_SAMPLES_FOR_SHARES), _MOST_SAMPLES_FOR_SHARES)
        samples, quantized = self.samples.spread(count), self._runner(self._built())
        most = max(runs // count, _FEWEST_GROUPS)
        errors = squared_errors(self._exact, quantized, owners, samples, most, self.progress)
        self._plan.measured(errors)

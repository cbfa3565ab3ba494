"""`quantize`."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Literal, cast

from onnxwright._api.arguments import criteria_of, require_rules
from onnxwright._api.documents import open_document
from onnxwright._errors import UsageError
from onnxwright._inputs import GivenInputs, Inputs
from onnxwright._inputs.given import stream
from onnxwright._inputs.images import ImageFormat
from onnxwright._io import Source
from onnxwright._pipeline.observer import Observer
from onnxwright._pipeline.passes import Passes
from onnxwright._pipeline.preparation import FreezeDefaults, Repair
from onnxwright._pipeline.quantizing import Quantize
from onnxwright._pipeline.resizing import Dims, InputShapes
from onnxwright._pipeline.rewrites import Lower, Simplify
from onnxwright._pipeline.running import run
from onnxwright._pipeline.writing import Output, WriteModel, require_writable
from onnxwright._quantization import blocked
from onnxwright._quantization.processors import range_for
from onnxwright._quantization.quantizer import DEFAULT_MAX_ERROR, LOWEST_OPSET
from onnxwright._quantization.samples import spooled
from onnxwright._results import OptimizeResult, QuantizeResult
from onnxwright._runners.runner import infer_in_order
from onnxwright._targets import Target, TargetSource, load_target

_BITS = {None: None, "int4": 4, "int8": 8}


def quantize(
    model: Source,
    output: Output = None,
    *,
    calibration: GivenInputs | None = None,
    weights: Literal["int4", "int8"] | None = None,
    target: TargetSource | None = None,
    opset: int | None = None,
    cpu: str | Sequence[str] = "portable",
    max_error: float | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    size: int | Sequence[int] | None = None,
    verify: bool = True,
    strict: bool = False,
    skip: Collection[str] = (),
    input_shapes: InputShapes | None = None,
    dims: Dims | None = None,
    dump_passes: Output = None,
    progress: Callable[[str], None] | None = None,
) -> QuantizeResult:
    """Simplify and quantize a model, and measure what that costs on samples that are held back.

    Without `weights`, weights and activations get 8 bits, which needs `calibration`. Raises
    `VerificationError`, and writes nothing, if an output's relative error is above `max_error`.
    """
    require_rules(skip)
    images, wanted = ImageFormat(mean, std, size), None if target is None else load_target(target)
    bits = _bits(weights, calibration, images, wanted)
    budget = _budget(max_error, bits, verify)
    criteria, weight_range = criteria_of(verify, strict, None, False, None, None), range_for(cpu)
    observer = Observer(progress, dump_passes)
    observer.progress("Reading and checking")
    original = open_document(model, input_shapes, dims)
    if output is not None:
        require_writable(output)
    declared = infer_in_order(original.model()).model
    lowest = blocked.lowest_opset(bits) if bits else LOWEST_OPSET
    opset, notes = _opset(opset, declared.graph.opsets.get("", lowest), lowest, wanted)
    with ExitStack() as stack:
        samples, scratch = None, stack.enter_context(tempfile.TemporaryDirectory("-onnxwright"))
        if calibration is not None:
            sets = stream(calibration, declared, images, stacked=True, path=original.path)
            samples = stack.enter_context(spooled(sets, observer.progress))
            criteria = criteria and criteria._replace(inputs=Inputs(samples.held_back))
        lossy = Quantize(samples, bits, budget, weight_range, Path(scratch))
        passes = Passes(
            repair=Repair(),
            prepare=[FreezeDefaults("the result")],
            rewrite=[Simplify()] if opset is None and target is None else [Simplify(), Lower()],
            lossy=lossy,
            write=WriteModel(output),
            opset=opset,
            target=wanted,
            skip=skip,
        )

        def describe(result: OptimizeResult, _: float) -> QuantizeResult:
            return lossy.described(replace(result, notes=notes + result.notes))

        return cast(QuantizeResult, run(passes, original, criteria, observer, describe))


def _bits(
    weights: str | None, calibration: object, images: ImageFormat, target: Target | None
) -> int | None:
    if weights not in _BITS:
        raise UsageError(f"--weights takes int4 or int8, not {weights!r}.")
    if calibration is None and weights is None:
        raise UsageError(
            "Activations can only be quantized on real inputs: give some with --calibration."
            " Without data, --weights int8 or --weights int4 quantizes the weights alone."
        )
    if calibration is None and images != ImageFormat():
        raise UsageError("--mean, --std and --size describe images, which --calibration gives.")
    if target and not target.runs_quantized:
        raise UsageError(f"{target.name} does not run quantized models.")
    return _BITS[weights]


def _budget(max_error: object, bits: int | None, verify: bool) -> float:
    if max_error is None:
        return blocked.DEFAULT_MAX_ERROR[bits] if bits else DEFAULT_MAX_ERROR
    if not verify:
        raise UsageError("--max-error needs verification, which --no-verify turns off.")
    is_number = isinstance(max_error, Real) and not isinstance(max_error, bool)
    if not is_number or not 0 < (budget := float(cast(Real, max_error))) < math.inf:
        raise UsageError(f"--max-error takes a number above 0, as in 0.05, not {max_error!r:.60}.")
    return budget


def _opset(
    asked: int | None, own: int, lowest: int, target: Target | None
) -> tuple[int | None, list[str]]:
    if isinstance(asked, int) and asked < lowest:
        raise UsageError(f"This quantization needs opset {lowest} or later, not {asked}.")
    if target and target.opsets[-1] < lowest:
        raise UsageError(f"This quantization needs opset {lowest}, which {target.name} lacks.")
    if asked is None and own < lowest:
        raised = max(lowest, target.opsets[0] if target else 0)
        return raised, [f"The opset was raised from {own} to {raised}, which quantization needs."]
    return asked, []

"""`report`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxwright._analysis.signatures import signature_of
from onnxwright._api.documents import open_document, without_gc
from onnxwright._api.optimizing import rules
from onnxwright._api.verifying import verify
from onnxwright._check import Examination
from onnxwright._errors import OnnxwrightError, UsageError
from onnxwright._inputs import GivenInputs
from onnxwright._io import Document, Source
from onnxwright._ir.calls import count_operators
from onnxwright._pipeline.resizing import Dims, InputShapes
from onnxwright._pipeline.writing import require_writable, save_text
from onnxwright._report.neighbourhood import Atlas
from onnxwright._report.page import Page, Side
from onnxwright._report.rendering import rendered
from onnxwright._report.verdict import Outcome
from onnxwright._results import (
    CompileResult,
    ExportResult,
    OptimizeResult,
    QuantizeResult,
    Verification,
)

_FORMATS = {".html": "html", ".htm": "html", ".md": "md", ".markdown": "md"}
_MOST_NODES_TRACED = 10_000


def report_format(path: str | os.PathLike[str], *models: Source | None) -> str:
    """Refuses a path that cannot take a report about `models`."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"Expected a path to write to, not {type(path).__name__}.")
    if (format := _FORMATS.get(Path(path).suffix.lower())) is None:
        raise UsageError(f"A report's name must end in .html or .md, which {path} does not.")
    require_writable(path)
    files = (each for each in models if isinstance(each, str | os.PathLike))
    if os.path.realpath(path) in map(os.path.realpath, files):
        raise UsageError(f"Cannot write the report to {path}: that is the model's file.")
    return format


@without_gc()
def report(
    result: Outcome,
    path: str | os.PathLike[str],
    model: Source | None = None,
    other: Source | None = None,
    *,
    title: str | None = None,
    seconds: Mapping[str, float] | None = None,
    inputs: GivenInputs | None = None,
    input_shapes: InputShapes | None = None,
    dims: Dims | None = None,
    only_inputs: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Write what a function returned, or the error that it raised, as one .html or .md file.

    `model` is what the function was given, and `other` what it wrote or compared that with. They
    supply the drawings and signatures. After `optimize`, both are run once more for the plot.
    `seconds` has the time for each stage. The other keywords are those of the call.
    """
    if not isinstance(result, Outcome):
        raise UsageError(
            "Expected what optimize, export, quantize, compile, check, verify or bench returned or"
            f" raised, not {type(result).__name__}."
        )
    format = report_format(path, model, other)
    if isinstance(result, CompileResult) or not isinstance(result, OptimizeResult | Verification):
        other = None  # It is a library, or was never written.
    elif isinstance(result, OptimizeResult) and other is None:
        other = result.model
    files = [Path(each).name for each in (model, other) if isinstance(each, str | os.PathLike)]
    page = Page(
        outcome=result,
        title=title or ", ".join(files),
        first=None if model is None else _side(open_document(model, input_shapes, dims)),
        second=None if other is None else _side(open_document(other, None, None)),
        seconds=seconds or (result.seconds if isinstance(result, ExportResult) else {}),
        rule_summaries=rules(),
    )
    if model is not None and other is not None and isinstance(result, OptimizeResult):
        options = {"inputs": inputs, "input_shapes": input_shapes, "dims": dims}
        judging = {"only_inputs": only_inputs, "rtol": rtol, "atol": atol}
        page.trace = _trace(result, model, other, options | judging)
    save_text(rendered(page, format), path)


def _side(document: Document) -> Side:
    examination, operators = Examination(document), count_operators(document.proto)
    return Side(signature_of(examination.inference), operators, Atlas(examination))


def _trace(
    result: OptimizeResult, model: Source, other: Source, options: dict[str, Any]
) -> Verification | None:
    """Models that the user did not have run are not run for a report either."""
    if isinstance(result, QuantizeResult):
        return None  # It is not meant to be exact, and has its layers' shares to plot.
    if result.verification.status != "passed" or result.verification.errors_along:
        return None
    if result.nodes_before > _MOST_NODES_TRACED:
        reason = (
            f"That is slow beyond {_MOST_NODES_TRACED:,} nodes."
            " `onnxwright verify --report` on the two models does it."
        )
        return Verification(status="skipped", reason=reason)
    try:
        return verify(model, other, trace=True, **options)
    except OnnxwrightError as error:
        return Verification(status="skipped", reason=str(error))

"""Capture and translate a module, and take that through the passes. It imports PyTorch."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from onnxwright._export.examples import examples
from onnxwright._export.exportable import Exportable
from onnxwright._export.program import Translation
from onnxwright._export.size_notes import explained, unverified
from onnxwright._export.sizes import SizeSpace
from onnxwright._export.subject import Subject
from onnxwright._inputs import Feeds
from onnxwright._pipeline.observer import Observer
from onnxwright._pipeline.passes import Criteria, Passes
from onnxwright._pipeline.running import run
from onnxwright._results import ExportResult, OptimizeResult
from onnxwright._runners.eager import Eager


def export_graph(
    graph: Exportable,
    passes: Passes,
    criteria: Criteria | None,
    observer: Observer,
    dump_program: Path | None,
) -> ExportResult:
    started = time.perf_counter()
    observer.progress("Capturing")
    subject = Subject(graph.module, graph.args, graph.kwargs, graph.dynamic_shapes)
    if dump_program is not None:
        subject.dump(dump_program)
    captured = time.perf_counter()
    observer.progress("Translating")
    translation = Translation(subject, graph.input_names, graph.output_names, graph.names_tie_axes)
    space = SizeSpace(subject, translation)
    translated = time.perf_counter()

    def trials() -> Iterator[Iterable[Feeds]]:
        if graph.trials:
            return ([feeds] for feeds in graph.trials())
        return examples(subject, translation, space)

    def describe(result: OptimizeResult, verifying: float) -> ExportResult:
        seconds = {
            "capture": captured - started,
            "translate": translated - captured,
            "optimize": time.perf_counter() - translated - verifying,
        }
        untried = unverified(space, result.verification)
        result = replace(
            result,
            bytes_before=result.bytes_before + translation.weight_bytes,
            verification=explained(space, result.verification),
            findings=[],  # The translation's, which the user can do nothing about.
            notes=[
                *graph.notes,
                *subject.notes,
                *translation.symbols.notes,
                *untried,
                *result.notes,
            ],
        )
        compared = (each for each in result.verification.outputs if each.compared)
        return ExportResult(
            **vars(result),
            aten_operators=dict(translation.operators.most_common()),
            decomposed=dict(translation.decomposed.most_common()),
            seconds=seconds | ({"verify": verifying} if criteria else {}),
            output_errors={each.name: each.error for each in compared if each.error is not None},
        )

    observer.progress("Checking")
    if criteria:
        inputs = replace(criteria.inputs, examples=trials)
        criteria = criteria._replace(inputs=inputs, reference=Eager(subject, translation))
    passes = replace(passes, result_title="the export")
    return cast(ExportResult, run(passes, translation.document, criteria, observer, describe))

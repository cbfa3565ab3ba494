"""Export a Hugging Face model's graphs, and put them into a folder once all are verified."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from onnxwright._errors import ModelError, UsageError, VerificationError
from onnxwright._export.exportable import Exportable
from onnxwright._io import Document, filesystem
from onnxwright._pipeline.baseline import Baseline
from onnxwright._pipeline.writing import WriteModel
from onnxwright._results import ExportResult

_SUMS = ("nodes_before", "nodes_after", "bytes_before", "bytes_after")
_TALLIES = "operators_before operators_after rules aten_operators decomposed seconds".split()


def export_pretrained(
    name: str,
    folder: Path,
    export: Callable[..., ExportResult],
    progress: Callable[[str], None],
    *,
    task: str | None,
    last_logits: bool,
    trust_remote_code: bool,
) -> ExportResult:
    """`export` takes a graph, its writer as `write`, and whether it is `alone`."""
    with ExitStack() as cleanup:
        with _writing(folder):
            for each in (folder, folder / "onnx"):
                if not each.is_dir():
                    each.mkdir()
                    cleanup.callback(_remove_if_empty, each)
            staging = filesystem.hidden_folder(folder)
            cleanup.callback(filesystem.remove_folder, staging)
        progress("Loading transformers")
        from onnxwright._hub.checkpoint import Checkpoint, quietly
        from onnxwright._hub.graphs import graphs

        cleanup.enter_context(quietly())
        progress("Loading the model")
        checkpoint = Checkpoint(name, task, trust_remote_code)
        parts = graphs(checkpoint, last_logits)
        writers = {file: _Deferred(folder / "onnx" / file, cleanup) for file in parts}
        results = [
            _first_that_works(forms, partial(export, write=writers[file], alone=len(parts) == 1))
            for file, forms in parts.items()
        ]
        with _writing(folder):
            side_files = checkpoint.side_files()
            for file, content in side_files.items():
                (staging / file).write_bytes(content)
            for writer in writers.values():
                writer.release()
            for file in side_files:
                filesystem.replace(staging / file, folder / file)
    files = [*(f"onnx/{file}" for file in parts), *side_files]
    return replace(_together(results), task=checkpoint.task, files=files)


def _first_that_works(
    forms: Iterable[Exportable], export: Callable[[Exportable], ExportResult]
) -> ExportResult:
    failures: list[Exception] = []
    for graph in forms:
        try:
            return export(graph)
        except (ModelError, VerificationError) as failure:
            failures.append(failure)
    raise failures[-1]


class _Deferred(WriteModel):
    """It stays staged until the other graphs are verified too."""

    def __init__(self, output: Path, cleanup: ExitStack) -> None:
        super().__init__(output)
        self._cleanup = cleanup

    def stage(self, original: Document, baseline: Baseline, cleanup: ExitStack) -> None:
        super().stage(original, baseline, self._cleanup)

    def commit(self) -> None:
        pass

    def release(self) -> None:
        super().commit()


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError as error:
        raise UsageError(f"Cannot write to {error.filename}: it is not a folder.") from None
    except FileNotFoundError:
        raise UsageError(f"Cannot write to {folder}: {folder.parent} does not exist.") from None
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {str(error.strerror).lower()}.") from None


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _together(results: list[ExportResult]) -> ExportResult:
    """The figures of all graphs, under the weakest verdict."""
    verdicts = [each.verification for each in results]
    errors = [each.max_error for each in verdicts if each.max_error is not None]
    verification = replace(
        next((each for each in verdicts if each.status == "skipped"), verdicts[-1]),
        runs=[run for each in verdicts for run in each.runs],
        outputs=[output for each in verdicts for output in each.outputs],
        notes=[note for each in verdicts for note in each.notes],
        max_error=max(errors, default=None),
    )
    figures: dict[str, Any] = {name: sum(getattr(r, name) for r in results) for name in _SUMS}
    figures |= {name: _tally([getattr(r, name) for r in results]) for name in _TALLIES}
    return replace(
        results[-1],
        **figures,
        verification=verification,
        notes=list(dict.fromkeys(note for each in results for note in each.notes)),
        output_errors={name: e for each in results for name, e in each.output_errors.items()},
    )


def _tally(counts: list[Mapping[str, Any]]) -> dict[str, Any]:
    return dict(sum(map(Counter, counts), Counter()))

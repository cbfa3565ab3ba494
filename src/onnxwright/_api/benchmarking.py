"""`bench`."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from onnxwright._analysis.signatures import entry
from onnxwright._api.arguments import require_known
from onnxwright._api.documents import open_document, sized_like
from onnxwright._bench.kernels import library_calls
from onnxwright._bench.measuring import Race
from onnxwright._bench.sides import FOR_LIBRARIES, FOR_MODELS, Contender, Side, outline
from onnxwright._bench.workload import choose_workload
from onnxwright._errors import ModelError, UsageError
from onnxwright._inputs import GivenInputs
from onnxwright._io import Document, Source
from onnxwright._native.record import is_library, read_record
from onnxwright._native.session import require_loadable
from onnxwright._pipeline.resizing import Dims, InputShapes, resized
from onnxwright._pipeline.writing import require_writable, save_text
from onnxwright._report.timeline import chrome_trace
from onnxwright._results import BenchResult
from onnxwright._runners.deployed import write_model
from onnxwright._runners.process import RuntimeMissing
from onnxwright._runners.runner import RunFailure

_MOST_THREADS, _MOST_TOKENS, _MOST_SECONDS = 256, 4096, 600


def bench(
    *models: Source,
    runtime: str | Sequence[str] = "onnxruntime",
    threads: int | None = None,
    inputs: GivenInputs | None = None,
    input_shapes: InputShapes | None = None,
    dims: Dims | None = None,
    seconds: float = 2,
    prompt_tokens: int = 128,
    new_tokens: int = 32,
    profile: bool = False,
    trace: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] | None = None,
) -> BenchResult:
    """Time models and compiled libraries side by side, each for about `seconds`.

    A model runs on each `runtime`: "onnxruntime" or "openvino". `threads` is by default the
    runtime's own choice. `input_shapes` and `dims` size the inputs, and change no model.
    `profile` adds the time of each node, and `trace` writes that in Chrome's trace format.
    """
    runtimes = list(dict.fromkeys([runtime] if isinstance(runtime, str) else runtime))
    require_known(runtimes, FOR_MODELS, "runtime")
    if not models or not runtimes:
        raise UsageError("Give at least one model or library, and a runtime.")
    _require_within("--threads", 1 if threads is None else threads, _MOST_THREADS)
    _require_within("--prompt-tokens", prompt_tokens, _MOST_TOKENS)
    _require_within("--new-tokens", new_tokens, _MOST_TOKENS)
    _require_within("--seconds", seconds, _MOST_SECONDS, Real)
    if trace is not None:
        require_writable(trace, is_model=False)
        if Path(trace).suffix.lower() != ".json":
            raise UsageError(f"A trace's name must end in .json, which {trace} does not.")
    progress, profile = progress or (lambda _: None), profile or trace is not None
    threads = None if threads is None else int(threads)
    with ExitStack() as stack:
        progress("Reading")
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="onnxwright-")))
        contenders = [_contender(each, number, folder) for number, each in enumerate(models, 1)]
        source = _source_of_inputs(contenders, input_shapes or {}, dims or {})
        sides = [
            Side(each, name, threads)
            for each in contenders
            for name in ([FOR_LIBRARIES] if each.is_library else runtimes)
        ]
        try:
            loaded = {}
            for side in sides:
                progress(f"Loading {side.title}")
                loaded[side] = stack.enter_context(side).open()
                if profile and side.contender.is_library:
                    library_calls(side)  # An old one is refused before anything is timed.
            progress("Warming up")
            is_sized, lengths = bool(input_shapes or dims), (prompt_tokens, new_tokens)
            workload = choose_workload(source, sides, inputs, is_sized, lengths)
            race = Race(loaded, workload, float(seconds), threads, progress)
            result = race.run(folder if profile else None)
        except RuntimeMissing as missing:
            raise UsageError(f"{missing}.") from None
        except RunFailure as failure:
            raise ModelError(str(failure)) from None
    if trace is not None:
        save_text(json.dumps(chrome_trace(result)), trace)
    return result


def _require_within(flag: str, given: Any, most: int, kind: Any = Integral) -> None:
    if isinstance(given, bool) or not (isinstance(given, kind) and 0 < given <= most):
        what = "a whole number" if kind is Integral else "a number"
        raise UsageError(f"{flag} takes {what} above 0 and up to {most:,}, not {given!r:.60}.")


def _contender(model: Source, number: int, folder: Path) -> Contender:
    if isinstance(model, str | os.PathLike) and is_library(path := Path(model)):
        require_loadable(path, record := read_record(path))
        stub = outline(record.signature)
        return Contender(os.fspath(model), path, path.stat().st_size, stub, is_library=True)
    document = open_document(model, None, None)
    file = document.binary_path
    # A runtime may refuse data files behind links, which a copy does not have.
    if file is None or (document.data_files and _has_links(document)):
        write_model(document, file := folder / f"model{number}.onnx")
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else f"model {number}"
    return Contender(name, file, document.size, document)


def _has_links(document: Document) -> bool:
    assert document.path is not None
    home = document.path.parent.resolve()
    return any(
        each.is_symlink() or each.stat().st_nlink > 1 or not each.resolve().is_relative_to(home)
        for each in (document.path, *document.data_files)
    )


def _source_of_inputs(contenders: list[Contender], shapes: InputShapes, dims: Dims) -> Document:
    """The first that is no library, with the user's sizes and those that the others fix."""
    source = min(contenders, key=lambda each: each.is_library)
    wanted = [value.name for value in source.document.model().required_inputs]
    document = resized(source.document, shapes, dims) if shapes or dims else source.document
    for other in (each for each in contenders if each is not source):
        taken = other.document.model().required_inputs
        if {value.name for value in taken} != set(wanted):
            raise UsageError(
                f"The inputs differ: {source.name} takes {wanted}, and {other.name}"
                f" {[value.name for value in taken]}. Time them one by one."
            )
        document = sized_like(document, [entry(v.declared) for v in taken if v.declared])
    return document

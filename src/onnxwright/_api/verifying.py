"""`verify`, and the verification of a compiled library."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from onnxwright._api.documents import open_document
from onnxwright._api.resizing import Dims, InputShapes
from onnxwright._errors import UsageError
from onnxwright._io import Document, Source
from onnxwright._results import Verification
from onnxwright._verify import GivenInputs, Verifier
from onnxwright._verify.candidates import Build, Candidate, InChild, SecondModel, write_model
from onnxwright._verify.repro import require_free, save_first
from onnxwright._verify.runtime_process import (
    LIBRARY,
    OPTIMIZING,
    RUNTIMES,
    RuntimeMissing,
    RuntimeProcess,
)

_MOST_SECONDS = 300
_RUNTIMES = RUNTIMES | {"onnxruntime": OPTIMIZING}


def silently(_: str) -> None:
    pass


def verify(
    first: Source,
    second: Source | None = None,
    *,
    runtime: str | os.PathLike[str] | None = None,
    inputs: GivenInputs | None = None,
    input_shapes: InputShapes | None = None,
    dims: Dims | None = None,
    trace: bool = False,
    save_repro: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] | None = None,
) -> Verification:
    """Compare `first` with a second model, or with itself on another runtime.

    A difference is a result, not an exception. `runtime` is "openvino", "opencv", "onnxruntime"
    for that with its optimizations on, or the path of a compiled library. `input_shapes` and
    `dims` apply to `first`, from which the inputs are derived. `trace` fills `errors_along` even
    if the two agree. If they do not, the new folder `save_repro` gets a small case that shows it.
    """
    if (second is None) == (runtime is None):
        raise UsageError("Give either a second model or --runtime, to compare the first one with.")
    folder = None if save_repro is None else Path(save_repro)
    if folder:
        require_free(folder)
    progress = progress or silently
    original = open_document(first, input_shapes, dims)
    with _candidate(original, second, runtime) as candidate:
        verifier = Verifier(original, inputs, progress)
        verification = verifier.judge(candidate, trace=trace)
        if folder is None:
            return verification
        progress("Saving a small case")
        own_seeds = verifier.reference.own_seeds
        if save_first(verifier.diagnosis.cases(), candidate, own_seeds, folder):
            return replace(verification, repro=str(folder))
    why = "no case shows it" if verification.status == "failed" else "no difference was found"
    return replace(verification, notes=[*verification.notes, f"Nothing was saved: {why}."])


@contextmanager
def _candidate(
    original: Document, second: Source | None, runtime: str | os.PathLike[str] | None
) -> Iterator[Candidate]:
    if runtime is None:
        assert second is not None
        yield SecondModel(open_document(second, None, None))
        return
    named = _RUNTIMES.get(runtime) if isinstance(runtime, str) else None
    library = None if named else _library(runtime)
    try:
        with RuntimeProcess(named or LIBRARY, _MOST_SECONDS) as process:
            if library:
                yield InChild(process, original, _compile_unverified, library, foreign=True)
            else:
                # A runtime may refuse data files behind links, which a copy does not have.
                as_it_is = None if original.data_files else original.binary_path
                yield InChild(process, original, ready=as_it_is)
    except RuntimeMissing as missing:
        raise UsageError(f"{missing}.") from None


def _library(given: str | os.PathLike[str]) -> Path:
    path, head = Path(given), b""
    try:
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(4)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if head not in (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"MZ\x90\0"):
        raise UsageError(
            f"The runtime '{given}' is neither one of {', '.join(_RUNTIMES)} nor the path of a"
            " compiled library."
        )
    return path


def _compile_unverified(document: Document, library: Path) -> None:
    from onnxwright._api.compiling import compile  # It imports this module.

    with tempfile.TemporaryDirectory(prefix="onnxwright-") as folder:
        write_model(document, Path(folder, "model.onnx"))
        compile(Path(folder, "model.onnx"), library, verify=False)


def verify_library(
    original: Document,
    repaired: Document,
    lowered: Document,
    library: Path,
    build: Build,
    inputs: GivenInputs | None,
    progress: Callable[[str], None],
) -> Verification:
    """Compare `library`, which `build` made from `lowered`, with the user's model."""
    try:
        with RuntimeProcess(LIBRARY, _MOST_SECONDS) as process:
            candidate = InChild(process, lowered, build, library)
            verification = Verifier(original, inputs, progress).judge(candidate)
            if verification.status != "skipped" or repaired is original:
                return verification
            verification = Verifier(repaired, inputs, progress).judge(candidate)
    except RuntimeMissing as missing:
        return Verification(status="skipped", reason=f"No process could be started: {missing}.")
    note = "The original cannot run, so the repaired model stood in for it."
    return replace(verification, notes=[note, *verification.notes])

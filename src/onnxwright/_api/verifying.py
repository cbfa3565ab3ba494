"""`verify`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from onnxwright._api.arguments import inputs_of, policy_of
from onnxwright._api.compiling import compile
from onnxwright._api.documents import open_document, sized_like
from onnxwright._diagnose import diagnose, diagnosis_of
from onnxwright._diagnose.repro import require_free, save_first
from onnxwright._errors import UsageError
from onnxwright._inputs import GivenInputs
from onnxwright._io import Document, Source
from onnxwright._native.platforms import host
from onnxwright._native.record import Record, read_record
from onnxwright._pipeline.resizing import Dims, InputShapes
from onnxwright._results import Verification
from onnxwright._runners.deployed import Deployed, write_model
from onnxwright._runners.emulated import library_process
from onnxwright._runners.onnxruntime import OnnxRuntime
from onnxwright._runners.process import (
    OPTIMIZING,
    RUNTIMES,
    RuntimeMissing,
    RuntimeProcess,
)
from onnxwright._runners.runner import Runner
from onnxwright._verify import Judge

_RUNTIMES = RUNTIMES | {"onnxruntime": OPTIMIZING}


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
    only_inputs: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
) -> Verification:
    """Compare `first` with a second model, or with itself on another runtime.

    A difference is a result, not an exception. `runtime` is "openvino", "opencv", "onnxruntime"
    for that with its optimizations on, or the path of a compiled library. `input_shapes` and
    `dims` apply to `first`, from which the inputs are derived. `trace` fills `errors_along` even
    if the two agree. If they do not, the new folder `save_repro` gets a small case that shows it.
    """
    if (second is None) == (runtime is None):
        raise UsageError("Give either a second model or --runtime, to compare the first one with.")
    chosen, policy = inputs_of(inputs, only_inputs), policy_of(rtol, atol)
    folder = None if save_repro is None else Path(save_repro)
    if folder:
        require_free(folder)
    progress = progress or (lambda _: None)
    original = open_document(first, input_shapes, dims)
    named = _RUNTIMES.get(runtime) if isinstance(runtime, str) else None
    with ExitStack() as stack:
        candidate: Runner
        titles = _titles(first, second)
        if second is not None:
            candidate = OnnxRuntime(open_document(second, None, None), titles[1])
            policy = replace(policy, thorough=True)
        elif named:
            # A runtime may refuse data files behind links, which a copy does not have.
            as_it_is = None if original.data_files else original.binary_path
            candidate = Deployed(
                _started(partial(RuntimeProcess, named), stack), original, as_it_is
            )
        else:
            record = _library_record(library := Path(runtime or ""))
            original = sized_like(original, record.signature.inputs)
            build = partial(_compile_unverified, like=record)
            process = partial(library_process, record.platform, record.kind, record.cpu)
            candidate = Deployed(_started(process, stack), original, library, build, is_opaque=True)
        reference = OnnxRuntime(original, titles[0])
        verdict = Judge(reference, chosen, progress)(candidate, policy)
        diagnosis = diagnosis_of(verdict, trace=trace)
        verification = diagnose(verdict, diagnosis)
        if folder is None:
            return verification
        progress("Saving a small case")
        if save_first(diagnosis.cases(), verdict.sides, folder):
            return replace(verification, repro=str(folder))
    why = "no case shows it" if verification.status == "failed" else "no difference was found"
    return replace(verification, notes=[*verification.notes, f"Nothing was saved: {why}."])


def _titles(first: Source, second: Source | None) -> list[str]:
    """The files' names, or as much of their paths as tells them apart."""
    given = [first] if second is None else [first, second]
    paths = [Path(each) for each in given if isinstance(each, str | os.PathLike)]
    for titles in ([path.name for path in paths], [str(path) for path in paths]):
        if len(set(titles)) == len(given):
            return titles
    return ["the model"] if second is None else ["the first model", "the second model"]


def _started(process: Callable[[], RuntimeProcess], stack: ExitStack) -> RuntimeProcess:
    try:
        return stack.enter_context(process())
    except RuntimeMissing as missing:
        raise UsageError(f"{missing}.") from None


def _library_record(path: Path) -> Record:
    if not path.is_file():
        raise UsageError(
            f"The runtime '{path}' is neither one of {', '.join(_RUNTIMES)} nor the path of a"
            " compiled library."
        )
    return read_record(path)


def _compile_unverified(document: Document, library: Path, like: Record) -> None:
    platform = None if like.platform.name == host().name else like.platform.name
    with tempfile.TemporaryDirectory(prefix="onnxwright-") as folder:
        write_model(document, Path(folder, "model.onnx"))
        compile(Path(folder, "model.onnx"), library, cpu=like.cpu, platform=platform, verify=False)

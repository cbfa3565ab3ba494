"""`compile`."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from typing import cast

from onnxwright._api.arguments import criteria_of, require_rules
from onnxwright._api.documents import open_document, without_gc
from onnxwright._inputs import GivenInputs
from onnxwright._io import Source
from onnxwright._native.backend import backend_target
from onnxwright._native.refusals import not_compilable
from onnxwright._pipeline.building import BuildLibrary
from onnxwright._pipeline.observer import Observer
from onnxwright._pipeline.passes import Passes
from onnxwright._pipeline.preparation import FreezeDefaults, Repair
from onnxwright._pipeline.resizing import Dims, InputShapes
from onnxwright._pipeline.rewrites import Lower, Simplify
from onnxwright._pipeline.running import run
from onnxwright._pipeline.writing import Output
from onnxwright._results import CompileResult


@without_gc()
def compile(
    model: Source,
    output: str | os.PathLike[str],
    *,
    platform: str | None = None,
    cpu: str | Iterable[str] = "native",
    tag: str | None = None,
    emit_c: Output = None,
    verify: bool = True,
    strict: bool = False,
    inputs: GivenInputs | None = None,
    input_shapes: InputShapes | None = None,
    dims: Dims | None = None,
    progress: Callable[[str], None] | None = None,
    skip: Collection[str] = (),
    only_inputs: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    dump_passes: Output = None,
) -> CompileResult:
    """Build a library that computes the model, and show that it does.

    The suffix of `output` picks its kind. `platform` is this machine's by default.
    `cpu` names one instruction set or several, of which the library picks the best when it loads.
    `emit_c` is a folder for the sources.
    Raises `ModelError` or `VerificationError`, and writes nothing, if that does not succeed.
    """
    require_rules(skip)
    criteria = criteria_of(verify, strict, inputs, only_inputs, rtol, atol)
    observer = Observer(progress, dump_passes)
    observer.progress("Reading and checking")
    original = open_document(model, input_shapes, dims)
    passes = Passes(
        repair=Repair(),
        prepare=[FreezeDefaults()],
        rewrite=[Simplify(), Lower()],
        write=BuildLibrary(output, platform, cpu, tag, emit_c),
        target=backend_target(),
        skip=skip,
        refuse=not_compilable,
    )
    return cast(CompileResult, run(passes, original, criteria, observer))

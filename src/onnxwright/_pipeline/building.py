"""The last pass of `compile`: generate C, and build a library of it."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from onnxwright._check import Examination
from onnxwright._errors import UsageError
from onnxwright._io import Document, StagedModel, filesystem, text
from onnxwright._native.compilers import find_compiler
from onnxwright._native.cpu import CpuNames, find_cpus
from onnxwright._native.interface import choose_tag
from onnxwright._native.javascript import companions, require_no_strangers, write_companions
from onnxwright._native.platforms import Kind, implied_platform, kind_of, named_platform
from onnxwright._native.source_folder import StagedSources
from onnxwright._native.sources import Recipe, require_passable, write_sources
from onnxwright._native.toolchain import build_library
from onnxwright._pipeline.baseline import Baseline
from onnxwright._pipeline.writing import Output
from onnxwright._results import CompileResult, OptimizeResult, Signature
from onnxwright._runners.deployed import Deployed
from onnxwright._runners.emulated import library_process
from onnxwright._runners.process import LIBRARY, RuntimeMissing, RuntimeProcess
from onnxwright._runners.runner import Runner


class BuildLibrary:
    """`emit_c` is a folder that gets the sources."""

    def __init__(
        self,
        output: str | os.PathLike[str],
        platform: str | None,
        cpu: CpuNames,
        tag: str | None,
        emit_c: Output,
    ) -> None:
        if not isinstance(output, str | os.PathLike):
            raise UsageError(f"Expected a path to write to, not {type(output).__name__}.")
        self._output, self._tag, self._emit_c = output, tag, emit_c
        wanted = implied_platform(Path(output)) if platform is None else named_platform(platform)
        self._compiler = find_compiler(wanted)
        self._platform = built = self._compiler.platform
        self._kind = kind_of(Path(output), built)
        # Only Linux says which instruction sets this processor has.
        is_for_here = wanted is None and built.system == "linux"
        self._cpus = find_cpus(cpu, built.machine, is_for_here=is_for_here)
        self._cpu_names = ",".join(each.name for each in self._cpus)
        self._sources: StagedSources | None = None
        self.untestable: str | None = None
        try:
            self._process = library_process(built, self._kind, self._cpu_names)
        except RuntimeMissing as missing:
            self._process, self.untestable = RuntimeProcess(LIBRARY), f"{missing}."

    def stage(self, original: Document, baseline: Baseline, cleanup: ExitStack) -> None:
        self._staged = staged = cleanup.enter_context(StagedModel(self._output, original))
        cleanup.callback(self._process.stop)
        _require_library_name(staged.destination, original)
        if self._kind is Kind.MODULE:
            require_no_strangers(staged.destination)
        tag = choose_tag(self._tag, staged.destination)
        if self._emit_c is not None:
            self._sources = cleanup.enter_context(StagedSources(self._emit_c, self._output))
        require_passable(baseline.signature)
        self._recipe = Recipe(
            self._cpus,
            self._platform,
            self._kind,
            tag,
            baseline.signature,
            baseline.conditions,
            baseline.document,
        )

    def write(self, document: Document, progress: Callable[[str], None]) -> None:
        self._lowered, self._progress = document, progress
        self._process.stop()  # It may have loaded an earlier library from the same path.
        self._signature = self._build(document, self._recipe, self._staged.path, self._sources)
        if self._kind is Kind.MODULE:
            write_companions(self._staged.path, self._signature)

    def runner(self, of_model: Callable[[Document], Runner]) -> Runner:
        return Deployed(self._process, self._lowered, self._staged.path, self._build_part)

    def completed(self, result: OptimizeResult) -> CompileResult:
        return CompileResult(
            **vars(replace(result, bytes_after=self._staged.path.stat().st_size)),
            signature=self._signature,
            platform=self._platform.name,
            cpu=self._cpu_names,
            compiler=self._compiler.description,
            tag=self._recipe.tag,
        )

    def commit(self) -> None:
        self._process.stop()
        if self._sources:
            self._sources.commit()
        self._staged.commit()
        if self._kind is Kind.MODULE:
            for staged, final in zip(
                *map(companions, (self._staged.path, self._staged.destination))
            ):
                filesystem.replace(staged, final)

    def _build_part(self, lowered: Document, path: Path) -> None:
        """For a look inside, with inputs and outputs of its own."""
        signature = Baseline(Examination(lowered)).signature
        self._build(lowered, replace(self._recipe, signature=signature, conditions=[]), path)

    def _build(
        self, lowered: Document, recipe: Recipe, path: Path, kept: StagedSources | None = None
    ) -> Signature:
        try:
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                self._progress("Generating C")
                folder = kept.folder if kept else Path(scratch)
                if kept:  # An earlier attempt may have had more files.
                    shutil.rmtree(folder)
                    folder.mkdir()
                units, signature = write_sources(lowered.model(), recipe, folder)
                build_library(self._compiler, folder, units, self._kind, path, self._progress)
                if kept:
                    kept.add_build_script(self._compiler, units, self._kind, path.name)
        except OSError as error:
            raise UsageError(f"Cannot build {path.name}: {str(error.strerror).lower()}.") from None
        return signature


def _require_library_name(output: Path, original: Document) -> None:
    is_input = original.path and output.exists() and output.samefile(original.path)
    if is_input or output.suffix.lower() == ".onnx" or text.is_text(output):
        raise UsageError(f"Cannot write a library to {output}, a model's name. Use one with .so.")

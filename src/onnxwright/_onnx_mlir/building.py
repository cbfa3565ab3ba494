"""Compile what a command line asks for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path

import onnxwright
from onnxwright._errors import UsageError
from onnxwright._native.platforms import host, named_platform
from onnxwright._onnx_mlir.flags import CommandLine
from onnxwright._onnx_mlir.machines import find_machine
from onnxwright._onnx_mlir.shapes import input_shapes
from onnxwright._results import CompileResult

_SUFFIXES = {"windows": ".dll", "wasi": ".wasm"}


class Build:
    """Raises `UsageError` for flags that cannot be met, before the model is read.

    `folder` takes the place of the output's own.
    """

    def __init__(self, line: CommandLine, folder: str = "") -> None:
        self._line, values = line, line.values
        self.model = _only_model(line.models)
        self._machine = find_machine(*(values.get(f, "") for f in ("mtriple", "march", "mcpu")))
        self.warnings = [*line.warnings, *self._machine.warnings]
        accelerator = values.get("maccel", "NONE")
        if accelerator.upper() not in ("NNPA", "NONE"):
            raise UsageError(f"--maccel is NNPA or NONE, not {accelerator!r}.")
        if accelerator.upper() == "NNPA":
            self.warnings.append(
                "--maccel=NNPA is ignored: the library runs on the CPU, with the same signature."
            )
        stem = values.get("o", "-")
        if re.fullmatch(r"\.*", os.path.basename(stem)):
            self.warnings.append(f"-o {stem} is ignored: it names no file.")
            stem = "-"
        stem = os.path.splitext(self.model)[0] if stem == "-" else stem
        suffix = _suffix(self._machine.platform, "EmitObj" in line.switches)
        self.output = (
            Path(folder, os.path.basename(stem + suffix)) if folder else Path(stem + suffix)
        )

    def run(self, progress: Callable[[str], None] | None = None) -> CompileResult:
        values, (platform, cpu, _) = self._line.values, self._machine
        sizes, names = values.get("shapeInformation", ""), values.get("dimParams", "")
        inputs = onnxwright.signature(self.model).inputs if sizes or names else []
        return onnxwright.compile(
            self.model,
            self.output,
            platform=platform,
            cpu=cpu or "native",
            tag=values.get("tag"),
            verify="no-verify" not in self._line.switches,
            input_shapes=input_shapes(inputs, sizes, names),
            progress=progress,
        )


def _suffix(platform_name: str | None, wants_object: bool) -> str:
    platform = named_platform(platform_name) if platform_name else host()
    if wants_object and ".o" not in platform.kinds:
        raise UsageError(
            f"--EmitObj is not offered for {platform.name}. `onnxwright compile MODEL OUT.a"
            f" --platform {platform.name}` builds a static library."
        )
    return ".o" if wants_object else _SUFFIXES.get(platform.system, ".so")


def _only_model(models: list[str]) -> Path:
    if models in ([], ["-"]):
        raise UsageError("Name the model's file, as in `onnx-mlir -O3 model.onnx`.")
    if len(models) > 1:
        raise UsageError(f"One model is compiled at a time, and these are named: {models}.")
    if models[0].lower().endswith(".mlir"):
        raise UsageError(f"{models[0]} is MLIR, which is not read here. Give the ONNX model.")
    return Path(models[0])

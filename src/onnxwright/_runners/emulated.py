"""A library that Python cannot load, run by a small program, under an emulator if need be."""

from __future__ import annotations

import io
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxwright._errors import UsageError
from onnxwright._inputs import Feeds
from onnxwright._io import filesystem
from onnxwright._native.compilers import find_compiler
from onnxwright._native.cpu import runs_here
from onnxwright._native.javascript import WEB
from onnxwright._native.platforms import Kind, Platform, host
from onnxwright._native.record import ELEMENTS, read_record
from onnxwright._native.sources import PACKAGED
from onnxwright._native.toolchain import Processes
from onnxwright._runners.process import (
    LIBRARY,
    RuntimeMissing,
    RuntimeProcess,
    child_environment,
)
from onnxwright._runners.runner import RunFailure, Untestable

_UNFIT_PROCESSOR = 3
"""An exit status of `driver.c`."""
_TYPES = {element.onnx_number: np.dtype(element.numpy_name) for element in ELEMENTS.values()}
_NUMBERS = {dtype: number for number, dtype in _TYPES.items()}
_DEBIAN_NAMES = {"aarch64": "arm64", "x86_64": "amd64"}
_WASMTIME = """\
import sys, wasmtime as w
store, config = w.Store(), w.WasiConfig()
config.inherit_stdin(), config.inherit_stdout(), config.inherit_stderr(), config.inherit_env()
store.set_wasi(config)
linker = w.Linker(store.engine)
linker.define_wasi()
try:
    module = w.Module.from_file(store.engine, sys.argv[1])
    linker.instantiate(store, module).exports(store)["_start"](store)
except w.ExitTrap as end:
    sys.exit(end.code)
except w.Trap:
    sys.exit(1)
"""
_NODE_WASI = """\
const wasi = new (require("node:wasi").WASI)({ version: "preview1", env: process.env });
const module = new WebAssembly.Module(require("node:fs").readFileSync(process.argv[1]));
process.exitCode = wasi.start(new WebAssembly.Instance(module, wasi.getImportObject()));
"""


class Emulator(NamedTuple):
    name: str
    """Empty for this machine itself."""
    command: Sequence[str]


def library_process(platform: Platform, kind: Kind, cpus: str) -> RuntimeProcess:
    """What runs such a library here. Raises `RuntimeMissing`, which says what would."""
    if platform.name != host().name:
        return EmulatedProcess(platform, kind, _emulator(platform, kind))
    if sys.platform == "linux" and not runs_here(cpus, platform.machine):
        raise RuntimeMissing(f"This processor cannot run a library for {platform.machine}, {cpus}")
    if kind is Kind.SHARED:
        return RuntimeProcess(LIBRARY)
    return EmulatedProcess(platform, kind, Emulator("", ()))


def _emulator(platform: Platform, kind: Kind) -> Emulator:
    machine, node = platform.machine, shutil.which("node")
    remedy = f"Run `onnxwright verify MODEL --runtime LIBRARY` on {platform.name}"
    if kind is Kind.MODULE:
        if node:
            return Emulator("Node", [node])
        remedy = "Install Node"
    elif platform.system == "wasi":
        if wasmtime := shutil.which("wasmtime"):
            return Emulator("wasmtime", [wasmtime, "run", "--env", "ONNXWRIGHT_SEED"])
        if find_spec("wasmtime"):
            return Emulator("wasmtime", [sys.executable, "-P", "-c", _WASMTIME])
        if node:
            return Emulator("Node", [node, "--no-warnings", "-e", _NODE_WASI])
        remedy = "Install Node, or `pip install wasmtime`"
    elif platform.system == "windows" and machine == host().machine:
        if wine := shutil.which("wine") or shutil.which("wine64"):
            return Emulator("Wine", [wine])
        remedy = "Install Wine"
    elif platform.system == host().system == "linux":
        qemu = shutil.which(f"qemu-{machine}") or shutil.which(f"qemu-{machine}-static")
        libraries = os.environ.get("QEMU_LD_PREFIX", f"/usr/{machine}-linux-gnu")
        if qemu and os.path.isdir(libraries):
            return Emulator("qemu", [qemu, "-L", libraries])
        package = f"libc6-{_DEBIAN_NAMES.get(machine, machine)}-cross"
        remedy = f"Install qemu and that machine's C library (on Debian, qemu-user and {package})"
    raise RuntimeMissing(f"Nothing here runs a library for {platform.name}. {remedy}")


class EmulatedProcess(RuntimeProcess):
    """Each call is a process of its own, which reads and writes files."""

    def __init__(self, platform: Platform, kind: Kind, emulator: Emulator) -> None:
        super().__init__(LIBRARY)
        self._platform, self._kind, self._emulator = platform, kind, emulator
        self._folder: Path | None = None
        self.file_name = "model" + next(s for s, each in platform.kinds.items() if each is kind)
        self.where = emulator.name and f" under {emulator.name}"

    def __enter__(self) -> EmulatedProcess:
        return self

    def load(self, path: Path, outputs: Sequence[str]) -> None:
        self.stop()
        self._signature = read_record(path).signature
        if (gives := [entry.name for entry in self._signature.outputs]) != list(outputs):
            raise RunFailure(f"its outputs are {gives}, not {list(outputs)}")
        self._folder = folder = Path(tempfile.mkdtemp(prefix="onnxwright-"))
        filesystem.duplicate(path.resolve(), folder / self.file_name)
        if self._kind is Kind.MODULE:
            shutil.copyfile(WEB / "module.mjs", folder / "model.mjs")
            self._program = Path(shutil.copy(WEB / "driver.mjs", folder))
            return
        try:
            compiler = find_compiler(self._platform)
        except UsageError as missing:
            raise Untestable(f"Running the library takes a small program. {missing}") from None
        # As the library was linked, for zig builds its C library anew for other flags.
        arguments = ["-O2", "-s", "-I", str(PACKAGED), str(PACKAGED / "driver.c")]
        is_shared = self._kind is Kind.SHARED
        arguments.append(f'-DSHARED="{self.file_name}"' if is_shared else self.file_name)
        arguments += ["-pthread", "-lm", "-ldl"] * (self._platform.system == "linux")
        self._program = folder / "driver.exe"
        try:
            Processes(compiler, folder, folder).compile(arguments, self._program)
        except (UsageError, RuntimeError) as failure:
            raise RunFailure(f"it does not link: {failure}") from None

    def call(self, feeds: Feeds) -> Feeds:
        if set(names := [entry.name for entry in self._signature.inputs]) != feeds.keys():
            raise RunFailure(f"its inputs are {names}, not {list(feeds)}")
        answer = io.BytesIO(self._answer([np.asarray(feeds[name]) for name in names]))

        def take(dtype: np.dtype, count: int) -> np.ndarray:
            stored = np.frombuffer(answer.read(count * dtype.itemsize), self._ordered(dtype), count)
            return stored.astype(dtype)

        results, integers = {}, np.dtype(np.int64)
        take(integers, 2)
        for entry in self._signature.outputs:
            number, rank = take(integers, 2)
            shape = take(integers, rank).tolist()
            results[entry.name] = take(_TYPES[number], math.prod(shape)).reshape(shape)
        return results

    def _ordered(self, dtype: np.dtype) -> np.dtype:
        return dtype.newbyteorder(">" if self._platform.is_big_endian else "<")

    def _answer(self, arrays: list[np.ndarray]) -> bytes:
        folder, name = self._program.parent, self._emulator.name or "The program"
        parts = [np.array([len(arrays)], np.int64)]
        for array in arrays:
            parts += [np.array([_NUMBERS[array.dtype], array.ndim, *array.shape], np.int64), array]
        given, answer, log = (folder / each for each in ("in", "out", "log"))
        given.write_bytes(b"".join(p.astype(self._ordered(p.dtype)).tobytes() for p in parts))
        quiet = {"WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml=;winedbg.exe=d"}
        # Files, since Wine's server would hold a pipe open.
        with given.open("rb") as stdin, answer.open("wb") as stdout, log.open("wb") as stderr:
            try:
                status = subprocess.run(
                    [*self._emulator.command, str(self._program)],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=folder,
                    env=quiet | child_environment(),
                    timeout=self.seconds,
                ).returncode
            except subprocess.TimeoutExpired:
                raise Untestable(f"{name} took over {self.seconds:.0f} s for a call.") from None
        message = " ".join(log.read_text(errors="replace").split())[-400:]
        if not answer.stat().st_size:
            raise Untestable(f"{name} does not start: {message or f'exit status {status}'}")
        if status == _UNFIT_PROCESSOR:
            raise Untestable(f"{name} lacks the library's instruction sets.")
        if status:
            raise RunFailure(message or f"it crashed (exit status {status})")
        return answer.read_bytes()

    def unload(self) -> None:
        self.stop()

    def stop(self) -> None:
        if self._folder:
            filesystem.remove_folder(self._folder)
        self._folder = None

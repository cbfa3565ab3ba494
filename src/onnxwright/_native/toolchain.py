"""Build a folder of sources into a library."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from onnxwright._errors import UsageError
from onnxwright._io import filesystem
from onnxwright._native.compilers import Compiler
from onnxwright._native.object_cache import ObjectCache
from onnxwright._native.platforms import Kind

_C_FLAGS = (
    *("-std=gnu11", "-fPIC", "-fvisibility=hidden", "-fwrapv", "-fno-strict-aliasing"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off", "-g0", "-I."),
)
_WASM_STACK_BYTES = 1 << 20
_MOST_PROCESSES = 16
_MOST_LOG_LINES = 30


class Unit(NamedTuple):
    source: str
    """Relative to the folder of sources."""
    flags: tuple[str, ...]
    fixed: bool = False
    """Whether it is the same for every model, and so worth caching."""


def c_flags(compiler: Compiler, kind: Kind) -> list[str]:
    flags = list(_C_FLAGS)
    if compiler.platform.system in ("windows", "wasi"):
        flags.remove("-fPIC")
    if (compiler.platform.system, kind) == ("windows", Kind.SHARED):
        flags.append("-DONNXWRIGHT_BUILDS_DLL")
    return flags + ["-DONNXWRIGHT_BUILDS_OBJECT"] * (kind is Kind.OBJECT)


def link_flags(compiler: Compiler, kind: Kind, name: str) -> list[str]:
    """For all kinds but an archive."""
    if kind is Kind.OBJECT:
        return ["-r", "-nostdlib"]
    # Or else zig links its own parts in their debugging form.
    flags = ["-O2", "-s"] if compiler.is_zig and not compiler.user_flags else []
    if kind is Kind.MODULE:
        return [
            *flags,
            "-mexec-model=reactor",
            "-rdynamic",
            f"-Wl,-z,stack-size={_WASM_STACK_BYTES}",
        ]
    flags.append("-shared")
    if compiler.platform.system == "macos":
        flags += ["-install_name", f"@rpath/{name}"]
    if compiler.platform.system == "linux":
        flags += ["-Wl,-Bsymbolic", "-Wl,-z,noexecstack", "-pthread", "-lm"]
        # A sanitizer's own functions come with the program.
        if not any("-fsanitize" in word for word in compiler.command + compiler.user_flags):
            flags.append("-Wl,-z,defs")
    return flags


def build_library(
    compiler: Compiler,
    folder: Path,
    units: Sequence[Unit],
    kind: Kind,
    library: Path,
    progress: Callable[[str], None],
) -> None:
    """Link in the order of `units`. Nothing is written to `folder`."""
    cache, common = ObjectCache(folder, repr(compiler)), c_flags(compiler, kind)
    with contextlib.ExitStack() as cleanup:
        scratch = filesystem.hidden_folder(library.parent)
        cleanup.callback(filesystem.remove_folder, scratch)
        processes = Processes(compiler, folder, scratch)
        objects = {unit: scratch / f"{index}.o" for index, unit in enumerate(units)}

        def translate(unit: Unit) -> None:
            flags = [*(common if unit.source.endswith(".c") else ()), *unit.flags]
            entry = cache.entry(unit.source, flags) if unit.fixed else None
            if entry is None or not cache.fetch(entry, objects[unit]):
                processes.compile([*flags, "-c", unit.source], objects[unit])
                if entry is not None:
                    cache.store(entry, objects[unit])

        def link() -> None:
            # Apart from the library, since some linkers write further files beside it.
            (linked := scratch / "linked" / library.name).parent.mkdir()
            parts = list(map(str, objects.values()))
            if kind is Kind.STATIC:
                processes.run([*compiler.archiver, "rcsD", str(linked), *parts])
            else:
                processes.compile([*parts, *link_flags(compiler, kind, library.name)], linked)
            linked.replace(library)

        longest_first = sorted(units, key=lambda unit: -(folder / unit.source).stat().st_size)
        pool = ThreadPoolExecutor(min(_usable_cores(), _MOST_PROCESSES))
        try:
            progress("Compiling")
            pending = [pool.submit(translate, unit) for unit in longest_first]
            for count, done in enumerate(as_completed(pending), 1):
                done.result()
                progress(f"Compiling ({count} of {len(units)} files done)")
            progress("Linking")
            pool.submit(link).result()
        finally:
            processes.stop()
            pool.shutdown(cancel_futures=True)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Processes:
    """The compiler's runs, which can all be ended at once and keep their litter in `scratch`."""

    def __init__(self, compiler: Compiler, folder: Path, scratch: Path) -> None:
        self._compiler, self._folder = compiler, folder
        own = dict.fromkeys(("TMPDIR", "ZIG_LOCAL_CACHE_DIR"), str(scratch))
        self._environment = os.environ | own | {"LC_ALL": "C"}
        self._lock, self._stopped = threading.Lock(), False
        self._started: list[subprocess.Popen[bytes]] = []

    def compile(self, arguments: list[str], output: Path) -> None:
        compiler = self._compiler
        flags = [*compiler.spelled(arguments), *compiler.user_flags]
        self.run([*compiler.command, *flags, "-o", str(output)])

    def run(self, command: list[str]) -> None:
        with self._lock:
            if self._stopped:
                raise InterruptedError
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=self._folder,
                env=self._environment,
                process_group=None if os.name == "nt" else 0,
            )
            self._started.append(process)
        log = process.communicate()[0].decode(errors="replace")
        if process.returncode:
            raise _failure(self._compiler, log, process.returncode)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for process in self._started:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        if sys.platform == "win32":
                            process.kill()
                        else:
                            os.killpg(process.pid, signal.SIGKILL)


def _failure(compiler: Compiler, log: str, status: int) -> Exception:
    if re.search("No space left|quota exceeded|File too large|File size limit", log, re.IGNORECASE):
        return UsageError("Cannot write the library: the disk is full.")
    if status == -9 or re.search("Killed|out of memory|memory exhausted", log):
        return MemoryError()
    excerpt = "\n".join(log.splitlines()[:_MOST_LOG_LINES])
    message = f"The C compiler ({compiler.description}) failed with status {status}."
    if compiler.user_flags or "CC" in os.environ:
        return UsageError(f"{message} Try it without $CC and $CFLAGS.\n{excerpt}")
    if re.search(r"\.h'?(: No such file| file not found)|cannot (find|execute)|posix_spawn", log):
        return UsageError(f"{message} Its assembler, linker or C library is missing.\n{excerpt}")
    return RuntimeError(f"{message}\n{excerpt}")

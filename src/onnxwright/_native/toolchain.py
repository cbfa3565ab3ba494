"""Find a C compiler, and build a folder of sources into a shared library with it."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from onnxwright._errors import UsageError
from onnxwright._native.object_cache import ObjectCache

C_FLAGS = (
    *("-std=gnu11", "-fPIC", "-fvisibility=hidden", "-fwrapv", "-fno-strict-aliasing"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off", "-g0", "-I."),
)
LINK_FLAGS = ("-shared", "-Wl,-Bsymbolic", "-Wl,-z,noexecstack", "-pthread", "-lm")
ZIG_BASELINE = "-mcpu=baseline"
"""Unlike the other compilers, zig builds for this very processor unless it is told otherwise."""
ZIG_SPELLINGS = {"-march=armv8.2-a+dotprod": f"{ZIG_BASELINE}+dotprod"}
_UNSAFE_MATH = {"-ffast-math", "-Ofast", "-funsafe-math-optimizations", "-ffinite-math-only"}
_MOST_PROCESSES = 16
_MOST_LOG_LINES = 30


class Unit(NamedTuple):
    source: str
    """Relative to the folder of sources."""
    flags: tuple[str, ...]
    fixed: bool = False
    """Whether it is the same for every model, and so worth caching."""


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    user_flags: tuple[str, ...]
    macros: dict[str, str]
    """Those that it predefines, which tell its version and what it builds for."""

    @property
    def machine(self) -> str:
        known = (name for name in ("x86_64", "aarch64") if f"__{name}__" in self.macros)
        return next(known, os.uname().machine)

    @property
    def description(self) -> str:
        if "__clang__" in self.macros:
            name, parts = "clang", ("__clang_major__", "__clang_minor__", "__clang_patchlevel__")
        else:
            name, parts = "gcc", ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__")
        return f"{name} {'.'.join(self.macros.get(part, '0') for part in parts)}"


def find_compiler() -> Compiler:
    if os.name != "posix":
        raise UsageError("Libraries can be built on Linux only. On Windows, run `compile` in WSL.")
    command, flags = _command(), _words("CFLAGS")
    if unsafe := _UNSAFE_MATH.intersection(flags):
        raise UsageError(f"$CFLAGS holds {min(unsafe)}, with which the results would be wrong.")
    if _is_zig(command):
        command += [ZIG_BASELINE]
    probe = [*command, *flags, "-dM", "-E", "-x", "c", "-"]
    try:
        done = subprocess.run(probe, input="", capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise UsageError(f"Cannot run the C compiler {command[0]}: {error.strerror}.") from None
    macros = dict(re.findall(r"^#define (\S+) (.*)", done.stdout, re.MULTILINE))
    if done.returncode or "__GNUC__" not in macros:
        raise UsageError(
            f"`{shlex.join([*command, *flags])}` does not work as gcc or clang does."
            f" Check $CC and $CFLAGS.\n{done.stderr}".strip()
        )
    if not macros.keys() >= {"__linux__", "__LP64__"}:
        raise UsageError("Libraries can be built for 64-bit Linux only.")
    return Compiler(tuple(command), tuple(flags), macros)


def _is_zig(command: Sequence[str]) -> bool:
    return any(Path(word).name in ("zig", "ziglang", "python-zig") for word in command)


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise UsageError(f"Cannot read ${variable}: {str(error).lower()}.") from None


def _command() -> list[str]:
    if chosen := _words("CC"):
        if not (program := shutil.which(chosen[0])):
            raise UsageError(f"$CC names '{chosen[0]}', but there is no such program.")
        return [os.path.abspath(program), *chosen[1:]]
    for name in ("gcc", "clang", "cc"):
        if program := shutil.which(name):
            return [os.path.abspath(program)]
    if (package := find_spec("ziglang")) and package.origin:
        return [str(Path(package.origin).with_name("zig")), "cc"]
    raise UsageError(
        "Compiling needs a C compiler. Install gcc or clang, or one with `pip install ziglang`."
    )


def build_library(
    compiler: Compiler,
    folder: Path,
    units: Sequence[Unit],
    library: Path,
    progress: Callable[[str], None],
) -> None:
    """Link in the order of `units`. Nothing is written to `folder`."""
    cache = ObjectCache(folder, repr(compiler))
    with tempfile.TemporaryDirectory(prefix="objects-", dir=library.absolute().parent) as scratch:
        processes = _Processes(compiler, folder, Path(scratch))
        objects = {unit: Path(scratch, f"{index}.o") for index, unit in enumerate(units)}

        def translate(unit: Unit) -> None:
            flags = [*(C_FLAGS if unit.source.endswith(".c") else ()), *unit.flags]
            entry = cache.entry(unit.source, flags) if unit.fixed else None
            if entry is None or not cache.fetch(entry, objects[unit]):
                processes.run([*flags, "-c", unit.source], objects[unit])
                if entry is not None:
                    cache.store(entry, objects[unit])

        longest_first = sorted(units, key=lambda unit: -(folder / unit.source).stat().st_size)
        pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_PROCESSES))
        try:
            progress("Compiling")
            pending = [pool.submit(translate, unit) for unit in longest_first]
            for count, done in enumerate(as_completed(pending), 1):
                done.result()
                progress(f"Compiling ({count} of {len(units)} files done)")
            progress("Linking")
            # A sanitizer's own functions come with the program.
            sanitized = any("-fsanitize" in word for word in compiler.command + compiler.user_flags)
            link = [
                *map(str, objects.values()),
                *LINK_FLAGS,
                *([] if sanitized else ["-Wl,-z,defs"]),
            ]
            pool.submit(processes.run, link, library.absolute()).result()
        finally:
            processes.stop()
            pool.shutdown(cancel_futures=True)


class _Processes:
    """The compiler's runs, which can all be ended at once and keep their litter in `scratch`."""

    def __init__(self, compiler: Compiler, folder: Path, scratch: Path) -> None:
        self._compiler, self._folder = compiler, folder
        own = dict.fromkeys(("TMPDIR", "ZIG_LOCAL_CACHE_DIR"), str(scratch))
        self._environment = os.environ | own | {"LC_ALL": "C"}
        self._lock, self._stopped = threading.Lock(), False
        self._started: list[subprocess.Popen[bytes]] = []

    def run(self, arguments: list[str], output: Path) -> None:
        compiler = self._compiler
        if _is_zig(compiler.command):
            arguments = [ZIG_SPELLINGS.get(word, word) for word in arguments]
        with self._lock:
            if self._stopped:
                raise InterruptedError
            process = subprocess.Popen(
                [*compiler.command, *arguments, *compiler.user_flags, "-o", str(output)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=self._folder,
                env=self._environment,
                process_group=0,
            )
            self._started.append(process)
        log = process.communicate()[0].decode(errors="replace")
        if process.returncode:
            raise _failure(compiler, log, process.returncode)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for process in self._started:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)


def _failure(compiler: Compiler, log: str, status: int) -> Exception:
    if re.search("No space left|quota exceeded|File too large|File size limit", log, re.IGNORECASE):
        return UsageError("Cannot write the library: the disk is full.")
    if status == -signal.SIGKILL or re.search("Killed|out of memory|memory exhausted", log):
        return MemoryError()
    excerpt = "\n".join(log.splitlines()[:_MOST_LOG_LINES])
    message = f"The C compiler ({compiler.description}) failed with status {status}."
    if compiler.user_flags or "CC" in os.environ:
        return UsageError(f"{message} Try it without $CC and $CFLAGS.\n{excerpt}")
    if re.search(r"\.h'?(: No such file| file not found)|cannot (find|execute)|posix_spawn", log):
        return UsageError(f"{message} Its assembler, linker or C library is missing.\n{excerpt}")
    return RuntimeError(f"{message}\n{excerpt}")

"""Find a C compiler for a platform."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from onnxwright._errors import UsageError
from onnxwright._native.platforms import Platform, host, platform_of

_ZIG_FLAGS = ("-mcpu=baseline", "-fno-sanitize=undefined")
"""Unlike the others, zig builds for this very processor, and with a sanitizer at -O0."""
_ZIG_SPELLINGS = {"-march=armv8.2-a+dotprod": "-mcpu=baseline+dotprod", "-march=z14": "-mcpu=z14"}
_UNSAFE_MATH = {"-ffast-math", "-Ofast", "-funsafe-math-optimizations", "-ffinite-math-only"}
_SYSTEMS = {"__linux__": "linux", "_WIN64": "windows", "__APPLE__": "macos", "__wasi__": "wasi"}
_MACHINES = ("x86_64", "aarch64", "s390x", "wasm32")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    user_flags: tuple[str, ...]
    macros: dict[str, str]
    """Those that it predefines, which tell its version and what it builds for."""
    platform: Platform

    @property
    def description(self) -> str:
        if "__clang__" in self.macros:
            name, parts = "clang", ("__clang_major__", "__clang_minor__", "__clang_patchlevel__")
        else:
            name, parts = "gcc", ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__")
        return f"{name} {'.'.join(self.macros.get(part, '0') for part in parts)}"

    @property
    def is_zig(self) -> bool:
        return _is_zig(self.command)

    @property
    def archiver(self) -> list[str]:
        if self.is_zig and "cc" in self.command:
            form = {"macos": "darwin", "windows": "coff"}.get(self.platform.system, "gnu")
            return [*self.command[: self.command.index("cc")], "ar", f"--format={form}"]
        return [_ask([*self.command, "-print-prog-name=ar"]).stdout.strip() or "ar"]

    def spelled(self, flags: Iterable[str]) -> list[str]:
        return [_ZIG_SPELLINGS.get(flag, flag) if self.is_zig else flag for flag in flags]


def find_compiler(platform: Platform | None = None) -> Compiler:
    """Without a platform, `$CC` decides it. `$CC` and `$CFLAGS` never reach another one."""
    chosen, flags = _words("CC"), _words("CFLAGS")
    if unsafe := _UNSAFE_MATH.intersection(flags):
        raise UsageError(f"$CFLAGS holds {min(unsafe)}, with which the results would be wrong.")
    if chosen:
        if not (program := shutil.which(chosen[0])):
            raise UsageError(f"$CC names '{chosen[0]}', but there is no such program.")
        compiler = _probed([os.path.abspath(program), *chosen[1:]], flags)
        if platform in (None, compiler.platform):
            return compiler
        flags = []
    wanted = platform or host()
    if wanted != host():
        return _probed(_zig(wanted), [])
    for name in ("gcc", "clang", "cc") if wanted.system == "linux" else ():
        if program := shutil.which(name):
            return _probed([os.path.abspath(program)], flags)
    return _probed(_zig(wanted), flags)


def _zig(platform: Platform) -> list[str]:
    if (package := find_spec("ziglang")) and package.origin:
        program = shutil.which("zig", path=Path(package.origin).parent)
    else:
        program = shutil.which("zig")
    if program:
        return [os.path.abspath(program), "cc", "-target", platform.triple]
    if platform == host() and platform.system == "linux":
        raise UsageError(
            "Compiling needs a C compiler. Install gcc or clang, or one with `pip install ziglang`."
        )
    raise UsageError(f"Compiling for {platform.name} needs zig: `pip install ziglang`.")


def _probed(command: list[str], flags: list[str]) -> Compiler:
    command = [*command, *(_ZIG_FLAGS if _is_zig(command) else ())]
    done = _ask([*command, *flags, "-dM", "-E", str(Path(__file__).with_name("c") / "names.h")])
    macros = dict(re.findall(r"^#define (\S+) (.*)", done.stdout, re.MULTILINE))
    if done.returncode or "__GNUC__" not in macros:
        advice = " Check $CC and $CFLAGS." * bool(flags or _words("CC"))
        raise UsageError(
            f"`{shlex.join([*command, *flags])}` does not work as gcc or clang does."
            f"{advice}\n{done.stderr}".strip()
        )
    system = next((name for macro, name in _SYSTEMS.items() if macro in macros), None)
    if not system or (macros.get("__SIZEOF_POINTER__") != "8" and system != "wasi"):
        raise UsageError(
            "Libraries can be built for 64-bit Linux, Windows and macOS, and for WASI."
        )
    machine = next((name for name in _MACHINES if f"__{name}__" in macros), None)
    machine = machine or _ask([*command, "-dumpmachine"]).stdout.split("-")[0]
    is_big_endian = macros.get("__BYTE_ORDER__") == "__ORDER_BIG_ENDIAN__"
    platform = platform_of(system, machine.replace("powerpc", "ppc"), is_big_endian)
    return Compiler(tuple(command), tuple(flags), macros, platform)


def _ask(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, input="", capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise UsageError(f"Cannot run the C compiler {command[0]}: {error.strerror}.") from None


def _is_zig(command: Iterable[str]) -> bool:
    return any(Path(word).stem.lower() in ("zig", "ziglang", "python-zig") for word in command)


def _words(variable: str) -> list[str]:
    text = os.environ.get(variable, "")
    try:
        return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise UsageError(f"Cannot read ${variable}: {str(error).lower()}.") from None

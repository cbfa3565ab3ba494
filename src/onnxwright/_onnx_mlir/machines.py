"""The platform and the instruction sets that LLVM's names for a machine stand for."""

from __future__ import annotations

import re
from typing import NamedTuple

from onnxwright._errors import UsageError
from onnxwright._native.platforms import PLATFORMS, host

_ARCHITECTURES = {
    **dict.fromkeys(["x86_64", "x86-64", "amd64"], "x86_64"),
    **dict.fromkeys(["aarch64", "arm64"], "aarch64"),
    **dict.fromkeys(["s390x", "systemz"], "s390x"),
    "wasm32": "wasm32",
}
_SYSTEMS = {
    "other": r"zos|musl|android|bsd|ios|aix|emscripten|x32",
    "windows": r"windows|win32|mingw",
    "macos": r"darwin|macos",
    "linux": r"linux|loz|^(-(unknown|ibm|pc))*$",
}
"""What follows the architecture in a triple. The first that matches counts."""
_PLATFORMS = {(each.system, each.machine): each.name for each in PLATFORMS}
_PROCESSORS = (
    (r"z1[4-9]|arch1[2-9]", "s390x", "z14"),
    (r"z10|z196|zec12|z13|arch([89]|1[01])", "s390x", "portable"),
    (
        r"(cascade|cooper|tiger|rocket)lake|icelake-\w+|\w+rapids(-d)?|znver[4-9]",
        "x86_64",
        "avx512vnni",
    ),
    (r"x86-64-v4|skylake-avx512|skx|cannonlake", "x86_64", "avx512"),
    (r"(alder|raptor|meteor|arrow|lunar)lake|sierraforest", "x86_64", "avxvnni"),
    (r"x86-64-v3|haswell|core-avx2|broadwell|skylake|znver[123]", "x86_64", "avx2"),
    (r"x86-64(-v2)?|core2|corei7|nehalem|westmere|(sandy|ivy)bridge", "x86_64", "portable"),
    (r"apple-m\d|neoverse-[nv]\d|cortex-(a55|a7[5-8]|[ax]\d\d\d|x\d)", "aarch64", "dotprod"),
    (r"cortex-a(35|53|57|72|73)|armv8(\.\d)?-a", "aarch64", "portable"),
)
"""LLVM's names, their architecture, and the best of our instruction sets that they all have."""


class Machine(NamedTuple):
    platform: str | None
    """None for the host."""
    cpu: str | None
    """None for all of the platform's."""
    warnings: list[str]


def find_machine(mtriple: str = "", march: str = "", mcpu: str = "") -> Machine:
    architectures: dict[str, str] = {}
    system = host().system
    cpu, warnings = None, []
    if mtriple:
        architectures[f"--mtriple={mtriple}"], system = _read_triple(mtriple)
    for flag, name in (("--march", march.lower()), ("--mcpu", mcpu.lower())):
        if flag == "--march" and name in _ARCHITECTURES:
            architectures[f"{flag}={name}"] = _ARCHITECTURES[name]
        elif row := next((row for row in _PROCESSORS if re.fullmatch(row[0], name)), None):
            _, architectures[f"{flag}={name}"], cpu = row
        elif name == "native":
            cpu = name
        elif flag == "--march" and name:
            raise _no_platform(f"--march={march}")
        elif name not in ("", "generic"):
            warnings.append(f"--mcpu={mcpu} is unknown, so the library is for any processor.")
    if len(set(architectures.values())) > 1:
        raise UsageError(f"{' and '.join(architectures)} are for different architectures.")
    if not architectures:
        # As onnx-mlir's, the library has to run on other processors than this one.
        return Machine(None, cpu or "native,portable", warnings)
    architecture = next(iter(architectures.values()))
    if architecture == "wasm32":
        return Machine(architecture, None, warnings)
    if not mtriple and (system, architecture) not in _PLATFORMS:
        system = "linux"
    if (system, architecture) not in _PLATFORMS:
        raise _no_platform(f"--mtriple={mtriple}")
    return Machine(_PLATFORMS[system, architecture], None if cpu == "native" else cpu, warnings)


def _read_triple(triple: str) -> tuple[str, str]:
    first, dash, rest = triple.lower().replace("x86-64", "x86_64").partition("-")
    if first not in _ARCHITECTURES:
        raise _no_platform(f"--mtriple={triple}")
    systems = (system for system, pattern in _SYSTEMS.items() if re.search(pattern, dash + rest))
    return _ARCHITECTURES[first], next(systems, "other")


def _no_platform(flag: str) -> UsageError:
    platforms = ", ".join(_PLATFORMS.values())
    return UsageError(f"Nothing is built for {flag}. The platforms are {platforms}.")

"""The platforms that `--platform` names, and the kinds of file that are built for them."""

from __future__ import annotations

import platform as python_platform
import re
import sys
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from onnxwright._errors import UsageError


class Kind(StrEnum):
    SHARED = "shared"
    STATIC = "static"
    OBJECT = "object"
    MODULE = "module"
    """WebAssembly, with JavaScript that loads it."""


@dataclass(frozen=True)
class Platform:
    system: str
    machine: str
    triple: str
    """As zig spells it."""
    most_gigabytes: float | None = None
    """Of weights. Code has to reach past them, and an image or a module has a largest size."""
    is_big_endian: bool = False

    @property
    def name(self) -> str:
        if self.system == "wasi":
            return self.machine
        return "macos-arm64" if self == MACOS else f"{self.system}-{self.machine}"

    @property
    def kinds(self) -> dict[str, Kind]:
        """By suffix, the usual one first."""
        return {**_OWN_SUFFIXES[self.system], ".a": Kind.STATIC}


_OWN_SUFFIXES = {
    "linux": {".so": Kind.SHARED, ".o": Kind.OBJECT},
    "windows": {".dll": Kind.SHARED, ".lib": Kind.STATIC},
    "macos": {".dylib": Kind.SHARED, ".so": Kind.SHARED},
    "wasi": {".wasm": Kind.MODULE},
}
MACOS = Platform("macos", "aarch64", "aarch64-macos.11.0", 3.9)
PLATFORMS = (
    Platform("linux", "x86_64", "x86_64-linux-gnu.2.17"),
    Platform("linux", "aarch64", "aarch64-linux-gnu.2.17", 3.9),
    Platform("linux", "s390x", "s390x-linux-gnu.2.17", 3.9, is_big_endian=True),
    Platform("windows", "x86_64", "x86_64-windows-gnu", 1.8),
    MACOS,
    Platform("wasi", "wasm32", "wasm32-wasi", 1),
)
_SYNONYMS = {
    "amd64": "x86_64",
    "x64": "x86_64",
    "arm64": "aarch64",
    "darwin": "macos",
    "osx": "macos",
    "win": "windows",
    "win32": "windows",
    "wasm": "wasm32",
}


def platform_of(system: str, machine: str, is_big_endian: bool = False) -> Platform:
    """It need not be one of `PLATFORMS`, if a compiler for it is at hand."""
    known = (each for each in PLATFORMS if (each.system, each.machine) == (system, machine))
    return next(known, Platform(system, machine, f"{machine}-{system}", 1.8, is_big_endian))


def host() -> Platform:
    system, machine = (
        _SYNONYMS.get(word, word) for word in (sys.platform, python_platform.machine().lower())
    )
    return platform_of(system, machine, sys.byteorder == "big")


def named_platform(name: str) -> Platform:
    words = re.findall(r"x86[-_]64|[^-_/\s]+", name.lower() if isinstance(name, str) else "")
    typed = {_SYNONYMS.get(word, word.replace("-", "_")) for word in words}
    for each in PLATFORMS:
        if typed | ({"wasi"} if "wasm32" in typed else set()) == {each.system, each.machine}:
            return each
    names = ", ".join(each.name for each in PLATFORMS)
    raise UsageError(f"There is no --platform {name!r}. These exist: {names}.")


def implied_platform(output: Path) -> Platform | None:
    """The one whose suffix it has, unless that suits this machine."""
    suffix = output.suffix.lower()
    owners = [each for each in PLATFORMS if suffix in each.kinds]
    return owners[0] if len(owners) == 1 and owners != [host()] else None


def kind_of(output: Path, platform: Platform) -> Kind:
    """A suffix that means nothing, as in `libmodel.so.1`, gets the usual kind."""
    suffix, kinds = output.suffix.lower(), platform.kinds
    if suffix not in kinds and any(suffix in each.kinds for each in PLATFORMS):
        raise UsageError(
            f"There is no {suffix} for {platform.name}. End the name in {' or '.join(kinds)}."
        )
    return kinds.get(suffix, next(iter(kinds.values())))

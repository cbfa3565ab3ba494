"""The instruction sets that a library can be built for."""

from __future__ import annotations

import platform
from dataclasses import dataclass
from pathlib import Path

from onnxwright._errors import UsageError


@dataclass(frozen=True)
class Cpu:
    name: str
    lanes: int
    """The floats in a vector."""
    panel_vectors: int
    """The vectors across a panel of packed weights."""
    flags: tuple[str, ...]
    """For the compiler."""


_NAMES = ("native", "avx512", "avx2", "portable")
_AVX2 = ("avx2", "fma", "f16c")
_FEATURES = {
    "avx512": (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"),
    "avx2": _AVX2,
    "portable": (),
}
"""Best first. Linux and the compilers call these features by the same names."""


def find_cpu(name: str, machine: str = platform.machine()) -> Cpu:
    """`machine` is the architecture that the compiler builds for."""
    if name not in _NAMES:
        raise UsageError(f"There is no --cpu {name!r}. These exist: {', '.join(_NAMES)}.")
    if name == "native":
        name = next((each for each in _FEATURES if runs_here(each, machine)), "portable")
    if name != "portable" and machine != "x86_64":
        raise UsageError(f"--cpu {name} is for x86_64, but the compiler builds for {machine}.")
    lanes, panel_vectors = {"avx512": (16, 4), "avx2": (8, 2)}.get(
        name, (4, 4 if machine == "aarch64" else 2)
    )
    flags = [f"-m{feature}" for feature in _FEATURES[name]]
    flags += ["-mprefer-vector-width=512"] if name == "avx512" else []
    flags += [f"-DOW_LANES={lanes}", f"-DOW_PANEL_VECTORS={panel_vectors}"]
    return Cpu(name, lanes, panel_vectors, tuple(flags))


def runs_here(name: str, machine: str) -> bool:
    return machine == platform.machine() and _own_features() >= set(_FEATURES[name])


def _own_features() -> set[str]:
    try:
        with Path("/proc/cpuinfo").open() as lines:
            return set(next((line for line in lines if line.startswith("flags")), "").split())
    except OSError:
        return set()

"""The instruction sets that `--cpu` names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

from onnxwright._errors import UsageError
from onnxwright._native.platforms import host

CpuNames: TypeAlias = "str | Iterable[str]"


@dataclass(frozen=True)
class Cpu:
    name: str
    machine: str
    title: str
    features: tuple[str, ...]
    """As the compilers call them. The library's runtime detects each as `OW_HAS_NAME`."""
    lanes: int
    """The floats in a vector."""
    panel_vectors: int
    """The vectors across the columns that a product holds in registers."""
    dot_product: bool = False
    """Whether an 8-bit dot product is all that it adds to the next row."""

    @property
    def flags(self) -> tuple[str, ...]:
        """For gcc and clang."""
        return (
            *(_FLAGS.get(feature, f"-m{feature}") for feature in self.features),
            *(["-mprefer-vector-width=512"] if self.lanes == 16 else []),
            *(["-msimd128"] if self.machine == "wasm32" else []),
            f"-DOW_LANES={self.lanes}",
            f"-DOW_PANEL_VECTORS={self.panel_vectors}",
        )

    @property
    def runs_here(self) -> bool:
        needed = {_LINUX_NAMES.get(feature, feature) for feature in self.features}
        return self.machine == host().machine and needed <= _own_features()


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
CPUS = (
    Cpu("avx512vnni", "x86_64", "AVX-512 VNNI", (*_AVX512, "avx512vnni"), 16, 4, True),
    Cpu("avx512", "x86_64", "AVX-512", _AVX512, 16, 4),
    Cpu("avxvnni", "x86_64", "AVX-VNNI", (*_AVX2, "avxvnni"), 8, 2, True),
    Cpu("avx2", "x86_64", "AVX2, FMA and F16C", _AVX2, 8, 2),
    Cpu("portable", "x86_64", "", (), 4, 2),
    Cpu("dotprod", "aarch64", "Arm's dot product", ("dotprod",), 4, 4, True),
    Cpu("portable", "aarch64", "", (), 4, 4),
    Cpu("z14", "s390x", "the vector facility of z14", ("vxe",), 4, 4),
    Cpu("portable", "s390x", "", (), 4, 2),
)
"""Those of each machine, best first."""

FAMILIES = {"x86-64": "x86_64", "arm64": "aarch64", "s390x": "s390x"}
"""The names for all the rows of a machine."""

_FLAGS = {"dotprod": "-march=armv8.2-a+dotprod", "vxe": "-march=z14"}
_LINUX_NAMES = {"avx512vnni": "avx512_vnni", "avxvnni": "avx_vnni", "dotprod": "asimddp"}
_NAMES = dict.fromkeys(["native", *(cpu.name for cpu in CPUS), *FAMILIES])
_SPELLINGS = {name.replace("-", ""): name for name in _NAMES}
_SPELLINGS |= {"amd64": "x86-64", "x64": "x86-64", "aarch64": "arm64", "simd128": "portable"}


def cpu_names(given: CpuNames) -> list[str]:
    """The names in a list as people type it, each in its own spelling."""
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"Expected a name or a list of names for the cpu, not {given!r}.")
    names = []
    # A space parts two names, but not the words of one, as in "AVX-512 VNNI".
    for word in re.split(r"[,;]|\s+(?!\s|\d|vnni)", ",".join(texts), flags=re.IGNORECASE):
        if name := _SPELLINGS.get(re.sub(r"[-_\s]", "", word.lower())):
            names.append(name)
        elif word.strip():
            raise UsageError(
                f"There is no --cpu {word.strip()!r}. These exist: {', '.join(_NAMES)}."
            )
    if not names:
        raise UsageError(f"--cpu needs a name. These exist: {', '.join(_NAMES)}.")
    return names


def cpus_of(machine: str) -> list[Cpu]:
    """Best first, and `portable` last."""
    plainest = next(cpu for cpu in CPUS if not cpu.features)
    return [cpu for cpu in CPUS if cpu.machine == machine] or [replace(plainest, machine=machine)]


def find_cpu(name: str, machine: str = host().machine) -> Cpu:
    """`machine` is the architecture that the compiler builds for."""
    rows = cpus_of(machine)
    if name == "native":
        return next((cpu for cpu in rows if cpu.runs_here), rows[-1])
    if found := next((cpu for cpu in rows if cpu.name == name), None):
        return found
    if other := next((cpu.machine for cpu in CPUS if cpu.name == name), None):
        raise UsageError(f"--cpu {name} is for {other}, but the compiler builds for {machine}.")
    raise UsageError(f"There is no --cpu {name!r}. These exist: {', '.join(_NAMES)}.")


def find_cpus(given: CpuNames, machine: str, *, is_for_here: bool = True) -> list[Cpu]:
    """Best first. Unless the library `is_for_here`, native stands for all."""
    names, rows = cpu_names(given), cpus_of(machine)
    if foreign := [name for name in names if FAMILIES.get(name, machine) != machine]:
        raise UsageError(f"--cpu {foreign[0]} does not fit a library for {machine}.")
    chosen = [find_cpu(name, machine) for name in names if name not in FAMILIES]
    wants_all = len(chosen) < len(names) or ("native" in names and not is_for_here)
    return [cpu for cpu in rows if cpu in chosen or wants_all]


def stand_ins(cpus: Sequence[Cpu], multiplies_bytes: bool) -> dict[Cpu, Cpu]:
    """Whose code each runs. A dot product that the model does not use needs none of its own."""
    rows = cpus_of(cpus[0].machine)
    plainer = {cpu: below for cpu, below in pairwise(rows) if cpu.dot_product and below in cpus}
    return {cpu: cpu if multiplies_bytes else plainer.get(cpu, cpu) for cpu in cpus}


def runs_here(names: str, machine: str) -> bool:
    """Whether one of them does, as far as Linux tells."""
    return any(cpu.name in names.split(",") and cpu.runs_here for cpu in cpus_of(machine))


@cache
def _own_features() -> frozenset[str]:
    try:
        with Path("/proc/cpuinfo").open() as lines:
            listed = (line for line in lines if line.startswith(("flags", "Features")))
            return frozenset(next(listed, "").split())
    except OSError:
        return frozenset()

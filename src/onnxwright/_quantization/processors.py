"""How large integer weights may be on a processor, so that its sums do not saturate.

Without VNNI, x86 adds each pair of products in 16 bits, where two of 255 * 127 do not fit.
"""

from __future__ import annotations

from enum import Enum

from onnxwright._native.cpu import CPUS, CpuNames, cpu_names
from onnxwright._runners.onnxruntime import sums_exactly


class Range(Enum):
    """Each has the largest weight that a layer will typically use."""

    SEVEN_BITS = 63
    """Safe whichever two products a kernel adds."""
    PAIRS = 100
    """Two weights of neighbouring input channels, which onnxruntime adds, sum to 128 at most."""
    FULL = 127


def range_for(cpu: CpuNames) -> Range:
    """The widest that is safe on each of these."""
    return min(map(_range_on, cpu_names(cpu)), key=lambda each: each.value)


def _range_on(name: str) -> Range:
    if name == "portable":
        return Range.SEVEN_BITS
    exact = {"arm64", *(cpu.name for cpu in CPUS if cpu.dot_product)}
    return Range.FULL if name in exact or (name == "native" and sums_exactly()) else Range.PAIRS

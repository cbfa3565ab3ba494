"""How weights are packed: a row for each format. `kernels/packed.h` describes the strips."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from onnxwright._ir import Array

STRIP, NARROW, UNIT = 16, 4, 8
_COLUMNS_AT_ONCE = 256


class Format(NamedTuple):
    name: str
    """Unless it is float32, `kernels/formats.h` has a decoder of this name."""
    bits: int
    encode: Callable[[Array], Array]
    """From `[strips, depth, 16]` to what is stored."""
    holds: Callable[[Array], bool] = lambda _: True
    """Whether it has each of these floats exactly."""


def _quads(strips: Array) -> Array:
    """Four rows of a column lie together, for the instructions that take their dot product."""
    return strips.reshape(len(strips), -1, 4, STRIP).transpose(0, 1, 3, 2)


def _nibbles(strips: Array) -> Array:
    """Of each eight rows, the first four are the low halves. They are stored as unsigned."""
    quads = _quads(strips + np.int8(8)).astype(np.uint8)
    return np.asarray(quads[:, ::2] | quads[:, 1::2] << 4)


def _is_float16(floats: Array) -> bool:
    with np.errstate(over="ignore"):
        return bool((floats.astype(np.float16) == floats).all())


FLOAT32 = Format("float32", 32, np.asarray)
BFLOAT16 = Format(
    "bfloat16",
    16,
    lambda strips: (strips.view(np.uint32) >> 16).astype(np.uint16),
    lambda floats: not (floats.view(np.uint32) & 0xFFFF).any(),
)
FLOAT16 = Format("float16", 16, lambda strips: strips.astype(np.float16), _is_float16)
INT8 = Format("int8", 8, _quads)
INT4 = Format("int4", 4, _nibbles)


def in_strips(matrices: Array, format: Format = FLOAT32, depth: int = 0) -> Iterator[Array]:
    """`matrices` are `[groups, depth, columns]`. Zeros pad them to `depth`."""
    for matrix in matrices:
        for first in range(0, matrix.shape[1], _COLUMNS_AT_ONCE):
            part = matrix[:, first : first + _COLUMNS_AT_ONCE]
            padding = (0, max(depth - len(part), 0)), (0, -part.shape[1] % STRIP)
            part = np.pad(part, padding)
            strips = part.reshape(len(part), part.shape[1] // STRIP, STRIP).transpose(1, 0, 2)
            if strips.size:
                yield format.encode(np.ascontiguousarray(strips))

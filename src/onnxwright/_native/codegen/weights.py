"""The constants that are linked into the library."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from onnxwright._ir import Array, Tensor, dtypes

_ALIGNMENT = 64
_POINTER = re.compile(r"\bweight_\d+\b")


class _Constant(NamedTuple):
    format: str | None
    parts: Callable[[], Iterable[Array]]


class Weights:
    """They are packed only as they are written, so one is in memory at a time."""

    def __init__(self) -> None:
        self._pointers: dict[Hashable, str] = {}
        self._constants: dict[str, _Constant] = {}

    def once(self, key: Hashable, format: str | None, parts: Callable[[], Iterable[Array]]) -> str:
        """A C pointer to the parts, one after another. `format` names how they are packed."""
        if key not in self._pointers:
            pointer = self._pointers[key] = f"weight_{len(self._constants)}"
            self._constants[pointer] = _Constant(format, parts)
        return self._pointers[key]

    def pointer(self, tensor: Tensor) -> str:
        if tensor.dtype == dtypes.FLOAT16:
            return self.once(tensor, None, lambda: [tensor.array().astype(np.float32)])

        def parts() -> Iterable[Array]:
            chunks = tensor.chunks() if tensor.size else ()
            return (np.frombuffer(chunk, dtypes.to_numpy(tensor.dtype)) for chunk in chunks)

        return self.once(tensor, None, parts)

    def format_in(self, expression: str) -> str | None:
        """Of the packed weights at which a C expression points."""
        formats = (self._constants[pointer].format for pointer in _POINTER.findall(expression))
        return next(filter(None, formats), None)

    def write(self, file: BinaryIO, byte_order: Literal["<", ">"]) -> dict[str, int]:
        """Return where each pointer points."""
        offsets = {}
        for pointer, constant in self._constants.items():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            offsets[pointer] = file.tell()
            for part in constant.parts():
                if part.size:
                    file.write(np.ascontiguousarray(part, part.dtype.newbyteorder(byte_order)).data)
        return offsets

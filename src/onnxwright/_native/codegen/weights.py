"""The file of constants that is linked into the library."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import BinaryIO

import numpy as np

from onnxwright._ir import Array, Tensor, dtypes

_ALIGNMENT = 64


class Weights:
    """Constants are written as they come, so only one is in memory at a time."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._pointers: dict[Hashable, str] = {}

    def once(self, key: Hashable, parts: Callable[[], Iterable[Array]]) -> str:
        """A C pointer to the parts, one after another. They are asked for only if `key` is new."""
        if key not in self._pointers:
            self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
            self._pointers[key] = f"(ow_weights + {self._file.tell()})"
            self._file.writelines(np.ascontiguousarray(part).data for part in parts() if part.size)
        return self._pointers[key]

    def pointer(self, tensor: Tensor) -> str:
        if tensor.dtype == dtypes.FLOAT16:
            return self.once(tensor, lambda: [tensor.array().astype(np.float32)])
        chunks = tensor.chunks() if tensor.size else ()
        return self.once(tensor, lambda: (np.frombuffer(chunk, np.uint8) for chunk in chunks))

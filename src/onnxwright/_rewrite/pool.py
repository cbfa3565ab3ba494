"""One value for each distinct constant."""

from __future__ import annotations

import hashlib
from typing import Any

from onnxwright._ir import Tensor, Value, dtypes
from onnxwright._ir.tensor import LARGE

_MOST_COMPUTED_BYTES = 1 << 16


class ConstantPool:
    """Large tensors are read only if their type, shape and a sample of their bytes all collide."""

    def __init__(self) -> None:
        self._values: dict[tuple[Any, ...], Value] = {}
        self._hashed: set[Value] = set()

    def holds(self, tensor: Tensor) -> bool:
        """Whether a constant that is in use most likely equals this one."""
        key = _key(tensor)
        return key is not None and key in self._values and bool(self._values[key].readers)

    def intern(self, value: Value) -> Value:
        tensor = value.tensor
        assert tensor is not None
        if (key := _key(tensor)) is None:
            return value
        if tensor.nbytes < LARGE:
            return self._values.setdefault(key, value)
        first = self._values.setdefault(key, value)
        if first is value:
            return value
        if first not in self._hashed and first.tensor is not None:
            self._hashed.add(first)
            self._values[*key, _digest(first.tensor)] = first
        return self._values.setdefault((*key, _digest(tensor)), value)


def _key(tensor: Tensor) -> tuple[Any, ...] | None:
    if tensor.dtype == dtypes.STRING or (tensor.steps and tensor.nbytes > _MOST_COMPUTED_BYTES):
        return None
    return (
        tensor.dtype,
        tensor.shape,
        bytes(tensor.raw()) if tensor.nbytes < LARGE else tensor.sample(),
    )


def _digest(tensor: Tensor) -> bytes:
    digest = hashlib.sha256()
    for chunk in tensor.chunks():
        digest.update(chunk)
    return digest.digest()

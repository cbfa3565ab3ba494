"""Constant tensors: inside a proto, a span of a file, an array, or a deferred computation."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxwright._ir import dtypes

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

LARGE = 1024
"""Payloads of this many bytes or more stay out of the protos."""

CHUNK = 1 << 22
_MOST_DEFERRED_STEPS = 48


class Readable(Protocol):
    def read_into(self, buffer: memoryview, offset: int) -> None: ...


class Span(NamedTuple):
    """Bytes of an open file."""

    file: Readable
    offset: int
    length: int

    def read(self, start: int = 0, length: int | None = None) -> Array:
        size = self.length - start if length is None else min(length, self.length - start)
        buffer = np.empty(size, np.uint8)
        self.file.read_into(buffer.data, self.offset + start)
        return buffer


class Payloads:
    """The data of large tensors. In a proto, a short marker in `raw_data` stands for each."""

    def __init__(self) -> None:
        self.magic = os.urandom(16)
        self._entries: list[Span | Tensor] = []

    def marker(self, payload: Span | Tensor) -> bytes:
        self._entries.append(payload)
        return self.magic + (len(self._entries) - 1).to_bytes(4, "little")

    def find(self, raw_data: bytes) -> Span | Tensor | None:
        if len(raw_data) == 20 and raw_data.startswith(self.magic):
            return self._entries[int.from_bytes(raw_data[16:], "little")]
        return None


class Tensor:
    """An immutable constant. Large ones are decoded on each use and never kept."""

    __slots__ = ("_array", "_compute", "_raw", "dtype", "proto", "shape", "size", "span", "steps")

    def __init__(self, dtype: int, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape, self.size = dtype, shape, math.prod(shape)
        self.proto: TensorProto | None = None
        self.span: Span | None = None
        self.steps = 0
        self._raw: bytes | None = None
        self._array: Array | None = None
        self._compute: Callable[[], Array] | None = None

    @staticmethod
    def of(array: Any) -> Tensor:
        array = np.asarray(array)
        tensor = Tensor(dtypes.from_numpy(array.dtype), array.shape)
        tensor._array = array
        return tensor

    @staticmethod
    def from_proto(proto: TensorProto, payloads: Payloads) -> Tensor:
        raw = proto.raw_data
        payload = payloads.find(raw)
        if isinstance(payload, Tensor):
            return payload
        tensor = Tensor(proto.data_type, tuple(proto.dims[:]))
        tensor.proto, tensor.span = proto, payload
        if payload is None and 0 < len(raw) < LARGE:
            tensor._raw = raw
        return tensor

    @staticmethod
    def computed(
        dtype: int, shape: tuple[int, ...], compute: Callable[..., Any], *sources: Tensor | None
    ) -> Tensor:
        """The result of `compute` on the sources' arrays, put off while anything is large."""

        def run() -> Array:
            with np.errstate(all="ignore"):
                result = compute(*(source and source.array() for source in sources))
                return np.asarray(result, dtypes.to_numpy(dtype)).reshape(shape)

        tensor = Tensor(dtype, shape)
        present = [source for source in sources if source]
        tensor.steps = 1 + sum(source.steps for source in present)
        small = tensor.size < LARGE and all(source.size < LARGE for source in present)
        if small or not Tensor.can_defer(sources):
            tensor._array, tensor.steps = run(), 0
        else:
            tensor._compute = run
        return tensor

    @staticmethod
    def can_defer(sources: Iterable[Tensor | None]) -> bool:
        """A deferred result repeats its sources' steps on each use, so they have to be few."""
        return sum(source.steps for source in sources if source) < _MOST_DEFERRED_STEPS

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        tensor = Tensor(self.dtype, shape)
        if self.span is not None:
            tensor.span = self.span
            return tensor
        return Tensor.computed(self.dtype, shape, lambda array: array, self)

    @property
    def nbytes(self) -> int:
        return (self.size * dtypes.bits(self.dtype) + 7) // 8

    @property
    def stored_bytes(self) -> int | None:
        """The length of the raw data that the file holds, if that is how it is stored."""
        if self.span is not None:
            return self.span.length
        if self._raw is not None:
            return len(self._raw)
        return len(self.proto.raw_data) if self.proto and self.proto.HasField("raw_data") else None

    def array(self) -> Array:
        if self._array is not None:
            return self._array
        array = self._compute() if self._compute else self._decode()
        if self.size < LARGE:
            self._array, self.steps = array, 0
        return array

    def _decode(self) -> Array:
        raw = self._raw if self.span is None else self.span.read()
        if raw is not None and self.dtype in dtypes.NATIVE:
            return np.frombuffer(raw, dtypes.to_numpy(self.dtype)).reshape(self.shape)
        proto = self.proto
        if raw is not None:
            proto = TensorProto(data_type=self.dtype, dims=self.shape, raw_data=bytes(raw))
        assert proto is not None
        if self.dtype == dtypes.STRING:
            texts = [entry.decode(errors="surrogateescape") for entry in proto.string_data]
            return np.array(texts, object).reshape(self.shape)
        return numpy_helper.to_array(proto)

    def raw(self) -> bytes | memoryview:
        """The contents as ONNX's `raw_data`. Not for strings."""
        if self._raw is not None:
            return self._raw
        if self.span is not None:
            return self.span.read().data
        if self.dtype in dtypes.NATIVE:
            return _contiguous(self.array()).reshape(-1).view(np.uint8).data
        return numpy_helper.from_array(self.array()).raw_data

    def chunks(self) -> Iterator[bytes | memoryview]:
        """`raw()` in pieces of `CHUNK` bytes, so that a span is never in memory whole."""
        if self.span is not None:
            for start in range(0, self.span.length, CHUNK):
                yield self.span.read(start, CHUNK).data
        else:
            whole = memoryview(self.raw())
            yield from (whole[start : start + CHUNK] for start in range(0, len(whole), CHUNK))

    def sample(self) -> bytes:
        """A few bytes that tell most different tensors apart."""
        if self.span is not None:
            return self.span.read(self.span.length // 2, 64).tobytes()
        raw = self.raw()
        return bytes(raw[len(raw) // 2 : len(raw) // 2 + 64])

    def uniform(self) -> Any:
        """The one value that every element has, or None."""
        if self.dtype not in dtypes.NATIVE or not self.size:
            return None
        if self.span is not None:
            head = self.span.read(0, 256).view(dtypes.to_numpy(self.dtype))
            if (head != head[0]).any():
                return None
        array = self.array()
        first = array.item(0)
        return first if self.size == 1 or (array == first).all() else None

    def write_to(self, proto: TensorProto, payloads: Payloads) -> None:
        if self.proto is not None:
            proto.CopyFrom(self.proto)
            return
        proto.data_type = self.dtype
        proto.dims.extend(self.shape)
        if self.dtype == dtypes.STRING:
            proto.string_data.extend(map(_encoded, self.array().ravel()))
        elif self.nbytes < LARGE:
            proto.raw_data = bytes(self.raw())
        else:
            proto.raw_data = payloads.marker(self.span or self)


def _encoded(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")


def _contiguous(array: Array) -> Array:
    if array.ndim != 2 or array.flags.c_contiguous or array.size < 1 << 16:
        return np.ascontiguousarray(array)
    # Copying a transposed matrix in strips keeps the rows being read in the cache.
    result = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[1], 16):
        result[:, start : start + 16] = array[:, start : start + 16]
    return result

"""Pass arrays to a loaded library, and fetch its results."""

from __future__ import annotations

import ctypes
import errno
import itertools
import struct
from collections.abc import Callable, Sequence
from ctypes import addressof, c_void_p
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from onnxwright._errors import UsageError
from onnxwright._native.record import ELEMENTS
from onnxwright._results import SignatureEntry

_view_of: Callable[[Any], ctypes.Array[ctypes.c_char]] = (ctypes.c_char * 0).from_buffer


class Workspace(NamedTuple):
    """The memory of one call at a time."""

    handle: c_void_p
    output_sizes: ctypes.Array[ctypes.c_int64]


class Caller:
    """For these of the library's inputs and outputs. `threads` is 0 for the default."""

    def __init__(
        self,
        library: ctypes.CDLL,
        inputs: Sequence[SignatureEntry],
        outputs: Sequence[SignatureEntry],
        threads: int,
    ) -> None:
        self.names, self._library, self._threads = [e.name for e in inputs], library, threads
        self._compute, self._collect = library.ow_session_compute, library.ow_session_collect
        self._inputs, results = (
            [(np.dtype(ELEMENTS[entry.type].numpy_name), len(entry.dims or ())) for entry in side]
            for side in (inputs, outputs)
        )
        ends = [0, *itertools.accumulate(rank for _, rank in results)]
        self._output_axes = ends[-1]
        self._outputs = [(dtype, slice(*ends[i : i + 2])) for i, (dtype, _) in enumerate(results)]
        self._pack_request = struct.Struct(f"{1 + sum(1 + r for _, r in self._inputs)}q").pack
        self._pack_addresses = struct.Struct(f"{len(results)}q").pack

    def new_workspace(self) -> Workspace:
        """Whoever asks for it closes it."""
        if not (handle := self._library.ow_session_open()):
            raise MemoryError
        return Workspace(c_void_p(handle), (ctypes.c_int64 * self._output_axes)())

    def call(self, workspace: Workspace, inputs: Any) -> list[NDArray[Any]]:
        if type(inputs) is not list or len(inputs) != len(self._inputs):
            inputs = self._listed(inputs)
        request = [self._threads]
        held: list[NDArray[Any]] = []  # Copies have to outlive the call.
        for array, (dtype, rank) in zip(inputs, self._inputs):
            if type(array) is not np.ndarray or array.dtype != dtype or array.ndim != rank:
                array = self._converted(array, len(held))
            try:
                request.append(addressof(_view_of(array)))  # Faster than `array.ctypes`.
            except TypeError:  # It is strided or read-only.
                array = np.asarray(array, order="C")
                request.append(array.ctypes.data)
            request += array.shape
            held.append(array)
        handle, sizes = workspace
        packed = self._pack_request(*request)
        if error := self._compute(handle, packed, sizes):
            self._fail(handle, error)
        outputs, addresses = [], []
        for dtype, axes in self._outputs:
            outputs.append(output := np.empty(sizes[axes], dtype))
            addresses.append(addressof(_view_of(output)))
        if error := self._collect(handle, self._pack_addresses(*addresses)):
            self._fail(handle, error)
        return outputs

    def _listed(self, inputs: object) -> list[Any]:
        names = self.names
        if isinstance(inputs, np.ndarray):
            inputs = [inputs]
        if not isinstance(inputs, list | tuple):
            raise UsageError(f"Expected a list of arrays for {names}, not {type(inputs).__name__}.")
        if len(inputs) != len(names):
            plural = "s" * (len(names) != 1)
            raise UsageError(
                f"The model takes {len(names)} input{plural}, {names}, but got {len(inputs)}."
            )
        return list(inputs)

    def _converted(self, given: object, index: int) -> NDArray[Any]:
        name, (dtype, rank) = self.names[index], self._inputs[index]
        try:
            array = np.asarray(given)
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"Input {name!r} is not an array: {error}") from None
        if (array.dtype.kind, array.dtype.itemsize) != (dtype.kind, dtype.itemsize):
            raise UsageError(f"Input {name!r} has type {array.dtype}, but the model takes {dtype}.")
        if array.ndim != rank:
            raise UsageError(
                f"Input {name!r} has rank {array.ndim} (shape {list(array.shape)}),"
                f" but the model takes rank {rank}."
            )
        return array.astype(dtype, copy=False)

    def _fail(self, handle: c_void_p, error: int) -> NoReturn:
        text = self._library.ow_session_message(handle).decode(errors="replace")
        message = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
        raise (MemoryError if error == errno.ENOMEM else UsageError)(message)

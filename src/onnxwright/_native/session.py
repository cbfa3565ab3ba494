"""Load a compiled library and call it. This needs neither `onnx` nor a compiler."""

from __future__ import annotations

import ctypes
import errno
import itertools
import os
import platform
import struct
import weakref
from collections.abc import Callable, Sequence
from ctypes import addressof, c_char_p, c_void_p
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from onnxwright._errors import UsageError
from onnxwright._native.record import ELEMENTS, parse_record, read_record, signature_text

_MOST_THREADS = 256
_loads = itertools.count(1)
_view_of: Callable[[Any], ctypes.Array[ctypes.c_char]] = (ctypes.c_char * 0).from_buffer


class _Workspace(NamedTuple):
    """The memory of one call at a time."""

    handle: c_void_p
    output_sizes: ctypes.Array[ctypes.c_int64]


class ExecutionSession:
    """A model that `compile` has built. Any number of threads may call `run` at once.

    `tag`, if given, has to be the library's. `threads` is how many a single call may use: by
    default `$ONNXWRIGHT_THREADS`, or else the usable cores.
    """

    def __init__(
        self, shared_lib_path: str | os.PathLike[str], tag: str = "", *, threads: int | None = None
    ) -> None:
        if not isinstance(shared_lib_path, str | os.PathLike):
            raise UsageError(f"Expected a library's path, not {type(shared_lib_path).__name__}.")
        if threads is not None and (
            isinstance(threads, bool) or not isinstance(threads, int | np.integer) or threads < 1
        ):
            raise UsageError(f"threads must be a positive integer or None, not {threads!r}.")
        path = Path(shared_lib_path)
        self._library = library = _load(path)
        self._workspaces: list[_Workspace] = []
        self._idle: list[_Workspace] = []
        # Not at exit, when a daemon thread may still be inside the library.
        weakref.finalize(self, _unload, library, self._workspaces).atexit = False
        self._record = record = parse_record(library.omCompilationInfo(), path)
        if objection := library.ow_session_objection():
            raise UsageError(f"Cannot run {path}. {objection.decode()}")
        if str(tag).lower() not in ("", "none", record.tag):
            raise UsageError(f"{path} has the tag '{record.tag}', not '{tag}'.")
        self._threads = min(threads or 0, _MOST_THREADS)
        self._compute, self._collect = library.ow_session_compute, library.ow_session_collect
        self._inputs, outputs = (
            [(np.dtype(ELEMENTS[entry.type].numpy_name), len(entry.dims or ())) for entry in side]
            for side in (record.signature.inputs, record.signature.outputs)
        )
        ends = [0, *itertools.accumulate(rank for _, rank in outputs)]
        self._output_axes = ends[-1]
        self._outputs = [(dtype, slice(*ends[i : i + 2])) for i, (dtype, _) in enumerate(outputs)]
        self._pack_request = struct.Struct(f"{1 + sum(1 + r for _, r in self._inputs)}q").pack
        self._pack_addresses = struct.Struct(f"{len(outputs)}q").pack

    def entry_points(self) -> list[str]:
        return self._record.entry_points

    def input_signature(self) -> str:
        """JSON: a list with the `type`, `dims` and `name` of each input."""
        return signature_text(self._record.signature.inputs)

    def output_signature(self) -> str:
        """JSON: a list with the `type`, `dims` and `name` of each output."""
        return signature_text(self._record.signature.outputs)

    def run(self, inputs: Sequence[NDArray[Any]] | NDArray[Any]) -> list[NDArray[Any]]:
        """The outputs for these inputs, both in the order of their signatures.

        Raises `UsageError` for inputs that the model cannot take.
        """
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
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._new_workspace()
        try:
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
        finally:
            self._idle.append(workspace)

    def _listed(self, inputs: object) -> list[Any]:
        names = [entry.name for entry in self._record.signature.inputs]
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
        name, (dtype, rank) = self._record.signature.inputs[index].name, self._inputs[index]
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

    def _new_workspace(self) -> _Workspace:
        if not (handle := self._library.ow_session_open()):
            raise MemoryError
        workspace = _Workspace(c_void_p(handle), (ctypes.c_int64 * self._output_axes)())
        self._workspaces.append(workspace)
        return workspace

    def _fail(self, handle: c_void_p, error: int) -> NoReturn:
        text = self._library.ow_session_message(handle).decode(errors="replace")
        message = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
        raise (MemoryError if error == errno.ENOMEM else UsageError)(message)

    def __reduce__(self) -> NoReturn:
        """A copy would share the library, and outlive it."""
        raise TypeError("A session cannot be copied or pickled. Open the library again instead.")


OMExecutionSession = ExecutionSession


def _load(path: Path) -> ctypes.CDLL:
    if (machine := read_record(path).machine) != platform.machine():
        raise UsageError(f"{path} was built for {machine}, and this is {platform.machine()}.")
    # The loader hands out what it has under the same name, even if the file has been replaced
    # since. Under a spelling that it has not seen, it compares the files themselves.
    detour = "".join("./" if bit == "0" else ".//" for bit in f"{next(_loads):b}")
    try:
        library = ctypes.CDLL(f"{path.absolute().parent}/{detour}{path.name}")
    except OSError as error:
        raise UsageError(
            f"Cannot load {str(error).replace(detour + path.name, path.name)}"
        ) from None
    library.ow_session_open.restype = c_void_p
    library.ow_session_close.restype = None
    for name in ("omCompilationInfo", "ow_session_objection", "ow_session_message"):
        getattr(library, name).restype = c_char_p
    return library


def _unload(library: ctypes.CDLL, workspaces: list[_Workspace]) -> None:
    for workspace in workspaces:
        library.ow_session_close(workspace.handle)
    ctypes.CDLL(None).dlclose(c_void_p(library._handle))

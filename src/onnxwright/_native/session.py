"""Load a compiled library and call it. This needs neither `onnx` nor a compiler."""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
import weakref
from collections.abc import Sequence
from ctypes import c_char_p, c_void_p
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from onnxwright._errors import UsageError
from onnxwright._native.calls import Caller, Workspace
from onnxwright._native.platforms import Kind, host
from onnxwright._native.record import Record, parse_record, read_record, signature_text
from onnxwright._native.stream import Stream

_MOST_THREADS = 256
_loads = itertools.count(1)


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
        self._workspaces: list[Workspace] = []
        self._idle: list[Workspace] = []
        # Not at exit, when a daemon thread may still be inside the library.
        weakref.finalize(self, _unload, library, self._workspaces).atexit = False
        self._record = record = parse_record(library.omCompilationInfo(), path)
        if objection := library.ow_session_objection():
            raise UsageError(f"Cannot run {path}. {objection.decode()}")
        if str(tag).lower() not in ("", "none", record.tag):
            raise UsageError(f"{path} has the tag '{record.tag}', not '{tag}'.")
        self._threads = min(threads or 0, _MOST_THREADS)
        signature = record.signature
        self._caller = Caller(library, signature.inputs, signature.outputs, self._threads)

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
        try:
            workspace = self._idle.pop()
        except IndexError:
            self._workspaces.append(workspace := self._caller.new_workspace())
        try:
            return self._caller.call(workspace, inputs)
        finally:
            self._idle.append(workspace)

    def stream(self, max_length: int = 32768) -> Stream:
        """A new sequence of a decoder, which owns a cache of up to `max_length` tokens."""
        return Stream(self, self._library, self._record.signature, self._threads, max_length)

    def __reduce__(self) -> NoReturn:
        """A copy would share the library, and outlive it."""
        raise TypeError("A session cannot be copied or pickled. Open the library again instead.")


OMExecutionSession = ExecutionSession


def calls_of(session: ExecutionSession) -> bytes | None:
    """What `profile.calls_text` wrote. None for a library of format 1."""
    if not hasattr(session._library, "ow_session_calls"):
        return None
    session._library.ow_session_calls.restype = c_char_p
    return bytes(session._library.ow_session_calls())


def record_times(caller: ExecutionSession | Stream, nanoseconds: NDArray[np.int64]) -> None:
    """Later runs add each call's time to the array, which has to outlive them.

    A session must have run before, and on one thread only.
    """
    for workspace in [caller._workspace] if isinstance(caller, Stream) else caller._workspaces:
        caller._library.ow_session_profile(workspace.handle, c_void_p(nanoseconds.ctypes.data))


def require_loadable(path: Path, record: Record) -> None:
    if record.platform.name != host().name:
        raise UsageError(f"{path} was built for {record.platform.name}, and this is {host().name}.")
    if record.kind is not Kind.SHARED:
        suffix = next(iter(host().kinds))
        raise UsageError(f"{path} is for a linker. To load the model, compile it to a {suffix}.")


def _load(path: Path) -> ctypes.CDLL:
    require_loadable(path, read_record(path))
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


def _unload(library: ctypes.CDLL, workspaces: list[Workspace]) -> None:
    for workspace in workspaces:
        library.ow_session_close(workspace.handle)
    if sys.platform == "win32":
        ctypes.WinDLL("kernel32").FreeLibrary(c_void_p(library._handle))
    else:
        ctypes.CDLL(None).dlclose(c_void_p(library._handle))

"""One sequence of a decoder, whose cache stays inside the library."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Mapping, Sequence
from ctypes import c_int64, c_void_p
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from onnxwright._errors import UsageError
from onnxwright._native.caches import cache_pairs
from onnxwright._native.calls import Caller
from onnxwright._native.record import ELEMENTS
from onnxwright._results import Signature

_TOKENS, _MASK, _POSITIONS = "input_ids", "attention_mask", "position_ids"


class Stream:
    """`ExecutionSession.stream` makes one. Calls from several threads take turns."""

    def __init__(
        self,
        session: object,
        library: ctypes.CDLL,
        signature: Signature,
        threads: int,
        max_length: int,
    ) -> None:
        if not _is_count(max_length) or not 0 < max_length < 2**48:
            raise UsageError(f"max_length must be a positive integer, not {max_length!r}.")
        if not (pairs := cache_pairs(signature)):
            raise UsageError(
                "The model has no cache. A stream needs inputs past_key_values.N.key and .value"
                " of shape [batch, heads, length, width], and outputs present.N.key and .value."
            )
        if not hasattr(library, "ow_session_own_caches"):
            raise UsageError("The library is older than streams. Compile the model again.")
        inputs = [entry for index, entry in enumerate(signature.inputs) if index not in pairs]
        outputs = [e for index, e in enumerate(signature.outputs) if index not in pairs.values()]
        self.max_length = int(max_length)
        self._library, self._lock = library, threading.Lock()
        self._types = {entry.name: ELEMENTS[entry.type].numpy_name for entry in inputs}
        self._caller = Caller(library, inputs, outputs, threads)
        self._workspace = self._caller.new_workspace()
        self._mask: NDArray[Any] | None = None
        """The last one, if it hides any token."""
        weakref.finalize(self, _close, library, self._workspace.handle, session).atexit = False
        library.ow_session_length.restype = c_int64
        if library.ow_session_own_caches(self._workspace.handle, c_int64(self.max_length)):
            raise MemoryError

    @property
    def length(self) -> int:
        """The tokens in the cache, padding included."""
        return int(self._library.ow_session_length(self._workspace.handle))

    def run(self, inputs: Mapping[str, Any] | Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """Append these tokens, and return the outputs other than the cache.

        By name, `attention_mask` and `position_ids` may be left out: the new tokens then follow the
        earlier ones without padding. A call that raises `UsageError` changes nothing.
        """
        with self._lock:
            names = self._caller.names
            if isinstance(inputs, list | tuple) and len(inputs) == len(names):
                inputs = dict(zip(names, inputs))
            if not isinstance(inputs, Mapping):
                raise UsageError(f"Expected a dict or a list with the inputs {names}.")
            feeds = self._completed(dict(inputs))
            if feeds.keys() != set(names):
                raise UsageError(f"The stream takes the inputs {names}, but got {list(inputs)}.")
            outputs = self._caller.call(self._workspace, [feeds[name] for name in names])
            mask = np.asarray(feeds.get(_MASK, 1))
            self._mask = None if mask.all() else mask.copy()
            return outputs

    def _completed(self, feeds: dict[str, Any]) -> dict[str, Any]:
        if len(shape := np.shape(feeds.get(_TOKENS, ()))) != 2:
            return feeds
        held = self.length
        if np.ndim(mask := feeds.get(_MASK, ())) != 2:
            mask = np.ones((shape[0], held + shape[1]), self._types.get(_MASK, np.int64))
            if self._mask is not None and held and len(self._mask) == len(mask):
                mask[:, :held] = self._mask[:, :held]
            feeds = ({_MASK: mask} if _MASK in self._types else {}) | feeds
        elif (width := np.shape(mask)[1]) != held + shape[1]:
            raise UsageError(
                f"'{_MASK}' covers {width} tokens, but the stream holds {held} and gets {shape[1]}."
            )
        if _POSITIONS in self._types and _POSITIONS not in feeds:
            positions = np.maximum(np.cumsum(mask, 1) - 1, 0)[:, held:]
            feeds[_POSITIONS] = positions.astype(self._types[_POSITIONS])
        return feeds

    def rewind(self, length: int) -> None:
        """Forget all but the first `length` tokens."""
        with self._lock:
            if not _is_count(length) or not 0 <= length <= self.length:
                raise UsageError(f"The stream holds {self.length} tokens, so not {length!r}.")
            error = self._library.ow_session_rewind(self._workspace.handle, c_int64(int(length)))
        if error:
            raise UsageError(
                "The model does more than append to its cache, so it can only be reset."
            )

    def reset(self) -> None:
        """Forget all tokens. The next batch may have another size."""
        self.rewind(0)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A stream cannot be copied or pickled.")


def _is_count(number: object) -> bool:
    return isinstance(number, int | np.integer) and not isinstance(number, bool)


def _close(library: ctypes.CDLL, handle: c_void_p, session: object) -> None:
    """`session` keeps the library loaded until now."""
    library.ow_session_close(handle)

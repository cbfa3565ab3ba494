"""`PyRuntime`'s session."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from onnxwright._errors import OnnxwrightError
from onnxwright._native import session
from onnxwright._onnx_mlir.debug_inputs import random_inputs

_ENTRY_POINT = "run_main_graph"


@contextmanager
def as_runtime_errors() -> Iterator[None]:
    """onnx-mlir's clients catch nothing else."""
    try:
        yield
    except (OnnxwrightError, MemoryError) as error:
        raise RuntimeError(str(error) or "There is not enough memory.") from error


class OMExecutionSession(session.ExecutionSession):
    """`onnxwright.ExecutionSession` with onnx-mlir's arguments, methods and errors."""

    def __init__(
        self,
        shared_lib_path: str | os.PathLike[str],
        tag: str | bool = "",
        use_default_entry_point: bool = True,
    ) -> None:
        # Before there were tags, the second argument was the third, or an entry point.
        if isinstance(tag, bool):
            use_default_entry_point = tag
        with as_runtime_errors():
            super().__init__(
                shared_lib_path, "" if tag in (True, False, _ENTRY_POINT) else str(tag)
            )
        self._given_path = os.fspath(shared_lib_path)
        self._has_entry_point = bool(use_default_entry_point)

    def get_shared_lib_path(self) -> str:
        return self._given_path

    def compilation_info(self) -> str:
        """JSON that says how the library was built."""
        return str(self._library.omCompilationInfo(), "utf-8")

    def set_entry_point(self, name: str) -> None:
        if name not in self.entry_points():
            raise RuntimeError(f"There is no entry point {name!r}, only {self.entry_points()}.")
        self._has_entry_point = True

    def input_signature(self) -> str:
        self._require_entry_point()
        return super().input_signature()

    def output_signature(self) -> str:
        self._require_entry_point()
        return super().output_signature()

    def run(
        self,
        inputs: Sequence[NDArray[Any]] | NDArray[Any] = (),
        with_signal_handler: bool = False,
        force_output_data_copy: bool = False,
        *,
        input: Sequence[NDArray[Any]] | None = None,
    ) -> list[NDArray[Any]]:
        """The switches change nothing: inputs are always checked, and outputs always copied."""
        self._require_entry_point()
        with as_runtime_errors():
            return super().run(inputs if input is None else input)

    run_debug = runDebug = run

    def fill_input_debug(
        self,
        shape_info: str | None = None,
        value_info: str | None = None,
        default_lower_bound: str | None = None,
        default_upper_bound: str | None = None,
        seed: int | None = None,
        verbose: bool = False,
    ) -> list[NDArray[Any]]:
        """Random inputs, as in `("0:1x8", "0:min0max9", "float32:-1", "float32:1")`."""
        self._require_entry_point()
        entries = self._record.signature.inputs
        texts = (shape_info, value_info, default_lower_bound, default_upper_bound)
        with as_runtime_errors():
            arrays = random_inputs(entries, seed, *(text or "" for text in texts))
        for entry, array in zip(entries, arrays) if verbose else ():
            print(f"Input {entry.name!r}: {array.dtype} {list(array.shape)}")
        return arrays

    def print_instrumentation(self) -> None:
        """Prints nothing, as for any library that is not instrumented."""

    def _require_entry_point(self) -> None:
        if not self._has_entry_point:
            raise RuntimeError(
                f"There is no entry point yet. Call set_entry_point({_ENTRY_POINT!r})."
            )


ExecutionSession = OMExecutionSession

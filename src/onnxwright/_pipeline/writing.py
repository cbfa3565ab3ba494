"""The last pass, which writes where nobody looks until the result is verified."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, TypeAlias

from onnx import ModelProto

from onnxwright._errors import UsageError
from onnxwright._io import Document, StagedModel, byte_size, materialize, read
from onnxwright._results import OptimizeResult
from onnxwright._runners.runner import Runner

if TYPE_CHECKING:
    from onnxwright._pipeline.baseline import Baseline

Output: TypeAlias = "str | os.PathLike[str] | None"


class Writer(Protocol):
    @property
    def untestable(self) -> str | None:
        """Why what it writes cannot run here."""

    def stage(self, original: Document, baseline: Baseline, cleanup: ExitStack) -> None:
        """Refuse what could not be written, before the work is done."""

    def write(self, document: Document, progress: Callable[[str], None]) -> None:
        """It replaces what was written before."""

    def runner(self, of_model: Callable[[Document], Runner]) -> Runner:
        """What runs the very bytes that were written. `of_model` would run a model."""

    def completed(self, result: OptimizeResult) -> OptimizeResult:
        """`result` with `bytes_after`, and whatever else is known of what was written."""

    def commit(self) -> None: ...


class WriteModel:
    """Without `output`, the model goes into the result."""

    untestable = None

    def __init__(self, output: Output) -> None:
        self._output = output
        self._staged: StagedModel | None = None

    def stage(self, original: Document, baseline: Baseline, cleanup: ExitStack) -> None:
        if self._output is not None:
            self._staged = cleanup.enter_context(StagedModel(self._output, original))

    def write(self, document: Document, progress: Callable[[str], None]) -> None:
        self._document = document
        if self._staged:
            progress("Writing")
            self._staged.write(document.proto, document.payloads)

    def runner(self, of_model: Callable[[Document], Runner]) -> Runner:
        return of_model(read(self._staged.path) if self._staged else self._document)

    def completed(self, result: OptimizeResult) -> OptimizeResult:
        if self._staged:
            return replace(result, bytes_after=self._staged.size)
        model = materialize(self._document.proto, self._document.payloads)
        return replace(result, bytes_after=byte_size(model), model=model)

    def commit(self) -> None:
        if self._staged:
            self._staged.commit()


def require_writable(path: str | os.PathLike[str], *, is_model: bool = True) -> None:
    """For work that takes long before there is anything to stage."""
    with StagedModel(path, is_model=is_model):
        pass


def save_text(content: str, path: str | os.PathLike[str]) -> None:
    with StagedModel(path, is_model=False) as staged:
        try:
            staged.path.write_bytes(content.encode())
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {str(error.strerror).lower()}.") from None
        staged.commit()


def deliver(document: Document, output: Output) -> ModelProto | None:
    """Write a model that has nothing to be compared with or, without `output`, return it."""
    if output is None:
        return materialize(document.proto, document.payloads)
    with StagedModel(output, document) as staged:
        staged.write(document.proto, document.payloads)
        staged.commit()
    return None

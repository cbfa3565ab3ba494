"""Open a caller's model."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxwright._errors import UsageError
from onnxwright._io import Document, Source, read
from onnxwright._ir.calls import count_operators
from onnxwright._native.record import is_library
from onnxwright._pipeline.resizing import Dims, InputShapes, resized
from onnxwright._results import SignatureEntry


@contextmanager
def without_gc() -> Iterator[None]:
    """The collector would walk a large graph again and again while it is being built."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def open_document(source: Source, input_shapes: InputShapes | None, dims: Dims | None) -> Document:
    if isinstance(source, str | os.PathLike) and is_library(Path(source)):
        raise UsageError(
            f"{source} is a compiled library, not a model. `signature` shows its inputs and"
            " outputs, and `verify MODEL --runtime LIBRARY` compares it with a model."
        )
    document = read(source)
    if document.proto.functions:
        count_operators(document.proto)  # Refuses recursion before anything follows a call.
    return resized(document, input_shapes or {}, dims or {}) if input_shapes or dims else document


def sized_like(document: Document, inputs: list[SignatureEntry]) -> Document:
    """The model with the sizes that are fixed in these inputs, such as a library's."""
    fixed = {entry.name: entry.dims or [] for entry in inputs}
    shapes = {}
    for value in document.proto.graph.input:
        slots, sizes = value.type.tensor_type.shape.dim, fixed.get(value.name, [])
        own = [slot.dim_value if slot.dim_value > 0 else slot.dim_param or None for slot in slots]
        merged = [mine if type(mine) is int or size < 1 else size for mine, size in zip(own, sizes)]
        if len(own) == len(sizes) and merged != own:
            shapes[value.name] = merged
    return resized(document, shapes, {}) if shapes else document

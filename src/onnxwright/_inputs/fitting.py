"""Fit the user's arrays to a model's inputs: names, types, and the axis that counts samples."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from copy import copy
from itertools import repeat
from typing import Any

import numpy as np

from onnxwright._dims import Dim, differ, symbol
from onnxwright._errors import UsageError
from onnxwright._inputs.array_files import StoredArray
from onnxwright._ir import Array, Model, Value, dtypes
from onnxwright._ir.types import fact_from_type


class DeclaredInputs:
    """A model's inputs with their declared types, whether or not inference has run."""

    def __init__(self, model: Model) -> None:
        self.by_name = {value.name: Value(value.name) for value in model.graph.inputs}
        for value in model.graph.inputs:
            assert value.declared is not None
            self.by_name[value.name].fact = fact_from_type(value.declared.type, symbol)
        self.required = [self.by_name[value.name] for value in model.required_inputs]

    def requiring(self, names: Collection[str]) -> DeclaredInputs:
        """For a caller that fills in the others."""
        fewer = copy(self)
        fewer.required = [value for value in self.required if value.name in names]
        return fewer

    def named(self, name: str, subject: str) -> Value:
        if name not in self.by_name:
            required = [value.name for value in self.required]
            raise UsageError(f"{subject}: the model has no input {name!r}. It has {required}.")
        return self.by_name[name]


def samples(
    given: Mapping[str, Any], inputs: DeclaredInputs, subject: str, stacked: bool
) -> Iterator[dict[str, Any]]:
    """The input sets in `given`. An array without a sample axis goes into each of them."""
    values = {inputs.named(name, subject): each for name, each in given.items()}
    if missing := [value.name for value in inputs.required if value not in values]:
        raise UsageError(f"{subject}: there is no array for the input {missing[0]!r}.")
    arrays = {value: _array(each, value, subject) for value, each in values.items() if value.dtype}
    rows = _rows_per_sample(arrays, subject, stacked)
    columns = {}
    for value, each in values.items():
        if value in rows:
            columns[value.name] = _split(arrays[value], rows[value], value, subject)
        elif value.dtype:
            columns[value.name] = repeat(_converted(_in_memory(arrays[value]), value, subject))
        else:
            columns[value.name] = repeat(_in_memory(each))
    count = next((arrays[value].shape[0] // step for value, step in rows.items()), 1)
    for _ in range(count):
        yield {name: next(column) for name, column in columns.items()}


def _in_memory(given: Any) -> Any:
    if isinstance(given, StoredArray):
        return given.whole()
    if hasattr(given, "detach"):  # A PyTorch tensor. numpy has no bfloat16.
        is_narrow = given.is_floating_point() and given.element_size() < 4
        return (given.float() if is_narrow else given).numpy(force=True)
    if isinstance(given, list) and given and hasattr(given[0], "detach"):
        return list(map(_in_memory, given))
    return given


def _array(given: Any, value: Value, subject: str) -> Array | StoredArray:
    try:
        return given if isinstance(given, StoredArray) else np.asarray(_in_memory(given))
    except (TypeError, ValueError) as error:
        raise UsageError(f"{subject}: '{value.name}' is no array: {error}") from None


def _fits(sizes: tuple[int, ...], shape: tuple[Dim, ...]) -> bool:
    return len(sizes) == len(shape) and not any(map(differ, shape, sizes))


def _rows_per_sample(
    arrays: Mapping[Value, Array | StoredArray], subject: str, stacked: bool
) -> dict[Value, int]:
    """For each array that holds several samples."""
    rows, open_batches, has_open_elsewhere = {}, {}, False
    for value, array in arrays.items():
        shape, sizes = value.shape, array.shape
        if shape is None or not sizes or not sizes[0]:
            continue
        if _fits(sizes[1:], shape):
            rows[value] = 1
        elif not shape or not _fits(sizes[1:], shape[1:]):
            continue
        elif not isinstance(batch := shape[0], int):
            open_batches[value] = sizes[0]
        elif 0 < batch < sizes[0] and sizes[0] % batch == 0 and (batch == 1 or len(shape) > 1):
            rows[value] = batch
        else:
            has_open_elsewhere |= value.fact.static_shape is None
    counts = {value.name: arrays[value].shape[0] // step for value, step in rows.items()}
    if len(set(counts.values())) > 1:
        raise UsageError(f"{subject}: the inputs have different numbers of samples: {counts}.")
    if rows:
        return rows | {value: 1 for value, size in open_batches.items() if size in counts.values()}
    # A lone vector is one signal, and a state such as [2, batch, 128] would keep the whole batch.
    is_batch = any(len(arrays[value].shape) > 1 for value in open_batches)
    if stacked and is_batch and len(set(open_batches.values())) == 1 and not has_open_elsewhere:
        return dict.fromkeys(open_batches, 1)
    return {}


def _split(array: Array | StoredArray, rows: int, value: Value, subject: str) -> Iterator[Array]:
    if isinstance(array, StoredArray):
        blocks = array.blocks(rows)
    else:
        blocks = (array[start : start + rows] for start in range(0, len(array), rows))
    for block in blocks:
        yield _converted(block if block.ndim == value.fact.rank else block[0, ...], value, subject)


def _converted(given: Array, value: Value, subject: str) -> Array:
    wanted, shape = dtypes.to_numpy(value.dtype), value.shape
    array = given[None] if shape and given.ndim == len(shape) - 1 else given
    is_narrow_float = value.dtype == dtypes.BFLOAT16 and array.dtype.kind == "f"
    is_castable = is_narrow_float or np.can_cast(array.dtype, wanted, "same_kind")
    if is_castable and (shape is None or _fits(array.shape, shape)):
        converted = array.astype(wanted, order="C")
        if wanted.kind not in "iu" or np.array_equal(converted, array):
            return converted
    found = f"{given.dtype}{list(given.shape)}"
    raise UsageError(f"{subject}: '{value.name}' is {found}, but the model takes {value.fact}.")

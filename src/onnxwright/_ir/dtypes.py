"""ONNX element types."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto, helper

UNDEFINED, FLOAT, UINT8, INT8, UINT16, INT16, INT32, INT64, STRING, BOOL = range(10)
FLOAT16, DOUBLE, UINT32, UINT64, COMPLEX64, COMPLEX128, BFLOAT16 = range(10, 17)

FLOATS = frozenset({FLOAT, DOUBLE, FLOAT16})
SIGNED = frozenset({INT8, INT16, INT32, INT64})
INTEGERS = SIGNED | {UINT8, UINT16, UINT32, UINT64}
INDICES = frozenset({INT32, INT64})
NATIVE = FLOATS | INTEGERS | {BOOL}
"""The types that numpy computes with by itself."""

_NAMES = {number: label.lower() for label, number in TensorProto.DataType.items()}
NUMBERS = {label: number for number, label in _NAMES.items()}
_PACKED_BITS = {"int4": 4, "uint4": 4, "float4": 4, "int2": 2, "uint2": 2, "float6": 6}


def exists(dtype: int) -> bool:
    return dtype != UNDEFINED and dtype in _NAMES


def name(dtype: int) -> str:
    return _NAMES.get(dtype, f"type {dtype}")


@cache
def to_numpy(dtype: int) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(dtype))


@cache
def from_numpy(dtype: np.dtype[Any]) -> int:
    return STRING if dtype.kind in "OUS" else int(helper.np_dtype_to_tensor_dtype(dtype))


@cache
def bits(dtype: int) -> int:
    if not exists(dtype):
        return 0
    packed = (width for prefix, width in _PACKED_BITS.items() if name(dtype).startswith(prefix))
    return next(packed, 8 * to_numpy(dtype).itemsize)


def holds(dtype: int, numbers: Sequence[int]) -> bool:
    """Whether a signed integer type has room for all of them."""
    limit = 1 << bits(dtype) - 1
    return -limit <= min(numbers, default=0) and max(numbers, default=0) < limit


def neutral(reduction: str, dtype: int) -> float:
    """The number that a scatter's `reduction` leaves every other unchanged by."""
    if reduction in ("add", "mul"):
        return int(reduction == "mul")
    if dtype in INTEGERS:
        limits = np.iinfo(to_numpy(dtype))
        return limits.min if reduction == "max" else limits.max
    return -np.inf if reduction == "max" else np.inf

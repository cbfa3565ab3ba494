"""How ONNX's element types are held in C. Inside a library, float16 is held as float."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxwright._ir import dtypes

_NAMES = {
    **{dtype: f"{dtypes.name(dtype)}_t" for dtype in dtypes.INTEGERS},
    dtypes.BOOL: "uint8_t",
    dtypes.FLOAT16: "float",
    dtypes.FLOAT: "float",
    dtypes.DOUBLE: "double",
}


def c_type(dtype: int) -> str:
    return _NAMES[dtype]


def held_as(dtype: int) -> np.dtype[Any]:
    return dtypes.to_numpy(dtypes.FLOAT if dtype == dtypes.FLOAT16 else dtype)


def c_integer(number: int) -> str:
    wrapped = (number + 2**63) % 2**64 - 2**63
    if wrapped == -(2**63):
        return "INT64_MIN"
    return f"({wrapped})" if wrapped < 0 else str(wrapped)


def c_number(number: float, dtype: int) -> str:
    if dtype not in dtypes.FLOATS:
        spelled = c_integer(int(number))
    elif math.isnan(number):
        spelled = "NAN"
    elif math.isinf(number):
        spelled = "INFINITY" if number > 0 else "-INFINITY"
    else:
        spelled = repr(float(number))
    return f"(({c_type(dtype)}){spelled})"


def c_limits(dtype: int) -> tuple[str, str]:
    """The least and the greatest value."""
    low: float = 0
    high: float = 1
    if dtype in dtypes.FLOATS:
        low, high = -math.inf, math.inf
    elif dtype != dtypes.BOOL:
        low, high = np.iinfo(held_as(dtype)).min, np.iinfo(held_as(dtype)).max
    return c_number(low, dtype), c_number(high, dtype)

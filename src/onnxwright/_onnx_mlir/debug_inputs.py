"""Random inputs, in the shapes and bounds that `fill_input_debug` is given as text."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxwright._errors import UsageError
from onnxwright._native.record import ELEMENTS
from onnxwright._onnx_mlir.shapes import items_by_input, sizes_by_input
from onnxwright._results import SignatureEntry

_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"
_BOUND = rf"(min|max|val)({_NUMBER})"
_BOUNDS_BY_KIND = {"f": (-0.1, 0.1), "i": (-10, 10), "u": (0, 10), "b": (0, 1)}


def random_inputs(
    entries: Sequence[SignatureEntry], seed: int | None, *texts: str
) -> list[NDArray[Any]]:
    """`texts` are the shapes and the bounds by input, then the lower and upper bounds by type."""
    shape_info, value_info, lower, upper = texts
    sizes = sizes_by_input("shape_info", shape_info, entries)
    example = "0:min-1max1,1:val0"
    values = items_by_input("value_info", value_info, len(entries), ",", f"({_BOUND})+", example)
    lows, highs = _bounds_by_type(lower), _bounds_by_type(upper)
    random = np.random.default_rng(None if seed is None or seed < 0 else seed)
    arrays = []
    for index, entry in enumerate(entries):
        dtype = np.dtype(ELEMENTS[entry.type].numpy_name)
        low, high = _BOUNDS_BY_KIND[dtype.kind]
        own = dict(re.findall(_BOUND, values[index].text if index in values else ""))
        low = float(own.get("val", own.get("min", lows.get(dtype.name, low))))
        high = float(own.get("val", own.get("max", highs.get(dtype.name, high))))
        shape = _shape(index, entry, sizes.get(index, []))
        try:
            if dtype.kind == "f":
                arrays.append(random.uniform(low, high, shape).astype(dtype))
            else:
                first, last = math.ceil(low), math.floor(high)
                arrays.append(random.integers(first, last, shape, dtype, endpoint=True))
        except ValueError as error:
            raise UsageError(f"Cannot fill {entry.name!r} from {low} to {high}: {error}.") from None
    return arrays


def _shape(index: int, entry: SignatureEntry, given: list[int]) -> list[int]:
    shape = list(entry.dims or ())
    shape[: len(given)] = [size if size >= 0 else own for size, own in zip(given, shape)]
    if -1 in shape:
        example = "x".join(str(abs(size)) for size in shape)
        raise UsageError(
            f"The input {entry.name!r} has open sizes, {shape}. Give them in shape_info, as in"
            f" '{index}:{example}'."
        )
    return shape


def _bounds_by_type(text: str) -> dict[str, float]:
    names = "|".join(element.numpy_name for element in ELEMENTS.values())
    bounds = {}
    for part in filter(None, "".join(text.split()).split(",")):
        if not (match := re.fullmatch(rf"({names})_?:({_NUMBER})", part)):
            raise UsageError(f"A default bound is written as float32:-1, not as {part!r:.60}.")
        bounds[match[1]] = float(match[2])
    return bounds

"""Choose the format of a product's weights, and pack them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, cast

import numpy as np

from onnxwright._dims import Dim, ceil_divide
from onnxwright._ir import Array, Tensor, dtypes
from onnxwright._native.codegen.code import Argument, Code, Raw
from onnxwright._native.codegen.encoding import Matrices
from onnxwright._native.codegen.views import View
from onnxwright._native.weight_formats import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT4,
    INT8,
    NARROW,
    STRIP,
    UNIT,
    Format,
    in_strips,
)

_LEAST_NARROWED = 1024
"""Fewer weights than this stay float32, as decoding them would save nothing."""


class Packed(NamedTuple):
    """Weights, and the function of `kernels/packed.h` that multiplies with them."""

    pointer: Raw
    multiplier: str = "multiply"


def _described(code: Code, **fields: Argument) -> Raw:
    given = ", ".join(f".{name} = {code.c(v)}" for name, v in fields.items() if v is not None)
    return Raw("const ow_packed *", f"&(ow_packed){{{given}}}")


def _stored(
    code: Code, key: object, format: Format | None, parts: Callable[[], Iterable[Array]]
) -> Raw:
    name = format and format.name
    return Raw("const void *", f"(const void *){code.weights.once((key, name), name, parts)}")


def _shape(weights: View) -> tuple[Dim, Dim, Dim]:
    return weights.dims[0], weights.permuted(range(1, weights.rank - 1)).size, weights.dims[-1]


def rounded_up(size: Dim, unit: int) -> Dim:
    return ceil_divide(size, unit) * unit


def format_of(code: Code, weights: View) -> Format:
    """The smallest that holds them exactly. `weights` are as for `packed`."""
    _, depth, columns = _shape(weights)
    if not (isinstance(weights.memory, Tensor) and weights.is_constant):
        return FLOAT32
    if cast("int", columns) <= NARROW or cast("int", weights.size) < _LEAST_NARROWED:
        return FLOAT32
    matrices = code.constants.matrices(weights)
    if matrices and (matrices.block == depth or matrices.block % UNIT == 0):
        return INT4 if matrices.bits == 4 else INT8
    return _float_format(weights.memory)


def _float_format(tensor: Tensor) -> Format:
    if tensor.dtype == dtypes.FLOAT16:
        return FLOAT16
    formats = [BFLOAT16, FLOAT16]
    for chunk in tensor.chunks():
        floats = np.frombuffer(chunk, np.float32)
        if not (formats := [each for each in formats if each.holds(floats)]):
            return FLOAT32
    return formats[0]


def packed(code: Code, weights: View) -> Packed:
    """For floats. `weights` has the axes groups, any number that form the depth, and columns."""
    if not weights.is_constant:
        return _packed_at_run_time(code, weights)
    shape, format = cast("tuple[int, int, int]", _shape(weights)), format_of(code, weights)
    if format in (INT4, INT8):
        return packed_in_blocks(code, weights, cast("Matrices", code.constants.matrices(weights)))
    depth = shape[1] if format is FLOAT32 else cast("int", rounded_up(shape[1], UNIT))

    def parts() -> Iterable[Array]:
        matrices = weights.array().reshape(shape)
        if shape[2] <= NARROW:
            return [matrices.transpose(0, 2, 1)]
        return in_strips(matrices, format, depth)

    data = _stored(code, weights, format, parts)
    return Packed(_described(code, data=data, depth=depth, **_decoding(code, format)))


def _decoding(code: Code, format: Format) -> dict[str, Argument]:
    if format is FLOAT32:
        return {"bits": format.bits}
    code.kernels["formats"] = None
    return {"bits": format.bits, "format": Raw("const ow_format *", f"&ow_{format.name}")}


def block_of(weights: View, matrices: Matrices) -> int:
    """With its padding, if there is only one."""
    is_single = matrices.block == _shape(weights)[1]
    return cast("int", rounded_up(matrices.block, 2 * UNIT)) if is_single else matrices.block


def packed_in_blocks(code: Code, weights: View, matrices: Matrices) -> Packed:
    format, block = INT4 if matrices.bits == 4 else INT8, block_of(weights, matrices)
    depth, zeros = cast("int", rounded_up(_shape(weights)[1], block)), matrices.zeros
    scales = FLOAT16 if FLOAT16.holds(matrices.scales()) else FLOAT32
    pointer = _described(
        code,
        data=_stored(code, weights, format, lambda: in_strips(matrices.codes(), format, depth)),
        depth=depth,
        block=block,
        has_half_scales=scales is FLOAT16,
        scales=_stored(
            code, (weights, "scales"), None, lambda: in_strips(matrices.scales(), scales)
        ),
        zeros=zeros and _stored(code, (weights, "zeros"), None, lambda: in_strips(zeros())),
        **_decoding(code, format),
    )
    return Packed(pointer)


def _packed_at_run_time(code: Code, weights: View) -> Packed:
    groups, depth, columns = _shape(weights)
    weights = code.reshaped(weights, (groups, depth, columns))
    result = code.allocate(dtypes.FLOAT, (groups, depth, rounded_up(columns, STRIP)))
    sizes = {"groups": groups, "depth": depth, "columns": columns}
    code.kernel(
        "batched", "pack", packed=result, matrices=weights, strides=weights.strides, **sizes
    )
    return Packed(_described(code, data=result, depth=depth, bits=FLOAT32.bits))


def packed_bytes(code: Code, weights: View, matrices: Matrices, run: int) -> Packed:
    """For a product of bytes whose taps each read `run` of the depth. There is one block."""
    groups, depth, columns = cast("tuple[int, int, int]", _shape(weights))
    key, zeros = (weights, run), matrices.zeros

    def by_tap() -> Array:
        codes = matrices.codes().reshape(groups, depth // run, run, columns)
        return np.pad(codes, ((0, 0), (0, 0), (0, -run % 4), (0, 0))).reshape(groups, -1, columns)

    def sums() -> Iterable[Array]:
        return in_strips(matrices.codes().sum(1, np.int32, keepdims=True))

    # Without a dot product instruction, x86 adds each two products in 16 bits.
    codes = by_tap()
    pairs = np.abs(codes[:, ::2].astype(np.int16) + codes[:, 1::2])
    pointer = _described(
        code,
        data=_stored(code, key, INT8, lambda: in_strips(by_tap(), INT8)),
        depth=codes.shape[1],
        bits=INT8.bits,
        zeros=zeros and _stored(code, (key, "zeros"), None, lambda: in_strips(zeros())),
        sums=_stored(code, (key, "sums"), None, sums),
        has_small_pairs=bool(pairs.max() <= 128),
    )
    return Packed(pointer, "multiply_bytes")


def bytes_packed_at_run_time(code: Code, weights: View, zeros: View, taps: Dim, run: Dim) -> Packed:
    """`zeros` have the type of the weights, and the axes groups and columns."""
    groups, _, columns = _shape(weights)
    weights = code.reshaped(weights, (groups, taps, run, columns))
    depth, width = taps * rounded_up(run, 4), rounded_up(columns, STRIP)
    zero_points = code.dense(zeros)
    result = code.allocate(dtypes.INT8, (groups, depth, width))
    sums, own = (code.allocate(dtype, (groups, width)) for dtype in (dtypes.INT32, dtypes.INT8))
    code.kernel(
        "multiply_bytes",
        "pack_bytes",
        packed=result,
        zeros=own,
        sums=sums,
        matrices=weights,
        zero_points=zero_points,
        strides=weights.strides,
        groups=groups,
        taps=taps,
        run=run,
        columns=columns,
        depth=depth,
        flip=128 * (weights.dtype == dtypes.UINT8),
    )
    pointer = _described(code, data=result, depth=depth, bits=INT8.bits, zeros=own, sums=sums)
    return Packed(pointer, "multiply_bytes")

"""Products and convolutions of 8-bit integers, whose sums are exact in 32 bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from onnxwright._dims import Dim
from onnxwright._ir import Node, Shape, dtypes
from onnxwright._native.codegen.c_types import held_as
from onnxwright._native.codegen.code import Task
from onnxwright._native.codegen.constants import tensor_of
from onnxwright._native.codegen.deferred import KernelResult, Operand, stored
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.encoding import Encoding, Matrices
from onnxwright._native.codegen.quantized import Bytes, as_bytes, on_one_grid
from onnxwright._native.codegen.strides import volume
from onnxwright._native.codegen.terms import Term
from onnxwright._native.codegen.views import View, channels_last
from onnxwright._native.operators.arithmetic import broadcast_shape
from onnxwright._native.operators.packing import Packed, bytes_packed_at_run_time, packed_bytes
from onnxwright._native.operators.products import (
    Depth,
    multiply,
    require_same_depth,
    with_dense_rows,
)
from onnxwright._native.operators.windows import (
    Geometry,
    by_filter,
    each_channel,
    is_depthwise,
    windows_of,
    zero_padded,
)

_MOST_DEPTH = 2**31 // 255**2
"""No sum of so many products overflows."""
_MOST_EXACT_TAPS = 2**24 // 255**2
"""Nor is one of so many rounded as a float."""
_WINOGRAD_CHANNELS = range(32, _MOST_DEPTH // 9 // 4, 4)
"""Those that `kernels/byte_winograd.h` takes."""


class _Weights(NamedTuple):
    pack: Callable[[Depth], Packed]
    matrices: Matrices | None = None
    scales: View | None = None
    """With these, the result is floats."""
    bias: View | None = None

    @property
    def dtype(self) -> int:
        return dtypes.FLOAT if self.scales else dtypes.INT32


def _constant(code: Emitter, weights: View, matrices: Matrices) -> _Weights:
    def pack(depth: Depth) -> Packed:
        return packed_bytes(code, weights, matrices, cast("int", depth.run))

    return _Weights(pack, matrices)


def _in_one_block(code: Emitter, weights: View) -> Matrices | None:
    matrices = code.constants.matrices(weights)
    depth = weights.permuted(range(1, weights.rank - 1)).size
    return matrices if matrices and depth == matrices.block <= _MOST_DEPTH else None


def _integers(code: Emitter, weights: View, zeros: View, turn: Callable[[View], View]) -> _Weights:
    """`zeros` broadcast against `weights`, and `turn` gives either the axes that packing takes."""
    zeros = code.stretched(zeros, weights.dims)
    if weights.is_constant and zeros.is_constant and weights.size:
        varying = tuple(slice(None) if step else slice(1) for step in zeros.strides)
        own = zeros.array()[varying]
        encoding = Encoding.broadcast(tensor_of(weights), np.ones((), np.float32), own)
        floats = turn(code.constants.decoded(encoding, dtypes.FLOAT, (weights, own.tobytes())))
        if matrices := code.constants.matrices(floats):
            return _constant(code, floats, matrices)
    weights, zeros = turn(weights), turn(zeros)

    def pack(depth: Depth) -> Packed:
        by_column = zeros.permuted((0, zeros.rank - 1))
        return bytes_packed_at_run_time(code, weights, by_column, volume(depth.taps), depth.run)

    return _Weights(pack)


def _dequantizing(code: Emitter, scale: View, weights: View, bias: View | None) -> _Weights | None:
    """For weights that have one scale in each column, and activations with the one `scale`."""
    if (matrices := _in_one_block(code, weights)) is None:
        return None
    own = View.of(matrices.scales().reshape(-1))
    if scale.is_constant:
        scales = View.of(own.array() * scale.array())
    else:
        scales = stored(code, Term(code, dtypes.FLOAT, own.dims, "{0} * {1}", own, scale))
    return _constant(code, weights, matrices)._replace(scales=scales, bias=bias)


def _with_slack(code: Emitter, x: View) -> View:
    """The kernel reads up to three bytes too many, which the caller's own memory may not have."""
    is_callers = isinstance(x.memory, str) and x.memory.startswith("run->inputs")
    if not is_callers:
        return x
    code.copy(own := code.allocate(x.dtype, x.dims, x.order), x)
    return own


def _multiplied(
    code: Emitter,
    x: Bytes,
    rows: View,
    weights: _Weights,
    dims: Shape,
    order: tuple[int, ...],
    tap_axes: int = 0,
    groups: int = 1,
    kernel: str = "product",
) -> KernelResult:
    def write(target: View, finish: Task | None) -> None:
        multiply(
            code,
            target.permuted(order),
            rows,
            weights.pack(Depth.of(rows, tap_axes, groups)),
            weights.bias,
            finish,
            tap_axes=tap_axes,
            groups=groups,
            scales=weights.scales,
            zero=x.zero_argument(code),
            kernel=kernel,
        )

    return KernelResult(weights.dtype, dims, order, write, needs_target=False)


def _product(code: Emitter, a: Bytes, weights: _Weights, columns: Dim) -> KernelResult:
    rows = with_dense_rows(code, stored(code, a.integers))
    rows = rows if rows.dims[-1] == rows.dims[-1] // 4 * 4 else _with_slack(code, rows)
    return _multiplied(code, a, rows, weights, (*rows.dims[:-1], columns), tuple(range(rows.rank)))


def _convolution(
    code: Emitter, x: Bytes, weights: _Weights, geometry: Geometry, dims: Shape, groups: int
) -> KernelResult:
    channels, taps = x.integers.dims[1], len(geometry.kernel)
    is_short = volume(geometry.kernel) in range(_MOST_EXACT_TAPS)
    if (matrices := weights.matrices) and is_short and is_depthwise(channels, groups, dims):
        centred = matrices.codes().astype(np.float32) - (matrices.zeros() if matrices.zeros else 0)
        by_tap, scales = View.of(centred[..., 0].T), weights.scales or View.of(np.ones(groups, "f"))
        return each_channel(
            code, "OW_WEIGHTED_SUM", x, geometry, dims, by_tap, weights.bias, scales
        )
    padded = _with_slack(
        code, zero_padded(code, x.integers, geometry.before, geometry.after, x.zero)
    )
    rows = windows_of(padded, geometry, dims[2:])
    is_tiled = weights.matrices and groups == 1 and _suits_winograd(geometry, channels)
    order, kernel = channels_last(len(dims)), "byte_winograd" if is_tiled else "product"
    return _multiplied(code, x, rows, weights, dims, order, taps, groups, kernel)


def _suits_winograd(geometry: Geometry, channels: Dim) -> bool:
    is_plain = geometry.kernel == (3, 3) and set(geometry.strides + geometry.dilations) == {1}
    return is_plain and channels in _WINOGRAD_CHANNELS


def dequantized_product(
    code: Emitter, a: Operand, b: View, bias: View | None = None
) -> Operand | None:
    """In integers, if both factors are dequantized and their scales allow it."""
    if not ((grid := on_one_grid(a)) and b.rank == 2 and len(a.dims) > 1):
        return None
    if (weights := _dequantizing(code, grid.scale, b.unsqueezed(0), bias)) is None:
        return None
    require_same_depth(code, a.dims[-1], b)
    return _product(code, as_bytes(code, grid.integers, grid.zero), weights, b.dims[1])


def dequantized_convolution(
    code: Emitter,
    x: Operand,
    filters: View,
    bias: View | None,
    geometry: Geometry,
    dims: Shape,
    groups: int,
) -> Operand | None:
    """As `dequantized_product`."""
    if not (grid := on_one_grid(x)):
        return None
    if (weights := _dequantizing(code, grid.scale, by_filter(filters, groups), bias)) is None:
        return None
    return _convolution(
        code, as_bytes(code, grid.integers, grid.zero), weights, geometry, dims, groups
    )


def _zero_point(node: Node, code: Emitter, index: int, trailing: int = 0) -> View:
    """A vector of them runs along the axis with `trailing` axes behind it."""
    zero = code.optional(node, index + 2) or View.of(
        np.zeros((), held_as(node.inputs[index].dtype))
    )
    if zero.size == 1:
        return zero.permuted(())
    return code.reshaped(zero, (zero.size, *[1] * trailing)) if zero.rank == 1 else zero


def _matrix_product(code: Emitter, a: Bytes, b: View, zeros: View) -> Operand:
    """The zero points are those of `b`."""
    if b.rank == 2:
        return _product(code, a, _integers(code, b, zeros, lambda m: m.unsqueezed(0)), b.dims[1])
    batch = tuple(map(code.resolve, broadcast_shape(a.integers.dims[:-2], b.dims[:-2])))
    left, right, zeros = (
        code.reshaped(code.stretched(each, (*batch, *last)), (volume(batch), *last))
        for each, last in (
            (stored(code, a.integers), a.integers.dims[-2:]),
            (b, b.dims[-2:]),
            (zeros, (1, b.dims[-1])),
        )
    )
    result = code.allocate(dtypes.INT32, (volume(batch), left.dims[1], right.dims[2]))
    index = code.sizes.variable("0")
    head = f"for (; {code.c(index)} < {code.c(volume(batch))}; {code.c(index)}++)"
    with code.block(head, repeats=True):
        rows = a._replace(integers=left.at(0, index))
        weights = _integers(code, right.at(0, index), zeros.at(0, index), lambda m: m.unsqueezed(0))
        _product(code, rows, weights, right.dims[2]).write(result.at(0, index), None)
    return code.reshaped(result, (*batch, *result.dims[1:]))


@emits("MatMulInteger")
def integer_product(node: Node, code: Emitter) -> Operand:
    a, b = map(code.view, node.inputs[:2])
    a_zero, b_zero = _zero_point(node, code, 0, 1), _zero_point(node, code, 1)
    require_same_depth(code, a.dims[-1], b)
    if a_zero.rank == 0:
        return _matrix_product(code, as_bytes(code, a, a_zero), b, b_zero)
    # The kernel takes one zero point. That of a row takes away its share of the columns' sums.
    none, ones = View.of(np.zeros((), np.uint8)), View.of(np.ones((), np.uint8))
    row = code.dense(ones.stretched((1, a.dims[-1])))
    sums = stored(code, _matrix_product(code, Bytes(row, none), b, b_zero))
    product = _matrix_product(code, as_bytes(code, a, none), b, b_zero)
    return Term(code, dtypes.INT32, product.dims, "{0} - {1} * {2}", product, a_zero, sums)


@emits("ConvInteger")
def integer_convolution(node: Node, code: Emitter) -> Operand:
    dims, groups = code.shape(node.output), node.attributes.get("group", 1)
    x, filters = code.operand(node.inputs[0]), code.view(node.inputs[1])
    geometry = Geometry.of(node, filters.dims[2:], x.dims[2:], dims[2:])
    zeros = _zero_point(node, code, 1, len(dims) - 1)
    weights = _integers(code, filters, zeros, lambda each: by_filter(each, groups))
    source = as_bytes(code, x, _zero_point(node, code, 0).permuted(()))
    sums = _convolution(code, source, weights, geometry, dims, groups)
    return sums if sums.dtype == dtypes.INT32 else Term(code, dtypes.INT32, dims, "{0}", sums)

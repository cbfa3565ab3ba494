"""onnxruntime's operators on weights of 4 or 8 bits in blocks. The weights stay that small."""

from __future__ import annotations

from typing import cast

import numpy as np

from onnxwright._ir import Array, Node, Tensor, dtypes
from onnxwright._native.codegen.code import Task
from onnxwright._native.codegen.constants import tensor_of
from onnxwright._native.codegen.deferred import KernelResult, Operand, stored
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.encoding import Encoding, Matrices
from onnxwright._native.codegen.sizes import Unsupported
from onnxwright._native.codegen.terms import Term
from onnxwright._native.codegen.views import View
from onnxwright._native.operators.gathers import as_columns, packed_rows
from onnxwright._native.operators.packing import block_of, packed_in_blocks
from onnxwright._native.operators.products import (
    by_matrix,
    multiply,
    require_same_depth,
    with_dense_rows,
)

_ROUNDS_ACTIVATIONS = 4
"""The accuracy level at which MatMulNBits gives each block of its input 8 bits."""
_ROUNDED_BLOCK_BYTES = 12
"""The size of an `ow_rounded_block`."""


def _unpacked(packed: View, shape: tuple[int, int], bits: int) -> Tensor:
    """Rows of bytes that hold their first number in the lowest bits."""
    (rows, count), size = shape, cast("int", packed.size)
    if size != rows * -(-count * bits // 8):
        raise Unsupported("Its weights or zero points do not fit its sizes.")

    def unpack(data: Array) -> Array:
        data = data.reshape(rows, -1)
        numbers = data if bits == 8 else np.stack([data & 15, data >> 4], -1).reshape(rows, -1)
        return numbers[:, :count]

    return Tensor.computed(dtypes.UINT8, shape, unpack, tensor_of(packed))


def _table(
    code: Emitter,
    parts: tuple[View, View, View | None],
    shape: tuple[int, int],
    block: int,
    bits: int,
) -> View:
    """The floats of data, scales and zero points. A Gather and a product get the same tensor."""
    (data, scales, zeros), blocks = parts, (shape[0], -(-shape[1] // block))
    if scales.size != blocks[0] * blocks[1]:
        raise Unsupported("Its scales do not fit its sizes.")
    if bits:
        middle = np.broadcast_to(np.uint8(2 ** (bits - 1)), blocks)
        integers = _unpacked(data, shape, bits)
        points = _unpacked(zeros, blocks, bits) if zeros else Tensor.of(middle)
    else:
        none = np.broadcast_to(np.int8(0), blocks)
        integers, points = tensor_of(data), tensor_of(zeros) if zeros else Tensor.of(none)
    encoding = Encoding(integers, tensor_of(scales).reshaped(blocks), points, (1, block))
    flat = (each and (each.reshaped([each.size]) or each) for each in parts)
    return code.constants.decoded(encoding, scales.dtype, (*flat, shape, block, bits))


def _on_rounded_rows(
    code: Emitter, a: View, weights: View, matrices: Matrices, bias: View | None
) -> KernelResult:
    block, depth = block_of(weights, matrices), cast("int", weights.dims[1])
    blocks, dims = -(-depth // block), (*a.dims[:-1], weights.dims[2])

    def write(target: View, finish: Task | None) -> None:
        count = a.permuted(range(a.rank - 1)).size
        x = with_dense_rows(code, code.reshaped(a, (count, depth)))
        rows = code.allocate(dtypes.UINT8, (*dims[:-1], blocks * (block + _ROUNDED_BLOCK_BYTES)))
        sizes = {"rows": count, "step": x.strides[0], "depth": depth, "block": block}
        code.kernel(
            "multiply_blocks", "round_rows", x=x, y=rows, weight_bits=matrices.bits, **sizes
        )
        packed = packed_in_blocks(code, weights, matrices)._replace(multiplier="multiply_blocks")
        multiply(code, target, rows, packed, bias, finish)

    return KernelResult(a.dtype, dims, range(a.rank), write, needs_target=False)


@emits("com.microsoft::MatMulNBits")
def blocked_product(node: Node, code: Emitter) -> Operand:
    get, (a, data, scales) = node.attributes.get, map(code.view, node.inputs[:3])
    depth, columns, block = (node.attributes[name] for name in ("K", "N", "block_size"))
    shape, bias = (columns, -(-depth // block) * block), code.optional(node, 5)
    table = _table(code, (data, scales, code.optional(node, 3)), shape, block, get("bits", 4))
    weights = as_columns(table.sliced(1, 0, depth))
    require_same_depth(code, a.dims[-1], weights)
    if bias:
        code.require_same(bias.size, columns, "its bias has {} entries for {} columns.")
    rounds = get("accuracy_level") == _ROUNDS_ACTIVATIONS and a.dtype == dtypes.FLOAT
    if rounds and (matrices := code.constants.matrices(weights)):
        return _on_rounded_rows(code, a, weights, matrices, bias)
    return by_matrix(code, a, weights.at(0, 0), bias)


@emits("com.microsoft::GatherBlockQuantized")
def gather_blocks(node: Node, code: Emitter) -> Operand:
    data, given, scales = map(code.view, node.inputs[:3])
    bits = node.attributes.get("bits", 4) * (node.inputs[0].dtype == dtypes.UINT8)
    rows, width = cast("tuple[int, int]", data.dims)
    shape, block = (rows, width * 8 // (bits or 8)), node.attributes.get("block_size", 128)
    table = _table(code, (data, scales, code.optional(node, 3)), shape, block, bits)
    # An index out of range gives zeros.
    inside = Term(code, dtypes.BOOL, given.dims, f"({{0}} >= -{rows}) & ({{0}} < {rows})", given)
    is_inside = stored(code, inside)
    y = packed_rows(
        code, table, Term(code, dtypes.INT64, given.dims, "{0} ? {1} : 0", is_inside, given)
    )
    return Term(code, y.dtype, y.dims, "{0} ? {1} : 0", is_inside.unsqueezed(given.rank), y)

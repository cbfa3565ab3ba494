"""Matrix products."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from onnxwright._dims import Dim, ceil_divide
from onnxwright._ir import Array, Node, dtypes
from onnxwright._native.codegen.c_types import c_number, c_type
from onnxwright._native.codegen.code import Argument, Task
from onnxwright._native.codegen.deferred import KernelResult, Operand
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.strides import merged, times
from onnxwright._native.codegen.terms import Term
from onnxwright._native.codegen.views import View
from onnxwright._native.cpu import Cpu
from onnxwright._native.operators.arithmetic import broadcast_shape


def panels(matrices: Array, cpu: Cpu) -> Iterator[Array]:
    """The layout that `kernels/multiply.h` describes."""
    width = cpu.lanes * cpu.panel_vectors
    for matrix in matrices:
        if matrix.shape[1] <= cpu.lanes // 4:
            yield matrix.T
            continue
        for first in range(0, matrix.shape[1], width):
            panel = matrix[:, first : first + width]
            yield np.pad(panel, ((0, 0), (0, -panel.shape[1] % cpu.lanes)))


def packed(code: Emitter, weights: View) -> View:
    """`weights` has the axes groups, any number that form the depth, and columns."""
    groups, columns = weights.dims[0], weights.dims[-1]
    depth = weights.permuted(range(1, weights.rank - 1)).size
    if weights.is_constant:
        shape = cast("tuple[int, ...]", (groups, depth, columns))
        pointer = code.weights.once(
            weights, "float32", lambda: panels(weights.array().reshape(shape), code.cpu)
        )
        return View.dense(dtypes.FLOAT, pointer, ())
    weights = code.reshaped(weights, (groups, depth, columns))
    width = ceil_divide(columns, code.cpu.lanes) * code.cpu.lanes
    result = code.allocate(dtypes.FLOAT, (groups, depth, width))
    sizes = {"groups": groups, "depth": depth, "columns": columns}
    code.kernel(
        "product", "pack", packed=result, matrices=weights, strides=weights.strides, **sizes
    )
    return result


def require_same_depth(code: Emitter, depth: Dim, b: Operand) -> None:
    code.require_same(depth, b.dims[-2], "rows of length {} meet columns of length {}.")


def with_dense_rows(code: Emitter, view: View) -> View:
    return view if view.strides[-1] == 1 or view.dims[-1] == 1 else code.dense(view)


def multiply(
    code: Emitter,
    target: View,
    a: View,
    weights: View,
    bias: View | None = None,
    finish: Task | None = None,
    *,
    tap_axes: int = 0,
    groups: int = 1,
) -> None:
    """`a` has the rows of `target`, then `tap_axes`, then all groups' channels, which are dense."""
    rows = target.rank - 1
    dims, (a_strides, c_strides) = merged(target.dims[:-1], a.strides[:rows], target.strides[:-1])
    taps, (tap_strides,) = merged(a.dims[rows : rows + tap_axes], a.strides[rows:])
    run = a.dims[-1] // groups
    if groups == 1 and taps and tap_strides[-1] == run:
        run, taps, tap_strides = times(run, taps[-1]), taps[:-1], tap_strides[:-1]
    code.kernel(
        "product",
        "product",
        a=a,
        weights=weights,
        bias=bias and code.dense(bias),
        c=target,
        rank=len(dims),
        rows=dims,
        a_strides=a_strides,
        c_strides=c_strides,
        tap_rank=len(taps),
        taps=taps,
        tap_strides=tap_strides,
        run=run,
        columns=target.dims[-1] // groups,
        groups=groups,
        finish=finish,
    )


def _by_matrix(code: Emitter, a: View, b: View, bias: View | None = None) -> KernelResult:
    def write(target: View, finish: Task | None) -> None:
        rows, weights = with_dense_rows(code, a), packed(code, b.unsqueezed(0))
        multiply(code, target, rows, weights, bias, finish)

    return KernelResult(a.dtype, (*a.dims[:-1], b.dims[1]), range(a.rank), write)


def in_batch(batch: Sequence[Dim], **matrices: View) -> dict[str, Argument]:
    """The fields that tell a kernel where the matrices of each index of the batch lie."""
    dims, steps = merged(batch, *(view.strides[:-2] for view in matrices.values()))
    fields: dict[str, Argument] = {"rank": len(dims), "batch": dims, **matrices}
    for (name, view), outer in zip(matrices.items(), steps):
        fields[f"{name}_strides"] = (*outer, *view.strides[-2:])
    return fields


class BatchedProduct(KernelResult):
    """Of two tensors with the same batch."""

    def __init__(self, code: Emitter, a: View, b: View) -> None:
        def write(target: View, finish: Task | None) -> None:
            fields = in_batch(a.dims[:-2], a=a, b=b, c=target)
            sizes = {"rows": a.dims[-2], "depth": a.dims[-1], "columns": b.dims[-1]}
            code.kernel("product", "batched_product", **fields, **sizes, finish=finish)

        super().__init__(a.dtype, (*a.dims[:-1], b.dims[-1]), range(a.rank), write)
        self.a, self.b = a, b


def _in_batches(code: Emitter, a: View, b: View, order: tuple[int, ...] | None) -> Operand:
    batch = broadcast_shape(a.dims[:-2], b.dims[:-2])
    a = code.stretched(with_dense_rows(code, a), (*batch, *a.dims[-2:]))
    b = code.stretched(b, (*batch, *b.dims[-2:]))
    product, is_tuned = BatchedProduct(code, a, b), c_type(a.dtype) == "float"
    if is_tuned and order is None:
        return product
    result = code.allocate(a.dtype, product.dims, order)
    if is_tuned:
        product.write(result, None)
    else:
        _multiply_plainly(code, result, a, b)
    return result


def _multiply_plainly(code: Emitter, target: View, a: View, b: View) -> None:
    """For the types that have no tuned kernel."""
    last = target.rank - 1
    task = code.task(
        """
        for (int64_t row = begin; row < end; row++) {
            int64_t at_a = ow_offset(last, shape, a_strides, row);
            int64_t at_b = ow_offset(last - 1, shape, b_strides, row / shape[last - 1]);
            int64_t at_c = ow_offset(last, shape, c_strides, row);
            for (int64_t j = 0; j < columns; j++) c[at_c + j] = 0;
            for (int64_t k = 0; k < depth; k++) {
                OW_INDEPENDENT for (int64_t j = 0; j < columns; j++) {
                    c[at_c + j] += a[at_a + k] * b[at_b + k * b_row + j * b_column];
                }
            }
        }
        """,
        a=a,
        b=b,
        c=target,
        last=last,
        shape=target.dims,
        a_strides=a.strides,
        b_strides=b.strides,
        c_strides=target.strides,
        depth=a.dims[-1],
        columns=b.dims[-1],
        b_row=b.strides[-2],
        b_column=b.strides[-1],
    )
    code.parallel(task, target.permuted(range(last)).size, times(target.size, a.dims[-1]) // 2)


def product_of(code: Emitter, a: View, b: View, order: tuple[int, ...] | None = None) -> Operand:
    require_same_depth(code, a.dims[-1], b)
    is_one_matrix = b.rank == 2 or (b.is_constant and set(b.dims[:-2]) == {1})
    if c_type(a.dtype) != "float" or not is_one_matrix:
        return _in_batches(code, a, b, order)
    while a.rank < b.rank:
        a = a.unsqueezed(0)
    return _by_matrix(code, a, b.permuted((b.rank - 2, b.rank - 1)))


@emits("Gemm")
def gemm(node: Node, code: Emitter) -> Operand:
    a, b = (
        code.view(value).permuted((1, 0) if node.attributes.get(name) else (0, 1))
        for value, name in zip(node.inputs, ("transA", "transB"))
    )
    alpha, beta = (node.attributes.get(name, 1.0) for name in ("alpha", "beta"))
    c = code.optional(node, 2) if beta else None
    if c and (alpha, beta, c.dims, c_type(a.dtype)) == (1, 1, b.dims[1:], "float"):
        require_same_depth(code, a.dims[-1], b)
        return _by_matrix(code, a, b, c)
    result = product_of(code, a, b)
    if alpha != 1:
        result = Term(code, a.dtype, result.dims, f"{c_number(alpha, a.dtype)} * {{0}}", result)
    if c is None:
        return result
    return Term(code, a.dtype, result.dims, f"{{0}} + {c_number(beta, a.dtype)} * {{1}}", result, c)

"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnxwright._dims import Dim
from onnxwright._ir import Shape
from onnxwright._native.codegen.c_types import c_type, held_as
from onnxwright._native.codegen.code import Argument, Raw, Task
from onnxwright._native.codegen.deferred import KernelResult, Operand
from onnxwright._native.codegen.emitter import Emitter
from onnxwright._native.codegen.strides import merged, times
from onnxwright._native.codegen.views import View
from onnxwright._native.operators.arithmetic import broadcast_shape
from onnxwright._native.operators.packing import Packed, packed


def require_same_depth(code: Emitter, depth: Dim, b: Operand) -> None:
    code.require_same(depth, b.dims[-2], "rows of length {} meet columns of length {}.")


def with_dense_rows(code: Emitter, view: View) -> View:
    return view if view.strides[-1] == 1 or view.dims[-1] == 1 else code.dense(view)


class Depth(NamedTuple):
    """What each row of a product reads: `run` elements at each of the taps."""

    taps: Shape
    strides: Shape
    run: Dim

    @staticmethod
    def of(a: View, tap_axes: int, groups: int) -> Depth:
        first = a.rank - 1 - tap_axes
        taps, (strides,) = merged(a.dims[first:-1], a.strides[first:])
        run = a.dims[-1] // groups
        if groups == 1 and taps and strides[-1] == run:
            return Depth(taps[:-1], strides[:-1], times(run, taps[-1]))
        return Depth(taps, strides, run)


_TITLES = {
    "multiply": "product",
    "multiply_bytes": "integer product",
    "multiply_blocks": "product in blocks",
}


def multiply(
    code: Emitter,
    target: View,
    a: View,
    weights: Packed,
    bias: View | None = None,
    finish: Task | None = None,
    *,
    tap_axes: int = 0,
    groups: int = 1,
    scales: View | None = None,
    zero: Argument = None,
    kernel: str = "product",
) -> None:
    """`a` has the rows of `target`, then `tap_axes`, then all groups' channels, which are dense.

    Another `kernel` takes the same fields, with every axis of the rows.
    """
    rows, depth = target.rank - 1, Depth.of(a, tap_axes, groups)
    dims, a_strides, c_strides = target.dims[:-1], a.strides[:rows], target.strides[:-1]
    if kernel == "product":
        dims, (a_strides, c_strides) = merged(dims, a_strides, c_strides)
    code.kernels[weights.multiplier] = None
    code.kernel(
        kernel,
        kernel,
        _TITLES[weights.multiplier],
        multiply=Raw("ow_multiplier *", f"ow_{weights.multiplier}"),
        a=a,
        a_bytes=held_as(a.dtype).itemsize,
        weights=weights.pointer,
        bias=bias and code.dense(bias),
        scales=scales and code.dense(scales),
        zero=zero,
        c=target,
        rank=len(dims),
        rows=dims,
        a_strides=a_strides,
        c_strides=c_strides,
        tap_rank=len(depth.taps),
        taps=depth.taps,
        tap_strides=depth.strides,
        run=depth.run,
        columns=target.dims[-1] // groups,
        groups=groups,
        finish=finish,
    )


def by_matrix(code: Emitter, a: View, b: View, bias: View | None = None) -> KernelResult:
    def write(target: View, finish: Task | None) -> None:
        rows, weights = with_dense_rows(code, a), packed(code, b.unsqueezed(0))
        multiply(code, target, rows, weights, bias, finish)

    dims = (*a.dims[:-1], b.dims[1])
    return KernelResult(a.dtype, dims, range(a.rank), write, needs_target=False)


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
            code.kernel("batched", "batched_product", **fields, **sizes, finish=finish)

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
    return by_matrix(code, a, b.permuted((b.rank - 2, b.rank - 1)))

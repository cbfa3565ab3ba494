"""Fourier transforms that are long, or whose length only the run decides."""

from __future__ import annotations

from onnxwright._ir import Node, dtypes
from onnxwright._native.codegen.deferred import Operand, stored
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.sizes import Unsupported
from onnxwright._native.operators.arithmetic import cast_to
from onnxwright._native.operators.positions import single_integer


@emits("DFT")
def transform(node: Node, code: Emitter) -> Operand:
    x, stated, named = code.view(node.inputs[0]), node.input(1), node.input(2)
    is_inverse, is_onesided = (bool(node.attributes.get(n)) for n in ("inverse", "onesided"))
    if not isinstance(axis := single_integer(code, named) if named else -2, int):
        raise Unsupported("Its axis is known only at run time.")
    axis, last, is_mirrored = axis % x.rank, x.rank - 1, is_inverse and is_onesided
    given, parts = x.dims[axis], x.dims[last]
    test = f"{code.c(parts)} == 1 || {code.c(parts)} == 2"
    code.require(test, "its last axis has size {}, not 1 or 2.", parts)
    length = single_integer(code, stated) if stated else 2 * (given - 1) if is_mirrored else given
    code.require_at_least(length, 1, "its length is {}, but must be at least {}.")
    length = code.size(length)
    wanted = length // 2 + 1 if is_onesided and not is_inverse else length
    others = [other for other in range(last) if other != axis]
    order = (*others, axis, last)
    y = code.allocate(dtypes.DOUBLE, x.sliced(axis, 0, wanted).sliced(last, 0, 2).dims, order)
    code.kernel(
        "fourier",
        "fourier",
        x=code.dense(stored(code, cast_to(code, x, dtypes.DOUBLE)), order),
        y=y,
        rows=x.permuted(others).size,
        given=given,
        parts=parts,
        length=length,
        wanted=wanted,
        is_inverse=is_inverse,
        is_mirrored=is_mirrored,
    )
    return cast_to(code, y.sliced(last, 0, 1) if is_mirrored else y, x.dtype)

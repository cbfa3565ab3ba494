"""Terms between floats and integers. They let activations stay in 8 bits from layer to layer."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxwright._ir import dtypes
from onnxwright._native.codegen.c_types import held_as
from onnxwright._native.codegen.code import Argument, Code, Raw
from onnxwright._native.codegen.deferred import Operand, stored
from onnxwright._native.codegen.terms import Term, is_summed
from onnxwright._native.codegen.views import View


class Bytes(NamedTuple):
    """Unsigned integers and their one zero point, as the integer kernels take them."""

    integers: Operand
    zero: View

    def zero_argument(self, code: Code) -> Argument:
        if self.zero.is_constant:
            return int(self.zero.array())
        return Raw("int64_t", f"*{code.c(self.zero)}")


def as_bytes(code: Code, integers: Operand, zero: View) -> Bytes:
    """`zero` is a scalar of any type."""
    if integers.dtype == dtypes.INT8:
        integers = Term(code, dtypes.UINT8, integers.dims, "{0} + 128", integers)
        return Bytes(integers, _shifted(code, zero, 128, dtypes.UINT8))
    return Bytes(integers, _shifted(code, zero, 0, dtypes.UINT8))


def _shifted(code: Code, zero: View, shift: int, dtype: int = dtypes.FLOAT) -> View:
    if zero.is_constant:
        return View.of((zero.array().astype(np.int64) + shift).astype(held_as(dtype)))
    if (zero.dtype, shift) == (dtype, 0):
        return zero
    return stored(code, Term(code, dtype, zero.dims, f"{{0}} + {shift}", zero))


class Rounded(Term):
    """The integer nearest to `steps`, plus `zero`. It saturates."""

    def __init__(self, code: Code, dtype: int, steps: Operand, zero: View) -> None:
        limits = np.iinfo(held_as(dtype))
        self.steps_given, self.zero = steps, _shifted(code, zero, 0)
        self.nearest = f"ow_shifted_nearest({{0}}, {limits.min} - {{1}}, {limits.max} - {{1}})"
        formula = f"ow_bits({self.nearest}) + (int32_t){{1}}"
        super().__init__(code, dtype, steps.dims, formula, steps, self.zero)


class Dequantized(Term):
    """`(integers - zero) * scale`. It is cheaper to compute for each reader than to store."""

    def __init__(self, code: Code, integers: Operand, scale: View, zero: View) -> None:
        zero, centred = _shifted(code, zero, 0), None
        if isinstance(integers, Rounded) and integers.view is None and _same(zero, integers.zero):
            formula = f"{integers.nearest} - OW_ROUNDER"
            centred = Term(code, dtypes.FLOAT, integers.dims, formula, *integers.operands)
            centred.nodes = integers.nodes
            if integers.dtype == dtypes.INT8:  # Nothing else sees them, and kernels want unsigned.
                zero = _shifted(code, zero, 128)
                integers = Rounded(code, dtypes.UINT8, integers.steps_given, zero)
                integers.nodes = centred.nodes
        self.integers, self.scale, self.zero = integers, scale, zero
        if centred:
            super().__init__(code, dtypes.FLOAT, integers.dims, "{0} * {1}", centred, scale)
        else:
            formula = "((float){0} - {2}) * {1}"
            super().__init__(code, dtypes.FLOAT, integers.dims, formula, integers, scale, zero)

    def of(self, code: Code, integers: Operand) -> Dequantized:
        """Other integers with the same scale and zero point."""
        other = Dequantized(code, integers, self.scale, self.zero)
        other.nodes = self.nodes
        return other


def on_one_grid(operand: Operand | None) -> Dequantized | None:
    """The operand, if it is 8-bit integers with one scale and zero point."""
    if not isinstance(operand, Dequantized) or operand.scale.rank or operand.zero.rank:
        return None
    is_narrow = operand.integers.dtype in (dtypes.INT8, dtypes.UINT8)
    return operand if is_narrow and operand.view is None else None


def quantized(code: Code, dtype: int, x: Operand, scale: View, zero: View) -> Operand:
    grid = on_one_grid(x)
    is_usual = scale.is_constant and bool(
        (np.abs(np.log2(np.abs(scale.array()) + 1e-38)) < 100).all()
    )
    is_same = grid and _same(scale, grid.scale) and _same(zero, grid.zero)
    if grid and is_same and is_usual and grid.integers.dtype == dtype:
        return grid.integers
    if is_usual and is_summed(x):  # The last bit of such a sum is open anyway.
        inverse = View.of(np.float32(1) / scale.array())
        steps = Term(code, dtypes.FLOAT, x.dims, "(float){0} * {1}", x, inverse)
    else:
        steps = Term(code, dtypes.FLOAT, x.dims, "(float){0} / (float){1}", x, scale)
    return Rounded(code, dtype, steps, zero)


def _same(first: View, second: View) -> bool:
    if not (first.is_constant and second.is_constant and first.dims == second.dims):
        return False
    return bool((first.array() == second.array()).all())

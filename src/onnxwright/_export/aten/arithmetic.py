"""Elementwise arithmetic."""

from __future__ import annotations

from onnxwright._export.context import Context, Operand, aten
from onnxwright._ir import Value


@aten("mul")
def multiply(g: Context, x: Operand, y: Operand) -> Value:
    return g.Mul(*g.promote(x, y))

"""Operators that only change a tensor's shape or layout."""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright._export.context import Context, Size, aten
from onnxwright._ir import Value


@aten("view.default", "reshape", "_unsafe_view")
def reshape(g: Context, x: Value, sizes: Sequence[Size]) -> Value:
    return g.reshape(x, sizes)


@aten("permute")
def permute(g: Context, x: Value, dims: Sequence[int]) -> Value:
    return g.Transpose(x, perm=[g.axis(x, dim) for dim in dims]) if dims else x


@aten("alias", "clone", "contiguous", "detach", "lift_fresh", "lift_fresh_copy", "prims::view_of")
def alias(g: Context, x: Value) -> Value:
    return x

"""Joining tensors and cutting them into pieces."""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright._export.context import Context, Size, aten
from onnxwright._ir import Value, dtypes


@aten("cat", "concat", "concatenate", "prims::cat")
def concatenate(g: Context, tensors: Sequence[Value], dim: int = 0) -> Value:
    # PyTorch accepts an empty vector among tensors of any rank.
    kept = [each for each in tensors if each.shape != (0,)] or tensors[:1]
    return g.Concat(*g.promote(*kept), axis=g.axis(kept[0], dim))


@aten("stack")
def stack(g: Context, tensors: Sequence[Value], dim: int = 0) -> Value:
    axis = dim % (g.rank(tensors[0]) + 1)
    return g.Concat(*(g.Unsqueeze(each, axes=[axis]) for each in g.promote(*tensors)), axis=axis)


@aten("split_with_sizes", "unsafe_split_with_sizes", "split.sizes", "split.default")
def split_with_sizes(g: Context, x: Value, sizes: Sequence[Size], dim: int = 0) -> list[Value]:
    if len(sizes) < 2:
        return [x] * len(sizes)
    return g.make("Split", [x, g.vector(sizes)], {"axis": g.axis(x, dim)}, len(sizes)).outputs


@aten("split.Tensor", "unsafe_split")
def split(g: Context, x: Value, size: Size, dim: int = 0) -> list[Value]:
    whole = len(g.result) - 1
    return split_with_sizes(g, x, [*[size] * whole, g.size(x, dim) - size * whole], dim)


@aten("chunk", "unsafe_chunk")
def chunk(g: Context, x: Value, count: int, dim: int = 0) -> list[Value]:
    return split(g, x, (g.size(x, dim) + (count - 1)) // count, dim)


@aten("unbind")
def unbind(g: Context, x: Value, dim: int = 0) -> list[Value]:
    pieces = split_with_sizes(g, x, [1] * len(g.result), dim)
    return [g.Squeeze(piece, axes=[g.axis(x, dim)]) for piece in pieces]


@aten("diff")
def difference(
    g: Context,
    x: Value,
    n: int = 1,
    dim: int = -1,
    prepend: Value | None = None,
    append: Value | None = None,
) -> Value:
    if n:
        x = concatenate(g, [each for each in (prepend, x, append) if each is not None], dim)
    axes = [g.axis(x, dim)]
    for _ in range(n):
        later, earlier = g.Slice(x, [1], [2**63 - 1], axes), g.Slice(x, [0], [-1], axes)
        x = g.Xor(later, earlier) if x.dtype == dtypes.BOOL else g.Sub(later, earlier)
    return x

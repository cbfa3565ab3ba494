"""Operators that only change a tensor's shape or layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxwright._export.context import Context, Size, aten, product
from onnxwright._ir import Value


@aten("view.default", "reshape", "_unsafe_view", "_reshape_copy")
def reshape(g: Context, x: Value, sizes: Sequence[Size]) -> Value:
    known = list(g.result.shape)
    # A -1 cannot be worked out in an empty tensor, so it is settled wherever it is known.
    settled = [size if isinstance(size, int) else given for size, given in zip(known, sizes)]
    return g.reshape(x, settled)


@aten("view_as", "reshape_as")
def reshape_as(g: Context, x: Value, other: Value) -> Value:
    return g.reshape(x, g.shape(other))


@aten("flatten.using_ints", "ravel", "prims::collapse_view", "prims::collapse")
def flatten(g: Context, x: Value, start: int = 0, end: int = -1) -> Value:
    start, end, sizes = g.axis(x, start), g.axis(x, end), g.shape(x)
    if start == end and sizes:
        return x
    return g.reshape(x, [*sizes[:start], product(sizes[start : end + 1]), *sizes[end + 1 :]])


@aten("unflatten.int")
def unflatten(g: Context, x: Value, dim: int, parts: Sequence[Size]) -> Value:
    axis, sizes = g.axis(x, dim), g.shape(x)
    rest = product(part for part in parts if part != -1)
    parts = [sizes[axis] // rest if part == -1 else part for part in parts]
    return g.reshape(x, [*sizes[:axis], *parts, *sizes[axis + 1 :]])


@aten("prims::split_dim")
def split_dim(g: Context, x: Value, dim: int, outer: Size) -> Value:
    return unflatten(g, x, dim, [outer, -1])


@aten("permute", "prims::transpose")
def permute(g: Context, x: Value, dims: Sequence[int]) -> Value:
    return g.Transpose(x, perm=[g.axis(x, dim) for dim in dims]) if dims else x


@aten("transpose", "swapaxes", "swapdims", "t")
def transpose(g: Context, x: Value, first: int = 0, second: int = -1) -> Value:
    swapped = {g.axis(x, first): second, g.axis(x, second): first}
    return permute(g, x, [swapped.get(axis, axis) for axis in range(g.rank(x))])


@aten("mT", "mH", "adjoint")
def transpose_matrices(g: Context, x: Value) -> Value:
    return transpose(g, x, -2, -1)


@aten("numpy_T", "matrix_H")
def reverse_axes(g: Context, x: Value) -> Value:
    return permute(g, x, range(g.rank(x))[::-1])


@aten("movedim", "moveaxis")
def move_axes(g: Context, x: Value, source: Any, destination: Any) -> Value:
    pairs = [(source, destination)] if isinstance(source, int) else zip(source, destination)
    moved = {g.axis(x, new): g.axis(x, old) for old, new in pairs}
    others = (axis for axis in range(g.rank(x)) if axis not in moved.values())
    return permute(g, x, [moved[at] if at in moved else next(others) for at in range(g.rank(x))])


@aten("squeeze", "prims::squeeze")
def squeeze(g: Context, x: Value, dims: int | Sequence[int] | None = None) -> Value:
    if g.rank(x) == g.result.ndim:
        return x
    asked = range(g.rank(x)) if dims is None else [dims] if isinstance(dims, int) else dims
    axes = sorted({g.axis(x, dim) for dim in asked})
    if len(axes) > g.rank(x) - g.result.ndim:
        axes = [axis for axis in axes if g.size(x, axis) == 1]
    return g.Squeeze(x, axes=axes)


@aten("unsqueeze")
def unsqueeze(g: Context, x: Value, dim: int) -> Value:
    return g.Unsqueeze(x, axes=[dim % (g.rank(x) + 1)])


@aten("expand", "broadcast_to")
def expand(g: Context, x: Value, sizes: Sequence[Size], implicit: bool = False) -> Value:
    return g.Expand(x, g.vector(1 if size == -1 else size for size in sizes)) if sizes else x


@aten("expand_as")
def expand_as(g: Context, x: Value, other: Value) -> Value:
    return expand(g, x, g.shape(other))


@aten("broadcast_tensors")
def broadcast(g: Context, tensors: Sequence[Value]) -> list[Value]:
    results = []
    for tensor in tensors:
        result = tensor
        for other in tensors:
            result = result if other is tensor else expand_as(g, result, other)
        results.append(result)
    return results


@aten("prims::broadcast_in_dim")
def broadcast_in_dim(g: Context, x: Value, sizes: Sequence[Size], kept: Sequence[int]) -> Value:
    added = [axis for axis in range(len(sizes)) if axis not in kept]
    return expand(g, g.Unsqueeze(x, axes=added) if added else x, sizes)


@aten("meshgrid")
def meshgrid(g: Context, vectors: Sequence[Value], indexing: str = "ij") -> list[Value]:
    places = list(range(len(vectors)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    sizes = [product(g.shape(vectors[place])) for place in places]
    return [
        broadcast_in_dim(g, flatten(g, vector), sizes, [place])
        for vector, place in zip(vectors, places)
    ]


@aten("repeat", "tile")
def repeat(g: Context, x: Value, counts: Sequence[Size]) -> Value:
    counts = [*[1] * (g.rank(x) - len(counts)), *counts]
    if added := len(counts) - g.rank(x):
        x = g.Unsqueeze(x, axes=list(range(added)))
    if all(count == 1 or size == 1 for count, size in zip(counts, x.shape or ())):
        return expand(g, x, counts)
    return g.Tile(x, g.vector(counts))


@aten("repeat_interleave.self_int")
def repeat_each(
    g: Context, x: Value, count: Size, dim: int | None = None, output_size: Any = None
) -> Value:
    if dim is None or not g.rank(x):
        x, dim = flatten(g, x), 0
    axis, sizes = g.axis(x, dim), g.shape(x)
    copies = expand(g, unsqueeze(g, x, axis + 1), [count, *[1] * (len(sizes) - axis - 1)])
    return g.reshape(copies, [*sizes[:axis], sizes[axis] * count, *sizes[axis + 1 :]])


@aten("pixel_shuffle")
def pixel_shuffle(g: Context, x: Value, factor: int) -> Value:
    if g.rank(x) == 4:
        return g.DepthToSpace(x, blocksize=factor, mode="CRD")
    *batch, channels, height, width = g.shape(x)
    images = pixel_shuffle(g, g.reshape(x, [product(batch), channels, height, width]), factor)
    return g.reshape(images, [*batch, *g.shape(images)[1:]])


@aten("pixel_unshuffle")
def pixel_unshuffle(g: Context, x: Value, factor: int) -> Value:
    *batch, channels, height, width = g.shape(x)
    height, width = height // factor, width // factor
    blocks = g.reshape(x, [product([*batch, channels]), height, factor, width, factor])
    stacked = g.Transpose(blocks, perm=[0, 2, 4, 1, 3])
    return g.reshape(stacked, [*batch, channels * factor**2, height, width])


@aten("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(g: Context, x: Value, groups: Size) -> Value:
    return g.reshape(transpose(g, unflatten(g, x, 1, [groups, -1]), 1, 2), g.shape(x))


@aten("alias", "clone", "contiguous", "detach", "lift_fresh", "lift_fresh_copy", "positive")
@aten("conj", "conj_physical", "resolve_conj", "resolve_neg", "prims::view_of", "prims::clone")
def alias(g: Context, x: Value) -> Value:
    return x

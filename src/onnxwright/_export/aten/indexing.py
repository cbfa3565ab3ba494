"""Reading the elements that tensors of indices name, and PyTorch's advanced indexing."""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright._export.aten.positions import (
    as_index,
    at_least_1d,
    flat,
    transposed,
    with_rank_of,
)
from onnxwright._export.context import Context, aten
from onnxwright._export.tensors import Untranslatable
from onnxwright._ir import Value, dtypes


@aten("embedding")
def embedding(g: Context, weight: Value, indices: Value, *_training_options: object) -> Value:
    return g.Gather(weight, indices)


@aten("index_select")
def index_select(g: Context, x: Value, dim: int, index: Value) -> Value:
    return with_rank_of(g, g.Gather(at_least_1d(g, x), flat(g, index), axis=g.axis(x, dim)), x)


@aten("gather")
def gather(g: Context, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    if 0 in (index.shape or ()):  # An empty index may have any rank.
        return g.Expand(g.tensor(0), g.Shape(index))
    found = g.GatherElements(at_least_1d(g, x), at_least_1d(g, index), axis=g.axis(x, dim))
    return with_rank_of(g, found, index)


@aten("take")
def take(g: Context, x: Value, index: Value) -> Value:
    return g.Gather(flat(g, x), index)


@aten("take_along_dim")
def take_along_dim(g: Context, x: Value, index: Value, dim: int | None = None) -> Value:
    if dim is None:
        return take(g, x, flat(g, index))

    def broadcast(value: Value, other: Value) -> Value:
        sizes = [1 if axis == g.axis(x, dim) else size for axis, size in enumerate(g.shape(other))]
        return g.Expand(value, g.vector(sizes))

    return gather(g, broadcast(x, index), dim, broadcast(index, x))


def is_mask(index: Value) -> bool:
    return index.dtype in (dtypes.BOOL, dtypes.UINT8)


def by_axis(g: Context, indices: Sequence[Value | None]) -> dict[int, Value]:
    """Integer indices for each indexed axis. A mask stands for one on each axis that it covers."""
    found: dict[int, Value] = {}
    axis = 0
    for index in indices:
        if index is None:
            axis += 1
            continue
        parts = [index]
        if is_mask(index):
            if not g.rank(index):
                raise Untranslatable("One of its masks is a scalar.")
            places = g.NonZero(index)
            parts = [g.Gather(places, row) for row in range(g.rank(index))]
        for part in parts:
            found[axis] = as_index(g, part)
            axis += 1
    return found


def coordinates(g: Context, indices: Sequence[Value]) -> Value:
    """The indices, broadcast together and stacked along a new last axis."""
    if len({index.shape for index in indices}) > 1:
        common = indices[0]
        for index in indices[1:]:
            common = g.Expand(common, g.Shape(index))
        indices = [common, *(g.Expand(index, g.Shape(common)) for index in indices[1:])]
    rank = g.rank(indices[0])
    columns = [g.Unsqueeze(index, axes=[rank]) for index in indices]
    return g.Concat(*columns, axis=rank) if len(columns) > 1 else columns[0]


def leading_count(axes: Sequence[int]) -> int:
    """How many axes precede those of the indices, which stay in place only if they are adjacent."""
    return axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


@aten("index.Tensor", "_unsafe_index")
def index(g: Context, x: Value, indices: Sequence[Value | None]) -> Value:
    places = by_axis(g, indices)
    axes = list(places)
    if len(axes) < 2:
        return g.Gather(x, places[axes[0]], axis=axes[0]) if axes else x
    others = [axis for axis in range(g.rank(x)) if axis not in places]
    points = coordinates(g, list(places.values()))
    found = g.GatherND(transposed(g, x, axes + others), points)
    count, leading = g.rank(points) - 1, leading_count(axes)
    rest = range(count, count + len(others))
    return transposed(g, found, [*rest[:leading], *range(count), *rest[leading:]])

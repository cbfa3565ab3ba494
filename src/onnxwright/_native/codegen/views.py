"""Where a tensor's elements lie. Most data movement only changes this description."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from onnxwright._dims import Dim
from onnxwright._ir import Array, Shape, Tensor
from onnxwright._native.codegen.c_types import held_as
from onnxwright._native.codegen.strides import (
    dense_strides,
    estimate,
    is_not_one,
    merged,
    plus,
    times,
    volume,
)


@dataclass(frozen=True)
class View:
    """Element `i` lies at `offset + sum(i * strides)`, counted in elements.

    `memory` is a C pointer, or a constant that enters the library only if something points at it.
    """

    dtype: int
    memory: str | Tensor
    dims: Shape
    strides: Shape
    offset: Dim = 0

    @staticmethod
    def dense(
        dtype: int, memory: str | Tensor, dims: Sequence[Dim], order: Sequence[int] | None = None
    ) -> View:
        return View(dtype, memory, tuple(dims), dense_strides(dims, order or range(len(dims))))

    @staticmethod
    def of(array: Array) -> View:
        tensor = Tensor.of(array)
        return View.dense(tensor.dtype, tensor, tensor.shape)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Dim:
        return volume(self.dims)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from the outermost in memory. Those that do not move keep their places."""
        moving = [a for a in range(self.rank) if self.dims[a] != 1 and self.strides[a] != 0]
        ranked = iter(sorted(moving, key=lambda axis: -estimate(self.strides[axis])))
        return tuple(next(ranked) if axis in moving else axis for axis in range(self.rank))

    @property
    def usual_footprint(self) -> int:
        return estimate(volume(dim for dim, step in zip(self.dims, self.strides) if step != 0))

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        wanted = dense_strides(self.dims, order or range(self.rank))
        return all(dim == 1 or a == b for dim, a, b in zip(self.dims, self.strides, wanted))

    @property
    def is_constant(self) -> bool:
        geometry = (*self.dims, *self.strides, self.offset)
        return isinstance(self.memory, Tensor) and all(isinstance(dim, int) for dim in geometry)

    def array(self) -> Array:
        """The elements of a view that `is_constant`."""
        assert isinstance(self.memory, Tensor)
        flat = np.ascontiguousarray(self.memory.array(), held_as(self.dtype)).reshape(-1)
        dims, strides = cast("tuple[tuple[int, ...], ...]", (self.dims, self.strides))
        if 0 in dims:
            return np.empty(dims, flat.dtype)
        start = cast("int", self.offset) * flat.itemsize
        return np.ndarray(dims, flat.dtype, flat, start, [s * flat.itemsize for s in strides])

    def map_dims(self, change: Callable[[Dim], Dim]) -> View:
        dims, strides = tuple(map(change, self.dims)), tuple(map(change, self.strides))
        return replace(self, dims=dims, strides=strides, offset=change(self.offset))

    def permuted(self, axes: Sequence[int]) -> View:
        """An axis that is left out stays at index 0."""
        dims, strides = (tuple(each[axis] for axis in axes) for each in (self.dims, self.strides))
        return replace(self, dims=dims, strides=strides)

    def sliced(self, axis: int, first: Dim, length: Dim, step: Dim = 1) -> View:
        dims, strides = list(self.dims), list(self.strides)
        offset = plus(self.offset, times(first, strides[axis]))
        dims[axis], strides[axis] = length, times(strides[axis], step)
        return replace(self, dims=tuple(dims), strides=tuple(strides), offset=offset)

    def at(self, axis: int, index: Dim) -> View:
        return self.sliced(axis, index, 1).permuted([a for a in range(self.rank) if a != axis])

    def unsqueezed(self, axis: int) -> View:
        dims, strides = list(self.dims), list(self.strides)
        dims.insert(axis, 1)
        strides.insert(axis, 0)
        return replace(self, dims=tuple(dims), strides=tuple(strides))

    def split(self, axis: int, outer: Dim, inner: Dim) -> View:
        """One axis as two, whose sizes multiply to its size."""
        step = self.strides[axis]
        dims = (*self.dims[:axis], outer, inner, *self.dims[axis + 1 :])
        strides = (*self.strides[:axis], times(step, inner), step, *self.strides[axis + 1 :])
        return replace(self, dims=dims, strides=strides)

    def stretched(self, dims: Sequence[Dim]) -> View:
        """Broadcast to `dims`, given that each size is 1 or fits."""
        added = len(dims) - self.rank
        strides = (
            step if own == wanted else times(step, is_not_one(own))
            for own, step, wanted in zip(self.dims, self.strides, dims[added:])
        )
        return replace(self, dims=tuple(dims), strides=(*[0] * added, *strides))

    def reshaped(self, dims: Sequence[Dim]) -> View | None:
        """The same number of elements in another shape, unless that takes a copy."""
        sizes, (steps,) = merged(self.dims, self.strides)
        runs = list(zip(sizes, steps)) or [(1, 1)]
        strides: list[Dim] = []
        covered: Dim = 1
        for dim in reversed(dims):
            strides.insert(0, times(runs[-1][1], covered))
            covered = times(covered, dim)
            if len(runs) > 1 and covered == runs[-1][0]:
                runs.pop()
                covered = 1
        return replace(self, dims=tuple(dims), strides=tuple(strides)) if len(runs) == 1 else None


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def with_capacity(cache: View, capacity: Dim) -> View:
    """A decoder's cache, in memory that has room for so many tokens."""
    batch, heads, _, width = cache.dims
    return replace(cache, strides=dense_strides((batch, heads, capacity, width), range(4)))

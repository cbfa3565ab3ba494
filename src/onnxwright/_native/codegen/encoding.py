"""The integers and scales behind a constant of floats, so that kernels can keep it that small."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple, cast

import numpy as np

from onnxwright._ir import Array, Tensor, dtypes
from onnxwright._native.codegen.views import View


class Matrices(NamedTuple):
    """Weights as `[groups, depth, columns]`, each of which is `(code - zero) * scale`."""

    codes: Callable[[], Array]
    """Signed, and within `bits`, as the zero points are."""
    bits: int
    block: int
    """So much depth shares a scale and a zero point. Those are `[groups, blocks, columns]`."""
    scales: Callable[[], Array]
    zeros: Callable[[], Array] | None


@dataclass(frozen=True)
class Encoding:
    """`scales` and `zeros` have one shape, and the rank of `integers`."""

    integers: Tensor
    scales: Tensor
    zeros: Tensor
    blocks: tuple[int, ...]
    """How many integers along each axis share a scale."""

    @staticmethod
    def broadcast(integers: Tensor, scales: Array, zeros: Array) -> Encoding:
        """For parameters that broadcast against the integers."""
        padding = np.empty((1,) * len(integers.shape), bool)
        scales, zeros, _ = np.broadcast_arrays(scales, zeros, padding)
        blocks = (1 if own > 1 else max(size, 1) for own, size in zip(scales.shape, integers.shape))
        return Encoding(integers, Tensor.of(scales), Tensor.of(zeros), tuple(blocks))

    def decoded(self, dtype: int) -> Tensor:
        def spread(parameters: Array) -> Array:
            for axis, (block, size) in enumerate(zip(self.blocks, self.integers.shape)):
                if 1 < block < size:
                    parameters = parameters.take(np.arange(size) // block, axis)
            return parameters

        def decode(integers: Array, scales: Array, zeros: Array) -> Array:
            centred = integers.astype(np.int32) - spread(zeros).astype(np.int32)
            return np.asarray(centred.astype(np.float32) * spread(scales).astype(np.float32))

        return Tensor.computed(
            dtype, self.integers.shape, decode, self.integers, self.scales, self.zeros
        )

    @cached_property
    def _form(self) -> tuple[int, int] | None:
        """The fewest bits that hold its numbers, and what makes them signed."""
        arrays = [tensor.array() for tensor in (self.integers, self.zeros)]
        low, high = min(int(a.min()) for a in arrays), max(int(a.max()) for a in arrays)
        for bits in (4, 8):
            half = 2 ** (bits - 1)
            # The first shift leaves no zero points, if one does.
            for shift in sorted((0, half), key=lambda each: bool((arrays[1] != each).any())):
                if -half <= low - shift and high - shift < half:
                    return bits, shift
        return None

    def matrices(self, view: View) -> Matrices | None:
        """For a view of its floats with the axes groups, any that form the depth, and columns.

        None unless the scales change along the depth in even blocks.
        """
        if dtypes.bits(self.integers.dtype) > 8 or not view.size or not (form := self._form):
            return None
        dims, (bits, shift) = cast("tuple[int, ...]", view.dims), form
        owners = self._owners(view, (0, view.rank - 1), range(1, view.rank - 1))
        if owners is None:
            return None
        of_columns, of_depth = owners
        block = int(np.argmax(of_depth != of_depth[0])) or of_depth.size
        if (of_depth != of_depth[::block].repeat(block)[: of_depth.size]).any():
            return None

        def gathered(parameters: Tensor) -> Array:
            places = of_columns.reshape(dims[0], 1, dims[-1]) + of_depth[::block, None]
            return np.asarray(parameters.array().reshape(-1)[places])

        def signed(numbers: Array) -> Array:
            return (numbers.astype(np.int8) - np.array(shift).astype(np.int8)).astype(np.int8)

        def codes() -> Array:
            own = View(self.integers.dtype, self.integers, dims, view.strides, view.offset)
            return signed(own.array().reshape(dims[0], -1, dims[-1]))

        return Matrices(
            codes,
            bits,
            block,
            lambda: gathered(self.scales).astype(np.float32),
            (lambda: signed(gathered(self.zeros))) if (self.zeros.array() != shift).any() else None,
        )

    def _owners(self, view: View, *sides: Sequence[int]) -> list[Array] | None:
        """For each set of the view's axes, its share of the position of each element's scale.

        They add up only if no axis of the integers that has several scales moves with both.
        """
        shape, start = self.integers.shape, cast("int", view.offset)
        origin = np.array(np.unravel_index(start, shape))[:, None]
        dims, strides = cast("tuple[tuple[int, ...], ...]", (view.dims, view.strides))
        moves = []
        for axes in sides:
            steps = (np.arange(dims[axis]) * strides[axis] for axis in axes)
            offsets = reduce(np.add.outer, steps, np.array(start)).reshape(-1)
            moves.append(np.array(np.unravel_index(offsets, shape)) - origin)
        lowest, highest = (origin[:, 0] + sum(f(m, 1) for m in moves) for f in (np.min, np.max))
        is_shared = moves[0].any(1) & moves[1].any(1) & (np.array(self.scales.shape) > 1)
        if (lowest < 0).any() or (highest >= shape).any() or is_shared.any():
            return None
        blocks = np.array(self.blocks)[:, None]
        first, second, both = (
            np.asarray(np.ravel_multi_index(tuple((origin + move) // blocks), self.scales.shape))
            for move in (*moves, np.zeros((), np.int64))
        )
        return [first, second - both]

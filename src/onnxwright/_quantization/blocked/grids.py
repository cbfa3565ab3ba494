"""A matrix as integers and scales, without zero points."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxwright._ir import Array
from onnxwright._quantization.rounding import compensated

_STEPS_TO_THE_PEAK = np.linspace(6.9, 9.3, 9, dtype=np.float32)
_CACHED_WEIGHTS = 1 << 16
_COMPENSATED_ROWS = 8192
_FLOAT16_SCALES, _FLOAT16_WEIGHTS = (2.0**-19, 2.0**15), (2.0**-8, 2.0**15)
_MOST_OUTLIERS, _OUTLIER = 8, 16


class Format(NamedTuple):
    bits: int
    block: int | None
    """The weights of a row that share a scale. None is all of them."""
    signed: bool = False
    """Whether scales may be negative, which gives each block's peak the level -8."""
    float16: bool = False
    """Whether scales are float16, where that holds them."""
    splits: bool = False
    """Whether products may take the columns of huge inputs from a small float matrix."""
    packed: bool = False
    """Whether it is for MatMulNBits, in float32 scales that a library can keep as float16."""

    @property
    def levels(self) -> tuple[int, int]:
        return (-8, 7) if self.bits == 4 else (-127, 127)

    def bits_per_weight(self, depth: int) -> float:
        return self.bits + (16 if self.float16 else 32) / (self.block or depth)


class Grid(NamedTuple):
    """It stays on disk until it is used."""

    format: Format
    path: Path | None
    """None in an outline, whose numbers are all 1."""
    shape: tuple[int, int]
    scale_type: np.dtype[np.floating]
    outliers: tuple[int, ...] = ()
    """The columns that are split off."""
    columns: Array = np.zeros((0, 0))
    """Theirs, as [outliers, rows]."""

    def codes(self) -> Array:
        """int8 [rows, depth]."""
        return self._load("codes", self.shape)

    def scales(self) -> Array:
        """[rows, blocks]."""
        return self._load("scales", (self.shape[0], self.blocks))

    def _load(self, name: str, shape: tuple[int, int]) -> Array:
        if self.path is None:
            return np.ones(shape, np.int8)
        with np.load(self.path) as arrays:
            array: Array = arrays[name]
        return array

    @property
    def blocks(self) -> int:
        return -(-self.shape[1] // (self.format.block or self.shape[1]))

    def matrix(self) -> Array:
        codes = self.codes()
        matrix = _spread(self.scales(), self.format, codes.shape[1])
        matrix *= codes
        if self.outliers:
            matrix[:, self.outliers] = self.columns.T
        return matrix


def rounded(
    matrix: Array, format: Format, path: Path, moments: Array | None = None, damping: float = 0.0
) -> Grid:
    """With `moments`, the mean outer product of the inputs, so that the results change least."""
    (rows, depth), outliers = matrix.shape, tuple[int, ...]()
    if moments is not None and format.splits and (outliers := _outliers(np.diagonal(moments))):
        moments = moments.copy()
        moments[outliers, :] = moments[:, outliers] = 0
    importance = np.ones(depth, np.float32) if moments is None else _importance(moments)
    step = max(_CACHED_WEIGHTS // depth, 1)
    parts = [_scales(matrix[at : at + step], format, importance) for at in range(0, rows, step)]
    scales = _storable(np.concatenate(parts), format)
    codes = np.empty(matrix.shape, np.int8)
    step = step if moments is None else max(_COMPENSATED_ROWS, depth)
    for part in (slice(at, at + step) for at in range(0, rows, step)):
        wanted = matrix[part]
        if moments is not None:
            wanted = _compensated(wanted, scales[part], format, moments, damping)
        codes[part] = np.rint(wanted / _spread(scales[part], format, depth)).clip(*format.levels)
    np.savez(path, codes=codes, scales=scales)
    columns = matrix[:, outliers].T
    if _FLOAT16_WEIGHTS[0] < np.abs(columns).max(initial=0) < _FLOAT16_WEIGHTS[1]:
        columns = columns.astype(np.float16)
    return Grid(format, path, (rows, depth), scales.dtype, outliers, columns)


def _outliers(energy: Array) -> tuple[int, ...]:
    """Inputs that dwarf all others, as before GPT-2's last layer.

    Kernels round their inputs to 8 bits, block by block, which would wipe out their neighbours.
    """
    largest = np.argsort(-energy, kind="stable")[:_MOST_OUTLIERS]
    found = largest[energy[largest] > _OUTLIER**2 * np.median(energy)]
    dwarfs = 0.9 * energy.sum() < energy[found].sum() and np.median(energy) > 0
    return tuple(sorted(found.tolist())) if dwarfs else ()


def _spread(scales: Array, format: Format, depth: int) -> Array:
    return np.repeat(scales.astype(np.float32), format.block or depth, axis=1)[:, :depth]


def _importance(moments: Array) -> Array:
    energy = np.diagonal(moments)
    importance: Array = energy / energy.mean() + 0.01
    return importance


def _in_blocks(matrix: Array, block: int) -> Array:
    if missing := -matrix.shape[1] % block:
        matrix = np.pad(matrix, [(0, 0), (0, missing)])
    return matrix.reshape(len(matrix), -1, block)


def _scales(matrix: Array, format: Format, importance: Array) -> Array:
    """For 4 bits, try several roundings, each with the scale that fits it best. Zeros get 0."""
    block = format.block or matrix.shape[1]
    blocks, importance = _in_blocks(matrix, block), _in_blocks(importance[None], block)
    peaks: Array = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)[..., 0]
    peaks = -peaks if format.signed and format.bits == 4 else np.abs(peaks)
    peaks[np.abs(peaks) < 1e-30] = 0
    if format.bits == 8:
        return peaks / format.levels[1]
    units = blocks / np.where(peaks, peaks, 1)[..., None]
    best, gain = np.full_like(peaks, 1 / 8), np.zeros_like(peaks)
    for steps in _STEPS_TO_THE_PEAK:
        codes = np.rint(units * steps).clip(*format.levels)
        weighted = codes * importance
        product = np.einsum("rbk,rbk->rb", weighted, units)
        scale = product / np.maximum(np.einsum("rbk,rbk->rb", weighted, codes), 1e-30)
        best = np.where(scale * product > gain, scale, best)
        gain = np.maximum(scale * product, gain)
    scales: Array = best * peaks
    return scales


def _storable(scales: Array, format: Format) -> Array:
    """Never 0, and float16 if that holds the largest of each row closely enough."""
    largest, (low, high) = np.abs(scales).max(1), _FLOAT16_SCALES
    fits = ((largest == 0) | ((low < largest) & (largest < high))).all()
    if fits and (format.float16 or format.packed):
        scales = scales.astype(np.float16)
        scales = np.where(scales, scales, np.finfo(np.float16).smallest_subnormal)
        return scales if format.float16 else scales.astype(np.float32)
    return np.where(scales, scales, np.float32(1e-30))


def _compensated(
    matrix: Array, scales: Array, format: Format, moments: Array, damping: float
) -> Array:
    steps, block = np.ascontiguousarray(scales.T, np.float32), format.block or matrix.shape[1]
    low, high = format.levels

    def on_grid(column: Array, index: int) -> Array:
        step = steps[index // block]
        result: Array = np.minimum(np.maximum(np.rint(column / step), low), high) * step
        return result

    result: Array = compensated(matrix[None], moments[None], on_grid, damping)[0]
    return result

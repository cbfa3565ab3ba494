"""What the operators on images share: a batch that may be missing, and an entry for each axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from onnxwright._export.context import Context, Size
from onnxwright._export.tensors import Untranslatable
from onnxwright._ir import Value, dtypes

_Entry = TypeVar("_Entry")


def per_axis(entries: Sequence[_Entry], count: int) -> list[_Entry]:
    """PyTorch lets one entry stand for all axes."""
    listed = list(entries) if isinstance(entries, Sequence) else [entries]
    return listed * count if len(listed) == 1 else listed


def fixed(sizes: Sequence[Size], what: str) -> list[int]:
    numbers = [size for size in sizes if isinstance(size, int)]
    if len(numbers) < len(sizes):
        raise Untranslatable(f"ONNX needs a constant {what}.")
    return numbers


def with_batch(g: Context, x: Value, spatial: int) -> Value:
    return g.Unsqueeze(x, axes=[0]) if g.rank(x) == spatial + 1 else x


def batched_like(g: Context, y: Value, x: Value, spatial: int) -> Value:
    """Undo on the result `y` what `with_batch` did to `x`."""
    return g.Squeeze(y, axes=[0]) if g.rank(x) == spatial + 1 else y


def positions(g: Context, count: Size, step: int = 1) -> Value:
    return g.Range(0, g.tensor(count * step, dtypes.INT64), step)


def trailed(g: Context, x: Value, count: int) -> Value:
    """`x` with `count` more axes of size 1 behind its own."""
    return g.Unsqueeze(x, axes=list(range(-count, 0))) if count else x

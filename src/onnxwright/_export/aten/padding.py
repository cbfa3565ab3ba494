"""Padding. A negative amount crops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from onnxwright._export.context import Context, Operand, Size, aten, is_nonnegative
from onnxwright._ir import Value

_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@aten("pad")
def pad(
    g: Context,
    x: Value,
    amounts: Sequence[Size],
    mode: str = "constant",
    value: Operand | None = None,
) -> Value:
    if not amounts:
        return x
    # PyTorch lists pairs, from the last axis backward.
    x, untouched = g.tensor(x), [0] * (g.rank(x) - len(amounts) // 2)
    pads = g.vector([*untouched, *amounts[-2::-2], *untouched, *amounts[::-2]])
    if mode == "constant":
        return g.Pad(x, pads, None if value is None else g.tensor(value))
    if all(map(is_nonnegative, amounts)):
        return g.Pad(x, pads, mode=_MODES[mode])
    added, cropped = g.Max(pads, 0), g.Min(pads, 0)
    if mode == "circular":  # Only this mode crops first.
        return g.Pad(g.Pad(x, cropped), added, mode="wrap")
    return g.Pad(g.Pad(x, added, mode=_MODES[mode]), cropped)


@aten("constant_pad_nd")
def constant_pad(g: Context, x: Value, amounts: Sequence[Size], value: Operand = 0) -> Value:
    return pad(g, x, amounts, value=value)


aten("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")(partial(pad, mode="reflect"))
aten("replication_pad1d", "replication_pad2d", "replication_pad3d")(partial(pad, mode="replicate"))
aten("_pad_circular")(partial(pad, mode="circular"))

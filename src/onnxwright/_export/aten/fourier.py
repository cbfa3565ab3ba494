"""Fourier transforms."""

from __future__ import annotations

from functools import partial
from typing import Any

from onnxwright._export.aten.complex_numbers import Complex, from_last_axis, parts, to_last_axis
from onnxwright._export.aten.creation import count_to
from onnxwright._export.context import Context, Size, aten
from onnxwright._export.tensors import Untranslatable
from onnxwright._ir import Value, dtypes


def _resized(g: Context, z: Complex, axis: int, length: Size) -> Complex:
    """Cut, or padded with zeros."""
    own = g.size(z.real, axis)
    if own == length:
        return z
    missing = g.Max(g.vector([0, length - own]), 0)
    cut = (g.Slice(part, [0], g.vector([length]), [axis]) for part in (z.real, z.imag))
    return Complex(*(g.Pad(part, missing, None, [axis]) for part in cut))


def _unscaled(g: Context, z: Complex, axis: int, inverse: bool) -> Complex:
    """Exchanging the parts before and after a forward transform inverts it."""
    paired = to_last_axis(g, Complex(z.imag, z.real) if inverse else z)
    z = from_last_axis(g, g.Squeeze(g.DFT(g.Unsqueeze(paired, axes=[0]), None, axis + 1), axes=[0]))
    return Complex(z.imag, z.real) if inverse else z


def _transform(
    inverse: bool,
    halved: str,
    rank: int | None,
    g: Context,
    x: Any,
    lengths: Any = None,
    dims: Any = None,
    norm: str | None = None,
) -> Complex | Value:
    """`halved` is the side, if any, that holds only half of the last axis's frequencies."""
    z = parts(g, x)
    z = Complex(*g.promote(z.real, z.imag))
    if rank == 1:
        lengths, dims = (None if each is None else [each] for each in (lengths, dims))
    if dims is None:
        dims = range(-(rank or len(lengths or ()) or g.rank(z.real)), 0)
    axes = [g.axis(z.real, dim) for dim in dims]
    count: Size = 1
    for axis, asked in zip(axes, lengths or [-1] * len(axes)):
        side, own = halved if axis == axes[-1] else "", g.size(z.real, axis)
        length = asked if asked != -1 else (own - 1) * 2 if side == "input" else own
        if side == "input":
            # Each frequency also stands for its mirror image, unless it is its own.
            z, bins = _resized(g, z, axis, length // 2 + 1), count_to(g, length // 2 + 1)
            alone = g.Equal(g.Mod(g.Mul(bins, 2), g.tensor(length, dtypes.INT64)), 0)
            trailing = [1] * (g.rank(z.real) - axis - 1)
            weights = g.reshape(g.Where(alone, *g.promote(1, 2)), [-1, *trailing])
            z = Complex(g.Mul(z.real, weights), g.Mul(z.imag, weights))
        z, count = _unscaled(g, _resized(g, z, axis, length), axis, inverse), count * length
        if side == "output":
            z = _resized(g, z, axis, length // 2 + 1)
    if norm == "ortho" or (norm == "forward") != inverse:
        scale = g.Sqrt(g.tensor(count)) if norm == "ortho" else g.tensor(count)
        z = Complex(g.Div(z.real, scale), g.Div(z.imag, scale))
    return z.real if halved == "input" else z


for _name, _inverse, _halved in (
    ("fft", False, ""),
    ("ifft", True, ""),
    ("rfft", False, "output"),
    ("irfft", True, "input"),
    ("hfft", False, "input"),
    ("ihfft", True, "output"),
):
    for _suffix, _rank in (("", 1), ("2", 2), ("n", None)):
        _full = f"fft_{_name}{_suffix}"
        aten(_full, f"complex::{_full}")(partial(_transform, _inverse, _halved, _rank))


def _norm(power: int, inverse: bool) -> str:
    """The name for dividing by the length to the power of 0, 1/2 or 1."""
    return ("backward", "ortho", "forward")[2 - power if inverse else power]


@aten("complex::_fft_c2c")
def complex_to_complex(g: Context, z: Complex, dims: Any, power: int, forward: bool) -> Any:
    return _transform(not forward, "", None, g, z, None, dims, _norm(power, not forward))


@aten("complex::_fft_r2c")
def real_to_complex(g: Context, x: Value, dims: Any, power: int, onesided: bool) -> Any:
    halved = "output" if onesided else ""
    return _transform(False, halved, None, g, x, None, dims, _norm(power, False))


@aten("complex::_fft_c2r")
def complex_to_real(g: Context, z: Complex, dims: Any, power: int, length: Size) -> Any:
    lengths = [*[-1] * (len(dims) - 1), length]
    return _transform(True, "input", None, g, z, lengths, dims, _norm(power, True))


@aten("stft.default", "complex::stft")
def short_time_transform(
    g: Context,
    x: Any,
    length: int,
    hop: int | None = None,
    window_length: int | None = None,
    window: Value | None = None,
    normalized: Any = False,
    onesided: Any = None,
    as_complex: bool | None = None,
    *alignment: Any,
) -> Complex | Value:
    if Complex in (type(x), type(window)) or isinstance(onesided, str) or any(alignment):
        raise Untranslatable("STFT takes a real signal and a real, centred window.")
    window_length = window_length or length
    window = g.Expand(g.tensor(1), [window_length]) if window is None else g.tensor(window)
    if margin := length - window_length:
        window = g.Pad(window, [margin // 2, margin - margin // 2])
    signal = g.Unsqueeze(x, axes=[0, 2] if g.rank(x) == 1 else [2])
    frames = g.STFT(signal, hop or length // 4, window, length, onesided=int(onesided is not False))
    result = g.Transpose(frames, perm=[0, 2, 1, 3])
    result = g.Div(result, g.tensor(length**0.5)) if normalized else result
    result = g.Squeeze(result, axes=[0]) if g.rank(x) == 1 else result
    return from_last_axis(g, result) if as_complex else result

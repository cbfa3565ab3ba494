"""Complex tensors inside a model, each as a pair of real ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from onnxwright._export.aten import arithmetic, functions, products, views
from onnxwright._export.aten.joins import stack
from onnxwright._export.context import TRANSLATIONS, Context, aten
from onnxwright._export.tensors import Untranslatable
from onnxwright._ir import Value

_LINEAR = """view reshape _unsafe_view flatten unflatten permute transpose t mT squeeze unsqueeze
    movedim expand repeat alias clone contiguous detach detach_ lift_fresh_copy resolve_conj to
    _to_copy cat stack split split_with_sizes chunk unbind slice select narrow flip roll index
    index_select gather fft_fftshift fft_ifftshift neg sum mean cumsum add sub copy""".split()
"""Operators that act on each part alone."""


@dataclass
class Complex:
    real: Value
    imag: Value


def for_complex(target: Any, translation: Callable[..., Any] | None) -> Callable[..., Any] | None:
    """The translation of a call that takes or gives complex numbers, given the usual one."""
    if not isinstance(target, torch._ops.OpOverload):
        return translation
    name = target._schema.name.removeprefix("aten::")
    own = TRANSLATIONS.get(f"complex::{name}")
    if own is None and (name not in _LINEAR or translation is None):
        return None

    def translate(g: Context, *args: Any, **kwargs: Any) -> Any:
        wanted = g.result
        g.result = pytree.tree_map_only(torch.Tensor, lambda fake: fake.real, wanted)
        if own is not None:
            return own(g, *args, **kwargs)
        if any(isinstance(each, complex) for each in kwargs.values()):
            raise Untranslatable("Its factor must be real.")
        assert translation is not None
        count = 2 if name in ("add", "sub", "copy") else 1
        operands = pytree.tree_map(lambda each: parts(g, each), args[:count])
        real, imag = (
            translation(g, *pytree.tree_map(pick, operands), *args[count:], **kwargs)
            for pick in (lambda z: z.real, lambda z: z.imag)
        )
        if isinstance(wanted, torch.Tensor) and not wanted.is_complex():
            if wanted.dtype == torch.bool:
                return g.Or(*g.promote(real, imag))
            return real
        return pytree.tree_map(Complex, real, imag)

    return translate


def parts(g: Context, z: Any) -> Complex:
    if isinstance(z, Complex):
        return z
    if isinstance(z, complex):
        return Complex(*g.promote(z.real, z.imag))
    real = g.tensor(z)
    return Complex(real, g.Expand(g.tensor(0), g.Shape(real)) if real.rank else g.tensor(0))


@aten("complex::sym_size")
def size(g: Context, z: Complex, dim: int) -> Any:
    return g.size(z.real, dim)


@aten("complex::real")
def real_part(g: Context, z: Complex) -> Value:
    return z.real


@aten("complex::imag")
def imaginary_part(g: Context, z: Complex) -> Value:
    return z.imag


@aten("complex::complex")
def from_parts(g: Context, real: Value, imag: Value) -> Complex:
    return Complex(*views.broadcast(g, [real, imag]))


@aten("complex::polar")
def from_polar(g: Context, radius: Value, angle: Value) -> Complex:
    return Complex(g.Mul(radius, g.Cos(angle)), g.Mul(radius, g.Sin(angle)))


@aten("complex::view_as_complex")
def from_last_axis(g: Context, x: Value) -> Complex:
    return Complex(*(g.Gather(x, part, axis=g.rank(x) - 1) for part in (0, 1)))


@aten("complex::view_as_real")
def to_last_axis(g: Context, z: Complex) -> Value:
    return stack(g, [z.real, z.imag], -1)


@aten("complex::conj", "complex::_conj", "complex::conj_physical")
def conjugate(g: Context, z: Complex) -> Complex:
    return Complex(z.real, g.Neg(z.imag))


@aten("complex::abs")
def magnitude(g: Context, z: Complex) -> Value:
    return functions.hypotenuse(g, z.real, z.imag)


@aten("complex::angle")
def phase(g: Context, z: Complex) -> Value:
    return functions.angle(g, z.imag, z.real)


@aten("complex::exp")
def exponential(g: Context, z: Complex) -> Complex:
    return from_polar(g, g.Exp(z.real), z.imag)


def _bilinear(g: Context, times: Callable[..., Value], operands: Sequence[Any]) -> Complex:
    x, y = (parts(g, each) if isinstance(each, complex) else each for each in operands)
    if not isinstance(y, Complex):
        return Complex(times(g, x.real, y), times(g, x.imag, y))
    if not isinstance(x, Complex):
        return Complex(times(g, x, y.real), times(g, x, y.imag))
    return Complex(
        g.Sub(times(g, x.real, y.real), times(g, x.imag, y.imag)),
        g.Add(times(g, x.real, y.imag), times(g, x.imag, y.real)),
    )


@aten("complex::mul")
def multiply(g: Context, x: Any, y: Any) -> Complex:
    return _bilinear(g, arithmetic.multiply, [x, y])


@aten("complex::matmul", "complex::mm", "complex::bmm")
def matmul(g: Context, x: Complex, y: Complex) -> Complex:
    return _bilinear(g, products.matmul, [x, y])


@aten("complex::div")
def divide(g: Context, x: Any, y: Any, rounding_mode: None = None) -> Complex:
    if isinstance(y, Complex | complex):
        y = Complex(*g.promote(y.real, y.imag))
        length = magnitude(g, y)
        x, y = multiply(g, x, divide(g, conjugate(g, y), length)), length
    return _bilinear(g, arithmetic.divide, [x, y])

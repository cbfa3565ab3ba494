"""Random draws. They follow PyTorch's distributions, but not its sequence of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxwright._export.context import Context, Operand, Size, aten
from onnxwright._export.tensors import Untranslatable
from onnxwright._ir import Value, dtypes


def _draw(g: Context, op: str, sizes: Sequence[Size], dtype: int = dtypes.FLOAT) -> Value:
    dtype = dtypes.DOUBLE if g.dtype == dtypes.DOUBLE else dtype
    if sizes and all(isinstance(size, int) for size in sizes):
        return g.make(op, [], {"shape": list(sizes), "dtype": dtype}).output
    return g.make(f"{op}Like", [g.Expand(g.tensor(0, dtype), g.vector(sizes))], {}).output


def _stretched(g: Context, x: Value, offset: Operand, scale: Operand) -> Value:
    return g.Add(g.Mul(x, g.tensor(scale, x.dtype)), g.tensor(offset, x.dtype))


@aten("rand")
def uniform(g: Context, sizes: Sequence[Size], **options: Any) -> Value:
    return _draw(g, "RandomUniform", sizes)


@aten("randn")
def normal(g: Context, sizes: Sequence[Size], **options: Any) -> Value:
    return _draw(g, "RandomNormal", sizes)


@aten("rand_like", "uniform")
def uniform_like(g: Context, x: Value, low: float = 0, high: float = 1, **options: Any) -> Value:
    return _stretched(g, uniform(g, g.shape(x)), low, high - low)


@aten("randn_like", "normal_", "normal_functional")
def normal_like(g: Context, x: Value, mean: float = 0, std: float = 1, **options: Any) -> Value:
    return _stretched(g, normal(g, g.shape(x)), mean, std)


@aten("normal")
def normal_around(
    g: Context, mean: Operand, std: Operand = 1, sizes: Any = None, **options: Any
) -> Value:
    sizes = g.shape(g.Add(*g.promote(mean, std))) if sizes is None else sizes
    return _stretched(g, normal(g, sizes), mean, std)


@aten("exponential")
def exponential(g: Context, x: Value, rate: float = 1, **options: Any) -> Value:
    above_zero = _stretched(g, uniform(g, g.shape(x)), 1, -1)
    return _stretched(g, g.Log(above_zero), 0, -1 / rate)


@aten("randint")
def integers(g: Context, *arguments: Any, **options: Any) -> Value:
    *bounds, sizes = arguments
    low, high = [0, *bounds][-2:]
    shares = _draw(g, "RandomUniform", sizes, dtypes.DOUBLE)
    return g.Floor(_stretched(g, shares, low, high - low))


@aten("randint_like.default", "randint_like.low_dtype")
def integers_like(g: Context, x: Value, *bounds: Size, **options: Any) -> Value:
    return integers(g, *bounds, g.shape(x))


@aten("bernoulli")
def bernoulli(g: Context, x: Value, chance: Operand | None = None, **options: Any) -> Value:
    shares = uniform(g, g.shape(x))
    return g.Less(shares, g.tensor(x if chance is None else chance, shares.dtype))


@aten("bernoulli_")
def bernoulli_like(g: Context, x: Value, chance: Operand = 0.5, **options: Any) -> Value:
    return bernoulli(g, x, chance)


@aten("randperm")
def permutation(g: Context, count: Size, **options: Any) -> Value:
    return _largest(g, _draw(g, "RandomUniform", [count], dtypes.DOUBLE), count)


def _largest(g: Context, scores: Value, count: Size) -> Value:
    return g.make("TopK", [scores, g.vector([count])], {"axis": -1}, 2).outputs[1]


@aten("multinomial")
def multinomial(
    g: Context, weights: Value, count: Size, replacement: bool = False, **options: Any
) -> Value:
    weights = g.tensor(weights, dtypes.FLOAT)
    if not replacement:  # A race of exponential clocks.
        return _largest(g, g.Div(weights, g.Abs(exponential(g, weights))), count)
    if not isinstance(count, int):
        raise Untranslatable("With replacement, the number of draws must be static.")
    rows = g.Log(g.reshape(weights, [-1, g.size(weights, -1)]))
    drawn = g.Multinomial(rows, sample_size=count, dtype=dtypes.INT64)
    return g.reshape(drawn, [*g.shape(weights)[:-1], count])

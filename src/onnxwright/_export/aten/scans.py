"""Running sums, products and extremes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from onnxwright._export.aten.creation import count_to
from onnxwright._export.aten.functions import log_add_exp
from onnxwright._export.aten.reductions import numeric
from onnxwright._export.context import Context, aten
from onnxwright._export.tensors import Untranslatable
from onnxwright._ir import Value


@aten("cumsum")
def running_sum(g: Context, x: Value, dim: int, dtype: Any = None) -> Value:
    return g.CumSum(numeric(g, g.tensor(x)), g.axis(x, dim)) if g.rank(x) else x


def _scan(
    g: Context, state: Sequence[Value], dim: int, combine: Callable[..., Sequence[Value]]
) -> Sequence[Value]:
    """Each round combines every element with the one that is twice as far back as before."""
    axis = g.axis(state[0], dim)
    length, reach = g.size(state[0], axis) if g.rank(state[0]) else 1, 1
    if not isinstance(length, int):
        raise Untranslatable("The dimension that it runs along must be static.")
    while reach < length:
        done, earlier, later = (
            [g.Slice(each, [start], [end], [axis]) for each in state]
            for start, end in ((0, reach), (0, length - reach), (reach, length))
        )
        state = [g.Concat(*pair, axis=axis) for pair in zip(done, combine(*earlier, *later))]
        reach *= 2
    return state


@aten("cumprod")
def running_product(g: Context, x: Value, dim: int, dtype: Any = None) -> Value:
    return g.CumProd(numeric(g, g.tensor(x)), g.axis(x, dim)) if g.rank(x) else x


@aten("logcumsumexp", "_logcumsumexp")
def running_log_sum(g: Context, x: Value, dim: int) -> Value:
    return _scan(g, [x], dim, lambda left, right: [log_add_exp(g, left, right)])[0]


def _running_extreme(op: str, g: Context, x: Value, dim: int) -> Sequence[Value]:
    if not g.rank(x):
        return [x, g.constant(0)]

    def combine(old: Value, old_place: Value, new: Value, new_place: Value) -> list[Value]:
        wins = g.make(op, [new, old], {}).output
        if g.arguments[0].is_floating_point():
            wins = g.Or(wins, g.IsNaN(new))
        return [g.Where(wins, new, old), g.Where(wins, new_place, old_place)]

    length, trailing = g.size(x, dim), g.rank(x) - g.axis(x, dim) - 1
    places = g.Expand(g.reshape(count_to(g, length), [length, *[1] * trailing]), g.Shape(x))
    return _scan(g, [numeric(g, x), places], dim, combine)


aten("cummax")(partial(_running_extreme, "GreaterOrEqual"))
aten("cummin")(partial(_running_extreme, "LessOrEqual"))

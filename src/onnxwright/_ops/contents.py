"""Derive an output's elements: by numpy for constants, and one by one for symbolic tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from onnxwright._dims import UNKNOWN, evaluate, lower, symbols, upper
from onnxwright._ir import Array, Fact, Item, Ratio, Shape, Tensor, dtypes
from onnxwright._ir.fact import MOST_AXES, MOST_ITEMS
from onnxwright._ops.registry import MOVED, PLAN
from onnxwright._ops.site import Site

_MOST_GROWN_ELEMENTS = 1 << 24
_MOST_KEPT_ELEMENTS = 1 << 20


def items_of(fact: Fact) -> tuple[Item, ...] | None:
    """The elements of a small tensor, with `UNKNOWN` for those that are not known."""
    if fact.items is not None:
        return fact.items
    shape = fact.static_shape
    if shape is None or len(shape) > MOST_AXES or math.prod(shape) > MOST_ITEMS:
        return None
    if fact.tensor is not None and fact.dtype in dtypes.FLOATS:
        return tuple(map(_exact, fact.tensor.array().ravel().tolist()))
    return (UNKNOWN,) * math.prod(shape)


def _exact(number: float) -> Item:
    if not math.isfinite(number) or (number == 0 and math.copysign(1, number) < 0):
        return UNKNOWN
    top, bottom = Fraction(number).as_integer_ratio()
    return top if bottom == 1 else Ratio(top, bottom)


def _objects(fact: Fact) -> Array | None:
    items = items_of(fact)
    if items is None:
        return None
    return np.fromiter(items, object, len(items)).reshape(fact.static_shape or ())


def _is_small(shape: Shape | None) -> bool:
    size = 1
    for dim in shape or ():
        if not isinstance(dim, int):
            return False
        size *= dim
    return shape is not None and len(shape) <= MOST_AXES and 0 < size <= MOST_ITEMS


def mapped(site: Site, result: Fact, function: Callable[..., Item]) -> Fact:
    """`result` with `function` of the broadcast inputs' elements, if any of those is symbolic."""
    facts = site.facts
    if all(fact.items is None for fact in facts) or all(fact.tensor for fact in facts):
        return result
    columns = [items_of(fact) for fact in facts]
    shape = result.static_shape
    if shape is None or not _is_small(shape) or None in columns:
        return result
    size, spread = math.prod(shape), []
    for fact, column in zip(facts, columns):
        assert column is not None
        if len(column) not in (1, size):
            column = tuple(np.broadcast_to(_objects(fact), shape).ravel())  # type: ignore[arg-type]
        spread.append(column * (size // len(column)))
    items = tuple(_within(result.dtype, function(*row)) for row in zip(*spread))
    return Fact.holding(result.dtype, shape, items)


def _within(dtype: int, item: Item) -> Item:
    """Python's integers do not overflow or round, so whatever would is not known."""
    if dtype == dtypes.BOOL or isinstance(item, Ratio):
        return item
    limit = {dtypes.INT64: 1 << 63, dtypes.INT32: 1 << 31}.get(dtype, 1 << 24)
    if isinstance(item, int):
        return item if -limit <= item < limit else UNKNOWN
    if -limit <= lower(item) and upper(item) < limit:
        return item
    # Sizes are taken to fit, but not sums and products with numbers near the limit.
    ordinary = evaluate(item, {each.name: max(int(each.low), 2) for each in symbols(item)})
    return item if ordinary is None or abs(ordinary) < limit // 2 else UNKNOWN


def with_contents(site: Site, results: list[Fact]) -> list[Fact]:
    """Add what evaluating the node tells to the facts of its outputs."""
    kind, facts = site.node.kind, site.facts
    moved = range(len(facts))[MOVED[kind]] if kind in MOVED else range(0)
    unknown = [i for i, fact in enumerate(facts) if fact.tensor is None and site.has(i)]
    if not unknown:
        return _constants(site, results, moved)
    if (
        all(index in moved for index in unknown)
        and any(facts[index].items is not None or facts[index].tensor for index in moved)
        and results[0].dtype in (*dtypes.INDICES, dtypes.BOOL, dtypes.FLOAT, dtypes.DOUBLE)
        and all(_is_small(result.shape) for result in results)
    ):
        arguments = [_objects(f) if i in moved else site.array(i) for i, f in enumerate(facts)]
        if all(arguments[index] is not None for index in moved) and (kernel := PLAN[kind](site)):
            outputs = kernel(*arguments)
            return [
                Fact.holding(result.dtype, result.shape or (), _flat(output))
                for result, output in zip(results, outputs if type(outputs) is list else [outputs])
            ]
    return results


def _flat(output: Any) -> tuple[Item, ...]:
    return tuple(output.ravel().tolist()) if isinstance(output, np.ndarray) else (output,)


def _is_affordable(site: Site, shape: tuple[int, ...], tensors: list[Tensor | None]) -> bool:
    """A small file can describe constants of any size, as by joining each to itself."""
    size, sizes = math.prod(dim or 1 for dim in shape), [each.size for each in tensors if each]
    if size <= _MOST_KEPT_ELEMENTS:
        return True
    if Tensor.can_defer(tensors) and size <= max([_MOST_GROWN_ELEMENTS, *sizes]):
        return True
    return size <= min(sum(sizes), site.scope.inference.stored_elements)


def _constants(site: Site, results: list[Fact], moved: range) -> list[Fact]:
    tensors = [fact.tensor for fact in site.facts]
    shapes = [shape for result in results if (shape := result.static_shape) is not None]
    if (
        len(shapes) < len(results)
        or any(len(s) > MOST_AXES or not _is_affordable(site, s, tensors) for s in shapes)
        or any(t and t.dtype not in dtypes.NATIVE and i not in moved for i, t in enumerate(tensors))
        or not all(dtypes.exists(result.dtype) for result in results)
        or (kernel := PLAN[site.node.kind](site)) is None
    ):
        return results

    def output(index: int) -> Callable[..., Any]:
        def run(*arrays: Array) -> Any:
            outputs = kernel(*arrays)
            return outputs[index] if type(outputs) is list else outputs

        return run

    return [
        Fact.constant(Tensor.computed(result.dtype, shape, output(index), *tensors))
        for index, (result, shape) in enumerate(zip(results, shapes))
    ]

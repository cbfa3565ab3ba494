"""Arithmetic, comparisons, logic and casts, element by element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from onnxwright._dims import Dim, broadcast
from onnxwright._ir import Node, Shape, dtypes
from onnxwright._native.codegen.c_types import c_number, c_type
from onnxwright._native.codegen.deferred import Operand, stored
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.strides import volume
from onnxwright._native.codegen.terms import Term
from onnxwright._native.codegen.views import View

_FORMULAS = {
    "Add": "{0} + {1}",
    "And": "{0} & {1}",
    "BitwiseAnd": "{0} & {1}",
    "BitwiseNot": "~{0}",
    "BitwiseOr": "{0} | {1}",
    "BitwiseXor": "{0} ^ {1}",
    "Equal": "{0} == {1}",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "IsNaN": "{0} != {0}",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "Mul": "{0} * {1}",
    "Neg": "-{0}",
    "Not": "{0} ^ 1",
    "Or": "{0} | {1}",
    "PRelu": "{0} < 0 ? {0} * {1} : {0}",
    "Sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "Sub": "{0} - {1}",
    "Where": "{0} ? {1} : {2}",
    "Xor": "{0} ^ {1}",
}
_FOLDS = {
    "Max": "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    "Mean": "{0} + {1}",
    "Min": "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
    "Sum": "{0} + {1}",
}
_POWERS = {
    -1: "1 / {0}",
    2: "{0} * {0}",
    3: "{0} * {0} * {0}",
    4: "({0} * {0}) * ({0} * {0})",
}


def _operands(node: Node, code: Emitter) -> list[Operand]:
    return [code.operand(value) for value in node.inputs]


def _applied(node: Node, code: Emitter, formula: str, *operands: Operand) -> Term:
    return Term(code, node.output.dtype, code.shape(node.output), formula, *operands)


def _suffix(dtype: int) -> str:
    return "" if dtype == dtypes.DOUBLE else "f"


@emits(*_FORMULAS, pointwise=True)
def plain(node: Node, code: Emitter) -> Term:
    return _applied(node, code, _FORMULAS[node.op], *_operands(node, code))


@emits("Abs", pointwise=True)
def absolute(node: Node, code: Emitter) -> Term:
    (x,) = _operands(node, code)
    is_float = x.dtype in dtypes.FLOATS
    formula = f"fabs{_suffix(x.dtype)}({{0}})" if is_float else "{0} < 0 ? -{0} : {0}"
    return _applied(node, code, formula, x)


@emits(*_FOLDS, pointwise=True)
def fold(node: Node, code: Emitter) -> Operand:
    operands = _operands(node, code)
    result = reduce(lambda a, b: _applied(node, code, _FOLDS[node.op], a, b), operands)
    return _applied(node, code, f"{{0}} / {len(operands)}", result) if node.op == "Mean" else result


@emits("Clip", pointwise=True)
def clip(node: Node, code: Emitter) -> Operand:
    result = code.operand(node.inputs[0])
    for index, formula in ((1, "{0} < {1} ? {1} : {0}"), (2, "{0} > {1} ? {1} : {0}")):
        if bound := code.optional(node, index):
            code.require_same(bound.size, 1, "a bound has {} elements instead of {}.")
            result = _applied(node, code, formula, result, bound.permuted(()))
        elif result.dtype in dtypes.FLOATS:  # The default bounds are finite.
            limits = np.finfo(dtypes.to_numpy(result.dtype))
            limit = c_number(float(limits.min if index == 1 else limits.max), result.dtype)
            result = _applied(node, code, formula.replace("{1}", limit), result)
    return result


def _divisor(code: Emitter, operand: Operand, result: Shape) -> View:
    divisor = stored(code, operand)
    if not (divisor.is_constant and divisor.array().all()):
        dense = code.dense(divisor, divisor.order)
        code.serial(
            """
            for (int64_t i = 0; i < count && needed; i++) {
                if (!divisor[i]) ow_fail(run, "%s: an integer is divided by 0.", place);
            }
            """,
            divisor=dense,
            count=dense.size,
            needed=volume(result),
        )
    return divisor


@emits("Div", "Mod", pointwise=True)
def divide(node: Node, code: Emitter) -> Term:
    dividend, divisor = _operands(node, code)
    formula = "{0} / {1}" if node.op == "Div" else "{0} % {1}"
    if dividend.dtype in dtypes.FLOATS:
        formula = formula if node.op == "Div" else f"fmod{_suffix(dividend.dtype)}({{0}}, {{1}})"
    else:
        divisor = _divisor(code, divisor, code.shape(node.output))
        if dividend.dtype in dtypes.SIGNED:  # The least integer, divided by -1, would trap.
            formula = f"{{1}} == -1 ? {'-{0}' if node.op == 'Div' else 0} : {formula}"
    result = _applied(node, code, formula, dividend, divisor)
    if node.op == "Div" or node.attributes.get("fmod"):
        return result
    floored = "{0} != 0 && ({0} < 0) != ({1} < 0) ? {0} + {1} : {0}"
    return _applied(node, code, floored, result, divisor)


@emits("Pow", pointwise=True)
def power(node: Node, code: Emitter) -> Term:
    base, exponent = _operands(node, code)
    if base.dtype not in dtypes.FLOATS:
        formula = _converted("pow({0}, {1})", base.dtype)
        if exponent.dtype not in dtypes.FLOATS:
            formula = "ow_integer_power({0}, {1})"
        return _applied(node, code, formula, base, exponent)
    formula = (
        f"pow{_suffix(base.dtype if exponent.dtype == base.dtype else dtypes.DOUBLE)}({{0}}, {{1}})"
    )
    if isinstance(exponent, View) and exponent.is_constant and exponent.size == 1:
        formula = _POWERS.get(exponent.array().item(), formula)
    return _applied(node, code, formula, base, exponent)


@emits("BitShift", pointwise=True)
def shift(node: Node, code: Emitter) -> Term:
    x, distance = _operands(node, code)
    sign = "<<" if node.attributes["direction"] == "LEFT" else ">>"
    formula = f"{{1}} < {dtypes.bits(x.dtype)} ? (uint64_t){{0}} {sign} {{1}} : 0"
    return _applied(node, code, formula, x, distance)


@emits("IsInf", pointwise=True)
def is_infinite(node: Node, code: Emitter) -> Term:
    sides = {"detect_positive": "({0} == INFINITY)", "detect_negative": "({0} == -INFINITY)"}
    tests = [test for name, test in sides.items() if node.attributes.get(name, 1)]
    return _applied(node, code, " | ".join(tests) or "0", *_operands(node, code))


@emits("Shrink", pointwise=True)
def shrink(node: Node, code: Emitter) -> Term:
    (x,) = _operands(node, code)
    limit = c_number(node.attributes.get("lambd", 0.5), dtypes.FLOAT)
    bias = c_number(node.attributes.get("bias", 0.0), dtypes.FLOAT)
    formula = f"{{0}} < -{limit} ? {{0}} + {bias} : {{0}} > {limit} ? {{0}} - {bias} : 0"
    return _applied(node, code, _converted(formula, x.dtype), x)


def _converted(real: str, dtype: int) -> str:
    """A floating-point C expression as another type."""
    if dtype in dtypes.FLOATS:
        return real
    wide = {dtypes.UINT64: "uint64", dtypes.INT64: "int64", dtypes.UINT32: "int64"}
    return f"({c_type(dtype)})ow_to_{wide.get(dtype, 'int32')}({real})"


def cast_to(code: Emitter, x: Operand, dtype: int) -> Operand:
    if x.dtype == dtype:
        return x
    if isinstance(x, View) and (x.dtype, dtype) == (dtypes.FLOAT16, dtypes.FLOAT) and x.is_constant:
        return replace(x, dtype=dtype)
    formula = _converted("{0}", dtype) if x.dtype in dtypes.FLOATS else "{0}"
    special = {dtypes.BOOL: "{0} != 0", dtypes.FLOAT16: "ow_from_half(ow_to_half({0}))"}
    return Term(code, dtype, x.dims, special.get(dtype, formula), x)


@emits("Cast", pointwise=True)
def cast(node: Node, code: Emitter) -> Operand:
    return cast_to(code, code.operand(node.inputs[0]), node.output.dtype)


def broadcast_shape(*shapes: Sequence[Dim]) -> Shape:
    """Given that the shapes broadcast, which whoever stretches them checks."""
    rank = max(map(len, shapes))
    padded = [(*[1] * (rank - len(shape)), *shape) for shape in shapes]
    return tuple(reduce(broadcast, sizes) for sizes in zip(*padded))

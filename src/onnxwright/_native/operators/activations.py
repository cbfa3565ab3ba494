"""Functions of one floating-point operand."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxwright._ir import Node, dtypes
from onnxwright._native.codegen.c_types import c_number, c_type
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.terms import Term

_IN_LIBM = "Acos Asin Asinh Atan Atanh Ceil Cosh Floor Sinh Sqrt Tan".split()
_VECTORIZED = "Cos Erf Exp Log Sigmoid Sin Softplus Tanh".split()
_UNIT = "OW_CLAMP({}, (T)0, (T)1)"

# `T` is the element type, `F(name)` a function of libm for it, and `V(name)` our vectorized one.
_FORMULAS: dict[str, tuple[str, dict[str, float]]] = {
    **{op: (f"F({op.lower()})(x)", {}) for op in _IN_LIBM},
    **{op: (f"V({op.lower()})(x)", {}) for op in _VECTORIZED},
    "Acosh": ("x >= 1 ? F(acosh)(x) : NAN", {}),  # musl's is finite for some negative numbers.
    "Affine": ("alpha * x + beta", {"alpha": 0, "beta": 0}),
    "Celu": ("x > 0 ? x : alpha * F(expm1)(x / alpha)", {"alpha": 1}),
    "Elu": ("x > 0 ? x : alpha * V(expm1_negative)(x)", {"alpha": 1}),
    "Gelu": ("(T)0.5 * x * (1 + V(erf)(x * (T)M_SQRT1_2))", {}),
    "HardSigmoid": (_UNIT.format("alpha * x + beta"), {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("x * " + _UNIT.format("x * (T)(1.0 / 6) + (T)0.5"), {}),
    "LeakyRelu": ("x < 0 ? alpha * x : x", {"alpha": 0.01}),
    "Mish": ("x * V(tanh)(V(softplus)(x))", {}),
    "Reciprocal": ("1 / x", {}),
    "Relu": ("x < 0 ? 0 : x", {}),
    "Round": ("F(rint)(x)", {}),
    "ScaledTanh": ("alpha * V(tanh)(beta * x)", {"alpha": 0, "beta": 0}),
    "Selu": (
        "gamma * (x > 0 ? x : alpha * V(expm1_negative)(x))",
        {"alpha": 1.67326319217681884765625, "gamma": 1.05070102214813232421875},
    ),
    "Softsign": ("x / (1 + F(fabs)(x))", {}),
    "ThresholdedRelu": ("x > alpha ? x : 0", {"alpha": 1}),
}
_TANH_GELU = "x * V(sigmoid)(x * ((T)1.5957691216057308 + (T)0.07135481627260025 * x * x))"


def parameters_of(name: str) -> list[str]:
    return list(_FORMULAS[name][1])


def function_named(name: str) -> str:
    """Recurrent layers may spell an activation in any case."""
    return next(known for known in _FORMULAS if known.lower() == name.lower())


def formula_of(name: str, dtype: int, attributes: Mapping[str, Any]) -> str:
    """For a `Term`."""
    formula, defaults = _FORMULAS[name]
    if attributes.get("approximate") == "tanh":
        formula = _TANH_GELU
    numbers = {
        key: c_number(float(np.float32(attributes.get(key, usual))), dtype)
        for key, usual in defaults.items()
    }
    is_double = dtype == dtypes.DOUBLE
    formula = re.sub(r"F\((\w+)\)", r"\1" if is_double else r"\1f", formula)
    formula = re.sub(r"V\((\w+)\)", r"ow_double_\1" if is_double else r"ow_\1", formula)
    words = numbers | {"x": "{0}", "T": c_type(dtype)}
    return re.sub(r"\w+", lambda word: words.get(word[0], word[0]), formula)


@emits(*_FORMULAS.keys() - {"Affine", "ScaledTanh"}, pointwise=True)
def activation(node: Node, code: Emitter) -> Term:
    x = code.operand(node.inputs[0])
    return Term(code, x.dtype, x.dims, formula_of(node.op, x.dtype, node.attributes), x)

"""Elementary and special functions of each element."""

from __future__ import annotations

from functools import partial

from onnxwright._export.context import Context, aten
from onnxwright._ir import Value

_DIRECT = {
    "Abs": "abs absolute",
    "Neg": "neg negative",
    "Reciprocal": "reciprocal",
    "Sqrt": "sqrt",
    "Exp": "exp",
    "Log": "log",
    "Erf": "erf special_erf",
    "Sigmoid": "sigmoid special_expit",
    **{op: op.lower() for op in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{f"A{name}": f"a{name} arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}


def _direct(op: str, g: Context, x: Value) -> Value:
    return g.make(op, [g.tensor(x)], {}).output


for _op, _names in _DIRECT.items():
    aten(*_names.split(), f"prims::{_op.lower()}")(partial(_direct, _op))


@aten("rsqrt", "prims::rsqrt")
def reciprocal_root(g: Context, x: Value) -> Value:
    return g.Reciprocal(g.Sqrt(g.tensor(x)))

"""Exact integer expressions for tensor dimensions."""

from onnxwright._dims.bounds import at_least, differ, lower, nonzero, upper
from onnxwright._dims.choices import choose, if_positive, is_positive, is_zero
from onnxwright._dims.expression import (
    UNKNOWN,
    Dim,
    Expr,
    Symbol,
    as_symbol,
    evaluate,
    from_inputs,
    product,
    substitute,
    symbol,
    symbols,
)
from onnxwright._dims.knowledge import Condition, Knowledge
from onnxwright._dims.operations import (
    broadcast,
    ceil_divide,
    divide_exactly,
    maximum,
    minimum,
    one_implies_one,
    zero_implies_zero,
)

__all__ = [
    "UNKNOWN",
    "Condition",
    "Dim",
    "Expr",
    "Knowledge",
    "Symbol",
    "as_symbol",
    "at_least",
    "broadcast",
    "ceil_divide",
    "choose",
    "differ",
    "divide_exactly",
    "evaluate",
    "from_inputs",
    "if_positive",
    "is_positive",
    "is_zero",
    "lower",
    "maximum",
    "minimum",
    "nonzero",
    "one_implies_one",
    "product",
    "substitute",
    "symbol",
    "symbols",
    "upper",
    "zero_implies_zero",
]

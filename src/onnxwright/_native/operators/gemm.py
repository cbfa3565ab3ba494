"""Gemm."""

from __future__ import annotations

from onnxwright._ir import Node
from onnxwright._native.codegen.c_types import c_number, c_type
from onnxwright._native.codegen.deferred import Operand, stored
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.quantized import on_one_grid
from onnxwright._native.codegen.terms import Term
from onnxwright._native.operators.integer_products import dequantized_product
from onnxwright._native.operators.products import by_matrix, product_of, require_same_depth


@emits("Gemm")
def gemm(node: Node, code: Emitter) -> Operand:
    get, a, b = node.attributes.get, code.operand(node.inputs[0]), code.view(node.inputs[1])
    if get("transA"):
        grid = on_one_grid(a)
        a = stored(code, grid.integers if grid else a).permuted((1, 0))
        a = grid.of(code, a) if grid else a
    b = b.permuted((1, 0)) if get("transB") else b
    alpha, beta = get("alpha", 1.0), get("beta", 1.0)
    c = code.optional(node, 2) if beta else None
    if c and (alpha, beta, c.dims, c_type(a.dtype)) == (1, 1, b.dims[1:], "float"):
        require_same_depth(code, a.dims[-1], b)
        return dequantized_product(code, a, b, c) or by_matrix(code, stored(code, a), b, c)
    result = dequantized_product(code, a, b) or product_of(code, stored(code, a), b)
    if alpha != 1:
        result = Term(code, a.dtype, result.dims, f"{c_number(alpha, a.dtype)} * {{0}}", result)
    if c is None:
        return result
    return Term(code, a.dtype, result.dims, f"{{0}} + {c_number(beta, a.dtype)} * {{1}}", result, c)

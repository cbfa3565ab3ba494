"""Scaled dot-product attention."""

from __future__ import annotations

import math

from onnxwright._export.aten.spatial import positions, trailed
from onnxwright._export.context import Context, Operand, Symbolic, aten
from onnxwright._export.tensors import Untranslatable
from onnxwright._ir import Value, dtypes
from onnxwright._ops.parameters import constant_ints


def _is_one_operator(q: Value, k: Value, v: Value, mask: Value | None) -> bool:
    """Attention broadcasts less than PyTorch does."""
    shapes = queries, keys, values = [each.shape or () for each in (q, k, v)]
    if any(len(shape) != 4 or 0 in shape for shape in shapes):
        return False
    heads, shared = queries[1], keys[1]
    return (
        isinstance(heads, int)
        and isinstance(shared, int)
        and isinstance(queries[3], int)
        and heads % shared == 0
        and queries[0] == keys[0]
        and keys[:3] == values[:3]
        and (mask is None or (mask.shape or ())[-2:] == (queries[2], keys[2]))
    )


def _for_every_head(g: Context, shared: Value, q: Value) -> Value:
    heads = g.size(q, -3)
    group = g.tensor(heads // g.size(shared, -3), dtypes.INT64)
    return g.Gather(shared, g.Div(positions(g, heads), group), axis=-3)


def _before_repeats(x: Value) -> Value:
    """The heads of which `x` repeats each in turn, as transformers' `repeat_kv` does."""
    source = x
    for op in ("Reshape", "Expand", "Unsqueeze"):
        if not (node := source.produced_by(op)):
            return x
        source = node.inputs[0]
        if op == "Reshape":
            repeated = source.shape or ()
    shape, own = x.shape or (), source.shape or ()
    is_repeat = (
        node
        and (len(own), len(repeated)) == (4, 5)
        and constant_ints(node, "axes") in ((2,), (-3,))
        and (*repeated[:2], *repeated[3:]) == own
        and (own[0], own[1] * repeated[2], *own[2:]) == shape
    )
    return source if is_repeat else x


@aten("scaled_dot_product_attention")
def attention(
    g: Context,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Operand | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p:
        raise Untranslatable("It drops weights at random. Pass dropout_p=0 outside training.")
    # A mask of another float type is added in that type, where its lowest number is finite.
    is_plain = mask is None or mask.dtype in (dtypes.BOOL, g.dtype)
    # Attention scales the queries and the keys by the root, and takes 0 for no scale.
    has_root = scale is None or (isinstance(scale, int | float) and scale > 0)
    if is_plain and has_root and _is_one_operator(q, k, v, mask):
        factor = float(scale) if isinstance(scale, int | float) else None
        if _is_one_operator(q, *(shared := (_before_repeats(k), _before_repeats(v))), mask):
            k, v = shared
        return g.Attention(*g.promote(q, k, v), mask, is_causal=int(is_causal), scale=factor)
    dtype = dtypes.DOUBLE if g.dtype == dtypes.DOUBLE else dtypes.FLOAT
    q, k, v = (g.tensor(each, dtype) for each in (q, k, v))
    if enable_gqa:
        k, v = (_for_every_head(g, each, q) for each in (k, v))
    if scale is None:
        size = g.size(q, -1)
        is_symbolic = isinstance(size, Symbolic)
        root = g.Sqrt(g.tensor(size if is_symbolic or size else 1, dtype))
        scale = g.Reciprocal(root)
    order = [*range(g.rank(k) - 2), g.rank(k) - 1, g.rank(k) - 2]
    scores = g.MatMul(g.Mul(q, g.tensor(scale, dtype)), g.Transpose(k, perm=order))
    zero, never = g.tensor(0, dtype), g.tensor(-math.inf, dtype)
    bias = mask and (g.Where(mask, zero, never) if mask.dtype == dtypes.BOOL else mask)
    bias = bias and g.tensor(bias, dtype)
    if is_causal:
        rows, columns = (positions(g, g.size(each, -2)) for each in (q, k))
        bias = g.Where(g.Greater(columns, trailed(g, rows, 1)), never, bias or zero)
    y = g.MatMul(g.Softmax(g.Add(scores, bias) if bias else scores, axis=-1), v)
    if mask and bias:  # A query that may attend to nothing gives zeros, not NaN.
        best = g.ReduceMax(bias, axes=[-1]) if g.rank(bias) else bias
        y = g.Where(g.Equal(best, never), zero, y)
    return y

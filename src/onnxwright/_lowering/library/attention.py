"""Attention and rotary embeddings. Their rarer options are left to the function bodies."""

from __future__ import annotations

import math
from functools import reduce

from onnxwright._ir import Node, Value, dtypes
from onnxwright._lowering.goal import Goal, Lowerings
from onnxwright._lowering.limits import unrolled
from onnxwright._lowering.spelling import cast, extent, positions, rank_of, summable
from onnxwright._rewrite import Builder, Patch

lowering = LOWERINGS = Lowerings()


def _split_heads(op: Builder, x: Value, heads: int) -> Value:
    """From [batch, length, hidden] to [batch, length, heads, size]."""
    size = op.Div(op.Shape(x, start=2), heads)
    return op.Reshape(x, op.Concat([0, 0, heads], size, axis=0))


def _merge_heads(op: Builder, x: Value) -> Value:
    hidden = op.Mul(op.Shape(x, start=2, end=3), op.Shape(x, start=3))
    return op.Reshape(x, op.Concat([0, 0], hidden, axis=0))


def _static_size(x: Value, axis: int) -> int | None:
    size = x.shape[axis] if x.shape else None
    return size if isinstance(size, int) else None


def _with_heads(op: Builder, x: Value, *heads: int) -> Value:
    """`x` with these axes between its batch and its steps."""
    shape = op.Concat(op.Shape(x, end=1), list(heads), op.Shape(x, start=-2), axis=0)
    return op.Reshape(x, shape, allowzero=1)


def _broadcasts_groups(goal: Goal, mask: Value | None) -> bool:
    """An axis for the groups spares a copy of the cache, but some runtimes lack 5-D products."""
    for_all_heads = not mask or rank_of(mask) < 3 or _static_size(mask, -3) == 1
    return for_all_heads and (goal.target is None or goal.target.multiplies_any_rank)


def _for_all_keys(op: Builder, bias: Value, keys: Value) -> Value:
    """A mask that is shorter than the keys hides the rest."""
    if bias.shape and keys.shape and bias.shape[-1] == keys.shape[2]:
        return bias
    missing = op.Sub(op.Shape(keys, start=2, end=3), op.Shape(bias, start=-1))
    return op.Pad(bias, op.Concat([0], missing, axis=0), op.constant(-math.inf, bias.dtype), [-1])


@lowering("Attention")
def attention(node: Node, op: Builder, goal: Goal) -> Patch:
    get, mask, is_packed = node.attributes.get, node.input(3), rank_of(node.inputs[0]) == 3
    windowed = max(get("left_window_size", -1), get("right_window_size", -1)) >= 0
    if windowed or node.input(6) or any(value.readers for value in node.outputs[3:]):
        return None
    q, k, v = (
        op.Transpose(_split_heads(op, x, node.attributes[f"{name}_num_heads"]), perm=[0, 2, 1, 3])
        if is_packed
        else x
        for x, name in zip(node.inputs, ("q", "kv", "kv"))
    )
    if past := node.input(4):
        k, v = op.Concat(past, k, axis=2), op.Concat(node.inputs[5], v, axis=2)
    present = [k, v]
    heads, shared, size = _static_size(q, 1), _static_size(k, 1), _static_size(q, 3)
    if not (heads and shared and size):
        return None
    queries, is_grouped = q, shared not in (1, heads)
    if in_groups := is_grouped and _broadcasts_groups(goal, mask):
        q = _with_heads(op, q, shared, heads // shared)
        k, v = (op.Unsqueeze(x, axes=[2]) for x in (k, v))
        mask = op.Unsqueeze(mask, axes=[-3]) if mask and rank_of(mask) > 2 else mask
    elif is_grouped:
        k, v = (
            op.Gather(x, [h * shared // heads for h in unrolled(heads)], axis=1) for x in (k, v)
        )
    scaled = op.Mul(summable(op, q), op.constant(get("scale", size**-0.5), summable(op, q).dtype))
    order = [0, 1, 2, 4, 3] if in_groups else [0, 1, 3, 2]
    scores = op.MatMul(scaled, op.Transpose(summable(op, k), perm=order))
    zero, never = (op.constant(number, scores.dtype) for number in (0, -math.inf))
    if (softcap := get("softcap", 0)) > 0:
        cap = op.constant(softcap, scores.dtype)
        scores = op.Mul(op.Tanh(op.Div(scores, cap)), cap)
    biases = []
    if mask:
        is_boolean = mask.dtype == dtypes.BOOL
        given = op.Where(mask, zero, never) if is_boolean else cast(op, mask, zero.dtype)
        biases.append(_for_all_keys(op, given, present[0]))
    if get("is_causal"):
        rows = positions(op, queries, 2, 1)
        rows = op.Add(rows, extent(op, past, 2)) if past else rows
        biases.append(op.Where(op.Greater(positions(op, present[0], 2), rows), never, zero))
    bias = reduce(op.Add, biases) if biases else None
    scores = op.Add(scores, bias) if bias else scores
    if get("softmax_precision") == dtypes.DOUBLE:
        scores = cast(op, scores, dtypes.DOUBLE)
    weights = cast(op, op.Softmax(scores, axis=-1), zero.dtype)
    y = cast(op, op.MatMul(cast(op, weights, v.dtype), v), q.dtype)
    if mask and bias:  # A query that may attend to nothing gives zeros, not NaN.
        y = op.Where(op.Equal(op.ReduceMax(bias, axes=[-1]), never), op.constant(0, y.dtype), y)
    y = _with_heads(op, y, heads) if in_groups else y
    return [_merge_heads(op, op.Transpose(y, perm=[0, 2, 1, 3])) if is_packed else y, *present]


@lowering("RotaryEmbedding")
def rotary_embedding(node: Node, op: Builder, goal: Goal) -> Patch:
    x, get = node.inputs[0], node.attributes.get
    is_packed = rank_of(x) == 3
    x = _split_heads(op, x, node.attributes["num_heads"]) if is_packed else x
    if not (size := _static_size(x, 3)):
        return None
    rotated = get("rotary_embedding_dim") or size
    half, interleaved = rotated // 2, get("interleaved")
    first, second = (
        (slice(0, rotated, 2), slice(1, rotated, 2))
        if interleaved
        else (slice(0, half, 1), slice(half, rotated, 1))
    )
    real, imaginary = (op.Slice(x, [s.start], [s.stop], [3], [s.step]) for s in (first, second))
    cos, sin = (
        op.Unsqueeze(
            op.Slice(
                op.Gather(table, node.inputs[3]) if node.input(3) else table, [0], [half], [2]
            ),
            axes=[2 if is_packed else 1],
        )
        for table in node.inputs[1:3]
    )
    parts = [
        op.Sub(op.Mul(real, cos), op.Mul(imaginary, sin)),
        op.Add(op.Mul(real, sin), op.Mul(imaginary, cos)),
    ]
    if interleaved:
        pairs = op.Concat(*(op.Unsqueeze(part, axes=[4]) for part in parts), axis=4)
        parts = [op.Reshape(pairs, [0, 0, 0, rotated])]
    if rotated < size:
        parts.append(op.Slice(x, [rotated], [size], [3]))
    y = op.Concat(*parts, axis=3)
    return _merge_heads(op, y) if is_packed else y

"""Causal Attention on a growing cache as onnxruntime's GroupQueryAttention."""

from __future__ import annotations

import numpy as np

from onnxwright._dims import Dim, at_least
from onnxwright._ir import Node, Shape, Value, dtypes
from onnxwright._lowering.goal import Goal, Lowerings
from onnxwright._rewrite import Builder, Patch
from onnxwright._rules.progression import Progression

lowering = LOWERINGS = Lowerings()

_DOMAIN, _FUSED = "com.microsoft", "GroupQueryAttention"
_HEAD_SIZE_STEP = 8
_PLAIN = {("is_causal", 0), ("softcap", 0), ("qk_matmul_output_mode", 0)}
_PLAIN |= {("left_window_size", -1), ("right_window_size", -1)}


def _hides_the_future(mask: Value, shape: Shape, past: Dim) -> bool:
    """Whether no query sees a key after its own, which comes `past` places later."""
    if node := mask.produced_by("And", "Expand"):
        return any(_hides_the_future(each, shape, past) for each in node.inputs)
    node = mask.produced_by("LessOrEqual", "GreaterOrEqual")
    found = [Progression.of(each) for each in node.inputs] if node else []
    sides = [widened for each in found if each and (widened := each.widened(shape))]
    if node is None or len(sides) < 2:
        return False
    keys, queries = sides if node.op == "LessOrEqual" else sides[::-1]
    one_query = shape[2] == 1
    return (
        keys.steps == (0, 0, 0, 1)
        and queries.steps == (0, 0, 0 if one_query else 1, 0)
        and at_least(past + keys.offset, queries.offset)
    )


def _appended(cache: Value, reader: Node) -> tuple[Value, ...] | None:
    """The past and the new part of a cache that nothing else computes with."""
    node = cache.produced_by("Concat")
    if node is None or len(node.inputs) != 2 or node.attributes["axis"] not in (2, -2):
        return None
    is_private = node.graph is reader.graph and {*cache.readers} <= {reader, reader.graph.result}
    return tuple(node.inputs) if is_private else None


def _packed(op: Builder, x: Value, width: int) -> Value:
    return op.Reshape(op.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, width])


@lowering("Attention")
def fuse_cached_attention(node: Node, op: Builder, goal: Goal) -> Patch:
    """Every row has the full length, and the mask, padding included, becomes the bias."""
    (q, k, v), mask = node.inputs[:3], node.input(3)
    if not (goal.target and goal.target.is_onnxruntime) or len(node.inputs) != 4:
        return None
    options = (item for item in node.attributes.items() if item[0] != "scale")
    if not _PLAIN.issuperset(options) or any(value.readers for value in node.outputs[1:]):
        return None
    keys, values = _appended(k, node), _appended(v, node)
    if not (keys and values and mask and q.shape and k.shape and q.rank == 4) or k is v:
        return None
    (batch, heads, steps, size), (_, shared, total, _) = q.shape, k.shape
    if not (isinstance(heads, int) and isinstance(shared, int) and isinstance(size, int)):
        return None
    scores, new = (batch, 1, steps, total), (batch, shared, steps, size)
    if not (
        (q.dtype, v.dtype, mask.dtype) == (dtypes.FLOAT, dtypes.FLOAT, dtypes.BOOL)
        and size % _HEAD_SIZE_STEP == 0
        and (keys[1].shape, values[1].shape, v.shape, mask.shape) == (new, new, k.shape, scores)
        and _hides_the_future(mask, scores, total - steps)
    ):
        return None
    rows, count = op.Shape(mask, end=1), op.Cast(op.Shape(mask, start=2, end=3), to=dtypes.INT32)
    length = op.Cast(op.Gather(op.Shape(mask), 3), to=dtypes.INT32)
    zero, lowest = np.float32(0), np.finfo(np.float32).min
    inputs = {
        0: _packed(op, q, heads * size),
        1: _packed(op, keys[1], shared * size),
        2: _packed(op, values[1], shared * size),
        3: keys[0],
        4: values[0],
        5: op.Expand(op.Sub(length, np.int32(1)), rows),
        6: length,
        10: (bias := op.Where(mask, zero, lowest)),
        16: op.Expand(count, rows),  # Without it, a batch takes only one token after a past.
    }
    attributes = {"num_heads": heads, "kv_num_heads": shared, "scale": node.attributes.get("scale")}
    fused = op.make(_FUSED, map(inputs.get, range(17)), attributes, 3, domain=_DOMAIN)
    if goal.objections(fused):
        return None
    fused.name = node.name
    op.graph.opsets.setdefault(_DOMAIN, 1)
    is_blind = op.Equal(op.ReduceMax(op.Squeeze(bias, axes=[1]), axes=[2]), lowest)
    y = op.Reshape(op.Where(is_blind, zero, fused.outputs[0]), [0, 0, heads, size])
    return {
        node.output: op.Transpose(y, perm=[0, 2, 1, 3]),
        k: fused.outputs[1],
        v: fused.outputs[2],
    }

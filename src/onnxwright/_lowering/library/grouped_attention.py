"""onnxruntime's GroupQueryAttention, in whose cache each sample has a length of its own."""

from __future__ import annotations

import numpy as np

from onnxwright._ir import Node, dtypes
from onnxwright._lowering.goal import Goal, Lowerings, Unlowerable
from onnxwright._lowering.library.formulas import Term, optional
from onnxwright._rewrite import Builder, Patch

lowering = LOWERINGS = Lowerings()

_INT = dtypes.INT64
_UNDERSTOOD = frozenset(
    """
    causal do_rotary kv_num_heads local_window_size num_heads qk_output rotary_interleaved scale
    smooth_softmax softcap k_norm_epsilon q_norm_epsilon qk_norm_epsilon
    """.split()
)
_FIRST_UNCOVERED_INPUT, _QUERY_LENGTHS = 12, 16


def _require_covered(node: Node) -> None:
    for name, content in node.attributes.items():
        if name not in _UNDERSTOOD and content not in (0, "NONE"):
            raise Unlowerable(f"No lowering covers its attribute {name}.")
    if any(map(node.input, {*range(_FIRST_UNCOVERED_INPUT, len(node.inputs))} - {_QUERY_LENGTHS})):
        raise Unlowerable("It has a quantized cache, or norms of its own.")
    if any(value.readers for value in node.outputs[3:]):
        raise Unlowerable("Its scores are used.")
    if not (node.input(5) and node.input(6)):
        raise Unlowerable("Its lengths are missing.")


def _in_heads(node: Node, op: Builder) -> list[Term]:
    """The queries, keys and values, each as [batch, heads, steps, size]."""
    heads, shared = node.attributes["num_heads"], node.attributes["kv_num_heads"]
    x, is_packed = Term(op, node.inputs[0]), node.input(1) is None
    if (width := x.size(2).known) is None:
        raise Unlowerable("The size of its heads is not known.")
    size = width // (heads + 2 * shared if is_packed else heads)
    ends = [count * size for count in (0, heads, heads + shared, heads + 2 * shared)]
    parts = [
        x.cut(2, ends[i], ends[i + 1]) if is_packed else Term(op, node.inputs[i]) for i in range(3)
    ]
    return [
        part.reshaped(0, 0, count, size).moved(2, 1)
        for part, count in zip(parts, (heads, shared, shared))
    ]


def _rotated(node: Node, x: Term, places: Term) -> Term:
    cos, sin = (optional(node, x.op, index) for index in (7, 8))
    if not cos or not sin or not (half := cos.size(1).known):
        raise Unlowerable("The width of its rotary tables is not known.")
    interleaved = int(node.attributes.get("rotary_interleaved") == 1)
    return x.RotaryEmbedding(
        cos, sin, places, interleaved=interleaved, rotary_embedding_dim=2 * half
    )


def _appended(past: Term | None, new: Term, before: Term, length: Term) -> Term:
    """For each sample: `before` rows of the past, the new rows, and zeros up to `length`."""
    rows = (past.Concat(new, axis=2) if past else new).extended(2, 1)
    stored, steps, slots = rows.size(2), new.size(2), length.positions()
    offsets = (slots - before).at_most(steps) + (stored - steps - 1)
    sources = (slots < before).Where(slots, offsets).unsqueezed(1)
    batch, heads = new.sizes(0, 2)
    starts = ((batch * heads).positions() * stored).reshaped(-1, heads, 1)
    return rows.reshaped(-1, new.size(3)).Gather(starts + sources)


def _weights(node: Node, scores: Term, rows: Term, lengths: Term) -> Term:
    """`rows` are the queries' positions, and `lengths` count the keys of each sample."""
    get, op, keys = node.attributes.get, scores.op, scores.size(3)
    if (cap := get("softcap", 0.0)) > 0:
        scores = (scores / cap).Tanh() * cap
    if bias := optional(node, op, 10):
        bias = bias.to(scores.dtype).cut(3, 0, keys)
        scores += bias.extended(3, keys - bias.size(3))
    columns, rows, window = keys.positions(), rows.unsqueezed(1, 3), get("local_window_size", -1)
    is_visible = columns < lengths.trailed(2)
    if get("causal", 1):
        is_visible = is_visible.And(columns < rows + 1)
    if window >= 0:
        is_visible = is_visible.And(columns > rows - window)
    weights = _softmax(node, is_visible.choose(scores, float(np.finfo(np.float32).min)))
    # The window of a padded query may hold no key.
    return is_visible.choose(weights, 0) if window >= 0 else weights


def _softmax(node: Node, scores: Term) -> Term:
    sinks, keys = optional(node, scores.op, 11), scores.size(3)
    if not sinks and node.attributes.get("smooth_softmax") != 1:
        return scores.Softmax(axis=-1)
    # One more score takes part in the softmax, and weighs no value.
    scores = scores.extended(3, 1)
    if sinks:
        is_sink = (keys + 1).positions().equals(keys)
        scores = is_sink.choose(sinks.to(scores.dtype).reshaped(-1, 1, 1), scores)
    return scores.Softmax(axis=-1).cut(3, 0, keys)


@lowering("com.microsoft::GroupQueryAttention")
def attend_in_groups(node: Node, op: Builder, goal: Goal) -> Patch:
    _require_covered(node)
    get, (q, k, v) = node.attributes.get, _in_heads(node, op)
    dtype, steps, (batch, heads, _, size) = q.dtype, q.size(2), q.sizes()
    lengths = Term(op, node.inputs[5]).to(_INT).reshaped(-1, 1) + 1
    total = Term(op, node.inputs[6]).to(_INT).reshaped(-1).entry(0)
    # A first prompt may be padded on the right. Later steps end where their sample does.
    before = (lengths - steps).at_least(0) * (total > steps).to(_INT)
    if counts := optional(node, op, _QUERY_LENGTHS):
        if get("do_rotary") == 1 and node.input(9):
            raise Unlowerable("It has positions beside the lengths of its queries.")
        before = lengths - counts.to(_INT).reshaped(-1, 1)
    rows = before + steps.positions()
    if get("do_rotary") == 1:
        places = rows
        if given := optional(node, op, 9):  # A first prompt counts up from the first entry.
            places = (total > steps).choose(given, given.reshaped(-1).entry(0) + rows)
        q, k = _rotated(node, q, places), _rotated(node, k, places.cut(1, 0, k.size(2)))
    # Without new keys, it reads the cache that another layer has filled.
    kept = before + (steps - k.size(2))
    past_keys, past_values = (optional(node, op, index) for index in (3, 4))
    length = total.at_least(past_keys.size(2)) if past_keys else total
    keys, values = (
        _appended(past_keys, k, kept, length),
        _appended(past_values, v, kept, length),
    )

    # The heads of a group are stacked along the steps, so that no key is repeated.
    q, k, v = (x.to(x.real_dtype) for x in (q, keys, values))
    stacked = steps * (heads / k.size(1))
    scale = get("scale") or (size.known or 1) ** -0.5
    scores = q.reshaped(batch, k.size(1), stacked, size).MatMul(k.moved(2, 3)) * scale
    weights = _weights(node, scores.reshaped(batch, heads, steps, length), rows, lengths)
    y = weights.reshaped(batch, k.size(1), stacked, length).MatMul(v)
    y = y.reshaped(batch, heads, steps, size).moved(1, 2).reshaped(0, 0, heads * size)
    return [y.to(dtype).value, keys.value, values.value, None]

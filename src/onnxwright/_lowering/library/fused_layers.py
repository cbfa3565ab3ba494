"""The layers that onnxruntime's optimizers fuse, taken apart again."""

from __future__ import annotations

import numpy as np

from onnxwright._ir import Node, Value, dtypes
from onnxwright._lowering.goal import Goal, Lowerings, Unlowerable
from onnxwright._lowering.spelling import cast, positions, rank_of
from onnxwright._rewrite import Builder, Patch

lowering = LOWERINGS = Lowerings()

_ACTIVATIONS = {
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
}
"""With the names of their parameters."""


def _plus(op: Builder, x: Value, *others: Value | None) -> Value:
    for other in others:
        x = op.Add(x, other) if other else x
    return x


@lowering("com.microsoft::Gelu", "com.microsoft::BiasGelu", "com.microsoft::FastGelu")
def gelu_after_bias(node: Node, op: Builder, goal: Goal) -> Patch:
    x = _plus(op, node.inputs[0], node.input(1))
    return op.Gelu(x, approximate="tanh" if node.op == "FastGelu" else None)


@lowering("com.microsoft::QuickGelu")
def gate_by_sigmoid(node: Node, op: Builder, goal: Goal) -> Patch:
    x = node.inputs[0]
    alpha = op.constant(node.attributes.get("alpha", 1.702), x.dtype)
    return op.Mul(x, op.Sigmoid(op.Mul(x, alpha)))


def _normalized(node: Node, op: Builder, x: Value, scale: Value, bias: Value | None) -> Value:
    epsilon = node.attributes.get("epsilon", 1e-12)
    if "Simplified" in node.op:
        return op.RMSNormalization(x, scale, epsilon=epsilon)
    return op.LayerNormalization(x, scale, bias, epsilon=epsilon)


@lowering(
    "com.microsoft::SkipLayerNormalization", "com.microsoft::SkipSimplifiedLayerNormalization"
)
def normalize_sum(node: Node, op: Builder, goal: Goal) -> Patch:
    if any(value.readers for value in node.outputs[1:3]):
        raise Unlowerable("Its mean or deviation is used.")
    shift, bias = (None, node.input(3)) if "Simplified" in node.op else map(node.input, (3, 4))
    total = _plus(op, node.inputs[0], bias, node.inputs[1])
    return [_normalized(node, op, total, node.inputs[2], shift), None, None, total]


@lowering("com.microsoft::EmbedLayerNormalization")
def normalize_embeddings(node: Node, op: Builder, goal: Goal) -> Patch:
    ids, segments, words, places, kinds, scale, shift = node.inputs[:7]
    total = _plus(
        op,
        op.Gather(words, ids),
        op.Gather(places, node.input(8) or positions(op, ids, 1)),
        op.Gather(kinds, segments) if node.input(1) and node.input(4) else None,
    )
    mask = node.input(7) or op.Mul(ids, np.int32(0))
    is_token = cast(op, op.Equal(mask, np.int32(1)), dtypes.INT32)
    lengths = op.ReduceSum(is_token, axes=[1], keepdims=0)
    return [_normalized(node, op, total, scale, shift), lengths, total]


@lowering("com.microsoft::FusedMatMul", "com.microsoft::TransposeMatMul")
def transpose_and_scale(node: Node, op: Builder, goal: Goal) -> Patch:
    get, factors = node.attributes.get, []
    for x, side in zip(node.inputs, "AB"):
        order = list(range(rank_of(x)))
        if get(f"transBatch{side}") and len(order) > 2:
            order = [*order[1:-1], 0, order[-1]]
        if get(f"trans{side}"):
            order[-2:] = order[-2:][::-1]
        factors.append(x if order == sorted(order) else op.Transpose(x, perm=order))
    y = op.MatMul(*factors)
    return y if get("alpha", 1) == 1 else op.Mul(y, op.constant(get("alpha"), y.dtype))


@lowering("com.microsoft::FusedConv", "com.microsoft::FusedGemm")
def activate_separately(node: Node, op: Builder, goal: Goal) -> Patch:
    get = node.attributes.get
    own = {name: get(name) for name in node.attributes if not name.startswith("activation")}
    y = op.make(node.op.removeprefix("Fused"), node.inputs[:3], own).output
    y, kind, given = _plus(op, y, node.input(3)), get("activation"), get("activation_params")
    if kind == "Clip" and given and len(given) == 2:
        return op.Clip(y, *(op.constant(bound, y.dtype) for bound in given))
    if kind and kind not in _ACTIVATIONS:
        raise Unlowerable(f"Its activation {kind!r} is not known.")
    given = given or (get("activation_alpha"), get("activation_beta"))
    return op.make(kind, [y], dict(zip(_ACTIVATIONS[kind], given))).output if kind else y

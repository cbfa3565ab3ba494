"""Operators that are spelled out, for opset 11 or for a target that lacks them."""

import numpy as np
import pytest
from lowered_models import assert_same, compare, converted, without
from models import feeds, graph, operators, run

import onnxwright

X = "(float[N, 4, W] x)"
QKV = "(float[N, 4, L, 8] q, float[N, 2, S, 8] k, float[N, 2, S, 6] v"
ROPE = {"c": (8, 2), "s": (8, 2)}
NEWER = [
    (
        "(float[N, W, 3] x) => (y, m, d) { y, m, d = LayerNormalization <axis = 2> (x, s, b) }",
        {"s": (3,), "b": (3,)},
    ),
    ("(float[N, 4, 3] x) => (y) { y = RMSNormalization <axis = 1> (x, s) }", {"s": (4, 3)}),
    (f"{X} => (y) {{ y = GroupNormalization <num_groups = 2> (x, s, b) }}", {"s": (4,), "b": (4,)}),
    (
        f"{X} => (y, p, q) {{ y, p, q = BatchNormalization <training_mode = 1> (x, s, b, m, v) }}",
        dict.fromkeys("sbmv", (4,)),
    ),
    *(
        (f"{X} => (y) {{ y = {call} (x) }}", {})
        for call in (
            "Gelu",
            'Gelu <approximate = "tanh">',
            "Mish",
            "HardSwish",
            "Swish <alpha = 0.5>",
            "Celu <alpha = 2.0>",
            "Trilu",
            "Shape <start = -2>",
            "Shape <end = -1>",
            "ReduceL1 <noop_with_empty_axes = 1>",
            "ReduceSumSquare <noop_with_empty_axes = 1>",
        )
    ),
    ("(int64[N, W] x, int64 k) => (y) { y = Trilu <upper = 0> (x, k) }", {}),
    ("(int32[N, W] x) => (y) { y = ArgMax <axis = -1, select_last_index = 1> (x) }", {}),
    (
        "(bool[N, W] x) => (y, z) { y = ReduceMax (x, a) z = ReduceMin <keepdims = 0> (x, a) }",
        {"a": [1]},
    ),
    (
        "(int32[N] a, int32[N] b, float[N] c) => (y, z)"
        " { y = GreaterOrEqual (a, b) f = CastLike (a, c) z = LessOrEqual (f, c) }",
        {},
    ),
    ("(float[N, 4, W] x, int64[N, 2, 1] i) => (y) { y = GatherND <batch_dims = 1> (x, i) }", {}),
    (
        "(float[N, 4] x, int64[N] t) => (y)"
        " { y = SoftmaxCrossEntropyLoss <ignore_index = 7> (x, t, w) }",
        {"w": (4,)},
    ),
    (f"{QKV}) => (y) {{ y = Attention <is_causal = 1, softcap = 2.0> (q, k, v) }}", {}),
    (f"{QKV}, bool[L, S] m) => (y) {{ y = Attention (q, k, v, m) }}", {}),
    (
        "(float[N, 3, L, 6] x, int64[N, L] p) => (y)"
        " { y = RotaryEmbedding <rotary_embedding_dim = 4> (x, c, s, p) }",
        ROPE,
    ),
    (
        "(float[N, L, 8] x, int64[N, L] p) => (y)"
        " { y = RotaryEmbedding <interleaved = 1, num_heads = 2> (x, c, s, p) }",
        ROPE,
    ),
    (f"{X} => (y) {{ o = Optional (x) y = OptionalGetElement (o) }}", {}),
]


@pytest.mark.parametrize("text, weights", NEWER, ids=[case[0] for case in NEWER])
def test_newer_operators_in_opset_11(text, weights):
    model = graph(text, 24, 12, **weights)
    compare(model, converted(model, 11))


def test_a_mask_that_is_shorter_than_the_keys_hides_the_rest():
    model = graph(f"{QKV}, bool[L, M] m) => (y) {{ y = Attention (q, k, v, m) }}", 24, 12)
    inputs = feeds(model, [5]) | {"m": np.ones((5, 3), bool)}
    seen = inputs | {name: inputs[name][:, :, :3].copy() for name in "kv"}
    assert_same(run(converted(model, 18), inputs), run(model, seen))


LACKING = [
    ("Hardmax", f"{X} => (y) {{ y = Hardmax <axis = 1> (x) }}", {}),
    ("Softplus", f"{X} => (y) {{ y = Softplus (x) }}", {}),
    ("Clip", f"{X} => (y) {{ y = Clip (x, a, b) }}", {"a": -1.0, "b": 2.0}),
    (
        "ReduceLogSumExp",
        f"{X} => (y) {{ t = Mul (x, k) y = ReduceLogSumExp <keepdims = 0> (t, a) }}",
        {"k": 100.0, "a": [1]},
    ),
    (
        "MeanVarianceNormalization",
        f"{X} => (y) {{ y = MeanVarianceNormalization <axes = [1, 2]> (x) }}",
        {},
    ),
    (
        "InstanceNormalization",
        f"{X} => (y) {{ y = InstanceNormalization (x, s, b) }}",
        {"s": (4,), "b": (4,)},
    ),
    (
        "Gemm",
        "(float[4, N] x) => (y) { y = Gemm <transA = 1, alpha = 2.0, beta = 0.5> (x, w, c) }",
        {"w": (4, 3), "c": (3,)},
    ),
    (
        "MatMulInteger",
        "(uint8[N, 2] x) => (y) { y = MatMulInteger (x, w, z) }",
        {"w": np.uint8([[255, 3], [7, 200]]), "z": np.uint8(128)},
    ),
    (
        "ConvInteger",
        "(uint8[N, 1, W] x) => (y) { y = ConvInteger <pads = [1, 1]> (x, w, z) }",
        {"w": np.uint8([[[255, 3, 9]]]), "z": np.uint8(128)},
    ),
    ("DynamicQuantizeLinear", f"{X} => (y, s, z) {{ y, s, z = DynamicQuantizeLinear (x) }}", {}),
    (
        "SequenceAt",
        f"{X} => (y) {{ n = Neg (x) s = SequenceConstruct (x, n, x) t = SequenceErase (s, i)"
        f" y = SequenceAt (t, i) }}",
        {"i": 0},
    ),
    (
        "ConcatFromSequence",
        f"{X} => (y)"
        f" {{ s = SplitToSequence <axis = 1> (x, i) y = ConcatFromSequence <axis = 0> (s) }}",
        {"i": 2},
    ),
]


@pytest.mark.parametrize("lacking, text, weights", LACKING, ids=[case[0] for case in LACKING])
def test_operators_that_a_target_lacks(lacking, text, weights):
    model = graph(text, **weights)
    compare(model, without(model, lacking))


@pytest.mark.parametrize(
    "equation, shapes",
    [
        ("bhid,bhjd->bhij", ["N,2,I,D", "N,2,J,D"]),
        ("abcd,cdef->feba", ["A,2,C,3", "C,3,E,2"]),
        ("...ij,...j", ["N,2,I,J", "2,J"]),
        ("ij,jk,kl->li", ["I,J", "J,K", "K,2"]),
        ("iij,k->ki", ["I,I,J", "K"]),
        ("i,i", ["I", "I"]),
        ("ij,jk", ["I,1", "J,K"]),
    ],
)
def test_einsum(equation, shapes):
    names = "abc"[: len(shapes)]
    inputs = ", ".join(f"float[{shape}] {name}" for shape, name in zip(shapes, names))
    model = graph(
        f'({inputs}) => (y) {{ y = Einsum <equation = "{equation}"> ({", ".join(names)}) }}'
    )
    result = converted(model, 11)
    for sizes in ([2, 3, 5], [1], [4, 1]):
        given = feeds(model, sizes)
        assert_same(run(result, given), [np.asarray(np.einsum(equation, *given.values()))])


def test_uneven_split_of_a_dynamic_axis():
    model = graph("(float[N, 2] x) => (a, b, c) { a, b, c = Split <num_outputs = 3> (x) }")
    compare(model, converted(model, 11), [[5], [6], [7]])


@pytest.mark.parametrize(
    "before, after", [((2, 6), (3, 2, 2)), ((3, 0), (0, 5, 0)), ((0, 2), (4, 3, 0))]
)
def test_reshape_keeps_zeros(before, after):
    model = graph("(float[A, B] x, int64[3] s) => (y) { y = Reshape <allowzero = 1> (x, s) }")
    (y,) = run(converted(model, 11), {"x": np.ones(before, np.float32), "s": np.array(after)})
    assert y.shape == after


@pytest.mark.parametrize("name, function", [("Expm1", np.expm1), ("Log1p", np.log1p)])
def test_precision_near_zero(name, function):
    x = np.float32([-0.9, -0.24, -1e-6, 0, 1e-20, 1e-3, 0.24, 0.26, 30, np.inf])
    model = graph(f"(float[N] x) => (y) {{ y = {name} (x) }}", 29)
    np.testing.assert_allclose(run(converted(model, 11), {"x": x})[0], function(x), rtol=2e-6)


@pytest.mark.parametrize("length", ["5", "W"])
def test_running_product(length):
    text = f"(float[N, {length}, 2] x) => (y) {{ y = CumProd <reverse = 1, exclusive = 1> (x, a) }}"
    model = graph(text, 26, 13, a=1)
    compare(model, converted(model, 11))


def test_batched_gemm():
    model = graph("(float[N, 4, M] a, float[4, 3] b) => (y) { y = Gemm <transA = 1> (a, b) }", 29)
    given = feeds(model, [2, 5])
    assert_same(run(converted(model, 11), given), [given["a"].swapaxes(1, 2) @ given["b"]])


def test_batch_first_recurrence():
    weights, call = {"w": (1, 9, 2), "r": (1, 9, 3)}, "y, h = GRU <hidden_size = 3, layout = {}>"
    first, usual = (
        graph(f"(float[A, B, 2] x) => (y, h) {{ {call.format(layout)} (x, w, r) }}", **weights)
        for layout in (1, 0)
    )
    x = feeds(first, [2, 5])["x"]
    y, h = run(usual, {"x": x.swapaxes(0, 1)})
    assert_same(run(converted(first, 11), {"x": x}), [y.transpose(2, 0, 1, 3), h.swapaxes(0, 1)])


def test_layer_normalization_can_be_fused_again():
    model = graph("(float[N, 4] x) => (y) { y = LayerNormalization (x, s, b) }", s=(4,), b=(4,))
    assert operators(converted(converted(model, 11), 17)) == ["LayerNormalization"]


@pytest.mark.parametrize(
    "lacking, text, reason",
    [
        (
            "ConvInteger",
            "(uint8[N, 64, W] x, uint8[1, 64, 5] w) => (y) { y = ConvInteger (x, w) }",
            "exact",
        ),
        ("CumProd", "(float[N, 2] x, int64 a) => (y) { y = CumProd (x, a) }", "not constant"),
        ("SequenceAt", "(seq(float[2]) s, int64 i) => (y) { y = SequenceAt (s, i) }", "run time"),
        ("BitCast", "(float[N] x) => (y) { y = BitCast <to = 6> (x) }", "bits"),
    ],
)
def test_refusals(lacking, text, reason):
    with pytest.raises(onnxwright.ModelError, match=reason):
        without(graph(text, 26, 13), lacking)

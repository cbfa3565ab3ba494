"""The operators of onnxruntime's own domain, against its kernels."""

import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from lowered_models import assert_same
from models import feeds, graph, operators, run

import onnxwright

RANDOM = np.random.default_rng(0)


def vendor(text, **weights):
    return graph(text.replace("MS.", "com.microsoft."), 21, 10, ["com.microsoft"], **weights)


def standard(model, opset=18):
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "standard.toml")
        target.write_text('format = 1\nopsets = [11, 29]\n[operators]\n"*" = true')
        result = onnxwright.optimize(model, target=target, opset=opset, verify=False).model
    assert not any(node.domain for node in result.graph.node)
    return result


def agrees(model, *input_sets, opset=18):
    result = standard(model, opset)
    for inputs in input_sets:
        assert_same(run(result, inputs), run(model, inputs))
    return result


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def integers(kind, low, high, *shape):
    return RANDOM.integers(low, high, shape).astype(kind)


def bnb4(quant_type, transposed):
    text = f"""(float[B, {21 if transposed else 5}] x) => (y) {{
        y = MS.MatMulBnb4 <K = 21, N = 5, block_size = 16, quant_type = {quant_type},
            transB = {transposed}> (x, w, m) }}"""
    return vendor(text, w=np.uint8(np.arange(53) * 37 % 256), m=(7,))


@pytest.mark.parametrize("quant_type", [0, 1])
def test_bnb4(quant_type):
    model = bnb4(quant_type, 1)
    agrees(model, feeds(model, [3]))


def test_bnb4_without_transposing():
    """The CPU kernel leaves part of this result unwritten, so it only supplies the weights."""
    (weights,), x = run(bnb4(1, 1), {"x": np.eye(21, dtype=np.float32)}), normal(3, 5)
    assert_same(run(standard(bnb4(1, 0)), {"x": x}), [x @ weights.T])


@pytest.mark.parametrize(
    "call, masks",
    [
        ("MultiHeadAttention <num_heads = 2> (x, x, x, , m)", []),
        ("Attention <num_heads = 2> (x, w, b, m)", [[2, 3, 1, 0]]),
    ],
)
def test_a_mask_of_lengths_has_starts_only_at_twice_the_batch(call, masks):
    model = vendor(f"(float[B, 3, 4] x, int32[M] m) => (y) {{ y = MS.{call} }}", w=(4, 12), b=(12,))
    masks = [[2, 3], [2, 3, 0, 3, 6, 0, 3, 6], *masks]
    agrees(model, *({"x": normal(2, 3, 4), "m": np.int32(mask)} for mask in masks))


@pytest.mark.parametrize("shape", ["B, 3, 16", "B, 2, 3, 8"])
@pytest.mark.parametrize("width, interleaved", [(2, 0), (2, 1), (4, 0), (4, 1)])
def test_partial_rotation(shape, width, interleaved):
    text = f"""(float[{shape}] x, int64[B, 3] p) => (y) {{
        y = MS.RotaryEmbedding <rotary_embedding_dim = 4, num_heads = 2,
            interleaved = {interleaved}> (x, p, c, s) }}"""
    model = vendor(text, c=(8, width), s=(8, width))
    agrees(model, feeds(model, [2]))


@pytest.mark.parametrize(
    "kind, bits, shape, axis, blocked, has_zeros",
    [
        (np.uint8, 4, (6, 24), 0, 1, True),
        (np.uint8, 4, (6, 24), 0, 1, False),
        (np.uint8, 2, (6, 2, 12), 0, 2, True),
        (np.uint8, 8, (6, 40), 0, 1, False),
        (ml_dtypes.int4, 4, (6, 40), 0, 1, True),
        (ml_dtypes.uint4, 4, (6, 33), 0, 1, False),
        (ml_dtypes.int4, 4, (20, 6), 1, 0, True),
        (ml_dtypes.uint4, 4, (20, 6), 0, 0, True),
        (ml_dtypes.int4, 4, (3, 20), 1, 1, False),
        (ml_dtypes.float8_e4m3fn, 4, (6, 40), 0, 1, False),
    ],
)
def test_gather_block_quantized(kind, bits, shape, axis, blocked, has_zeros):
    is_packed = kind is np.uint8
    low, high = (0, 256) if is_packed else (0, 16) if kind is ml_dtypes.uint4 else (-8, 8)
    each, blocks = 8 // bits if is_packed else 1, list(shape)
    blocks[blocked] = -(-shape[blocked] * each // 16)
    zeros = integers(kind, low, high, *blocks[:-1], -(-blocks[-1] // each))
    text = f"""(int64[B, S] i) => (y) {{
        y = MS.GatherBlockQuantized <bits = {bits}, block_size = 16, gather_axis = {axis},
            quantize_axis = {blocked}> (d, i, s{", z" * has_zeros}) }}"""
    model = vendor(text, d=integers(kind, low, high, *shape), s=tuple(blocks), z=zeros)
    size = shape[axis]
    agrees(model, {"i": np.array([[0, size - 1, -1], [-size, size, 2]])}, opset=13)


def test_gather_block_quantized_for_a_target_that_gathers_no_bytes():
    text = "(int64[B] i) => (y) { y = MS.GatherBlockQuantized <block_size = 16> (d, i, s) }"
    model = vendor(text, d=integers(np.uint8, 0, 256, 6000, 16), s=(6000, 2))
    result = onnxwright.optimize(model, target="tensorrt-10.15", verify=False).model
    inputs = feeds(model, [5])
    assert_same(run(result, inputs), run(model, inputs))


def grouped(attributes="", inputs="q, k, v, pk, pv, n, t", kind="float"):
    text = f"""({kind}[B, S, 64] q, {kind}[B, K, 32] k, {kind}[B, K, 32] v, {kind}[B, S, 128] qkv,
        {kind}[B, 2, P, 16] pk, {kind}[B, 2, P, 16] pv, int32[B] n, int32 t, int64[B, S] places,
        {kind}[1, 4, S, T] bias) => (y, keys, values) {{
        y, keys, values = MS.GroupQueryAttention <num_heads = 4, kv_num_heads = 2{attributes}>
            ({inputs}) }}"""
    weights = {"c": normal(16, 8), "s": normal(16, 8), "sink": normal(4)}
    dtype = np.float32 if kind == "float" else np.float16
    return vendor(text, **{name: array.astype(dtype) for name, array in weights.items()})


def decoding(model, steps, past, lengths):
    sizes = {"B": len(lengths), "S": steps, "K": steps, "P": past, "T": max(lengths)}
    given = {"n": np.int32(lengths) - 1, "t": np.array(max(lengths), np.int32)}
    return feeds(model, sizes) | given


STEPS = [
    (4, 0, [4, 4]),  # A prompt.
    (5, 0, [5, 2]),  # One that is padded.
    (1, 5, [6, 3]),  # A token for each sample.
    (3, 4, [7]),  # A later prompt.
    (1, 9, [4, 2]),  # A cache with room to spare.
    (3, 9, [3]),
]


@pytest.mark.parametrize(
    "attributes, inputs",
    [
        ("", "q, k, v, pk, pv, n, t"),
        (", do_rotary = 1, scale = 0.1", "qkv, , , pk, pv, n, t, c, s"),
        (", do_rotary = 1, rotary_interleaved = 1", "q, k, v, pk, pv, n, t, c, s, places"),
        (", local_window_size = 2", "q, k, v, pk, pv, n, t"),
        (", smooth_softmax = 1, softcap = 3.0", "q, k, v, pk, pv, n, t, , , , bias"),
        (", scale = 0.02", "q, k, v, pk, pv, n, t, , , , , sink"),
        (", local_window_size = 1", "q, k, v, pk, pv, n, t"),
        (", causal = 0", "q, k, v, pk, pv, n, t"),
    ],
)
def test_group_query_attention(attributes, inputs):
    model = grouped(attributes, inputs)
    agrees(model, *(decoding(model, *each) for each in STEPS))


@pytest.mark.parametrize("steps, lengths", [(1, [5, 3]), (5, [5, 5]), (2, [5])])
def test_group_query_attention_on_the_cache_of_another_layer(steps, lengths):
    model = grouped(", do_rotary = 1", "q, k, v, pk, pv, n, t, c, s")
    inputs = decoding(model, steps, 5, lengths)
    agrees(model, inputs | {name: inputs[name][:, :0] for name in "kv"})


def test_group_query_attention_without_a_cache_in_float16_and_an_old_opset():
    model = grouped(", do_rotary = 1", "q, k, v, , , n, t, c, s", "float16")
    inputs = decoding(model, 4, 0, [4, 4])
    for ours, theirs in zip(run(standard(model, 13), inputs), run(model, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.05)


@pytest.mark.parametrize(
    "attributes, inputs",
    [
        (", local_window_size = 2, sliding_window_cache = 1", "q, k, v, pk, pv, n, t"),
        (', k_quant_type = "PER_TENSOR"', "q, k, v, pk, pv, n, t"),
        (", do_rotary = 1", "q, k, v, pk, pv, n, t, c, s, n, , , , , , , n"),
    ],
)
def test_the_rest_of_group_query_attention_is_refused(attributes, inputs):
    with pytest.raises(onnxwright.ModelError, match="not-expressible"):
        standard(grouped(attributes, inputs))


def quantized_lstm(direction, attributes="", optional=", , , , ", kind=np.int8, channels=()):
    ways = 1 + (direction == "bidirectional")
    text = f"""(float[S, B, 5] x, float[{ways}, B, 4] h, float[{ways}, B, 4] c, int32[B] n)
        => (y, hidden, cell) {{
        y, hidden, cell = MS.DynamicQuantizeLSTM <hidden_size = 4, direction = "{direction}"
            {attributes}> (x, w, r, {optional}, ws, z, rs, z) }}"""
    low = -60 if kind is np.int8 else 0
    weights = {"w": integers(kind, low, 60, ways, 5, 16), "r": integers(kind, low, 60, ways, 4, 16)}
    weights |= {name: abs(normal(ways, *channels)) / 90 for name in ("ws", "rs")}
    zeros = np.full((ways, *channels), 0 if low else 30, kind)
    return vendor(text, **weights, z=zeros, b=normal(ways, 32), p=normal(ways, 12))


@pytest.mark.parametrize(
    "arguments",
    [
        ("forward",),
        ("reverse", ", clip = 0.5", "b, , h, c, p", np.uint8),
        ("bidirectional", ", input_forget = 1", "b, , h, c, ", np.int8, (16,)),
    ],
)
def test_quantized_lstm(arguments):
    model = quantized_lstm(*arguments)
    result = agrees(model, feeds(model, [6, 2]), feeds(model, [1]), opset=13)
    assert "MatMulInteger" in operators(result)


def test_a_quantized_lstm_with_sequence_lengths_is_refused():
    with pytest.raises(onnxwright.ModelError, match="lengths of their own"):
        standard(quantized_lstm("forward", optional="b, n, , , "))


def test_a_quantized_lstm_is_verified_on_a_batch_whatever_the_number_of_cores():
    model = quantized_lstm("forward")
    verification = onnxwright.verify(model, standard(model), inputs=feeds(model, [9, 5]))
    assert verification.status == "passed"

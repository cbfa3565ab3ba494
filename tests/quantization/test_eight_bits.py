"""Weights and activations in 8 bits, on small generated networks."""

import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from models import graph, operators
from onnx import numpy_helper

import onnxwright
from onnxwright._io import read
from onnxwright._quantization import balancing, quantizer
from onnxwright._quantization.rounding import compensated
from onnxwright._runners.kernels import _optimized_nodes as kernels_of


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def weight(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.prod(shape[1:]) ** 0.5)


def samples(*shape, count=24, seed=100):
    return [{"x": normal(*shape, seed=seed + n)} for n in range(count)]


def error(original, result, feeds):
    """On other inputs than the calibration's, with the runtime's real kernels."""
    outputs = []
    for model in (original, result):
        session = onnxruntime.InferenceSession(model.SerializeToString())
        outputs.append(np.concatenate([session.run(None, each)[0].ravel() for each in feeds]))
    return np.linalg.norm(outputs[1] - outputs[0]) / np.linalg.norm(outputs[0])


def schemes(result):
    return {layer.node: layer.scheme for layer in result.layers}


def integers(model):
    arrays = map(numpy_helper.to_array, model.graph.initializer)
    return [each.astype(int) for each in arrays if each.dtype == np.int8 and each.ndim > 1]


IMAGE = (1, 48, 10, 10)


def residual_network(spread=1.0, opset=17):
    """`spread` is the factor between its largest and its smallest channels."""
    scale = np.geomspace(1, spread, 48, dtype=np.float32)
    return graph(
        """(float[N, 48, H, W] x) => (float[N, 48, ?, ?] y) {
            [a] h = Conv <pads = [1, 1, 1, 1]> (x, wa, bias) r = Relu (h)
            p = MaxPool <kernel_shape = [2, 2]> (r)
            [b] g = Conv <pads = [1, 1, 1, 1]> (p, wb) s = Add (g, p) t = Relu (s)
            [c] y = Conv <pads = [1, 1, 1, 1]> (t, wc)
        }""",
        opset,
        wa=weight(48, 48, 3, 3) * scale[:, None, None, None],
        bias=normal(48) * scale / 4,
        wb=weight(48, 48, 3, 3, seed=1) * scale[:, None, None, None] / scale[:, None, None],
        wc=weight(48, 48, 3, 3, seed=2) / scale[:, None, None],
    )


def encoder():
    """One channel is loud and far from zero, as in a trained transformer."""
    loud = np.where(np.arange(64) == 5, 40, 1).astype(np.float32)
    return graph(
        """(int64[N, T] x) => (float[N, T, 64] y) {
            [table] e = Gather (words, x) n = LayerNormalization (e, gain, shift)
            [up] u = MatMul (n, wu) b = Add (u, bias) g = Relu (b)
            [down] d = MatMul (g, wd) y = Tanh (d)
        }""",
        words=normal(200, 64),
        gain=loud,
        shift=3 * (loud - 1),
        wu=weight(128, 64).T / loud[:, None],
        bias=normal(128) / 4,
        wd=weight(64, 128).T.copy() / 2,
    )


def tokens(count=24, seed=0):
    random = np.random.default_rng(seed)
    return [{"x": random.integers(0, 200, (1, 8 + n % 9))} for n in range(count)]


def test_convolutions_run_as_integer_kernels():
    model = residual_network(opset=11)
    result = onnxwright.quantize(model, calibration=samples(*IMAGE))
    onnx.checker.check_model(result.model, full_check=True)
    assert set(schemes(result).values()) == {"static"} and all(k.fused for k in result.layers)
    assert error(model, result.model, samples(2, 48, 7, 9, count=4, seed=0)) < 0.04
    assert result.bytes_after < 0.3 * result.bytes_before and "raised from 11" in result.notes[0]
    assert (result.calibration_samples, result.held_back_samples) == (21, 3)
    assert result.verification.status == "passed" and len(result.verification.runs) == 3
    assert sum(layer.share for layer in result.layers) == pytest.approx(1)
    assert result.verification.outputs[0].cosine > 0.999 and result.speedup > 0
    assert onnxwright.check(result.model).findings == []


def test_unequal_channels_are_equalized(monkeypatch):
    model, data, others = residual_network(300), samples(*IMAGE), samples(*IMAGE, count=4, seed=0)
    result = onnxwright.quantize(model, calibration=data, verify=False)
    assert error(model, result.model, others) < 0.04 and "Mul" not in operators(result.model)
    monkeypatch.setattr(balancing, "_STRENGTHS", ())
    monkeypatch.setattr(quantizer, "_HEADROOM", 100)
    assert (
        error(model, onnxwright.quantize(model, calibration=data, verify=False).model, others) > 0.1
    )


def test_a_transformer_is_dynamic_and_its_outliers_migrate():
    model = encoder()
    result = onnxwright.quantize(model, calibration=iter(tokens()))
    assert schemes(result) == {"table": "int8", "up": "dynamic", "down": "dynamic"}
    assert [layer.fused for layer in result.layers] == [None, True, True]
    assert error(model, result.model, tokens(8, seed=1)) < 0.04
    assert result.verification.outputs[0].top1 > 0.8


def test_the_same_input_gives_the_same_bytes():
    first, second = (onnxwright.quantize(encoder(), calibration=tokens()).model for _ in range(2))
    assert first.SerializeToString() == second.SerializeToString()


@pytest.mark.parametrize(
    ("cpu", "largest", "largest_pair"),
    [("portable", 63, 126), ("avx2", 127, 128), ("arm64", 127, 254)],
)
def test_weights_suit_the_processor(cpu, largest, largest_pair):
    result = onnxwright.quantize(residual_network(), calibration=samples(*IMAGE), cpu=cpu)
    weights = np.stack(integers(result.model))
    pairs = np.abs(weights[:, :, ::2] + weights[:, :, 1::2]).max()
    assert largest / 2 < np.abs(weights).max() <= largest
    assert largest_pair * 0.6 < pairs <= largest_pair and result.verification.max_error < 0.04
    warned = [each.code for each in onnxwright.check(result.model).findings]
    assert warned == ["quantized-saturation"] * (cpu == "arm64")


def test_layers_that_gain_nothing_compute_in_float():
    model = graph(
        """(float[N, 32, 12, 12] x) => (y) {
            [thin] h = Conv <group = 32> (x, w) a = HardSwish (h) [up] y = ConvTranspose (a, v)
        }""",
        w=weight(32, 1, 3, 3),
        v=weight(32, 8, 2, 2),
    )
    result = onnxwright.quantize(model, calibration=samples(1, 32, 12, 12))
    assert (result.layers[0].scheme, result.layers[0].reason) == ("int8", "no faster in integers")
    assert "QuantizeLinear" not in operators(result.model) and "no faster" in result.notes[-1]
    assert error(model, result.model, samples(1, 32, 12, 12, count=2, seed=0)) < 0.015


def cancelling():
    """The middle layer takes the small difference of two large channels."""
    twins = np.repeat(weight(24, 48, 3, 3), 2, 0) + weight(48, 48, 3, 3, seed=1) / 300
    signs = np.tile(np.float32([1, -1]), 24)[:, None, None]
    return graph(
        """(float[N, 48, 10, 10] x) => (y) {
            [a] h = Conv (x, wa) [b] g = Conv (h, wb) r = Relu (g) [c] s = Conv (r, wc)
            t = Relu (s) [d] y = Conv (t, wd)
        }""",
        wa=twins,
        wb=np.repeat(weight(48, 24, 3, 3), 2, 1) * signs * 300,
        wc=weight(48, 48, 3, 3, seed=3),
        wd=weight(48, 48, 3, 3, seed=4),
    )


def test_a_budget_keeps_the_layers_that_break_it_in_float():
    model = cancelling()
    result = onnxwright.quantize(model, calibration=samples(*IMAGE), max_error=0.05)
    found = schemes(result)
    assert found["a"] == "float" and found["d"] == "static"
    assert error(model, result.model, samples(*IMAGE, count=4, seed=0)) < 0.06


@pytest.mark.parametrize("steps", [1, 2], ids=["stored", "float"])
@pytest.mark.parametrize("activation", ["Relu", "Identity"])
def test_the_runtime_leaves_a_float_layer_between_integer_ones_alone(
    monkeypatch, steps, activation
):
    def relieve(plan):
        for _ in range(steps):
            plan.fall_back(1, "sensitive")

    monkeypatch.setattr(quantizer.Plan, "relieve_cheaply", relieve)
    text = "[a] h = Conv (x, a) [b] g = Conv (h, b) r = {} (g) [c] y = Conv (r, c)"
    weights = {name: weight(48, 48, 3, 3, seed=n) for n, name in enumerate("abc")}
    model = graph(f"(float[N, 48, 10, 10] x) => (y) {{ {text.format(activation)} }}", **weights)
    result = onnxwright.quantize(model, calibration=samples(*IMAGE, count=4), verify=False)
    kernels = [node.op_type for node in kernels_of(read(result.model))]
    assert kernels.count("QLinearConv") == 2


def test_a_budget_that_cannot_hold_writes_nothing(tmp_path):
    with pytest.raises(onnxwright.VerificationError, match=r"above the budget.*--max-error"):
        onnxwright.quantize(encoder(), tmp_path / "q.onnx", calibration=tokens(), max_error=1e-7)
    assert list(tmp_path.iterdir()) == []


def test_by_default_a_ruined_result_gives_way_to_a_cautious_one():
    """The samples that are held back are far outside what the others show."""
    data = samples(*IMAGE, count=8)
    data[1] = {"x": data[1]["x"] * 1000}
    model = graph("(float[N, 48, 10, 10] x) => (y) { y = Conv (x, w) }", w=weight(48, 48, 3, 3))
    result = onnxwright.quantize(model, calibration=data)
    assert schemes(result) == {"y": "int8"} and result.verification.max_error < 0.02


@pytest.mark.parametrize("target", ["tensorrt-8.6", "tensorrt-10.15", "openvino"])
@pytest.mark.parametrize("build", [residual_network, encoder])
def test_placement_follows_the_target(target, build):
    model, data = build(), tokens() if build is encoder else samples(*IMAGE)
    result = onnxwright.quantize(model, calibration=data, target=target)
    assert onnxwright.check(result.model, target=target).errors == []
    assert result.verification.max_error < 0.06 and "static" in schemes(result).values()
    if target.startswith("tensorrt"):
        stored = {t.name: numpy_helper.to_array(t) for t in result.model.graph.initializer}
        zeros = [stored[n.input[2]] for n in result.model.graph.node if "uantize" in n.op_type]
        assert all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
        assert operators(result.model)[-1] != "DequantizeLinear"


def test_shared_weights_recurrences_and_gemm():
    model = graph(
        """(float[T, 1, 32] x) => (y) {
            [gru] s = GRU <hidden_size = 32> (x, w, r) f = Reshape (s, rows)
            [one] g = Gemm <transB = 1> (f, v, c) t = Tanh (g) [two] y = Gemm <transB = 1> (t, v)
        }""",
        w=weight(96, 32)[None],
        r=weight(96, 32, seed=1)[None],
        rows=[-1, 32],
        v=weight(32, 32),
        c=normal(32),
    )
    result = onnxwright.quantize(model, calibration=samples(9, 1, 32))
    assert [k.scheme for k in result.layers] == ["int8", "int8", "dynamic", "dynamic"]
    assert error(model, result.model, samples(5, 1, 32, count=4, seed=0)) < 0.03


def test_compensation_lowers_the_error_of_correlated_inputs():
    inputs, weights = normal(2000, 8) @ normal(8, 64) + normal(2000, 64) / 10, normal(16, 64)
    moments = (inputs.T @ inputs / 2000)[None]
    rounded = compensated(weights[None], moments, lambda column, _: np.rint(column), 0.01)[0]
    plain, clever = (np.linalg.norm(inputs @ (w - weights).T) for w in (np.rint(weights), rounded))
    assert (rounded == np.rint(rounded)).all() and clever < plain / 2


def test_memory_does_not_grow_with_the_samples():
    model, peaks = (
        graph("(float[N, 2000, 32] x) => (y) { y = MatMul (x, w) }", w=weight(32, 32)),
        [],
    )
    for count in (140, 280):
        tracemalloc.start()
        data = ({"x": normal(1, 2000, 32, seed=n)} for n in range(count))
        onnxwright.quantize(model, calibration=data, verify=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "--weights int8"),
        ({"calibration": tokens(1)}, "at least 2 samples"),
        ({"calibration": [{"ids": np.zeros((1, 4), int)}]}, "no input 'ids'"),
        ({"calibration": [{"x": np.full((1, 4), 999)}] * 3}, "rejects"),
        ({"calibration": tokens(), "cpu": "pentium"}, "no --cpu 'pentium'"),
        ({"calibration": tokens(), "max_error": -1}, "above 0"),
        ({"calibration": tokens(), "opset": 12}, "needs opset 13"),
        ({"calibration": tokens(), "target": "opencv-4"}, "does not run quantized"),
        ({"weights": "int3"}, "int4 or int8"),
    ],
)
def test_bad_usage(options, said, tmp_path):
    with pytest.raises(onnxwright.UsageError, match=said):
        onnxwright.quantize(encoder(), tmp_path / "q.onnx", **options)
    assert list(tmp_path.iterdir()) == []


def test_a_model_without_weights_is_refused():
    with pytest.raises(onnxwright.ModelError, match="nothing to quantize"):
        onnxwright.quantize(graph("(float[N] x) => (y) { y = Neg (x) }"), calibration=samples(4))

"""Quantized layers run in integers, and every instruction set gives the same ones."""

import numpy as np
import pytest
from compiled_models import compiled, on_each_cpu, plan_of
from models import run
from onnx.reference import ReferenceEvaluator
from packed_cases import packed, random_feeds

RANDOM = np.random.default_rng(0)
SIZES = [{"N": 1, "L": 3}, {"N": 2, "L": 8}, {"N": 7, "L": 11}]


def bytes_of(dtype, *shape):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def powers_of_two(count):
    """With such scales, floats are exact too, and so onnxruntime is an exact reference."""
    return (2.0 ** RANDOM.integers(-8, -6, count)).astype(np.float32)


def through_bytes(source, result, scale="#0.03125", zero="middle"):
    return (
        f"q{result} = QuantizeLinear({source}, {scale}, {zero});"
        f" {result} = DequantizeLinear(q{result}, {scale}, {zero}); "
    )


def integer_model():
    cases = [
        "MatMulInteger(a, wide, middle)",
        "MatMulInteger(a, wide, middle, zeros)",
        "MatMulInteger(a, small, middle)",
        "MatMulInteger(a, given, middle, middle)",
        "MatMulInteger(signed, wide, low)",
        "ConvInteger<pads=[1, 0, 2, 1], strides=[1, 2]>(picture, filters, middle)",
        "ConvInteger<group=19, pads=[1, 1, 1, 1]>(picture, single, middle, low)",
    ]
    inputs = "uint8[N, L, 77] a, int8[L, 77] signed, uint8[77, L] given, uint8[N, 19, L, 9] picture"
    model, _ = packed(
        inputs,
        cases,
        21,
        wide=bytes_of(np.int8, 77, 83) | 96,
        small=bytes_of(np.int8, 77, 70) // 2,
        zeros=bytes_of(np.int8, 83),
        filters=bytes_of(np.int8, 21, 19, 3, 3),
        single=bytes_of(np.int8, 19, 1, 3, 3),
        middle=np.uint8(131),
        low=np.int8(-9),
    )
    return model


def exact_sums(model, feeds):
    """onnxruntime's sums of unsigned and signed bytes saturate on some processors."""
    return ReferenceEvaluator(model).run(None, feeds)


def test_integer_operators_are_exact_on_each_processor(tmp_path):
    model = integer_model()
    for cpu, session in on_each_cpu(model, tmp_path):
        for sizes in SIZES:
            shapes = {name: each.shape for name, each in random_feeds(model, **sizes).items()}
            feeds = {
                name: bytes_of(np.int8 if name == "signed" else np.uint8, *shape)
                for name, shape in shapes.items()
            }
            results = zip(session.run(list(feeds.values())), exact_sums(model, feeds), strict=True)
            for index, (got, wanted) in enumerate(results):
                np.testing.assert_array_equal(got, wanted, f"{cpu}, output {index}, {sizes}")


def window_sums(x, zero, filters, zeros=0):
    """With a padding of 1."""
    padded = np.pad(x.astype(np.float64) - zero, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    weights = filters.astype(np.float64) - np.reshape(zeros, (-1, 1, 1, 1))
    return np.einsum("nchwij,fcij->nfhw", windows, weights, optimize=True)


def product_functions(model):
    return [call.function for call in plan_of(model).calls if "product" in call.kernel]


@pytest.mark.parametrize(
    ("channels", "attributes"),
    [(920, ""), (28, ""), (34, ""), (32, "<strides=[1, 2]>"), (32, "<dilations=[2, 1]>")],
)
def test_winograds_form_is_only_for_windows_that_it_sums_exactly(channels, attributes):
    inputs, filters = f"uint8[N, {channels}, H, W] x", bytes_of(np.int8, 4, channels, 3, 3)
    model, _ = packed(inputs, [f"ConvInteger{attributes}(x, filters)"], 21, filters=filters)
    assert product_functions(model) == ["ow_product"]


def test_windows_of_3_by_3_are_exact_in_winograds_form(tmp_path):
    """The deepest sums that it takes are as large as can be."""
    few, many = bytes_of(np.int8, 5, 36, 3, 3), bytes_of(np.int8, 83, 36, 3, 3)
    lowest, full = np.full((2, 916, 3, 3), -128, np.int8), np.full((1, 916, 14, 14), 255, np.uint8)
    zeros, scales, conv = bytes_of(np.int8, 83), powers_of_two(83), "<pads=[1, 1, 1, 1]>"
    model, _ = packed(
        "uint8[N, 36, H, W] x, uint8[1, 916, 14, 14] deep",
        [
            f"ConvInteger{conv}(x, few, middle)",
            f"ConvInteger{conv}(x, many, middle, zeros)",
            "h = DequantizeLinear(x, #0.5, middle); w = DequantizeLinear<axis=0>(many, scales);"
            f" c = Conv{conv}(h, w); y = Relu(c)",
            f"ConvInteger{conv}(deep, lowest, none, highest)",
        ],
        21,
        few=few,
        many=many,
        zeros=zeros,
        scales=scales,
        middle=np.uint8(131),
        none=np.uint8(0),
        highest=np.int8(127),
        lowest=lowest,
    )
    assert product_functions(model) == ["ow_byte_winograd"] * 4
    deepest = window_sums(full, 0, lowest, 127)
    for cpu, session in on_each_cpu(model, tmp_path, threads=2):
        for batch, height, width in [(1, 3, 4), (2, 11, 13), (1, 2, 150), (3, 40, 7)]:
            x = bytes_of(np.uint8, batch, 36, height, width)
            scaled = window_sums(x, 131, many) * 0.5 * scales[:, None, None]
            wanted = [window_sums(x, 131, few), window_sums(x, 131, many, zeros)]
            wanted += [np.maximum(scaled, 0), deepest]
            for got, each in zip(session.run([x, full]), wanted, strict=True):
                np.testing.assert_array_equal(got, each, f"{cpu}, {x.shape}")


def residual_network():
    text = (
        through_bytes("x", "start") + "w = DequantizeLinear<axis=0>(filters, by_filter);"
        " c = Conv<pads=[1, 1, 1, 1]>(start, w, bias); r = Relu(c); "
        + through_bytes("r", "first", "#0.0625", "none")
        + "v = DequantizeLinear<axis=0>(single, by_filter);"
        " d = Conv<group=20, pads=[1, 1, 1, 1]>(first, v); "
        + through_bytes("d", "second", "#0.25")
        + "s = Add(first, second); "
        + through_bytes("s", "third", "#0.25", "low")
        + "p = MaxPool<kernel_shape=[2, 2], pads=[1, 1, 0, 0]>(third); "
        + through_bytes("p", "fourth", "#0.25", "low")
        + "u = DequantizeLinear<axis=0>(points, by_filter); y = Conv(fourth, u)"
    )
    model, _ = packed(
        "float[N, 5, L, 9] x",
        [text],
        21,
        filters=bytes_of(np.int8, 20, 5, 3, 3),
        single=bytes_of(np.int8, 20, 1, 3, 3),
        points=bytes_of(np.int8, 20, 20, 1, 1),
        by_filter=powers_of_two(20),
        bias=RANDOM.integers(-64, 64, 20).astype(np.float32) / 64,
        middle=np.uint8(128),
        none=np.uint8(0),
        low=np.int8(-9),
    )
    return model


def test_a_quantized_network_gives_onnxruntimes_numbers_on_each_processor(tmp_path):
    model = residual_network()
    for cpu, session in on_each_cpu(model, tmp_path):
        for sizes in SIZES:
            feeds = random_feeds(model, **sizes)
            (got,), (wanted,) = session.run([feeds["x"]]), run(model, feeds)
            assert np.unique(wanted).size > 100
            np.testing.assert_array_equal(got, wanted, f"{cpu}, {sizes}")


def test_activations_stay_in_8_bits_between_layers():
    calls = plan_of(residual_network()).calls
    layers = [call for call in calls if call.kernel not in ("loop", "copy")]
    assert [call.kernel for call in layers] == [
        "integer product",
        "byte_window",
        "byte_window",
        "integer product",
    ]
    assert "Relu" in [node.op for node in layers[0].epilogue]
    assert "Add" in [node.op for node in layers[1].epilogue]
    assert {call.weight_formats.get("weights") for call in layers[::3]} == {"int8"}


@pytest.mark.parametrize(
    ("activations", "weights"),
    [
        ("h = Identity(x); ", "DequantizeLinear<axis=1>(codes, by_column)"),
        (through_bytes("x", "h"), "DequantizeLinear<axis=0>(codes, by_row)"),
    ],
)
def test_a_product_whose_scales_do_not_factor_out_stays_in_floats(activations, weights, tmp_path):
    model, _ = packed(
        "float[N, 40] x",
        [f"{activations} w = {weights}; y = MatMul(h, w)"],
        21,
        codes=bytes_of(np.int8, 40, 48),
        by_column=powers_of_two(48),
        by_row=powers_of_two(40),
        middle=np.uint8(128),
    )
    assert "integer product" not in [call.kernel for call in plan_of(model).calls]
    feeds = random_feeds(model, N=5)
    (got,), (wanted,) = compiled(model, tmp_path).run([feeds["x"]]), run(model, feeds)
    np.testing.assert_allclose(got, wanted, 0, 1e-4)

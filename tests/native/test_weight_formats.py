"""Weights stay as small as they came, and are decoded as they are multiplied."""

import ml_dtypes
import numpy as np
import pytest
from compiled_models import compiled, on_each_cpu, plan_of
from models import graph, run
from onnx import helper

import onnxwright

RANDOM = np.random.default_rng(0)
DEPTH, COLUMNS = 160, 83
INT4 = helper.tensor_dtype_to_np_dtype(22)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def blocked_weights(bits, block=32, columns=COLUMNS, depth=DEPTH):
    blocks = -(-depth // block)
    return {
        "data": RANDOM.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8),
        "scales": floats(columns, blocks) / 2**bits,
        "points": RANDOM.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8),
    }


def n_bits(inputs, bits=4, level=0, block=32, columns=COLUMNS, depth=DEPTH):
    options = f"K={depth}, N={columns}, bits={bits}, block_size={block}, accuracy_level={level}"
    return f"com.microsoft.MatMulNBits<{options}>({inputs})"


def layers(cases, depth=DEPTH):
    """Each case is a body that defines `y@`, and its weights, whose names end in `@` too."""
    lines, weights = [], {}
    for index, (body, own) in enumerate(cases):
        lines.append(body.replace("@", str(index)))
        weights |= {f"{name}{index}": array for name, array in own.items()}
    outputs = ", ".join(f"y{index}" for index in range(len(cases)))
    text = f"(float[N, {depth}] x) => ({outputs}) {{ {' '.join(lines)} }}"
    return graph(text, 21, 10, ["com.microsoft"], **weights)


def in_blocks(dtype, top):
    codes = RANDOM.integers(-top, top, (2, DEPTH, COLUMNS)).astype(dtype)
    body = "d@ = DequantizeLinear<axis=0, block_size=32>(w@, s@, z@) y@ = MatMul(x, d@)"
    return body, {"w": codes[0], "s": floats(5, COLUMNS) / top, "z": codes[1, :5]}


def narrow(dtype):
    body = "f@ = Cast<to=1>(w@) y@ = MatMul(x, f@)"
    return body, {"w": floats(DEPTH, COLUMNS).astype(dtype)}


DECODED = {
    "float32": ("y@ = MatMul(x, w@)", {"w": floats(DEPTH, COLUMNS)}),
    "float16": narrow(np.float16),
    "bfloat16": narrow(ml_dtypes.bfloat16),
    "int8": in_blocks(np.int8, 128),
    "int4": in_blocks(INT4, 8),
    "int4 packed": ("y@ = " + n_bits("x, data@, scales@"), blocked_weights(4)),
    "int4 with zeros": ("y@ = " + n_bits("x, data@, scales@, points@"), blocked_weights(4)),
    "int8 packed": (
        "y@ = " + n_bits("x, data@, scales@, points@", 8, block=128),
        blocked_weights(8, 128),
    ),
}


def test_each_format_is_kept():
    calls = plan_of(layers(list(DECODED.values()))).calls
    kept = [call.weight_formats["weights"] for call in calls if call.kernel == "product"]
    assert kept == [name.split()[0] for name in DECODED]


def test_each_format_is_decoded_on_each_processor(tmp_path):
    model = layers(list(DECODED.values()))
    for cpu, session in on_each_cpu(model, tmp_path):
        for rows in (1, 2, 3, 13):
            x = floats(rows, DEPTH)
            for name, got, wanted in zip(DECODED, session.run([x]), run(model, {"x": x})):
                np.testing.assert_allclose(got, wanted, 0, 1e-4, err_msg=f"{name}, {cpu}, {rows}")


def rounded_in_blocks(x, block):
    blocks = np.pad(x, ((0, 0), (0, -x.shape[1] % block))).reshape(len(x), -1, block)
    peaks = np.abs(blocks).max(-1, keepdims=True)
    rounded = np.rint(blocks * (np.float32(127) / peaks)) * (peaks / 127)
    return rounded.reshape(len(x), -1)[:, : x.shape[1]]


def test_accuracy_level_4_multiplies_rounded_activations_in_integers(tmp_path):
    forms = [
        (4, 32, ""),
        (4, 16, ", points@"),
        (4, 64, ", points@"),
        (8, 32, ""),
        (8, 32, ", points@"),
    ]
    depth, weights = 600, [blocked_weights(bits, block, depth=600) for bits, block, _ in forms]
    rounding, plain = (
        layers(
            [
                ("y@ = " + n_bits(f"x, data@, scales@{more}", bits, level, block, depth=depth), own)
                for (bits, block, more), own in zip(forms, weights)
            ],
            depth,
        )
        for level in (4, 0)
    )
    assert [call.kernel for call in plan_of(rounding).calls].count("product in blocks") == 5
    for cpu, session in on_each_cpu(rounding, tmp_path):
        for rows in (1, 3, 4, 15):
            x = floats(rows, depth)
            for index, got in enumerate(session.run([x])):
                wanted = run(plain, {"x": rounded_in_blocks(x, forms[index][1])})[index]
                np.testing.assert_allclose(got, wanted, 0, 2e-4, err_msg=f"{cpu}, {forms[index]}")
        x[0, 5] = np.inf
        assert not np.isfinite(session.run([x])[0][0]).any()


def tied_floats():
    body = "e = Gather(table, ids) t = Transpose(table) y = MatMul(e, t)"
    return body, {"table": floats(4000, 128)}, 4000 * 128 * 4


def tied_blocks():
    weights = blocked_weights(4, columns=16000, depth=128)
    body = (
        "flat = Reshape(data, shape)"
        " e = com.microsoft.GatherBlockQuantized<bits=4, block_size=32>(flat, ids, scales)"
        f" y = {n_bits('e, data, scales', columns=16000, depth=128)}"
    )
    return body, weights | {"shape": [16000, 64]}, 16000 * (64 + 16)


@pytest.mark.parametrize("tied", [tied_floats, tied_blocks])
def test_a_table_that_a_gather_and_a_product_share_is_stored_once(tied, tmp_path):
    body, weights, size = tied()
    model = graph(f"(int64[N, 3] ids) => (e, y) {{ {body} }}", 21, 10, ["com.microsoft"], **weights)
    result = onnxwright.compile(model, tmp_path / "tied.so")
    assert result.verification.status == "passed"
    assert size < result.bytes_after < 1.25 * size


def convolution(channels, side):
    text = (
        f"(float[1, {channels}, {side}, {side}] x) => (y) {{ y = Conv<pads=[1, 1, 1, 1]>(x, w) }}"
    )
    return graph(text, w=floats(channels, channels, 3, 3))


def test_winograds_weights_are_stored_as_they_came(tmp_path):
    model = convolution(256, 56)
    assert "winograd" in [call.kernel for call in plan_of(model).calls]
    size = onnxwright.compile(model, tmp_path / "a.so", verify=False).bytes_after
    assert size < 1.15 * model.ByteSize()


def test_a_no_data_value_stays_in_its_windows(tmp_path):
    model = convolution(16, 30)
    assert "winograd" in [call.kernel for call in plan_of(model).calls]
    session = compiled(model, tmp_path)
    for value in (-1e10, -9999.0, np.finfo(np.float32).min, np.nan):
        x = floats(1, 16, 30, 30)
        outside = np.ones((30, 30), bool)
        for row, column in ((0, 0), (9, 14), (20, 23), (29, 6)):
            x[0, 3, row, column] = value
            outside[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = False
        (got,), (wanted,) = session.run([x]), run(model, {"x": x})
        np.testing.assert_allclose(got[..., outside], wanted[..., outside], 0, 2e-3)

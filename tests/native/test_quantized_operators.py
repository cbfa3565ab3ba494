"""Compiled quantized operators and norms, against onnxruntime."""

import numpy as np
from packed_cases import Cases

RANDOM = np.random.default_rng(0)


def bytes_of(dtype, *shape):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def test_conversions_and_norms(tmp_path):
    cases = Cases(
        tmp_path,
        "float[N, 3, L] x, float[2, 5] fixed, uint8[N, 3, L] q, float scale",
        [
            "QuantizeLinear(x, scale)",
            "QuantizeLinear(x, #[0.01, 0.1, 0.02], zeros)",
            "QuantizeLinear<axis=-1, block_size=2>(fixed, blocks, block_zeros)",
            "DequantizeLinear(q, scale, middle)",
            "w = DequantizeLinear<axis=1, block_size=2>(table, blocks); y = Mul(w, fixed)",
            "m = Mul(blocks, scale); y = DequantizeLinear<block_size=2>(table, m, block_zeros)",
            "k = QuantizeLinear(blocks, #0.003, middle); y = DequantizeLinear(k, scale, middle)",
            "y, y2, y3 = DynamicQuantizeLinear(x)",
            "z = Sub(x, x); y, y2, y3 = DynamicQuantizeLinear(z)",
            "r = Relu(x); y = LpNormalization<axis=1>(r)",
            "LpNormalization<p=1>(x)",
            "GlobalLpPool<p=3>(x)",
            "s = Slice(x, #[0], #[3], #[2]); y = Det(s)",
            "u = Unsqueeze(x, #[2]); y = LRN<size=3, alpha=0.5>(u)",
            "u = Unsqueeze(x, #[3]); y = LRN<size=5, alpha=2.0, beta=0.4, bias=2.0>(u)",
        ],
        opset=21,
        zeros=np.int8([-100, 0, 7]),
        middle=np.uint8(128),
        blocks=RANDOM.uniform(0.01, 0.5, (2, 3)).astype(np.float32),
        block_zeros=bytes_of(np.int8, 2, 3),
        table=bytes_of(np.int8, 2, 5),
    )
    cases.agree(N=2, L=37, scale=0.005)


def test_integer_products_are_exact_however_long_their_sums(tmp_path):
    widen = "k = Mul(x, forty); "
    cases = Cases(
        tmp_path,
        "uint8[N, 700] a, uint8[1, 80, 9, N] x, uint8[700, 3] given",
        [
            "k = Sub(top, a); y = MatMulInteger(k, large)",
            "k = Sub(top, a); m = Sub(top, given); y = MatMulInteger(k, m, one, one)",
            widen + "y = ConvInteger<pads=[1, 1, 1, 1]>(k, filters, one)",
            widen + "y = ConvInteger<group=2, strides=[2, 1]>(k, halves, top, one)",
            widen + "y = ConvInteger<group=80>(k, single, one, top)",
            "QLinearMatMul(a, #0.5, one, large, #0.25, top, #16.0, one)",
            widen + "y = QLinearConv<group=80>(k, #0.5, top, single, steps, top, #64.0, one, bias)",
        ],
        opset=21,
        top=np.uint8(255),
        forty=np.uint8(41),
        one=np.uint8(1),
        large=bytes_of(np.uint8, 700, 5) | 224,
        filters=bytes_of(np.uint8, 32, 80, 3, 3),
        halves=bytes_of(np.uint8, 4, 40, 3, 3) | 224,
        single=bytes_of(np.uint8, 80, 1, 3, 3),
        steps=RANDOM.uniform(0.02, 0.1, 80).astype(np.float32),
        bias=RANDOM.integers(-999, 999, 80, np.int32),
    )
    cases.agree(N=12)

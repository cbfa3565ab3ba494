"""onnxruntime's own operators, which reach a library by way of their lowerings."""

import numpy as np
from compiled_models import compiled
from onnx import helper
from packed_cases import Cases, packed

RANDOM = np.random.default_rng(0)


class VendorCases(Cases):
    """`ms.` stands for the domain."""

    def __init__(self, folder, inputs, cases, **weights):
        cases = [case.replace("ms.", "com.microsoft.") for case in cases]
        self.model, self._cases = packed(inputs, cases, 21, **weights)
        self.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        self.library = compiled(self.model, folder)


def floats(*shape):
    return RANDOM.uniform(-0.5, 0.5, shape).astype(np.float32)


def test_fused_layers(tmp_path):
    embed = "ms.EmbedLayerNormalization(ids, {}, words, words, {}, gamma, beta{})"
    cases = VendorCases(
        tmp_path,
        """float[2, L, 8] x, float[2, L, 8] z, int32[2, L] mask, uint8[2, L] tokens,
        int32[4] bounds, float[2, 2, 2, P, 4] past, float[1, 2, L, L] extra""",
        [
            "ms.Gelu(x)",
            "ms.BiasGelu(x, beta)",
            "ms.FastGelu(x, beta)",
            "ms.QuickGelu(x)",
            "SimplifiedLayerNormalization<epsilon=0.01>(x, gamma)",
            "y, mean, spread, y2 = ms.SkipLayerNormalization(x, z, gamma, beta, gamma)",
            "ms.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, z, gamma, beta)",
            "ids = Cast<to=6>(tokens); y, y2, y3 = " + embed.format("ids", "words", ", mask"),
            "ids = Cast<to=6>(tokens); y, y2 = " + embed.format('""', '""', ""),
            "ms.FusedMatMul<alpha=0.5, transB=1, transBatchA=1, transBatchB=1>(x, z)",
            'f = Flatten<axis=2>(x); y = ms.FusedGemm<activation="Relu">(f, qkv, bias)',
            'ms.FusedConv<activation="LeakyRelu", activation_params=[0.3]>(extra, filter)',
            """ms.FusedConv<activation="Clip", activation_params=[-0.1, 0.2]>
            (extra, filter, "", extra)""",
            "ms.Attention<num_heads=2, unidirectional=1>(x, qkv, bias, mask)",
            'ms.Attention<num_heads=2, scale=0.3>(x, qkv, bias, bounds, "", extra)',
            "e = Slice(bounds, #[0], #[2]); y = ms.Attention<num_heads=1>(x, qkv, bias, e)",
            'y, y2 = ms.Attention<num_heads=2, unidirectional=1>(x, qkv, bias, "", past)',
            "ms.MultiHeadAttention<num_heads=2>(x, z, x, bias, mask, extra)",
            """k = Gather(past, #0); v = Gather(past, #1); y, y2, y3 =
            ms.MultiHeadAttention<num_heads=2, unidirectional=1>(x, z, z, "", "", "", k, v)""",
            "k = Gather(past, #0); y = ms.MultiHeadAttention<num_heads=2>(x, k, k, bias)",
            "ms.RotaryEmbedding(x, #[3], table, table)",
            "p = Cast<to=7>(tokens); y = ms.RotaryEmbedding<interleaved=1>(x, p, table, table)",
        ],
        gamma=floats(8),
        beta=floats(8),
        words=floats(9, 8),
        qkv=floats(8, 24),
        bias=floats(24),
        table=floats(9, 2),
        filter=floats(2, 2, 1, 1),
    )
    cases.agree(L=5, P=3, mask=[[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]], bounds=[5, 3, 2, 0])


def test_quantized_layers(tmp_path):
    cases = VendorCases(
        tmp_path,
        "float[N, 40] x, uint8[N, 40] q, uint8[2, 3, N, 4] image",
        [
            "ms.DynamicQuantizeMatMul(x, matrix, scales, one, scales)",
            "ms.MatMulIntegerToFloat(q, matrix, #0.5, scales, one)",
            "ms.MatMulNBits<K=40, N=3, bits=4, block_size=16>(x, codes, steps)",
            'ms.MatMulNBits<K=40, N=3, bits=4, block_size=16>(x, codes, steps, zeros, "", scales)',
            'ms.QGemm<alpha=0.5>(q, #0.5, one, matrix, #0.25, one, "", #4.0, one)',
            "ms.QLinearAdd(q, #0.37, one, q, #0.11, one, #0.07, one)",
            "ms.QLinearMul(q, #0.37, one, q, #0.11, one, #0.07, one)",
            "ms.QLinearSigmoid(q, #0.37, one, #0.01, one)",
            "ms.QLinearLeakyRelu<alpha=0.2>(q, #0.37, one, #0.03, one)",
            "ms.QLinearConcat<axis=0>(#0.07, one, q, #0.37, one, q, #0.11, one)",
            "ms.QLinearGlobalAveragePool(image, #0.37, one, #0.013, one)",
            "ms.QLinearAveragePool<kernel_shape=[2, 2]>(image, #0.37, one, #0.013, one)",
            "k = ms.QuantizeLinear(x, #0.02, one); y = ms.DequantizeLinear(k, #0.02, one)",
        ],
        matrix=RANDOM.integers(0, 256, (40, 3), np.uint8),
        scales=floats(3) / 100,
        one=np.uint8(1),
        codes=RANDOM.integers(0, 256, (3, 3, 8), np.uint8),
        steps=floats(9),
        zeros=RANDOM.integers(0, 256, 6, np.uint8),
    )
    cases.agree(N=5)

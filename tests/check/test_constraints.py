"""Constraints, held against onnxruntime: an error must not run, and a tolerated node must."""

import numpy as np
import pytest
from models import feeds, graph, run

import onnxwright


def case(shape, node, opset=18, **weights):
    return pytest.param(f"(float{shape} x) => (y) {{ y = {node} }}", opset, weights, id=node)


def judged(text, opset, weights):
    """The findings about the node, and whether the model runs."""
    model = graph(text, opset, 10, **weights)
    findings = onnxwright.check(model, ignore=["declared-type", "unused-input"]).findings
    inputs = feeds(model, [2])
    try:
        run(model, inputs)
    except Exception:
        return findings, False
    return findings, True


DOUBLING = np.float32([1, 1, 2, 2])
GRU = {"w": (1, 6, 4), "r": (1, 6, 2)}
BYTES = {"q": np.ones((3, 3), np.uint8), "z": np.uint8(0), "s": 1.0}
HEADS = {"k": (1, 2, 5, 4)}


@pytest.mark.parametrize(
    "text, opset, weights",
    [
        case([2, 3], "ReduceSum (x, a)", a=0),
        case([2, 3], "Reshape (x, s)", s=6),
        case([2, 3], 'Cast <to = 11, round_mode = "other"> (x)', 24),
        case([2, 3], "CumSum (x, a)", a=[[0]]),
        case([2, 3], "Dropout (x, r)", r=1.5),
        case([2, 3], "Dropout (x, r)", r=np.float32([0.5])),
        case([2, 3], "Softmax <axis = 0, axis = 1> (x)"),
        case([2, 3], "GatherND <batch_dims = 1> (x, i)", i=[[0]] * 3),
        case([2, 3], "NegativeLogLikelihoodLoss (x, t)", t=[0, -4]),
        case([2, 3], "SoftmaxCrossEntropyLoss (x, t, w)", t=[0, 2], w=(2,)),
        case([1], "QLinearMatMul (q, s, z, q, s, z, v, z)", v=(3,), **BYTES),
        case([1], "MatMulInteger (q, q, z, v)", v=np.zeros((1, 2), np.uint8), **BYTES),
        case([1, 8, 2], "DFT <onesided = 1> (x)"),
        case([1, 8, 1], "DFT (x, n)", n=[8]),
        case([3, 1, 4], "GRU <hidden_size = 2, clip = -1.0> (x, w, r)", **GRU),
        case([3, 1, 4], "GRU <hidden_size = 2> (x, w, r, , n)", n=np.int32([-1]), **GRU),
        case([1, 1, 2], "MaxUnpool <kernel_shape = [2]> (x, i)", i=[[[0, 3]]]),
        case([1, 1, 2], "MaxUnpool <kernel_shape = [2]> (x, i, s)", i=[[[0, 1]]], s=[1, 2, 3]),
        case([1, 1, 2, 2], 'Resize <keep_aspect_ratio_policy = "not_larger"> (x, , s)', s=DOUBLING),
        case([1, 1, 2, 2], "Resize <antialias = 2> (x, , s)", s=DOUBLING),
        case([1, 1, 2, 2], "Resize (x, , , s)", s=[1, 1, 0, 4]),
        case([1, 2, 3, 4], "Attention (x, k, k, m)", 23, m=(3, 4), **HEADS),
        case([1, 2, 3, 4], "Attention (x, k, k, , , , n)", 24, n=[6], **HEADS),
        case([1, 2, 1, 4], "RotaryEmbedding (x, c, c, p)", 23, c=(5, 2), p=[[-1]]),
        case([1, 4, 2], "TensorScatter (x, u, i)", 24, u=(1, 2, 2), i=[3]),
    ],
)
def test_error_does_not_run(text, opset, weights):
    findings, runs = judged(text, opset, weights)
    assert ([finding.severity for finding in findings], runs) == (["error"], False)


@pytest.mark.parametrize(
    "text, opset, weights",
    [
        case([3], "Expand (x, s)", s=[[2, 3]]),
        case([2, 3], "ReduceMax <keepdims = 2> (x, a)", a=[0]),
        case([2, 3], "Compress (x, c)", c=np.ones((2, 3), bool)),
        case([2, 3], "GatherND <batch_dims = 1> (x, i)", i=[[0]] * 4),
        case([2, 3], 'ScatterND <reduction = "sum"> (x, i, u)', i=[[0]], u=(1, 3)),
        case([2, 3], "SoftmaxCrossEntropyLoss (x, t, w)", t=[0, 2], w=(4,)),
        case([2, 3, 4], "MeanVarianceNormalization (x)"),
        case([2, 3, 4], "GroupNormalization <num_groups = 1> (x, s, b)", 21, s=(3, 1), b=(3,)),
        case([1, 1, 4], "MaxPool <kernel_shape = [2], ceil_mode = 2> (x)"),
        case([1, 2, 4], "NonMaxSuppression (x, s, n, t)", s=(1, 1, 2), n=[1], t=np.zeros(2, "f")),
        case([1, 1, 2, 2], 'Resize <mode = "cubic"> (x, s)', 10, s=DOUBLING),
        case([1, 1, 2, 2], 'Resize <mode = "linear", nearest_mode = ""> (x, , s)', s=DOUBLING),
        case([1, 1, 2, 2, 2], "GridSample (x, g)", 16, g=(1, 2, 2, 2, 3)),
    ],
)
def test_what_onnxruntime_accepts_is_a_warning(text, opset, weights):
    findings, runs = judged(text, opset, weights)
    assert ([(f.code, f.severity) for f in findings], runs) == ([("nonstandard", "warning")], True)


@pytest.mark.parametrize(
    "text, opset, weights",
    [
        case([1, 1, 4], "MaxPool <kernel_shape = [2], pads = [2, 2]> (x)"),
        case([1, 1, 4], 'Conv <auto_pad = "VALID", pads = [0, 0]> (x, w)', w=(1, 1, 1)),
        case([1, 1, 4], "ConvTranspose <output_shape = [9]> (x, w)", w=(1, 1, 1)),
        case([2, 3], "Cast <to = 11, saturate = 0> (x)", 19),
        case([2, 2, 3], 'Einsum <equation = "...j->j"> (x)'),
        case([1, 3, 4], "GRU <hidden_size = 2, layout = 1> (x, w, r)", **GRU),
        case([1, 1, 2, 2], "Resize <antialias = 1> (x, , s)", s=DOUBLING),
    ],
)
def test_what_only_onnxruntime_refuses_is_a_warning(text, opset, weights):
    findings, runs = judged(text, opset, weights)
    assert [(f.code, f.severity) for f in findings] == [("runtime-refusal", "warning")]
    assert not runs


def test_empty_constant_of_another_shape_is_not_joined():
    model = graph("() => (float[?, ?] y) { y = Concat <axis = 1> (e, w) }", e=(0, 2), w=(3, 2))
    assert [finding.code for finding in onnxwright.check(model).findings] == ["nonstandard"]

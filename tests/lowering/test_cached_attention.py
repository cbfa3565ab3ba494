"""Attention on a cache as GroupQueryAttention, and back."""

import numpy as np
import pytest
from models import feeds, graph, operators, run

import onnxwright

FUSED = "GroupQueryAttention"
ATTENTION = """(float[2, 4, 3, 8] q, float[2, 2, 3, 8] k, float[2, 2, 3, 8] v,
    float[2, 2, P, 8] pk, bool[2, 1, 3, 1] row) => (float[2, 4, 3, 8] y, float[2, 2, T, 8] keys) {
    pv = Sin(pk)
    keys = Concat <axis = 2> (pk, k)
    values = Concat <axis = 2> (pv, v)
    sizes = Shape(pk) past = Gather(sizes, two) total = Add(past, three)
    columns = Range(zero, total, one)
    own = Add(past, ahead) rows = Add(steps, own)
    causal = LessOrEqual(columns, rows)
    mask = And(causal, row)
    y = Attention(q, keys, values, mask)
}"""


def attention(ahead):
    numbers = {"zero": 0, "one": 1, "two": 2, "three": 3, "ahead": ahead}
    return graph(ATTENTION, 23, 11, steps=np.arange(3).reshape(3, 1), **numbers)


def assert_same(model, other):
    for past in (0, 5):
        given = feeds(model, {"P": past}) | {"row": np.arange(6).reshape(2, 1, 3, 1) != 3}
        for wanted, got in zip(run(model, given), run(other, given), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize(("ahead", "fuses"), [(0, True), (-1, True), (1, False)])
def test_it_fuses_only_if_the_mask_hides_the_future(ahead, fuses):
    model = attention(ahead)
    result = onnxwright.optimize(model, opset=20, target="onnxruntime-1.32", verify=False).model
    assert (FUSED in operators(result)) == fuses
    assert_same(model, result)


def test_a_target_without_query_lengths_gets_standard_operators():
    model = attention(0)
    fused = onnxwright.optimize(model, opset=20, target="onnxruntime-1.32", verify=False).model
    plain = onnxwright.optimize(fused, target="onnxruntime-1.31", verify=False).model
    assert FUSED not in operators(plain)
    assert_same(model, plain)

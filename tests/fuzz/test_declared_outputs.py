"""Outputs about which rewriting learns more, or less, than inference knew."""

import pytest
from models import graph

import onnxwright


@pytest.mark.parametrize("goal", [{"opset": 13}, {"fp16": True}, {"target": "tensorrt-8.6"}])
def test_the_reshape_that_pins_a_dimension_may_go(goal):
    nodes = "a = Reshape(x, flat) b = Tanh(a) y = Reshape(b, rows)"
    model = graph(f"(float[N, 4] x) => (float[N, 4] y) {{ {nodes} }}", flat=[12], rows=[-1, 4])
    assert onnxwright.optimize(model, **goal).verification.status == "passed"


def test_folding_shows_that_a_declaration_is_wrong():
    model = graph("() => (int64[9] y) { y = Unique(w) }", w=[1, 1, 2])
    with pytest.raises(onnxwright.ModelError, match=r"declared int64\[9\], but is int64\[2\]"):
        onnxwright.optimize(model, verify=False)

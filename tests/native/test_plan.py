"""Kernel selection gives a plan that says what each call computes, and how."""

import numpy as np
import onnx
import pytest
from compiled_models import plan_of
from onnx import numpy_helper

from onnxwright._native.codegen.slots import assign_slots


def parsed(text, **shapes):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {text}')
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


def labels(nodes):
    return [node.label for node in nodes]


RESIDUAL = """(float[N, 8, 9, 9] x) => (float[N, 16, 9, 9] y) {
    a = Conv(x, w) b = Conv(a, v) c = Add(b, a) y = Relu(c) }"""


def test_activation_and_residual_are_a_products_epilogue():
    plan = plan_of(parsed(RESIDUAL, w=(16, 8, 1, 1), v=(16, 16, 1, 1)))
    first, second = (call for call in plan.calls if call.kernel == "product")
    assert (labels(first.nodes), labels(first.epilogue)) == (["a"], [])
    assert (labels(second.nodes), labels(second.epilogue)) == (["b"], ["c", "y"])
    assert second.weight_formats == {"weights": "float32"}
    assert "product: Conv 'b'\n" in str(plan)
    assert "    epilogue: Add 'c', Relu 'y'\n" in str(plan)


def test_a_result_that_two_loops_read_is_no_epilogue():
    text = """(float[N, 8] x) => (float[N, 16] y, float[N, 16] z) {
        a = MatMul(x, w) y = Relu(a) z = Tanh(a) }"""
    calls = plan_of(parsed(text, w=(8, 16))).calls
    assert [(call.kernel, labels(call.nodes), call.epilogue) for call in calls] == [
        ("product", ["a"], ()),
        ("loop", ["y"], ()),
        ("loop", ["z"], ()),
    ]


def test_a_name_cannot_forge_a_line_of_the_plan():
    model = parsed("(float[N] x) => (float[N] y) { y = Relu(x) }")
    model.graph.node[0].name = "a\nproduct: \x1b[2J"
    assert str(plan_of(model)) == "loop: Relu 'a\\nproduct: \\x1b[2J'\n"


def test_a_chain_takes_turns_in_two_slots_and_outputs_keep_theirs():
    steps = " ".join(f"v{i + 1} = MatMul(v{i}, w) " for i in range(6))
    chain = parsed(f"(float[N, 8] v0) => (float[N, 8] v6) {{ {steps} }}", w=(8, 8))
    assert len(set(assign_slots(plan_of(chain)).values())) == 2
    outputs = ", ".join(f"float[N, 8] v{i + 1}" for i in range(6))
    shown = parsed(f"(float[N, 8] v0) => ({outputs}) {{ {steps} }}", w=(8, 8))
    assert len(set(assign_slots(plan_of(shown)).values())) == 6


@pytest.mark.parametrize("keys", ["S", "T"])
def test_grouped_heads_share_their_keys_without_a_copy(keys):
    model = onnx.parser.parse_model(f"""<ir_version: 11, opset_import: ["" : 23]>
        g (float[N, 4, L, 8] q, float[N, 2, S, 8] k, float[N, 2, S, 8] v, bool[L, {keys}] m)
        => (float[N, 4, L, 8] y) {{ y = Attention(q, k, v, m) }}""")
    calls = plan_of(model).calls
    [reader] = [call for call in calls if any(node.kind == "MatMul" for node in call.nodes)]
    assert reader.kernel == "attention"
    assert not any(node.kind in ("Gather", "Expand") for call in calls for node in call.nodes)

"""Small models that once took unbounded time or memory, or ended in a traceback."""

import numpy as np
import onnx
import pytest
from models import graph, operators, run

import onnxwright
from onnxwright._dims import lower, product, symbol, upper

LOCAL = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
CHOICE = "{ y = If <then_branch: graph = @g, else_branch: graph = @g> (c) }"


def chain(step, length, first, declared="float[2] x", **weights):
    """`step` again and again, with `$` for the result before."""
    steps = (f"v{i + 1} = {step.replace('$', f'v{i}')}" for i in range(length))
    body = f"v0 = {first} {' '.join(steps)} y = Identity(v{length})"
    return graph(f"({declared}) => (y) {{ {body} }}", **weights)


def errors(model):
    return {each.code for each in onnxwright.check(model).findings if each.severity == "error"}


def test_a_rank_that_doubles_is_given_up():
    model = chain("Gather($, $)", 24, "Identity(x)", "int64[1, 1] x")
    assert onnxwright.signature(model).outputs[0].dims is None


def test_a_constant_that_doubles_keeps_its_shape_and_is_not_computed():
    model = chain("Concat <axis = 0> ($, $)", 45, "Identity(w)", w=(2000,))
    assert onnxwright.signature(model).outputs[0].dims == [2000 << 45]
    assert onnxwright.optimize(model, verify=False).bytes_after < 20_000


def test_a_long_chain_on_a_grown_constant_is_not_computed(monkeypatch):
    model = chain("Add($, $)", 100, "ConstantOfShape(s)", s=[4096, 4096])
    monkeypatch.setattr(np, "broadcast_to", None)
    assert onnxwright.signature(model).outputs[0].dims == [4096, 4096]


def test_large_weights_are_still_joined():
    half = np.zeros(9 << 20, np.uint8)
    model = graph("() => (y) { y = Concat <axis = 0> (a, b) }", a=half, b=half + 1)
    assert operators(onnxwright.optimize(model, verify=False).model) == []


@pytest.mark.parametrize("rows, folds", [(5 << 10, True), (17 << 10, False)])
def test_the_norm_of_a_large_weight_is_folded_up_to_a_limit(rows, folds):
    model = graph("() => (y) { y = ReduceL2(w, a) }", w=np.ones((rows, 1024), np.float32), a=[0])
    result = onnxwright.optimize(model, verify=False).model
    assert operators(result) == ["ReduceL2"] * (not folds)
    np.testing.assert_allclose(run(result, {})[0], rows**0.5, rtol=1e-6)


def test_a_size_beyond_int64_is_an_error():
    model = graph("(float[4] x) => (y) { t = Tile(x, r) y = Shape(t) }", r=[1 << 62])
    assert "shape-value" in errors(model)
    assert onnxwright.shapes(model).values == 2


def test_an_element_count_beyond_int64_is_not_folded():
    model = graph(f"(float[{1 << 62}, 8] x) => (int64 y) {{ y = Size(x) }}")
    assert operators(onnxwright.optimize(model, verify=False).model) == ["Size"]


def test_a_rule_that_would_overflow_does_not_apply():
    model = chain("Pad($, p)", 2, "Identity(x)", "float[N] x", p=[1 << 62, 0])
    assert operators(onnxwright.optimize(model, verify=False).model) == ["Pad", "Pad"]


def test_bounds_beyond_floats_are_loosened():
    huge = product([symbol("n", 1 << 62)] * 20)
    assert 0 < lower(huge) <= 1 << 62 * 20
    assert upper(huge - symbol("m")) == float("inf")


def test_constants_of_very_high_rank_stay():
    model = graph(
        "(float[1] x) => (y) { a = Mul(x, w) b = Mul(a, w) c = Expand(w, s) y = Add(b, c) }",
        w=np.full([1] * 40, 2, np.float32),
        s=[3],
    )
    (result,) = run(onnxwright.optimize(model, verify=False).model, {"x": np.ones(1, np.float32)})
    assert result.ravel().tolist() == [6, 6, 6]


def looping(condition):
    body = f"b (int64 i, bool c, s) => (d, t) {{ d = {condition} t = Neg(s) }}"
    return graph(f'(float[2] x, int64 k) => (y) {{ y = Loop <body = {body}> (k, "", x) }}')


PINNED_BEHIND_A_CYCLE = graph(
    "(float[N, 2] x) => (y) { a = Concat <axis = 1> (a, x) y = Concat <axis = 1> (a, w) }", w=(3, 2)
)


@pytest.mark.parametrize(
    ("model", "code"),
    [
        (looping("Identity(d)"), "cycle"),
        (looping("Identity()"), "input-count"),
        (PINNED_BEHIND_A_CYCLE, "cycle"),
        (graph("(float[2] x) => (y) { y = Neg(x) }", opset=-(1 << 62)), "unknown-opset"),
    ],
)
def test_a_broken_graph_is_not_followed_forever(model, code):
    assert code in errors(model)


def test_a_segment_is_no_tensor():
    model = graph("(float[2] x) => (y) { y = Expand(x, s) }", s=[2])
    model.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("s", 7, [1], [2]))
    model.graph.initializer[0].segment.end = 1
    assert "tensor-payload" in errors(model)


def test_recursion_through_a_default_graph():
    function = f"{LOCAL} f <g: graph = b () => (z) {{ z = local.f(c) }}> (c) => (y) {CHOICE}"
    model = graph("(bool c) => (y) { y = local.f(c) }", domains=["local"], functions=function)
    with pytest.raises(onnxwright.UsageError, match="recursive"):
        onnxwright.check(model)


def test_a_graph_passed_to_a_function_counts_each_time_it_is_used():
    call = "Not(c)"
    for depth in range(21):
        call = f"local.f <g = b () => (z{depth}) {{ z{depth} = {call} }}> (c)"
    function = f"{LOCAL} f <g> (c) => (y) {CHOICE}"
    model = graph(f"(bool c) => (y) {{ y = {call} }}", domains=["local"], functions=function)
    with pytest.raises(onnxwright.UsageError, match="calls expand to 6,291,454 nodes"):
        onnxwright.check(model)


def test_loops_that_nest_through_calls():
    def function(depth):
        inner = f"local.f{depth + 1}(s)" if depth < 19 else "Neg(s)"
        steps = f"d = Identity(c) u = {inner} t = Concat <axis = 0> (u, u)"
        loop = f'Loop <body = b (int64 i, bool c, s) => (d, t) {{ {steps} }}> (k, "", x)'
        return f"{LOCAL} f{depth} (x) => (y) {{ k = Constant <value_int = 2> () y = {loop} }}"

    functions = " ".join(map(function, range(20)))
    model = graph("(float[2] x) => (y) { y = local.f0(x) }", domains=["local"], functions=functions)
    assert onnxwright.signature(model).outputs[0].type == "f32"


@pytest.mark.parametrize(
    ("node", "said"),
    [
        ('ScatterElements <reduction = "mean"> (x, i, x)', "no defined meaning"),
        ("LpPool <kernel_shape = [1000000000], dilations = [2]> (x)", "1,000,000,000 steps"),
    ],
)
def test_lowerings_refuse_what_they_cannot_build(node, said):
    model = graph(f"(float[1, 1, N] x, int64[1, 1, N] i) => (y) {{ y = {node} }}")
    with pytest.raises(onnxwright.ModelError, match=said):
        onnxwright.optimize(model, opset=11, verify=False)


def test_a_lowering_builds_no_huge_table(tmp_path):
    target = tmp_path / "target.toml"
    target.write_text('format = 1\nopsets = [18, 18]\n[operators]\n"*" = true\nExpand = false')
    model = graph("(float[1] x) => (y) { y = Expand(x, s) }", s=[1 << 40])
    with pytest.raises(onnxwright.ModelError, match="a table of 1,099,511,627,776 entries"):
        onnxwright.optimize(model, target=target, verify=False)


def test_an_empty_entriesis_lowered_as_the_default():
    def folding(**attributes):
        model = graph("(float[1, 4, 4] x) => (y) { y = Col2Im(x, s, b) }", s=[3, 3], b=[2, 2])
        model.graph.node[0].attribute.extend(attributes.values())
        return model

    empty = onnx.AttributeProto(name="pads", type=onnx.AttributeProto.INTS)
    lowered = onnxwright.optimize(folding(pads=empty), opset=13, verify=False).model
    x = {"x": np.arange(16, dtype=np.float32).reshape(1, 4, 4)}
    np.testing.assert_array_equal(run(lowered, x), run(folding(), x))


def test_a_wider_type_is_not_tried_where_the_operator_forbids_it():
    model = graph(
        '(float8e8m0[2, N] x) => (y) { y = Pad <mode = "edge"> (x, pads, "", axes) }',
        opset=25,
        ir_version=13,
        pads=[-1, 2],
        axes=np.array([-1], np.int32),
    )
    with pytest.raises(onnxwright.ModelError, match="cannot be expressed in opset 11"):
        onnxwright.optimize(model, opset=11, verify=False)


def test_rules_stop_at_a_fault_that_an_inlined_branch_brings():
    branches = (
        "then_branch = a () => (p) { p = Concat <axis = -2> (x, x) },"
        " else_branch = b () => (q) { q = Neg(x) }"
    )
    # Only onnxruntime folds the Erf, so inference cannot tell which branch is taken.
    condition = "s = Size(x) f = Cast <to = 1> (s) e = Erf(f) c = Cast <to = 9> (e)"
    model = graph(f"(float[2] x) => (y) {{ {condition} y = If <{branches}> (c) }}")
    assert operators(onnxwright.optimize(model, verify=False).model) == ["Concat"]


@pytest.mark.parametrize(
    "node",
    [
        "y = Reshape(x, huge)",
        f"t, y = LayerNormalization <stash_type = {1 << 40}> (x, w)",
        f"y = SequenceEmpty <dtype = {1 << 40}> ()",
    ],
)
def test_what_a_proto_cannot_hold_is_not_written(node):
    model = graph(f"(float[N, 4] x) => (y) {{ {node} }}", huge=[10**9] * 3, w=(4,))
    assert onnxwright.shapes(model).model.graph.output[0].name == "y"


@pytest.mark.parametrize(
    ("node", "entries"),
    [("Expand(x, s)", [[2, 2, 3]]), ('Resize(x, "", s)', np.array([[1, 2.5]], np.float32))],
)
def test_a_entriesof_rank_two_is_lowered(node, entries, tmp_path):
    target = tmp_path / "target.toml"
    target.write_text(
        'format = 1\nopsets = [18, 18]\n[operators]\n"*" = true\nExpand = false\nResize = false'
    )
    model = graph(f"(float[2, 3] x) => (y) {{ y = {node} }}", s=entries)
    lowered = onnxwright.optimize(model, target=target, verify=False).model
    x = {"x": np.arange(6, dtype=np.float32).reshape(2, 3)}
    np.testing.assert_array_equal(run(lowered, x), run(model, x))


def test_float16_with_an_operand_of_unknown_type():
    nodes = "e = Exp(x) s = other.Sum(e) y = Div(e, s)"
    model = graph(f"(float[N] x) => (float[N] y) {{ {nodes} }}", domains=["other"])
    assert onnxwright.optimize(model, fp16=True, verify=False).fp16.converted == 0


@pytest.mark.filterwarnings("error")
def test_numpy_does_not_warn_while_rules_look_at_numbers():
    model = graph(
        "(float[N, 2] x) => (y) { t = Add(x, shift) y = Gemm(t, w) }",
        shift=np.full(2, 9, np.float32),
        w=np.full((2, 2), 3e38, np.float32),
    )
    assert operators(onnxwright.optimize(model, verify=False).model) == ["Add", "Gemm"]

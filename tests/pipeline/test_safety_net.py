"""Every command that writes does without a rule that is wrong or raises."""

import numpy as np
import onnx
import pytest
from models import graph, operators

import onnxwright
from onnxwright._lowering import library
from onnxwright._lowering.goal import Lowering
from onnxwright._pipeline import building, rewriter, rewrites, safety_net

WAVE = "(float[N] x) => (y) { a = Neg(x) b = Neg(a) [wave] c = Sin(b) y = Identity(c) }"


@pytest.fixture
def wrong_rule(rule):
    @rule("Sin")
    def sine_is_cosine(node, op):
        return op.Cos(node.inputs[0])


@pytest.fixture
def crashes_are_caught(monkeypatch, no_rule_crashes):
    monkeypatch.setattr(rewriter, "MOST_CRASHES", 3)


def blamed(result):
    return [note.split("'")[1] for note in result.notes if "left out" in note]


def test_optimize_does_without_a_wrong_rule(wrong_rule, tmp_path):
    result = onnxwright.optimize(graph(WAVE), tmp_path / "out.onnx")
    assert result.verification.status == "passed" and "sine-is-cosine" not in result.rules
    assert blamed(result) == ["sine-is-cosine"] and "'wave'" in result.notes[0]
    assert operators(onnx.load(tmp_path / "out.onnx")) == ["Sin"]


def test_compile_does_too_and_builds_no_library_to_bisect(wrong_rule, tmp_path, monkeypatch):
    built, build = [], building.build_library
    monkeypatch.setattr(building, "build_library", lambda *a: (built.append(a[4]), build(*a)))
    result = onnxwright.compile(graph(WAVE), tmp_path / "m.so", emit_c=tmp_path / "c")
    assert (result.verification.status, blamed(result)) == ("passed", ["sine-is-cosine"])
    assert sum(path.name == "m.so" for path in built) == 2
    x = np.float32([0.5, 2])
    (y,) = onnxwright.ExecutionSession(tmp_path / "m.so").run([x])
    np.testing.assert_allclose(y, np.sin(x), rtol=1e-6)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c", "m.so"]


def test_a_rule_that_goes_wrong_only_after_lowering(rule):
    @rule("Softplus")
    def softplus_is_relu(node, op):
        return op.Relu(node.inputs[0])

    result = onnxwright.optimize(graph("(float[N] x) => (y) { y = Mish(x) }"), opset=13)
    assert (result.verification.status, blamed(result)) == ("passed", ["softplus-is-relu"])


def test_bisection_copes_with_a_model_that_only_rules_make_lowerable(wrong_rule):
    text = """(float[N] x, string[2] s) => (y, z) {
        [wave] y = Sin(x) joined = StringConcat(s, s) z = Shape(joined)
    }"""
    model = graph(text, opset=20)
    assert blamed(onnxwright.optimize(model, opset=13)) == ["sine-is-cosine"]


def test_bisection_runs_only_the_input_set_that_failed(wrong_rule, monkeypatch):
    restricted, call = [], safety_net.Judge.__call__

    def watched(self, candidate, policy, **options):
        restricted.append(options.get("only") is not None)
        return call(self, candidate, policy, **options)

    monkeypatch.setattr(safety_net.Judge, "__call__", watched)
    onnxwright.optimize(graph(WAVE))
    assert len(restricted) > 3 and restricted == [False, *[True] * (len(restricted) - 2), False]


def test_a_fourth_wrong_rule_ends_the_run(rule, tmp_path):
    for number in range(4):

        def wrong(node, op):
            return op.Cos(node.inputs[0])

        wrong.__name__ = f"wrong{number}"
        rule("Sin")(wrong)
    with pytest.raises(onnxwright.VerificationError) as failure:
        onnxwright.optimize(graph(WAVE), tmp_path / "out.onnx")
    assert blamed(failure.value.result) == ["wrong0", "wrong1", "wrong2"]
    assert list(tmp_path.iterdir()) == []


def test_a_refused_result_holds_no_model(wrong_rule, monkeypatch):
    monkeypatch.setattr(safety_net, "_MOST_BAD_RULES", 0)
    with pytest.raises(onnxwright.VerificationError) as failure:
        onnxwright.optimize(graph(WAVE))
    assert failure.value.result.model is None


def test_a_small_fault_cannot_hide_in_the_tolerance_of_float16(rule):
    @rule("Abs")
    def nearly_abs(node, op):
        return op.LeakyRelu(node.inputs[0], alpha=-1.01)

    model = graph("(float[N, 64] x) => (y) { a = Abs(x) y = MatMul(a, w) }", w=(64, 64))
    result = onnxwright.optimize(model, fp16=True)
    assert blamed(result) == ["nearly-abs"] and result.fp16.converted


def test_float16_does_not_simplify_again(monkeypatch):
    calls, simplify = [], rewrites.simplify
    monkeypatch.setattr(rewrites, "simplify", lambda *a: (calls.append(1), simplify(*a))[1])
    model = graph("(float[N, 64] x) => (y) { a = Identity(x) y = MatMul(a, w) }", w=(64, 64))
    result = onnxwright.optimize(model, fp16=True)
    assert (len(calls), result.fp16.converted, result.rules) == (1, 1, {"drop-identity": 1})


@pytest.mark.parametrize("verify", [True, False])
def test_a_rule_that_raises_is_named_and_left_out(rule, crashes_are_caught, verify):
    @rule("Sin")
    def reads_too_far(node, op):
        return node.inputs[1]

    result = onnxwright.optimize(graph(WAVE), verify=verify)
    assert blamed(result) == ["reads-too-far"] and operators(result.model) == ["Sin"]
    assert "at node 'wave' (IndexError: list index out of range)" in result.notes[0]


def test_an_edit_that_raises_halfway_leaves_no_trace(rule, crashes_are_caught):
    @rule("Sin")
    def gives_up(node, op):
        def edit(editor):
            editor.redirect(node.output, node.inputs[0])
            raise KeyError("half done")

        return edit

    result = onnxwright.optimize(graph(WAVE), verify=False)
    assert blamed(result) == ["gives-up"] and operators(result.model) == ["Sin"]


def test_too_many_crashes_are_a_bug_with_a_name(rule, tmp_path):
    @rule("Sin")
    def reads_too_far(node, op):
        return node.inputs[1]

    assert rewriter.MOST_CRASHES == 0
    with pytest.raises(RuntimeError, match="'reads-too-far' failed at node 'wave'"):
        onnxwright.optimize(graph(WAVE), tmp_path / "out.onnx")
    assert list(tmp_path.iterdir()) == []


def test_a_lowering_that_raises(crashes_are_caught, monkeypatch):
    broken = Lowering("broken", ("Mish",), lambda *_: 1 / 0)
    model = graph("(float[N] x) => (y) { [soft] y = Mish(x) }")
    monkeypatch.setattr(library, "LOWERINGS", [broken, *library.LOWERINGS])
    result = onnxwright.optimize(model, opset=13)
    assert blamed(result) == ["broken"] and "Mish" not in operators(result.model)

    monkeypatch.setattr(library, "LOWERINGS", [broken])
    with pytest.raises(RuntimeError, match=r"'broken' failed at node 'soft' \(ZeroDivisionError"):
        onnxwright.optimize(model, opset=13)

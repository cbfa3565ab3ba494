"""`check --target`, `optimize --target` and `targets`."""

import json

import numpy as np
import onnxruntime
import pytest
from models import feeds, graph, operators, run

import onnxwright
from onnxwright._cli import main

TENSORRT = "tensorrt-8.6"


def errors(model, target=TENSORRT):
    return onnxwright.check(model, target=target).errors


def test_nodes_in_functions_and_subgraphs_are_named_and_rewritten():
    model = graph(
        """(float[N, 3] x, bool c) => (float[N, 3] y) {
            y = If (c) <
                then_branch = yes () => (float[N, 3] t) { t = local.Soft (x) },
                else_branch = no () => (float[N, 3] e) { e = Mish (x) }>
        }""",
        domains=["local"],
        functions='<domain: "local", opset_import: ["" : 18]> Soft (a) => (b) { b = Mish (a) }',
    )
    assert [(f.code, f.node, f.repairable) for f in errors(model)] == [
        ("target-opset", None, True),
        ("target-functions", None, True),
        ("target-refuses", "t/b", True),
        ("target-refuses", "e", True),
    ]
    result = onnxwright.optimize(model, target=TENSORRT)
    assert errors(result.model) == []
    assert "not confirmed on a GPU" in result.notes[0]
    for seed in (0, 1):
        inputs = feeds(model, [2 + seed], seed)
        np.testing.assert_allclose(run(result.model, inputs), run(model, inputs), atol=1e-5)


def test_check_tells_what_can_be_rewritten_from_what_cannot():
    model = graph(
        """(float[N] x) => (float[?] y) {
            m = Mish (x)
            y = Unique (m)
        }"""
    )
    assert {f.node: f.repairable for f in errors(model) if f.node} == {"m": True, "y": False}
    with pytest.raises(onnxwright.ModelError, match="Unique 'y'"):
        onnxwright.optimize(model, target=TENSORRT)


def test_only_what_the_target_lacks_is_lowered():
    model = graph("(float[N] x) => (float[N] y) { y = Gelu (x) }", 20)
    assert operators(onnxwright.optimize(model, target="tensorrt-10.1").model) == ["Gelu"]
    assert "Gelu" not in operators(onnxwright.optimize(model, target=TENSORRT).model)


@pytest.mark.parametrize(
    "node",
    [
        'ScatterND <reduction = "none"> (x, rows, x)',
        'GridSample <mode = "linear"> (x, x)',
        """If (c) <then_branch = yes () => (float[2, 2, 2, 2] t) { t = Neg (x) },
                   else_branch = no () => (float[2, 2, 2, 2] t) { t = Exp (x) }>""",
    ],
)
def test_a_spelling_is_changed_and_the_node_stays(node):
    text = f"(float[2, 2, 2, 2] x, bool c) => (float[2, 2, 2, 2] y) {{ y = {node} }}"
    model = graph(text, 20, rows=np.array([[1], [0]]))
    assert [finding.repairable for finding in errors(model, "tensorrt-10.1")] == [True]
    result = onnxwright.optimize(model, target="tensorrt-10.1").model
    assert errors(result, "tensorrt-10.1") == []
    assert len(operators(result)) == len(operators(model))
    for seed in (0, 1):
        inputs = feeds(model, [], seed)
        np.testing.assert_allclose(run(result, inputs), run(model, inputs), atol=1e-6)


def test_an_input_of_a_missing_type_is_refused_even_if_nothing_reads_it():
    model = graph("(float[2] x, string[1] s) => (float[2] y) { y = Neg (x) }", 17)
    assert [(f.code, f.repairable) for f in errors(model)] == [("target-type", False)]
    with pytest.raises(onnxwright.ModelError, match="Input 's'"):
        onnxwright.optimize(model, target=TENSORRT)


def test_the_ir_version_comes_down_to_the_targets(tmp_path):
    target = tmp_path / "old.toml"
    target.write_text("format = 1\nopsets = [11, 18]\nir_version = 6")
    model = graph("(float[2] x) => (float[2] y) { y = Neg (x) }")
    assert [(f.code, f.repairable) for f in errors(model, target)] == [("target-ir-version", True)]
    assert onnxwright.optimize(model, target=target).model.ir_version == 6


@pytest.mark.parametrize("op", ["Neg", "Erf", "Tan", "Sign", "Abs"])
@pytest.mark.parametrize("dtype", ["float", "double", "float16"])
def test_the_installed_onnxruntime_agrees_with_its_target(op, dtype):
    name = f"onnxruntime-{onnxruntime.__version__.rpartition('.')[0]}"
    model = graph(f"({dtype}[2] x) => ({dtype}[2] y) {{ y = {op} (x) }}")
    try:
        refused = errors(model, name)
    except onnxwright.UsageError:
        pytest.skip(f"There is no target {name}.")
    if refused:
        with pytest.raises(Exception, match="NOT_IMPLEMENTED"):
            run(model, feeds(model, [2]))
    else:
        assert run(model, feeds(model, [2]))[0].shape == (2,)


def test_a_kernel_that_an_old_onnxruntime_lacks():
    model = graph("(double[2] x) => (double[2] y) { y = Cos (x) }")
    assert [f.message for f in errors(model, "onnxruntime-1.16")] == [
        "onnxruntime-1.16 has no Cos on float64."
    ]


def test_the_targets_command(capsys):
    assert main(["targets", "--json"]) == 0
    listed = {each["name"]: each for each in json.loads(capsys.readouterr().out)["targets"]}
    assert listed[TENSORRT]["opsets"] == [7, 17]
    assert listed["onnxruntime-1.17"]["ir_version"] == 9
    for arguments in ([], [TENSORRT]):
        assert main(["targets", *arguments]) == 0
        assert "not confirmed on a GPU" in " ".join(capsys.readouterr().out.split())
    assert main(["targets", "tensorrt-7"]) == 2

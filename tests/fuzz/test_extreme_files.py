"""Files and arguments that once took unbounded time or memory, or ended in a traceback."""

import json
import signal

import numpy as np
import onnx
import pytest
from models import graph

import onnxwright
from onnxwright._targets import effort

HEAD = "format = 1\nopsets = [11, 18]\n"
NEGATION = graph("(float[N] x) => (float[N] y) { y = Neg(x) }")


def saved(content, path):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def conditional(when, folder, operator="*"):
    table = (
        f'[conditions.c]\noperators = ["{operator}"]\nmessage = "No."\nwhen = {json.dumps(when)}'
    )
    return saved(HEAD + table, folder / "target.toml")


def test_a_finding_on_a_node_whose_notes_are_not_utf8(tmp_path):
    model = graph("(float[2] x) => (float[2] y) { y = Softmax <axis = 5> (x) }")
    model.graph.node[0].doc_string = 'File "gr##e.py", line 3'
    path = saved(model.SerializeToString().replace(b"##", b"\xf6\xdf"), tmp_path / "model.onnx")
    assert onnxwright.check(path).findings[0].source == "gr\ufffd\ufffde.py:3"


def test_a_data_file_whose_name_is_not_utf8(tmp_path):
    model = graph("() => (float[2] w) {}", w=(2,))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "gr##e")
    path = saved(model.SerializeToString().replace(b"##", b"\xf6\xdf"), tmp_path / "model.onnx")
    with pytest.raises(onnxwright.UsageError, match="data file of tensor 'w' is not UTF-8"):
        onnxwright.check(path)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('"\\' * 300_001, "not valid ONNX text"),
        ('<doc_string: "\\\n"> g (' + "seq(" * 100_000 + '"', "nests brackets"),
    ],
    ids=["open quotes", "brackets behind an escaped line end"],
)
def test_text_models(text, said, tmp_path):
    with pytest.raises(onnxwright.UsageError, match=said):
        onnxwright.check(saved(text, tmp_path / "model.onnxtxt"))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("ir_version = 0x" + "f" * 5000, "line 3: 'ir_version' is a number of more than 64 bits"),
        ("a" + ".a" * 200_000 + " = 1", "more than 32 dotted parts"),
        ("types = " + "[" * 100 + "]" * 100, "'types' nests too deeply"),
        ("\n" * 300_000 + "typos = 1", "line 300003: 'typos' is not a known key"),
    ],
    ids=["long number", "long key", "deep list", "blank lines"],
)
def test_target_files(line, said, tmp_path):
    with pytest.raises(onnxwright.UsageError, match=said):
        onnxwright.targets(saved(HEAD + line, tmp_path / "target.toml"))


@pytest.mark.parametrize(
    ("when", "said"),
    [
        ("len(" + "(a + a for a in " * 40 + "[[1]]" + ")" * 41, "too many steps"),
        ("len(" + "([a, a] for a in " * 40 + "[1]" + ")" * 41, "too many steps"),
        ("all(" * 12 + "1" + " for a in 'abcdefgh')" * 12, "too many steps"),
        ("max(" + "(a * a for a in " * 40 + "[3]" + ")" * 41, "grows too large"),
    ],
    ids=["long list", "deep list", "many turns", "large number"],
)
def test_conditions_that_ask_for_too_much(when, said, tmp_path, monkeypatch):
    monkeypatch.setattr(effort, "_MOST_WORK", 100_000)
    with pytest.raises(onnxwright.UsageError, match=f"'conditions.c' cannot be judged.*{said}"):
        onnxwright.check(NEGATION, target=conditional(when, tmp_path))


def test_a_condition_may_read_a_whole_weight(tmp_path, monkeypatch):
    monkeypatch.setattr(effort, "_MOST_WORK", 1000)
    model = graph("(float[1000] x) => (float[1000] y) { y = Add(x, w) }", w=(1000,))
    target = conditional("all(0 < a and a < 2 for a in inputs[1].values)", tmp_path)
    assert [each.message for each in onnxwright.check(model, target=target).findings] == ["No."]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="It needs POSIX timers.")
def test_a_regular_expression_that_backtracks(tmp_path, monkeypatch):
    monkeypatch.setattr(effort, "_MOST_MATCHING_SECONDS", 0.05)
    before = signal.getsignal(signal.SIGVTALRM)
    target = conditional(f"matches('(a*)*b', '{'a' * 60}')", tmp_path)
    with pytest.raises(onnxwright.UsageError, match="takes too long to match"):
        onnxwright.check(NEGATION, target=target)
    assert signal.getsignal(signal.SIGVTALRM) == before
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)


def test_a_node_that_is_refused_only_in_its_place_is_an_obstacle(tmp_path):
    model = graph("(float[N] x) => (int32[N] y) { y = Cast <to = 6> (x) }", opset=21, ir_version=10)
    with pytest.raises(onnxwright.ModelError, match=r"Cast 'y'\s+No\."):
        onnxwright.optimize(model, target=conditional("outputs[0].is_output", tmp_path, "Cast"))


@pytest.mark.parametrize(
    "sizes",
    [
        {"dims": ["N"]},
        {"dims": {"N": np.ones(2)}},
        {"input_shapes": [3]},
        {"input_shapes": {"x": 3}},
        {"input_shapes": {"x": "N"}},
    ],
)
def test_sizes_of_the_wrong_type(sizes):
    with pytest.raises(onnxwright.UsageError, match="size"):
        onnxwright.signature(NEGATION, **sizes)


@pytest.mark.filterwarnings("error")
def test_python_does_not_warn_about_a_condition(tmp_path):
    target = conditional(r"matches('[[N]e\w', op)", tmp_path)
    assert onnxwright.check(NEGATION, target=target).findings[0].message == "No."

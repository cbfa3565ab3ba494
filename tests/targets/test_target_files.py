"""A user's own target: what it can say, and what is said about a fault in it."""

import re
from pathlib import Path

import pytest
from models import graph

import onnxwright

HEAD = "format = 1\nopsets = [11, 18]\n"
CONDITION = HEAD + '[conditions.mine]\noperators = ["*"]\nmessage = "Näh."\n'
POOL = graph(
    "(float[N, 3, 8, 8] x) => (float[N, 3, 7, 7] y) { y = MaxPool <kernel_shape = [2, 2]> (x) }"
)


@pytest.fixture
def target(tmp_path):
    def write(text, name="mine.toml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def messages(model, target):
    return [finding.message for finding in onnxwright.check(model, target=target).findings]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_files_saved_on_windows(target, encoding):
    assert messages(POOL, target(CONDITION.replace("\n", "\r\n"), encoding=encoding)) == ["Näh."]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("", "lacks the key 'format'"),
        ("format = 1", "lacks the key 'opsets'"),
        ("format = 2\nnovel = 1", "line 1: 'format' is 2.*Upgrade"),
        (HEAD + "types = [", "not valid TOML"),
        (HEAD + "= 3", "line 3"),
        (HEAD + "# typs = 1\n\ntyps = []", "line 5: 'typs' is not a known key.*'types'"),
        (HEAD + 'types = ["float33"]', "line 3: 'types' cannot be 'float33'"),
        (HEAD + 'functions = "no"', "line 3: 'functions' must be true or false"),
        (HEAD + "ir_version = true", "must be an integer"),
        (HEAD + 'runtime = "tvm"', "'runtime' cannot be 'tvm'"),
        ("format = 1\nopsets = [17, 11]", "line 2: 'opsets' must be the first opset and the last"),
        (HEAD + 'extends = "mine.toml"', "cycle: mine.toml -> mine.toml"),
        (HEAD + 'extends = "nothing"', "line 3: 'extends' leads nowhere"),
        (HEAD + "[operators]\nRelu = true\nEinsun = false", "line 5: .*Did you mean 'Einsum'"),
        (HEAD + "[operators]\nRelu = false", "accepts nothing"),
        (HEAD + "[operators]\nRelu = { typ = [] }", "line 4: 'operators.Relu.typ'"),
        (HEAD + "[conditions.a]\noperators = []", "lacks the key 'message'"),
        (CONDITION + 'when = "opset >"', "line 6: 'conditions.mine.when' is not a valid"),
        (CONDITION + 'when = "mode == 1"', "no name mode"),
        (CONDITION + 'when = "inputs[0].rang == 1"', "no property rang"),
        (CONDITION + "when = \"open('x')\"", "no function open"),
        (CONDITION + 'when = "2 ** 3"', "cannot use Pow"),
        (CONDITION + 'when = "op > 1"', "'conditions.mine' cannot be judged for MaxPool 'y'"),
    ],
)
def test_a_fault_is_named_with_its_place(target, text, expected):
    with pytest.raises(onnxwright.UsageError, match=f"mine.toml.*{expected}"):
        onnxwright.check(POOL, target=target(text))


def test_unusable_names_and_files(target, tmp_path):
    for given, expected in (
        ("tensorrt", "tensorrt-8.6"),
        (tmp_path, "Cannot read"),
        (3, "a name or a path"),
        (target(CONDITION, encoding="cp1252"), "line 5: This is not UTF-8"),
    ):
        with pytest.raises(onnxwright.UsageError, match=expected):
            onnxwright.targets(given)


@pytest.mark.parametrize(
    "expression, truth",
    [
        ("attr.kernel_shape == [2, 2] and attr.auto_pad == 'NOTSET'", True),
        ("'auto_pad' in given or any(step > 1 for step in attr.dilations)", False),
        ("inputs.X.rank == 4 and inputs[0].type == 'float32' and inputs[0].is_input", True),
        ("outputs.Indices.present or inputs[0].static or inputs[0].constant", False),
        ("inputs[0].shape[0] == outputs[0].shape[0] < inputs[0].shape[0] + 1", True),
        ("inputs[0].shape[0] > 4", None),
        ("not inputs[0].shape[0] > 4", None),
        ("inputs[0].shape[0] > 4 or opset == 18", True),
        ("inputs[0].shape[0] > 4 and opset == 17", False),
        ("any(size == 3 for size in inputs[0].shape)", True),
        ("all(size < 9 for size in inputs[0].shape)", None),
        ("max(inputs[0].shape[1:]) % 3 == 2", True),
        ("inputs[0].values[0] == 1", None),
    ],
)
def test_when_needs_proof_and_so_does_unless(target, expression, truth):
    assert bool(messages(POOL, target(CONDITION + f'when = "{expression}"'))) is (truth is True)
    assert bool(messages(POOL, target(CONDITION + f'unless = "{expression}"'))) is (not truth)


@pytest.mark.parametrize("opset, node", [(11, "<axes = [1]> (x)"), (13, "(x, axes)")])
def test_a_parameter_is_found_as_attribute_or_input(target, opset, node):
    weights = {"axes": [1]} if opset == 13 else {}
    model = graph(
        f"(float[2, 3] x) => (float[2, 1] y) {{ y = ReduceSum {node} }}", opset, **weights
    )
    assert messages(model, target(CONDITION + 'when = "attr.axes == [1]"')) == ["Näh."]


@pytest.mark.parametrize(
    "entry, expected",
    [
        ('"*" = true', []),
        ('"*" = true\nMaxPool = false', ["mine has no MaxPool."]),
        ("Relu = true", ["mine has no MaxPool."]),
        ("MaxPool = { opsets = [11, 12] }", ["mine has no MaxPool of opset 18."]),
        ('MaxPool = { types = ["float16"] }', ["mine has no MaxPool on float32."]),
        ('MaxPool = [{ types = { T = ["int8"] } }, { types = { T = ["float"] } }]', []),
    ],
)
def test_operators(target, entry, expected):
    assert messages(POOL, target(f"{HEAD}[operators]\n{entry}")) == expected


def test_extending_merges_entry_by_entry(target):
    target(CONDITION, "base.toml")
    child = 'format = 1\nextends = "base.toml"\n'
    assert messages(POOL, target(child + "operators.Relu = false")) == ["Näh."]
    assert messages(POOL, target(child + "conditions.mine = false")) == []
    assert messages(POOL, target(child + "operators.MaxPool = false")) == ["mine has no MaxPool."]


def test_the_manuals_example_loads(target):
    page = (Path(__file__).parents[2] / "docs" / "targets.md").read_text()
    (mine,) = onnxwright.targets(target(re.search(r"(?s)```toml\n(.*?)```", page)[1]))
    assert (mine.opsets, mine.missing, "Conv" in mine.operators) == ([11, 15], ["Einsum"], True)

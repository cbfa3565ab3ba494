"""docs/findings.md lists every code that the source can emit, and an example gives each."""

import ast
import re
import tomllib
from pathlib import Path

import onnx
import pytest

import onnxwright
from onnxwright._check import ADVICE

PAGE = (Path(__file__).parents[2] / "docs" / "findings.md").read_text()
LISTED = [
    (code, severity.lower())
    for severity, section in re.findall(r"(?ms)^## (Error|Warning)s\b(.*?)(?=^## |\Z)", PAGE)
    for code in re.findall(r"(?m)^- `([\w-]+)`", section)
]
EXAMPLES = tomllib.loads(Path(__file__).with_name("finding_examples.toml").read_text())
HEADER = '<ir_version: 9, opset_import: ["" : 18]>'
CODE_POSITION = {
    **dict.fromkeys(("fail", "report", "warn", "Fault", "_warning"), 0),
    **dict.fromkeys(("same", "at_least", "quotient", "expect", "stretches"), 2),
}


def codes_written_in(path):
    tree = ast.parse(path.read_text())
    constants = {
        node.targets[0].id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    }
    for call in ast.walk(tree):
        if isinstance(call, ast.Call):
            position = CODE_POSITION.get(getattr(call.func, "attr", getattr(call.func, "id", "")))
            if position is not None and position < len(call.args):
                code = call.args[position]
                code = constants.get(code.id) if isinstance(code, ast.Name) else code
                if isinstance(code, ast.Constant):
                    yield code.value


def test_every_code_in_the_source_has_advice():
    package = Path(onnxwright.__file__).parent
    paths = [*package.glob("_check/*.py"), *package.glob("_ops/**/*.py")]
    written = {code for path in paths for code in codes_written_in(path)}
    assert {"axis", "cycle", "unused-input", "recurrent-shape"} <= written
    assert written <= ADVICE.keys()


def test_the_page_lists_every_code_once():
    assert sorted(code for code, _ in LISTED) == sorted(ADVICE) == list(EXAMPLES)


@pytest.mark.parametrize("code, severity", LISTED)
def test_example_gives_its_code(code, severity):
    text, repaired = EXAMPLES[code]["model"], EXAMPLES[code].get("repaired", False)
    model = onnx.parser.parse_model(text if text.startswith("<") else HEADER + text)
    if code == "not-expressible":
        with pytest.raises(onnxwright.ModelError, match=code):
            onnxwright.optimize(model, opset=11)
        return
    if code.startswith("target-"):
        found = onnxwright.check(model, target=EXAMPLES[code]["target"]).findings
        assert {(finding.code, finding.severity) for finding in found} == {(code, severity)}
        assert onnxwright.check(model).findings == []
        return
    (finding,) = onnxwright.check(model).findings
    assert (finding.code, finding.severity, finding.repairable) == (code, severity, repaired)
    if repaired:
        assert onnxwright.check(onnxwright.repair(model).model).findings == []
    elif severity == "error":
        with pytest.raises(onnxwright.ModelError, match=code):
            onnxwright.repair(model)

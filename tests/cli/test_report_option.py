"""`--report` on the commands."""

import json
from pathlib import Path

import onnx
import pytest
from models import graph

import onnxwright
from onnxwright._api import reporting
from onnxwright._cli import main
from onnxwright._io import StagedModel

TEXT = "(float[N, 32] x) => (float[N, 32] y) { i = Identity (x) [layer] y = MatMul (i, w) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(graph(TEXT, w=(32, 32)), "in.onnx")
    onnx.save(graph(TEXT, w=(33, 32)), "bad.onnx")


def run(line):
    return main(line.split())


def files():
    return sorted(path.name for path in Path().iterdir())


def report():
    return Path("r.md").read_text("utf-8")


def test_json_stays_alone_on_stdout(capsys):
    assert run("optimize in.onnx out.onnx --json --report r.md") == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["nodes_after"] == 1 and "r.md" in err
    assert report().startswith("# Verified") and "| Simplifying |" in report()


@pytest.mark.parametrize("line", ["check bad.onnx", "optimize bad.onnx out.onnx"])
def test_a_refused_model_is_reported(line):
    Path("out.onnx").write_text("older")
    assert run(f"{line} --report r.md") == 1
    assert report().startswith("# Failed") and "● MatMul 'layer'" in report()
    assert report().count("32 columns meet 33 rows") == 1
    assert Path("out.onnx").read_text() == "older"


def test_a_result_that_differs_is_reported(monkeypatch):
    write = StagedModel.write

    def spoiling(self, proto, payloads):
        spoiled = graph(TEXT.replace("Identity", "Neg"), w=(32, 32))
        write(self, spoiled if self.destination.name == "out.onnx" else proto, payloads)

    monkeypatch.setattr(StagedModel, "write", spoiling)
    assert run("optimize in.onnx out.onnx --report r.md") == 1
    assert report().startswith("# Failed: the original and the result differ")
    assert "out.onnx" not in files()


def test_models_that_differ_are_reported():
    onnx.save(graph(TEXT.replace("y = MatMul", "y = Gemm <alpha = 1.05>"), w=(32, 32)), "b.onnx")
    assert run("verify in.onnx b.onnx --report r.md") == 1
    assert "● MatMul 'layer'" in report() and "● Gemm 'layer'" in report() and "▲" in report()


def test_a_model_that_is_overwritten_is_still_drawn_as_it_was():
    model = graph(TEXT, w=(32, 32))
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("i", 1, [7]))
    onnx.save(model, "in.onnx")
    assert run("optimize in.onnx in.onnx --report r.md") == 0
    assert "● Identity 'i'" in report()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("out.onnx --report r.pdf", ".html or .md"),
        ("out.onnx --report absent/r.md", "folder does not exist"),
        ("out.onnx --report folder.md", "is a folder"),
        ("out.md --report ./out.md", "the model's file"),
    ],
)
def test_a_bad_path_is_refused_before_the_work(arguments, said, capsys, monkeypatch):
    Path("folder.md").mkdir()
    monkeypatch.setattr(onnxwright, "optimize", lambda *_, **__: pytest.fail("It ran."))
    assert run(f"optimize in.onnx {arguments}") == 2
    assert said in capsys.readouterr().err and files() == ["bad.onnx", "folder.md", "in.onnx"]


def test_bad_usage_and_ctrl_c_leave_an_older_report(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("r.md").write_text("older")
    assert run("check absent.onnx --report r.md") == 2
    monkeypatch.setattr(reporting, "rendered", interrupt)
    assert run("check in.onnx --report r.md") == 130
    assert "Only the report is missing" in capsys.readouterr().err
    assert report() == "older" and files() == ["bad.onnx", "in.onnx", "r.md"]


def test_an_export_is_reported():
    pytest.importorskip("torch")
    Path("net.py").write_text(
        "import torch\ndef build():\n    return torch.nn.Linear(4, 2), (torch.ones(3, 4),)\n"
    )
    assert run("export net.py:build net.onnx --report r.md") == 0
    assert report().startswith("# Verified: the model computes what PyTorch does")
    assert "| Capturing |" in report() and "\\[3, 2\\]" in report()

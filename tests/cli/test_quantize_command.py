"""`quantize` on the command line: its options, its summary and its report."""

import io
import json
import re

import numpy as np
import onnx
import pytest
from models import graph
from rich.console import Console

import onnxwright
from onnxwright._cli import main, terminal


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)

    def normal(*shape, scale=1.0):
        return random.normal(0, scale, shape).astype(np.float32)

    model = graph(
        """(float[N, 16, 12, 12] x) => (float[N, 10] scores) {
        first = Conv (x, w1, b) a = Relu (first) second = Conv (a, w2, b) c = Relu (second)
        pooled = GlobalAveragePool (c) flat = Flatten (pooled) scores = MatMul (flat, w3) }""",
        w1=normal(32, 16, 3, 3, scale=0.1),
        w2=normal(32, 32, 3, 3, scale=0.1),
        w3=normal(32, 10),
        b=normal(32, scale=0.1),
    )
    onnx.save(model, "in.onnx")
    np.save("samples.npy", normal(16, 16, 12, 12))
    return tmp_path


def quantize(*options, output="out.onnx"):
    return main(["quantize", "in.onnx", output, "--calibration", "samples.npy", *options])


def test_the_summary_and_the_report_tell_the_same(files, capsys):
    assert quantize("--report", "report.md") == 0
    summary, report = capsys.readouterr().out, (files / "report.md").read_text("utf-8")
    figures = re.search(r"(?m)^scores +(\S+) +(\S+) +(\S+) +(\S+%)$", summary).groups()
    assert 0 < float(figures[0]) < 0.05 and float(figures[2]) > 0.99
    assert f"| scores | {' | '.join(figures)} |" in report
    assert re.search(r"(?m)^second +Conv +static +\d+\.\d%$", summary)
    assert re.search(r"Speed-up +\d", summary) and summary.endswith("Wrote out.onnx.\n")
    assert onnxwright.check("out.onnx").findings == []


@pytest.mark.parametrize(("cpu", "codes"), [("avx2", []), ("arm64", ["quantized-saturation"])])
def test_check_warns_only_of_weights_that_are_not_for_every_x86(files, cpu, codes):
    assert quantize("--cpu", cpu) == 0
    assert [finding.code for finding in onnxwright.check("out.onnx").findings] == codes


def test_json_is_all_that_is_printed_and_the_input_may_be_replaced(files, capsys):
    before = (files / "in.onnx").stat().st_size
    assert quantize("--json", "--report", "report.html", output="in.onnx") == 0
    result = json.loads(capsys.readouterr().out)
    assert result["bytes_before"] == before > 2 * (files / "in.onnx").stat().st_size
    assert [layer["node"] for layer in result["layers"]] == ["first", "second", "scores"]
    assert (files / "report.html").read_text("utf-8").count("<rect") == 3


@pytest.mark.parametrize(
    ("option", "text", "meant"),
    [
        ("--mean", "0.485,0.456,0.406", [0.485, 0.456, 0.406]),
        ("--mean", "[0.485, 0.456, 0.406]", [0.485, 0.456, 0.406]),
        ("--std", "0.2 0.3 0.4", [0.2, 0.3, 0.4]),
        ("--std", ".5", [0.5]),
        ("--size", "224", [224]),
        ("--size", "480X640", [480, 640]),
        ("--size", "(480, 640)", [480, 640]),
        ("--max-error", "5%", 0.05),
        ("--max-error", "1e-2", 0.01),
        ("--weights", "INT4", "int4"),
    ],
)
def test_options_as_people_type_them(monkeypatch, option, text, meant):
    given = {}

    def stop(*_, **keywords):
        given.update(keywords)
        raise onnxwright.UsageError("That is far enough.")

    monkeypatch.setattr(onnxwright, "quantize", stop)
    quantize(option, text)
    assert given[option[2:].replace("-", "_")] == meant


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("--mean", "imagenet"),
        ("--std", ""),
        ("--size", "224x"),
        ("--size", "22.4"),
        ("--max-error", "5%%"),
        ("--max-error", "nan"),
        ("--cpu", "pentium"),
        ("--weights", "int3"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_written(files, capsys, option, text):
    assert quantize(option, text) == 2
    assert text in capsys.readouterr().err
    assert not (files / "out.onnx").exists()


@pytest.mark.parametrize(
    ("stage", "shown"),
    [
        ("Fitting (15 of 30)", r"Fitting ━{15} +15 of 30"),
        ("Compiling (9 of 9 files done)", r"Compiling ━{30} 9 of 9 files done"),
        ("Reading [bold] (slowly)", r"Reading \[bold\] \(slowly\)"),
    ],
)
def test_counted_steps_get_a_bar(stage, shown):
    console = Console(file=io.StringIO(), width=80, color_system=None, legacy_windows=False)
    console.print(terminal._with_bar(stage))
    assert re.fullmatch(shown, console.file.getvalue().strip())

"""Each page's examples run in order, in a folder that holds the files that they speak of.

A block whose first line is a comment with a file's name is that file: an excerpt of onnxwright's
source, or a file of the reader's that later commands use.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from manual import PAGES, ROOT, blocks
from models import feeds, graph
from PIL import Image
from typer.main import get_command

import onnxwright
from onnxwright._cli import main
from onnxwright._cli.app import app

NOT_RUN = {
    r"pip install|onnxwright export hf:": "It downloads.",
    r"onnxwright .* smol\b": "It needs that download.",
    r"scripts/": "It installs, and downloads.",
    r"(cd benchmarks|python benchmarks/)": "It takes minutes, and needs real models.",
    r"onnxwright view": "It serves until Ctrl-C.",
    r"onnxwright compile .* --platform": "It takes zig a minute.",
}
"""Commands of onnxwright's among these are still parsed."""

NOT_CODE = {"", "text", "diff", "js"}
"""Output, diagrams and JavaScript."""

MODEL = """(float[batch, 3, 224, 224] x) => (float[batch, 10] logits) {
    features = Conv <strides = [112, 112]> (x, filters)
    active = Relu (features)
    same = Identity (active)
    hidden = Flatten (same)
    logits = MatMul (hidden, weight)
}"""


def blocks_with_files(page):
    for block in blocks(page):
        file = re.match(r"(?:#|//) ([\w/]+\.(?:py|c))\n", block.text)
        yield block, file and file[1]


def write_models():
    """Before each block, since an earlier one may have written over them."""
    weights = {"filters": (16, 3, 2, 2), "weight": (64, 10)}
    model = graph(MODEL, opset=17, ir_version=8, **weights)
    for name in ("model.onnx", "small.onnx"):
        onnx.save(model, name)
    onnx.save(graph(MODEL.replace("Relu", "Abs"), 17, 8, **weights), "suspect.onnx")
    np.savez("sample.npz", **feeds(model, [1]))


def write_calibration_data():
    random = np.random.default_rng(0)
    for folder in ("samples", "photos"):
        Path(folder).mkdir()
    for number in range(8):
        np.savez(f"samples/{number}.npz", x=random.random((3, 224, 224), np.float32))
        Image.fromarray(random.integers(0, 256, (24, 32, 3), np.uint8)).save(f"photos/{number}.png")


def write_readers_files(page):
    for block, file in (*blocks_with_files(ROOT / "README.md"), *blocks_with_files(page)):
        if file and not file.startswith("_"):
            Path(file).write_text(block.text)
    if "--calibration" in page.read_text("utf-8"):
        write_calibration_data()
    if "program.pt2" in page.read_text("utf-8"):
        torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), "program.pt2")


def run_command(line):
    words = shlex.split(line, comments=True)
    if any(re.match(rule, line) for rule in NOT_RUN):
        program, *rest = words
        if program == "onnxwright":
            get_command(app).commands[rest[0]].make_context(rest[0], rest[1:])
    elif words[0] == "onnxwright":
        assert main(words[1:]) == ("# exit status 1" in line), line
    else:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        subprocess.run(words, check=True, timeout=120, env=os.environ | {"PATH": path})


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(block.language not in NOT_CODE for block in blocks(page))],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["--version"])  # Attaches the commands.
    write_readers_files(page)
    names = {"__name__": "reader"}
    for block, file in blocks_with_files(page):
        write_models()
        place = f"{page.name}:{block.line}"
        if file and file.startswith("_"):
            source = (ROOT / "src" / "onnxwright" / file).read_text("utf-8")
            assert block.text.partition("\n")[2] in source, place
        elif file:
            users = (each.text for each in blocks(page) if each.language == "sh")
            assert any(file in commands for commands in users), place
        elif block.language == "sh":
            for line in filter(None, block.text.replace("\\\n", " ").splitlines()):
                run_command(line)
        elif block.text.startswith("# Needs"):
            compile(block.text, place, "exec")
        elif block.language == "python":
            exec(compile(block.text, place, "exec"), names)
        elif block.language == "toml":
            Path("mine.toml").write_text(block.text)
            assert onnxwright.targets("mine.toml")[0].name == "mine"
        else:
            assert block.language in NOT_CODE, place

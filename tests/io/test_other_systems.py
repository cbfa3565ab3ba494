"""What Windows and macOS demand of a save, in forms that can fail on Linux too."""

import errno
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import open_files
import pytest
from models import feeds, graph, operators, run

import onnxwright
from onnxwright._cli import main
from onnxwright._io import StagedModel, filesystem, materialize, read
from onnxwright._runtime import open_session

MODEL = graph(
    "(float[N, 160] x) => (float[N, 128] y) { i = Identity (x) y = MatMul (i, w) }", w=(160, 128)
)
INPUTS = feeds(MODEL, [2])


def save(path, location=None):
    copy = onnx.ModelProto.FromString(MODEL.SerializeToString())
    onnx.save(copy, path, save_as_external_data=bool(location), location=location)
    return path


def assert_right(path):
    np.testing.assert_allclose(run(onnx.load(path), INPUTS)[0], run(MODEL, INPUTS)[0], rtol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="The guard reads /proc.")
@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(
    "offence",
    [
        lambda held, other: held.rename(other),
        lambda held, other: other.replace(held),
        lambda held, other: held.unlink(),
        lambda held, other: shutil.rmtree(held.parent, ignore_errors=True),
        lambda held, other: held.parent.rename(other.with_name("moved")),
    ],
    ids=["rename", "replace", "remove", "remove folder", "rename folder"],
)
def test_the_guard_notices(offence, mapped, tmp_path):
    (tmp_path / "folder").mkdir()
    model = save(tmp_path / "folder" / "m.onnx", "held")
    held, other = model.with_name("held"), save(tmp_path / "other")
    with open_files.watching() as offences, held.open("rb") as file:
        if mapped:
            file.close()
            _session = open_session(model)
        save(tmp_path / "free").unlink()
        assert not offences
        offence(held, other)
    assert len(offences) == 1


@pytest.mark.parametrize("location", [None, "weights.bin", "m.onnx.data"])
@pytest.mark.parametrize(
    "command", ["optimize", "optimize --fp16", "shapes", "repair", "extract --outputs y"]
)
def test_each_command_writes_over_its_input(command, location, tmp_path):
    path = str(save(tmp_path / "m.onnx", location))
    name, *options = command.split()
    for _ in range(2):
        assert main([name, path, path, *options]) == 0
    np.testing.assert_allclose(run(onnx.load(path), INPUTS)[0], run(MODEL, INPUTS)[0], atol=0.05)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("location", [None, "m.onnx.data"])
def test_a_report_shows_the_model_that_was_replaced(location, tmp_path, capsys):
    path, report = str(save(tmp_path / "m.onnx", location)), tmp_path / "r.md"
    assert main(["optimize", path, path, "--report", str(report)]) == 0
    assert "warning" not in capsys.readouterr().err
    assert "Identity" in report.read_text("utf-8") and "Identity" not in operators(onnx.load(path))
    assert_right(path)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("change", ["remove", "shorten", "rewrite"])
def test_weights_are_not_read_from_a_file_that_has_changed(change, tmp_path):
    path = save(tmp_path / "m.onnx")
    os.utime(path, (1e9, 1e9))
    document, size = read(path), path.stat().st_size
    if change == "remove":
        path.unlink()
    else:
        path.write_bytes(bytes(size if change == "rewrite" else 10))
    with pytest.raises(onnxwright.UsageError, match=r"m\.onnx was changed or removed"):
        materialize(document.proto, document.payloads)


def test_a_change_of_working_directory_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    document = read(save(Path("m.onnx")))
    monkeypatch.chdir(tmp_path.parent)
    weight = materialize(document.proto, document.payloads).graph.initializer[0]
    assert weight == MODEL.graph.initializer[0]


def test_more_data_files_than_a_process_may_open(tmp_path):
    """PyTorch writes a file for each tensor, and macOS lets a process open 256."""
    resource = pytest.importorskip("resource", reason="Only POSIX can lower the limit.")
    steps = " ".join(f"t{n + 1} = Add (t{n}, w{n})" for n in range(300))
    weights = {f"w{n}": (512,) for n in range(300)}
    model = graph(f"(float[512] t0) => (float[512] t300) {{ {steps} }}", **weights)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        onnxwright.shapes(tmp_path / "m.onnx", tmp_path / "out.onnx")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (tmp_path / "out.onnx.data").stat().st_size == 300 * 2048


@pytest.mark.parametrize(
    ("location", "alias"),
    [("OUT.onnx.data", "out.onnx.data"), ("e\u0301.onnx.data", "é.onnx.data")],
)
def test_the_inputs_data_survives_under_another_spelling(location, alias, tmp_path):
    source = save(tmp_path / "in.onnx")
    model = onnx.load(source)
    weight = model.graph.initializer[0]
    (tmp_path / location).write_bytes(weight.raw_data)
    onnx.external_data_helper.set_external_data(weight, location)
    weight.ClearField("raw_data")
    source.write_bytes(model.SerializeToString())
    if not (tmp_path / alias).exists():  # This file system tells the two apart.
        os.link(tmp_path / location, tmp_path / alias)
    onnxwright.optimize(source, tmp_path / alias.removesuffix(".data"), verify=False)
    assert (tmp_path / alias).samefile(tmp_path / location)
    assert (tmp_path / alias.replace(".data", ".1.data")).exists()


@pytest.mark.parametrize(("refusals", "written"), [(2, True), (99, False)])
def test_an_output_that_another_program_holds(refusals, written, tmp_path, monkeypatch):
    path, rename, attempts = save(tmp_path / "m.onnx"), Path.replace, []

    def refuse(self, target):
        attempts.append(target)
        if len(attempts) <= refusals:
            raise OSError(errno.EACCES, "Access is denied")
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", refuse)
    monkeypatch.setattr(filesystem, "_WAITS", (0, 0, 0))
    if written:
        onnxwright.optimize(path, path, verify=False)
    else:
        with pytest.raises(onnxwright.UsageError, match="open in another program"):
            onnxwright.optimize(path, path, verify=False)
    assert ("Identity" in operators(onnx.load(path))) != written
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_that_cannot_be_removed_yet_goes_later(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        with StagedModel(tmp_path / "a.onnx") as staged:
            save(staged.path)
    assert staged.path.exists()
    with StagedModel(tmp_path / "b.onnx"):
        pass
    assert not list(tmp_path.iterdir())


def test_a_read_only_output(tmp_path):
    path = save(tmp_path / "m.onnx")
    path.chmod(0o444)
    if os.name == "nt" and not os.access(path, os.W_OK):
        with pytest.raises(onnxwright.UsageError, match="it is read-only"):
            onnxwright.optimize(path, path, verify=False)
    else:
        mode = path.stat().st_mode
        onnxwright.optimize(path, path, verify=False)
        assert path.stat().st_mode == mode and "Identity" not in operators(onnx.load(path))
    assert list(tmp_path.iterdir()) == [path]

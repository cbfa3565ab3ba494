import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import graph

import onnxwright
from onnxwright import ExecutionSession, ModelError, UsageError
from onnxwright._cli import main

X = np.arange(6, dtype="f").reshape(2, 3)


def shifting():
    return graph("(float[N, 3] x) => (float[?, ?] y) {y = Add(x, c)}", c=np.float32([1, 2, 3]))


def require_shifts(library):
    np.testing.assert_array_equal(ExecutionSession(library).run([X])[0], X + np.float32([1, 2, 3]))


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def wrapped_compiler(tmp_path, monkeypatch, before):
    """gcc, after a line of shell."""
    script = tmp_path / "cc"
    script.write_text(f'#!/bin/sh\n{before}\nexec gcc "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("CC", str(script))
    monkeypatch.setenv("CFLAGS", "-O0")


def test_the_command_compiles_and_verifies(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(shifting(), "model.onnx")
    assert main(["compile", "model.onnx", "model.so", "--json", "--dim", "N=2"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["verification"]["status"], result["tag"]) == ("passed", "model")
    assert main(["signature", "model.so", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == result["signature"]
    assert result["signature"]["outputs"][0]["dims"] == [2, 3]
    assert main(["compile", "model.onnx", "model.so", "--no-verify", "--tag", "NONE"]) == 0
    assert "Wrote model.so" in capsys.readouterr().out
    assert ExecutionSession("model.so").entry_points() == ["run_main_graph"]
    assert names_in(tmp_path) == ["model.onnx", "model.so"]


def test_the_same_bytes_come_from_any_folder_and_from_the_emitted_sources(tmp_path):
    (odd := tmp_path / """a b'c"d $HOME @x,\\""").mkdir()
    name = "-m' $(x).so"
    onnxwright.compile(shifting(), tmp_path / name, verify=False)
    onnxwright.compile(shifting(), odd / name, verify=False, emit_c=odd / "c")
    require_shifts(odd / name)
    environment = {"CC": "gcc"} | os.environ
    subprocess.run([odd / "c" / "build.sh"], check=True, env=environment)
    assert len({(folder / name).read_bytes() for folder in (tmp_path, odd, odd / "c")}) == 1


def test_sources_replace_only_earlier_sources(tmp_path):
    (folder := tmp_path / "c").mkdir()
    (folder / "graph.c").write_text("mine")
    with pytest.raises(UsageError, match=r"holds a graph\.c of its own"):
        onnxwright.compile(shifting(), tmp_path / "m.so", verify=False, emit_c=folder)
    assert (names_in(tmp_path), names_in(folder)) == (["c"], ["graph.c"])
    (folder / "graph.c").rename(folder / "client.c")
    for _ in range(2):
        onnxwright.compile(shifting(), tmp_path / "m.so", verify=False, emit_c=folder)
    assert (folder / "client.c").read_text() == "mine"


def test_inputs_with_defaults_become_constants(tmp_path):
    model = shifting()
    model.graph.input.append(onnx.helper.make_tensor_value_info("c", 1, [3]))
    result = onnxwright.compile(model, tmp_path / "m.so", strict=True)
    assert result.notes == ["Inputs that have a default are constants in the library: 'c'."]
    require_shifts(tmp_path / "m.so")


def test_all_that_cannot_be_compiled_is_in_one_message(tmp_path):
    model = graph(
        "(float[2] x) => (float[2] y, float[2] z) {y = my.First(x) z = my.Second(x)}",
        domains=["my"],
    )
    (library := tmp_path / "m.so").write_text("older")
    with pytest.raises(ModelError, match=r"(?s)^The model cannot be compiled.*First.*Second"):
        onnxwright.compile(model, library, emit_c=tmp_path / "c")
    assert (names_in(tmp_path), library.read_text()) == (["m.so"], "older")


@pytest.mark.parametrize(
    ("declared", "message"),
    [("string[2]", "'x' has type string"), ("float[]", "'x' has no rank.*--input-shape")],
)
def test_inputs_that_no_library_takes_are_refused(tmp_path, declared, message):
    with pytest.raises(ModelError, match=message):
        model = graph(f"({declared} x) => (int64 y) {{y = Size(x)}}")
        onnxwright.compile(model, tmp_path / "m.so")


@pytest.mark.parametrize(
    ("name", "options", "environment", "message"),
    [
        ("m.so", {"cpu": "sse"}, {}, "There is no --cpu 'sse'"),
        ("m.so", {"tag": "a b"}, {}, "A tag is made of"),
        ("m.so", {"verify": False, "strict": True}, {}, "need verification"),
        ("m.so", {"emit_c": "/dev/null"}, {}, "Cannot write the sources"),
        ("m.onnx", {}, {}, "a model's name"),
        ("no/m.so", {}, {}, "folder does not exist"),
        ("m.so", {}, {"CC": "no-such-compiler"}, "no such program"),
        ("m.so", {}, {"CC": "true"}, "does not work as gcc"),
        ("m.so", {}, {"CFLAGS": "-ffast-math"}, "results would be wrong"),
        ("m.so", {}, {"CFLAGS": "-O0 -Wl,--no-such-option"}, "(?s)without .CC.*no-such-option"),
    ],
)
def test_bad_usage_leaves_nothing(tmp_path, monkeypatch, name, options, environment, message):
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    with pytest.raises(UsageError, match=message):
        onnxwright.compile(shifting(), tmp_path / name, **options)
    assert names_in(tmp_path) == []


def test_without_a_compiler_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(UsageError, match="pip install ziglang"):
        onnxwright.compile(shifting(), tmp_path / "m.so")


def test_a_wrong_library_is_not_written(tmp_path):
    def lose_weights(stage):
        if stage == "Compiling":
            for weights in tmp_path.rglob("weights.bin"):
                weights.write_bytes(bytes(weights.stat().st_size))

    with pytest.raises(onnxwright.VerificationError):
        onnxwright.compile(
            shifting(), tmp_path / "m.so", emit_c=tmp_path / "c", progress=lose_weights
        )
    assert names_in(tmp_path) == []


def test_the_cache_is_used_but_never_relied_on(tmp_path, monkeypatch):
    log, library = tmp_path / "log", tmp_path / "m.so"
    wrapped_compiler(tmp_path, monkeypatch, f'echo "$@" >> "{log}"')

    def fixed_files_compiled(cache):
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
        log.write_text("")
        onnxwright.compile(shifting(), library, verify=False)
        require_shifts(library)
        return sum(log.read_text().count(f"-c {folder}/") for folder in ("runtime", "kernels"))

    everything = fixed_files_compiled(tmp_path / "cache")
    assert everything > 0
    assert fixed_files_compiled(tmp_path / "cache") == 0
    entry = next(tmp_path.glob("cache/onnxwright/*/*"))
    entry.write_bytes(entry.read_bytes()[:100])
    assert fixed_files_compiled(tmp_path / "cache") == 1
    assert fixed_files_compiled(log / "not a folder") == everything


def test_an_interrupt_ends_the_compiler_and_leaves_nothing(tmp_path, monkeypatch):
    (folder := tmp_path / "out").mkdir()
    onnx.save(shifting(), tmp_path / "model.onnx")
    pid = tmp_path / "pid"
    stall = f'case "$*" in *" -c "*) echo $$ > "{pid}.$$"; mv "{pid}.$$" "{pid}"; sleep 60; esac'
    wrapped_compiler(tmp_path, monkeypatch, stall)
    arguments = ["compile", tmp_path / "model.onnx", folder / "m.so", "--emit-c", folder / "c"]
    with subprocess.Popen([sys.executable, "-m", "onnxwright", *arguments]) as process:
        while not pid.exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 130
    assert names_in(folder) == []
    assert not Path("/proc", pid.read_text().strip()).exists()

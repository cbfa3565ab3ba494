"""Exit statuses, streams and repeated use of the entry point."""

import json
import multiprocessing
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from models import graph

import onnxwright
from onnxwright._cli import main, terminal
from onnxwright._io import StagedModel

TEXT = "(float[N, 32] x) => (float[N, 32] y) { i = Identity (x) [layer] y = MatMul (i, w) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(graph(TEXT, w=(32, 32)), "in.onnx")
    onnx.save(
        graph("(float[N] x) => (float[N] y) { y = other.Op (x) }", domains=["other"]), "custom.onnx"
    )


@pytest.fixture
def cli(capsys):
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_the_table(cli):
    status, out, _ = cli("optimize in.onnx out.onnx")
    rows = [line.split() for line in out.splitlines()]
    assert status == 0 and "Verified on 3 input sets" in out
    assert ["Identity", "1", "0", "-1"] in rows
    assert (
        next(row for row in rows if row[:1] == ["Bytes"])[2]
        == f"{Path('out.onnx').stat().st_size:,}"
    )


@pytest.mark.parametrize(("flag", "verdict"), [("", "passed"), ("--no-verify", "skipped")])
def test_json_is_alone_on_stdout(cli, flag, verdict, monkeypatch):
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", -1)
    status, out, err = cli(f"optimize in.onnx out.onnx --json {flag}")
    report = json.loads(out)
    assert (status, report["nodes_before"], report["nodes_after"]) == (0, 2, 1)
    assert report["verification"]["status"] == verdict
    assert "Simplifying" in err


def test_version_and_help_do_not_import_onnx():
    code = (
        "import sys; from onnxwright._cli import main;"
        " main(['--version']); main(['--help']); assert 'onnx' not in sys.modules"
    )
    source = Path(onnxwright.__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=source
    )
    assert (
        done.stdout.startswith(f"onnxwright {onnxwright.__version__}\n")
        and "optimize" in done.stdout
    )


def test_strict_makes_a_skip_a_failure(cli):
    for command in ("optimize custom.onnx out.onnx", "verify custom.onnx custom.onnx"):
        assert cli(f"{command} --strict")[0] == 1
        assert command.startswith("verify") or not Path("out.onnx").exists()
        status, out, _ = cli(command)
        assert status == 0 and "Not verified" in out


def test_a_mismatch_writes_nothing(cli, monkeypatch):
    write = StagedModel.write

    def spoiling(self, proto, payloads):
        spoiled = graph(TEXT.replace("Identity", "Neg"), w=(32, 32))
        write(self, spoiled if self.destination.name == "out.onnx" else proto, payloads)

    monkeypatch.setattr(StagedModel, "write", spoiling)
    Path("out.onnx").write_text("older")
    status, out, err = cli("optimize in.onnx out.onnx --json")
    assert (status, json.loads(out)["verification"]["status"]) == (1, "failed")
    assert "nothing was written" in err and Path("out.onnx").read_text() == "older"


def test_verify_names_the_node(cli):
    onnx.save(
        graph(
            TEXT.replace("[layer] y = MatMul (", "[layer] y = Gemm <alpha = 1.05> ("), w=(32, 32)
        ),
        "b.onnx",
    )
    status, out, _ = cli("verify in.onnx b.onnx --json")
    assert (status, json.loads(out)["first_divergence"]["node"]) == (1, "layer")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("optimize absent.onnx out.onnx", "does not exist"),
        ("optimize in.onnx", "OUT"),
        ("optimize in.onnx out.onnx --skip nothing", "no rule 'nothing'"),
        ("optimize in.onnx out.onnx --no-verify --strict", "need verification"),
        ("optimize in.onnx out.onnx --dim N", "NAME=SIZE"),
        ("optimise in.onnx out.onnx", "optimise"),
    ],
)
def test_bad_usage(cli, line, said):
    status, out, err = cli(line)
    assert (status, out) == (2, "") and said in err and "Traceback" not in err
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [(KeyError, 3, "report"), (MemoryError, 2, "memory"), (KeyboardInterrupt, 130, "")],
)
def test_the_unexpected_leaves_no_file(cli, error, status, said, monkeypatch):
    def fail(_):
        raise error

    monkeypatch.setattr(StagedModel, "commit", fail)
    result = cli("optimize in.onnx out.onnx")
    assert result[0] == status and said in result[2]
    assert sorted(path.name for path in Path().iterdir()) == ["custom.onnx", "in.onnx"]


@pytest.mark.parametrize(
    "line", ["optimize m.onnx out.onnx", "check m.onnx", "signature m.onnx", "verify m.onnx m.onnx"]
)
@pytest.mark.parametrize("broken", [False, True])
def test_names_cannot_steer_the_terminal(cli, line, broken):
    model, name = graph(TEXT, w=(32, 32)), "x\x1b[2J\x9b\r\u202e"
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[1].name = name
    if broken:
        model.graph.node[1].input[1] = name + "?"
    onnx.save(model, "m.onnx")
    status, out, err = cli(line)
    assert status in (0, 1) and (out + err).replace("\n", "").isprintable()


def optimize_and_exit():
    sys.exit(main(["optimize", "in.onnx", "forked.onnx"]))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="Forking is safe on Linux only.")
def test_again_and_after_a_fork(cli):
    handler = signal.getsignal(signal.SIGTERM)
    assert cli("optimize in.onnx out.onnx")[:2] == cli("optimize in.onnx out.onnx")[:2]
    child = multiprocessing.get_context("fork").Process(target=optimize_and_exit, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0 and signal.getsignal(signal.SIGTERM) is handler
    assert Path("forked.onnx").read_bytes() == Path("out.onnx").read_bytes()


@pytest.mark.parametrize("name", ["optimize", "repair", "shapes", "check", "signature", "verify"])
def test_functions_leave_their_argument_alone_and_print_nothing(name, capfd):
    model = graph(
        "(float[N, 32] x) => (y) { r = RandomNormalLike (x) i = Identity (r) y = MatMul (i, w) }",
        w=(32, 32),
    )
    before = model.SerializeToString()
    result = getattr(onnxwright, name)(*[model] * (2 if name == "verify" else 1), dims={"N": 2})
    if getattr(result, "model", None):
        result.model.graph.initializer[0].raw_data = b""
    assert model.SerializeToString() == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("arguments", [(b"bytes",), ("in.onnx", 3)])
def test_arguments_of_the_wrong_type(arguments):
    with pytest.raises(onnxwright.UsageError, match="Expected a path"):
        onnxwright.repair(*arguments)

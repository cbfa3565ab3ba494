import json
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from models import graph, run

import onnxwright

CLIENTS = Path(__file__).with_name("clients")
RUNTIME = Path(onnxwright.__file__).parent / "_native" / "c"
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"{missing} is not installed")


def network():
    random = np.random.default_rng(0)
    shapes = {"k": (20, 2, 3, 3), "m": (64, 24), "w": (1, 30, 24), "r": (1, 30, 10)}
    return graph(
        """(float[N, 2, 8, 8] image, int64[K] rows) => (float[?, ?, ?, ?] y) {
            maps = Conv <pads = [1, 1, 1, 1]> (image, k)
            flat = Reshape (maps, target)
            mixed = MatMul (flat, m)
            picked = Gather <axis = 1> (mixed, rows)
            states = GRU <hidden_size = 10> (picked, w, r)
            y = Softmax (states)
        }""",
        target=[0, 20, 64],
        **{name: random.normal(0, 0.2, shape).astype("f") for name, shape in shapes.items()},
    )


def build_client(folder, command=("gcc",), **options):
    onnxwright.compile(network(), folder / "net.so", verify=False, emit_c=folder / "c", **options)
    sources = [CLIENTS / "network.c", folder / "net.so"]
    subprocess.run([*command, "-I", folder / "c", *sources, "-pthread", "-o", folder / "client"])
    return folder / "client"


def require_right(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    image = ((np.arange(3 * 128) * 37 % 101 - 50) / 50).astype("f").reshape(3, 2, 8, 8)
    (expected,) = run(network(), {"image": image, "rows": np.array([4, -1])})
    np.testing.assert_allclose(np.array(done.stdout.split(), "f"), expected.ravel(), atol=1e-5)
    return done.stderr


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return build_client(tmp_path_factory.mktemp("client"), ("gcc", "-Wall", "-Wextra", "-Werror"))


def test_a_client_gets_results_and_messages(client):
    messages = require_right(client)
    for expected in (
        "takes 2 inputs, but got 0",
        "'image' has type f64, but the model takes f32",
        "'image' has rank 3, but the model takes rank 4",
        "'image' has size 7 on axis 3, but the model takes 8",
        "The data of input 'image' is NULL",
        "Gather",
    ):
        assert expected in messages


def test_a_library_needs_only_the_c_library_and_exports_no_internals(client):
    listing = ["readelf", "-W", "--dynamic", "--dyn-syms", client.with_name("net.so")]
    lines = subprocess.check_output(listing, text=True).splitlines()
    needed = {line.split("[")[1].split(".")[0] for line in lines if "NEEDED" in line}
    assert {name for name in needed if not name.startswith("ld-")} <= {"libc", "libm", "libpthread"}
    own = [line.split()[-1] for line in lines if " ow_" in line]
    assert own and all(name.startswith("ow_session_") for name in own)


def test_the_sanitizers_find_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "gcc")
    monkeypatch.setenv("CFLAGS", " ".join([*SANITIZERS, "-O0"]))
    require_right(build_client(tmp_path, ("gcc", *SANITIZERS), cpu="portable"))


@needs("clang")
def test_clang_builds_it(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "clang")
    require_right(build_client(tmp_path))


@pytest.mark.skipif(not find_spec("ziglang"), reason="the ziglang extra is not installed")
def test_zig_stands_in_where_there_is_no_compiler(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    with monkeypatch.context() as bare:
        bare.setenv("PATH", str(tmp_path))
        result = onnxwright.compile(network(), tmp_path / "net.so", strict=True)
    assert result.compiler.startswith("clang")


@needs("qemu-x86_64")
def test_an_older_processor_gets_a_message(client):
    if '"cpu": "portable"' in client.with_name("net.so").read_text("latin-1"):
        pytest.skip("this processor has no instruction set that another lacks")
    command = ["qemu-x86_64", "-cpu", "Nehalem", client]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 7
    assert "which this processor lacks. Compile the model with --cpu portable" in done.stderr


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("g++", marks=needs("g++"))])
def test_two_tagged_models_share_a_program(tmp_path, compiler):
    first = graph("(float[1] x) => (float[1] sum) {sum = Add(x, c)}", c=2.0)
    second = graph("(float[1] x) => (float[1] product) {product = Mul(x, c)}", c=3.0)
    libraries = [tmp_path / "a.so", tmp_path / "Second-v2.so"]
    onnxwright.compile(first, libraries[0], tag="first", verify=False)
    onnxwright.compile(second, libraries[1], verify=False)
    program = tmp_path / "client"
    subprocess.run([compiler, "-I", RUNTIME, CLIENTS / "two_models.c", *libraries, "-o", program])
    value, *signatures = subprocess.check_output(program, text=True).splitlines()
    assert value == "21"
    assert [json.loads(text)[0]["name"] for text in signatures] == ["sum", "product"]
    assert b"\0run_main_graph_second-v2\0" in libraries[1].read_bytes()


def test_the_thread_pool_keeps_its_promises(tmp_path):
    sources = [
        CLIENTS / "pool.c",
        RUNTIME / "runtime/threads.c",
        RUNTIME / "runtime/systems/posix.c",
    ]
    subprocess.run(["gcc", "-O1", "-I", RUNTIME, *sources, "-pthread", "-o", tmp_path / "pool"])
    assert subprocess.run([tmp_path / "pool"], timeout=60).returncode == 0

"""Libraries for other platforms. Each is run where its emulator is installed."""

import json
import shutil
import subprocess
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from models import graph

import onnxwright
from onnxwright._native import platforms
from onnxwright._native.codegen.weights import Weights

CLIENTS = Path(__file__).with_name("clients")
RUNTIME = Path(onnxwright.__file__).parent / "_native" / "c"
needs_zig = pytest.mark.skipif(not find_spec("ziglang"), reason="ziglang is not installed")
TINY = graph("(float[N, 3] x) => (float[N, 3] y) { y = Mul(x, w) }", w=(3,))


def mixed_model():
    """Weights of each width, whose bytes have an order."""
    random = np.random.default_rng(0)
    return graph(
        """(float[N, 64] x, uint8[N, 64] codes) => (y, sums, best) {
            wide = Cast<to=1>(halves) a = MatMul(x, wide)
            y = com.microsoft.MatMulNBits<K=32, N=40, bits=4, block_size=32>(a, nibbles, scales)
            sums = MatMulInteger(codes, bytes)
            picked = Gather<axis=1>(sums, columns) best = Cast<to=7>(picked) }""",
        21,
        10,
        ["com.microsoft"],
        halves=random.standard_normal((64, 32)).astype(np.float16),
        nibbles=random.integers(0, 256, (40, 1, 16), np.uint8),
        scales=(40, 1),
        bytes=random.integers(-64, 64, (64, 21), np.int8),
        columns=[3, -1],
    )


@needs_zig
@pytest.mark.parametrize(
    ("platform", "name", "cpu"),
    [
        ("linux-aarch64", "model.so", "dotprod"),
        ("linux-s390x", "model.so", "z14"),
        ("windows-x86_64", "model.dll", "portable"),
        ("wasm32", "model.a", "native"),
    ],
)
def test_a_library_is_verified_under_an_emulator(platform, name, cpu, tmp_path):
    result = onnxwright.compile(mixed_model(), tmp_path / name, platform=platform, cpu=cpu)
    assert result.platform == platform
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert onnxwright.signature(tmp_path / name) == onnxwright.signature(mixed_model())
    with pytest.raises(onnxwright.UsageError, match=f"built for {platform}"):
        onnxwright.ExecutionSession(tmp_path / name)
    if (result.verification.reason or "").startswith("Nothing here runs"):
        pytest.skip(result.verification.reason)
    assert result.verification.status == "passed"


@needs_zig
@pytest.mark.skipif(not shutil.which("qemu-s390x"), reason="qemu is not installed")
def test_weights_in_the_wrong_byte_order_fail_verification(tmp_path, monkeypatch):
    write = Weights.write
    monkeypatch.setattr(Weights, "write", lambda self, file, _: write(self, file, "<"))
    with pytest.raises(onnxwright.VerificationError):
        onnxwright.compile(TINY, tmp_path / "model.so", platform="linux-s390x", cpu="z14")
    assert not list(tmp_path.iterdir())


@needs_zig
@pytest.mark.parametrize("name", ["model.dylib", "model.a"])
def test_what_nothing_can_run_is_not_called_verified(name, tmp_path):
    result = onnxwright.compile(TINY, tmp_path / name, platform="macos-arm64")
    assert result.verification.status == "skipped"
    assert "verify MODEL --runtime LIBRARY` on macos-arm64" in result.verification.reason
    assert onnxwright.signature(tmp_path / name) == onnxwright.signature(TINY)
    (tmp_path / "cut").write_bytes((tmp_path / name).read_bytes()[:300])
    with pytest.raises(onnxwright.UsageError, match="truncated or damaged"):
        onnxwright.signature(tmp_path / "cut")


@pytest.mark.parametrize("suffix", [".a", ".o"])
def test_two_static_libraries_share_a_program(suffix, tmp_path):
    first = graph("(float[1] x) => (float[1] sum) {sum = Add(x, c)}", c=2.0)
    second = graph("(float[1] x) => (float[1] product) {product = Mul(x, c)}", c=3.0)
    libraries = [tmp_path / f"first{suffix}", tmp_path / f"Second-v2{suffix}"]
    assert onnxwright.compile(first, libraries[0], cpu="portable").verification.status == "passed"
    onnxwright.compile(second, libraries[1], cpu="portable", verify=False)
    command = ["gcc", "-I", RUNTIME, CLIENTS / "two_models.c", *libraries, "-pthread", "-lm"]
    subprocess.run([*command, "-o", tmp_path / "client"], check=True)
    value, *signatures = subprocess.check_output(tmp_path / "client", text=True).splitlines()
    assert value == "21"
    assert [json.loads(text)[0]["name"] for text in signatures] == ["sum", "product"]
    assert onnxwright.verify(first, runtime=libraries[0]).status == "passed"
    with pytest.raises(onnxwright.UsageError, match="is for a linker"):
        onnxwright.ExecutionSession(libraries[0])


@needs_zig
def test_a_model_too_large_for_its_platform_is_refused(tmp_path, monkeypatch):
    small = [replace(each, most_gigabytes=1e-9) for each in platforms.PLATFORMS]
    monkeypatch.setattr(platforms, "PLATFORMS", small)
    with pytest.raises(onnxwright.ModelError, match="a library for wasm32 holds"):
        onnxwright.compile(TINY, tmp_path / "model.wasm")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.so", {"platform": "amiga"}, "These exist: linux-x86_64, linux-aarch64"),
        pytest.param("m.so", {"platform": "wasm32"}, r"End the name in \.wasm", marks=needs_zig),
        pytest.param("m.dll", {"cpu": "dotprod"}, "is for aarch64", marks=needs_zig),
    ],
)
def test_options_that_do_not_fit_are_refused(name, options, message, tmp_path):
    with pytest.raises(onnxwright.UsageError, match=message):
        onnxwright.compile(TINY, tmp_path / name, **options)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("Linux-x86-64", "linux-x86_64"),
        ("linux/arm64", "linux-aarch64"),
        (" win_amd64", "windows-x86_64"),
        ("aarch64-darwin", "macos-arm64"),
        ("wasm", "wasm32"),
    ],
)
def test_a_platform_is_read_as_people_type_it(typed, name):
    assert platforms.named_platform(typed).name == name

import sys
from pathlib import Path

import pytest
from models import graph

import onnxwright
from onnxwright import UsageError
from onnxwright._cli import main
from onnxwright._onnx_mlir.building import Build
from onnxwright._onnx_mlir.flags import read_command_line
from onnxwright._onnx_mlir.machines import find_machine
from onnxwright._onnx_mlir.shapes import input_shapes

INPUTS = onnxwright.signature(
    graph(
        """(float[batch, length, 4] x, float[batch, 1, 4] m, float[n] k) => (y, z)
        { y = Add(x, m) z = Neg(k) }"""
    )
).inputs
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="The system defaults to the host's.")


def build(text):
    return Build(read_command_line(text.split()))


@pytest.mark.parametrize(
    "text",
    [
        "--O3 --EmitLib --tag=t -o=out/m --parallel m.onnx",
        "-O3 -EmitLib -tag t m.onnx --o out/m -parallel=true",
        "--EmitObj --tag=u -O3 --tag t --EmitLib -v -v=0 m.onnx -parallel=1 -o out/m",
    ],
)
def test_spellings_agree(text):
    line = read_command_line(text.split())
    assert (line.models, line.values) == (["m.onnx"], {"tag": "t", "o": "out/m"})
    assert line.switches == {"O3", "EmitLib", "parallel"}


def test_flags_come_from_the_environment_and_from_files(monkeypatch, tmp_path):
    monkeypatch.setenv("ONNX_MLIR_FLAGS", "--tag=early -o 'a b'")
    monkeypatch.setenv("OTHER", "-o c")
    (tmp_path / "flags").write_bytes(b"\xef\xbb\xbf-O3\r\n--tag=late\r\n")
    assert read_command_line([f"@{tmp_path / 'flags'}"]).values == {"tag": "late", "o": "a b"}
    assert read_command_line(["--customEnvFlags=OTHER"]).values["o"] == "c"


@on_linux
@pytest.mark.parametrize(
    ("text", "output", "warning"),
    [
        ("in/m.v1.onnx -Xllc -O2 -j 4 --disable-quantization-zero-point=false", "in/m.v1.so", ""),
        ("m.onnx --EmitObj -o out/a.b --instrument-ops=NONE", "out/a.b.o", ""),
        ("m.onnx --mtriple=x86_64-pc-windows-msvc", "m.dll", ""),
        ("m.onnx -o out/", "m.so", "names no file"),
        ("m.onnx --maccel=NNPA", "m.so", "on the CPU"),
        ("m.onnx --profile-ir=Onnx", "m.so", "--profile-ir is ignored"),
        ("m.onnx -L/opt/lib", "m.so", "-L is ignored"),
        ("m.onnx --mcpu=future", "m.so", "--mcpu=future is unknown"),
    ],
)
def test_outputs_and_warnings(text, output, warning):
    found = build(text)
    assert found.output == Path(output)
    assert [warning in each for each in found.warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--EmitMLIR m.onnx", "--EmitMLIR is not offered.*--emit-c"),
        ("-EmitJNI m.onnx", "--EmitJNI is not offered.*--EmitLib"),
        ("--nnpa-quant-dynamic=symWeight m.onnx", "changes the results"),
        ("--shapeinformation=0:1 m.onnx", "Did you mean --shapeInformation"),
        ("--parallel=maybe m.onnx", "true or false"),
        ("m.onnx -o", "-o needs a value"),
        ("-O3", "Name the model"),
        ("a.onnx b.onnx", "One model"),
        ("m.mlir", "is MLIR"),
        ("m.onnx --maccel=GPU", "NNPA or NONE"),
        ("m.onnx --mtriple=s390x-ibm-zos", "Nothing is built for --mtriple=s390x-ibm-zos"),
        ("m.onnx --mtriple=aarch64-linux-android", "Nothing is built"),
        ("m.onnx --mtriple=arm64-apple-darwin --EmitObj", "OUT.a --platform macos-arm64"),
        ("m.onnx --march=ppc64le", "Nothing is built for --march=ppc64le"),
        ("m.onnx --mtriple=aarch64-linux-gnu --mcpu=z16", "different architectures"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(UsageError, match=message):
        build(text)


@on_linux
@pytest.mark.parametrize(
    ("names", "platform", "cpu"),
    [
        (("", "", ""), None, "native,portable"),
        (("", "native", ""), None, "native"),
        (("s390x-ibm-loz", "", "z16"), "linux-s390x", "z14"),
        (("s390x-unknown-linux-gnu", "systemz", "z13"), "linux-s390x", "portable"),
        (("s390x", "", ""), "linux-s390x", None),
        (("", "arch14", ""), "linux-s390x", "z14"),
        (("", "x86-64", ""), "linux-x86_64", None),
        (("x86_64-pc-linux-gnu", "x86-64", "skylake"), "linux-x86_64", "avx2"),
        (("", "arm64", "neoverse-n1"), "linux-aarch64", "dotprod"),
        (("arm64-apple-darwin22.6.0", "", "generic"), "macos-arm64", None),
        (("wasm32-unknown-unknown", "", ""), "wasm32", None),
    ],
)
def test_machines(names, platform, cpu):
    assert find_machine(*names) == (platform, cpu, [])


@pytest.mark.parametrize(
    ("sizes", "names", "expected"),
    [
        ("0:2x-1x4", "", {"x": [2, "length", 4]}),
        ("0:-1x7", "", {"x": [None, 7, 4]}),
        ("1-9:2x1, 2:5", "", {"m": [2, 1, 4], "k": [2]}),
        ("-1:2x1,2:5", "", {"x": [2, 1, 4], "m": [2, 1, 4], "k": [5]}),
        ("", "0-1:0=b|2:0=b", {"x": ["b", None, 4], "m": ["b", 1, 4], "k": ["b"]}),
        ("0:3", "0:0=b,1=s", {"x": [3, "s", 4]}),
    ],
)
def test_input_shapes(sizes, names, expected):
    assert input_shapes(INPUTS, sizes, names) == expected


@pytest.mark.parametrize(
    ("sizes", "names", "message"),
    [
        ("3:1", "", "numbered 0 to 2"),
        ("x:1x2", "", "Its form is"),
        ("0:1,2,4", "", "cannot have '2'"),
        ("2:1x2", "", "'k', which has rank 1"),
        ("", "2:1=s", "'k', which has rank 1"),
        ("", "0:batch", "--dimParams cannot have"),
    ],
)
def test_wrong_input_shapes(sizes, names, message):
    with pytest.raises(UsageError, match=message):
        input_shapes(INPUTS, sizes, names)


@pytest.mark.parametrize(
    ("text", "shown"),
    [("-march=haswell --version", onnxwright.__version__), ("-help", "--shapeInformation")],
)
def test_version_and_help(text, shown, capsys):
    assert main(["onnx-mlir", *text.split()]) == 0
    assert shown in capsys.readouterr().out


def test_a_home_is_renewed_but_never_written_over_an_installation(tmp_path, capsys):
    command = ["onnx-mlir", "--home", str(tmp_path)]
    assert main(command) == main(command) == 0
    (tmp_path / "lib/PyRuntime.py").write_text("theirs")
    assert main(command) == 2 and "PyRuntime.py exists" in capsys.readouterr().err
    assert (tmp_path / "lib/PyRuntime.py").read_text() == "theirs"

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from models import graph

import onnxwright

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("g++"), reason="The clients need Linux and g++."
)

CLIENTS = Path(__file__).with_name("clients")
RUNTIME = Path(onnxwright.__file__).parent / "_native" / "c"
FORMAT_1 = Path(__file__).parents[1] / "released" / "stored" / "layer.so"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    model = graph(
        "(float[N, 3] x) => (float[N, 3] y, float t) { y = Neg(x) t = ReduceSum<keepdims=0>(x) }"
    )
    onnxwright.compile(model, path := tmp_path_factory.mktemp("layouts") / "model.so", verify=False)
    return path


def built_and_run(folder, command, *arguments):
    subprocess.run([*command, "-I", RUNTIME, "-o", folder / "client"], check=True)
    done = subprocess.run([folder / "client", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_client_with_its_own_structures_makes_inputs_and_frees_outputs(library, tmp_path):
    command = ["g++", "-fsanitize=address", CLIENTS / "own_structures.cpp", "-ldl"]
    assert built_and_run(tmp_path, command, library, "_model").stdout == "-6 21\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The stored library is for x86-64.")
def test_tensors_of_the_other_format_are_refused(library, tmp_path):
    command = ["gcc", CLIENTS / "two_formats.c"]
    assert "Compile both" in built_and_run(tmp_path, [*command, FORMAT_1, library]).stderr
    assert "takes 2 inputs" in built_and_run(tmp_path, [*command, library, FORMAT_1]).stderr


def test_tensors_print_themselves_without_the_rest_of_the_runtime(tmp_path):
    command = ["gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsanitize=address"]
    done = built_and_run(
        tmp_path, [*command, CLIENTS / "printing.c", RUNTIME / "runtime/tensors.c"]
    )
    assert done.stdout == (
        "100% 2x2x_Float16\tdata: ([[1.000000, inf], [-2.500000, 0.000061]])\n"
        "scalar:\n\trank = 0\n\tdataType = int64_t\n\tnumElems = 1\n\tshape: \n\tstrides: \n"
        "\ttype: int64_t\n\tdata: (-7)\n\n"
    )

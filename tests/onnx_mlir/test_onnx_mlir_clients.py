import json
import runpy
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from models import graph

from onnxwright._cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The script and names are Linux's.")

X, K = np.float32([[1, 2, 3], [4, 5, 6]]), np.int64([7])
CLIENT = """
#include <OnnxMlirRuntime.h>
#include <onnx-mlir/Runtime/OMTensor.h>
extern "C" OMTensorList *run_main_graph_mine(OMTensorList *);
int main() {
    std::vector<int64_t> shape = {2, 3}, one = {1};
    std::vector<float> x(6, 2);
    OMTensor *inputs[] = {omTensorCreate(x.data(), shape.data(), 2, ONNX_TYPE_FLOAT),
                          omTensorCreate(one.data(), one.data(), 1, ONNX_TYPE_INT64)};
    OMTensor *y = omTensorListGetOmtByIndex(run_main_graph_mine(omTensorListCreate(inputs, 2)), 0);
    omTensorPrint("%t", y);
    std::cout << " " << OM_DATA_TYPE_SIZE[omTensorGetDataType(y)];
}
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("it's home")
    assert main(["onnx-mlir", "--home", str(home)]) == 0
    model = graph("(float[n, m] x, int64[1] k) => (y, z) { y = Neg(x) z = Add(k, k) }")
    onnx.save(model, home / "model.onnx")
    flags = "-O3 -march=native --shapeInformation 0:-1x3 --tag=Mine --maccel=NNPA model.onnx"
    command = [home / "bin/onnx-mlir", *flags.split()]
    done = subprocess.run(command, cwd=home, capture_output=True, text=True, check=True)
    assert "Verified" in done.stdout and "warning: --maccel" in done.stderr
    return home


def imported(home, module, name):
    return runpy.run_path(str(home / "lib" / f"{module}.py"))[name]


@pytest.fixture
def session(home):
    return imported(home, "PyRuntime", "ExecutionSession")(str(home / "model.so"), "mine")


def test_a_session_runs_and_describes_itself(session, home):
    for y, z in (
        session.run([X, K]),
        session.run(input=[X, K]),
        session.run_debug(inputs=[X, K], with_signal_handler=True),
    ):
        assert np.array_equal(y, -X) and z == 14
    assert json.loads(session.output_signature())[0]["dims"] == [-1, 3]
    assert json.loads(session.compilation_info())["tag"] == "mine"
    assert session.get_shared_lib_path() == str(home / "model.so")


def test_mistakes_are_runtime_errors(session, home):
    kind = imported(home, "PyRuntime", "OMExecutionSession")
    waiting = kind(shared_lib_path=home / "model.so", use_default_entry_point=False)
    for mistake, message in (
        (lambda: kind("absent.so"), "does not exist"),
        (lambda: kind(home / "model.so", tag="other"), "has the tag"),
        (lambda: session.run([X.T, K]), "has size 2"),
        (lambda: waiting.run([X, K]), "set_entry_point"),
        (lambda: waiting.set_entry_point("other"), "no entry point 'other'"),
        (session.fill_input_debug, "'0:1x3'"),
        (lambda: session.fill_input_debug("0:1", "1:min5max2"), "Cannot fill 'k'"),
    ):
        with pytest.raises(RuntimeError, match=message):
            mistake()
    waiting.set_entry_point(name="run_main_graph_mine")
    assert waiting.input_signature() == session.input_signature()


def test_debug_inputs_keep_their_bounds(session):
    x, k = session.fill_input_debug("0:50x-1", "0:max3,1:val-4", "float32:2", seed=1)
    assert x.shape == (50, 3) and 2 <= x.min() < x.max() <= 3
    assert session.run([x, k])[1] == -8


def test_python_compiles(home, tmp_path):
    model, kind = str(home / "model.onnx"), imported(home, "PyOMCompile", "OMCompile")
    compiler, flags = kind(), f"-O3 --march=native --no-verify -o {tmp_path / 'net'}"
    with pytest.raises(RuntimeError, match="does not exist"):
        compiler.compile("absent.onnx", flags, log_file_name=tmp_path / "log")
    assert not compiler.is_successfully_compiled()
    assert "absent.onnx" in (tmp_path / "log").read_text()
    library = tmp_path / "net.so"
    assert kind(model, flags).get_output_file_name() == str(library)
    built = library.stat().st_mtime_ns
    both = imported(home, "PyCompileAndRuntime", "OMCompileExecutionSession")(model, flags)
    assert both.run([X, K])[1] == 14 and library.stat().st_mtime_ns == built
    earlier = imported(home, "PyCompile", "OMCompileSession")(model)
    assert earlier.compile("--EmitJNI") == 1 and "--EmitJNI" in earlier.get_error_message()


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
def test_a_cpp_client_builds_with_the_headers(home):
    (home / "client.cpp").write_text(CLIENT)
    command = ["g++", "-Iinclude", "client.cpp", "./model.so", "-o", "client"]
    subprocess.run(command, cwd=home, check=True)
    assert subprocess.check_output(home / "client", cwd=home, text=True) == "2x3xfloat 4"

import copy
import gc
import json
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from compiled_models import compiled
from models import graph

import onnxwright
from onnxwright import ExecutionSession, UsageError

X = np.arange(12, dtype="f").reshape(4, 3)


def scaling(factor):
    return graph("(float[N, 3] x) => (float[?, ?] y) {y = Mul(x, c)}", c=factor)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "Twice.so"
    onnxwright.compile(scaling(2.0), path, verify=False)
    return path


@pytest.fixture
def session(library):
    return ExecutionSession(library)


def test_it_answers_as_onnx_mlir_does(library):
    session = onnxwright.OMExecutionSession(shared_lib_path=str(library), tag="twice")
    assert session.entry_points() == ["run_main_graph", "run_main_graph_twice"]
    assert json.loads(session.input_signature()) == [{"type": "f32", "dims": [-1, 3], "name": "x"}]
    assert json.loads(session.output_signature()) == [{"type": "f32", "dims": [-1, 3], "name": "y"}]
    assert onnxwright.signature(library) == onnxwright.signature(scaling(2.0))


@pytest.mark.parametrize(
    "array",
    [
        X,
        X[:0],
        X[::-1],
        np.asfortranarray(X),
        np.broadcast_to(X[0], (5, 3)),
        X.astype(">f4"),
        np.frombuffer(X.tobytes(), "f").reshape(4, 3),
        np.frombuffer(bytearray(b"." + X.tobytes()), "f", offset=1).reshape(4, 3),
        np.ma.masked_array(X),
    ],
    ids="dense empty reversed columns broadcast swapped read-only misaligned subclass".split(),
)
def test_any_layout_will_do(session, array):
    (y,) = session.run([array])
    np.testing.assert_array_equal(y, 2 * np.asarray(array), strict=True)
    assert y.flags.owndata


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "takes 1 input, ['x'], but got 0"),
        ((X, X), "but got 2"),
        ({"x": X}, "Expected a list of arrays for ['x'], not dict"),
        ([X.astype("d")], "'x' has type float64, but the model takes float32"),
        ([X.astype("i4")], "'x' has type int32"),
        ([None], "'x' has type object"),
        ([[[1], [1, 2]]], "'x' is not an array"),
        ([X[0]], "'x' has rank 1 (shape [3]), but the model takes rank 2"),
        ([X.T], "'x' has size 4 on axis 1, but the model takes 3"),
    ],
)
def test_wrong_inputs_get_a_message_and_do_no_harm(session, inputs, message):
    with pytest.raises(UsageError) as caught:
        session.run(inputs)
    assert message in str(caught.value)
    np.testing.assert_array_equal(session.run([X])[0], 2 * X)


def test_every_type_passes_through(tmp_path):
    names = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float double".split()
    ins, outs = (", ".join(f"{t}[2, N] {side}_{t}" for t in names) for side in "xy")
    nodes = " ".join(f"y_{t} = Identity(x_{t})" for t in names)
    session = compiled(
        graph(f"({ins}, float s) => ({outs}, float t) {{{nodes} t = Neg(s)}}"), tmp_path
    )
    arrays = [np.arange(6).reshape(2, 3).astype("f" if t == "float" else t) for t in names]
    for got, wanted in zip(session.run([*arrays, np.float32(2)]), [*arrays, np.float32(-2)]):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_impossible_sizes_are_errors(tmp_path):
    model = graph("(int64[2] size) => (float[?, ?] y) {y = ConstantOfShape(size)}")
    session = compiled(model, tmp_path)
    for size in ([-1, 2], [2**40, 2**40]):
        with pytest.raises(UsageError):
            session.run([np.array(size)])
    with pytest.raises(MemoryError):
        session.run([np.array([2**23, 2**23])])
    assert session.run([np.array([0, 2])])[0].shape == (0, 2)


def test_calls_from_several_threads_do_not_mix(library):
    session = ExecutionSession(library, threads=3)

    def is_right(seed):
        x = np.full((1 + seed * 997 % 60_000, 3), seed, "f")
        return np.array_equal(session.run([x])[0], 2 * x)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(100)))


def test_repeated_calls_touch_no_new_memory(tmp_path):
    text = "(float[N, N] x) => (float y) {p = MatMul(x, x) y = ReduceMax <keepdims = 0> (p)}"
    session, x = compiled(graph(text), tmp_path), np.ones((400, 400), "f")
    faults = []
    for _ in range(6):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        assert session.run([x])[0] == 400
        faults.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
    assert min(faults) == 0


def test_a_fresh_process_needs_no_onnx_forks_and_leaves_no_threads(library):
    script = """if True:
        import os, sys, time, numpy as np, onnxwright
        tasks = lambda: len(os.listdir("/proc/self/task"))
        alone, x = tasks(), np.ones((1_000_000, 3), "f")
        session = onnxwright.ExecutionSession(sys.argv[1])
        assert (session.run([x])[0] == 2).all() and tasks() == alone + 2
        assert "onnx" not in sys.modules
        if (child := os.fork()) == 0:
            os._exit(0 if (session.run([x])[0] == 2).all() and tasks() == 3 else 1)
        assert os.waitpid(child, 0)[1] == 0
        del session
        while tasks() > alone:
            time.sleep(0.001)
        if (child := os.fork()) == 0:
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """
    environment = os.environ | {"ONNXWRIGHT_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script, library], env=environment, check=True, timeout=60)


def test_a_library_that_is_compiled_again_is_loaded_again(tmp_path):
    path, sessions = tmp_path / "model.so", {}
    for factor in (2.0, 3.0):
        onnxwright.compile(scaling(factor), path, verify=False)
        sessions[factor] = ExecutionSession(path)
    twin = ExecutionSession(path)
    for factor in (2.0, 3.0):
        np.testing.assert_array_equal(sessions.pop(factor).run([X])[0], factor * X)
    np.testing.assert_array_equal(twin.run([X])[0], 3 * X)
    del twin
    gc.collect()
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_names_stay_data(tmp_path):
    name = '"); abort(); /* */ %s%n \\ ??/ \n\x1b[2J\0 é\U0001f600'
    model = scaling(2.0)
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.output[0].name = model.graph.node[0].output[0] = model.graph.node[0].name = 2 * name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    session = compiled(model, tmp_path)
    assert json.loads(session.input_signature())[0]["name"] == name
    assert json.loads(session.output_signature())[0]["name"] == 2 * name
    np.testing.assert_array_equal(session.run([X])[0], 2 * X)
    with pytest.raises(UsageError, match="%s%n") as caught:
        session.run([X.T])
    assert str(caught.value).isprintable()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data.replace(b'"format": 2', b'"format": 3'), "has library format 3"),
        (lambda data: data.replace(b'"machine"', b'"mXchine"'), "damaged"),
        (lambda data: data[:-100], "truncated"),
        (lambda data: data[:20], "truncated"),
        (lambda data: data.replace(b".onnxwright\0", b".onnxwrongs\0"), "did not build it"),
    ],
)
def test_unusable_libraries_are_not_loaded(library, tmp_path, spoil, message):
    (path := tmp_path / "bad.so").write_bytes(spoil(library.read_bytes()))
    for reader in (ExecutionSession, onnxwright.signature):
        with pytest.raises(UsageError, match=message):
            reader(path)


def test_wrong_arguments_are_refused(library, session, tmp_path):
    onnx.save(scaling(2.0), tmp_path / "model.onnx")
    for arguments, options, message in [
        ([tmp_path / "model.onnx"], {}, "not a compiled library"),
        ([tmp_path / "none.so"], {}, "does not exist"),
        ([tmp_path], {}, "not a file"),
        ([library, "other"], {}, "has the tag 'twice', not 'other'"),
        ([library], {"threads": 0}, "positive"),
        ([None], {}, "not NoneType"),
    ]:
        with pytest.raises(UsageError, match=message):
            ExecutionSession(*arguments, **options)
    with pytest.raises(TypeError, match="copied"):
        copy.copy(session)

"""A compiled library is compared with the model, in a process of its own."""

import subprocess
import sys

import numpy as np
import pytest
from models import graph

import onnxwright
from onnxwright._io import read
from onnxwright._native.operators import activations
from onnxwright._pipeline.building import BuildLibrary
from onnxwright._report.text import largest_error_text

A = (np.random.default_rng(0).standard_normal((16, 16)) / 4).astype(np.float32)
TEXT = """(float[N, 16] x) => (float[N, 16] y) {
    r = RandomUniformLike (x) n = Add (x, r) [dense] h = MatMul (n, a) m = Sub (h, k) y = Relu (m)
}"""


def model(a=A, k=0.0):
    return graph(TEXT, a=a, k=k)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "model.so"
    onnxwright.compile(model(), path, verify=False)
    return path


def test_a_library_draws_what_the_reference_does(library):
    verification = onnxwright.verify(model(), runtime=library)
    assert (verification.status, len(verification.runs)) == ("passed", 3)


def test_a_library_of_another_model(library):
    verification = onnxwright.verify(model(A * 1.05), runtime=str(library))
    assert verification.status == "failed" and verification.first_divergence is None
    assert "comes from another model" in verification.notes[0]


def test_a_wrong_library_is_located_and_saved(tmp_path, monkeypatch):
    """The compiler is made to ignore the change to the weights."""
    text = "(float[N, 16] x) => (float[N, 16] y) { [dense] y = MatMul (x, a) }"
    built = tmp_path / "built.so"
    onnxwright.compile(graph(text, a=A), built, verify=False)
    monkeypatch.setattr(
        "onnxwright._api.verifying._compile_unverified",
        lambda _, path, like: path.write_bytes(built.read_bytes()),
    )
    case = tmp_path / "case"
    verification = onnxwright.verify(graph(text, a=A * 1.05), runtime=built, save_repro=case)
    assert verification.first_divergence.node == "dense"
    done = subprocess.run([sys.executable, case / "repro.py"], capture_output=True, check=False)
    assert done.returncode == 1 and b"They differ" in done.stdout


def test_a_fault_behind_a_constant_output(tmp_path, monkeypatch):
    write, spoiled = BuildLibrary.write, read(model(A * 1.05, k=500.0))
    monkeypatch.setattr(BuildLibrary, "write", lambda self, _, show: write(self, spoiled, show))
    with pytest.raises(onnxwright.VerificationError) as error:
        onnxwright.compile(model(k=500.0), tmp_path / "model.so")
    verification = error.value.result.verification
    assert (verification.status, verification.first_divergence.node) == ("failed", "dense")


def test_sizes_that_the_library_has_fixed(tmp_path):
    first = graph("(float[N, T] x) => (float[N, T] y) { y = Neg (x) }")
    onnxwright.compile(first, tmp_path / "model.so", dims={"N": 5}, verify=False)
    verification = onnxwright.verify(first, runtime=tmp_path / "model.so")
    assert verification.status == "passed" and {run["x"][0] for run in verification.runs} == {5}


def test_ties_in_quantized_layers_may_fall_either_way(tmp_path):
    """Sums of such small steps often lie just halfway, where their order decides."""
    weights = np.random.default_rng(0).integers(-3, 4, (600, 64)).astype(np.int8)
    text = """(float[N, 600] x) => (float[N, 64] y) {
        q = QuantizeLinear (x, step, zero) d = DequantizeLinear (q, step, zero)
        w = DequantizeLinear (weights, tenth) h = MatMul (d, w)
        r = QuantizeLinear (h, coarse, zero) y = DequantizeLinear (r, coarse, zero)
    }"""
    quantized = graph(text, weights=weights, step=0.3, tenth=0.1, coarse=0.18, zero=np.int8(0))
    verification = onnxwright.compile(quantized, tmp_path / "model.so").verification
    assert verification.status == "passed"
    assert "each stretch before it agrees" in verification.outputs[0].reason
    assert "within a stretch" in largest_error_text(verification)


@pytest.mark.parametrize(("shift", "status"), [(0.0, "passed"), (0.5, "failed")])
def test_onnxruntimes_zeros_in_a_flat_tail_are_no_offset(shift, status, tmp_path, monkeypatch):
    """Its Sigmoid is 0 below -18, and a library's is not. A wrong argument still shows."""
    model = graph("(float[N, 4000] x) => (y) { a = Sub(x, far) y = Sigmoid(a) }", far=20.0)
    monkeypatch.setitem(activations._FORMULAS, "Sigmoid", (f"V(sigmoid)(x + (T){shift})", {}))
    x = np.random.default_rng(0).normal(0, 3, (3, 4000)).astype(np.float32)
    x[:, :40] += 20
    try:
        result = onnxwright.compile(model, tmp_path / "tail.so", inputs={"x": x})
    except onnxwright.VerificationError as error:
        result = error.result
    assert result.verification.status == status


def test_the_gates_of_a_recurrent_layer_have_flat_tails_too(tmp_path):
    random = np.random.default_rng(0)
    model = graph(
        "(float[T, 2, 8] x) => (h) { all, h = LSTM<hidden_size=64>(x, w, r) }",
        w=random.normal(0, 15, (1, 256, 8)).astype(np.float32),
        r=np.zeros((1, 256, 64), np.float32),
    )
    assert onnxwright.compile(model, tmp_path / "lstm.so").verification.status == "passed"

"""One library for several processors."""

import ctypes
import platform
import shutil

import numpy as np
import pytest
from models import graph, run

import onnxwright
from onnxwright._native.cpu import cpu_names, find_cpu

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="It names x86-64's.")
MODEL = graph("(float[N, 600] x) => (y) { y = MatMul(x, w) }", w=(600, 1000))
X = np.ones((2, 600), np.float32)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("all") / "all.so"
    result = onnxwright.compile(MODEL, path, cpu="x86-64")
    assert result.cpu == "avx512vnni,avx512,avxvnni,avx2,portable"
    assert result.verification.status == "passed"
    return path


def test_the_weights_are_stored_once(library):
    assert library.stat().st_size < 1.3 * MODEL.ByteSize()


@pytest.mark.parametrize(("setting", "wanted"), [("", "native"), ("Portable", "portable")])
def test_it_picks_the_best_that_is_allowed(library, setting, wanted, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXWRIGHT_CPU", setting)
    own = shutil.copy(library, tmp_path)
    (got,) = onnxwright.ExecutionSession(own).run([X])
    np.testing.assert_allclose(got, run(MODEL, {"x": X})[0], 1e-5)
    picked = ctypes.CDLL(own).onnxwrightCpu
    picked.restype = ctypes.c_char_p
    assert picked().decode() == find_cpu(wanted).name


def test_an_unknown_setting_is_refused(library, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXWRIGHT_CPU", "sse")
    with pytest.raises(onnxwright.UsageError, match="ONNXWRIGHT_CPU has to be one of"):
        onnxwright.ExecutionSession(shutil.copy(library, tmp_path))


@pytest.mark.parametrize("typed", ["avx512vnni,avx2", " AVX-512 VNNI, AVX2,", "avx512_vnni avx2"])
def test_a_list_is_read_as_people_type_it(typed):
    assert cpu_names(typed) == ["avx512vnni", "avx2"]

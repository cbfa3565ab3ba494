import os

import mutations
import pytest
from models import feeds, graph

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def test_a_job_that_dies_costs_only_its_own_result():
    results = mutations.isolated(lambda n: os._exit(1) if n == 1 else n, [0, 1, 2])
    assert results == [0, mutations.DIED, 2]


def test_check_agrees_with_onnxruntime_on_a_small_network():
    text = """(float[1, 2, 6, 6] x) => (float[1, 5] y) {
        c = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w, b)
        t = Transpose <perm = [0, 2, 3, 1]> (c)
        f = Reshape (t, s)
        y = Gemm (f, m)
    }"""
    model = graph(text, w=(4, 2, 3, 3), b=(4,), s=[1, 36], m=(36, 5))
    subject = mutations.Subject("network", model, [feeds(model, [1])])
    counts = mutations.tally(mutations.measure([subject], 80, seed=0))
    assert counts["broken, check"] == counts["broken"] > counts["broken, checker"]
    assert counts["running"] > 0 == counts["running, refused"] == counts["crashes"]

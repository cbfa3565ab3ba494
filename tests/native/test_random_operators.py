"""Compiled random operators."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models import session
from packed_cases import Cases, packed, random_feeds

INPUTS = "float[N, 5] x, bool training"
DRAWS = [
    "RandomNormalLike<{}mean=1.0, scale=3.0>(x)",
    "RandomUniformLike<{}low=-2.0, high=0.3>(x)",
    "RandomNormal<{}shape=[33], dtype=11>()",
    "RandomUniform<{}shape=[33], dtype=11>()",
    "Multinomial<{}sample_size=40>(x)",
    "p = Sigmoid(x); y = Bernoulli<{}dtype=1>(p)",
    """y = Loop(#3, "") <body=step (int64 i, bool on) => (bool more, float[3] drawn) {{
        more=Identity(on); drawn=RandomNormal<{}shape=[3]>() }}>""",
]
GIVEN = {"N": 21, "training": False}


def draws(seed=None):
    return [case.format("" if seed is None else f"seed={seed}.0, ") for case in DRAWS]


def reference(seed):
    model, _ = packed(INPUTS, draws(seed), 21)
    runtime = session(model)
    return lambda: runtime.run(None, random_feeds(model, **GIVEN))


def assert_same(got, wanted):
    for own, theirs in zip(got, wanted):
        np.testing.assert_allclose(own, theirs, 1e-6, 1e-6)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    dropout = "y, y2 = Dropout(x, #0.5, training)"
    return Cases(tmp_path_factory.mktemp("draws"), INPUTS, [*draws(), *draws(7), dropout])


def test_a_seed_gives_one_stream_that_threads_share(cases):
    wanted, seeded = reference(7), slice(len(DRAWS), 2 * len(DRAWS))
    for _ in range(2):
        assert_same(cases.run(**GIVEN)[seeded], wanted())
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda _: cases.run(**GIVEN)[seeded][1].tobytes(), range(40)))
    assert sorted(got) == sorted(wanted()[1].tobytes() for _ in got)
    first, second = cases.run(**GIVEN), cases.run(**GIVEN)
    assert not any(map(np.array_equal, first[: seeded.stop], second))


def test_the_environment_restarts_every_node_in_each_call(cases, monkeypatch):
    monkeypatch.setenv("ONNXWRIGHT_SEED", "1")
    for _ in range(2):
        assert_same(cases.run(**GIVEN), reference(1)() * 2)


def test_dropout_passes_its_input_unless_it_trains(cases, monkeypatch):
    monkeypatch.setenv("ONNXWRIGHT_SEED", "1")
    *_, y, mask = cases.run(**GIVEN)
    assert mask.all()
    assert np.array_equal(y, random_feeds(cases.model, **GIVEN)["x"])
    cases.refuse("no training mode", **GIVEN | {"training": True})

"""A short run of `benchmarks/fuzz_readers.py`: every input gives a result or a refusal."""

from collections import Counter

import pytest
from fuzz_readers import KINDS, outcome, readers
from fuzzing.models import random_graphs


@pytest.fixture(scope="module")
def originals():
    return [random_graphs(30)]


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_input_is_read_or_refused(kind, originals, tmp_path):
    outcomes = Counter(outcome(readers(kind, seed, originals, tmp_path)) for seed in range(40))
    assert outcomes.keys() == {"read", "refused"}

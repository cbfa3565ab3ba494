import pytest
from random_graphs.trial import trial


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_a_sample_of_random_graphs_is_unchanged(first):
    results = {seed: trial(seed) for seed in range(first, first + 100)}
    assert {seed: result.detail for seed, result in results.items() if result.detail} == {}
    assert sum(result.outcome == "same" for result in results.values()) > 50

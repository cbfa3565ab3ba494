"""Each rule is tested on a model where it fires, and on a near miss where it must not."""

from typing import NamedTuple

import numpy as np
import onnx
import pytest
from models import feeds, graph, operators, run

import onnxwright


def optimized_and_compared(model, **options):
    """Optimize without the safety net, and compare on onnxruntime at several sizes."""
    result = onnxwright.optimize(model, verify=False, **options)
    onnx.checker.check_model(result.model, full_check=True)
    for seed, sizes in enumerate(([4, 6, 8], [8, 4, 2], [2])):
        inputs = feeds(model, sizes, seed)
        for wanted, got in zip(run(model, inputs), run(result.model, inputs), strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), 0, 1e-5 * scale)
    return result


class Case(NamedTuple):
    rule: str
    model: onnx.ModelProto
    leaves: list
    near_miss: onnx.ModelProto


def case(rule, text, leaves, unless, **options):
    """`unless` makes the near miss: options of `graph` to change, or pieces of text to replace."""
    changed, other = text, dict(options)
    for old, new in unless.items():
        if old in options or old == "opset":
            other[old] = new
        else:
            assert old in changed
            changed = changed.replace(old, new)
    return Case(rule, graph(text, **options), leaves.split(), graph(changed, **other))


def rule_tests(cases):
    """The two tests for a module's cases."""
    each = pytest.mark.parametrize("case", cases, ids=[case.rule for case in cases])

    @each
    def fires(case):
        result = optimized_and_compared(case.model)
        assert case.rule in result.rules
        assert sorted(operators(result.model)) == sorted(case.leaves)

    @each
    def holds_back(case):
        assert case.rule not in optimized_and_compared(case.near_miss).rules

    return fires, holds_back

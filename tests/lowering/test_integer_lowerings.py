"""Integer arithmetic stays exact over each type's whole range, and so do remainders."""

import numpy as np
import pytest
from lowered_models import assert_same, compare, converted
from models import graph, operators, run

TYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def numbers(dtype, seed):
    limits, random = np.iinfo(dtype), np.random.default_rng(seed)
    drawn = random.integers(limits.min, limits.max, 67, dtype, endpoint=True)
    return random.permutation(np.append(drawn, np.array([limits.min, limits.max, 0], dtype)))


def binary(call, a, b):
    model = graph(f"({a.dtype}[N] a, {a.dtype}[N] b) => (y) {{ y = {call} }}", 28)
    return run(converted(model, 11), {"a": a, "b": b})


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    "call, function",
    [
        ("BitwiseAnd (a, b)", np.bitwise_and),
        ("BitwiseOr (a, b)", np.bitwise_or),
        ("BitwiseXor (a, b)", np.bitwise_xor),
        ("BitwiseNot (a)", lambda a, b: ~a),
        ("Mul (a, b)", np.multiply),
        ("Sub (a, b)", np.subtract),
        ("Max (a, b)", np.maximum),
        ("Min (a, b)", np.minimum),
    ],
)
def test_integer_operators(call, function, dtype):
    a, b = numbers(dtype, 0), numbers(dtype, 1)
    assert_same(binary(call, a, b), [function(a, b)])


@pytest.mark.parametrize("dtype", TYPES[::2])
@pytest.mark.parametrize("way, function", [("LEFT", np.left_shift), ("RIGHT", np.right_shift)])
def test_signed_shifts(way, function, dtype):
    a, b = numbers(dtype, 0), np.arange(-2, 68).astype(dtype)
    assert_same(binary(f'BitShift <direction = "{way}"> (a, b)', a, b), [function(a, b)])


def test_floored_remainder_of_floats():
    a, b = np.float32([5.5, -5.5, 5.5, -4, 1e20, -3]), np.float32([2, 2, -2, 2, 7, np.inf])
    model = graph("(float[N] a, float[N] b) => (y) { y = Mod (a, b) }", 28)
    np.testing.assert_array_equal(run(converted(model, 11), {"a": a, "b": b})[0], np.mod(a, b))


def test_powers_of_mixed_types():
    model = graph("(int32[N] a, float[N] b) => (y, z) { y = Pow (a, k) z = Pow (b, a) }", k=3)
    compare(model, converted(model, 11))


def test_a_type_that_the_opset_has_is_not_widened():
    model = graph("(int8[N] a, int8[N] b) => (y) { y = Add (a, b) }")
    assert operators(converted(model, 14)) == ["Add"]
    assert operators(converted(model, 13)) == ["Cast", "Cast", "Add", "Cast"]

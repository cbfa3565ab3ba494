"""Elementwise operators in compiled libraries."""

import math
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packed_cases import Cases

from onnxwright._native import generator
from onnxwright._native.codegen.emitter import EMIT

COMPARISONS = "Equal Greater GreaterOrEqual Less LessOrEqual".split()
FUNCTIONS = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Celu<alpha=0.5> Cos Cosh Elu Elu<alpha=0.3> Erf"
    ' Exp Floor Gelu Gelu<approximate="tanh"> HardSigmoid HardSwish IsInf IsInf<detect_negative=0>'
    " IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink<bias=1.5,lambd=1.0> Sigmoid"
    " Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"
).split()
ORDINARY = [0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 3, -7, 20, -20, 100, -100, 1e-3]
SPECIAL = [np.inf, -np.inf, np.nan]


def pairs(numbers, dtype):
    numbers = np.array(numbers, dtype)
    return {"a": np.repeat(numbers, len(numbers)), "b": np.tile(numbers, len(numbers))}


def test_the_target_lists_the_operators_that_have_code():
    listed = tomllib.loads(Path(generator.__file__).with_name("backend.toml").read_text())
    assert listed["operators"].keys() - {"Constant"} == EMIT.keys()


def test_floats_with_infinities_and_nan(tmp_path):
    binary = [*COMPARISONS, *"Add Sub Mul Div Mod<fmod=1> PRelu Max Min Pow".split()]
    cases = [*(f"{op}(a)" for op in FUNCTIONS), *(f"{op}(a, b)" for op in binary)]
    cases += [f"Pow(a, #{exponent})" for exponent in (2, 3, 4, -1, 0, 0.5, -2.0)]
    cases += ["Mean(a, b, a)", "Sum(a, b, low)", "Max(a)", "Max(low, a, b)", "Cast<to=9>(a)"]
    cases += ["Clip(a, low, high)", "Clip(a, high, low)", "Clip(a, , high)", "Clip(a, low)"]
    cases += ["Cast<to=10>(a)", "Cast<to=11>(a)", "m = Less(a, b); y = Where(m, a, high)"]
    floats = Cases(tmp_path, "float[N] a, float[N] b, float low, float high", cases)
    floats.agree(**pairs([*ORDINARY, 3e38, -3e38, 2e-38, *SPECIAL], "f"), low=-1, high=2)


@pytest.mark.parametrize("name", ["float16", "double"])
def test_other_floats(name, tmp_path):
    cases = [f"{op}(a)" for op in "Abs Exp Floor Log Relu Round Sigmoid Sin Sqrt Tanh".split()]
    cases += [f"{op}(a, b)" for op in "Add Div Less Max Mod<fmod=1> Pow".split()]
    floats = Cases(tmp_path, f"{name}[N] a, {name}[N] b", cases)
    floats.agree(**pairs(ORDINARY + SPECIAL, "d"))


@pytest.mark.parametrize("name", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integers_at_their_limits(name, tmp_path):
    limits = np.iinfo(name)
    binary = [*COMPARISONS, *"Add Sub Mul Max Min BitwiseAnd BitwiseOr BitwiseXor".split()]
    unary = ["Abs", "Sign", "BitwiseNot", *(f"Cast<to={to}>" for to in (1, 3, 4, 7, 9, 10, 12))]
    numbers = [0, 1, 2, 3, 7, 8, 33, 64, limits.max, limits.max // 2 + 1]
    if limits.min:
        unary.append("Neg")
        numbers += [limits.min, limits.min + 1, -1, -2, -7]
    else:
        binary += ['BitShift<direction="LEFT">', 'BitShift<direction="RIGHT">']
    cases = [*(f"{op}(a)" for op in unary), *(f"{op}(a, b)" for op in binary)]
    cases += ["Div(a, c)", "Mod(a, c)"]
    given = pairs(numbers, name)
    divisors = given["b"].copy()
    divisors[(divisors == 0) | (given["a"] == limits.min)] = 5
    integers = Cases(tmp_path, f"{name}[N] a, {name}[N] b, {name}[N] c", cases)
    integers.agree(**given, c=divisors)


def test_integer_division_and_powers(tmp_path):
    cases = ["Div(a, b)", "Mod(a, b)", "Mod<fmod=1>(a, b)", "Pow(a, b)", "Pow(a, #0.5)"]
    integers = Cases(tmp_path, "int32[N] a, int32[M] b", cases)
    integers.agree(a=[7, 7, 1, 9, 0], b=[2, -2, -3, 9, 4])
    integers.refuse("divided by 0", a=[1, 2], b=[1, 0])
    assert integers.run(a=[], b=[0])[0].shape == (0,)
    quotient, modulus, remainder, *_ = integers.run(a=[-(2**31)], b=[-1])
    assert (quotient, modulus, remainder) == (-(2**31), 0, 0)


def test_casts_round_as_onnxruntime_does(tmp_path):
    cases = [f"Cast<to={to}>(a)" for to in (3, 5, 6, 7)]
    cases += ["Cast<to=1>(half)", "t = Cast<to=10>(wide); y = Cast<to=1>(t)", "Cast<to=10>(wide)"]
    casts = Cases(tmp_path, "float[N] a, float16[H] half, float[W] wide", cases)
    half = np.arange(2**16, dtype=np.uint16).view(np.float16)
    exact = np.sort(half[np.isfinite(half)].astype(np.float32))
    ties = (exact[1:] + exact[:-1]) / 2
    wide = np.concatenate([ties, np.nextafter(ties, 0), [65519, 65520, 1e30]], dtype=np.float32)
    given = {"a": [0.9, -0.9, 1.5, -2.5, 127.9, -128], "half": half, "wide": wide}
    casts.agree(**given)
    *_, widened, rounded, narrow = casts.run(**given)
    np.testing.assert_array_equal(widened, half.astype(np.float32))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(narrow, wide.astype(np.float16))
    np.testing.assert_array_equal(rounded, narrow)


def test_any_byte_but_zero_is_true(tmp_path):
    cases = ["And(a, b)", "Or(a, b)", "Xor(a, b)", "Not(a)", "Equal(a, b)", "Cast<to=6>(a)"]
    logic = Cases(tmp_path, "bool[N] a, bool[N] b", cases)
    logic.agree(**pairs([0, 1], bool))
    odd = {name: (array * 6).view(bool) for name, array in pairs([0, 1], np.uint8).items()}
    np.testing.assert_array_equal(logic.run(**odd), logic.run(**pairs([0, 1], bool)))


def test_vectorized_functions_are_accurate_everywhere(tmp_path):
    def softplus(x):
        return np.logaddexp(x, 0)

    exact = {
        "Exp": np.exp,
        "Log": np.log,
        "Sin": np.sin,
        "Cos": np.cos,
        "Tanh": np.tanh,
        "Erf": np.vectorize(math.erf),
        "Sigmoid": lambda x: np.exp(-softplus(-x)),
        "Softplus": softplus,
        "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
        "Mish": lambda x: x * np.tanh(softplus(x)),
    }
    sizes = np.arange(0, 0x7F800000, 20011, dtype=np.uint32).view(np.float32)
    x = np.concatenate([sizes, -sizes])
    functions = Cases(tmp_path, "float[N] x", [f"{op}(x)" for op in exact])
    for (op, function), got in zip(exact.items(), functions.run(x=x)):
        with np.errstate(all="ignore"):
            wanted = function(x.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=2e-36, err_msg=op)


def test_operands_in_any_layout_broadcast(tmp_path):
    turned = "t = Transpose<perm=[2, 0, 1]>(c);"
    flipped = "r = Slice(a, #[-1, -1], #[-999, -999], #[0, 2], #[-1, -1]);"
    cases = [
        "Add(a, b)",
        "m = Greater(b, #0.0); y = Where(m, a, #2.0)",
        f"{turned} y = Mul(t, a)",
        f"{flipped} y = Sub(r, b)",
        f"{turned} {flipped} s = Sum(t, r, b); u = Tanh(s); y = Mul(u, s)",
        "s = Slice(a, #[0], #[999], #[2], #[3]); y = Exp(s)",
        "s = Shape(a); e = Expand(b, s); y = Max(e, a)",
        "s = Sigmoid(b); y1 = Mul(s, a); y2 = Add(s, b)",
    ]
    layouts = Cases(tmp_path, "float[A, B, C] a, float[D, E] b, float[B, C, A] c", cases)
    for a, b, c, d, e in [
        (2, 3, 37, 3, 37),
        (2, 3, 37, 1, 37),
        (2, 3, 37, 3, 1),
        (3, 1, 1, 4, 5),
        (1, 1, 1, 1, 1),
        (0, 3, 2, 3, 2),
        (2, 0, 2, 1, 2),
        (2, 1, 2, 0, 1),
        (40, 50, 70, 50, 70),
    ]:
        layouts.agree(A=a, B=b, C=c, D=d, E=e)
    layouts.refuse("does not broadcast", A=2, B=3, C=4, D=2, E=4)
    layouts.refuse("does not broadcast", A=2, B=3, C=4, D=3, E=0)

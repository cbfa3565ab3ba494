"""Reductions in compiled libraries."""

import numpy as np
import pytest
from packed_cases import Cases

KINDS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()
SIZES = [(2, 3, 4), (1, 1, 1), (3, 1, 37), (2, 35, 1), (2, 2, 600), (0, 2, 3), (2, 0, 3), (2, 3, 0)]


def test_every_kind_along_and_across_rows(tmp_path):
    cases = [f"Reduce{kind}(x, #[{axis}])" for kind in KINDS for axis in (1, -1)]
    cases += [f"Reduce{kind}<noop_with_empty_axes=1>(x)" for kind in ("Sum", "L1", "SumSquare")]
    cases += ["GlobalAveragePool(x)", "GlobalMaxPool(x)"]
    reductions = Cases(tmp_path, "float[A, B, C] x", cases)
    for sizes in SIZES[:5]:
        reductions.agree(x=np.random.default_rng(0).uniform(0.9, 1.1, sizes))
    reductions.agree(A=2, B=3, C=4)


def test_any_axes_of_any_layout(tmp_path):
    layouts = [
        "v = Identity(x);",
        "v = Transpose<perm=[2, 0, 1]>(x);",
        "v = Slice(x, #[-1], #[-999], #[2], #[-2]);",
        "v = Expand(x, #[2, 1, 1, 1]);",
    ]
    cases = [
        f"{layout} y = Reduce{kind}<keepdims={keep}>(v{axes})"
        for layout in layouts
        for kind, keep in (("Sum", 0), ("Max", 1), ("Mean", 1))
        for axes in ("", ", #[0]", ", #[1]", ", #[2, 0]", ", #[1, 2]")
    ]
    reductions = Cases(tmp_path, "float[A, B, C] x", cases)
    for sizes in SIZES:
        reductions.agree(**dict(zip("ABC", sizes)))


@pytest.mark.parametrize("name", ["float16", "double", "int32", "int64"])
def test_other_types(name, tmp_path):
    kinds = "L1 L2 Max Mean Min Sum SumSquare".split()
    cases = [f"Reduce{kind}(x, #[{axis}])" for kind in kinds for axis in (0, 1)]
    reductions = Cases(tmp_path, f"{name}[A, B] x", [*cases, "ReduceProd(x, #[0])"])
    for a, b in [(3, 40), (1, 1), (0, 2)]:
        reductions.agree(A=a, B=b)


def test_axes_at_run_time(tmp_path):
    cases = ["ReduceSum(x, axes)", "ReduceMax<keepdims=0>(x, axes)", "ReduceMean(x, twice)"]
    cases += ["t = Transpose(x); r = ReduceL2<keepdims=0>(t, axes); y = Neg(r)"]
    reductions = Cases(tmp_path, "float[A, 3, C] x, int64[2] axes, int64[2] twice", cases)
    for axes in ([0, 1], [2, 0], [-1, 1]):
        reductions.agree(A=2, C=5, axes=axes, twice=axes)
    reductions.agree(A=1, C=1, axes=[0, 2], twice=[1, 1])
    reductions.refuse("no axis -4", A=2, C=5, axes=[0, -4], twice=[0, 1])


def test_long_sums_keep_their_digits_and_nan_spreads(tmp_path):
    cases = [f"Reduce{kind}(x, #[{axis}])" for kind in ("Sum", "Max", "Min") for axis in (0, 1)]
    reductions = Cases(tmp_path, "float[A, B] x", cases)
    for shape in [(2, 1_000_003), (300_001, 3)]:
        x = np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)
        x[1, 2] = np.nan
        wanted = [
            f(x.astype("d"), a, keepdims=True) for f in (np.sum, np.max, np.min) for a in (0, 1)
        ]
        for got, exact in zip(reductions.run(x=x), wanted):
            np.testing.assert_allclose(got, exact, rtol=2e-7)

"""Compiled operators that read or write at indices, against onnxruntime."""

import numpy as np
import pytest
from packed_cases import Cases

LAST = "t = Transpose<perm=[0, 2, 1]>(x); "
GOOD = {"N": 3, "L": 7, "i": [[0, -1], [2, -3]], "j": 1, "tuples": [[0, 3], [-1, -4], [0, 3]]}


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    inputs = """float[N, 4, L] x, int8[N, 4, L] small, int32[2, 2] i, int64 j, int64[3, 2] tuples,
        float[3, L] rows, float[2, 2, 1] cells"""
    wide = "e = Cast<to=7>(i); k = Unsqueeze(e, #[2]); "
    cases = [
        "Gather(x, i)",
        "Gather<axis=-1>(small, i)",
        LAST + "y = Gather<axis=2>(t, i)",
        "s = Slice(x, #[0], #[3], #[2]); y = Gather(s, i)",
        "Gather<axis=1>(x, j)",
        "Gather<axis=2>(x, #-1)",
        "Gather<axis=1>(x, #[3, 1])",
        "Gather<axis=1>(x, #[3, -1, 0])",
        "Gather<axis=1>(x, windows)",
        wide + "y = GatherElements<axis=1>(x, k)",
        wide + LAST + "y = GatherElements<axis=-1>(t, k)",
        "GatherND(x, tuples)",
        LAST + "y = GatherND(t, tuples)",
        "s = Slice(small, #[0], #[3]); y = GatherND<batch_dims=1>(s, tuples)",
        *(
            case.format(f'reduction="{reduction}"')
            for reduction in ("none", "add", "mul", "max", "min")
            for case in (
                "ScatterND<{}>(x, tuples, rows)",
                wide + "y = ScatterElements<axis=2, {}>(x, k, cells)",
            )
        ),
    ]
    windows = np.array([[0, 1, 2], [1, 2, 3]])
    return Cases(tmp_path_factory.mktemp("indexed"), inputs, cases, windows=windows)


def test_gathers_and_scatters(indexed):
    indexed.agree(**GOOD)
    indexed.agree(**GOOD | {"N": 5, "L": 40, "j": -4})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"i": [[0, 3], [0, 0]]}, "index 3 lies outside an axis of size 3"),
        ({"i": [[0, 0], [0, -(2**31)]]}, "index -2147483648 lies outside"),
        ({"j": 4}, "index 4 lies outside an axis of size 4"),
        ({"j": -(2**63)}, "lies outside an axis of size 4"),
        ({"tuples": [[0, 0], [0, 0], [2, 4]]}, "index 4 lies outside an axis of size 4"),
        ({"tuples": [[0, 0], [2**62, 0], [0, 0]]}, "lies outside an axis of size 3"),
    ],
)
def test_an_index_outside_its_axis_fails_the_call(indexed, given, message):
    indexed.refuse(message, **GOOD | given)


def test_positions(tmp_path):
    inputs = """float[N, 4, L] x, int32[N, L] m, int64 axis, int64 start, int64 limit, int64 delta,
        int64[N] lengths"""
    cases = Cases(
        tmp_path,
        inputs,
        [
            "Range(start, limit, delta)",
            "a = Cast<to=1>(start); b = Cast<to=1>(limit); y = Range(a, b, #0.3)",
            "CumSum(x, axis)",
            "CumSum<exclusive=1>(m, #1)",
            LAST + "y = CumSum<exclusive=1, reverse=1>(t, #1)",
            "EyeLike<k=-1, dtype=1>(m)",
            "Trilu(x, start)",
            "Trilu<upper=0>(m)",
            "e = Cast<to=7>(m); y = OneHot<axis=1>(e, limit, #[0.5, 2.0])",
            "ReverseSequence<batch_axis=0, time_axis=1>(x, lengths)",
        ],
    )
    good = {"N": 3, "L": 5, "axis": -1, "start": -2, "limit": 4, "delta": 4, "lengths": [4, 0, 3]}
    cases.agree(**good)
    cases.agree(**good | {"axis": 1, "start": 9, "delta": -2})
    cases.agree(**good | {"axis": 0, "start": 9, "L": 1})
    cases.refuse("delta is 0", **good | {"delta": 0})
    cases.refuse("no length|too many|memory", **good | {"start": -(2**63), "delta": 1})
    cases.refuse("no axis 3", **good | {"axis": 3})
    cases.refuse("length 5 is not from 0 to 4", **good | {"lengths": [1, 5, 1]})


def test_rankings_and_selections(tmp_path):
    inputs = """float[N, 4, L] x, int32[N, L] m, int64[1] k, bool[4] wanted, float[N, L, 4] boxes,
        float overlap"""
    cases = Cases(
        tmp_path,
        inputs,
        [
            "ArgMax<axis=1>(m)",
            "ArgMin<axis=1, select_last_index=1, keepdims=0>(m)",
            "ArgMax<select_last_index=1>(m)",
            LAST + "y = ArgMin<axis=2>(t)",
            "y, y2 = TopK(m, k)",
            LAST + "y, y2 = TopK<axis=1, largest=0>(t, k)",
            "NonMaxSuppression(boxes, x, #[5], overlap, #0.1)",
            "NonMaxSuppression<center_point_box=1>(boxes, x, #[1000], #0.05)",
            "NonZero(m)",
            LAST + "r = Relu(t); y = NonZero(r)",
            "Compress<axis=1>(x, wanted)",
            "Compress(m, wanted)",
            "e = Cast<to=7>(m); y, y2, y3, y4 = Unique<sorted=0>(e)",
            "e = Cast<to=1>(m); y, y2, y3, y4 = Unique<axis=1>(e)",
        ],
    )
    cases.agree(N=2, L=300, k=[17], overlap=0.3)
    cases.agree(N=3, L=5, k=[5], overlap=0, wanted=[0] * 4)
    cases.refuse("TopK", N=3, L=5, k=[6], overlap=0)
    cases.refuse("TopK", N=3, L=5, k=[-1], overlap=0)
    cases.refuse("iou_threshold", N=3, L=5, k=[1], overlap=2)

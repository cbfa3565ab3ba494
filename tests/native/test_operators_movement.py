"""Operators that rearrange elements, in compiled libraries."""

import itertools

import numpy as np
import pytest
from packed_cases import Cases

LARGEST = 2**63 - 1
LAYOUTS = [
    "v = Identity(x);",
    "v = Transpose<perm=[2, 0, 1]>(x);",
    "v = Slice(x, #[-1, 0], #[-999, 999], #[2, 1], #[-1, 2]);",
    "f = Slice(x, #[0], #[1], #[1]); v = Expand(f, #[1, 3, 1]);",
]


@pytest.mark.parametrize("name", ["float", "float16", "uint8", "int64"])
def test_movement_of_any_layout(name, tmp_path):
    moves = [
        "y = Transpose(v)",
        "y = Reshape(v, #[-1])",
        "y = Flatten<axis=-1>(v)",
        "u = Unsqueeze(v, #[-1, 1]); y = Squeeze(u, #[1])",
        "y = Tile(v, #[2, 1, 3])",
        "y = Expand(v, #[2, 1, 1, 1])",
        "y = Concat<axis=1>(v, v, v)",
        "t = Add(v, v); y = Concat<axis=-1>(t, v)",
        "c = Concat<axis=2>(v, v); y1, y2 = Split<axis=2, num_outputs=2>(c)",
        "y = Slice(v, #[1, -3], #[-1, 999], #[0, -1])",
        f"y = Slice(v, #[-2], #[{-LARGEST}], #[1], #[-2])",
    ]
    cases = [layout + move for layout in LAYOUTS for move in moves]
    moved = Cases(tmp_path, f"{name}[A, B, C] x", cases)
    for sizes in [(2, 3, 4), (1, 1, 1), (3, 1, 5), (33, 18, 70), (0, 2, 3)]:
        moved.agree(**dict(zip("ABC", sizes)))


def test_blocks_move_between_depth_and_space(tmp_path):
    cases = [
        f"{layout} y = {op}(v)"
        for layout in ("v = Identity(x);", "v = Transpose<perm=[0, 3, 1, 2]>(x);")
        for op in (
            "DepthToSpace<blocksize=2>",
            'DepthToSpace<blocksize=2, mode="CRD">',
            "SpaceToDepth<blocksize=2>",
        )
    ]
    blocks = Cases(tmp_path, "float[N, C, H, W] x", cases)
    blocks.agree(N=2, C=8, H=6, W=12)
    blocks.agree(N=0, C=4, H=2, W=4)
    blocks.refuse("needs", N=1, C=6, H=2, W=4)
    blocks.refuse("needs", N=1, C=4, H=3, W=4)


def test_slices_with_bounds_at_run_time(tmp_path):
    cases = ["Slice(x, start, end, axis, step)", "Slice(x, start, end)"]
    cases += ["Slice(x, start, #[3], #[1], #[-1])", "Slice(x, #[1], end, #[-1], #[2])"]
    cases += ["s = Slice(x, start, end, #[1]); r = Relu(s); y = Concat<axis=1>(r, x)"]
    inputs = "float[N, 5] x, int64[1] start, int64[1] end, int64[1] axis, int64[1] step"
    slices = Cases(tmp_path, inputs, cases)
    bounds = [-LARGEST - 1, -6, -5, -1, 0, 2, 5, LARGEST]
    for start, end, step in itertools.product(bounds, bounds, [1, 2, -1, -3, LARGEST]):
        for size, axis in [(3, 1), (3, -2), (0, 0)]:
            slices.agree(N=size, start=[start], end=[end], axis=[axis], step=[step])
    slices.refuse("step is 0", N=3, start=[0], end=[1], axis=[0], step=[0])
    slices.refuse("no axis 2", N=3, start=[0], end=[1], axis=[2], step=[1])


def test_slices_with_bounds_from_sizes(tmp_path):
    bound = "n = Shape(other); m = Sub(n, #[3]);"
    cases = [
        f"{bound} y = Slice(x, {arguments})"
        for arguments in (
            "m, #[99]",
            "#[1], m",
            "m, n",
            "n, m, #[0], #[-1]",
            "m, #[-99], #[0], #[-2]",
        )
    ]
    slices = Cases(tmp_path, "int32[N] x, float[M] other", cases)
    for n, m in itertools.product([0, 1, 2, 5], range(10)):
        slices.agree(N=n, M=m)


def test_reshape_to_a_shape_at_run_time(tmp_path):
    cases = [
        "Reshape(x, shape)",
        "t = Transpose(x); u = Transpose(t); r = Neg(u); y = Reshape(r, shape)",
    ]
    reshapes = Cases(tmp_path, "float[N, 6] x, int64[3] shape", cases)
    for shape in ([2, 3, 4], [0, -1, 2], [-1, 0, 1], [1, 24, 1]):
        reshapes.agree(N=4, shape=shape)
    reshapes.agree(N=0, shape=[-1, 0, 7])
    wrapping = [2**32, 2**32, 1]
    for shape in ([5, 5, 1], [-1, -1, 2], [-2, -3, 4], [-1, 5, 1], [4, 6, 0], [LARGEST, -1, 1]):
        reshapes.refuse("Reshape", N=4, shape=shape)
    for shape in (wrapping, [0, -1, 1], [0, 2**40, 2**40]):
        reshapes.refuse("Reshape", N=0, shape=shape)


def test_sizes_and_axes_at_run_time(tmp_path):
    cases = [
        "Expand(x, shape)",
        "ConstantOfShape(shape)",
        "c = ConstantOfShape<value=int32[1] {7}>(shape); y = Mul(c, c)",
        "Tile(x, repeats)",
        "y1, y2 = Split<axis=2>(x, parts)",
        "Unsqueeze(x, new)",
        "u = Unsqueeze(x, new); t = Neg(u); y = Squeeze(t, old)",
    ]
    inputs = "float[N, 1, 4] x, int64[3] shape, int64[3] repeats, int64[2] parts"
    sized = Cases(tmp_path, f"{inputs}, int64[2] new, int64[2] old", cases)
    usual = {"N": 2, "shape": [2, 3, 1], "repeats": [2, 3, 1], "parts": [1, 3]}
    usual |= {"new": [0, 3], "old": [2, 0]}
    for change in (
        {},
        {"N": 1, "shape": [5, 0, 4], "repeats": [1, 0, 2], "parts": [0, 4]},
        {"N": 0, "shape": [1, 1, 1], "new": [-1, 1], "old": [-1, -3]},
    ):
        sized.agree(**usual | change)
    for message, change in [
        ("broadcast", {"shape": [3, 1, 1]}),
        ("below 0", {"shape": [1, -1, 1]}),
        ("too many", {"shape": [1, LARGEST, 4], "repeats": [2**30] * 3}),
        ("below 0", {"repeats": [1, -2, 1]}),
        ("memory", {"repeats": [2**17] * 3}),
        ("add up", {"parts": [2, 3]}),
        ("below 0", {"parts": [-1, 5]}),
        ("add up", {"parts": [LARGEST, LARGEST]}),
        ("twice", {"new": [1, -4]}),
        ("no axis 5", {"new": [0, 5]}),
        ("size 1", {"old": [0, 1]}),
    ]:
        sized.refuse(message, **usual | change)
    sized.agree(**usual)


def test_sizes_too_long_for_inference(tmp_path):
    """Their expressions have too many terms, or grow with each node."""
    names = [f"x{index}" for index in range(70)]
    joined = f"c = Concat<axis=0>({', '.join(names)}); y1 = Relu(c); y2 = Size(c); y3 = Shape(c)"
    steps = [
        f"c{i} = Concat<axis=0>(s{i}, x{i}); s{i + 1} = Slice(c{i}, #[1], #[9], #[0], #[2]);"
        for i in range(30)
    ]
    chain = f"s0 = Neg(x0); {' '.join(steps)} y1 = Mul(s30, s30); y2 = Shape(s30)"
    long = Cases(tmp_path, ", ".join(f"float[N{name}] {name}" for name in names), [joined, chain])
    for seed in range(3):
        sizes = np.random.default_rng(seed).integers(0, 5, len(names))
        long.agree(**{f"N{name}": size for name, size in zip(names, sizes)})

"""Compiled Resize, Pad and GridSample, against onnxruntime."""

import numpy as np
from packed_cases import Cases

LAST = "t = Transpose<perm=[0, 3, 1, 2]>(x); "
COORDINATES = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric".split()
ROUNDINGS = "round_prefer_floor round_prefer_ceil floor ceil".split()


def resize(mode, coordinates, more="", given="scales"):
    way = f'mode="{mode}", coordinate_transformation_mode="{coordinates}"{more}'
    return f'Resize<{way}>(x, "", {given})'


def test_resize(tmp_path):
    by_sizes = '"", sizes'
    cases = Cases(
        tmp_path,
        "float[2, 3, H, W] x, float[4] scales, int64[4] sizes, int64[2] box",
        [
            *(
                resize("nearest", coordinates, f', nearest_mode="{rounding}"', given)
                for coordinates in COORDINATES
                for rounding, given in zip(ROUNDINGS, ("scales", by_sizes) * 2)
            ),
            *(resize(mode, each) for each in COORDINATES for mode in ("linear", "cubic")),
            resize("linear", "half_pixel", ", antialias=1"),
            resize("cubic", "pytorch_half_pixel", ", antialias=1, exclude_outside=1", by_sizes),
            resize("cubic", "half_pixel", ", exclude_outside=1, cubic_coeff_a=-0.5", by_sizes),
            resize(
                "linear",
                "asymmetric",
                ', axes=[3, 2], keep_aspect_ratio_policy="not_larger"',
                '"", box',
            ),
            LAST + 'r = Resize(t, "", #[1.0, 1.0, 2.0, 3.0]); y = Relu(r)',
            LAST + 'r = Resize<mode="linear">(t, "", #[1.0, 1.0, 0.7, 2.0]); y = Relu(r)',
        ],
    )
    good = {"H": 6, "W": 5, "scales": [1, 1, 2, 0.6], "sizes": [2, 3, 1, 10], "box": [8, 13]}
    cases.agree(**good)
    cases.agree(**good | {"H": 14, "W": 9, "scales": [1, 1, 0.5, 1.7], "sizes": [2, 3, 21, 9]})
    cases.agree(**good | {"scales": [1, 1, 1.1, 1.1], "sizes": [2, 3, 6, 5]})
    cases.refuse("scale is not above 0", **good | {"scales": [1, 1, np.nan, 1]})
    cases.refuse("too many elements", **good | {"scales": [1, 1, 1e30, 1]})
    cases.refuse("Resize", **good | {"sizes": [2, 3, -1, 4]})
    cases.refuse("empty axis", **good | {"H": 0})


def test_pad(tmp_path):
    modes = "constant", "edge", "reflect", "wrap"
    cases = Cases(
        tmp_path,
        "float[2, 3, H, W] x, int64[8] pads, int64[2] axes, float fill, int8[H] small",
        [
            *(f'Pad<mode="{mode}">(x, pads)' for mode in modes),
            *(LAST + f'y = Pad<mode="{mode}">(t, #[0, 1, 2, 0, 1, 0, 1, 3])' for mode in modes),
            "Pad(x, #[1, -1, 2, 3], fill, axes)",
            "Pad(small, #[-1, 4])",
        ],
    )
    good = {"H": 5, "W": 6, "pads": [0, 1, 2, 3, 1, 0, 4, 2], "axes": [-1, 1]}
    cases.agree(**good)
    cases.agree(**good | {"pads": [0, 0, -1, 2, 0, -1, 2, -2], "axes": [0, 2]})
    cases.refuse("Pad", **good | {"pads": [0, 0, -6, 0, 0, 0, 0, 0]})
    cases.refuse("nothing to repeat", **good | {"pads": [0, 0, -5, 0, 0, 0, 2, 0]})
    cases.refuse("axis 3 twice", **good | {"axes": [3, -1]})


def test_grid_sample(tmp_path):
    ways = [
        f'mode="{mode}", padding_mode="{padding}", align_corners={aligned}'
        for mode in ("linear", "nearest")
        for padding in ("zeros", "border", "reflection")
        for aligned in (0, 1)
    ]
    cases = Cases(
        tmp_path,
        """float[2, 3, H, W] x, float[2, 9, 30, 2] grid, float[1, 2, 3, H, W] volume,
        float[1, 4, 5, 6, 3] points""",
        [
            *(f"far = Mul(grid, #2.0); y = GridSample<{way}>(x, far)" for way in ways),
            "GridSample(volume, points)",
        ],
    )
    cases.agree(H=6, W=5)
    cases.agree(H=2, W=1)
    for number in (np.nan, np.inf, -1e30):
        assert not cases.run(H=6, W=5, grid=np.full((2, 9, 30, 2), number))[0].any()

import numpy as np
import pytest
from models import feeds, run
from spatial_cases import SIZES, lowered, of_rank, operators_after, single

import onnxwright

IMAGE = "float[n,2,h,w] x"


@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "rank"), [("linear", 2), ("nearest", 2), ("cubic", 2), ("linear", 3), ("nearest", 3)]
)
def test_grid_sample(mode, rank, padding, aligned):
    depth = "3," * (rank - 2)
    call = f'GridSample<mode="{mode}", padding_mode="{padding}", align_corners={aligned}>(x, g)'
    signature = f"float[n,2,{depth}h,w] x, float[n,{depth}p,4,{rank}] g"
    assert "GridSample" not in operators_after(single(signature, call, of_rank(rank + 2)))


@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize("rank", [2, 3])
def test_affine_grid(rank, aligned):
    signature = f"float[n,{rank},{rank + 1}] t, int64[{rank + 2}] s"
    model = single(signature, f"AffineGrid<align_corners={aligned}>(t, s)", of_rank(rank + 2))
    inputs = [feeds(model, s) | {"s": np.array([s[0], 1, *s[1 : rank + 1]])} for s in SIZES]
    assert "AffineGrid" not in operators_after(model, inputs)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align_with_half_pixels(mode, ratio):
    call = (
        f'RoiAlign<mode="{mode}", sampling_ratio={ratio}, output_height=2, output_width=3,'
        " spatial_scale=0.5>(x, r, b)"
    )
    regions = np.float32([[0, 1, 9, 13], [3, 3, 3.5, 4], [-7, 2, 31, 8], [4, 4, 4, 4]])
    model = single(f"{IMAGE}, float[k,4] r, int64[k] b", call, opset=16)
    inputs = [feeds(model, s) | {"r": regions, "b": np.arange(4) % s[0]} for s in SIZES]
    assert "RoiAlign" not in operators_after(model, inputs)


@pytest.mark.parametrize(
    ("parts", "options", "length"),
    [
        (1, "onesided=0", ""),
        (1, "onesided=1", "l"),
        (2, "inverse=0", "l"),
        (2, "inverse=1", ""),
        (2, "inverse=1, onesided=1", ""),
    ],
)
def test_dft(parts, options, length):
    model = single(f"float[n,t,3,{parts}] x", f"DFT<{options}>(x, {length}, a)", a=1, l=9)
    assert "DFT" not in operators_after(model)


def test_a_very_long_dft_is_refused():
    with pytest.raises(onnxwright.ModelError, match="its length may be 8192"):
        onnxwright.optimize(single("float[1,9000,1] x", "DFT(x)", of_rank(3)), opset=13)


@pytest.mark.parametrize("arguments", ["w", ", l"])
@pytest.mark.parametrize("onesided", [0, 1])
def test_stft(arguments, onesided):
    call = f"STFT<onesided={onesided}>(x, s, {arguments})"
    assert "STFT" not in operators_after(single("float[n,t,1] x", call, s=2, w=(5,), l=4))


POOLS = ["MaxPool<", "LpPool<p=3, ", "AveragePool<", "AveragePool<count_include_pad=1, "]


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize(
    "options",
    [
        "kernel_shape=[2,3], dilations=[2,2], pads=[1,0,1,2], strides=[1,2]",
        "kernel_shape=[2,2], dilations=[2,1], pads=[1,1,1,1], strides=[3,2], ceil_mode=1",
        "kernel_shape=[3,2], pads=[1,1,1,1], strides=[3,2], ceil_mode=1",
        "kernel_shape=[1,2], strides=[2,3], ceil_mode=1",
    ],
)
def test_pools(pool, options):
    result = lowered(single(IMAGE, f"{pool}{options}>(x)"))
    attributes = [each for node in result.model.graph.node for each in node.attribute]
    assert not any(each.name == "ceil_mode" and each.i for each in attributes)


def test_a_harmless_ceil_mode_stays():
    model = single(IMAGE, "MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)")
    assert "ceil_mode" in str(lowered(model).model.graph.node)


@pytest.mark.parametrize("pads", [[0, 0, 2, 9, 0, 0, 1, 3], [0, 0, -1, 2, 0, 0, 2, -2]])
def test_wrapping_pad(pads):
    assert "Pad" not in operators_after(single(IMAGE, 'Pad<mode="wrap">(x, p)', p=pads))


def test_pad_with_computed_axes():
    model = single(f"{IMAGE}, int64[2] a", "Pad(x, p, , a)", p=[1, 2, 3, 0])
    inputs = [feeds(model, s) | {"a": np.array(a)} for s, a in zip(SIZES, ([-1, 0], [1, 2]))]
    assert "Pad" in operators_after(model, inputs)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("antialias=1", "scales"),
        ("antialias=1, exclude_outside=1", ", sizes"),
        ('antialias=1, coordinate_transformation_mode="pytorch_half_pixel"', ", sizes"),
        ('coordinate_transformation_mode="half_pixel_symmetric"', "scales"),
        ('keep_aspect_ratio_policy="not_larger"', ", sizes"),
        ('keep_aspect_ratio_policy="not_smaller"', ", sizes"),
    ],
)
@pytest.mark.parametrize("image", [IMAGE, "float[n,2,9,7] x"])
def test_resize(image, mode, options, arguments):
    call = f'Resize<mode="{mode}", axes=[2,3], {options}>(x, , {arguments})'
    model = single(image, call, scales=np.float32([0.45, 1.3]), sizes=[3, 8])
    assert "Resize" not in operators_after(model)
    assert "Resize" in operators_after(model, opset=19)


def test_deform_conv():
    signature = "float[n,4,h,w] x, float[n,24,h,w] o, float[n,12,h,w] m"
    call = "DeformConv<group=2, offset_group=2, pads=[1,2,0,2], dilations=[1,2]>(x, k, o, b, m)"
    assert "DeformConv" not in operators_after(single(signature, call, k=(6, 2, 2, 3), b=(6,)))


def test_center_crop_pad():
    model = single(IMAGE, "CenterCropPad<axes=[2,3]>(x, s)", s=[8, 7])
    assert "CenterCropPad" not in operators_after(model)


@pytest.mark.parametrize("length", [4, 9, 16])
def test_inverse_real_dft_crops_and_pads_its_spectrum_as_numpy_does(length):
    model = single("float[n,t,2] x", "DFT<inverse=1, onesided=1>(x, l)", of_rank(3), l=length)
    given = feeds(model, [2, 7])
    (actual,) = run(onnxwright.optimize(model, opset=11, verify=False).model, given)
    expected = np.fft.irfft(given["x"] @ [1, 1j], length)
    np.testing.assert_allclose(actual[..., 0], expected, atol=1e-5)

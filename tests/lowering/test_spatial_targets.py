"""Forms that only a target objects to, among them folds as PyTorch exports them."""

import numpy as np
import pytest
import torch
import unfoldNd
from models import feeds, operators, run
from spatial_cases import SIZES, lowered, of_rank, operators_after, single

import onnxwright

TARGET = "tensorrt-8.6"
IMAGE = "float[n,2,h,w] x"


def errors(model):
    return onnxwright.check(model, target=TARGET).errors


class SplitFold(torch.nn.Module):
    """FoldNd((4, 8), 2, padding=1), with one scatter for each kernel position."""

    def forward(self, x):
        places = unfoldNd.unfoldNd(torch.arange(60.0).reshape(1, 1, 6, 10), 2).long()
        x = x.reshape(x.shape[0], 3, 4, 45)
        places = places.reshape(1, 1, 4, 45).expand(x.shape[0], 3, -1, -1)
        image = torch.zeros(x.shape[0], 3, 60)
        for position in range(4):
            image = image.scatter_add(2, places[:, :, position], x[:, :, position])
        return image.reshape(-1, 3, 6, 10)[:, :, 1:-1, 1:-1]


FOLDS = {
    "1d": (unfoldNd.FoldNd((9,), 3, stride=2), (6, 4)),
    "2d": (unfoldNd.FoldNd((4, 8), 2, padding=1), (12, 45)),
    "3d": (unfoldNd.FoldNd((3, 4, 5), 2, dilation=(1, 1, 2)), (16, 18)),
    "split": (SplitFold(), (12, 45)),
    "nn": (torch.nn.Fold((4, 8), 2, padding=1), (12, 45)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "dynamo"),
    [*((name, False) for name in FOLDS), ("2d", True)],
)
def test_fold_from_pytorch(name, dynamo, tmp_path):
    (module, shape), path = FOLDS[name], tmp_path / "fold.onnx"
    torch.manual_seed(0)
    batch = {"dynamic_shapes": ({0: "n"},)} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    example = (torch.randn(64, *shape),)
    torch.onnx.export(
        module.eval(), example, path, input_names=["x"], opset_version=18, dynamo=dynamo, **batch
    )
    assert errors(path)
    result = onnxwright.optimize(path, target=TARGET)
    assert not errors(result.model)
    assert not {"ScatterElements", "Col2Im"} & set(operators(result.model))
    assert "temporary tensor" not in str(result.notes)
    for size in (64, 3):
        x = torch.randn(size, *shape)
        np.testing.assert_allclose(run(result.model, {"x": x.numpy()})[0], module(x), atol=1e-5)


@pytest.mark.parametrize("constant", [True, False])
def test_more_indices_than_data(constant):
    indices = np.array([[0, 2, 2, -1, 0], [1, 1, 1, 0, 1]])
    signature = "float[2,4] x, float[2,5] u" + ("" if constant else ", int64[2,5] i")
    weights = {"i": indices} if constant else {}
    model = single(signature, "ScatterElements<axis=1>(x, i, u)", of_rank(2), **weights)
    assert not errors(lowered(model, target=TARGET).model)


@pytest.mark.parametrize("operator", ["ScatterElements", "ScatterND"])
def test_overwriting_without_any_scatter(operator, tmp_path):
    target = tmp_path / "bare.toml"
    lacking = "[operators]\nScatterElements = false\nScatterND = false"
    target.write_text(f'format = 1\nextends = "{TARGET}"\n{lacking}\n')
    depth = 3 if operator == "ScatterElements" else 1
    model = single(
        f"float[4,3] x, int64[k,{depth}] i, float[k,3] u", f"{operator}(x, i, u)", of_rank(2)
    )
    assert operator not in operators_after(model, target=target)


@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_with_indices(order):
    options = f"kernel_shape=[3,2], pads=[1,1,1,0], strides=[2,1], storage_order={order}"
    model = single(IMAGE, f"MaxPool<{options}>(x)", f"{of_rank(4)}, {of_rank(4, 'i', 'int64')}")
    with_ties = [{"x": feeds(model, sizes)["x"].round()} for sizes in SIZES]
    assert "MaxPool" not in operators_after(model, with_ties, target=TARGET)


def test_max_unpool():
    call = "MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(x, i)"
    model = single(f"{IMAGE}, int64[n,2,h,w] i", call)
    inputs = [feeds(model, sizes) for sizes in SIZES]
    for given in inputs:
        given["i"] = np.arange(given["x"].size).reshape(given["x"].shape) * 4 + given["i"]
    assert "MaxUnpool" not in operators_after(model, inputs, target=TARGET)


def test_negative_pad():
    model = single(IMAGE, "Pad(x, p, v)", p=[0, 0, -1, 2, 0, 0, 2, -2], v=1.5)
    assert operators_after(model, target=TARGET) == {"Pad", "Slice"}
    assert operators_after(model) == {"Pad"}


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (IMAGE, 'auto_pad="SAME_UPPER", output_padding=[1,0]'),
        (IMAGE, 'auto_pad="SAME_LOWER", output_padding=[1,0]'),
        ("float[n,2,4,5] x", 'auto_pad="SAME_UPPER", output_shape=[8,9]'),
        ("float[n,2,4,5] x", 'auto_pad="SAME_LOWER", output_shape=[10,10]'),
    ],
)
def test_conv_transpose_gets_explicit_pads(image, options):
    call = f"ConvTranspose<strides=[2,2], {options}>(x, k, b)"
    result = lowered(single(image, call, k=(2, 3, 3, 3), b=(3,)), target=TARGET)
    assert "auto_pad" not in str(result.model.graph.node)


def test_lp_pool_of_a_power_that_the_target_lacks():
    model = single(
        IMAGE, 'LpPool<p=3, kernel_shape=[2,3], strides=[1,2], auto_pad="SAME_LOWER">(x)'
    )
    assert "LpPool" not in operators_after(model, target=TARGET)
    assert "LpPool" in operators_after(model)

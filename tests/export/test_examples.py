import runpy
from pathlib import Path

import onnx
import torch
from models import operators

import onnxwright
from onnxwright._cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


def exported(example, filters, shape, folder):
    torch.manual_seed(0)
    module = runpy.run_path(EXAMPLES / example)["build"](filters)
    result = onnxwright.export(module, (torch.randn(shape),), folder / "model.onnx")
    assert (result.verification.status, result.decomposed) == ("passed", {})
    return onnx.load(folder / "model.onnx")


def test_dynunet_gets_no_invented_bias(tmp_path):
    model = exported("dynunet.py", (4, 8, 16), (1, 1, 8, 8, 8), tmp_path)
    transposed = [node for node in model.graph.node if node.op_type == "ConvTranspose"]
    assert [len(node.input) for node in transposed] == [2, 2]


def test_segresnet_has_three_resizes_and_no_shape_arithmetic(tmp_path):
    model = exported("segresnet.py", 8, (1, 4, 16, 16, 16), tmp_path)
    resizes = [node for node in model.graph.node if node.op_type == "Resize"]
    assert [onnx.helper.get_node_attr_value(node, "mode") for node in resizes] == [b"linear"] * 3
    assert not {"Shape", "Gather", "Concat", "Cast", "Expand", "If"} & set(operators(model))


def test_fold_fits_tensorrt(tmp_path):
    path, target = str(tmp_path / "fold.onnx"), ["--target", "tensorrt-8.6"]
    source = f"{EXAMPLES / 'fold.py'}:build"
    assert (
        main(["export", source, path, "--input-shape", "input:batch,12,45", "--strict", *target])
        == 0
    )
    assert main(["check", path, *target]) == 0
    assert onnxwright.signature(path).outputs[0].shape == ["batch", 3, 4, 8]

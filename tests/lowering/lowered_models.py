"""Convert a model, and compare it with the original on onnxruntime."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from models import feeds, operators, run

import onnxwright

SIZES = ([2, 3, 5], [1], [7, 4, 6])


def converted(model, opset):
    result = onnxwright.optimize(model, opset=opset, verify=False).model
    assert [each.version for each in result.opset_import if not each.domain] == [opset]
    onnx.checker.check_model(result, full_check=True)
    return result


def without(model, *lacking):
    """The model for a target that has every operator but these."""
    lines = ["format = 1", "opsets = [11, 29]", "[operators]", '"*" = true']
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "partial.toml")
        target.write_text("\n".join(lines + [f"{kind} = false" for kind in lacking]))
        result = onnxwright.optimize(model, target=target, verify=False).model
    assert not {*lacking} & {*operators(result)}
    return result


def assert_same(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            tolerance = 1e-2 if theirs.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)


def compare(model, result, sizes=SIZES):
    for seed, each in enumerate(sizes):
        inputs = feeds(model, each, seed)
        assert_same(run(result, inputs), run(model, inputs))

"""Lower a model of one node, and compare it with the original on onnxruntime."""

import numpy as np
import onnx
from models import feeds, graph, operators, run

import onnxwright

SIZES = ([2, 7, 9, 6], [1, 8, 5, 11], [3, 12, 6, 7])


def single(inputs, call, outputs="float[?,?,?,?] y", opset=22, **weights):
    names = ", ".join(each.split()[-1] for each in outputs.split(", "))
    return graph(f"({inputs}) => ({outputs}) {{ {names} = {call} }}", opset, 10, **weights)


def of_rank(rank, name="y", dtype="float"):
    return f"{dtype}[{','.join('?' * rank)}] {name}"


def lowered(model, inputs=None, **goal):
    """`inputs` is a list of feeds."""
    result = onnxwright.optimize(model, verify=False, **(goal or {"opset": 11}))
    onnx.checker.check_model(result.model, full_check=True)
    for given in inputs or [feeds(model, sizes) for sizes in SIZES]:
        for actual, expected in zip(run(result.model, given), run(model, given), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)
    return result


def operators_after(model, inputs=None, **goal):
    return set(operators(lowered(model, inputs, **goal).model))

"""Many small cases in one model, since each compilation takes a while."""

import json
import re
from functools import cached_property

import numpy as np
import pytest
from compiled_models import compiled
from models import graph, session
from onnx import helper

import onnxwright

TOLERANCES = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-6}


def packed(inputs, cases, opset=22, **weights):
    """A model, and the case behind each of its outputs.

    A case is one call, or nodes whose names are its own. Those that start with `y` are outputs.
    `#[0, 1]` and `#2.5` stand for constants of int64 or float.
    """
    lines, outputs = [], {}

    def constant(match):
        array = np.array(json.loads(match[1]))
        name = f"constant_{len(weights)}"
        weights[name] = array.astype(np.float32 if "." in match[1] else np.int64)
        return name

    for index, case in enumerate(cases):
        text = case if " = " in case else f"y = {case}"
        assigned = re.findall(r"((?:\w+, )*\w+) = ", text)
        for name in dict.fromkeys(", ".join(assigned).split(", ")):
            text = re.sub(rf"\b{name}\b", f"{name}_{index}", text)
            if name.startswith("y"):
                outputs[f"{name}_{index}"] = case
        lines.append(re.sub(r"#(\[[^\]]*\]|[-\d.]+)", constant, text).replace(";", "\n"))
    text = f"({inputs}) => ({', '.join(outputs)}) {{ {' '.join(lines)} }}"
    return graph(text, opset, 10, **weights), list(outputs.values())


def random_feeds(model, seed=0, **given):
    """`given` has the sizes of named dimensions, and the inputs that are not to be random."""
    random, feeds = np.random.default_rng(seed), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if value.name in given:
            feeds[value.name] = np.asarray(given[value.name], dtype)
            continue
        shape = [given[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
        numbers = random.uniform(-1, 1, shape) * (2 if dtype.kind == "f" else 6)
        numbers = {"b": numbers > 0, "u": abs(numbers)}.get(dtype.kind, numbers)
        feeds[value.name] = np.asarray(numbers).astype(dtype)
    return feeds


def differs(wanted, got):
    if (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
        return True
    if not (tolerance := TOLERANCES.get(wanted.dtype.name)):
        return not np.array_equal(wanted, got)
    return not np.allclose(got, wanted, tolerance, tolerance, equal_nan=True)


class Cases:
    """A library of cases, beside onnxruntime."""

    def __init__(self, folder, inputs, cases, opset=22, **weights):
        self.model, self._cases = packed(inputs, cases, opset, **weights)
        self.library = compiled(self.model, folder)

    @cached_property
    def _peer(self):
        return session(self.model)

    def run(self, **given):
        return self.library.run(list(random_feeds(self.model, **given).values()))

    def agree(self, **given):
        feeds = random_feeds(self.model, **given)
        results = zip(self._cases, self._peer.run(None, feeds), self.run(**given))
        wrong = [
            f"{case}\n  wanted {wanted!r}\n  got {got!r}"
            for case, wanted, got in results
            if differs(wanted, got)
        ]
        assert not wrong, "\n".join(wrong)

    def refuse(self, message, **given):
        with pytest.raises((onnxwright.UsageError, MemoryError), match=message):
            self.run(**given)

"""One random graph, before and after `optimize`."""

import copy
import os
import traceback
from typing import NamedTuple

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime

import onnxwright
from onnxwright._ir import Payloads
from onnxwright._ir.from_proto import model_from_proto
from onnxwright._ops import Inference
from onnxwright._ops.parameters import constant_number
from onnxwright._rules.padding import amounts
from random_graphs import computation, movement
from random_graphs.generator import Generator

__all__ = ["computation", "movement", "trial"]

SIZES = ((2, 3, 4, 5, 3), (4, 6, 6, 4, 2), (1, 1, 1, 1, 1))


class Result(NamedTuple):
    outcome: str
    detail: str = ""
    rules: tuple = ()
    models: tuple = ()


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.enable_mem_reuse = options.enable_cpu_mem_arena = False
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers, enable_fallback=False
    )


def input_sets(model, random):
    windowed = any(op in model.SerializeToString() for op in (b"Conv", b"Pool", b"Resize"))
    for turn, sizes in enumerate((*SIZES, random.integers(int(windowed), 4, 5))):
        named, feeds = dict(zip("NTHWD", sizes)), {"flag": np.array(turn % 2 == 0)}
        x, y = (
            [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim]
            for v in model.graph.input[:2]
        )
        named["M"] = random.choice([1, named.get(dim := x[y.index("M")], dim)]) if "M" in y else 0
        dtype = onnx.helper.tensor_dtype_to_np_dtype(
            model.graph.input[0].type.tensor_type.elem_type
        )
        for name, dims in (("x", x), ("y", y)):
            feeds[name] = random.uniform(-3, 3, [named.get(dim, dim) for dim in dims]).astype(dtype)
        yield feeds


def error(wanted, got):
    """The largest difference over the largest magnitude, which counts as at least 1."""
    if wanted.size == got.size == 0:
        return 0
    if (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
        return np.inf
    if wanted.dtype.kind != "f":
        return 0 if np.array_equal(wanted, got) else np.inf
    a, b = wanted.astype(np.float64), got.astype(np.float64)
    # What becomes of a NaN or an infinity is up to each kernel, and some give the largest float.
    if not (np.abs(a) < np.finfo(wanted.dtype).max).all():
        return 0
    return np.nan_to_num(np.abs(a - b).max(initial=0), nan=np.inf) / np.abs(a).max(initial=1)


def is_rounding(model, feeds, index, wanted, apart, random):
    """Whether the original moves about as far when its inputs and weights move by a few ulps."""

    def nudged(array):
        if array.dtype.kind != "f":
            return array
        moved = array * (1 + np.finfo(array.dtype).eps * random.integers(-4, 5, array.shape))
        return np.where(array == np.round(array), array, moved).astype(array.dtype)

    for _ in range(8):
        twin = copy.copy(model)
        for tensor in twin.graph.initializer:
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(
                    nudged(onnx.numpy_helper.to_array(tensor)), tensor.name
                )
            )
        results = run(session(twin), {name: nudged(array) for name, array in feeds.items()})
        if (
            results
            and results[index].shape == wanted.shape
            and 4 * error(wanted, results[index]) >= apart
        ):
            return True
    return False


def run(runner, feeds):
    try:
        return runner.run(None, feeds)
    except Exception:
        return None


def breaks_declaration(declared, feeds, model, array):
    sizes = {
        dim.dim_param: size
        for value in model.graph.input
        for dim, size in zip(value.type.tensor_type.shape.dim, feeds[value.name].shape)
    }
    claims = [
        dim.dim_param or (dim.dim_value if dim.HasField("dim_value") else None)
        for dim in declared.type.tensor_type.shape.dim
    ]
    claims = [eval(claim, {}, sizes) if isinstance(claim, str) else claim for claim in claims]
    return array.size and any(claim not in (None, size) for claim, size in zip(claims, array.shape))


def is_outside_promise(model, feeds):
    """Whether, at these sizes, the original does what the docs list as not kept."""
    fixed = copy.copy(model)
    for value in fixed.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, feeds[value.name].shape):
            dim.dim_value = size
    inference = Inference(model_from_proto(fixed, Payloads())).run()
    for node in inference.model.graph.all_nodes():
        if (
            node.op == "Reshape"
            and node.inputs[1].producer
            and 0 in (node.inputs[1].fact.items or ())
        ):
            return True
        # onnxruntime leaves such a result uninitialized.
        if node.op == "Pad" and (shape := node.inputs[0].fact.static_shape):
            cropped = np.minimum(amounts(node), 0).reshape(2, -1).sum(0)
            if (shape + cropped <= 0).any():
                return True
        # For a window of nothing but minus infinity, onnxruntime gives the lowest float.
        pad = node.inputs[0].produced_by("Pad") if node.op == "MaxPool" else None
        infinite = pad and constant_number(pad, "value", 0) == -np.inf
        if infinite and max(amounts(pad)) >= min(node.attributes["kernel_shape"]):
            return True
    return any(fault.code == "window-size" for fault in inference.root.faults)


def compare(model, result, runner, feeds, wanted, random):
    """The outcome for one input set. A mismatch raises."""
    half = model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    outcome, shapes = "same", {name: array.shape for name, array in feeds.items()}
    for index, (want, got) in enumerate(zip(wanted, runner.run(None, feeds), strict=True)):
        if (apart := error(want, got)) > (1e-2 if half else 1e-4):
            if not is_rounding(model, feeds, index, want, apart, random):
                raise ValueError(f"output {index} is off by {apart:.2g} at {shapes}")
            outcome = "ill-conditioned"
        if breaks_declaration(result.graph.output[index], feeds, model, got):
            raise ValueError(f"output {index} is {got.shape} at {shapes}")
    return outcome


def trial(seed, on_optimize=lambda: None):
    model, random = Generator(seed).build(), np.random.default_rng(seed)
    try:
        onnx.checker.check_model(model, full_check=True)
        before = session(model)
    except Exception:
        return Result("unrunnable")
    runs = [(feeds, run(before, feeds)) for feeds in input_sets(model, random)]
    runs = [
        (feeds, wanted) for feeds, wanted in runs if wanted and any(each.size for each in wanted)
    ]
    if not runs:
        return Result("unrunnable")
    on_optimize()
    try:
        result = onnxwright.optimize(model, verify=False)
    except Exception as failure:
        refused = isinstance(failure, onnxwright.ModelError)
        if refused and all(is_outside_promise(model, feeds) for feeds, _ in runs):
            return Result("outside the promise")
        return Result("crash", traceback.format_exc(limit=-3), models=(model,))
    found = Result("same", "", tuple(result.rules), (model, result.model))
    try:
        onnx.checker.check_model(result.model, full_check=True)
        after = session(result.model)
        for feeds, wanted in runs:
            try:
                outcome = compare(model, result.model, after, feeds, wanted, random)
            except Exception:
                if not is_outside_promise(model, feeds):
                    raise
                outcome = "outside the promise"
            found = found if outcome == "same" else found._replace(outcome=outcome)
    except Exception as failure:
        return found._replace(outcome="mismatch", detail=str(failure)[:300])
    return found

"""Export PyTorch's OpInfo samples in float32, and compare onnxruntime's results with eager.

Needs `expecttest`, and `onnxscript` for the stock exporter.

The samples' tensors become inputs with static shapes. Both exporters use their default opset and
optimizer, and verification is off so that it cannot turn a wrong file into a refusal. A sample is
right if types, shapes, integers and NaNs match and floats are within `1e-4 + 1e-3 * |expected|`.
An operator counts as its worst sample. "Does not run" means that onnxruntime rejected the file,
failed, crashed or hung. Samples are left out if they are random, take or return sparse, complex or
bfloat16 tensors, or return anything but tensors.
"""

import argparse
import functools
import gc
import itertools
import json
import multiprocessing
import os
import random
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.testing._internal import common_methods_invocations as opinfo
from torch.utils import _pytree as pytree

import onnxwright

VERDICTS = ("right", "refused", "does not run", "wrong")
"""An operator gets the last of these that one of its samples gets."""

TOLERANCE = {"rtol": 1e-3, "atol": 1e-4}
SECONDS_FOR_AN_OPERATOR = 180
CANDIDATE_SAMPLES = 200


class Call(torch.nn.Module):
    """One sample, whose tensors are the inputs and whose other arguments are constants."""

    def __init__(self, operator, sample):
        super().__init__()
        self.operator = operator.op
        self.leaves, self.structure = pytree.tree_flatten(
            ((sample.input, *sample.args), sample.kwargs)
        )

    def inputs(self):
        return tuple(leaf.detach().clone() for leaf in self.leaves if torch.is_tensor(leaf))

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return tuple(pytree.tree_leaves(self.operator(*args, **kwargs)))


def is_plain(tensor):
    dense = torch.is_tensor(tensor) and tensor.layout == torch.strided
    return dense and not tensor.is_complex() and tensor.dtype != torch.bfloat16


def reference(call):
    """Eager's results, if they are dense, real and drawn without random numbers."""
    state = torch.get_rng_state()
    try:
        results = call(*call.inputs())
    except Exception:
        return None
    plain = results and all(map(is_plain, [*results, *call.inputs()]))
    if not plain or not torch.equal(state, torch.get_rng_state()):
        return None
    return [result.numpy(force=True).copy() for result in results]


def difference(found, expected):
    if len(found) < len(expected):
        return f"{len(found)} outputs for {len(expected)}"
    for ours, theirs in zip(found, expected):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"{ours.dtype}{list(ours.shape)} for {theirs.dtype}{list(theirs.shape)}"
        tolerance = TOLERANCE if theirs.dtype.kind == "f" else {"rtol": 0, "atol": 0}
        apart = ~np.isclose(ours, theirs, equal_nan=True, **tolerance)
        if apart.any():
            return f"{ours[apart][:3]} for {theirs[apart][:3]}"
    return ""


def export_with(exporter, call, path):
    if exporter == "stock":
        torch.onnx.export(call, call.inputs(), path, verbose=False)
    else:
        onnxwright.export(call, call.inputs(), path, verify=False)


def judge(exporter, call, expected, path):
    try:
        export_with(exporter, call, path)
    except Exception as error:
        return "refused", f"{type(error).__name__}: {error}"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        names = [each.name for each in session.get_inputs()]
        found = session.run(None, {n: x.contiguous().numpy() for n, x in zip(names, call.inputs())})
    except Exception as error:
        return "does not run", str(error)
    detail = difference(found, expected)
    return "wrong" if detail else "right", detail


def examine(exporter, operator, options, folder):
    torch.manual_seed(options.seed)
    generated = operator.sample_inputs("cpu", torch.float32, set_seed=False)
    samples = list(itertools.islice(generated, CANDIDATE_SAMPLES))
    random.Random(f"{options.seed} {operator.full_name}").shuffle(samples)
    calls = (Call(operator, sample).eval() for sample in samples)
    usable = ((call, expected) for call in calls if (expected := reference(call)) is not None)
    found = []
    for call, expected in itertools.islice(usable, options.samples):
        verdict, detail = judge(exporter, call, expected, f"{folder}/model.onnx")
        shown = [list(leaf.shape) if torch.is_tensor(leaf) else leaf for leaf in call.leaves]
        found.append((verdict, f"{' '.join(detail.split())[:330]} | {str(shown)[:120]}"))
    return max(found, key=lambda each: VERDICTS.index(each[0]), default=("skipped", ""))


def work(exporter, operators, options, folder, answer):
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    for operator in operators:
        answer.send(examine(exporter, operator, options, folder))


def outcomes(exporter, operators, options):
    """From a worker process, which is replaced whenever a sample crashes or hangs it."""
    context, pending = multiprocessing.get_context("fork"), list(operators)
    while pending:
        receiver, sender = context.Pipe(duplex=False)
        with tempfile.TemporaryDirectory() as folder, receiver:
            worker = context.Process(target=work, args=(exporter, pending, options, folder, sender))
            worker.start()
            sender.close()
            try:
                while pending and receiver.poll(SECONDS_FOR_AN_OPERATOR):
                    yield receiver.recv()
                    del pending[0]
            except EOFError:
                pass
            finally:
                worker.kill()
                worker.join()
        if pending:
            yield "does not run", "It crashed or hung."
            del pending[0]


def measure(exporter, operators, options, cache):
    """Results by operator. Those in `cache` are reused, and new ones are added to it."""
    key = f"{exporter}, torch {torch.__version__}, seed {options.seed}, {options.samples} samples"
    stored = json.loads(cache.read_text()) if cache and cache.exists() else {}
    results = stored.setdefault(key, {})
    missing = [each for each in operators if each.full_name not in results]
    limit = options.stock_seconds if exporter == "stock" else float("inf")
    missing = missing if limit else []
    start = time.monotonic()
    for operator, (verdict, detail) in zip(missing, outcomes(exporter, missing, options)):
        results[operator.full_name] = verdict, detail
        if options.verbose and verdict not in ("right", "skipped"):
            print(f"{exporter}: {operator.full_name}: {verdict}: {detail}", flush=True)
        if cache:
            cache.write_text(json.dumps(stored, indent=1))
        if time.monotonic() - start >= limit:
            break
    return {
        each.full_name: results[each.full_name][0]
        for each in operators
        if each.full_name in results
    }


def report(title, verdicts):
    counts = Counter(verdict for verdict in verdicts if verdict != "skipped")
    print(
        f"{title}: {counts.total()} operators, " + ", ".join(f"{counts[v]} {v}" for v in VERDICTS)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="OpInfo names; by default all")
    parser.add_argument("--samples", type=int, default=2, help="samples for each operator")
    parser.add_argument("--first", type=int, help="take only so many of the shuffled operators")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["onnxwright", "stock"])
    parser.add_argument("--stock-cache", type=Path, help="keeps the stock exporter's results")
    parser.add_argument(
        "--stock-seconds", type=float, default=float("inf"), help="time for new stock results"
    )
    parser.add_argument("--verbose", action="store_true", help="list what is not right")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # OpInfo reseeds around random operators, which would hide that they are random.
    opinfo.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)
    # The stock exporter builds the same table for every export, which is most of its time here.
    ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
    gc.freeze()

    # The results of the `empty` family are whatever the memory held.
    operators = [
        each
        for each in opinfo.op_db
        if torch.float32 in each.supported_dtypes("cpu") and "empty" not in each.name
    ]
    random.Random(0).shuffle(operators)  # So that any first part is a fair sample.
    operators = [
        each
        for each in operators[: options.first]
        if each.full_name in options.operators or not options.operators
    ]
    stock, ours = {}, {}
    if options.only != "onnxwright":
        stock = measure("stock", operators, options, options.stock_cache)
        report("torch.onnx.export", stock.values())
    if options.only != "stock":
        ours = measure("onnxwright", operators, options, None)
        if stock and len(stock) < len(ours):
            report("onnxwright on the same", [ours[name] for name in stock])
        report("onnxwright", ours.values())
    return "wrong" in ours.values()


if __name__ == "__main__":
    raise SystemExit(main())

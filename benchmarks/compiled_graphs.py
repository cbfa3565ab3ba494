"""Compile random graphs with verification off, and compare them with onnxruntime at many sizes.

A library has to agree wherever onnxruntime runs, and must not crash where it does not.
"""

import argparse
import itertools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from random_graphs import quantized, trial
from random_graphs.generator import Generator
from random_graphs.oracle import Oracle

import onnxwright

FAILURES = ("mismatch", "refused input", "crash")
SANITIZERS = "-g -fsanitize=address,undefined -fno-sanitize-recover=all"


def model_of(seed):
    """Every other one has quantized layers, where its types and opset allow them."""
    return Generator(seed, quantized.PATTERNS * (seed % 2)).build()


def input_sets(model, random):
    """The optimizer's sets, and larger ones in which `M` may not fit."""
    yield from trial.input_sets(model, random)
    for turn in range(4):
        sizes = dict(zip("NTHWD", random.choice([1, 2, 3, 5, 8, 12, 17, 33], 5)))
        sizes["M"] = random.choice([1, 2, *sizes.values()])
        feeds = {"flag": np.array(turn % 2 == 0)}
        for value in model.graph.input[:2]:
            tensor = value.type.tensor_type
            shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            feeds[value.name] = random.uniform(-3, 3, shape).astype(dtype)
        if max(array.size for array in feeds.values()) < 20_000:
            yield feeds


def judge(model, library, feeds, wanted):
    """The outcome of one call, and its details."""
    # A new session has buffers no larger than this call needs, so a sanitizer sees more.
    session = onnxwright.ExecutionSession(library, threads=2)
    try:
        results = session.run([feeds[value.name] for value in model.graph.input])
    except onnxwright.UsageError as refusal:
        return ("refused input", str(refusal)) if wanted else ("both refuse", "")
    if not wanted:
        return "only onnxruntime refuses", ""
    complaint = wanted.complaint(results)
    return ("mismatch", complaint) if complaint else ("same", "")


def work(seed, cpu, folder, pipe):
    """Send None once onnxruntime is done, then each outcome."""
    model, random = model_of(seed), np.random.default_rng(seed)
    try:
        onnx.checker.check_model(model, full_check=True)
        oracle = Oracle(model)
    except Exception:
        return None
    runs = [(feeds, oracle.expect(feeds)) for feeds in input_sets(model, random)]
    if not any(wanted for _, wanted in runs):
        return None
    pipe.send(None)
    try:
        onnxwright.compile(model, library := Path(folder, "model.so"), cpu=cpu, verify=False)
    except onnxwright.ModelError as refusal:
        return pipe.send(("not compiled", " ".join(str(refusal).split())))
    except Exception:
        return pipe.send(("crash", traceback.format_exc(limit=-4)))
    for feeds, wanted in runs:
        outcome, detail = judge(model, library, feeds, wanted)
        is_empty = wanted and not any(each.size for each in wanted.outputs)
        if outcome in FAILURES and (is_empty or trial.is_outside_promise(model, feeds)):
            outcome, detail = "outside the promise", ""
        pipe.send((outcome, detail and f"{detail} at {feeds['x'].shape}, {feeds['y'].shape}"))
    return None


def outcomes_of(seed, cpu):
    """In a child, since onnxruntime dies on a few of the graphs, and a library might."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        child = context.Process(target=work, args=(seed, cpu, folder, theirs), daemon=True)
        child.start()
        theirs.close()
        received = []
        try:
            while True:
                received.append(ours.recv())
        except EOFError:
            child.join()
    if received and child.exitcode:
        received.append(("crash", f"the process ended with status {child.exitcode}"))
    return received[1:]


def restart_with_sanitizers():
    """AddressSanitizer has to be the first library in the process."""
    libraries = (
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    environment = os.environ | {
        "CC": "gcc",
        "CFLAGS": SANITIZERS,
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
    }
    os.execve(sys.executable, [sys.executable, *sys.argv], environment)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="the number of graphs that must run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cpu", default="native", help="as for `onnxwright compile`")
    parser.add_argument("--sanitize", action="store_true", help="use AddressSanitizer and UBSan")
    parser.add_argument("--show", action="store_true", help="print the model of each failure")
    args = parser.parse_args()
    if args.sanitize and os.environ.get("CFLAGS") != SANITIZERS:
        restart_with_sanitizers()
    if args.sanitize:
        os.environ.pop("LD_PRELOAD", None)  # The compiler is not under test.
    onnxwright.compile  # noqa: B018  Imported once, for all children.
    totals = Counter()
    tried = ((seed, outcomes_of(seed, args.cpu)) for seed in itertools.count(args.first))
    for seed, outcomes in itertools.islice((each for each in tried if each[1]), args.count):
        totals.update(outcome for outcome, _ in outcomes)
        if noted := next((each for each in outcomes if each[1]), None):
            print(f"seed {seed}: {noted[0]}: {noted[1]}", flush=True)
            if args.show:
                print(onnx.printer.to_text(model_of(seed)))
    print(f"{args.count} graphs from seed {args.first}: {dict(totals)}")
    return int(any(totals[name] for name in FAILURES))


if __name__ == "__main__":
    sys.exit(main())

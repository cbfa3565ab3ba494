"""Compare compiled libraries with onnxruntime: latency, peak memory, and the time to compile.

Inputs for a model `NAME/model.onnx` are read from `NAME/feeds*.npz`. Each figure comes from a
process of its own, and the first model pays for an empty cache of kernels.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib import import_module
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

TOLERANCE = 1e-3
PAUSE = 0.05
"""Seconds in which one side's threads stop spinning, before the other side runs."""


def library_calls(library, feeds, threads):
    session = import_module("onnxwright").ExecutionSession(library, threads=threads)
    names = [entry["name"] for entry in json.loads(session.input_signature())]
    return [partial(session.run, [feed[name] for name in names]) for feed in feeds]


def onnxruntime_calls(source, feeds, threads):
    ort = import_module("onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return [partial(session.run, None, feed) for feed in feeds]


def feeds_of(source):
    load = import_module("numpy").load
    return [dict(load(path)) for path in sorted(Path(source).parent.glob("feeds*.npz"))]


def fastest(call):
    best, deadline = float("inf"), time.perf_counter() + 0.15
    time.sleep(PAUSE)
    for count in range(10_000):
        start = time.perf_counter()
        call()
        best = min(best, time.perf_counter() - start)
        if count and start > deadline:
            break
    return best


def latency_ratios(source, library, threads):
    feeds, ratios = feeds_of(source), []
    ours = library_calls(library, feeds, int(threads))
    for own, peer in zip(ours, onnxruntime_calls(source, feeds, int(threads))):
        for got, wanted in zip(own(), peer(), strict=True):
            gap = (
                abs(got.astype(float) - wanted).max() if got.shape == wanted.shape else float("inf")
            )
            if not gap <= TOLERANCE * abs(wanted.astype(float)).max():
                sys.exit(f"{source}: the results differ")
        rounds = [(fastest(own), fastest(peer)) for _ in range(5)]
        ratios.append(min(a for a, _ in rounds) / min(b for _, b in rounds))
    return ratios


def peak_megabytes(source, library=None):
    feeds = feeds_of(source)
    for call in (
        library_calls(library, feeds, 1) if library else onnxruntime_calls(source, feeds, 1)
    ):
        call()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


JOBS = {"latency": latency_ratios, "memory": peak_megabytes}


def in_child(job, *arguments):
    command = [sys.executable, __file__, "--job", job, *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def seconds_to_compile(source, library, *options):
    start = time.perf_counter()
    command = [sys.executable, "-m", "onnxwright", "compile", source, library, *options]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def compare(models, cpu, folder):
    os.environ["XDG_CACHE_HOME"] = str(folder)
    library, ratios = folder / "model.so", {1: [], 2: []}
    print("| Model | 1 thread | 2 threads | Peak MB | onnxruntime's | Compile, s | Verified, s |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    for source in models:
        times = [
            seconds_to_compile(source, library, "--cpu", cpu, *o) for o in (["--no-verify"], [])
        ]
        cells = [source.parent.name]
        for threads, so_far in ratios.items():
            so_far += (found := in_child("latency", source, library, threads))
            cells.append(", ".join(f"{ratio:.2f}" for ratio in found))
        cells += [f"{in_child('memory', source, *side):.0f}" for side in ([library], [])]
        print("|", " | ".join([*cells, *(f"{each:.1f}" for each in times)]), "|", flush=True)
    for threads, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(
            f"Latency / onnxruntime's, {threads} threads: mean {mean:.2f}, worst {max(found):.2f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--job", choices=JOBS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        print(json.dumps(JOBS[args.job](*args.models)))
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(map(Path, args.models), args.cpu, Path(folder))


if __name__ == "__main__":
    main()

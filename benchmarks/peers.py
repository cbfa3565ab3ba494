"""Compare onnxwright with other optimizers: nodes left, time, memory, and the result's latency.

Needs the `benchmarks` extra. Inputs for a model `NAME/model.onnx` are read from `NAME/feeds*.npz`
if there are any, and are otherwise made up.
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
from importlib import import_module
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

MODULES = {
    "onnxwright": "onnxwright._api.optimizing",
    "onnxsim": "onnxsim",
    "onnxslim": "onnxslim",
    "onnxscript": "onnxscript.optimizer",
    "onnxruntime": "onnxruntime",
}


def save_from_onnxruntime(ort, source, result):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.optimized_model_filepath = result
    ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def optimize(tool, source, result):
    """File to file, with default options and without the tool's own output check."""
    module = import_module(MODULES[tool])
    start = time.perf_counter()
    match tool:
        case "onnxwright":
            module.optimize(source, result, verify=False)
        case "onnxsim":
            import_module("onnx").save(module.simplify(source)[0], result)
        case "onnxslim":
            import_module("onnx").save(module.slim(source), result)
        case "onnxscript":
            ir = import_module("onnx_ir")
            ir.save(module.optimize(ir.load(source)), result)
        case "onnxruntime":
            save_from_onnxruntime(module, source, result)
    return time.perf_counter() - start


def in_child(*arguments):
    """What this script prints when it is given `arguments`, or None if it fails."""
    done = subprocess.run(
        [sys.executable, __file__, *map(str, arguments)], capture_output=True, text=True
    )
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def given_inputs(source):
    return sorted(Path(source).parent.glob("feeds*.npz")) or None


def nodes_if_right(source, result):
    """A result counts if it passes onnx's checker and computes what the original does."""
    onnx, onnxwright = import_module("onnx"), import_module("onnxwright")
    onnx.checker.check_model(result, full_check=True)
    if onnxwright.verify(source, result, inputs=given_inputs(source)).status != "passed":
        sys.exit("the result differs")
    return import_module("onnxwright._ir.calls").count_operators(onnx.load(result)).total()


def latency_ratio(source, result):
    bench, inputs = import_module("onnxwright").bench, given_inputs(source)
    few = {"prompt_tokens": 1, "new_tokens": 1} if inputs else {}  # Only the call counts.
    return 1 / bench(source, result, inputs=inputs, threads=1, **few).results[1].speedup


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare(models, tools, result):
    totals = {tool: {"work": 0.0, "whole": 0.0, "peak": 0.0} for tool in tools}
    ratios, latencies = [], []
    row("Model", *tools, "Latency")
    row("---", *["---:"] * (len(tools) + 1))
    for source in models:
        counts = {}
        for tool in tools:
            result.unlink(missing_ok=True)
            start = time.perf_counter()
            cost = in_child("--job", "optimize", tool, source, result)
            total = totals[tool]
            total["whole"] += time.perf_counter() - start
            if cost:
                total["work"], total["peak"] = total["work"] + cost[0], max(total["peak"], cost[1])
                counts[tool] = in_child("--job", "nodes", source, result)
            if tool == "onnxwright":
                latencies.append(in_child("--job", "latency", source, result))
        name = source.parent.name if source.stem == "model" else source.stem
        row(name, *(counts.get(tool) or "failed" for tool in tools), f"{latencies[-1]:.2f}")
        best = min(count for tool, count in counts.items() if count and tool != "onnxwright")
        ratios.append(counts["onnxwright"] / best)
    row("Seconds after imports", *(f"{totals[tool]['work']:.1f}" for tool in tools), "")
    row("Seconds, whole process", *(f"{totals[tool]['whole']:.1f}" for tool in tools), "")
    row("Peak memory, MB", *(f"{totals[tool]['peak']:.0f}" for tool in tools), "")
    for label, values in (("Nodes / best peer", ratios), ("Latency / original", latencies)):
        print(f"{label}: mean {statistics.geometric_mean(values):.2f}, worst {max(values):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--peers", nargs="+", default=list(MODULES)[1:], choices=list(MODULES)[1:])
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job == "optimize":
        seconds = optimize(*args.models)
        print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))
    elif args.job:
        print(
            json.dumps({"nodes": nodes_if_right, "latency": latency_ratio}[args.job](*args.models))
        )
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(
                map(Path, args.models), ["onnxwright", *args.peers], Path(folder, "result.onnx")
            )


if __name__ == "__main__":
    main()

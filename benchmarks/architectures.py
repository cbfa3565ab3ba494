"""Export tiny models from transformers, timm and MONAI, and compare the results with eager's.

Needs those three, and `onnxscript` for the stock exporter.

The candidates are every model type in ten of transformers' task mappings, one model of each timm
family, and 26 MONAI networks, each list shuffled. One is usable if it builds with one or two
layers, runs in eager mode, and responds to its input. The batch and the length of text or audio are
dynamic, image sizes are static, and caches are off. Both exporters run with their defaults, so a
failed verification counts as a refusal. A model is right if each output is within 0.1% of its
largest magnitude at three sizes, one of them a batch of 1.
"""

import argparse
import functools
import gc
import json
import math
import multiprocessing
import os
import random
import resource
import statistics
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import torch
from tiny_models import from_monai, from_timm, from_transformers
from tiny_models.judging import export_with, judge, one_line, prepare
from torch.onnx._internal.exporter._registration import ONNXRegistry

LIBRARIES = {
    "transformers": (from_transformers, 105),
    "timm": (from_timm, 30),
    "monai": (from_monai, 15),
}
"""How many usable architectures are taken from the front of each shuffled list."""

EXPORTERS = ("onnxwright", "stock")
VERDICTS = ("right", "refused", "unfinished", "does not run", "wrong")


def forked(function, seconds):
    """What `function` returns in a child process. None if that crashes or uses up its CPU time."""

    def work():
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, resource.RLIM_INFINITY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        sender.send(function())

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=work)
    worker.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return None
    finally:
        worker.join()


def examine(build, exporters, seconds):
    def attempt(exporter, path):
        return judge(exporter, specimen, cases, path) | {"seconds": round(time.process_time(), 1)}

    try:
        specimen, cases = prepare(build)
    except Exception as error:
        return {"unusable": one_line(error)[:200]}
    results = {}
    for exporter in exporters:
        with tempfile.TemporaryDirectory() as folder:
            found = forked(functools.partial(attempt, exporter, f"{folder}/model.onnx"), seconds)
        results[exporter] = found or {
            "verdict": "unfinished",
            "detail": "It crashed or ran out of time.",
        }
    return results


def warm_up(exporters):
    """Let the children inherit what an export imports and builds on its first call."""
    # The stock exporter builds the same table for every export.
    ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
    specimen, cases = prepare(from_transformers.builders()["llama"])
    with tempfile.TemporaryDirectory() as folder:
        for exporter in exporters:
            export_with(exporter, specimen, cases[0][0], f"{folder}/model.onnx")


def chosen(results):
    """Names and builders. The libraries take turns, so that any first part is a fair sample."""
    queues, taken = {}, Counter()
    for library, (module, _) in LIBRARIES.items():
        queues[library] = sorted(module.builders().items())
        random.Random(0).shuffle(queues[library])
    while wanted := [each for each in queues if queues[each] and taken[each] < LIBRARIES[each][1]]:
        library = min(wanted, key=lambda each: taken[each] / LIBRARIES[each][1])
        name, build = queues[library].pop(0)
        yield f"{library}/{name}", build
        taken[library] += "unusable" not in results.get(f"{library}/{name}", {})


def report(results):
    usable = {name: each for name, each in results.items() if "unusable" not in each}
    print(f"{len(usable)} architectures; {len(results) - len(usable)} more were not usable")
    for library in (*LIBRARIES, ""):
        rows = [each for name, each in usable.items() if name.startswith(library)]
        for exporter in EXPORTERS:
            counts = Counter(row[exporter]["verdict"] for row in rows if exporter in row)
            print(
                f"{library or 'all':13}{exporter:11}{counts.total():4}:",
                *(f"{counts[v]} {v}," for v in VERDICTS),
            )
    right = [
        {
            name: sum(each[exporter]["nodes"].values())
            for name, each in usable.items()
            if each.get(exporter, {}).get("verdict") == "right"
        }
        for exporter in EXPORTERS
    ]
    ours, stock = right
    print("Right only from the stock exporter:", ", ".join(sorted(stock.keys() - ours)) or "none")
    if ratios := [ours[name] / stock[name] for name in ours.keys() & stock]:
        print(
            f"Nodes against the stock exporter's, where both are right ({len(ratios)}):"
            f" geometric mean {statistics.geometric_mean(ratios):.2f},"
            f" more in {sum(ratio > 1 for ratio in ratios)}, at most {max(ratios):.2f}"
        )


def to_run(name, known, place, options):
    if "unusable" in known:
        return []
    if options.again:
        return ["onnxwright"] * (name in options.again)
    wanted = [options.only] if options.only else list(EXPORTERS)
    ours = known.get("onnxwright", {}).get("verdict")
    if place >= options.stock_first and ours in (None, "right", "unfinished"):
        wanted = [each for each in wanted if each != "stock"]
    return [each for each in wanted if each not in known]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a JSON file; what it holds is not run again")
    parser.add_argument("--only", choices=EXPORTERS)
    parser.add_argument(
        "--stock-first",
        type=int,
        default=math.inf,
        help="past so many, try the stock exporter only on stored refusals and faults of ours",
    )
    parser.add_argument(
        "--again", nargs="+", metavar="NAME", help="only run onnxwright again on these: timm/resnet"
    )
    parser.add_argument("--seconds", type=int, default=60, help="CPU time for one export")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    gc.disable()  # The children are short-lived, and a collection would copy the parent's pages.
    exporters = ["onnxwright"] if options.again else [options.only] if options.only else EXPORTERS
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    warm_up(exporters)
    for place, (name, build) in enumerate(chosen(results)):
        known = results.get(name, {})
        if not (missing := to_run(name, known, place, options)):
            continue
        found = forked(functools.partial(examine, build, missing, options.seconds), 10)
        found = found or {"unusable": "Building it crashed or ran out of time."}
        results[name] = known | found
        options.results.write_text(json.dumps(results, indent=1))
        for key, each in found.items():
            told = each if key == "unusable" else f"{each['verdict']} {each['detail'][:200]}"
            print(f"{name}: {key}: {told}", flush=True)
    report(results)
    return any(each.get("onnxwright", {}).get("verdict") == "wrong" for each in results.values())


if __name__ == "__main__":
    raise SystemExit(main())

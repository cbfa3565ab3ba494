"""Optimize random graphs with verification off, and compare both sides on onnxruntime."""

import argparse
import itertools
import multiprocessing
import sys
from collections import Counter

import onnx

import onnxwright
from random_graphs.trial import Result, trial


def work(first, pipe):
    for seed in itertools.count(first):
        result = trial(seed, on_optimize=lambda: pipe.send(None))
        pipe.send(result if result.detail else result._replace(models=()))


def results(seed):
    """Each seed's result. onnxruntime dies on a few of the graphs, so a child runs them."""
    context = multiprocessing.get_context("fork")
    while True:
        ours, theirs = context.Pipe(duplex=False)
        context.Process(target=work, args=(seed, theirs), daemon=True).start()
        theirs.close()
        original_ran = False
        try:
            while True:
                original_ran = (result := ours.recv()) is None
                if result is not None:
                    yield seed, result
                    seed += 1
        except EOFError:
            yield (
                seed,
                Result("crash", "the process died") if original_ran else Result("unrunnable"),
            )
            seed += 1


def main():
    parser = argparse.ArgumentParser(prog="python -m random_graphs", description=__doc__)
    parser.add_argument("count", type=int, help="the number of graphs that must run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--show", action="store_true", help="print both models of each failure")
    args = parser.parse_args()
    fired, outcomes = Counter(), Counter()
    for seed, result in results(args.first):
        outcomes[result.outcome] += 1
        fired.update(result.rules)
        if result.outcome in ("mismatch", "crash"):
            print(
                f"seed {seed}: {result.outcome}: {result.detail} {list(result.rules)}", flush=True
            )
            for model in result.models if args.show else ():
                print(onnx.printer.to_text(model))
        if outcomes.total() - outcomes["unrunnable"] == args.count:
            break
    rarest = sorted((fired[name], name) for name in onnxwright.rules())
    print("Fired least:", ", ".join(f"{name} {count}" for count, name in rarest[:12]))
    print(f"Seeds {args.first} to {seed}: {dict(outcomes)}")
    return int(outcomes["mismatch"] + outcomes["crash"] > 0)


sys.exit(main())

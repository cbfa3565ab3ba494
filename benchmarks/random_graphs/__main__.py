"""Optimize random graphs with verification off, and compare both sides on onnxruntime."""

import argparse
import sys
from collections import Counter

import onnx

import onnxwright
from random_graphs.trial import trial


def main():
    parser = argparse.ArgumentParser(prog="python -m random_graphs", description=__doc__)
    parser.add_argument("count", type=int, help="the number of graphs that must run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--show", action="store_true", help="print both models of each failure")
    args = parser.parse_args()
    fired, outcomes, seed = Counter(), Counter(), args.first
    while outcomes.total() - outcomes["unrunnable"] < args.count:
        result = trial(seed)
        outcomes[result.outcome] += 1
        fired.update(result.rules)
        if result.outcome in ("mismatch", "crash"):
            print(
                f"seed {seed}: {result.outcome}: {result.detail} {list(result.rules)}", flush=True
            )
            for model in result.models if args.show else ():
                print(onnx.printer.to_text(model))
        seed += 1
    rarest = sorted((fired[name], name) for name in onnxwright.rules())
    print("Fired least:", ", ".join(f"{name} {count}" for count, name in rarest[:12]))
    print(f"Seeds {args.first} to {seed - 1}: {dict(outcomes)}")
    return int(outcomes["mismatch"] + outcomes["crash"] > 0)


sys.exit(main())

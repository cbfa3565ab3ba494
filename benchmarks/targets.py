"""Optimize models for targets, and print what became of each as a Markdown table.

    python benchmarks/targets.py models/*/model.onnx --target tensorrt-8.6 --target openvino

A cell has the errors that `check --target` finds in the original, and then the outcome.
"""

import argparse
import tempfile
from pathlib import Path

import onnxwright


def outcome(model, target):
    errors = len(onnxwright.check(model, target=target).errors)
    feeds = sorted(model.parent.glob("*.npz")) or None
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "model.onnx")
        try:
            result = onnxwright.optimize(model, output, target=target, inputs=feeds)
        except onnxwright.ModelError as error:
            reasons = (f"{each.place.split()[0]}: {each.message}" for each in error.findings)
            return f"{errors}, refused: {next(reasons, error)}"
        except onnxwright.VerificationError as error:
            return f"{errors}, FAILED: {error}"
        if left := onnxwright.check(output, target=target).errors:
            return f"{errors}, FAILED: {len(left)} errors remain"
    return f"{errors}, {'verified' if result.verification.status == 'passed' else 'NOT VERIFIED'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path, help="Any .npz beside one is real input.")
    parser.add_argument("--target", action="append", required=True)
    arguments = parser.parse_args()
    print(f"| Model | {' | '.join(arguments.target)} |\n|---|{'---|' * len(arguments.target)}")
    for model in arguments.models:
        name = model.parent.name if model.stem == "model" else model.stem
        cells = (" ".join(outcome(model, target).split()) for target in arguments.target)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

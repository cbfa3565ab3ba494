"""Does `verify` name the layer whose weights were changed?

Each case moves the weights of one layer by 5% up or down, and may then rewrite the spoiled model.
A case counts if `verify` fails and names that layer. Where layers share the weight, the first of
them is the right answer. The unspoiled model, rewritten in the same way, must pass.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

import onnxwright

LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


def weighted_layers(model: ModelProto) -> list[tuple[NodeProto, TensorProto]]:
    """Also those that transpose their weight first."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            stored[node.output[0]] = node.attribute[0].t
        elif node.op_type in ("Transpose", "Identity") and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
    layers = (node for node in model.graph.node if node.op_type in LAYERS)
    return [(node, stored[node.input[1]]) for node in layers if node.input[1] in stored]


def spoil(model: ModelProto, position: float, change: float = 0.05) -> set[str]:
    """Change the layer at `position`, from 0 to 1. Return the layers that read its weight."""
    layers = weighted_layers(model)
    weight = layers[min(int(position * len(layers)), len(layers) - 1)][1]
    readers = {node.name or node.output[0] for node, each in layers if each is weight}
    array = numpy_helper.to_array(weight)
    signs = np.random.default_rng(1).integers(0, 2, array.shape) * 2 - 1
    changed = (array * (1 + change * signs)).astype(array.dtype)
    weight.CopyFrom(numpy_helper.from_array(changed, weight.name))
    return readers


def graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def renamed(model: ModelProto) -> ModelProto:
    """Every node and computed value gets a number for a name."""
    kept = {"", *(value.name for value in model.graph.output)}
    nodes = [node for graph in graphs(model.graph) for node in graph.node]
    names = {n: f"v{i}" for i, n in enumerate(o for node in nodes for o in node.output)}
    names = {old: new for old, new in names.items() if old not in kept}
    for index, node in enumerate(nodes):
        node.name = f"n{index}"
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
    for graph in graphs(model.graph):
        del graph.value_info[:]
        for output in graph.output:
            output.name = names.get(output.name, output.name)
    return model


REWRITES = {
    "none": lambda model: model,
    "renamed": renamed,
    "onnxsim": lambda model: import_module("onnxsim").simplify(model)[0],
    "onnxslim": lambda model: import_module("onnxslim").slim(model),
    "onnxwright": lambda model: onnxwright.optimize(model, verify=False).model,
}


def outcome(verification: onnxwright.Verification, spoiled: set[str]) -> str:
    found = verification.first_divergence
    if not spoiled:
        return "quiet" if verification.status == "passed" else "FALSE ALARM"
    if verification.status != "failed":
        return "MISSED"
    return "named" if found and found.node in spoiled and found.kind == "fault" else "MISPLACED"


def measure(path: Path, rewrite: str, position: float | None, change: float, scratch: Path) -> str:
    model = onnx.load(path)
    spoiled = set() if position is None else spoil(model, position, change)
    for step in rewrite.split("+"):
        model = REWRITES[step](model)
    onnx.save(model, scratch)
    del model
    started = time.perf_counter()
    verification = onnxwright.verify(path, scratch)
    seconds, result = time.perf_counter() - started, outcome(verification, spoiled)
    found = verification.first_divergence
    remark = f"{min(spoiled, default='')} -> {found and (found.node, found.kind)}"
    name = path.parent.name if path.stem == "model" else path.stem
    print(
        f"{name:20} {rewrite:18} {position!s:5} {seconds:5.1f} s  {result}",
        remark if result.isupper() else "",
        flush=True,
    )
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--at", nargs="*", type=float, default=[0.15, 0.5, 0.85], metavar="0..1")
    parser.add_argument(
        "--rewrite", nargs="+", default=["none"], help=f"of {', '.join(REWRITES)}, joined by +"
    )
    parser.add_argument("--change", type=float, default=0.05, help="how far the weights move")
    parser.add_argument("--no-control", action="store_true", help="leave out the unspoiled model")
    given = parser.parse_args()
    counts = Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for path in given.models:
            positions = given.at if weighted_layers(onnx.load(path)) else []
            for rewrite in given.rewrite:
                for position in [*([] if given.no_control else [None]), *positions]:
                    scratch = Path(folder, "second.onnx")
                    counts[measure(path, rewrite, position, given.change, scratch)] += 1
    print(", ".join(f"{count} {result.lower()}" for result, count in counts.most_common()))
    return int(any(result.isupper() for result in counts))


if __name__ == "__main__":
    sys.exit(main())

"""Read each runtime's profiler: the kernels of one call, and the user's nodes behind them."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxwright._analysis.lineage import Lineage, SourceNode
from onnxwright._bench.sides import Side
from onnxwright._bench.stopwatch import Profiled, Work
from onnxwright._errors import UsageError
from onnxwright._io import read
from onnxwright._ir import Node
from onnxwright._ir.to_proto import model_to_proto
from onnxwright._native.profile import parse_calls
from onnxwright._rewrite import Editor
from onnxwright._runners.deployed import write_model

_MARK = re.compile(r"<node (\d+)>")
_LAYOUT_CHANGES = ("ReorderInput", "ReorderOutput", "Transpose")


class Kernel(NamedTuple):
    name: str
    nodes: list[SourceNode]
    ms: float


def library_calls(side: Side) -> list[tuple[str, list[SourceNode]]]:
    try:
        return parse_calls(side.ask("describe_calls") or b"")
    except ValueError:
        raise UsageError(
            f"{side.title} is older than the profiler. Compile the model again to use --profile."
        ) from None


def profile_kernels(
    side: Side, work: Work, seconds: float, median: float, folder: Path
) -> list[Kernel]:
    """In order. A profiler slows a call down, so their times are its shares of the `median`."""
    if side.contender.is_library:
        calls = library_calls(side)
        side.ask("record", len(calls))
        profiled = side.ask("profile", work, seconds)
        samples = np.array(profiled.samples[1:])
        kernels = [Kernel(*call, float(ms)) for call, ms in zip(calls, np.median(samples, 0))]
        # Reading the samples slows down the next call's Python, so the shortest gap counts.
        outside = np.min(profiled.milliseconds - samples.sum(1)) / np.median(profiled.milliseconds)
        return _scaled(kernels, median * (1 - max(float(outside), 0)))
    marked = _Marked(side, folder)
    profiled = side.ask("profile", work, seconds)
    if side.runtime_name == "openvino":
        return _scaled(_of_openvino(profiled, marked), median)
    return _scaled(_of_onnxruntime(profiled, marked, folder / "optimized.onnx", median), median)


def _scaled(kernels: list[Kernel], total: float) -> list[Kernel]:
    own = sum(each.ms for each in kernels)
    return [each._replace(ms=each.ms * total / own) for each in kernels if each.ms > 0]


class _Marked:
    """The side loads a copy with a number in every name, which what a runtime derives keeps."""

    def __init__(self, side: Side, folder: Path) -> None:
        document = side.contender.document
        self.lineage = Lineage(document)
        self._nodes = list(self.lineage.sources)
        for number, node in enumerate(self._nodes):
            node.name = f"<node {number}>"
            for index, value in enumerate(node.outputs):
                if value.name:
                    Editor.rename(value, f"{node.name}{index}")
        write_model(document.revised(model_to_proto(self.lineage.model)), folder / "marked.onnx")
        side.open(folder / "marked.onnx", folder)

    def nodes_in(self, text: str) -> list[Node]:
        return [self._nodes[int(number)] for number in dict.fromkeys(_MARK.findall(text))]


def _of_onnxruntime(
    profiled: Profiled, marked: _Marked, optimized: Path, median: float
) -> list[Kernel]:
    graph = read(optimized).model().graph
    groups = marked.lineage.groups(graph, lambda n: marked.nodes_in(n.name), _LAYOUT_CHANGES)
    by_name = {node.name: node for node in groups}
    operators, counts, calls = dict[str, str](), Counter[str](), [Counter[str]()]
    for event in json.loads(Path(profiled.summary).read_bytes()):
        name = event["name"].removesuffix("_kernel_time")
        if name == "model_run":
            calls.append(Counter())
        # The time of control flow is that of its subgraphs, and of recording their events.
        elif name != event["name"] and not (name in by_name and by_name[name].subgraphs):
            operators[name] = event["args"]["op_name"]
            calls[-1][name] += event["dur"] + 0.5  # It is in whole microseconds.
            counts[name] += len(calls) == 2
    calls = calls[1:-1] or calls[:1]
    times = {name: float(np.median([each[name] for each in calls])) / 1e3 for name in calls[0]}
    # Each event includes some of the profiler's own time, which no kernel's is shorter than.
    excess = (sum(times.values()) - median) / max(counts.total(), 1)
    shortest = min((ms / max(counts[name], 1) for name, ms in times.items()), default=0)
    overhead = max(min(excess, 0.9 * shortest), 0)
    return [
        Kernel(
            operators[name],
            groups[by_name[name]] if name in by_name else [],
            ms - overhead * counts[name],
        )
        for name, ms in times.items()
    ]


def _of_openvino(profiled: Profiled, marked: _Marked) -> list[Kernel]:
    groups = marked.lineage.completed(marked.nodes_in(names) for *_, names in profiled.summary)
    # A kernel of the runtime's own prepares the next one's input, or else ends the call.
    for positions in (range(len(groups) - 1, -1, -1), range(len(groups))):
        for neighbour, position in itertools.pairwise(positions):
            groups[position] = groups[position] or groups[neighbour]
    return [
        Kernel(kind, nodes, _typical([each.get(name, 0) for each in profiled.samples]))
        for (name, kind, _), nodes in zip(profiled.summary, groups)
    ]


def _typical(means: list[float]) -> float:
    """From the mean after each call, in whole microseconds, which blurs a single call's time."""
    times = np.diff(np.multiply(means, np.arange(1, len(means) + 1)))
    median, blur = np.median(times), len(means) / 1e3
    return max(float(np.clip(times.mean(), median - blur, median + blur)), 0)

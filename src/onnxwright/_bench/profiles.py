"""From the times of kernels to those of the user's nodes and modules."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial

from onnxwright._analysis.formulas import evaluated
from onnxwright._analysis.lineage import SourceNode
from onnxwright._bench.kernels import Kernel
from onnxwright._ir.provenance import enclosing_modules
from onnxwright._results import NodeTime

_Shapes = Mapping[str, Sequence[int]]


def node_times(kernels: Sequence[Kernel], shapes: _Shapes) -> list[NodeTime]:
    """The kernels that serve one node share a row, which stands where the longest one runs."""
    rows: dict[int, list[Kernel]] = {}
    homes: dict[SourceNode | str, int] = {}
    for position, kernel in sorted(enumerate(kernels), key=lambda each: -each[1].ms):
        served: Sequence[SourceNode | str] = kernel.nodes or [kernel.name]
        costly = [node for node in kernel.nodes if node.multiply_adds != 0]
        home = next((homes[key] for key in (*costly, served[0]) if key in homes), position)
        rows.setdefault(home, []).append(kernel)
        for key in served:
            homes.setdefault(key, home)
    return [_row(rows[position], shapes) for position in sorted(rows)]


def _row(kernels: list[Kernel], shapes: _Shapes) -> NodeTime:
    ms, name = sum(each.ms for each in kernels), kernels[0].name
    nodes = dict.fromkeys(node for each in kernels for node in each.nodes)
    if not nodes:
        return NodeTime(node=f"({name})", ms=ms, kernel=name)
    costs = dict(zip(nodes, map(partial(_multiply_adds, shapes=shapes), nodes)))
    head, total = max(costs, key=costs.__getitem__), sum(costs.values())
    return NodeTime(
        node=head.outer or head.label,
        ms=ms,
        inner=head.outer and head.label,
        operator=head.operator,
        fused=[node.label for node in nodes if node is not head],
        kernel=name,
        module=head.module,
        multiply_adds=int(total) if math.isfinite(total) else None,
    )


def _multiply_adds(node: SourceNode, shapes: _Shapes) -> float:
    return math.inf if node.multiply_adds is None else evaluated(node.multiply_adds, shapes)


def module_times(rows: Sequence[NodeTime]) -> dict[str, float]:
    times: dict[str, float] = {}
    for row in rows:
        for module in enclosing_modules(row.module):
            times[module] = times.get(module, 0) + row.ms
    return times

"""What a library tells a profiler about the calls of its plan: compressed JSON, in base 64."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Mapping, Sequence

from onnxwright._analysis.lineage import SourceNode
from onnxwright._ir import Node
from onnxwright._native.codegen.plan import Plan


def calls_text(plan: Plan, sources: Mapping[Node, Sequence[SourceNode]]) -> str:
    """The calls are in the order of the numbers that `ow_tick` gets."""
    numbers: dict[SourceNode, int] = {}
    calls = []
    for call in plan.calls:
        nodes = (each for node in (*call.nodes, *call.epilogue) for each in sources.get(node, ()))
        own = [numbers.setdefault(each, len(numbers)) for each in dict.fromkeys(nodes)]
        calls.append([call.kernel, own])
    table = [list(vars(each).values()) for each in numbers]
    text = json.dumps({"nodes": table, "calls": calls}, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()


def parse_calls(text: bytes) -> list[tuple[str, list[SourceNode]]]:
    """Each call's kernel and nodes. Raises `ValueError` for another format."""
    try:
        fields = json.loads(zlib.decompress(base64.b64decode(text)))
        nodes = [SourceNode(*each) for each in fields["nodes"]]
        return [(kernel, [nodes[number] for number in own]) for kernel, own in fields["calls"]]
    except (zlib.error, LookupError, TypeError) as error:
        raise ValueError(error) from None

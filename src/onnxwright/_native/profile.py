"""What a library tells a profiler about the calls of its plan."""

from __future__ import annotations

import json

from onnxwright._native.codegen.plan import Plan


def calls_text(plan: Plan) -> str:
    """JSON, in the order of the numbers that `ow_tick` gets."""
    return json.dumps(
        [
            {
                "kernel": call.kernel,
                "nodes": [[node.op, node.label] for node in (*call.nodes, *call.epilogue)],
            }
            for call in plan.calls
        ]
    )

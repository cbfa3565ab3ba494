"""Leave unsaid what goes without saying, for targets that stumble over the attribute itself."""

from __future__ import annotations

from onnxwright._ir import Node
from onnxwright._lowering.goal import Goal, Lowerings
from onnxwright._rewrite import Builder, Patch

lowering = LOWERINGS = Lowerings()

_DEFAULTS = {"GridSample": ("mode", "linear"), "ScatterND": ("reduction", "none")}


@lowering(*_DEFAULTS)
def omit_default(node: Node, op: Builder, goal: Goal) -> Patch:
    name, default = _DEFAULTS[node.op]
    if node.attributes.get(name) != default or not goal.objections(node):
        return None
    others = {key: content for key, content in node.attributes.items() if key != name}
    return getattr(op, node.op)(*node.inputs, **others)  # type: ignore[no-any-return]

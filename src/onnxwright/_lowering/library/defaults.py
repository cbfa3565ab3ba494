"""Leave unsaid what goes without saying, for targets that stumble over the attribute itself."""

from __future__ import annotations

from onnxwright._ir import Node
from onnxwright._lowering.goal import Goal, Lowerings
from onnxwright._rewrite import ANY, Builder, Patch

lowering = LOWERINGS = Lowerings()

_DEFAULTS = {"GridSample": ("mode", "linear"), "ScatterND": ("reduction", "none")}
_GEOMETRY = ("dilations", "output_padding", "pads", "strides")


@lowering(ANY)
def omit_empty_geometry(node: Node, op: Builder, goal: Goal) -> Patch:
    """Inference reads an empty list as the default, so the other lowerings have to as well."""
    empty = [name for name in _GEOMETRY if node.attributes.get(name) == ()]
    return op.all_like(node, **dict.fromkeys(empty)) if empty and not node.domain else None


@lowering(*_DEFAULTS)
def omit_default(node: Node, op: Builder, goal: Goal) -> Patch:
    name, default = _DEFAULTS[node.op]
    if node.attributes.get(name) != default or not goal.objections(node):
        return None
    others = {key: content for key, content in node.attributes.items() if key != name}
    return getattr(op, node.op)(*node.inputs, **others)  # type: ignore[no-any-return]

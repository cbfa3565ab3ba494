"""If."""

from __future__ import annotations

from onnxwright._ir import Graph, Node
from onnxwright._rewrite import Builder, Edit, Editor, RuleSet

rule = RULES = RuleSet()


def branches(node: Node) -> tuple[Graph, Graph]:
    return node.attributes["then_branch"], node.attributes["else_branch"]


def inlining(node: Node, branch: Graph) -> Edit | None:
    """The edit that replaces an If by one of its branches."""
    if branch.sparse or branch.inputs:
        return None

    def inline(editor: Editor) -> None:
        branch.sort()
        moved = list(branch.nodes)
        for inner in moved:
            editor.move(inner, node)
        for old, new in zip(node.outputs, list(branch.outputs)):
            if new.producer in moved and branch.outputs.count(new) == 1 and old.name:
                new.name, old.name = old.name, ""
            editor.redirect(old, new)
        editor.remove(node)
        editor.wake(moved)

    return inline


@rule("If")
def inline_decided_if(node: Node, op: Builder) -> Edit | None:
    """An If whose condition is known becomes the branch that it takes."""
    condition = node.inputs[0].constant
    if condition is None or condition.size != 1:
        return None
    return inlining(node, branches(node)[not condition.array().item()])

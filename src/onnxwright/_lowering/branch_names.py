"""Some targets keep the values of both branches of an If under one set of names."""

from __future__ import annotations

import copy

from onnxwright._lowering.goal import Goal
from onnxwright._rewrite import Editor


def separate_branch_names(editor: Editor, goal: Goal) -> None:
    """Rename the outputs that the second branch shares with the first, if the goal objects."""
    for node in editor.model.graph.all_nodes():
        if node.kind != "If" or len(node.subgraphs) != 2 or not goal.objections(node):
            continue
        first, second = node.subgraphs
        taken = {value.name for value in first.outputs}
        for index, value in enumerate(second.outputs):
            if value.name in taken and value.graph is second:
                declared = second.declared_outputs[index] = copy.copy(
                    second.declared_outputs[index]
                )
                declared.name = value.name = editor.names.fresh(value.name)
                value.declared = None

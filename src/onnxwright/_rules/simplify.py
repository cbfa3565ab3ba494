"""Run the rules over a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from onnxwright._dims import Dim, substitute, symbols
from onnxwright._ir import Model
from onnxwright._ops import Inference
from onnxwright._rewrite import Driver, Editor, Rule, Step
from onnxwright._rewrite.finish import finish
from onnxwright._rewrite.inline import inline_functions
from onnxwright._rules import (
    activations,
    arithmetic,
    branches,
    broadcasts,
    casts,
    constants,
    duplicates,
    indices,
    layers,
    layout,
    loops,
    noops,
    normalizations,
    padding,
    regrouping,
    sequences,
    siblings,
    sizes,
    slices,
    transposes,
    views,
)

RULES: list[Rule] = [
    rule
    for family in (
        branches,
        constants,
        noops,
        duplicates,
        casts,
        broadcasts,
        transposes,
        views,
        regrouping,
        slices,
        padding,
        sizes,
        indices,
        sequences,
        activations,
        normalizations,
        layers,
        arithmetic,
        layout,
        siblings,
        loops,
    )
    for rule in family.RULES
]

PASSES = {
    "inline-functions": "A call of a local function becomes the function's body.",
    "merge-weights": "Constants with the same contents are stored once.",
}
"""Steps that are not tied to a node. They are listed and skipped as rules are."""


class Simplification(NamedTuple):
    steps: list[Step]
    rejected: list[Step]
    counts: Counter[str]


def nonempty_dimensions(inference: Inference) -> list[str]:
    """The input dimensions that leave every output empty when they are 0."""
    shapes = [inference.root.current(value).shape for value in inference.model.graph.outputs]
    if inference.guessed or not shapes:
        return []

    def vanishes(dim: Dim, name: str) -> bool:
        return substitute(dim, {each: 0 for each in symbols(dim) if each.name == name}) == 0

    return [
        name
        for name in inference.named
        if all(any(vanishes(dim, name) for dim in shape or ()) for shape in shapes)
    ]


def simplify(
    model: Model,
    nonempty: Collection[str],
    skip: Collection[str] = (),
    rules: Sequence[Rule] = RULES,
    limit: int | None = None,
) -> Simplification:
    """`nonempty` names input dimensions that may be taken to be at least 1."""
    model.require_ir_version(4)
    inlined = 0 if "inline-functions" in skip else inline_functions(model)
    inference = Inference(model, trust_declared=False).run(nonempty)
    editor = Editor(inference, pooling="merge-weights" not in skip)
    for graph in editor.scopes:
        for value in graph.initializers:
            if not value.is_input and value.constant is not None:
                if value.readers:
                    editor.intern(value)
                else:
                    editor.release(value)
    driver = Driver(editor, [rule for rule in rules if rule.name not in skip], limit)
    driver.run()
    finish(editor)
    counts = Counter(step.rule for step in driver.steps)
    counts += Counter({"inline-functions": inlined, "merge-weights": editor.pooled})
    return Simplification(driver.steps, driver.rejected, counts)

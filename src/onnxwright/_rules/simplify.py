"""Run the rules over a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

from onnxwright._dims import UNKNOWN
from onnxwright._ir import Node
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
    rotary,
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
        rotary,
        layers,
        arithmetic,
        layout,
        siblings,
        loops,
    )
    for rule in family.RULES
]

_FOR_ANY_OPSET = ("lift-constants", "drop-identity", "merge-duplicates")
"""Before opset 7, operators broadcast and train by other rules."""

PASSES = {
    "inline-functions": "A call of a local function becomes the function's body.",
    "merge-weights": "Constants with the same contents are stored once.",
}
"""Steps that are not tied to a node. They are listed and skipped as rules are."""


class Simplification(NamedTuple):
    steps: list[Step]
    counts: Counter[str]


def _leaves_elements_open(node: Node) -> bool:
    symbolic = any(value.fact.items and not value.fact.tensor for value in node.inputs)
    small = (value for value in node.outputs if symbolic and value.fact.static_shape is not None)
    return any(UNKNOWN in (value.fact.items or [UNKNOWN]) for value in small)


def simplify(
    inference: Inference,
    skip: Collection[str] = (),
    limit: int | None = None,
    admits: Callable[[Node], bool] | None = None,
) -> Simplification:
    """Rewrite the model of `inference`, whose facts this uses up."""
    model, nonempty = inference.model, inference.nonempty_dimensions()
    model.require_ir_version(4)
    inlined = 0 if "inline-functions" in skip else inline_functions(model)
    if inlined or inference.guessed:
        inference = Inference(model, trust_declared=False).run()
    inference.assume_nonempty(nonempty)
    # Quantizing turns a difference in the last bit into one of a whole step.
    quantizes = any(node.op.endswith("QuantizeLinear") for node in model.graph.all_nodes())
    editor = Editor(inference, pooling="merge-weights" not in skip, bitwise=quantizes)
    # What was learned after a node, or is now assumed, may settle what that node left open.
    editor.stale.update(origin.node for origin in inference.origins.values())
    for graph in editor.scopes:
        editor.stale.update(filter(_leaves_elements_open, graph.nodes))
        for value in graph.initializers:
            if not value.is_input and value.constant is not None:
                if value.readers:
                    editor.intern(value)
                else:
                    editor.release(value)
    ancient = model.graph.opsets.get("", 7) < 7
    chosen = [r for r in RULES if r.name not in skip and (not ancient or r.name in _FOR_ANY_OPSET)]
    driver = Driver(editor, chosen, limit, admits)
    driver.run()
    finish(editor)
    counts = Counter(step.rule for step in driver.steps)
    counts += Counter({"inline-functions": inlined, "merge-weights": editor.pooled})
    return Simplification(driver.steps, counts)

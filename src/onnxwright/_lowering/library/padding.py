"""Pad with negative amounts, wrapping or a list of axes."""

from __future__ import annotations

from onnxwright._ir import Node, dtypes
from onnxwright._lowering.goal import Goal, Lowerings
from onnxwright._lowering.library.formulas import Term, inputs, number, optional
from onnxwright._ops.families.slicing import FAR
from onnxwright._rewrite import Builder, Patch
from onnxwright._rules.padding import amounts
from onnxwright._rules.parts import Bounds, sliced

lowering = LOWERINGS = Lowerings()


@lowering("Pad")
def pad_every_axis(node: Node, op: Builder, goal: Goal) -> Patch:
    if (axes := optional(node, op, 3)) is None:
        return None
    x, pads = inputs(node, op, 2)
    if (fixed := amounts(node)) is not None:
        return op.like(node, x.value, fixed, node.input(2))
    named = (axes.to(dtypes.INT64) % x.rank).equals(number(op, x.rank).positions().trailed(1))
    # An axis that is not named takes the zero in front of the amounts.
    ordinals = (axes.size(0).positions() + 1).to(dtypes.FLOAT)
    sources = named.choose(ordinals, 0).reduced("Sum", 1).to(dtypes.INT64)
    halves = pads.reshaped(2, -1).Pad([0, 1, 0, 0])
    return op.like(node, x.value, halves.Gather(sources, axis=1).reshaped(-1).value, node.input(2))


@lowering("Pad")
def slice_negative_pads(node: Node, op: Builder, goal: Goal) -> Patch:
    pads = amounts(node)
    if pads is None or min(pads) >= 0:
        return None
    x, rank, added = node.inputs[0], len(pads) // 2, [max(amount, 0) for amount in pads]
    bounds = {
        axis: Bounds(max(-before, 0), after if after < 0 else FAR, 1)
        for axis, (before, after) in enumerate(zip(pads, pads[rank:]))
        if min(before, after) < 0
    }
    if not any(added):
        return sliced(op, x, bounds)
    # The other modes repeat only what is left after cropping.
    if node.attributes.get("mode", "constant") == "constant":
        return sliced(op, op.like(node, x, added, node.input(2)), bounds)
    return op.like(node, sliced(op, x, bounds), added)


@lowering("Pad")
def gather_wrapped(node: Node, op: Builder, goal: Goal) -> Patch:
    if node.attributes.get("mode") != "wrap":
        return None
    x, pads = inputs(node, op, 2)
    for axis, size in enumerate(x.sizes()):
        before, after = pads.entry(axis), pads.entry(axis + x.rank)
        if before.known != 0 or after.known != 0:
            x = x.Gather(_wrapped(size, before, after), axis=axis)
    return x.value


def _wrapped(size: Term, before: Term, after: Term) -> Term:
    kept = (size + before.at_most(0) + after.at_most(0)).at_least(1)
    return ((size + before + after).positions() - before.at_least(0)) % kept - before.at_most(0)

"""What the sizes of an export's verification left untried, and what a failure at one means."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from onnxwright._export.decisions import Decision
from onnxwright._export.decomposing import example
from onnxwright._export.dynamism import spelled
from onnxwright._export.refusals import declaration
from onnxwright._export.sizes import Dimension, Sizes, SizeSpace, all_hold, size_expression
from onnxwright._export.translator import line_of
from onnxwright._results import Verification

_MOST_LINES = 3


def _told(space: SizeSpace, branches: list[Decision]) -> list[str]:
    """For the first few lines, the side that was traced."""
    lines: dict[Any, str] = {}
    for branch in branches:
        lines.setdefault(branch.line, spelled(branch.condition, space.symbols.labels))
    told = [
        f"The code branches at {at}, and the model has the side {c}." for at, c in lines.items()
    ]
    return told[:_MOST_LINES]


def unverified(space: SizeSpace, verification: Verification) -> list[str]:
    """Notes on the trace's bounds, and on the sides of branches that no run took."""
    runs = [space.example | space.sizes_in(shapes) for shapes in verification.runs]
    left = [
        branch
        for branch in space.branches
        if branch.condition in space.symbols.decisions.branches
        and all(map(branch.holds, runs))
        and any(map(space.is_declared, space.beyond(branch)))
    ]
    notes = [f"{text} The other side was not verified." for text in _told(space, left)]
    for symbol, name in space.symbols.names.items():
        bounds = space.symbols.program.range_constraints.get(symbol)
        if bounds is None or symbol in space.totals:
            continue
        is_limited = bounds.lower > 2 and all(run[symbol] > 1 for run in runs)
        if is_limited or bounds.upper < 1 << 62:
            high = f" to {bounds.upper}" if bounds.upper < 1 << 62 else " up"
            notes.append(f"PyTorch traced '{name}' for sizes from {bounds.lower}{high}.")
    return notes


def explained(space: SizeSpace, verification: Verification) -> Verification:
    """A failure, with its sizes by name, and with the branch that they do not follow."""
    failed = verification.status == "failed" and verification.runs
    if not (found := space.sizes_in(verification.runs[0]) if failed else {}):
        return verification
    labels, sizes = space.symbols.labels, space.example | found
    named = ", ".join(dict.fromkeys(f"{labels[s]} = {n}" for s, n in found.items()))
    parts = [f"{verification.reason} That is at {named}."]
    if broken := [branch for branch in space.branches if not branch.holds(sizes)]:
        parts += [*_told(space, broken), _remedy(space, broken, sizes)]
        return replace(verification, reason=" ".join(parts), first_divergence=None)
    for each in space.dimensions:
        name, size, traced = labels[each[0]], sizes[each[0]], space.example[each[0]]
        if size < min(2, traced):
            parts += _squeezes(space, each)
            bound = declaration(name, max(traced, 2), size.__lt__)
            parts.append(f"If '{name}' is never {size}, declare it as {bound}.")
    return replace(verification, reason=" ".join(parts))


def _squeezes(space: SizeSpace, dimension: Dimension) -> list[str]:
    return [
        f"The squeeze in {line_of(node) or 'forward'} names no axis, so it drops that one too."
        for node in space.graph.nodes
        if node.target is torch.ops.aten.squeeze.default
        and any(size_expression(size) in dimension for size in example(node).shape)
    ][:_MOST_LINES]


def _remedy(space: SizeSpace, broken: list[Decision], failing: Sizes) -> str:
    rewrite = "write the branch with torch.cond or torch.where."
    for each, at in space.paths(broken):
        name, size = space.symbols.labels[each[0]], space.example[each[0]]
        if size == failing[each[0]] or all_hold(broken, at, failing[each[0]]):
            continue
        if size < 2:
            return f"Give an example in which '{name}' is 2 or more, or {rewrite}"
        related = {s for b in broken for s in b.condition.free_symbols}
        if len({space.symbols.labels[symbol] for symbol in related}) > 1:
            break
        if bound := declaration(name, size, partial(all_hold, broken, at)):
            return f"Declare '{name}' as {bound}, or {rewrite}"
    return f"Make these dimensions static, give equal ones a single Dim, or {rewrite}"

"""From a checked model to a simplified one that its goal accepts."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from onnxwright._check.defect import Defect
from onnxwright._check.fitness import model_faults
from onnxwright._check.versions import fitting_ir_version
from onnxwright._errors import ModelError, UsageError
from onnxwright._ir import Model, Node
from onnxwright._lowering import Goal, Obstacle, lower
from onnxwright._lowering.goal import LOWEST_OPSET, PIVOT
from onnxwright._ops import Fault, Inference
from onnxwright._precision import Halving
from onnxwright._rewrite import Step
from onnxwright._rules import simplify
from onnxwright._targets import Target

_MOST_ROUNDS = 3


def goal_for(model: Model, opset: int | None, target: Target | None) -> Goal | None:
    """The opset asked for or else, with a target, the nearest one that it reads."""
    if opset is None and target is None:
        return None
    allowed = range(LOWEST_OPSET, PIVOT + 1)
    if target is not None:
        allowed = range(
            max(allowed.start, target.opsets.start), min(allowed.stop, target.opsets.stop)
        )
        if not allowed:
            raise UsageError(
                f"{target.name} reads opsets {target.opsets[0]} to {target.opsets[-1]},"
                f" but only those from {LOWEST_OPSET} to {PIVOT} can be written."
            )
    own = model.graph.opsets.get("", allowed[-1])
    if opset is None:
        opset = min(max(own, allowed.start), allowed[-1])
    elif isinstance(opset, bool) or opset not in allowed:
        reader = f" for {target.name}" if target else ""
        raise UsageError(
            f"The opset{reader} must be from {allowed.start} to {allowed[-1]}, not {opset!r}."
        )
    if own < 7:
        raise ModelError(f"The model has opset {own}. Only those from 7 on can be converted.")
    return Goal(opset, target)


@dataclass
class Transformation:
    """`limit` stops simplification after that many steps in all."""

    goal: Goal | None
    skip: Collection[str] = ()
    limit: int | None = None
    halving: Halving | None = None
    steps: list[Step] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def apply(self, inference: Inference) -> list[Obstacle]:
        """Rewrite the model of `inference`. It is usable only if there is no obstacle."""
        obstacles = self._simplify_and_lower(inference)
        if obstacles or self.halving is None:
            return obstacles
        self.halving.apply(inference.model, self.goal)
        return _objected(inference.model, self.goal) if self.goal else []

    def _simplify_and_lower(self, inference: Inference) -> list[Obstacle]:
        model, goal = inference.model, self.goal
        if goal is None:
            self._simplify(inference, None)
            return []
        self._simplify(inference, lambda node: goal.has(node.op))
        for _ in range(_MOST_ROUNDS):
            if obstacles := lower(model, goal):
                return obstacles
            self._simplify(Inference(model).run(), lambda node: not goal.objections(node))
            # Folding may have made a constant of something that the target takes only computed.
            if not (obstacles := _objected(model, goal)):
                break
        model.ir_version = fitting_ir_version(
            model, goal.target.ir_version if goal.target else None
        )
        if goal.target and not obstacles:
            _require_readable(model, goal.target)
        return obstacles

    def _simplify(self, inference: Inference, admits: Callable[[Node], bool] | None) -> None:
        left = None if self.limit is None else self.limit - len(self.steps)
        done = simplify(inference, self.skip, left, admits)
        self.steps += done.steps
        self.counts += done.counts


def _require_readable(model: Model, target: Target) -> None:
    if findings := [Defect(fault).finding() for fault in model_faults(model, target)]:
        verdict = f"The model cannot be expressed for {target.name}."
        raise ModelError("\n".join([verdict, *map(str, findings)]), findings)


def _objected(model: Model, goal: Goal) -> list[Obstacle]:
    if goal.target is None:
        return []
    Inference(model).run()
    return [
        Obstacle(node, objections[0].message)
        for node in model.graph.all_nodes()
        if (objections := goal.objections(node))
    ]


def refusal(obstacles: list[Obstacle], goal: Goal, fresh: Callable[[], Inference]) -> ModelError:
    """`fresh` gives the model anew, to find the lowest opset that would do."""
    findings = [
        Defect(Fault("not-expressible", reason, node)).finding() for node, reason in obstacles
    ]
    higher = range(goal.opset + 1, min(PIVOT + 1, goal.target.opsets.stop if goal.target else 99))

    def works(opset: int) -> bool:
        return not Transformation(replace(goal, opset=opset, warnings=[])).apply(fresh())

    lowest = bisect.bisect_left(higher, True, key=works)
    where = f"opset {goal.opset}" + (f" for {goal.target.name}" if goal.target else "")
    verdict = f"The model cannot be expressed in {where}."
    if lowest < len(higher):
        verdict += f" The lowest opset that works is {higher[lowest]}."
    return ModelError("\n".join([verdict, *map(str, findings)]), findings)

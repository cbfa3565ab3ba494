"""`targets`, and what `check` says about a model on a target."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from onnxwright._api.pipeline import Transformation, goal_for
from onnxwright._check import Examination, mend
from onnxwright._check.defect import Defect
from onnxwright._check.fitness import model_faults, node_faults
from onnxwright._errors import ModelError, UsageError
from onnxwright._io import Document
from onnxwright._ir import Node
from onnxwright._ops import Fault
from onnxwright._results import Finding, TargetCondition, TargetSummary
from onnxwright._targets import Target, TargetSource, load_target, shipped_names


def targets(target: TargetSource | None = None) -> list[TargetSummary]:
    """The targets that come with onnxwright, or only the one with this name or file."""
    return [
        _summary(load_target(each)) for each in (shipped_names() if target is None else [target])
    ]


def _summary(target: Target) -> TargetSummary:
    return TargetSummary(
        name=target.name,
        description=target.description,
        source=target.source,
        opsets=[target.opsets[0], target.opsets[-1]],
        ir_version=target.ir_version,
        functions=target.functions,
        runtime=target.runtime,
        types=None if target.types is None else sorted(target.types),
        operators=sorted(target.operators or ()),
        missing=sorted(target.missing),
        conditions=[
            TargetCondition(operators=sorted(c.operators), effect=c.effect, message=c.message)
            for c in target.conditions
        ],
    )


def target_findings(examination: Examination, target: Target) -> Iterator[Finding]:
    """Whether `optimize` can rewrite a node is found out by trying, on a copy."""
    faults = [*model_faults(examination.model, target), *node_faults(examination.inference, target)]
    errors = [fault for fault in faults if fault.is_error]
    obstacles = _obstacles(examination.document, target) if errors else []
    stuck = set(map(id, errors if obstacles is None else _stuck(errors, obstacles)))
    for fault in faults:
        finding = Defect(fault).finding()
        if not fault.is_error:
            yield finding
        elif id(fault) in stuck:
            advice = f"`onnxwright optimize --target` cannot rewrite this. {finding.advice}"
            yield replace(finding, advice=advice)
        else:
            rest = ", but refuses the model for another node" if obstacles else ""
            advice = f"`onnxwright optimize --target` can rewrite this{rest}."
            yield replace(finding, repairable=True, advice=advice)


def _obstacles(document: Document, target: Target) -> list[Node] | None:
    """The nodes at which `optimize` would stop, or None if it refuses the model as a whole."""
    examination = mend(document).examination
    if examination.model.proto.training_info or any(d.fault.is_error for d in examination.defects):
        return None
    try:
        transformation = Transformation(goal_for(examination.model, None, target))
        return [obstacle.node for obstacle in transformation.apply(examination.inference)]
    except (ModelError, UsageError):
        return None


def _stuck(errors: list[Fault], obstacles: list[Node]) -> Iterator[Fault]:
    """Inlining and simplification may rename a node. Then all of its kind are suspect."""
    blocking = {(node.kind, node.label) for node in obstacles}
    named = {(f.node.kind, f.node.label) for f in errors if f.node and not f.calls}
    renamed = {kind for kind, _ in blocking - named}
    for fault in errors:
        if fault.node is None:
            if obstacles and fault.code in ("target-type", "target-opset"):
                yield fault
        elif (fault.node.kind, fault.node.label) in blocking or fault.node.kind in renamed:
            yield fault

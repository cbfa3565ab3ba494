"""`optimize`: repair, simplify, verify, write."""

from __future__ import annotations

import bisect
import tempfile
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from onnx import ValueInfoProto

from onnxwright._api.checking import refuse_errors, require_known
from onnxwright._api.documents import Output, open_document, without_gc
from onnxwright._api.pipeline import Transformation, goal_for, refusal
from onnxwright._api.resizing import Dims, InputShapes
from onnxwright._api.signatures import entry, inferred_outputs, require_as_precise, signature_of
from onnxwright._api.verifying import silently
from onnxwright._check import Examination, mend
from onnxwright._check.annotations import corrected
from onnxwright._dims import symbols
from onnxwright._errors import ModelError, UsageError, VerificationError
from onnxwright._io import Document, Source, StagedModel, byte_size, materialize, read
from onnxwright._ir import Model
from onnxwright._ir.calls import count_operators
from onnxwright._ir.to_proto import model_to_proto
from onnxwright._lowering import Goal
from onnxwright._ops import Inference
from onnxwright._precision import Halving
from onnxwright._results import OptimizeResult, Signature, Verification
from onnxwright._rules import PASSES, RULES
from onnxwright._targets import TargetSource, load_target
from onnxwright._verify import GivenInputs, Verifier
from onnxwright._verify.feeds import Feeds

_MOST_BAD_RULES = 3


def rules() -> dict[str, str]:
    """Each rule's name, and what it does."""
    return PASSES | {rule.name: rule.summary for rule in RULES}


@without_gc()
def optimize(
    model: Source,
    output: Output = None,
    *,
    opset: int | None = None,
    target: TargetSource | None = None,
    fp16: bool = False,
    verify: bool = True,
    strict: bool = False,
    inputs: GivenInputs | None = None,
    skip: Collection[str] = (),
    input_shapes: InputShapes | None = None,
    dims: Dims | None = None,
    progress: Callable[[str], None] | None = None,
) -> OptimizeResult:
    """Repair and simplify a model, and show that it computes what it did.

    Without `output`, the result's `model` holds the new model. Raises `VerificationError`, and
    writes nothing, if the two differ or, with `strict`, if they could not be compared.
    """
    require_known(skip, rules(), "rule")
    if not verify and (strict or inputs is not None):
        raise UsageError("--strict and --inputs need verification, which --no-verify turns off.")
    wanted = None if target is None else load_target(target)
    progress = progress or silently
    progress("Reading and checking")
    original = open_document(model, input_shapes, dims)
    bytes_before, before = original.size, count_operators(original.proto)
    examination, mended = mend(original, lambda f: f.is_error or f.code != "ir-version-new")
    refuse_errors(examination.findings())
    goal = goal_for(examination.model, opset, wanted)
    destination = Path(tempfile.gettempdir(), "model.onnx") if output is None else output
    with StagedModel(destination, None if output is None else original) as staged:
        job = _Job(
            examination, goal, staged, set(skip), progress, on_disk=verify or output is not None
        )
        judge = _Judge(original, examination.document, inputs, progress) if verify else None
        job.halving = Halving([]) if fp16 and judge is None else None
        job.run()
        verification = Verification(status="skipped", reason="Verification was turned off.")
        if judge is not None:
            verification = job.verify_with(judge)
            # Only now, so that a bad rewrite cannot hide in the tolerance of float16.
            if fp16 and verification.status != "failed":
                verification = job.halve(judge, verification)
        half = job.halving and job.halving.report
        after = count_operators(job.result.proto)
        in_memory = materialize(job.result.proto, job.result.payloads) if output is None else None
        result = OptimizeResult(
            nodes_before=before.total(),
            nodes_after=after.total(),
            bytes_before=bytes_before,
            bytes_after=staged.size if in_memory is None else byte_size(in_memory),
            operators_before=dict(before.most_common()),
            operators_after=dict(after.most_common()),
            rules=dict(job.transformation.counts.most_common()),
            findings=mended,
            verification=verification,
            fp16=half and replace(half, max_error=verification.max_error),
            notes=(wanted.notes if wanted else [])
            + job.notes
            + (goal.warnings if (goal := job.transformation.goal) else []),
        )
        if verification.status == "failed" or (strict and verification.status == "skipped"):
            message = f"Verification {verification.status}, so nothing was written."
            raise VerificationError(f"{message} {verification.reason}", result)
        if output is not None:
            staged.commit()
    return replace(result, model=in_memory)


class _Judge:
    """Compares with the user's own file or, if that cannot run, with the repaired model."""

    def __init__(
        self,
        original: Document,
        repaired: Document,
        inputs: GivenInputs | None,
        progress: Callable[[str], None],
    ) -> None:
        self._verifier = Verifier(original, inputs, progress)
        self._fallback = None if repaired is original else (repaired, inputs, progress)
        self._notes: list[str] = []

    def allow_float16(self) -> list[Feeds]:
        """Judge with the tolerance of float16 from now on. Return the inputs that are used."""
        self._verifier.allow_float16()
        return self._verifier.reference.found_feeds()

    def __call__(self, candidate: Path) -> Verification:
        verification = self._verifier.judge(read(candidate), locate=False)
        if verification.status == "skipped" and self._fallback:
            self._verifier, self._fallback = Verifier(*self._fallback), None
            self._notes = ["The original cannot run, so the repaired model stood in for it."]
            return self(candidate)
        return replace(verification, notes=self._notes + verification.notes)


class _Job:
    """Simplifies a checked model into a staged file, as often as verification demands."""

    def __init__(
        self,
        examination: Examination,
        goal: Goal | None,
        staged: StagedModel,
        skip: set[str],
        progress: Callable[[str], None],
        *,
        on_disk: bool,
    ) -> None:
        inference = examination.inference
        self.source, self._unused = examination.document, [inference]
        self.staged, self.skip, self.progress, self.on_disk = staged, skip, progress, on_disk
        self.goal = goal
        self.signature = signature_of(inference)
        self.outputs = _declared_outputs(inference)
        self.notes: list[str] = []
        self.halving: Halving | None = None

    def run(self, limit: int | None = None) -> None:
        self.progress("Simplifying")
        inference = self._unused.pop() if self._unused else Examination(self.source).inference
        model = inference.model
        goal = self.goal and replace(self.goal, warnings=[])
        self.transformation = Transformation(goal, self.skip, limit, self.halving)
        if model.proto.training_info and (goal or self.halving):
            raise ModelError("The model holds a training step, which cannot be converted.")
        if model.proto.training_info:
            self.notes = ["The model holds a training step that reads its graph, so that stays."]
        elif (obstacles := self.transformation.apply(inference)) and goal:
            raise refusal(obstacles, goal, lambda: Examination(self.source).inference)
        self.notes += self.halving.notes if self.halving else []
        model.graph.declared_outputs = self.outputs
        require_as_precise(self.signature, _signature_after(model))
        self.result = self.source.revised(model_to_proto(model))
        if self.on_disk:
            self.progress("Writing")
            self.staged.write(self.result.proto, self.result.payloads)

    def halve(self, judge: _Judge, so_far: Verification) -> Verification:
        """Run again with float16, and judge that if it has changed anything."""
        self.halving = Halving(judge.allow_float16())
        self.run()
        report = self.halving.report
        return judge(self.staged.path) if report and report.converted else so_far

    def verify_with(self, judge: _Judge) -> Verification:
        """If the result is wrong, find the rule at fault and do without it."""
        verification = judge(self.staged.path)
        for _ in range(_MOST_BAD_RULES):
            if verification.status != "failed":
                break
            steps = self.transformation.steps

            def fails(limit: int) -> bool:
                self.progress(f"Looking for the rule that changes the results (step {limit})")
                self.run(limit)
                return judge(self.staged.path).status == "failed"

            first_bad = bisect.bisect_left(range(len(steps)), True, key=fails)
            if first_bad == 0:
                break
            rule, node = steps[first_bad - 1]
            self.notes.append(
                f"Rule '{rule}' changed the results at node '{node}', so it was left out."
                " Please report this rule, with the model if you can."
            )
            self.skip.add(rule)
            self.run()
            verification = judge(self.staged.path)
        return verification


def _declared_outputs(inference: Inference) -> list[ValueInfoProto]:
    """The exact outputs, written over only those dimension names that the inputs declare."""
    graph, outputs = inference.model.graph, inferred_outputs(inference)
    # Before opset 22, onnx's checker counts a last pooling window that no runtime computes.
    if any(node.attributes.get("ceil_mode") and node.opset < 22 for node in graph.all_nodes()):
        pairs = zip(graph.declared_outputs, outputs)
        outputs = [old if old.type.tensor_type.HasField("shape") else new for old, new in pairs]
    slots = (s for v in graph.inputs if v.declared for s in v.declared.type.tensor_type.shape.dim)
    invented = inference.named.keys() - {slot.dim_param for slot in slots}
    for exact, declared, value in zip(outputs, graph.declared_outputs, graph.outputs):
        old = declared.type.tensor_type.shape.dim
        shape = inference.root.current(value).shape or ()
        for axis, (slot, dim) in enumerate(zip(exact.type.tensor_type.shape.dim, shape)):
            if exact is not declared and any(each.name in invented for each in symbols(dim)):
                slot.ClearField("value")
                if len(old) == len(shape):
                    slot.CopyFrom(old[axis])
    return outputs


def _signature_after(model: Model) -> Signature:
    """What the rewritten graph's own constant facts add to, or hold against, its declarations."""
    graph = model.graph
    outputs = zip(graph.declared_outputs, graph.outputs)
    return Signature(
        inputs=[entry(value.declared) for value in model.required_inputs if value.declared],
        outputs=[entry(corrected(declared, value.fact)) for declared, value in outputs],
    )

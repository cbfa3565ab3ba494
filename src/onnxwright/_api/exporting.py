"""`export` and `register_lowering`. PyTorch is imported only when they are called."""

from __future__ import annotations

import importlib.util
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from onnxwright._api.checking import refuse_errors
from onnxwright._api.documents import without_gc
from onnxwright._api.job import Job
from onnxwright._api.pipeline import goal_for
from onnxwright._api.verifying import silently
from onnxwright._check import mend
from onnxwright._errors import UsageError, VerificationError
from onnxwright._io import StagedModel, read
from onnxwright._ir.calls import count_operators
from onnxwright._lowering.goal import LOWEST_OPSET, PIVOT
from onnxwright._results import ExportResult, Verification
from onnxwright._targets import TargetSource, load_target

DEFAULT_OPSET = 20

_Function = TypeVar("_Function", bound=Callable[..., Any])


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise UsageError("Exporting needs PyTorch. Install it with `pip install torch`.")


def register_lowering(
    operator: Any, *, opset: int = DEFAULT_OPSET
) -> Callable[[_Function], _Function]:
    """Decorate the translation of a `torch.ops` operator, or of one of its overloads.

    The function gets a builder and the call's arguments, and returns a value or a list of them.
    It writes operators as `opset` defines them; they are converted to the opset of each export.
    """
    require_torch()
    from onnxwright._export.translator import register

    if opset not in range(LOWEST_OPSET, PIVOT + 1):
        raise UsageError(f"The opset must be from {LOWEST_OPSET} to {PIVOT}, not {opset!r}.")

    def decorate(function: _Function) -> _Function:
        register(operator, function, opset)
        return function

    return decorate


@without_gc()
def export(
    module: Any,
    args: Any,
    path: str | os.PathLike[str],
    dynamic_shapes: Any = None,
    opset: int | None = None,
    target: TargetSource | None = None,
    verify: bool = True,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    strict: bool = False,
    dump_program: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] | None = None,
) -> ExportResult:
    """Export a module or an `ExportedProgram`, and show that the file computes what it does.

    `dynamic_shapes` is as for `torch.export`, where a string also names a dynamic dimension.
    Raises `ModelError` or `VerificationError`, and writes nothing, if that does not succeed.
    """
    require_torch()
    from onnxwright._export.eager import EagerJudge
    from onnxwright._export.program import Translation
    from onnxwright._export.subject import Subject

    if strict and not verify:
        raise UsageError("--strict needs verification, which --no-verify turns off.")
    wanted, report = None if target is None else load_target(target), progress or silently
    if opset is None:
        opset = (
            DEFAULT_OPSET
            if wanted is None
            else min(max(DEFAULT_OPSET, wanted.opsets[0]), wanted.opsets[-1])
        )
    seconds: dict[str, float] = {}

    @contextmanager
    def stage(name: str, doing: str) -> Iterator[None]:
        report(doing)
        start = time.perf_counter()
        yield
        seconds[name] = time.perf_counter() - start

    with StagedModel(path) as staged:
        with stage("capture", "Capturing"):
            subject = Subject(module, args, kwargs, dynamic_shapes)
            if dump_program is not None:
                subject.dump(Path(dump_program))
        with stage("translate", "Translating"):
            translation = Translation(subject, input_names, output_names)
        with stage("optimize", "Checking"):
            examination = mend(translation.document).examination
            refuse_errors(examination.findings())
            goal = goal_for(examination.model, opset, wanted)
            job = Job(examination, goal, staged, set(), report, on_disk=True)
            job.run()
        verification = Verification(status="skipped", reason="Verification was turned off.")
        judge = EagerJudge(subject, translation) if verify else None
        if judge is not None:
            with stage("verify", "Comparing with PyTorch"):
                verification = job.verify_with(lambda candidate: judge.judge(read(candidate)))
        before, after = (count_operators(each.proto) for each in (translation.document, job.result))
        warnings = job.transformation.goal.warnings if job.transformation.goal else []
        result = ExportResult(
            nodes_before=before.total(),
            nodes_after=after.total(),
            bytes_before=translation.weight_bytes + translation.document.proto.ByteSize(),
            bytes_after=staged.size,
            operators_before=dict(before.most_common()),
            operators_after=dict(after.most_common()),
            rules=dict(job.transformation.counts.most_common()),
            findings=[],
            verification=verification,
            notes=[*subject.notes, *translation.symbols.notes, *job.notes, *warnings],
            aten_operators=dict(translation.operators.most_common()),
            decomposed=dict(translation.decomposed.most_common()),
            seconds=seconds,
            output_errors=judge.errors if judge else {},
        )
        if verification.status == "failed" or (strict and verification.status == "skipped"):
            found = verification.first_divergence
            place = f" The first difference is in '{found.node}' ({found.detail})." if found else ""
            message = f"Verification {verification.status}, so nothing was written."
            raise VerificationError(f"{message} {verification.reason}{place}", result)
        staged.commit()
    return result

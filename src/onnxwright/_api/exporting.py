"""`export` and `register_lowering`. PyTorch is imported only when they are called."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from onnxwright._api.arguments import criteria_of, require_known, require_rules
from onnxwright._api.documents import without_gc
from onnxwright._errors import UsageError
from onnxwright._hub.tasks import TASKS
from onnxwright._inputs import GivenInputs
from onnxwright._lowering.goal import LOWEST_OPSET, PIVOT
from onnxwright._pipeline.lossy import Float16
from onnxwright._pipeline.observer import Observer
from onnxwright._pipeline.passes import Passes
from onnxwright._pipeline.preparation import Repair
from onnxwright._pipeline.rewrites import Lower, Simplify
from onnxwright._pipeline.writing import Output, WriteModel, Writer, require_writable
from onnxwright._results import ExportResult
from onnxwright._targets import TargetSource, load_target

DEFAULT_OPSET = 20
HUB = "hf:"

_Function = TypeVar("_Function", bound=Callable[..., Any])


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise UsageError("Exporting needs PyTorch. Install it with `pip install torch`.")
    import torch

    if torch.__version__ < "2.9":  # It compares as a version, not as text.
        raise UsageError(
            f"Exporting needs PyTorch 2.9 or later, not {torch.__version__}."
            " Upgrade it with `pip install --upgrade torch`."
        )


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
    fp16: bool = False,
    skip: Collection[str] = (),
    inputs: GivenInputs | None = None,
    only_inputs: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    dump_passes: Output = None,
    task: str | None = None,
    logits: str | None = None,
    trust_remote_code: bool = False,
) -> ExportResult:
    """Export a module or an `ExportedProgram`, and show that the file computes what it does.

    `dynamic_shapes` is as for `torch.export`, where a string also names a dynamic dimension.
    `export("hf:NAME", None, folder)` takes a Hugging Face model, and the last three options.
    Raises `ModelError` or `VerificationError`, and writes nothing, if that does not succeed.
    """
    if is_pretrained := isinstance(module, str) and module.startswith(HUB):
        example = {
            "args": None if isinstance(args, tuple | list) and not args else args,
            "kwargs": kwargs,
            "dynamic_shapes": dynamic_shapes,
        }
        names = {"input_names": input_names, "output_names": output_names}
        _refuse(example | names, "An hf: model brings its own inputs and outputs")
        _require_pretrained(module, task, logits)
    else:
        options = {
            "--task": task,
            "--logits": logits,
            "--trust-remote-code": trust_remote_code or None,
        }
        _refuse(options, "This is no hf: model")
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"Expected a path to write to, not {type(path).__name__}.")
    require_torch()
    from onnxwright._export.exportable import Exportable
    from onnxwright._pipeline.exporting import export_graph
    from onnxwright._pipeline.pretrained import export_pretrained

    require_rules(skip)
    criteria = criteria_of(verify, strict, inputs, only_inputs, rtol, atol)
    observer = Observer(progress, dump_passes)
    wanted = None if target is None else load_target(target)
    if opset is None:
        readable = wanted.opsets if wanted else [DEFAULT_OPSET]
        opset = min(max(DEFAULT_OPSET, readable[0]), readable[-1])

    def export_one(graph: Exportable, write: Writer, alone: bool = True) -> ExportResult:
        if not alone:
            single = {
                "--inputs": inputs,
                "--dump-passes": dump_passes,
                "--dump-program": dump_program,
            }
            _refuse(single, "This model becomes several graphs")
        passes = Passes(
            repair=Repair(lowers_ir_version=True),
            rewrite=[Simplify(), Lower()],
            lossy=Float16() if fp16 else None,
            write=write,
            opset=opset,
            target=wanted,
            skip=skip,
        )
        dump = None if dump_program is None else Path(dump_program)
        return export_graph(graph, passes, criteria, observer, dump)

    if is_pretrained:
        return export_pretrained(
            module.removeprefix(HUB),
            Path(path),
            export_one,
            observer.progress,
            task=task,
            last_logits=logits == "last",
            trust_remote_code=trust_remote_code,
        )
    require_writable(path)
    graph = Exportable(module, args, kwargs, dynamic_shapes, input_names, output_names)
    return export_one(graph, WriteModel(path))


def _refuse(options: Mapping[str, object], reason: str) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise UsageError(f"{reason}, so leave out {', '.join(given)}.")


def _require_pretrained(source: str, task: str | None, logits: str | None) -> None:
    if not source.removeprefix(HUB).strip():
        raise UsageError("Name a model or a folder after hf:, as in hf:distilbert/distilgpt2.")
    require_known([task] if task is not None else [], TASKS, "task")
    if logits not in (None, "all", "last"):
        raise UsageError(f"--logits takes all or last, not {logits!r:.60}.")
    if importlib.util.find_spec("transformers") is None:
        raise UsageError(
            "hf: needs transformers. Install it with `pip install torch transformers pillow`."
        )
    if int((found := version("transformers")).partition(".")[0]) < 5:
        raise UsageError(
            f"hf: needs transformers 5 or later, not {found}."
            " Upgrade it with `pip install --upgrade transformers`."
        )

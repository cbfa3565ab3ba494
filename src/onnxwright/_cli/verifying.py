"""The command that compares."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import onnxwright
from onnxwright._cli import summaries
from onnxwright._cli.app import app
from onnxwright._cli.options import (
    Atol,
    Dim,
    Inputs,
    InputShape,
    Json,
    OnlyInputs,
    Report,
    Rtol,
    StrictVerification,
    judging,
    resizing,
)
from onnxwright._cli.recording import recorded
from onnxwright._cli.terminal import quoted, say, say_json, say_table
from onnxwright._report.text import kind_text, listed, side_names
from onnxwright._results import Divergence, Verification


@app.command(
    epilog="Examples:\n\nonnxwright verify model.onnx small.onnx --inputs sample.npz"
    "\n\nonnxwright verify model.onnx --runtime openvino --save-repro case"
)
def verify(
    first: Annotated[Path, Argument(metavar="A", help="The model that is taken to be right.")],
    second: Annotated[
        Path | None, Argument(metavar="[B]", help="The model to compare with it.")
    ] = None,
    runtime: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE",
            help="Instead of B, compare with A on openvino, opencv, onnxruntime with its"
            " optimizations on, or a compiled library.",
        ),
    ] = None,
    save_repro: Annotated[
        Path | None,
        Option(metavar="DIR", help="Save the smallest part that differs, with a script to run it."),
    ] = None,
    strict: StrictVerification = False,
    inputs: Inputs = None,
    only_inputs: OnlyInputs = False,
    rtol: Rtol = None,
    atol: Atol = None,
    input_shape: InputShape = None,
    dim: Dim = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Compare two models or runtimes, and say where they part."""
    command = f"verify --runtime {runtime}" if runtime else "verify"
    given = judging(inputs, only_inputs, rtol, atol) | resizing(input_shape, dim)
    with recorded(report, command, first, second, **given) as run:
        run.result = result = onnxwright.verify(
            first,
            second,
            runtime=runtime,
            trace=report is not None,
            save_repro=save_repro,
            progress=run.stage,
            **given,
        )
    if json:
        say_json(result.to_json())
    else:
        _show(result, runtime)
    raise Exit(int(result.status == "failed" or (strict and result.status == "skipped")))


def _show(result: Verification, runtime: str | None) -> None:
    summaries.show_verification(replace(result, first_divergence=None, notes=[]))
    if result.first_divergence:
        _show_divergence(result.first_divergence, result)
    summaries.show_notes(result.notes)
    if runtime in ("openvino", "opencv") and result.status == "failed":
        say(f"`onnxwright optimize --target {runtime}` avoids the faults that are known of it.")
    if result.repro:
        script = quoted(str(Path(result.repro, "repro.py")))
        say(f"Saved a small case. To see the difference: python {script}")


def _show_divergence(found: Divergence, result: Verification) -> None:
    verdict = kind_text(result)
    say(f"\nThe first difference is at {found.operator} '{found.node}'. {verdict}")
    error = "" if found.error is None else f"{found.error:.1e}"
    if error and found.input_error is not None:
        error += f", and {found.input_error:.1e} before it"
    facts = [
        ("Module", found.module),
        ("Value", found.kind != "failure" and f"{found.value}: {found.detail}"),
        ("Error", error),
        ("Shapes", ", ".join(f"{name} {shape}" for name, shape in found.shapes.items())),
        ("Together with", listed([each for each in found.merged if each != found.node])),
        (f"In {side_names(result)[1]}", found.counterpart != found.node and found.counterpart),
        ("Also differing", listed(found.later)),
    ]
    say_table([("", label, text) for label, text in facts if text], "<<<")

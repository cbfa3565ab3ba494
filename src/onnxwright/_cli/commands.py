"""The commands that make and repair a model. Each is a thin shell over one public function."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import onnxwright
from onnxwright._cli import summaries
from onnxwright._cli.app import app, json_on_refusal
from onnxwright._cli.options import (
    Atol,
    Dim,
    DumpPasses,
    Fp16,
    In,
    Inputs,
    InputShape,
    Json,
    OnlyInputs,
    Opset,
    Out,
    Report,
    Rtol,
    Skip,
    StrictVerification,
    Target,
    judging,
    resizing,
)
from onnxwright._cli.recording import recorded
from onnxwright._cli.terminal import say, say_json
from onnxwright._report.text import counted


@app.command(epilog="Example: onnxwright optimize model.onnx small.onnx --dim batch=1")
def optimize(
    source: In,
    output: Out,
    opset: Opset = None,
    fp16: Fp16 = False,
    target: Target = None,
    verify: Annotated[bool, Option(help="Compare both models on onnxruntime.")] = True,
    strict: StrictVerification = False,
    inputs: Inputs = None,
    only_inputs: OnlyInputs = False,
    rtol: Rtol = None,
    atol: Atol = None,
    skip: Skip = None,
    dump_passes: DumpPasses = None,
    input_shape: InputShape = None,
    dim: Dim = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Repair and simplify a model, and verify the result."""
    given = judging(inputs, only_inputs, rtol, atol) | resizing(input_shape, dim)
    with json_on_refusal(json), recorded(report, "optimize", source, output, **given) as run:
        run.result = result = onnxwright.optimize(
            source,
            output,
            opset=opset,
            fp16=fp16,
            target=target,
            verify=verify,
            strict=strict,
            skip=skip or (),
            dump_passes=dump_passes,
            progress=run.stage,
            **given,
        )
    if json:
        say_json(result.to_json())
    else:
        summaries.show_optimization(result)
        say(f"Wrote {output}.")


@app.command(
    epilog="Example: onnxwright export net.py:build net.onnx --input-shape x:batch,3,224,224"
)
def export(
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="A .pt2 file, FILE.py:FUNCTION, which returns a module or (module, args), or"
            " hf:NAME for a Hugging Face model or its folder.",
        ),
    ],
    output: Annotated[
        Path, Argument(metavar="OUT", help="The .onnx file to write, or for hf: a folder.")
    ],
    input_shape: Annotated[
        list[str] | None,
        Option(
            metavar="NAME:SIZES",
            help="An argument of forward, as in x:batch,3,224,224 or ids:1,length=16/int64."
            " Names are dynamic. Repeatable.",
        ),
    ] = None,
    opset: Opset = None,
    fp16: Fp16 = False,
    target: Target = None,
    verify: Annotated[bool, Option(help="Compare with eager PyTorch.")] = True,
    strict: StrictVerification = False,
    inputs: Inputs = None,
    only_inputs: OnlyInputs = False,
    rtol: Rtol = None,
    atol: Atol = None,
    skip: Skip = None,
    dump_passes: DumpPasses = None,
    dump_program: Annotated[
        Path | None, Option(metavar="FILE", help="Save the captured program: as .pt2, or as text.")
    ] = None,
    trust_pickle: Annotated[
        bool, Option("--trust-pickle", help="Let a .pt2 file unpickle objects, which can run code.")
    ] = False,
    task: Annotated[
        str | None,
        Option(metavar="NAME", help="For hf:, as in fill-mask. By default, the config's."),
    ] = None,
    logits: Annotated[
        str | None,
        Option(metavar="all|last", help="For hf:, the tokens whose logits a decoder gives."),
    ] = None,
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Run the code that comes with an hf: model.")
    ] = False,
    report: Report = None,
    json: Json = False,
) -> None:
    """Export a PyTorch module or a Hugging Face model, and verify the result."""
    from onnxwright._api.exporting import HUB, require_torch

    with json_on_refusal(json), recorded(report, "export", None, output) as run:
        run.stage("Loading PyTorch")
        require_torch()
        from onnxwright._export.sources import Loaded, load_source

        # What the user's code prints is no result.
        with redirect_stdout(sys.stderr):
            if not source.startswith(HUB):
                run.stage("Loading the module")
                loaded = load_source(source, input_shape or [], trust_pickle=trust_pickle)
            elif input_shape:
                raise onnxwright.UsageError(
                    "An hf: model brings its own inputs. Fix their sizes afterwards, with"
                    " `optimize --input-shape`."
                )
            else:
                loaded = Loaded(source, None)
            run.result = result = onnxwright.export(
                loaded.module,
                loaded.args,
                output,
                loaded.dynamic_shapes,
                opset,
                target,
                verify,
                kwargs=loaded.kwargs,
                strict=strict,
                dump_program=dump_program,
                progress=run.stage,
                fp16=fp16,
                skip=skip or (),
                dump_passes=dump_passes,
                task=task,
                logits=logits,
                trust_remote_code=trust_remote_code,
                **judging(inputs, only_inputs, rtol, atol),
            )
        if graphs := [file for file in result.files if file.endswith(".onnx")]:
            run.written = output / graphs[-1]
    if json:
        say_json(result.to_json())
    else:
        summaries.show_export(result)
        listed = f" for {result.task}: {', '.join(result.files)}" if result.files else ""
        say(f"Wrote {output}{listed}.")


@app.command(epilog="Example: onnxwright check model.onnx --strict --ignore unused-input")
def check(
    source: In,
    target: Target = None,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    ignore: Annotated[
        list[str] | None, Option(metavar="CODE", help="Drop findings with this code. Repeatable.")
    ] = None,
    input_shape: InputShape = None,
    dim: Dim = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Report a model's faults."""
    sizes = resizing(input_shape, dim)
    with recorded(report, "check", source, **sizes) as run:
        run.stage("Reading and checking")
        run.result = result = onnxwright.check(source, target=target, ignore=ignore or (), **sizes)
    errors = len(result.errors)
    if json:
        say_json(result.to_json())
    else:
        summaries.show_findings(result.findings)
        summaries.show_notes(result.notes)
        say(f"{counted(errors, 'error')}, {counted(len(result.findings) - errors, 'warning')}.")
    raise Exit(int(bool(result.findings if strict else errors)))


@app.command(epilog="Example: onnxwright repair model.onnx repaired.onnx")
def repair(
    source: In, output: Out, input_shape: InputShape = None, dim: Dim = None, json: Json = False
) -> None:
    """Repair the faults that have one possible meaning."""
    with json_on_refusal(json):
        result = onnxwright.repair(source, output, **resizing(input_shape, dim))
    if json:
        say_json(result.to_json())
    else:
        summaries.show_findings(result.findings)
        repairs = sum(finding.repairable for finding in result.findings)
        say(f"Wrote {output} with {counted(repairs, 'repair')}.")

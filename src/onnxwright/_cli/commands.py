"""Each command is a thin shell over one public function."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import onnxwright
from onnxwright._cli import summaries
from onnxwright._cli.app import app, json_on_refusal
from onnxwright._cli.options import (
    Dim,
    In,
    Inputs,
    InputShape,
    Json,
    Opset,
    Out,
    StrictVerification,
    Target,
    resizing,
)
from onnxwright._cli.summaries import counted
from onnxwright._cli.terminal import progress, say, say_json, say_table


@app.command(epilog="Example: onnxwright optimize model.onnx small.onnx --dim batch=1")
def optimize(
    source: In,
    output: Out,
    opset: Opset = None,
    fp16: Annotated[bool, Option("--fp16", help="Use float16 wherever that is safe.")] = False,
    target: Target = None,
    verify: Annotated[bool, Option(help="Compare both models on onnxruntime.")] = True,
    strict: StrictVerification = False,
    inputs: Inputs = None,
    skip: Annotated[
        list[str] | None, Option(metavar="RULE", help="Turn a rule off. Repeatable.")
    ] = None,
    input_shape: InputShape = None,
    dim: Dim = None,
    json: Json = False,
) -> None:
    """Repair and simplify a model, and verify the result."""
    with json_on_refusal(json), progress() as stage:
        result = onnxwright.optimize(
            source,
            output,
            opset=opset,
            fp16=fp16,
            target=target,
            verify=verify,
            strict=strict,
            inputs=inputs or None,
            skip=skip or (),
            progress=stage,
            **resizing(input_shape, dim),
        )
    if json:
        say_json(result.to_json())
    else:
        summaries.show_optimization(result)
        say(f"Wrote {output}.")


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
    json: Json = False,
) -> None:
    """Report a model's faults."""
    result = onnxwright.check(
        source, target=target, ignore=ignore or (), **resizing(input_shape, dim)
    )
    errors = len(result.errors)
    if json:
        say_json(result.to_json())
    else:
        summaries.show_findings(result.findings)
        for note in result.notes:
            say(f"Note: {note}")
        say(f"{counted(errors, 'error')}, {counted(len(result.findings) - errors, 'warning')}.")
    raise Exit(int(bool(result.findings if strict else errors)))


@app.command(epilog="Example: onnxwright repair model.onnx mended.onnx")
def repair(
    source: In, output: Out, input_shape: InputShape = None, dim: Dim = None, json: Json = False
) -> None:
    """Mend the faults that have one possible meaning."""
    with json_on_refusal(json):
        result = onnxwright.repair(source, output, **resizing(input_shape, dim))
    if json:
        say_json(result.to_json())
    else:
        summaries.show_findings(result.findings)
        repairs = sum(finding.repairable for finding in result.findings)
        say(f"Wrote {output} with {counted(repairs, 'repair')}.")


@app.command(epilog="Example: onnxwright shapes model.onnx annotated.onnx --explain logits")
def shapes(
    source: In,
    output: Annotated[
        Path | None, Argument(metavar="OUT", help="Where to write. Optional with --explain.")
    ] = None,
    explain: Annotated[
        str | None, Option(metavar="VALUE", help="Show how this value came by its shape.")
    ] = None,
    input_shape: InputShape = None,
    dim: Dim = None,
    json: Json = False,
) -> None:
    """Write inferred types and shapes into a model."""
    if output is None and explain is None:
        raise onnxwright.UsageError("Give a file to write, or --explain VALUE.")
    result = onnxwright.shapes(source, output, explain=explain, **resizing(input_shape, dim))
    if json:
        say_json(result.to_json())
        return
    summaries.show_findings(result.findings)
    for line in result.explanation:
        say(line)
    if output is not None:
        known = f"{result.known:,} of {counted(result.values, 'shape')}"
        say(f"Wrote {output}. {known} are fully known.")


@app.command(epilog="Example: onnxwright signature model.onnx --dim batch=8")
def signature(
    source: In, input_shape: InputShape = None, dim: Dim = None, json: Json = False
) -> None:
    """Show a model's inputs and outputs."""
    result = onnxwright.signature(source, **resizing(input_shape, dim))
    if json:
        say_json(result.to_json())
    else:
        summaries.show_signature(result)


@app.command()
def rules(json: Json = False) -> None:
    """List the rules that optimize applies."""
    listed = onnxwright.rules()
    if json:
        say_json({"rules": [{"name": name, "summary": text} for name, text in listed.items()]})
    else:
        say_table(listed.items(), "<<")


@app.command(epilog="Example: onnxwright targets tensorrt-8.6")
def targets(
    name: Annotated[str | None, Argument(metavar="[NAME|FILE]", help="Show this one.")] = None,
    json: Json = False,
) -> None:
    """List the targets, or show one."""
    listed = onnxwright.targets(name)
    if json:
        say_json({"targets": [target.to_json() for target in listed]})
    elif name is None:
        summaries.show_targets(listed)
    else:
        summaries.show_target(listed[0])


@app.command(
    epilog="Example: onnxwright export net.py:build net.onnx --input-shape x:batch,3,224,224"
)
def export(
    source: Annotated[
        str,
        Argument(
            help="A .pt2 file, or FILE.py:FUNCTION, which returns a module or (module, args)."
        ),
    ],
    output: Out,
    input_shape: Annotated[
        list[str] | None,
        Option(
            metavar="NAME:SIZES",
            help="An argument of forward, as in x:batch,3,224,224 or ids:1,length=16/int64."
            " Names are dynamic. Repeatable.",
        ),
    ] = None,
    opset: Opset = None,
    target: Target = None,
    verify: Annotated[bool, Option(help="Compare with eager PyTorch.")] = True,
    strict: StrictVerification = False,
    dump_program: Annotated[
        Path | None, Option(metavar="FILE", help="Save the captured program: as .pt2, or as text.")
    ] = None,
    trust_pickle: Annotated[
        bool, Option("--trust-pickle", help="Let a .pt2 file unpickle objects, which can run code.")
    ] = False,
    json: Json = False,
) -> None:
    """Export a PyTorch module, and verify the result."""
    from onnxwright._api.exporting import require_torch

    with json_on_refusal(json), progress() as stage:
        stage("Loading PyTorch")
        require_torch()
        from onnxwright._export.sources import load_source

        # What the user's code prints is no result.
        with redirect_stdout(sys.stderr):
            loaded = load_source(source, input_shape or [], trust_pickle=trust_pickle)
            result = onnxwright.export(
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
                progress=stage,
            )
    if json:
        say_json(result.to_json())
    else:
        summaries.show_export(result)
        say(f"Wrote {output}.")

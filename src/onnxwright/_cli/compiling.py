"""The command that builds a library."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import onnxwright
from onnxwright._cli import summaries
from onnxwright._cli.app import app, json_on_refusal
from onnxwright._cli.options import (
    Atol,
    Dim,
    DumpPasses,
    In,
    Inputs,
    InputShape,
    Json,
    OnlyInputs,
    Report,
    Rtol,
    Skip,
    StrictVerification,
    judging,
    resizing,
)
from onnxwright._cli.recording import recorded
from onnxwright._cli.terminal import say, say_json
from onnxwright._report.text import counted


@app.command(epilog="Example: onnxwright compile model.onnx model.so --cpu avx2")
def compile(
    source: In,
    output: Annotated[
        Path,
        Argument(
            metavar="OUT", help="The library: .so, .dll, .dylib, .a or .wasm.", show_default=False
        ),
    ],
    platform: Annotated[
        str | None,
        Option(
            "--platform",
            metavar="NAME",
            help="linux-x86_64, linux-aarch64, linux-s390x, windows-x86_64, macos-arm64 or wasm32."
            " This machine's by default.",
        ),
    ] = None,
    cpu: Annotated[
        str,
        Option(
            "--cpu",
            metavar="NAMES",
            help="Instruction sets, as in avx512,avx2. The library picks one when it loads."
            " native is the best here, and x86-64 or arm64 all of theirs.",
        ),
    ] = "native",
    tag: Annotated[
        str | None,
        Option(
            "--tag", metavar="TAG", help="The suffix of the C functions. OUT's stem by default."
        ),
    ] = None,
    emit_c: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the sources, the header and a build script.")
    ] = None,
    verify: Annotated[bool, Option(help="Compare with the model on onnxruntime.")] = True,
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
    """Build a model into a library, and verify it."""
    given = judging(inputs, only_inputs, rtol, atol) | resizing(input_shape, dim)
    with json_on_refusal(json), recorded(report, "compile", source, output, **given) as run:
        run.result = result = onnxwright.compile(
            source,
            output,
            platform=platform,
            cpu=cpu,
            tag=tag,
            emit_c=emit_c,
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
        _show(result)
        sources = f", and its sources to {emit_c}" if emit_c else ""
        if result.platform == "wasm32" and output.suffix.lower() != ".a":
            sources = f", {output.stem}.mjs and {output.stem}.d.mts{sources}"
        say(f"Wrote {output} ({result.bytes_after:,} bytes){sources}.")


def _show(result: onnxwright.CompileResult) -> None:
    summaries.show_findings(result.findings)
    summaries.show_signature(result.signature)
    tagged = f", tagged '{result.tag}'" if result.tag else ""
    nodes = counted(result.nodes_after, "node")
    built = f"{result.platform} ({result.cpu})"
    say(f"\nCompiled {nodes} for {built} with {result.compiler}{tagged}.")
    summaries.show_notes(result.notes)
    summaries.show_verification(result.verification)

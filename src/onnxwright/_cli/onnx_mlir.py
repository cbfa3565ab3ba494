"""The command that takes onnx-mlir's flags."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import onnxwright
from onnxwright._cli import summaries
from onnxwright._cli.app import app
from onnxwright._cli.terminal import complain, progress, say
from onnxwright._onnx_mlir.building import Build
from onnxwright._onnx_mlir.flags import read_command_line
from onnxwright._onnx_mlir.home import write_home


@app.command(
    "onnx-mlir",
    # With -h among them, the h in -march would ask for help.
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]},
    epilog="Example: onnxwright onnx-mlir -O3 --mtriple=s390x-ibm-loz --mcpu=z16 model.onnx -o z",
)
def onnx_mlir(
    context: Context,
    arguments: Annotated[
        list[str] | None,
        Argument(metavar="FLAGS MODEL", help="As for onnx-mlir.", show_default=False),
    ] = None,
    home: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Write bin/onnx-mlir, lib/PyRuntime.py and include/OnnxMlirRuntime.h there.",
        ),
    ] = None,
) -> None:
    """Compile with onnx-mlir's command line.

    \b
    -o STEM                        The output without its suffix
    --EmitLib, --EmitObj           A shared library (the default), an object file
    --mtriple, --march, --mcpu     The platform and the instruction set
    --shapeInformation=0:1x3x-1    Fix the sizes of inputs
    --dimParams=0:0=n|1:0=n        Say that sizes are equal
    --tag=TAG                      The suffix of the C functions
    --no-verify                    Do not compare with the model
    -O0 to -O3, --parallel, ...    Accepted: it always optimizes, and uses threads
    """
    if home is not None:
        write_home(home)
        say(f"Wrote {home}. Put its bin on PATH, its lib on PYTHONPATH and its include after -I.")
        if not arguments:
            return
    line = read_command_line(arguments or [])
    if line.switches & {"h", "help", "help-hidden"}:
        say(context.get_help())
    elif "version" in line.switches:
        say(f"onnxwright {onnxwright.__version__}, with onnx-mlir's command line")
    else:
        _build(Build(line), verbose="v" in line.switches)


def _build(build: Build, verbose: bool) -> None:
    for warning in build.warnings:
        complain(f"warning: {warning}", "doubtful")
    with progress() as show:
        result = build.run(show)
    summaries.show_findings(result.findings)
    if verbose:
        summaries.show_signature(result.signature)
        say(f"\nCompiled for {result.cpu} with {result.compiler}.")
    summaries.show_notes(result.notes)
    summaries.show_verification(result.verification)
    say(f"Wrote {build.output} ({result.bytes_after:,} bytes).")

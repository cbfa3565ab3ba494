"""The command that compares."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

import onnxwright
from onnxwright._cli import summaries
from onnxwright._cli.app import app
from onnxwright._cli.options import Dim, Inputs, InputShape, Json, StrictVerification, resizing
from onnxwright._cli.terminal import progress, say_json


@app.command(epilog="Example: onnxwright verify model.onnx small.onnx --inputs sample.npz")
def verify(
    first: Annotated[Path, Argument(metavar="A", help="The model that is taken to be right.")],
    second: Annotated[Path, Argument(metavar="B", help="The model to compare with it.")],
    strict: StrictVerification = False,
    inputs: Inputs = None,
    input_shape: InputShape = None,
    dim: Dim = None,
    json: Json = False,
) -> None:
    """Compare two models on onnxruntime."""
    with progress() as stage:
        result = onnxwright.verify(
            first, second, inputs=inputs or None, progress=stage, **resizing(input_shape, dim)
        )
    if json:
        say_json(result.to_json())
    else:
        summaries.show_verification(result)
    raise Exit(int(result.status == "failed" or (strict and result.status == "skipped")))

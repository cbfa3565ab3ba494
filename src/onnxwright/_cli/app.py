"""The program to which the commands attach."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Exit, Option, Typer

import onnxwright
from onnxwright._cli.terminal import say, say_json

app = Typer(
    help="Make an ONNX model valid and small, and show that it still computes the same thing.",
    epilog="Exit status: 0 done; 1 the model has errors or differs; 2 bad usage or file; 3 a bug.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"onnxwright {onnxwright.__version__}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@contextmanager
def json_on_refusal(json: bool) -> Iterator[None]:
    """A program that asked for JSON gets it with status 1 too."""
    try:
        yield
    except onnxwright.ModelError as error:
        if json:
            say_json({"findings": [finding.to_json() for finding in error.findings]})
        raise
    except onnxwright.VerificationError as error:
        if json and error.result:
            say_json(error.result.to_json())
        raise

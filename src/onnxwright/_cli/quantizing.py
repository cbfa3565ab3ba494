"""The command that quantizes."""

import re
from typing import Annotated, Any

from typer import Option

import onnxwright
from onnxwright._cli import summaries
from onnxwright._cli.app import app, json_on_refusal
from onnxwright._cli.options import (
    Dim,
    DumpPasses,
    In,
    InputShape,
    Json,
    Opset,
    Out,
    Report,
    Skip,
    StrictVerification,
    Target,
    resizing,
)
from onnxwright._cli.recording import recorded
from onnxwright._cli.terminal import say, say_json, say_table
from onnxwright._report import quantized
from onnxwright._report.text import byte_count, counted, notable_first, shortened

_MOST_OUTPUTS, _MOST_LAYERS = 8, 5


@app.command(
    epilog="Example: onnxwright quantize model.onnx int8.onnx --calibration photos"
    " --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)
def quantize(
    source: In,
    output: Out,
    calibration: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]PATH",
            help="Real inputs to fit and to judge on: .npz, .npy, images, a folder, or a decoder's"
            " .txt. Repeatable.",
        ),
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="TYPE", help="Quantize the weights alone, to int4 or int8.")
    ] = None,
    target: Target = None,
    opset: Opset = None,
    cpu: Annotated[
        str,
        Option(
            "--cpu",
            metavar="NAME",
            help="Where the model will run: native, or the names that `compile --cpu` takes."
            " Each allows finer weights than portable, which is safe everywhere.",
        ),
    ] = "portable",
    max_error: Annotated[
        str | None,
        Option(
            metavar="E",
            help="Keep layers in float until each output's relative error is within E, as in 0.05"
            " or 5%.",
        ),
    ] = None,
    mean: Annotated[
        str | None, Option(metavar="R,G,B", help="Subtract this from images' pixels of 0 to 1.")
    ] = None,
    std: Annotated[str | None, Option(metavar="R,G,B", help="Then divide them by this.")] = None,
    size: Annotated[
        str | None,
        Option(metavar="HxW", help="Scale images to this height and width, as in 224 or 480x640."),
    ] = None,
    verify: Annotated[bool, Option(help="Measure the error, and hold it to the budget.")] = True,
    strict: StrictVerification = False,
    skip: Skip = None,
    dump_passes: DumpPasses = None,
    input_shape: InputShape = None,
    dim: Dim = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Quantize a model, and measure what that costs."""
    sizes = resizing(input_shape, dim)
    parsed: dict[str, Any] = {
        "weights": None if weights is None else weights.lower(),
        "cpu": cpu,
        "max_error": _fraction(max_error),
        "mean": _numbers("--mean", mean, float, "0.5 or 0.485,0.456,0.406"),
        "std": _numbers("--std", std, float, "0.5 or 0.229,0.224,0.225"),
        "size": _numbers("--size", size, int, "224 or 480x640"),
    }
    with json_on_refusal(json), recorded(report, "quantize", source, output, **sizes) as run:
        run.result = result = onnxwright.quantize(
            source,
            output,
            calibration=calibration or None,
            target=target,
            opset=opset,
            verify=verify,
            strict=strict,
            skip=skip or (),
            dump_passes=dump_passes,
            progress=run.stage,
            **parsed,
            **sizes,
        )
    if json:
        say_json(result.to_json())
    else:
        _show(result)
        say(f"Wrote {output}.")


def _numbers(option: str, text: str | None, kind: type[float], example: str) -> list[float] | None:
    if text is None:
        return None
    separator = r"\s*[,x\u00d7*]\s*|\s+" if kind is int else r"\s*,\s*|\s+"
    try:
        return [kind(part) for part in re.split(separator, text.lower().strip("[](), "))]
    except ValueError:
        raise onnxwright.UsageError(
            f"{option} takes numbers, as in {example}, not '{text}'."
        ) from None


def _fraction(text: str | None) -> float | None:
    if text is None:
        return None
    number, percent, rest = text.strip().partition("%")
    try:
        return float(text if rest else number) / (100 if percent else 1)
    except ValueError:
        raise onnxwright.UsageError(
            f"--max-error takes a number, as in 0.05 or 5%, not '{text}'."
        ) from None


def _show(result: onnxwright.QuantizeResult) -> None:
    summaries.show_findings(result.findings)
    layers = quantized.by_share(result.layers)[:_MOST_LAYERS]
    if rows := [
        (shortened(each.node, 56), each.operator, each.scheme, quantized.percent(each.share))
        for each in layers
        if each.share
    ]:
        say_table([("Layer", "Operator", "Scheme", "Share of the error"), *rows], "<<<>")
        say("")
    _show_outputs(result.verification, is_decoder=result.kl_divergence is not None)
    size = f"{byte_count(result.bytes_after)}, from {byte_count(result.bytes_before)}"
    facts = [
        ("Layers", quantized.schemes_text(result.layers)),
        ("Size", f"{size} ({result.bytes_after / result.bytes_before:.2f} of it)"),
    ]
    facts += [(name, f"{text} {of}") for name, text, of in quantized.predictions(result)]
    if result.speedup is not None:
        facts.append(("Speed-up", f"{result.speedup:.2f}x {quantized.SPEED_CONDITIONS}"))
    if result.calibration_samples:
        facts.append(("Samples", quantized.samples_text(result)))
    say_table(facts, "<<")
    if unfused := quantized.unfused_text(result.layers):
        say(unfused, "doubtful")
    summaries.show_notes(list(dict.fromkeys([*result.notes, *result.verification.notes])))
    if result.verification.status == "passed":
        say(f"Within the error budget. {quantized.measured_text(result)}", "good")
    else:
        say(f"Not verified. {result.verification.reason}", "doubtful")


def _show_outputs(verification: onnxwright.Verification, is_decoder: bool) -> None:
    ordered, notable = notable_first(verification.outputs)
    shown = ordered[: max(notable, _MOST_OUTPUTS)]
    if is_decoder:
        shown = [each for each in ordered if each.reason or not each.name.startswith("present")]
    if rows := [(each.name, *quantized.measures(each), each.reason or "") for each in shown]:
        say_table([("Output", *quantized.MEASURES, ""), *rows], "<>>>><")
        if rest := len(ordered) - len(shown):
            how = "of the cache are listed by --json" if is_decoder else "had no larger error"
            say(f"{counted(rest, 'more output')} {how}.")
        say("")

"""The command that times."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import onnxwright
from onnxwright._cli import summaries
from onnxwright._cli.app import app, json_on_refusal
from onnxwright._cli.options import Dim, InputShape, Json, Report, resizing
from onnxwright._cli.recording import recorded
from onnxwright._cli.terminal import complain, say, say_json, say_table
from onnxwright._report.text import counted, shortened

if TYPE_CHECKING:
    from onnxwright._report.timings import Line, Profile

_MOST_NODES, _MOST_OPERATORS, _MOST_MODULES = 15, 8, 20
_NAME_COLUMNS = 56


@app.command(
    epilog="Examples:\n\nonnxwright bench model.onnx small.onnx model.so --threads 1"
    "\n\nonnxwright bench model.onnx --inputs sample.npz --profile --report profile.html"
)
def bench(
    models: Annotated[
        list[Path],
        Argument(
            metavar="MODEL...",
            help="ONNX files and compiled libraries. The others are compared with the first.",
        ),
    ],
    runtime: Annotated[
        str, Option(metavar="NAMES", help="onnxruntime, openvino, or both with a comma between.")
    ] = "onnxruntime",
    threads: Annotated[
        int | None, Option(metavar="N", help="For one call. By default, the runtime's choice.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]PATH", help="Real inputs. The first set is timed. Repeatable."),
    ] = None,
    input_shape: InputShape = None,
    dim: Dim = None,
    seconds: Annotated[float, Option(metavar="S", help="How long to time each model.")] = 2,
    prompt_tokens: Annotated[int, Option(metavar="N", help="In a decoder's prompt.")] = 128,
    new_tokens: Annotated[int, Option(metavar="N", help="That a decoder generates.")] = 32,
    profile: Annotated[
        bool, Option("--profile", help="Show the time of each node and module.")
    ] = False,
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Write the profile as a Chrome trace, in .json.")
    ] = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Time models and libraries side by side, and show where the time goes."""
    with json_on_refusal(json), recorded(report, "bench", None) as run:
        run.result = result = onnxwright.bench(
            *models,
            runtime=[name.strip() for name in runtime.split(",")],
            threads=threads,
            inputs=inputs or None,
            seconds=seconds,
            prompt_tokens=prompt_tokens,
            new_tokens=new_tokens,
            profile=profile,
            trace=trace,
            progress=run.stage,
            **resizing(input_shape, dim),
        )
    if trace:
        complain(f"Wrote the trace {trace}.")
    if json:
        say_json(result.to_json())
    else:
        _show(result)


def _show(result: onnxwright.BenchResult) -> None:
    from onnxwright._report import timings

    for profile in timings.profiles(result):
        _show_profile(profile)
    columns = {
        "Model": [shortened(each.model, _NAME_COLUMNS) for each in result.results],
        "Runtime": [each.runtime for each in result.results],
        **timings.comparison(result),
    }
    say_table([list(columns), *zip(*columns.values())], "<<" + ">" * len(columns))
    say(f"\n{timings.conditions_text(result)}")
    summaries.show_notes(result.notes)
    if len(result.results) > 1:
        say(f"{timings.headline(result)}.")


def _show_profile(profile: "Profile") -> None:
    say(f"Profile of {profile.title}\n")
    _show_lines("Node", profile.nodes, _MOST_NODES)
    _show_lines("Operator", profile.operators, _MOST_OPERATORS)
    modules, depth = profile.modules, max([0, *(line.depth for line in profile.modules)])
    while len(modules) > _MOST_MODULES and depth:
        modules, depth = [line for line in modules if line.depth < depth], depth - 1
    _show_lines("Module", modules, len(modules))
    if profile.remainder:
        say(f"{profile.remainder}\n")


def _show_lines(heading: str, lines: "list[Line]", most: int) -> None:
    rows = [(heading, "Time", "Share", "GMAC/s", "")]
    for line in lines[:most]:
        name = "  " * line.depth + shortened(line.name, _NAME_COLUMNS)
        fused = f", with {counted(len(line.fused), 'more node')}" if line.fused else ""
        rows.append((name, line.time, f"{line.share:.1f}%", line.rate, line.kernel + fused))
    if rest := lines[most:]:
        rows.append((f"{len(rest):,} more", "", f"{sum(e.share for e in rest):.1f}%", "", ""))
    if lines:
        say_table(rows, "<>>><")
        say("")

"""Write to the terminal. Text from a model stays text."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from onnxwright._report.text import Tone, one_line, printable, width

_QUIET_SECONDS = 5
_COLOURS = {"good": 32, "doubtful": 33, "bad": 31}


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _write(text: str, stream: TextIO, tone: Tone | None) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    # Older Windows consoles would print the codes.
    understood = os.name != "nt" or "WT_SESSION" in os.environ
    if tone and understood and _is_terminal(stream) and not os.environ.get("NO_COLOR"):
        first, newline, rest = text.partition("\n")
        text = f"\x1b[{_COLOURS[tone]}m{first}\x1b[0m{newline}{rest}"
    print(text, file=stream)


def say(text: str, tone: Tone | None = None) -> None:
    """On a terminal, `tone` colours the first line."""
    _write(text, sys.stdout, tone)


def complain(text: str, tone: Tone | None = None) -> None:
    _write(text, sys.stderr, tone)


def say_json(content: Any) -> None:
    print(json.dumps(content, indent=2))


def say_table(rows: Iterable[Sequence[str]], alignment: str) -> None:
    """`alignment` has a `<` or `>` for each column."""
    cells = [list(map(one_line, row)) for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells)]
    for row in cells:
        padded = (
            f"{cell:{side}{columns + len(cell) - width(cell)}}"
            for cell, side, columns in zip(row, alignment, widths)
        )
        say("  ".join(padded).rstrip())


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal. In a log, a line for each stage once the work has taken a while."""
    if _is_terminal(sys.stderr):
        from rich.console import Console
        from rich.text import Text

        console = Console(stderr=True)
        spinner = "dots" if console.encoding.startswith("utf") else "line"
        with console.status("Starting", spinner=spinner) as status:
            yield lambda stage: status.update(Text(one_line(stage)))
        return
    start = time.monotonic()

    def log(stage: str) -> None:
        if (elapsed := time.monotonic() - start) > _QUIET_SECONDS:
            complain(f"[{elapsed:.0f} s] {stage}")

    yield log

"""Write to the terminal. Text from a model stays text."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

_QUIET_SECONDS = 5


def printable(text: str) -> str:
    """`text` with control characters, which could steer a terminal, spelled out."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def _write(text: str, stream: TextIO) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say(text: str) -> None:
    _write(text, sys.stdout)


def complain(text: str) -> None:
    _write(text, sys.stderr)


def say_json(content: Any) -> None:
    print(json.dumps(content, indent=2))


def say_table(rows: Iterable[Sequence[str]], alignment: str) -> None:
    """`alignment` has a `<` or `>` for each column."""
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        say(
            "  ".join(
                f"{c:{side}{width}}" for c, side, width in zip(row, alignment, widths)
            ).rstrip()
        )


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal. In a log, a line for each stage once the work has taken a while."""
    if sys.stderr.isatty():
        from rich.console import Console

        with Console(stderr=True).status("Starting") as status:
            yield status.update
        return
    start = time.monotonic()

    def log(stage: str) -> None:
        if (elapsed := time.monotonic() - start) > _QUIET_SECONDS:
            complain(f"[{elapsed:.0f} s] {stage}")

    yield log

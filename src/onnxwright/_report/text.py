"""Put names and numbers into words, for a terminal or a page."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import Literal, TypeAlias

from onnxwright._results import OutputComparison, SignatureEntry, Verification

Tone: TypeAlias = Literal["good", "doubtful", "bad"]

_KINDS_OF_DIVERGENCE = {
    "fault": "It computes something else from the same inputs.",
    "rounding": "No node computes anything else. Rounding errors have grown large by this one.",
    "failure": "It stops {other}.",
    "unknown": "The nodes before it could not all be tried, so the cause may lie there.",
}


_MOST_LISTED = 6


def side_names(verification: Verification) -> list[str]:
    return verification.sides or ["the first model", "the second model"]


def disagreement_text(verification: Verification) -> str:
    """Without a capital, since a side may be a file."""
    return " and ".join(side_names(verification)) + " differ"


def kind_text(verification: Verification) -> str:
    """Of its first divergence."""
    assert verification.first_divergence is not None
    text = _KINDS_OF_DIVERGENCE[verification.first_divergence.kind]
    return text.format(other=side_names(verification)[1])


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def printable(text: str) -> str:
    """`text` with control characters, which could steer a terminal or reorder a line, spelled."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or _is_harmless(c) else ascii(c)[1:-1] for c in text)


def _is_harmless(character: str) -> bool:
    """Many scripts write with joiners, and with spaces of their own."""
    return character in "\n\u200c\u200d" or unicodedata.category(character) == "Zs"


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def width(text: str) -> int:
    """The columns that `text` takes in a font of fixed width."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def shortened(text: str, columns: int) -> str:
    """`text` on one line, without its middle if need be. Names differ mostly at their ends."""
    text = one_line(text)
    if width(text) <= columns:
        return text
    for kept in range(columns - 1, 0, -1):
        short = f"{text[: kept // 3]}…{text[kept // 3 - kept :]}"
        if width(short) <= columns:
            return short
    return "…"


def error_text(error: float | None) -> str:
    return "0" if error == 0 else f"{error:.1e}"


def largest_error_text(verification: Verification) -> str:
    """An output that was judged by its stretches may have a larger one at its end."""
    largest = verification.max_error
    is_exceeded = any(o.reason and (o.error or 0) > (largest or 0) for o in verification.outputs)
    return f"largest relative error {'within a stretch ' * is_exceeded}is {error_text(largest)}"


def output_error_text(output: OutputComparison) -> str:
    if not output.compared:
        return "not compared"
    return "no measure" if output.error is None else error_text(output.error)


def notable_first(outputs: Sequence[OutputComparison]) -> tuple[list[OutputComparison], int]:
    """The outputs in the order to show them, and how many of them must not be left out."""
    notable = [each for each in outputs if each.reason or not each.compared]
    plain = [each for each in outputs if each.compared and not each.reason]
    return notable + sorted(plain, key=lambda each: -(each.error or 0)), len(notable)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def byte_count(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return counted(count, "byte")


def shape_text(entry: SignatureEntry) -> str:
    if entry.shape is None:
        return "unknown"
    return f"[{', '.join('?' if size is None else str(size) for size in entry.shape)}]"


_FIRST_INPUTS = 4
"""Of many, as a decoder has, so many are listed."""


def run_text(shapes: dict[str, list[int]]) -> str:
    parts = [f"{name} {shape}" for name, shape in shapes.items()]
    if len(parts) > 2 * _FIRST_INPUTS:
        parts[_FIRST_INPUTS:] = [f"and {len(parts) - _FIRST_INPUTS} more"]
    return ", ".join(parts) or "(no inputs)"

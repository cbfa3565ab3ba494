"""Lay out a node and its neighbours: in three rows for SVG, and as lines of text."""

from __future__ import annotations

import re
import textwrap
from typing import NamedTuple

from onnxwright._report.neighbourhood import Box, Neighbourhood
from onnxwright._report.text import one_line, shortened, width

# In pixels, for a font of fixed width and 12 pixels.
_COLUMN, _LINE, _PADDING, _GAP, _ROW_GAP, _MARGIN = 7.3, 16, 10, 14, 38, 4
_COLUMNS_FOR_EACH = {1: 42, 2: 36, 3: 30, 4: 24}
_MOST_LINES_FOR_A_DETAIL = 3


class Line(NamedTuple):
    text: str
    role: str
    y: int


class Placed(NamedTuple):
    box: Box
    x: int
    y: int
    width: int
    height: int
    lines: list[Line]

    @property
    def middle(self) -> int:
        return self.x + self.width // 2


class Drawing(NamedTuple):
    width: int
    height: int
    boxes: list[Placed]
    arrows: list[str]
    """SVG paths."""


def laid_out(around: Neighbourhood) -> Drawing:
    rows = [
        [_sized(box, _COLUMNS_FOR_EACH[len(row)]) for box in row]
        for row in (around.sources, [around.focus], around.readers)
    ]
    widths = [sum(each.width + _GAP for each in row) - _GAP for row in rows]
    top = _MARGIN
    for row, row_width in zip(rows, widths):
        left, height = _MARGIN + (max(widths) - row_width) // 2, max([0, *(b.height for b in row)])
        for index, each in enumerate(row):
            sunk = height - each.height if row is rows[0] else 0
            row[index] = each._replace(x=left, y=top + sunk)
            left += each.width + _GAP
        top += height + _ROW_GAP if row else 0
    sources, (focus,), readers = rows
    arrows = [
        _arrow(each.middle, each.y + each.height, port, focus.y)
        for each, port in zip(sources, _ports(focus, len(sources)))
    ] + [
        _arrow(port, focus.y + focus.height, each.middle, each.y)
        for each, port in zip(readers, _ports(focus, len(readers)))
    ]
    size = max(widths) + 2 * _MARGIN, top - _ROW_GAP + _MARGIN
    return Drawing(*size, [*sources, focus, *readers], arrows)


def _sized(box: Box, columns: int) -> Placed:
    texts = [(box.title, "title"), (box.name, "name")]
    for detail in box.details:
        texts += [(each, "detail") for each in _wrapped(detail, columns)]
    lines = [
        Line(shortened(text, columns), role, _PADDING // 2 + _LINE * (index + 1) - 3)
        for index, (text, role) in enumerate(each for each in texts if each[0])
    ]
    widest = max([8, *(width(line.text) for line in lines)])
    size = round(widest * _COLUMN) + 2 * _PADDING, len(lines) * _LINE + _PADDING + 2
    return Placed(box, 0, 0, *size, lines)


def _wrapped(detail: str, columns: int) -> list[str]:
    """Broken between dimensions, and within one only if that is longer than a line."""
    lines = [""]
    for part in re.split(r"(?<=,) ", shortened(detail, columns * _MOST_LINES_FOR_A_DETAIL)):
        if len(joined := f"{lines[-1]} {part}".lstrip()) <= columns:
            lines[-1] = joined
        else:
            lines += textwrap.wrap(part, columns)
    return lines


def _ports(box: Placed, count: int) -> list[int]:
    return [box.x + box.width * (index + 1) // (count + 1) for index in range(count)]


def _arrow(x0: int, y0: int, x1: int, y1: int) -> str:
    middle, neck = (y0 + y1) // 2 - 3, y1 - 8
    return f"M{x0} {y0}C{x0} {middle} {x1} {middle} {x1} {neck}V{y1 - 1}m-3.5 -6l3.5 6l3.5 -6"


def as_text(around: Neighbourhood) -> list[str]:
    """No line starts with text from the model, so none can end a block of code."""
    lines = [f"{'├' if i else '┌'}─ {_phrase(box)}" for i, box in enumerate(around.sources)]
    lines += ["▼"] * bool(lines) + [f"● {_phrase(around.focus)}"]
    last = len(around.readers) - 1
    return lines + [
        f"{'└' if i == last else '├'}─▶ {_phrase(box)}" for i, box in enumerate(around.readers)
    ]


def _phrase(box: Box) -> str:
    name = box.name and f" '{shortened(box.name, 80)}'"
    details = "".join(f"  {shortened(detail, 100)}" for detail in box.details)
    return one_line(f"{shortened(box.title, 60)}{name}{details}")

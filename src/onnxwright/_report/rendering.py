"""Fill in the templates. Whatever they print is escaped, unless it is marked as markup."""

from __future__ import annotations

import html
import re
from collections.abc import Callable
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from onnxwright._report import drawing, quantized, text, timeline, timings
from onnxwright._report.page import Page
from onnxwright._version import __version__

_LONGEST_TEXT = 2000
_OUR_COMMAND = re.compile(r"`(onnxwright [a-z -]+)`")
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=[/\w+-]+:|//)|(?<=[wW]{3})\.|#"
)
_BLOCK_START = re.compile(r"^ *(\d*)([-+=]|(?<=\d)[.)](?= |$))")
_NOTIFYING = re.compile(r"(@|\\#)(?=\w)")


def _plain(content: Any) -> str:
    whole = str(content)
    return text.one_line(whole if len(whole) <= _LONGEST_TEXT else f"{whole[:_LONGEST_TEXT]}…")


def _html(content: Any) -> str:
    return html.escape(_plain(content))


def _markdown(content: Any) -> str:
    """Text that makes no markup or link and, in a tracker, notifies nobody."""
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", _plain(content).lstrip())
    escaped = html.escape(_BLOCK_START.sub(r"\1\\\2", escaped), quote=False)
    return _NOTIFYING.sub(r"\1&NoBreak;", escaped)


_FORMATS: dict[str, tuple[Callable[[Any], str], str]] = {
    "html": (_html, "<code>{}</code>"),
    "md": (_markdown, "`{}`"),
}


def rendered(page: Page, format: str) -> str:
    escape, code = _FORMATS[format]

    def prose(content: str) -> Markup:
        """With the commands that it recommends set as code."""
        parts = _OUR_COMMAND.split(content)
        return Markup(
            "".join(
                code.format(part)
                if index % 2
                else " " * part.startswith(" ") + escape(part.lstrip())
                for index, part in enumerate(parts)
            )
        )

    environment = Environment(
        loader=PackageLoader("onnxwright._report"),
        finalize=lambda content: content if isinstance(content, Markup) else escape(content),
        autoescape=False,  # `finalize` does that, for both formats.
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        prose=prose,
        thousands="{:,}".format,
        signed=lambda number: f"{number:+,}" if number else "",
        scientific="{:.1e}".format,
        counted=text.counted,
        shortened=text.shortened,
        listed=text.listed,
        milliseconds=timings.milliseconds,
        comparison=timings.comparison,
        side=timeline.side_text,
        shape=text.shape_text,
        run=text.run_text,
        percent=quantized.percent,
        measures=quantized.measures,
        remark=quantized.remark,
        by_share=quantized.by_share,
        scheme_counts=quantized.scheme_counts,
        laid_out=drawing.laid_out,
        as_text=drawing.as_text,
        fenced=lambda lines: Markup("\n".join(["```text", *lines, "```"])),
    )
    environment.globals.update(measure_names=quantized.MEASURES, schemes=quantized.SCHEMES)
    return environment.get_template(f"report.{format}.jinja").render(page=page, version=__version__)

"""The pages of the manual, and their code blocks, links and headings."""

import re
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Block(NamedTuple):
    language: str
    text: str
    line: int


def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def blocks(page):
    """A block of commands counts as shell even if it does not say so."""
    for token in _tokens(page):
        if token.type == "fence":
            commands = token.content.startswith(("onnxwright ", "python ", "pip "))
            yield Block(token.info or "sh" * commands, token.content, token.map[0] + 1)


def links(page):
    parts = (part for token in _tokens(page) for part in token.children or ())
    return [part.attrs["href"] for part in parts if part.type == "link_open"]


def anchors(page):
    """As GitHub names the headings."""
    tokens = _tokens(page)
    titles = (b.content for a, b in pairwise(tokens) if a.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

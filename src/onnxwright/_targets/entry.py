"""A value in a target's file, which knows where it stands and so can say what is wrong with it."""

from __future__ import annotations

import codecs
import difflib
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from onnxwright._errors import UsageError

_MOST_BYTES = 1 << 22
_MOST_KEY_PARTS = 32
# The parser's time and memory grow with the square of a key's parts.
_ENDLESS_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{_MOST_KEY_PARTS}}}"""
)
_KINDS = {
    bool: "true or false",
    int: "an integer",
    str: "a string",
    list: "a list",
    dict: "a table",
}
_T = TypeVar("_T")


def suggestion(name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(name, list(known), 1):
        return f"Did you mean '{close[0]}'?"
    return f"These exist: {', '.join(known)}." if len(known) < 40 else "Check its spelling."


@dataclass(frozen=True)
class Entry:
    content: Any
    path: Path
    text: str
    keys: tuple[str, ...] = ()

    @property
    def place(self) -> str:
        return f"{self.path}: '{'.'.join(self.keys)}'"

    def fail(self, problem: str) -> NoReturn:
        subject = f"'{'.'.join(self.keys)}'" if self.keys else "The file"
        line = f", line {number}" if (number := self._line()) else ""
        raise UsageError(f"{self.path}{line}: {subject} {problem}")

    def _line(self) -> int | None:
        """The parser keeps no positions, so look for the keys one after the other."""
        text, position = re.sub(r"(?m)^[ \t]*#.*", "", self.text), 0
        for key in self.keys:
            pattern = (
                rf"""(?m)(?:^|(?<=[\[.{{,]))[ \t]*["']?{re.escape(key)}["']?[ \t]*(?=[=.\]])"""
            )
            if not (found := re.compile(pattern).search(text, position)):
                return None
            position = found.end()
        return text.count("\n", 0, position) + 1 if self.keys else None

    def typed(self, kind: type[_T]) -> _T:
        if type(self.content) is not kind:
            self.fail(f"must be {_KINDS[kind]}, not {self.content!r:.60}.")
        return self.content

    def items(self) -> list[Entry]:
        return [Entry(item, self.path, self.text, self.keys) for item in self.typed(list)]

    def table(self, known: Collection[str] | None = None) -> dict[str, Entry]:
        table = {
            key: Entry(content, self.path, self.text, (*self.keys, key))
            for key, content in self.typed(dict).items()
        }
        for key, entry in table.items():
            if known is not None and key not in known:
                entry.fail(f"is not a known key. {suggestion(key, known)}")
        return table

    def choice(self, known: Collection[str]) -> str:
        if (text := self.typed(str)) not in known:
            self.fail(f"cannot be {text!r:.60}. {suggestion(text, known)}")
        return text


def read_entry(path: Path) -> Entry:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise UsageError(f"Cannot read the target {path}: {reason}.") from None
    if len(data) > _MOST_BYTES:
        raise UsageError(f"{path} is too large to be a target, which is a TOML file.")
    text = re.sub("\r+\n?", "\n", _decoded(data, path)).removesuffix("\x1a")
    if _ENDLESS_KEY.search(text):
        raise UsageError(f"{path} has a key of more than {_MOST_KEY_PARTS} dotted parts.")
    try:
        root = Entry(tomllib.loads(text), path, text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    _require_modest(root)
    return root


def _require_modest(entry: Entry, depth: int = 0) -> None:
    """The parser accepts numbers and nesting that could not even be shown in a message."""
    if depth > _MOST_KEY_PARTS:
        entry.fail("nests too deeply.")
    if isinstance(entry.content, int) and abs(entry.content) >= 1 << 63:
        entry.fail("is a number of more than 64 bits.")
    if isinstance(entry.content, dict | list):
        for inner in entry.items() if isinstance(entry.content, list) else entry.table().values():
            _require_modest(inner, depth + 1)


def _decoded(data: bytes, path: Path) -> str:
    """TOML is UTF-8, but Windows' editors and shells add a byte order mark or write UTF-16."""
    encoding = "utf-8"
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif 0 in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: This is not UTF-8 text. Save it as that.") from None

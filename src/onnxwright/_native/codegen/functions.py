"""The generated loops. Each is a task of the runtime, and equal ones are written once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from textwrap import dedent, indent

_PER_FILE = 24
_LAST_PARAMETERS = {"ow_task": "int worker", "ow_epilogue": "void *block"}


class Functions:
    def __init__(self) -> None:
        self._names: dict[tuple[str, str, str], str] = {}

    def define(
        self, role: str, body: str, fields: Mapping[str, str], constants: Mapping[str, str]
    ) -> str:
        """`role` is its C type, and `fields` has those of the arguments in `NAME_with`."""
        members = "".join(f" {kind} {name};" for name, kind in fields.items())
        lines = [f"{kind} {name} = with->{name};" for name, kind in fields.items()]
        lines += [f"const int64_t {name} = {number};" for name, number in constants.items()]
        text = indent("\n".join([*lines, dedent(body).strip()]), "    ")
        return self._names.setdefault((role, members, text), f"ow_loop_{len(self._names)}")

    def header(self) -> str:
        return '#include "runtime.h"\n\n' + "".join(
            f"typedef struct {{{members} }} {name}_with;\n{role} {name};\n"
            for (role, members, _), name in self._names.items()
        )

    def sources(self) -> Iterator[str]:
        """In several files, which compile side by side."""
        definitions = [
            f"\nvoid {name}(const void *context, int64_t begin, int64_t end,"
            f" {_LAST_PARAMETERS[role]}) {{\n"
            f"    const {name}_with *with = context;\n{text}\n}}\n"
            for (role, _, text), name in self._names.items()
        ]
        head = '#include "kernels/scalar.h"\n#include "kernels/walk.h"\n#include "loops.h"\n'
        for start in range(0, len(definitions), _PER_FILE):
            yield head + "".join(definitions[start : start + _PER_FILE])

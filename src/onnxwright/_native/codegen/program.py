"""The statements of `ow_graph`, and the slot of memory that each buffer gets."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from onnxwright._native.literals import c_string

_BUFFER = re.compile(r"\bb\[(\d+)\]")
_STATEMENTS_PER_FUNCTION = 200
"""Compilers take more than linear time in the length of a function."""

_PARAMETERS = "ow_run *run, void **b, int64_t *d"


class Program:
    """Its state is `b[]`, the buffers, and `d[]`, the integers.

    There are no local variables or jumps, so that any run of statements can become a function.
    """

    def __init__(self) -> None:
        self._lines: list[tuple[int, str]] = []
        self._depth = 0
        self._loops: dict[int, int] = {}
        """The last line of each loop, by its first."""
        self._usual_bytes: list[int] = []
        self._integers = 0
        self._texts: dict[str, int] = {}

    def add(self, statement: str) -> None:
        self._lines.append((self._depth, statement))

    @contextmanager
    def block(self, head: str, *, repeats: bool = False) -> Iterator[None]:
        start = len(self._lines)
        self.add(f"{head} {{")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            self.add("}")
            if repeats:
                self._loops[start] = len(self._lines) - 1

    def integer(self) -> str:
        """It is 0 at the start of each call."""
        self._integers += 1
        return f"d[{self._integers - 1}]"

    def buffer(self, usual_bytes: int) -> str:
        self._usual_bytes.append(usual_bytes)
        return f"b[{len(self._usual_bytes) - 1}]"

    @staticmethod
    def slot(buffer: str) -> str:
        return f"slot_{buffer[2:-1]}"

    def text(self, text: str) -> str:
        """A C string. Text from the model never enters a statement."""
        printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:400])
        return f"texts[{self._texts.setdefault(printable, len(self._texts))}]"

    def source(self, includes: list[str]) -> str:
        slots = "".join(f"    slot_{b} = OW_FIRST_SLOT + {s},\n" for b, s in self._slots().items())
        texts = "".join(f"    {c_string(text)},\n" for text in self._texts)
        parts, main = self._parts()
        buffers = len(self._usual_bytes)
        return "\n".join(
            [
                *(f'#include "{name}"' for name in includes),
                f"\nenum {{\n    slot_frame = OW_FIRST_SLOT,\n{slots}}};",
                f"\nstatic const char *const texts[] = {{\n{texts}    0,\n}};",
                *(
                    f"\n__attribute__((noinline)) static void part_{index}({_PARAMETERS}) {{\n"
                    f"{_indented(part)}}}"
                    for index, part in enumerate(parts)
                ),
                "\nvoid ow_graph(ow_run *run) {",
                f"    const int64_t words = {self._integers + buffers};",
                "    int64_t *d = ow_take(run, slot_frame, 8, 1, &words);",
                f"    __builtin_memset(d, 0, {self._integers} * sizeof *d);",
                f"    void **b = (void **)(d + {self._integers});",
                _indented(main) + "}\n",
            ]
        )

    def _parts(self) -> tuple[list[list[str]], list[str]]:
        """The lines of each function, and those that remain for `ow_graph`."""
        parts: list[list[str]] = []
        # For each open block: the calls that have replaced its statements, and those since.
        blocks: list[tuple[list[str], list[str]]] = [([], [])]
        for depth, line in self._lines:
            if depth == len(blocks):
                blocks.append(([], []))
            elif depth < len(blocks) - 1:
                calls, rest = blocks.pop()
                blocks[-1][1].extend(f"    {inner}" for inner in calls + rest)
            calls, rest = blocks[-1]
            if len(rest) >= _STATEMENTS_PER_FUNCTION and not line.startswith(("}", "else")):
                calls.append(f"part_{len(parts)}(run, b, d);")
                parts.append(rest.copy())
                rest.clear()
            rest.append(line)
        calls, rest = blocks[0]
        return parts, calls + rest

    def _lifetimes(self) -> dict[int, tuple[int, int]]:
        """From the first line that mentions a buffer to the last that may."""
        spans: dict[int, tuple[int, int]] = {}
        loops: list[int] = []
        for index, (_, line) in enumerate(self._lines):
            if index in self._loops:
                loops.append(index)
            elif loops and self._loops[loops[-1]] == index:
                loops.pop()
            for buffer in map(int, _BUFFER.findall(line)):
                first, last = spans.get(buffer, (index, index))
                ends = (self._loops[start] for start in loops if first < start)
                spans[buffer] = first, max(last, index, *ends)
        return spans

    def _slots(self) -> dict[int, int]:
        """Each buffer takes the smallest free slot that should fit, or else the largest."""
        slots: dict[int, int] = {}
        capacity: dict[int, int] = {}
        busy_until: dict[int, int] = {}
        for buffer, (first, last) in self._lifetimes().items():
            need = self._usual_bytes[buffer]
            free = [slot for slot, end in busy_until.items() if end < first]
            slot = slots[buffer] = min(
                (slot for slot in free if capacity[slot] <= 64 * max(need, 64)),
                key=lambda s: (capacity[s] < need, abs(capacity[s] - need), -busy_until[s]),
                default=len(capacity) + 1,
            )
            capacity[slot], busy_until[slot] = max(capacity.get(slot, 0), need), last
        return slots


def _indented(lines: list[str]) -> str:
    return "".join(f"    {line}\n" for line in lines)

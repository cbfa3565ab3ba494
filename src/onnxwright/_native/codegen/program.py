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
    """Its state is `b[]`, the buffers, and `d[]`, the integers."""

    def __init__(self) -> None:
        self._lines: list[tuple[int, str]] = []
        self._depth = 0
        self._loops: list[range] = []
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
        yield
        self._depth -= 1
        self.add("}")
        if repeats:
            self._loops.append(range(start, len(self._lines)))

    def integer(self) -> str:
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
        parts = list(self._parts())
        buffers = len(self._usual_bytes)
        return "\n".join(
            [
                *(f'#include "{name}"' for name in includes),
                f"\nenum {{\n    slot_frame = OW_FIRST_SLOT,\n{slots}}};",
                f"\nstatic const char *const texts[] = {{\n{texts}    0,\n}};",
                *(
                    f"\n__attribute__((noinline)) static void part_{index}({_PARAMETERS}) {{\n"
                    f"{part}}}"
                    for index, part in enumerate(parts)
                ),
                "\nvoid ow_graph(ow_run *run) {",
                f"    const int64_t words = {self._integers + buffers};",
                "    int64_t *d = ow_take(run, slot_frame, 8, 1, &words);",
                f"    void **b = (void **)(d + {self._integers});",
                *(f"    part_{index}(run, b, d);" for index in range(len(parts))),
                "}\n",
            ]
        )

    def _parts(self) -> Iterator[str]:
        part: list[str] = []
        for depth, line in self._lines:
            is_whole = depth == 0 and not line.startswith(("}", "else"))
            if is_whole and len(part) >= _STATEMENTS_PER_FUNCTION:
                yield "".join(part)
                part = []
            part.append(f"{'    ' * (depth + 1)}{line}\n")
        yield "".join(part)

    def _lifetimes(self) -> dict[int, tuple[int, int]]:
        """From the first line that mentions a buffer to the last that may."""
        spans: dict[int, tuple[int, int]] = {}
        for index, (_, line) in enumerate(self._lines):
            for buffer in map(int, _BUFFER.findall(line)):
                first, last = spans.get(buffer, (index, index))
                ends = (loop.stop for loop in self._loops if index in loop and first < loop.start)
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

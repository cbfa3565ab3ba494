"""The steps of a plan, while they are being chosen."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from onnxwright._native.codegen.plan import Block, Call, Statement, Step


class Program:
    """Its state is `b[]`, the buffers, and `d[]`, the integers.

    There are no local variables or jumps, so that any run of steps can become a function.
    """

    def __init__(self) -> None:
        self.steps: list[Step] = []
        """Of the innermost open block."""
        self.buffer_bytes: list[int] = []
        self.integers = 0
        self.texts: dict[str, int] = {}

    def add(self, step: str | Statement | Call) -> None:
        self.steps.append(Statement(step) if isinstance(step, str) else step)

    @contextmanager
    def block(self, head: str, *, repeats: bool = False) -> Iterator[None]:
        outer, self.steps = self.steps, []
        outer.append(Block(head, self.steps, repeats))
        try:
            yield
        finally:
            self.steps = outer

    def integer(self) -> str:
        """It is 0 at the start of each call."""
        self.integers += 1
        return f"d[{self.integers - 1}]"

    def buffer(self, usual_bytes: int) -> str:
        self.buffer_bytes.append(usual_bytes)
        return f"b[{len(self.buffer_bytes) - 1}]"

    @staticmethod
    def slot(buffer: str) -> str:
        return f"slot_{buffer[2:-1]}"

    def text(self, text: str) -> str:
        """A C string. Text from the model never enters a statement."""
        printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:400])
        return f"texts[{self.texts.setdefault(printable, len(self.texts))}]"

"""What kernel selection decides: the calls of a library, in order. C is written from this."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from onnxwright._ir import Node, dtypes
from onnxwright._native.codegen.functions import Functions
from onnxwright._native.codegen.views import View
from onnxwright._native.codegen.weights import Weights


@dataclass(frozen=True)
class Call:
    """A piece of work: a fixed kernel, `copy`, or a generated `loop`."""

    kernel: str
    function: str
    arguments: Sequence[str]
    """C expressions over the plan's buffers `b[]`, integers `d[]` and weights."""
    nodes: Sequence[Node]
    epilogue: Sequence[Node]
    """The nodes that it computes as well, on each block of its result."""
    layouts: Mapping[str, View]
    weight_formats: Mapping[str, str]
    """By argument, like `layouts`."""

    def __str__(self) -> str:
        lines = [f"{self.kernel}: {_named(self.nodes) or 'an input or output'}"]
        lines += [f"    {name}: {_layout(view)}" for name, view in self.layouts.items()]
        lines += [f"    {name}: {form} weights" for name, form in self.weight_formats.items()]
        lines += [f"    epilogue: {_named(self.epilogue)}"] * bool(self.epilogue)
        return "\n".join(lines)


@dataclass(frozen=True)
class Statement:
    """C that works out a size, checks one, or takes memory."""

    text: str
    keeps_buffers: bool = False
    """Whether those that it mentions have to last until the end, as outputs do."""


@dataclass(frozen=True)
class Block:
    head: str
    steps: Sequence[Step]
    repeats: bool


Step: TypeAlias = Call | Statement | Block


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    kernel_files: Sequence[str]
    loops: Functions
    weights: Weights
    buffer_bytes: Sequence[int]
    """Of each buffer, at usual sizes."""
    integers: int
    texts: Sequence[str]

    @property
    def calls(self) -> list[Call]:
        return list(_calls(self.steps))

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in _lines(self.steps))


def _calls(steps: Sequence[Step]) -> Iterator[Call]:
    for step in steps:
        if isinstance(step, Block):
            yield from _calls(step.steps)
        elif isinstance(step, Call):
            yield step


def _lines(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Block):
            yield "repeat:" if step.repeats else "else:" if step.head == "else" else "if:"
            yield from (f"    {line}" for line in _lines(step.steps))
        elif isinstance(step, Call):
            yield from str(step).splitlines()


def _named(nodes: Sequence[Node]) -> str:
    return ", ".join(f"{ascii(node.op)[1:-1]} {node.label!a}" for node in nodes)


def _layout(view: View) -> str:
    dims = ", ".join(ascii(str(dim))[1:-1] for dim in view.dims)
    order = "" if view.order == tuple(range(view.rank)) else f" in the order {list(view.order)}"
    return f"{dtypes.name(view.dtype)}[{dims}]{order}"

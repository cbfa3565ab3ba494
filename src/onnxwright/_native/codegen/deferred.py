"""Tensors that are not computed yet, so that their readers can merge with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnxwright._dims import Dim
from onnxwright._ir import Node
from onnxwright._native.codegen.code import Code, Task
from onnxwright._native.codegen.views import View

Operand: TypeAlias = "View | Deferred"
NOWHERE = "0"


class Deferred:
    def __init__(self, dtype: int, dims: Sequence[Dim]) -> None:
        self.dtype, self.dims = dtype, tuple(dims)
        self.view: View | None = None
        self.nodes: tuple[Node, ...] = ()
        """Those whose result it is. None for a step within a node."""

    def compute(self, code: Code) -> View:
        raise NotImplementedError


def stored(code: Code, operand: Operand) -> View:
    if isinstance(operand, Deferred):
        if operand.view is None:
            with code.computing(operand.nodes):
                operand.view = operand.compute(code)
        operand = operand.view
    return operand.map_dims(code.resolve) if code.scope.knowledge.version else operand


class KernelResult(Deferred):
    """`write(target, finish)` fills a target that is dense in `order`.

    The kernel calls `finish` on ranges of elements while they are still in the cache. A range
    holds the last axis of `order` whole. Unless it `needs_target`, it takes one at `NOWHERE` too,
    and then only `finish` sees its result.
    """

    def __init__(
        self,
        dtype: int,
        dims: Sequence[Dim],
        order: Sequence[int],
        write: Callable[[View, Task | None], None],
        *,
        needs_target: bool = True,
    ) -> None:
        super().__init__(dtype, dims)
        self.order, self.write, self.needs_target = tuple(order), write, needs_target

    def compute(self, code: Code) -> View:
        target = code.allocate(self.dtype, self.dims, self.order)
        self.write(target, None)
        return target


class Reshaped(Deferred):
    """A change of shape that may take a copy."""

    def __init__(self, source: Operand, dims: Sequence[Dim]) -> None:
        super().__init__(source.dtype, dims)
        self.source = source

    def compute(self, code: Code) -> View:
        return code.reshaped(stored(code, self.source), tuple(map(code.resolve, self.dims)))

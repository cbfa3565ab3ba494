"""Walk a graph, inferring each node from the sizes that the code before it has settled."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar

from onnxwright._dims import UNKNOWN, Dim, as_symbol, at_least, from_inputs, substitute
from onnxwright._ir import Fact, Graph, Node, Shape, Value, dtypes
from onnxwright._ir.fact import Ratio
from onnxwright._ir.graph import ABSENT
from onnxwright._native.codegen.code import Code
from onnxwright._native.codegen.deferred import Deferred, Operand, stored
from onnxwright._native.codegen.quantized import Dequantized, on_one_grid
from onnxwright._native.codegen.sizes import Impossible, Unsupported
from onnxwright._native.codegen.views import View
from onnxwright._native.cpu import Cpu
from onnxwright._ops import Inference, infer_node

Emitted: TypeAlias = "Operand | Sequence[Operand | None] | None"
"""A node's outputs. None says that the operator has defined those that are needed."""

_Emit = TypeVar("_Emit", bound="Callable[[Node, Emitter], Emitted]")

EMIT: dict[str, Callable[[Node, Emitter], Emitted]] = {}
POINTWISE: set[str] = set()
"""The operators that build terms of their operands."""

_SEE_THROUGH = frozenset(
    "Concat Conv ConvInteger ConvTranspose InstanceNormalization MatMul Reshape Softmax".split()
)
"""The operators that may have an operand computed into a place of their own, or undo a Reshape."""

_MOVING = frozenset("Flatten Reshape Resize Slice Split Squeeze Transpose Unsqueeze".split())

_FAR = 2**48
"""Run-time sizes and bounds are clamped to this, so that their sums cannot overflow."""

_LONGEST_DELAY = 64
"""The nodes in a row that may be deferred. Computing them takes a recursion that deep."""


def emits(*kinds: str, pointwise: bool = False) -> Callable[[_Emit], _Emit]:
    """Register the function that writes a node's code and returns its outputs."""

    def register(function: _Emit) -> _Emit:
        EMIT.update(dict.fromkeys(kinds, function))
        POINTWISE.update(kinds if pointwise else ())
        return function

    return register


class Blocked(Exception):
    """Something before this was refused."""


class Emitter(Code):
    """Code, and the tensor that each value stands for."""

    def __init__(self, inference: Inference, cpu: Cpu) -> None:
        super().__init__(inference, cpu)
        self.tensors: dict[Value, Operand] = {}
        self.caches: dict[Value, int] = {}
        """The position of each input that a stream may own."""
        self.refusals: dict[Node, str] = {}
        self.pending: deque[Node] = deque()
        """The nodes of the graph at hand that are still to come."""
        self.unranked = {
            value
            for node in inference.model.graph.all_nodes()
            for value in node.outputs
            if value.rank is None
        }
        """The values to which inference of the whole model gives no rank."""
        self.forks = 0
        """How often nodes have been written once for each branch of an If before them."""
        self._deferrable = {
            value for graph in inference.model.graph.graphs() for value in _deferrable(graph)
        }
        self._delays: dict[Deferred, int] = {}
        self._recomputed: set[Value] = set()
        """The values of which only the integers are stored."""
        self._may_fail = False

    def operand(self, value: Value) -> Operand:
        """The value, maybe not computed yet."""
        fact = self.scope.current(value)
        if fact.tensor is not None:
            return self.constants.view(fact.tensor)
        if self._has_items(fact):
            return self.write_items(fact)
        self._require_defined(value)
        tensor = self.tensors[value]
        if isinstance(tensor, Dequantized) and value in self._recomputed:
            return tensor.of(self, tensor.integers)
        return tensor if isinstance(tensor, Deferred) else stored(self, tensor)

    def _require_defined(self, value: Value) -> None:
        if value is ABSENT or value in self.tensors or self._is_given(value):
            return
        if value.producer is None or not self.refusals:
            raise Unsupported(f"It needs '{value.name}', which is no dense tensor.")
        raise Blocked

    def view(self, value: Value) -> View:
        return stored(self, self.operand(value))

    def optional(self, node: Node, index: int) -> View | None:
        value = node.input(index)
        return None if value is None else self.view(value)

    def knows_shape(self, value: Value) -> bool:
        return value.shape is not None and all(map(self.sizes.knows, value.shape))

    def shape(self, value: Value) -> Shape:
        """The inferred shape. Where values decide it, the operator has to work it out."""
        if value.shape is None or not self.knows_shape(value):
            raise Unsupported("The shape of its result depends on values in a way that is unknown.")
        return tuple(map(self.resolve, value.shape))

    def integers(self, value: Value | None) -> tuple[Dim, ...]:
        """The elements of a small tensor, read at run time where they are not known."""
        if value is None:
            return ()
        fact = self.scope.current(value)
        if fact.tensor is not None:
            return tuple(map(int, fact.tensor.array().ravel().tolist()))
        items = [UNKNOWN if isinstance(item, Ratio) else item for item in fact.items or ()]
        if items and all(map(self.sizes.knows, items)):
            return tuple(items)
        view = self.dense(self.view(value))
        if not isinstance(view.size, int):
            raise Unsupported("The length of one of its parameters is known only at run time.")
        return tuple(
            item if self.sizes.knows(item) else self._read(view, index)
            for index, item in enumerate(items or [UNKNOWN] * view.size)
        )

    def _read(self, view: View, index: int) -> Dim:
        element = f"{self.c(view)}[{index}]"
        element = f"ow_to_int64({element})" if view.dtype in dtypes.FLOATS else element
        return self.sizes.variable(f"ow_max(-{_FAR}, ow_min({element}, {_FAR}))", signed=True)

    def size(self, dim: Dim) -> Dim:
        """`dim`, checked not to be negative."""
        self.require_size(dim)
        return dim if from_inputs(dim) or at_least(dim, 0) else self.sizes.abbreviated(dim)

    def _has_items(self, fact: Fact) -> bool:
        return fact.items is not None and all(
            self.sizes.knows(item[0] if isinstance(item, Ratio) else item) for item in fact.items
        )

    def write_items(self, fact: Fact) -> View:
        view = self.allocate(fact.dtype, fact.shape or ())
        for index, item in enumerate(fact.items or ()):
            if isinstance(item, Ratio):
                number = f"(double){self.c(item.numerator)} / {self.c(item.denominator)}"
            else:
                number = self.c(item)
            self.program.add(f"{self.c(view)}[{index}] = {number};")
        return view

    def define(self, value: Value, view: View) -> None:
        """Give a graph's input its tensor."""
        value.fact, self.tensors[value] = Fact(view.dtype, view.dims), view

    @contextmanager
    def branch(self, head: str, *, repeats: bool = False) -> Iterator[None]:
        """A block that may not be reached. So a node in it that cannot run only fails the call."""
        outer, self._may_fail = (self._may_fail, self.place), True
        with self.block(head, repeats=repeats):
            try:
                yield
            except Impossible as reason:
                message = self.program.text(f"{self.place}: {reason}")
                self.program.add(f'ow_fail(run, "%s", {message});')
            finally:
                self._may_fail, self.place = outer

    def emit_graph(self, graph: Graph) -> list[View]:
        self.emit_nodes(graph.nodes)
        return [self.view(value) for value in graph.outputs]

    def emit_nodes(self, nodes: Iterable[Node]) -> None:
        place, pending, self.pending = self.place, self.pending, deque(nodes)
        try:
            while self.pending:
                node = self.pending.popleft()
                self.place = f"{node.op} '{node.label}'"
                try:
                    with self.computing([node]):
                        self._emit(node)
                except Unsupported as reason:
                    if isinstance(reason, Impossible) and self._may_fail:
                        raise
                    self.refusals[node] = str(reason)
                    self._pretend(node)
                except Blocked:
                    self._pretend(node)
        finally:
            self.pending = pending
        self.place = place

    def _pretend(self, node: Node) -> None:
        """Stand-ins for the outputs of a refused node, so that later refusals are found too."""
        for value in node.outputs:
            if value.shape is not None and value.dtype in dtypes.NATIVE:
                dims = [d if self.sizes.knows(d) else self.sizes.variable("0") for d in value.shape]
                self.define(value, View.dense(value.dtype, "0", dims))

    def infer(self, node: Node) -> None:
        """Set the facts of its outputs, and check at run time what that assumes."""
        scope, abbreviations = self.scope, self.scope.inference.abbreviations
        learned, reported = len(scope.conditions), len(scope.faults)
        abbreviations.clear()
        if not infer_node(scope, node):
            faults = scope.faults[reported:]
            raise Impossible(next(f.message for f in reversed(faults) if f.is_violation))
        for condition, _ in scope.conditions[learned:]:
            self.guard(condition)
        for long, short in abbreviations.items():
            named = [value for value in node.outputs if short in (value.shape or ())]
            if named and self.sizes.knows(long):
                self.require_size(long)
                renaming = {as_symbol(short): self.sizes.abbreviated(long)}
                for value in named:
                    value.fact = value.fact.map_dims(partial(substitute, replacements=renaming))

    def _emit(self, node: Node) -> None:
        for value in node.inputs:
            self._require_defined(value)
        if node.subgraphs:  # Their operators call `infer` as they see fit.
            for value in node.outputs:
                value.fact = Fact(value.dtype)
        else:
            self.infer(node)
        if all(map(self._is_given, node.outputs)):
            self.constants.trace(node)
            return
        if node.kind not in EMIT:
            raise Unsupported("There is no kernel for it.")
        if (emitted := self._emitted(node)) is None:
            return
        results = [emitted] if isinstance(emitted, View | Deferred) else emitted
        for index, value in enumerate(node.outputs):
            result = results[index] if index < len(results) else None
            if isinstance(result, Deferred):
                result.nodes = result.nodes or (node,)
            if result is not None:
                self._adopt(value, self._delayed(node, value, result))
            elif value.readers:
                raise Unsupported(f"Its output {index} is not computed.")

    def _emitted(self, node: Node) -> Emitted:
        """An operator that only moves elements moves the integers of a dequantized tensor."""
        moves = node.kind in _MOVING and node.attributes.get("mode", "nearest") == "nearest"
        if not (moves and (grid := on_one_grid(self.tensors.get(source := node.inputs[0])))):
            return EMIT[node.kind](node, self)
        self.tensors[source] = stored(self, grid.integers)
        try:
            moved = EMIT[node.kind](node, self) or ()
        finally:
            self.tensors[source] = grid
        parts = [moved] if isinstance(moved, View | Deferred) else moved
        return [part and grid.of(self, stored(self, part)) for part in parts]

    def _delayed(self, node: Node, value: Value, result: Operand) -> Operand:
        if isinstance(result, Deferred) and value in self._deferrable:
            given = (self.tensors.get(each) for each in node.inputs)
            waiting = (each for each in given if isinstance(each, Deferred) and each.view is None)
            self._delays[result] = 1 + max((self._delays.get(e, 0) for e in waiting), default=0)
            if self._delays[result] <= _LONGEST_DELAY:
                return result
        if grid := on_one_grid(result):
            self._recomputed.add(value)
            return grid.of(self, stored(self, grid.integers))
        return stored(self, result)

    def _is_given(self, value: Value) -> bool:
        return value.constant is not None or self._has_items(value.fact)

    def _adopt(self, value: Value, result: Operand) -> None:
        """Sizes that inference left open become those of the tensor. The others are checked."""
        fact, dims = value.fact, list(result.dims)
        if fact.shape is not None and len(fact.shape) != len(dims):
            raise Unsupported(f"Its result has rank {len(dims)}, but should be {fact}.")
        for axis, inferred in enumerate(fact.shape or ()):
            if self.sizes.knows(inferred):
                self.require_same(dims[axis], inferred)
                dims[axis] = self.resolve(inferred)
            else:
                dims[axis] = self.sizes.shortened(dims[axis])
        if tuple(dims) != result.dims:
            result = replace(stored(self, result), dims=tuple(dims))
        if fact.tensor is None and fact.items is None:
            value.fact = Fact(result.dtype, result.dims)
        self.tensors[value] = result


def _deferrable(graph: Graph) -> set[Value]:
    """The values that lead to a single loop, and so need not be stored."""
    ends: dict[Node, Node] = {}
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        end = node
        if node.outputs and (readers := list(node.output.readers)):
            reached = {ends.get(reader) for reader in readers}
            if len(reached) == 1 and (only := reached.pop()):
                end = only
                found.add(node.output)
            elif len(readers) == 1 and readers[0].kind in _SEE_THROUGH:
                found.update([node.output] if readers[0].graph is graph else [])
        if node.kind in POINTWISE:
            ends[node] = end
    return found

"""What an operator may write: buffers, guards, copies, calls of kernels, and loops of its own."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from onnxwright._dims import UNKNOWN, Condition, Dim, Expr, at_least, from_inputs
from onnxwright._ir import Node, Shape, Tensor, dtypes
from onnxwright._native.codegen.c_types import c_number, c_type, held_as
from onnxwright._native.codegen.constants import Constants
from onnxwright._native.codegen.functions import Functions
from onnxwright._native.codegen.plan import Call, Plan
from onnxwright._native.codegen.program import Program
from onnxwright._native.codegen.sizes import Sizes, Unsupported
from onnxwright._native.codegen.strides import estimate, merged, volume
from onnxwright._native.codegen.views import View
from onnxwright._native.codegen.weights import Weights
from onnxwright._native.cpu import Cpu
from onnxwright._ops import Inference, Scope

MOST_AXES = 16
_MOST_ELEMENTS = 2**56


class Raw(NamedTuple):
    """A C expression, with its type."""

    kind: str
    expression: str


class Task(NamedTuple):
    function: str
    context: str
    nodes: tuple[Node, ...] = ()
    """Those that it computes, where they are fused into one loop."""


Argument: TypeAlias = "View | Dim | float | Raw | Task | Sequence[Dim] | None"
"""A view arrives as a pointer to its first element, and a sequence as `const int64_t *`."""


class Code:
    """`scope` knows exactly what the guards up to here have checked."""

    def __init__(self, inference: Inference, cpu: Cpu) -> None:
        self.cpu, self.weights = cpu, Weights()
        self.constants = Constants()
        self.program, self.functions = Program(), Functions()
        self.sizes = Sizes(self.program)
        self.scope = Scope(inference)
        self.kernels = {"copy": None}
        self.place = "The model"
        """What messages call the node at hand."""
        self.nodes: tuple[Node, ...] = ()
        """Those whose work the next call does. They are earlier ones if that was deferred."""
        self._checked: ChainMap[str, None] = ChainMap()

    def plan(self) -> Plan:
        program = self.program
        return Plan(
            steps=program.steps,
            kernel_files=list(self.kernels),
            loops=self.functions,
            weights=self.weights,
            buffer_bytes=program.buffer_bytes,
            integers=program.integers,
            texts=list(program.texts),
        )

    @contextmanager
    def computing(self, nodes: Sequence[Node]) -> Iterator[None]:
        """No nodes stand for those at hand."""
        outer, self.nodes = self.nodes, tuple(nodes) or self.nodes
        try:
            yield
        finally:
            self.nodes = outer

    @contextmanager
    def block(self, head: str, *, repeats: bool = False) -> Iterator[None]:
        """What is computed or checked inside is forgotten afterwards."""
        outer = self.scope, self._checked
        self.scope, self._checked = self.scope.branch(), self._checked.new_child()
        try:
            with self.program.block(head, repeats=repeats), self.sizes.nested():
                yield
        finally:
            self.scope, self._checked = outer

    def resolve(self, dim: Dim) -> Dim:
        resolved = self.scope.knowledge.resolve(dim)
        return dim if resolved is UNKNOWN else resolved

    def c(self, argument: Argument) -> str:
        if argument is None:
            return "0"
        if isinstance(argument, int | Expr):
            return self.sizes.c(int(argument) if isinstance(argument, int) else argument)
        if isinstance(argument, float):
            return c_number(argument, dtypes.DOUBLE)
        if isinstance(argument, Raw):
            return argument.expression
        if isinstance(argument, Task):
            return f"{{{argument.function}, {argument.context}}}"
        if isinstance(argument, View):
            memory = argument.memory
            start = self.weights.pointer(memory) if isinstance(memory, Tensor) else memory
            offset = "" if argument.offset == 0 else f" + {self.c(argument.offset)}"
            return f"(({c_type(argument.dtype)} *){start}{offset})"
        if len(argument) > MOST_AXES:
            raise Unsupported(f"It needs more than {MOST_AXES} axes.")
        return f"(const int64_t[]){{{', '.join(map(self.c, argument)) or 0}}}"

    def require(self, test: str, message: str, *numbers: Dim) -> None:
        """Fail the call unless a C expression holds. `message` has a `{}` for each number."""
        if test not in self._checked:
            self._checked[test] = None
            pattern = self.program.text("%s: " + message.replace("{}", "%lld"))
            values = "".join(f", (long long){self.c(number)}" for number in numbers)
            where = self.program.text(self.place)
            self.program.add(f"if (!({test})) ow_fail(run, {pattern}, {where}{values});")

    def require_same(self, left: Dim, right: Dim, message: str = "sizes {} and {} differ.") -> None:
        if self.resolve(left) != self.resolve(right):
            self.require(f"{self.c(left)} == {self.c(right)}", message, left, right)

    def require_at_least(self, left: Dim, right: Dim, message: str) -> None:
        if not at_least(self.resolve(left), self.resolve(right)):
            self.require(f"{self.c(left)} >= {self.c(right)}", message, left, right)

    def require_size(self, dim: Dim) -> None:
        self.require_at_least(dim, 0, "a size would be {}, which is below {}.")

    def guard(self, condition: Condition) -> None:
        """Check what inference has assumed."""
        left, right, equal = condition
        test = f"{self.c(left)} {'==' if equal else '>='} {self.c(right)}"
        outer = self.place
        if from_inputs(left) and from_inputs(right):
            self.place = f"{outer} needs {condition}"
        message = "sizes {} and {} differ." if equal else "a size is {}, which is below {}."
        self.require(test, message, left, right)
        self.place = outer

    def require_broadcast(self, own: Shape, dims: Sequence[Dim]) -> None:
        if len(own) > len(dims):
            raise Unsupported(f"An operand of shape {list(own)} does not fit {list(dims)}.")
        for size, wanted in zip(reversed(own), reversed(dims)):
            if size != 1 and self.resolve(size) != self.resolve(wanted):
                test = f"{self.c(size)} == {self.c(wanted)} || {self.c(size)} == 1"
                self.require(test, "size {} does not broadcast to {}.", size, wanted)

    def require_countable(self, dims: Sequence[Dim]) -> None:
        """For a view that repeats elements, since no allocation checks its size."""
        fixed = [dim or 1 for dim in dims if isinstance(dim, int)]
        if len(fixed) < len(dims) or math.prod(fixed) >= _MOST_ELEMENTS:
            # As unsigned, a size that has overflowed is too large.
            factors = (f"(uint64_t)({size} ? {size} : 1)" for size in map(self.c, dims))
            test = f"1.0 * {' * '.join(factors)} < {_MOST_ELEMENTS}.0"
            self.require(test, "its result would have too many elements.")

    def stretched(self, view: View, dims: Sequence[Dim]) -> View:
        self.require_broadcast(view.dims, dims)
        return view.stretched(dims)

    def allocate(self, dtype: int, dims: Sequence[Dim], order: Sequence[int] | None = None) -> View:
        """Dense in `order`, which lists the axes from the outermost. Row-major by default."""
        buffer = self.program.buffer(estimate(volume(dims)) * held_as(dtype).itemsize)
        view = View.dense(dtype, buffer, dims, order)
        self.take(view)
        return view

    def take(self, view: View, *, keeping: bool = False) -> None:
        """Give a buffer the size of this view of it."""
        assert isinstance(view.memory, str)
        function, slot = "ow_extend" if keeping else "ow_take", self.program.slot(view.memory)
        shape = f"{held_as(view.dtype).itemsize}, {view.rank}, {self.c(view.dims)}"
        self.program.add(f"{view.memory} = {function}(run, {slot}, {shape});")

    def copy(self, target: View, source: View) -> None:
        """Both have the sizes of `target`."""
        order, layouts = target.order, {"target": target, "source": source}
        target, source = target.permuted(order), source.permuted(order)
        dims, (to, of) = merged(target.dims, target.strides, source.strides)
        arguments: list[Argument] = [held_as(target.dtype).itemsize, len(dims), dims]
        arguments += [target, to, source, of]
        self._call("copy", "ow_copy", ["run", *map(self.c, arguments)], layouts)

    def fill(self, target: View, number: float) -> None:
        scalar = Tensor.of(held_as(target.dtype).type(number))
        self.copy(target, View.dense(target.dtype, scalar, ()).stretched(target.dims))

    def dense(self, view: View, order: Sequence[int] | None = None) -> View:
        """The same tensor, dense in `order`. It is copied only if it has to be."""
        order = tuple(order or range(view.rank))
        if view.is_dense(order):
            return replace(
                View.dense(view.dtype, view.memory, view.dims, order), offset=view.offset
            )
        if view.is_constant and view.usual_footprint == view.size:
            tensor = Tensor.of(view.permuted(order).array())
            return View.dense(view.dtype, tensor, view.dims, order)
        target = self.allocate(view.dtype, view.dims, order)
        self.copy(target, view)
        return target

    def reshaped(self, view: View, dims: Sequence[Dim]) -> View:
        """`dims` must hold as many elements."""
        if same := view.reshaped(dims):
            return same
        view = self.dense(view)
        return replace(View.dense(view.dtype, view.memory, dims), offset=view.offset)

    def kernel(self, file: str, function: str, title: str = "", /, **fields: Argument) -> None:
        """Call `ow_FUNCTION(run, &(ow_FUNCTION_with){...})` of `kernels/FILE.c`.

        The plan calls it by `title`, or else by the function.
        """
        self.kernels[file] = None
        given = ", ".join(f".{name} = {self.c(v)}" for name, v in fields.items() if v is not None)
        arguments = ["run", f"&(ow_{function}_with){{{given}}}"]
        self._call(title or function, f"ow_{function}", arguments, fields)

    def task(self, body: str, role: str = "ow_task", /, **arguments: Argument) -> Task:
        """A function that covers `begin` to `end`, with each argument as a local variable."""
        constants = {name: self.c(v) for name, v in arguments.items() if isinstance(v, int)}
        passed = {name: v for name, v in arguments.items() if name not in constants}
        fields = {name: _kind(value) for name, value in passed.items()}
        name = self.functions.define(role, body, fields, constants)
        return Task(name, f"&({name}_with){{{', '.join(map(self.c, passed.values()))}}}")

    def parallel(self, task: Task, count: Dim, cost: Dim | Raw, grain: Dim = 1) -> None:
        """`cost` is the whole work in cycles, roughly. A task cannot fail."""
        arguments = ["run", task.function, task.context, *map(self.c, (count, grain, cost))]
        with self.computing(task.nodes):
            self._call("loop", "ow_parallel", arguments, {})

    def serial(self, body: str, **arguments: Argument) -> None:
        """Run C on the calling thread. It may call `ow_fail(run, "%s: ...", place)`."""
        place = Raw("const char *", self.program.text(self.place))
        task = self.task(body, run=Raw("ow_run *", "run"), place=place, **arguments)
        self._call("loop", task.function, [task.context, "0", "0", "0"], arguments)

    def _call(
        self, kernel: str, function: str, arguments: list[str], fields: Mapping[str, Argument]
    ) -> None:
        layouts, formats, fused = {}, {}, list[Node]()
        for name, field in fields.items():
            if isinstance(field, Task):
                fused += [node for node in field.nodes if node not in self.nodes]
            elif isinstance(field, View | Raw):
                where = field.memory if isinstance(field, View) else field.expression
                if isinstance(where, str) and (form := self.weights.format_in(where)):
                    formats[name] = form
                elif isinstance(field, View):
                    layouts[name] = field
        epilogue = tuple(dict.fromkeys(fused))
        self.program.add(Call(kernel, function, arguments, self.nodes, epilogue, layouts, formats))


def _kind(argument: Argument) -> str:
    if isinstance(argument, View):
        return f"{c_type(argument.dtype)} *"
    if isinstance(argument, Raw):
        return argument.kind
    if isinstance(argument, Expr):
        return "int64_t"
    return "double" if isinstance(argument, float) else "const int64_t *"

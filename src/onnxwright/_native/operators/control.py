"""If, Loop and Scan. What leaves a subgraph is copied to a buffer that lives outside it."""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright._dims import Dim
from onnxwright._ir import Graph, Node, Shape, Value, dtypes
from onnxwright._native.codegen.deferred import Operand
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.sizes import Unsupported
from onnxwright._native.codegen.views import View

_USUAL_BYTES = 1 << 16


class _Variable:
    """A tensor that can be assigned. Each of its sizes that `fixed` does not give may change."""

    def __init__(self, code: Emitter, dtype: int, fixed: Sequence[Dim | None]) -> None:
        self.code, self.fixed = code, fixed
        dims = [code.sizes.variable("0") if dim is None else dim for dim in fixed]
        self.view = View.dense(dtype, code.program.buffer(_USUAL_BYTES), dims)

    def resize(self, dims: Shape) -> View:
        """`dims` must not depend on a variable's size that is assigned before this one."""
        if len(dims) != self.view.rank:
            raise Unsupported("The rank of one of its results is known only at run time.")
        for own, fixed, dim in zip(self.view.dims, self.fixed, dims):
            if fixed is None:
                self.code.program.add(f"{self.code.c(own)} = {self.code.c(dim)};")
            else:
                self.code.require_same(dim, fixed)
        return View.dense(self.view.dtype, self.view.memory, dims)

    def assign(self, source: View) -> None:
        target = self.resize(source.dims)
        self.code.take(target)
        self.code.copy(target, source)


def _fixed_sizes(code: Emitter, value: Value) -> list[Dim | None]:
    if value.shape is None:
        raise Unsupported(f"The rank of '{value.name}' is known only at run time.")
    return [dim if code.sizes.knows(dim) else None for dim in value.shape]


def _scalar(code: Emitter, view: View) -> str:
    code.require_same(view.size, 1, "a condition or a count has {} elements instead of {}.")
    return f"*{code.c(view)}"


def _holding(code: Emitter, value: Value, dtype: int, number: Dim) -> View:
    view = code.allocate(dtype, value.shape or ())
    code.program.add(f"*{code.c(view)} = {code.c(number)};")
    return view


@emits("If")
def conditional(node: Node, code: Emitter) -> Sequence[Operand]:
    graphs: list[Graph] = [node.attributes[name] for name in ("then_branch", "else_branch")]
    for graph in graphs:
        if code.scope.branches.get(graph) is code.scope:
            return code.emit_graph(graph)
    test = _scalar(code, code.view(node.inputs[0]))
    results = [_Variable(code, value.dtype, _fixed_sizes(code, value)) for value in node.outputs]
    for graph, head in zip(graphs, (f"if ({test})", "else")):
        with code.block(head):
            for result, view in zip(results, code.emit_graph(graph)):
                result.assign(view)
    return [result.view for result in results]


class _Iterations:
    """The values that a body carries, and those that it stacks."""

    def __init__(
        self, code: Emitter, node: Node, initial: Sequence[Value], formal: Sequence[Value]
    ) -> None:
        self.code, self.formal = code, formal
        self.carried = [_Variable(code, v.dtype, _fixed_sizes(code, v)) for v in formal]
        for variable, value in zip(self.carried, initial):
            variable.assign(code.view(value))
        self.done = code.sizes.variable("0")
        self.stacked: list[_Variable] = []
        body: Graph = node.attributes["body"]
        for value in body.outputs[len(body.outputs) + len(formal) - len(node.outputs) :]:
            self.stacked.append(
                stack := _Variable(code, value.dtype, [None, *_fixed_sizes(code, value)])
            )
            code.take(stack.resize((0, *(dim or 0 for dim in stack.fixed[1:]))))

    def run_body(self, body: Graph) -> list[View]:
        for value, variable in zip(self.formal, self.carried):
            self.code.define(value, variable.view)
        return self.code.emit_graph(body)

    def advance(self, results: Sequence[View]) -> None:
        code, done = self.code, self.done
        for stack, view in zip(self.stacked, results[len(self.carried) :]):
            for before, now in zip(stack.view.dims[1:], view.dims):
                test = f"!{code.c(done)} || {code.c(before)} == {code.c(now)}"
                code.require(test, "a size of a stacked output changes from {} to {}.", before, now)
            target = stack.resize((done + 1, *view.dims))
            code.take(target, keeping=True)
            code.copy(target.at(0, done), view)
        # All are assigned at once, so none may be read from what another overwrites.
        for variable, view in zip(
            self.carried, list(map(self._detached, results[: len(self.carried)]))
        ):
            variable.assign(view)
        code.program.add(f"{code.c(done)}++;")

    def _detached(self, view: View) -> View:
        code = self.code
        if any(view.memory == variable.view.memory for variable in self.carried):
            source, view = view, code.allocate(view.dtype, view.dims)
            code.copy(view, source)
        return view.map_dims(
            lambda dim: (
                dim if isinstance(dim, int) else code.sizes.variable(code.c(dim), signed=True)
            )
        )


@emits("Loop")
def loop(node: Node, code: Emitter) -> Sequence[Operand]:
    body: Graph = node.attributes["body"]
    limit, going = code.optional(node, 0), code.optional(node, 1)
    state = _Iterations(code, node, node.inputs[2:], body.inputs[2:])
    most = code.sizes.variable(_scalar(code, limit) if limit else "INT64_MAX", signed=True)
    again = code.sizes.variable(_scalar(code, going) if going else "1")
    with code.block(
        f"while ({code.c(again)} && {code.c(state.done)} < {code.c(most)})", repeats=True
    ):
        code.define(body.inputs[0], _holding(code, body.inputs[0], dtypes.INT64, state.done))
        code.define(body.inputs[1], _holding(code, body.inputs[1], dtypes.BOOL, 1))
        condition, *results = state.run_body(body)
        code.program.add(f"{code.c(again)} = {_scalar(code, condition)};")
        state.advance(results)
    return [variable.view for variable in state.carried + state.stacked]


@emits("Scan")
def scan(node: Node, code: Emitter) -> Sequence[Operand]:
    body: Graph = node.attributes["body"]
    states = len(node.inputs) - node.attributes["num_scan_inputs"]

    def setting(name: str, index: int) -> int:
        return int((node.attributes.get(f"scan_{name}") or [0] * (index + 1))[index])

    sources = []
    for index, view in enumerate(map(code.view, node.inputs[states:])):
        axis = setting("input_axes", index) % view.rank
        view = view.permuted((axis, *(each for each in range(view.rank) if each != axis)))
        sources.append(_reversed(view) if setting("input_directions", index) else view)
    state = _Iterations(code, node, node.inputs[:states], body.inputs[:states])
    with code.block(f"while ({code.c(state.done)} < {code.c(sources[0].dims[0])})", repeats=True):
        for value, view in zip(body.inputs[states:], sources):
            code.define(value, view.at(0, state.done))
        state.advance(state.run_body(body))
    results = [variable.view for variable in state.carried]
    for index, view in enumerate(variable.view for variable in state.stacked):
        order = list(range(1, view.rank))
        order.insert(setting("output_axes", index) % view.rank, 0)
        results.append(
            (_reversed(view) if setting("output_directions", index) else view).permuted(order)
        )
    return results


def _reversed(view: View) -> View:
    return view.sliced(0, view.dims[0] - 1, view.dims[0], -1)

"""If, Loop and Scan. What leaves a subgraph is copied to a buffer that lives outside it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from onnxwright._dims import Dim
from onnxwright._ir import Graph, Node, Shape, Value, dtypes
from onnxwright._native.codegen.deferred import Operand
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.sizes import Impossible, Unsupported
from onnxwright._native.codegen.views import View

_USUAL_BYTES = 1 << 16
_MOST_FORKS = 64
"""Each may double the code that follows it."""


class _Variable:
    """A tensor that can be assigned. Each of its sizes that `fixed` does not give may change."""

    def __init__(self, code: Emitter, buffer: str, like: View, fixed: Shape | None) -> None:
        self.code = code
        self.fixed = [dim if code.sizes.knows(dim) else None for dim in fixed or ()]
        if len(self.fixed) != like.rank:
            self.fixed = [None] * like.rank
        dims = [code.sizes.unassigned() if dim is None else dim for dim in self.fixed]
        self.view = View.dense(like.dtype, buffer, dims)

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


def _buffer(code: Emitter) -> str:
    """It is alive from here on."""
    buffer = code.program.buffer(_USUAL_BYTES)
    code.take(View.dense(dtypes.UINT8, buffer, (0,)))
    return buffer


def _scalar(code: Emitter, view: View) -> str:
    code.require_same(view.size, 1, "a condition or a count has {} elements instead of {}.")
    return f"*{code.c(view)}"


def _holding(code: Emitter, value: Value, dtype: int, number: Dim) -> View:
    view = code.allocate(dtype, value.shape or ())
    code.program.add(f"*{code.c(view)} = {code.c(number)};")
    return view


@emits("If")
def conditional(node: Node, code: Emitter) -> Sequence[Operand] | None:
    graphs: list[Graph] = [node.attributes[name] for name in ("then_branch", "else_branch")]
    flags = code.scope.current(node.inputs[0]).items or ()
    if len(flags) == 1 and isinstance(flags[0], int):
        return code.emit_graph(graphs[not flags[0]])
    code.infer(node)
    test = _scalar(code, code.view(node.inputs[0]))
    ranks = zip(*([value.rank for value in graph.outputs] for graph in graphs))
    if any(None not in pair and pair[0] != pair[1] for pair in ranks):
        _with_what_follows(node, code, test, graphs)
        return None
    branches = [partial(code.emit_graph, graph) for graph in graphs]
    return _either(code, test, branches, [value.shape for value in node.outputs])


def _either(
    code: Emitter,
    test: str,
    branches: Sequence[Callable[[], list[View]]],
    shapes: Sequence[Shape | None],
) -> list[View]:
    """The results of the branch that is taken. One that cannot run has no say in their ranks."""
    results: list[_Variable] = []
    outcomes: list[list[View]] = []
    for branch, head in zip(branches, (f"if ({test})", "else")):
        with code.branch(head):
            outcomes.append(views := branch())
            results = results or [
                _Variable(code, code.program.buffer(_USUAL_BYTES), view, shape)
                for view, shape in zip(views, shapes)
            ]
            for result, view in zip(results, views):
                result.assign(view)
    if not outcomes:
        raise Impossible("Neither of its branches can run.")
    return [
        View.dense(view.dtype, view.memory, list(map(_agreed, view.dims, first.dims, last.dims)))
        for view, first, last in zip((each.view for each in results), outcomes[0], outcomes[-1])
    ]


def _agreed(variable: Dim, first: Dim, second: Dim) -> Dim:
    return first if isinstance(first, int) and first == second else variable


def _with_what_follows(node: Node, code: Emitter, test: str, graphs: Sequence[Graph]) -> None:
    """For branches that differ in rank. Each is followed by the nodes that depend on that."""
    code.forks += 1
    if code.forks > _MOST_FORKS:
        raise Unsupported("Its branches differ in rank, as do too many others.")
    following = _take_until_ranked(code, node)
    merged = {node, *following}
    inside = {value for each in merged for value in each.outputs}
    readers = [each for each in (*node.graph.nodes, node.graph.result) if each not in merged]
    needed = (value for reader in readers for value in reader.dependencies())
    leaving = list(dict.fromkeys(value for value in needed if value in inside))
    for value in (value for each in following for value in each.dependencies()):
        if value in code.tensors and value not in inside:
            code.view(value)

    def branch(graph: Graph) -> list[View]:
        for value, view in zip(node.outputs, code.emit_graph(graph)):
            code.define(value, view)
        code.emit_nodes(following)
        return [code.view(value) for value in leaving]

    branches = [partial(branch, graph) for graph in graphs]
    for value, view in zip(leaving, _either(code, test, branches, [None] * len(leaving))):
        code.define(value, view)


def _take_until_ranked(code: Emitter, node: Node) -> list[Node]:
    """The next nodes, up to the last that reads a value whose rank is open."""
    unranked = code.unranked.intersection(node.outputs)
    taken: list[Node] = []
    for count, later in enumerate(list(code.pending), 1):
        if unranked.intersection(later.dependencies()):
            while len(taken) < count:
                taken.append(code.pending.popleft())
                unranked |= code.unranked.intersection(taken[-1].outputs)
    return taken


class _Iterations:
    """The values that a body carries, and those that it stacks."""

    def __init__(
        self, code: Emitter, node: Node, initial: Sequence[Value], formal: Sequence[Value]
    ) -> None:
        code.infer(node)
        self.code, self.formal = code, formal
        self.carried: list[_Variable] = []
        for view, value in zip(map(code.view, initial), formal):
            buffer = code.program.buffer(_USUAL_BYTES)
            self.carried.append(_Variable(code, buffer, view, value.shape))
            self.carried[-1].assign(view)
        self.done = code.sizes.variable("0")
        body: Graph = node.attributes["body"]
        stacked = body.outputs[len(body.outputs) + len(formal) - len(node.outputs) :]
        # What the body learns about sizes does not hold if it never runs.
        self._members = [value.fact.map_dims(code.scope.inference.widen) for value in stacked]
        self._buffers = [_buffer(code) for _ in stacked]
        self._stacked: list[_Variable] = []

    def run_body(self, body: Graph) -> list[View]:
        for value, variable in zip(self.formal, self.carried):
            self.code.define(value, variable.view)
        return self.code.emit_graph(body)

    def advance(self, results: Sequence[View]) -> None:
        code, done, count = self.code, self.done, len(self.carried)
        for buffer, member, view in zip(self._buffers, self._members, results[count:]):
            stack = _Variable(code, buffer, view, member.shape)
            self._stacked.append(stack)
            for before, now in zip(stack.view.dims, view.dims):
                if before != now:
                    test = f"!{code.c(done)} || {code.c(before)} == {code.c(now)}"
                    code.require(test, "a stacked size changes from {} to {}.", before, now)
            stack.resize(view.dims)
            target = View.dense(view.dtype, buffer, (done + 1, *view.dims))
            code.take(target, keeping=True)
            code.copy(target.at(0, done), view)
        # All are assigned at once, so none may be read from what another overwrites.
        changes = [
            (variable, self._detached(view))
            for variable, view in zip(self.carried, results)
            if view != variable.view.map_dims(code.resolve)
        ]
        for variable, view in changes:
            variable.assign(view)
        code.program.add(f"{code.c(done)}++;")

    def stacks(self) -> list[View]:
        """After the loop. Without an iteration, the sizes that only the body tells are 0."""
        code, views = self.code, []
        for index, (buffer, member) in enumerate(zip(self._buffers, self._members)):
            if self._stacked:
                stack = self._stacked[index]
                dims = [
                    code.sizes.variable(f"{code.c(self.done)} ? {code.c(own)} : 0")
                    if fixed is None
                    else fixed
                    for own, fixed in zip(stack.view.dims, stack.fixed)
                ]
            elif member.shape is None:
                raise Unsupported("Its body cannot run, so its stacked outputs have no rank.")
            else:
                dims = [dim if code.sizes.knows(dim) else 0 for dim in member.shape]
            dtype = self._stacked[index].view.dtype if self._stacked else member.dtype
            views.append(View.dense(dtype, buffer, (self.done, *dims)))
        return views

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
    head = f"while ({code.c(again)} && {code.c(state.done)} < {code.c(most)})"
    with code.branch(head, repeats=True):
        code.define(body.inputs[0], _holding(code, body.inputs[0], dtypes.INT64, state.done))
        code.define(body.inputs[1], _holding(code, body.inputs[1], dtypes.BOOL, 1))
        condition, *results = state.run_body(body)
        code.program.add(f"{code.c(again)} = {_scalar(code, condition)};")
        state.advance(results)
    return [*(variable.view for variable in state.carried), *state.stacks()]


@emits("Scan")
def scan(node: Node, code: Emitter) -> Sequence[Operand]:
    body: Graph = node.attributes["body"]
    states = len(node.inputs) - node.attributes["num_scan_inputs"]

    def setting(name: str, index: int) -> int:
        return int((node.attributes.get(f"scan_{name}") or [0] * (index + 1))[index])

    state = _Iterations(code, node, node.inputs[:states], body.inputs[:states])
    sources = []
    for index, view in enumerate(map(code.view, node.inputs[states:])):
        axis = setting("input_axes", index) % view.rank
        view = view.permuted((axis, *(each for each in range(view.rank) if each != axis)))
        sources.append(_reversed(view) if setting("input_directions", index) else view)
    with code.branch(f"while ({code.c(state.done)} < {code.c(sources[0].dims[0])})", repeats=True):
        for value, view in zip(body.inputs[states:], sources):
            code.define(value, view.at(0, state.done))
        state.advance(state.run_body(body))
    results = [variable.view for variable in state.carried]
    for index, view in enumerate(state.stacks()):
        order = list(range(1, view.rank))
        order.insert(setting("output_axes", index) % view.rank, 0)
        results.append(
            (_reversed(view) if setting("output_directions", index) else view).permuted(order)
        )
    return results


def _reversed(view: View) -> View:
    return view.sliced(0, view.dims[0] - 1, view.dims[0], -1)

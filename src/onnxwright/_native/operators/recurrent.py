"""RNN, GRU and LSTM. The input's product is taken for all steps at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from onnxwright._dims import Dim
from onnxwright._ir import Node, dtypes
from onnxwright._native.codegen.c_types import c_number
from onnxwright._native.codegen.deferred import Operand, stored
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.terms import Term, write_into
from onnxwright._native.codegen.views import View
from onnxwright._native.operators.activations import formula_of, function_named, parameters_of
from onnxwright._native.operators.packing import Packed, packed
from onnxwright._native.operators.products import multiply, with_dense_rows

_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def _activations(node: Node) -> Iterator[str]:
    """Each one that has an alpha or a beta takes the next in those lists."""
    given = {
        name: iter(node.attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")
    }
    directions = 1 + (node.attributes.get("direction") == "bidirectional")
    usual = _ACTIVATIONS[node.op] * directions
    for name in map(function_named, (node.attributes.get("activations") or usual)[: len(usual)]):
        found = {"alpha": 0.0} if name == "ThresholdedRelu" else {}  # As in onnxruntime.
        for key in parameters_of(name):
            if (number := next(given[key], None)) is not None:
                found[key] = number
        yield formula_of(name, dtypes.FLOAT, found)


class _Direction:
    """One direction's weights and state. Making it writes the code that comes before the steps."""

    def __init__(
        self, node: Node, code: Emitter, x: View, index: int, functions: list[str]
    ) -> None:
        self.node, self.code, self.functions = node, code, functions
        weights, recurrence, bias, _, *states, self.peepholes = (
            view.at(0, index) if (view := code.optional(node, at)) and at != 4 else None
            for at in range(1, 8)
        )
        assert weights and recurrence
        width, self.hidden = recurrence.dims
        self.dims = (x.dims[1], self.hidden)
        self.term = partial(Term, code, x.dtype, self.dims)
        self.inputs = code.allocate(x.dtype, (*x.dims[:2], width))
        own_bias, self.bias = (bias and bias.sliced(0, first, width) for first in (0, width))
        multiply(code, self.inputs, x, self._packed(weights), own_bias)
        self.resets_first = node.op == "GRU" and not node.attributes.get("linear_before_reset")
        parts = [(0, 2), (2, 1)] if self.resets_first else [(0, width // self.hidden)]
        self.parts = [(first * self.hidden, gates * self.hidden) for first, gates in parts]
        self.recurrences = [self._packed(recurrence.sliced(0, *part)) for part in self.parts]
        self.states = [code.allocate(x.dtype, self.dims) for _ in range(1 + (node.op == "LSTM"))]
        for state, initial in zip(self.states, states):
            code.copy(state, initial) if initial else code.fill(state, 0)

    def _packed(self, rows: View) -> Packed:
        return packed(self.code, rows.permuted((1, 0)).unsqueezed(0))

    def _recur(self, part: int, state: View) -> View:
        result = self.code.allocate(state.dtype, (self.dims[0], self.parts[part][1]))
        bias = self.bias and self.bias.sliced(0, *self.parts[part])
        multiply(self.code, result, state, self.recurrences[part], bias)
        return result

    def _gate(self, view: View, index: int) -> View:
        return view.sliced(view.rank - 1, index * self.hidden, self.hidden)

    def _activated(self, function: int, formula: str, *operands: Operand) -> Term:
        total = self.term(formula, *operands)
        if "clip" in self.node.attributes:
            limit = c_number(self.node.attributes["clip"], dtypes.FLOAT)
            total = self.term(f"OW_CLAMP({{0}}, -{limit}, {limit})", total)
        return self.term(self.functions[function], total)

    def step(self, time: Dim, keep: Callable[[int, Operand], None]) -> None:
        """`keep(index, value)` replaces a state."""
        given, state = partial(self._gate, self.inputs.at(0, time)), self.states[0]
        carried = partial(self._gate, self._recur(0, state))
        if self.node.op == "LSTM":
            self._remember(given, carried, keep)
        elif self.node.op == "RNN":
            keep(0, self._activated(0, "{0} + {1}", given(0), carried(0)))
        else:
            update, reset = (self._activated(0, "{0} + {1}", given(i), carried(i)) for i in (0, 1))
            if self.resets_first:
                reduced = stored(self.code, self.term("{0} * {1}", reset, state))
                new = self._activated(1, "{0} + {1}", given(2), self._recur(1, reduced))
            else:
                new = self._activated(1, "{0} + {1} * {2}", given(2), reset, carried(2))
            keep(0, self.term("(1 - {0}) * {1} + {0} * {2}", update, new, state))

    def _remember(
        self,
        given: Callable[[int], View],
        carried: Callable[[int], View],
        keep: Callable[[int, Operand], None],
    ) -> None:
        cell = self.states[1]

        def gate(index: int) -> Term:
            if self.peepholes is None:
                return self._activated(0, "{0} + {1}", given(index), carried(index))
            operands = (given(index), carried(index), self._gate(self.peepholes, index), cell)
            return self._activated(0, "{0} + {1} + {2} * {3}", *operands)

        entering = gate(0)
        staying = (
            self.term("1 - {0}", entering) if self.node.attributes.get("input_forget") else gate(2)
        )
        new = self._activated(1, "{0} + {1}", given(3), carried(3))
        keep(1, self.term("{0} * {1} + {2} * {3}", staying, cell, entering, new))
        keep(0, self.term("{0} * {1}", gate(1), self.term(self.functions[2], cell)))


def _lengths(code: Emitter, node: Node, steps: Dim) -> View | None:
    if (given := code.optional(node, 4)) is None:
        return None
    lengths = code.dense(given)
    code.serial(
        """
        for (int64_t i = 0; i < count; i++) {
            if (lengths[i] >= 0 && lengths[i] <= steps) continue;
            ow_fail(run, "%s: a sequence has length %d, but there are %lld steps.", place,
                    (int)lengths[i], (long long)steps);
        }
        """,
        lengths=lengths,
        count=lengths.size,
        steps=steps,
    )
    return lengths.unsqueezed(1)


def _run(code: Emitter, layer: _Direction, every: View, lengths: View | None, back: bool) -> None:
    steps = every.dims[0]
    done = code.sizes.variable("0")
    head = f"for (; {code.c(done)} < {code.c(steps)}; {code.c(done)}++)"
    with code.block(head, repeats=True):
        time = steps - 1 - done if back else done
        within = None
        if lengths:
            now = code.allocate(dtypes.INT64, ())
            code.program.add(f"*{code.c(now)} = {code.c(time)};")
            within = stored(code, Term(code, dtypes.BOOL, lengths.dims, "{0} < {1}", now, lengths))

        def keep(index: int, new: Operand) -> None:
            state = layer.states[index]
            write_into(
                code, state, layer.term("{0} ? {1} : {2}", within, new, state) if within else new
            )

        layer.step(time, keep)
        state = layer.states[0]
        write_into(
            code, every.at(0, time), layer.term("{0} ? {1} : 0", within, state) if within else state
        )


@emits(*_ACTIVATIONS)
def recurrent(node: Node, code: Emitter) -> list[Operand | None]:
    x = with_dense_rows(code, code.view(node.inputs[0]))
    way, (steps, batch, _) = node.attributes.get("direction", "forward"), x.dims
    directions, hidden = 1 + (way == "bidirectional"), code.view(node.inputs[2]).dims[2]
    functions, each = list(_activations(node)), len(_ACTIVATIONS[node.op])
    lengths = _lengths(code, node, steps)
    every = code.allocate(x.dtype, (steps, directions, batch, hidden), (0, 2, 1, 3))
    finals = [code.allocate(x.dtype, (directions, batch, hidden)) for _ in node.outputs[1:]]
    for index in range(directions):
        layer = _Direction(node, code, x, index, functions[index * each :])
        _run(code, layer, every.at(1, index), lengths, way == "reverse" or index == 1)
        for final, state in zip(finals, layer.states):
            # As in onnxruntime, a sequence without steps ends in zeros.
            ended = layer.term("{0} ? {1} : 0", lengths, state) if lengths else state
            write_into(code, final.at(0, index), ended)
    return [every, *finals]

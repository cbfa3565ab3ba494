"""Kernel selection: the pass that takes a lowered model to the plan of its library."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from onnxwright._dims import Condition, as_symbol, from_inputs
from onnxwright._errors import ModelError
from onnxwright._ir import Fact, Model, Value, dtypes
from onnxwright._lowering import not_expressible
from onnxwright._native import operators  # noqa: F401  Importing registers them.
from onnxwright._native.codegen.code import MOST_AXES
from onnxwright._native.codegen.deferred import stored
from onnxwright._native.codegen.emitter import Blocked, Emitter
from onnxwright._native.codegen.plan import Plan, Statement
from onnxwright._native.codegen.sizes import Unsupported
from onnxwright._native.codegen.terms import Term
from onnxwright._native.codegen.views import View, with_capacity
from onnxwright._native.cpu import Cpu
from onnxwright._native.refusals import VERDICT, not_compilable
from onnxwright._ops import Inference


def select_kernels(
    model: Model, cpu: Cpu, conditions: Sequence[Condition] = (), caches: Collection[str] = ()
) -> Plan:
    """`model` is used up. `conditions` are those that it had before it was simplified.

    `caches` are the inputs that a stream may own.
    """
    inference = Inference(model, trust_declared=False).run()
    code = Emitter(inference, cpu)
    inputs = {value: inference.declared_inputs[value] for value in model.required_inputs}
    _enter(code, inputs, caches)
    _check_inputs(code, inference, conditions)
    try:
        views = code.emit_graph(model.graph)
    except Blocked:
        views = []
    except Unsupported as reason:
        raise ModelError(f"{VERDICT} An output cannot be returned. {reason}") from None
    if code.refusals:
        raise not_compilable(not_expressible(*each) for each in code.refusals.items())
    _leave(code, model.graph.outputs, views)
    return code.plan()


def _require_plain(value: Value, dtype: int, rank: int | None) -> None:
    if dtype not in dtypes.NATIVE or rank is None or rank > MOST_AXES:
        raise ModelError(
            f"{VERDICT} '{value.name}' is {value.fact}, but a library takes and returns only"
            f" tensors of numbers or booleans with a known rank up to {MOST_AXES}."
        )


def _enter(code: Emitter, inputs: dict[Value, Fact], caches: Collection[str]) -> None:
    for index, (value, fact) in enumerate(inputs.items()):
        _require_plain(value, fact.dtype, fact.rank)
        for axis, dim in enumerate(fact.shape or ()):
            given = f"run->inputs[{index}].shape[{axis}]"
            if (named := as_symbol(dim)) and not code.sizes.knows(dim):
                code.sizes.bind(named, given)
            elif named:
                code.place = f"Axis {axis} of input '{value.name}', called '{named.label}'"
                # The user tied these axes, and the model was simplified on that promise.
                message = (
                    "its size is {} here, but {} on an earlier axis of that name."
                    " If they may differ, compile without giving them one name."
                )
                code.require_same(code.sizes.variable(given), dim, message)
        view = View.dense(fact.dtype, f"run->inputs[{index}].data", fact.shape or ())
        if value.name in caches:
            capacity = code.sizes.variable(f"run->inputs[{index}].capacity")
            view = with_capacity(view, capacity)
            code.caches[value] = index
        if fact.dtype == dtypes.FLOAT16:
            bits = replace(view, dtype=dtypes.UINT16)
            view = stored(code, Term(code, fact.dtype, view.dims, "ow_from_half({0})", bits))
        elif fact.dtype == dtypes.BOOL:  # A client's byte may hold any number.
            view = stored(code, Term(code, fact.dtype, view.dims, "{0} != 0", view))
        code.define(value, view)


def _check_inputs(code: Emitter, inference: Inference, earlier: Sequence[Condition]) -> None:
    """What input sizes alone decide is checked before any work, and then simplifies all sizes."""
    places = {condition: f"{n.op} '{n.label}'" for condition, n in inference.root.conditions}
    for condition in dict.fromkeys((*places, *earlier)):
        if all(from_inputs(side) and code.sizes.knows(side) for side in condition[:2]):
            code.place = places.get(condition, "The model")
            code.guard(condition)
            code.scope.knowledge.learn(condition)


def _leave(code: Emitter, outputs: Sequence[Value], views: list[View]) -> None:
    for index, (value, view) in enumerate(zip(outputs, views)):
        _require_plain(value, view.dtype, view.rank)
        if view.dtype == dtypes.FLOAT16:
            bits = Term(code, dtypes.UINT16, view.dims, "ow_to_half({0})", view)
            view = stored(code, bits)
        where = ", ".join([code.c(view), code.c(view.dims), code.c(view.strides)])
        code.program.add(Statement(f"ow_output(run, {index}, {where});", keeps_buffers=True))

"""Reductions over any axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnxwright._ir import Node, dtypes
from onnxwright._native.codegen.c_types import c_limits, c_type
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.strides import times, volume
from onnxwright._native.codegen.views import View
from onnxwright._native.operators.movement import checked_axes, without_axes
from onnxwright._ops.parameters import keeps_axes

_ADD = "({a}) + ({b})"

# What is taken of an element `v`, how two are combined, and what becomes of the total `t`.
_REDUCTIONS = {
    "L1": ("v < 0 ? -v : v", _ADD, "t"),
    "L2": ("v * v", _ADD, "sqrt(t)"),
    "LogSum": ("v", _ADD, "log(t)"),
    "Max": ("v", "({a} > {b}) | ({a} != {a}) ? {a} : {b}", "t"),
    "Mean": ("v", _ADD, "length ? t / ({total})length : 0"),
    "Min": ("v", "({a} < {b}) | ({a} != {a}) ? {a} : {b}", "t"),
    "Prod": ("v", "({a}) * ({b})", "t"),
    "Sum": ("v", _ADD, "t"),
    "SumSquare": ("v * v", _ADD, "t"),
}

_ALONG_ROWS = """
for (int64_t row = begin; row < end; row++) {{
    const {element} *line = x + row * length;
    {total} totals[16], t = {initial};
    int64_t i = 0;
    if (length >= 32) {{
        for (int j = 0; j < 16; j++) totals[j] = t;
        for (; i + 16 <= length; i += 16) {{
            _Pragma("GCC unroll 1") for (int j = 0; j < 16; j++) {{
                const {total} v = line[i + j], u = {taken}, s = totals[j];
                totals[j] = {s_and_u};
            }}
        }}
        for (int j = 0; j < 16; j++) {{
            const {total} u = totals[j], s = t;
            t = {s_and_u};
        }}
    }}
    for (; i < length; i++) {{
        const {total} v = line[i], u = {taken}, s = t;
        t = {s_and_u};
    }}
    y[row] = {result};
}}
"""

_ACROSS_ROWS = """
const int64_t strips = ow_ceil_divide(inner, 512);
for (int64_t item = begin; item < end; item++) {{
    const int64_t outer = item / strips, first = item % strips * 512;
    const int64_t width = strips == 1 ? inner : ow_min(512, inner - first);
    {total} totals[512];
    for (int64_t j = 0; j < width; j++) totals[j] = {initial};
    for (int64_t i = 0; i < length; i++) {{
        const {element} *line = x + (outer * length + i) * inner + first;
        OW_INDEPENDENT for (int64_t j = 0; j < width; j++) {{
            const {total} v = line[j], u = {taken}, s = totals[j];
            totals[j] = {s_and_u};
        }}
    }}
    for (int64_t j = 0; j < width; j++) {{
        const {total} t = totals[j];
        y[outer * inner + first + j] = {result};
    }}
}}
"""


def _words(kind: str, dtype: int) -> dict[str, str]:
    """Floats are summed in double precision, so that the length costs no digits."""
    taken, combined, result = _REDUCTIONS[kind]
    is_float, (lowest, highest) = dtype in dtypes.FLOATS, c_limits(dtype)
    total = c_type(dtype)
    if combined == _ADD:
        total = "double" if is_float else "uint64_t" if dtype == dtypes.UINT64 else "int64_t"
    result = result.format(total=total)
    return {
        "element": c_type(dtype),
        "total": total,
        "initial": {"Max": lowest, "Min": highest, "Prod": "1"}.get(kind, "0"),
        "taken": taken,
        "s_and_u": combined.format(a="s", b="u"),
        "result": f"ow_to_int64({result})" if kind in ("L2", "LogSum") and not is_float else result,
    }


def reduced(code: Emitter, kind: str, x: View, axes: Sequence[int]) -> View:
    """The reduced axes stay, with size 1."""
    order = [axis for axis in x.order if x.dims[axis] != 1]
    places = [place for place, axis in enumerate(order) if axis in axes] or [len(order)]
    inner = [axis for axis in order[places[-1] :] if axis not in axes]
    outer = [axis for axis in range(x.rank) if x.dims[axis] == 1 and axis not in axes]
    outer += [axis for axis in order[: places[-1]] if axis not in axes]
    order = [*outer, *sorted(axes, key=x.order.index), *inner]
    x = code.dense(x, order)
    y = code.allocate(x.dtype, [1 if a in axes else dim for a, dim in enumerate(x.dims)], order)
    rows, length, width = (x.permuted(part).size for part in (outer, axes, inner))
    body = (_ACROSS_ROWS if inner else _ALONG_ROWS).format(**_words(kind, x.dtype))
    task = code.task(body, x=x, y=y, length=length, inner=width)
    code.parallel(task, times(rows, (width + 511) // 512), x.size // 2)
    return y


def _over_open_axes(code: Emitter, node: Node, x: View, kind: str) -> View:
    """Each axis becomes two, a kept and a reduced one, of which one has size 1."""
    # Without `keepdims`, an axis that is named twice would change the rank.
    given = checked_axes(code, node.input(1), x.rank, repeats=keeps_axes(node))
    axes = list(map(code.c, given))
    tests = [f"({' || '.join(f'{each} == {axis}' for each in axes)})" for axis in range(x.rank)]
    sizes = list(zip(tests, map(code.c, x.dims)))
    kept = [code.sizes.variable(f"{test} ? 1 : {size}") for test, size in sizes]
    gone = [code.sizes.variable(f"{test} ? {size} : 1") for test, size in sizes]
    doubled = replace(x, dims=(*kept, *gone), strides=x.strides * 2)
    rows = code.reshaped(code.dense(doubled), (volume(kept), volume(gone)))
    if not keeps_axes(node):
        kept = without_axes(code, x.dims, axes)
    return code.reshaped(reduced(code, kind, rows, [1]), kept)


@emits(*(f"Reduce{kind}" for kind in _REDUCTIONS))
def reduce(node: Node, code: Emitter) -> View:
    x, kind = code.view(node.inputs[0]), node.op.removeprefix("Reduce")
    given = code.integers(node.input(1))
    if not all(isinstance(axis, int) for axis in given):
        return _over_open_axes(code, node, x, kind)
    axes = sorted({axis % x.rank for axis in given if isinstance(axis, int)})
    if not axes and not node.attributes.get("noop_with_empty_axes"):
        axes = list(range(x.rank))
    result = reduced(code, kind, x, axes)
    return (
        result if keeps_axes(node) else result.permuted([a for a in range(x.rank) if a not in axes])
    )


@emits("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, code: Emitter) -> View:
    x = code.view(node.inputs[0])
    return reduced(code, "Max" if node.op == "GlobalMaxPool" else "Mean", x, range(2, x.rank))

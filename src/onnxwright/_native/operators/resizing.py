"""Resize, in its input's memory order, from a table of pixels and weights for each axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnxwright._dims import Dim
from onnxwright._ir import Node, dtypes
from onnxwright._native.codegen.c_types import c_number, c_type
from onnxwright._native.codegen.code import Argument, Raw, Task
from onnxwright._native.codegen.deferred import KernelResult, Operand, stored
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.sizes import Unsupported
from onnxwright._native.codegen.strides import estimate, times
from onnxwright._native.codegen.views import View

_WIDTHS = {"nearest": 1, "linear": 2, "cubic": 4}

_NEAREST = """
const {element} *previous = 0;
for (int64_t row = begin; row < end; row++) {{
    const {element} *source = x;
    int64_t rest = row;
    {outer_axes}
    {element} *to = y + row * count * inner;
    if (source == previous && !finish.task) {{
        __builtin_memcpy(to, to - count * inner, count * inner * sizeof *to);
        continue;
    }}
    previous = source;
    for (int64_t i = 0; i < count; i++) {{
        const {element} *from = source + offsets[i];
        OW_INDEPENDENT for (int64_t j = 0; j < inner; j++) to[i * inner + j] = from[j];
    }}
    ow_finish_range(finish, row * count * inner, (row + 1) * count * inner, to);
}}
"""

# Items are output pixels of one axis. They are finished in groups that stay in the cache.
_WEIGHTED = """
if (begin == end) return;
const int64_t group = ow_max(2048 / ow_max(inner, 1), whole);
for (int64_t item = begin; item < end;) {{
    const int64_t outer = item / count, first = item % count;
    const int64_t stop = ow_min(count, first + ow_min(end - item, group));
    const {element} *source = x + outer * size * inner;
    for (int64_t i = first; i < stop; i++) {{
        {element} *to = y + (outer * count + i) * inner;
        const int64_t *at = offsets + i * taps;
        const float *w = weights + i * taps;
        if (is_idle) {{
            for (int64_t j = 0; j < inner; j++) to[j] = source[i * inner + j];
        }} else if (!is_smoothing) {{
            const {element} {pixels};
            OW_INDEPENDENT for (int64_t j = 0; j < inner; j++) to[j] = {total};
        }} else if (inner == 1) {{
            {element} total = 0;
            for (int64_t t = 0; t < taps; t++) total += w[t] * source[at[t]];
            *to = total;
        }} else {{
            for (int64_t j = 0; j < inner; j++) to[j] = 0;
            for (int64_t t = 0; t < taps; t++) {{
                const {element} *pixel = source + at[t], weight = w[t];
                OW_INDEPENDENT for (int64_t j = 0; j < inner; j++) to[j] += weight * pixel[j];
            }}
        }}
    }}
    ow_finish_range(finish, item * inner, (item + stop - first) * inner, y + item * inner);
    item += stop - first;
}}
"""


class _Axis(NamedTuple):
    size: Dim
    new_size: Dim
    scale: str
    """A C expression."""


def _given(node: Node, code: Emitter, index: int) -> View | None:
    view = code.optional(node, index)
    return None if view is None or view.size == 0 else view


def _by_scales(code: Emitter, old: Sequence[Dim], scales: View) -> list[_Axis]:
    code.require_same(scales.size, len(old), "it has {} scales for {} axes.")
    scales, found = code.reshaped(scales, [len(old)]), []
    for position, size in enumerate(old):
        entry = scales.at(0, position)
        if entry.is_constant and entry.array() == 1:
            found.append(_Axis(size, size, "1"))
        elif entry.is_constant:
            found.append(_scaled(code, size, c_number(entry.array().item(), dtypes.FLOAT)))
        else:
            scale = f"{code.c(entry)}[0]"
            code.require(f"{scale} > 0", "a scale is not above 0.")
            found.append(_scaled(code, size, scale))
    return found


def _scaled(code: Emitter, size: Dim, scale: str, rounding: str = "") -> _Axis:
    count = f"{rounding}({scale} * (float){code.c(size)})"
    code.require(f"{count} < 0x1p56f", "its result would have too many elements.")
    return _Axis(size, code.sizes.variable(f"(int64_t){count}"), scale)


def _by_sizes(node: Node, code: Emitter, old: Sequence[Dim]) -> list[_Axis]:
    new = [code.resolve(code.size(entry)) for entry in code.integers(node.inputs[3])]
    if len(new) != len(old):
        raise Unsupported(f"It has {len(new)} sizes for {len(old)} axes.")
    scales = [
        "1" if count == size else f"((float){code.c(count)} / (float)ow_max({code.c(size)}, 1))"
        for size, count in zip(old, new)
    ]
    policy = node.attributes.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return list(map(_Axis, old, new, scales))
    scale = scales[0]
    for other in scales[1:]:
        scale = f"{'fminf' if policy == 'not_larger' else 'fmaxf'}({scale}, {other})"
    return [_scaled(code, size, scale, "roundf") for size in old]


def _axes(node: Node, code: Emitter, x: View) -> list[_Axis]:
    named = [axis % x.rank for axis in node.attributes.get("axes") or range(x.rank)]
    old = [x.dims[axis] for axis in named]
    scales, sizes = _given(node, code, 2), _given(node, code, 3)
    if scales and not sizes:
        given = _by_scales(code, old, scales)
    elif sizes and not scales:
        given = _by_sizes(node, code, old)
    else:
        raise Unsupported("Only the run decides whether it has scales or sizes.")
    axes = [_Axis(size, size, "1") for size in x.dims]
    for axis, each in zip(named, given):
        inferred = node.output.shape[axis] if node.output.shape else each.new_size
        if code.sizes.knows(inferred):
            code.require_same(each.new_size, inferred)
            each = each._replace(new_size=code.resolve(inferred))
        if each.scale != "1":
            test = f"{code.c(each.size)} > 0 || {code.c(each.new_size)} == 0"
            code.require(test, "an empty axis cannot grow to size {}.", each.new_size)
        axes[axis] = each
    return axes


class _Resizer:
    def __init__(self, node: Node, code: Emitter, axes: list[_Axis]) -> None:
        self.node, self.code, self.axes = node, code, axes
        self.width = _WIDTHS[node.attributes.get("mode", "nearest")]
        self.is_smoothing = self.width > 1 and bool(node.attributes.get("antialias"))
        # onnxruntime copies its input if no size changes, and smooths no axis that keeps its size.
        self.is_copy = " && ".join(f"{code.c(a.size)} == {code.c(a.new_size)}" for a in axes)

    def table(self, axis: int, stride: Dim) -> dict[str, Argument]:
        code, attributes, each = self.code, self.node.attributes, self.axes[axis]
        taps: Dim = self.width
        if self.is_smoothing:
            reach = f"ceilf({self.width // 2} / fminf({each.scale}, 1))"
            taps = code.sizes.variable(f"{code.c(each.new_size)} ? 2 * (int64_t){reach} : 0")
        shape = (each.new_size, taps)
        tables: dict[str, Argument] = {"offsets": code.allocate(dtypes.INT64, shape)}
        if self.width > 1:
            tables |= {"taps": taps, "is_smoothing": self.is_smoothing}
            tables["weights"] = code.allocate(dtypes.FLOAT, shape)
        coordinates = attributes.get("coordinate_transformation_mode", "half_pixel")
        rounding = attributes.get("nearest_mode") if self.width == 1 else None
        code.kernel(
            "resize",
            "resize_table",
            **tables,
            size=each.size,
            count=each.new_size,
            stride=stride,
            width=self.width,
            coordinates=Raw("int", f"OW_{coordinates.upper()}"),
            rounding=Raw("int", f"OW_{(rounding or 'round_prefer_floor').upper()}"),
            exclude_outside=attributes.get("exclude_outside", 0),
            is_idle=Raw("int", self.is_copy),
            scale=Raw("float", each.scale),
            cubic_coefficient=float(attributes.get("cubic_coeff_a", -0.75)),
        )
        return tables

    def nearest(self, x: View, changed: list[int]) -> KernelResult:
        code, order = self.code, x.order
        *outer, last = order[: order.index(changed[-1]) + 1]
        inner = x.permuted(order[len(outer) + 1 :])
        x = x if inner.is_dense() else code.dense(x, order)

        def write(y: View, finish: Task | None) -> None:
            arguments = self.table(last, x.strides[last])
            lines = []
            for place, axis in reversed(list(enumerate(outer))):
                arguments[f"n{place}"], index = y.dims[axis], f"rest % n{place}"
                if axis in changed:
                    arguments[f"at{place}"] = self.table(axis, x.strides[axis])["offsets"]
                    lines.append(f"source += at{place}[{index}], rest /= n{place};")
                else:
                    arguments[f"step{place}"] = x.strides[axis]
                    lines.append(f"source += {index} * step{place}, rest /= n{place};")
            body = _NEAREST.format(element=c_type(x.dtype), outer_axes="\n    ".join(lines))
            arguments |= {"count": y.dims[last], "inner": inner.size, "finish": _hook(code, finish)}
            task = code.task(body, x=x, y=y, **arguments)
            code.parallel(task, y.permuted(outer).size, y.size // 2)

        return KernelResult(x.dtype, [each.new_size for each in self.axes], order, write)

    def weighted(self, x: View, axis: int, order: tuple[int, ...]) -> KernelResult:
        """Along one axis."""
        code, each, place = self.code, self.axes[axis], order.index(axis)
        x, element = code.dense(x, order), c_type(x.dtype)
        outer, inner = (x.permuted(part).size for part in (order[:place], order[place + 1 :]))
        pixels = ", ".join(f"*p{t} = source + at[{t}], w{t} = w[{t}]" for t in range(self.width))
        total = " + ".join(f"w{t} * p{t}[j]" for t in range(self.width))
        body = _WEIGHTED.format(element=element, pixels=pixels, total=total)
        is_same_size = f"{code.c(each.size)} == {code.c(each.new_size)}"
        is_unscaled = "1" if self.is_smoothing else f"{each.scale} == 1 || ({self.is_copy})"
        whole = each.new_size if axis == order[-1] else 1

        def write(y: View, finish: Task | None) -> None:
            task = code.task(
                body,
                x=x,
                y=y,
                **self.table(axis, inner),
                size=each.size,
                count=each.new_size,
                inner=inner,
                whole=whole,
                is_idle=Raw("int", f"{is_same_size} && ({is_unscaled})"),
                finish=_hook(code, finish),
            )
            code.parallel(task, times(outer, each.new_size), y.size, whole)

        dims = (*x.dims[:axis], each.new_size, *x.dims[axis + 1 :])
        return KernelResult(x.dtype, dims, order, write)


def _hook(code: Emitter, finish: Task | None) -> Raw:
    return Raw("ow_finish", code.c(finish) if finish else "{0}")


@emits("Resize")
def resize(node: Node, code: Emitter) -> Operand:
    x = code.view(node.inputs[0])
    axes = _axes(node, code, x)
    changed = [axis for axis in x.order if axes[axis].scale != "1"]
    if not changed:
        return x
    code.require_countable([each.new_size for each in axes])
    resizer = _Resizer(node, code, axes)
    if resizer.width == 1:
        return resizer.nearest(x, changed)
    # Passes over inner axes have short loops, so they come when the tensor is smallest.
    shrinking = [a for a in changed if estimate(axes[a].new_size) < estimate(axes[a].size)]
    result: Operand = x
    for axis in (*shrinking, *(a for a in reversed(changed) if a not in shrinking)):
        result = resizer.weighted(stored(code, result), axis, x.order)
    return result

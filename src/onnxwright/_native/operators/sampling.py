"""GridSample. Each point's pixels and weights are worked out once, for all the channels."""

from __future__ import annotations

from onnxwright._ir import Node
from onnxwright._native.codegen.c_types import c_type
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.strides import times
from onnxwright._native.codegen.views import View, channels_last
from onnxwright._native.operators.windows import with_channels_innermost

# What brings a `place` beyond `low` or `high` back. The pixels go from 0 to `last`.
_PADDINGS = {
    "border": "place = place < 0 ? 0 : place > last ? last : place;",
    "reflection": """
        if (place < low || place > high) {
            const double folded = fmod(fabs(place - low), 2 * (high - low));
            place = high > low ? high - fabs(folded - (high - low)) : 0;
        }
        place = place < 0 ? 0 : place > last ? last : place;
    """,
    "zeros": "",
}

_POINTS = """
for (int64_t point = begin; point < end; point++) {{
    const {element} *pixels[1 << {rank}] = {{x + point / points * strides[0]}};
    {element} weights[1 << {rank}] = {{1}};
    int count = 1;
    for (int axis = 0; axis < {rank}; axis++) {{
        const {element} unit = grid[(point + 1) * {rank} - 1 - axis] + 1, last = sizes[axis] - 1;
        const {element} low = is_aligned ? 0 : -0.5f, high = last - low;
        {element} place = is_aligned ? unit / 2 * last : (unit * (last + 1) - 1) / 2;
        if (is_nearest) place = rint(place);
        {padding}
        if (!(place > -1 && place < last + 1)) count = 0, place = 0;
        const int64_t first = (int64_t)floor(place), step = strides[axis + 2];
        const {element} part = place - first;
        const int has_first = first >= 0 && first < sizes[axis];
        const int has_second = !is_nearest && first + 1 < sizes[axis];
        for (int k = 0; k < count && has_second; k++) {{
            const int to = has_first * count + k;
            pixels[to] = pixels[k] + (first + 1) * step, weights[to] = weights[k] * part;
        }}
        for (int k = 0; k < count && has_first; k++) {{
            pixels[k] += first * step, weights[k] *= 1 - part;
        }}
        count *= has_first + has_second;
    }}
    {element} *to = y + point * channels;
    if (count == 1 << {rank}) {{
        OW_INDEPENDENT for (int64_t c = 0; c < channels; c++) to[c] = {total};
        continue;
    }}
    for (int64_t c = 0; c < channels; c++) to[c] = 0;
    for (int k = 0; k < count; k++) {{
        OW_INDEPENDENT for (int64_t c = 0; c < channels; c++) to[c] += weights[k] * pixels[k][c];
    }}
}}
"""


@emits("GridSample")
def grid_sample(node: Node, code: Emitter) -> View:
    x = with_channels_innermost(code, code.operand(node.inputs[0]))
    grid, get, rank = code.dense(code.view(node.inputs[1])), node.attributes.get, x.rank - 2
    code.require_same(grid.dims[0], x.dims[0], "its grid has batch size {}, but its input has {}.")
    code.require_same(grid.dims[-1], rank, "its points have {} coordinates instead of {}.")
    y = code.allocate(x.dtype, (*x.dims[:2], *grid.dims[1:-1]), channels_last(x.rank))
    points = grid.permuted(range(1, rank + 1)).size
    body = _POINTS.format(
        element=c_type(x.dtype),
        rank=rank,
        padding=_PADDINGS[get("padding_mode", "zeros")].strip(),
        total=" + ".join(f"weights[{k}] * pixels[{k}][c]" for k in range(2**rank)),
    )
    task = code.task(
        body,
        x=x,
        y=y,
        grid=grid,
        points=points,
        channels=x.dims[1],
        sizes=x.dims[2:],
        strides=x.strides,
        is_aligned=bool(get("align_corners")),
        is_nearest=get("mode") == "nearest",
    )
    count = times(x.dims[0], points)
    code.parallel(task, count, times(count, x.dims[1] + 40))
    return y

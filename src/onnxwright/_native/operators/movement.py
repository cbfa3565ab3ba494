"""Operators that only rearrange elements. Most yield another view of the same memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxwright._dims import Dim, at_least, differ, from_inputs
from onnxwright._ir import Fact, Node, Shape, Value, dtypes
from onnxwright._native.codegen.c_types import held_as
from onnxwright._native.codegen.code import Code
from onnxwright._native.codegen.deferred import Deferred, Operand, Reshaped, stored
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.sizes import Impossible, Unsupported
from onnxwright._native.codegen.strides import estimate, plus, times, volume
from onnxwright._native.codegen.terms import order_of, write_into
from onnxwright._native.codegen.views import View, with_capacity
from onnxwright._native.operators.arithmetic import broadcast_shape
from onnxwright._ops import Trait, has_trait
from onnxwright._ops.families.reshaping import permutation
from onnxwright._ops.families.slicing import cut


def checked_axes(
    code: Emitter, value: Value | None, rank: int, *, repeats: bool = False
) -> list[Dim]:
    """Axes from 0 to below `rank`, which may be known only at run time."""
    axes: list[Dim] = []
    for axis in code.integers(value):
        if not rank or (isinstance(axis, int) and not -rank <= axis < rank):
            raise Impossible(f"It names an axis that a tensor of rank {rank} lacks.")
        if isinstance(axis, int):
            axes.append(axis % rank)
            continue
        at = code.c(axis)
        code.require(f"{at} >= -{rank} && {at} < {rank}", "there is no axis {}.", axis)
        axes.append(code.sizes.variable(f"({at} + {rank}) % {rank}"))
    for index, axis in enumerate([] if repeats else axes):
        for other in axes[:index]:
            if not differ(axis, other):
                code.require(f"{code.c(axis)} != {code.c(other)}", "it names axis {} twice.", axis)
    return axes


def for_each_axis(
    code: Emitter, axes: Sequence[Dim], entries: Sequence[Dim], defaults: Sequence[Dim]
) -> list[Dim]:
    """The entry that is given for each axis, or its default."""
    spread = list(defaults)
    for axis, entry in zip(axes, entries):
        if isinstance(axis, int):
            spread[axis] = entry
            continue
        for index, so_far in enumerate(spread):
            choice = f"{code.c(axis)} == {index} ? {code.c(entry)} : {code.c(so_far)}"
            spread[index] = code.sizes.variable(choice, signed=True)
    return spread


@emits("Identity")
def identity(node: Node, code: Emitter) -> View:
    return code.view(node.inputs[0])


@emits("Shape", "Size")
def measure(node: Node, code: Emitter) -> View:
    """For expressions that are too long for inference to follow."""
    dims = code.view(node.inputs[0]).dims
    if node.op == "Size":
        return code.write_items(Fact(dtypes.INT64, (), (volume(dims),)))
    dims = dims[node.attributes.get("start", 0) : node.attributes.get("end")]
    return code.write_items(Fact(dtypes.INT64, (len(dims),), dims))


@emits("Transpose")
def transpose(node: Node, code: Emitter) -> View:
    return code.view(node.inputs[0]).permuted(permutation(node) or ())


def _in_shape(code: Emitter, source: Operand, dims: Shape) -> Operand:
    code.require_same(volume(source.dims), volume(dims), "{} elements cannot become {}.")
    if isinstance(source, Reshaped) and source.view is None:
        source = source.source
    if tuple(map(code.resolve, source.dims)) == dims:
        return source
    return Reshaped(source, dims)


@emits("Flatten")
def flatten(node: Node, code: Emitter) -> Operand:
    x, axis = code.operand(node.inputs[0]), node.attributes.get("axis", 1)
    return _in_shape(code, x, (volume(x.dims[:axis]), volume(x.dims[axis:])))


@emits("Reshape")
def reshape(node: Node, code: Emitter) -> Operand:
    x = code.operand(node.inputs[0])
    entries = list(code.integers(node.inputs[1]))
    for axis, entry in enumerate(entries):
        if node.attributes.get("allowzero") or at_least(entry, 1) or entry == -1:
            continue
        if axis >= len(x.dims):
            code.require(f"{code.c(entry)} != 0", "it copies the size of an axis that is missing.")
        elif entry == 0:
            entries[axis] = x.dims[axis]
        elif not (code.knows_shape(node.output) and at_least(entry, 0)):
            choice = f"{code.c(entry)} ? {code.c(entry)} : {code.c(x.dims[axis])}"
            entries[axis] = code.sizes.variable(choice, signed=True)
    if not code.knows_shape(node.output):
        return _in_shape(code, x, _target_at_run_time(code, volume(x.dims), entries))
    dims = code.shape(node.output)
    for entry, dim in zip(entries, dims):
        code.require_size(dim)
        # Inference derives such a size from the number of elements, without looking at it.
        if entry != -1 and not at_least(entry, 0):
            test = f"{code.c(entry)} == {code.c(dim)} || {code.c(entry)} == -1"
            code.require(test, "it asks for size {}, but the elements give {}.", entry, dim)
    if not all(map(from_inputs, dims)):
        code.require_countable(dims)
    return _in_shape(code, x, dims)


def _target_at_run_time(code: Emitter, total: Dim, entries: Sequence[Dim]) -> Shape:
    texts = list(map(code.c, entries))
    # In floating point, where a product cannot wrap around to the right number.
    stated = " * ".join(["1.0", *(f"({text} == -1 ? 1 : {text})" for text in texts)])
    open_axes = " + ".join(["0", *(f"({text} == -1)" for text in texts)])
    test = f"fabs({stated}) < 0x1p62 && {open_axes} <= ({stated} != 0)"
    code.require(test, "its {} elements do not fit the shape that is asked for.", total)
    rest = f"ow_floor_divide({code.c(total)}, (int64_t)({stated}))"
    dims = tuple(
        entry
        if at_least(entry, 0)
        else code.size(code.sizes.variable(f"{text} == -1 ? {rest} : {text}", signed=True))
        for entry, text in zip(entries, texts)
    )
    code.require_countable(dims)
    return dims


@emits("Squeeze", "Unsqueeze")
def squeeze(node: Node, code: Emitter) -> View:
    x, rank = code.view(node.inputs[0]), node.output.rank
    if rank is None:
        raise Unsupported("The rank of its result is known only at run time.")
    if code.knows_shape(node.output):
        return stored(code, _in_shape(code, x, code.shape(node.output)))
    axes = list(map(code.c, checked_axes(code, node.input(1), max(rank, x.rank))))
    sizes = f"({code.c(x.dims)})"
    if node.op == "Squeeze":
        for each in axes:
            code.require(f"{sizes}[{each}] == 1", "an axis to drop does not have size 1.")
        return code.reshaped(x, without_axes(code, x.dims, axes))
    dims = []
    for axis in range(rank):
        is_new = " || ".join(f"{each} == {axis}" for each in axes)
        index = " - ".join([str(axis), *(f"({each} < {axis})" for each in axes)])
        dims.append(code.sizes.variable(f"{is_new} ? 1 : {sizes}[{index}]"))
    return code.reshaped(x, dims)


def without_axes(code: Emitter, dims: Shape, axes: Sequence[str]) -> list[Dim]:
    """`axes` are C expressions for checked axes."""
    # Where each would lie among the axes that stay.
    places = [" - ".join([axis, *(f"({other} < {axis})" for other in axes)]) for axis in axes]
    return [
        code.sizes.variable(f"({code.c(dims)})[{' + '.join([str(axis), *skipped])}]")
        for axis in range(len(dims) - len(axes))
        for skipped in [[f"({place} <= {axis})" for place in places]]
    ]


@emits("Expand")
def expand(node: Node, code: Emitter) -> View:
    x = code.view(node.inputs[0])
    wanted = [code.size(entry) for entry in code.integers(node.inputs[1])]
    is_known = code.knows_shape(node.output)
    dims = code.shape(node.output) if is_known else broadcast_shape(x.dims, wanted)
    code.require_broadcast(tuple(wanted), dims)
    code.require_countable(dims)
    return code.stretched(x, dims)


@emits("Tile")
def tile(node: Node, code: Emitter) -> View:
    x = code.view(node.inputs[0])
    repeats = [code.size(entry) for entry in code.integers(node.inputs[1])]
    code.require_countable([*repeats, *x.dims])
    result = target = code.allocate(x.dtype, list(map(times, repeats, x.dims)), x.order)
    source, pairs = x, [axis for axis in range(x.rank) if repeats[axis] != 1]
    for axis in reversed(pairs):
        target, source = target.split(axis, repeats[axis], x.dims[axis]), source.unsqueezed(axis)
    code.copy(target, source.stretched(target.dims))
    return result


@emits("Slice")
def slice_(node: Node, code: Emitter) -> View:
    x = code.view(node.inputs[0])
    starts, ends = code.integers(node.inputs[1]), code.integers(node.inputs[2])
    axes = checked_axes(code, node.input(3), x.rank) or range(len(starts))
    steps = code.integers(node.input(4)) or [1] * len(starts)
    whole: list[Sequence[Dim]] = [[0] * x.rank, x.dims, [1] * x.rank]
    spread = [for_each_axis(code, axes, *pair) for pair in zip((starts, ends, steps), whole)]
    is_known = code.knows_shape(node.output)
    for axis, (size, start, end, step) in enumerate(zip(x.dims, *spread)):
        if (start, end, step) == (0, size, 1):
            continue
        first, length = None, None
        if is_known and isinstance(step, int):
            first, length = cut(size, start, end, step).first, code.shape(node.output)[axis]
        if first is None or length is None or not code.sizes.knows(first):
            first, length = _cut_at_run_time(code, size, start, end, step)
        x = x.sliced(axis, first, length, 1 if length == 1 else step)
    return x


def _cut_at_run_time(code: Emitter, size: Dim, start: Dim, end: Dim, step: Dim) -> tuple[Dim, Dim]:
    whole, by = code.c(size), code.c(step)
    code.require(f"{by} != 0", "a step is 0.")
    begin, stop = (f"({at} < 0 ? {at} + {whole} : {at})" for at in map(code.c, (start, end)))
    highest = f"{whole} - ({by} < 0)"
    first = code.sizes.variable(f"ow_min(ow_max({begin}, 0), {highest})", signed=True)
    # Going backward, onnxruntime reads the largest integers as the front.
    stop = f"({by} < 0 && {code.c(end)} >= INT32_MAX ? -1 : {stop})"
    span = f"ow_min(ow_max({stop}, -({by} < 0)), {highest}) - {code.c(first)}"
    return first, code.sizes.variable(f"ow_max(-ow_floor_divide(-({span}), {by}), 0)")


@emits("Split")
def split(node: Node, code: Emitter) -> list[Operand | None]:
    x = code.view(node.inputs[0])
    axis = node.attributes.get("axis", 0) % x.rank
    lengths = code.integers(node.input(1)) or [code.shape(value)[axis] for value in node.outputs]
    parts: list[Operand | None] = []
    first: Dim = 0
    for length in map(code.size, lengths):
        parts.append(x.sliced(axis, first, length))
        first = code.sizes.shortened(plus(first, length))
    code.require_same(first, x.dims[axis], "its parts add up to {}, but the axis has size {}.")
    return parts


class Joined(Deferred):
    """Parts along an axis. Their other sizes have been checked."""

    def __init__(self, parts: Sequence[Operand], axis: int, dims: Sequence[Dim]) -> None:
        super().__init__(parts[0].dtype, dims)
        self.parts, self.axis = parts, axis

    def compute(self, code: Code) -> View:
        result = code.allocate(self.dtype, self.dims, order_of(self.parts, self.dims))
        first: Dim = 0
        for part in self.parts:
            write_into(code, result.sliced(self.axis, first, part.dims[self.axis]), part)
            first = code.sizes.shortened(plus(first, part.dims[self.axis]))
        return result


def _only_grows(node: Node, code: Emitter) -> bool:
    """Whether it makes the next cache of one that is not read otherwise, so that may move."""
    past, graph = node.inputs[0], node.graph
    if past not in code.caches or past.dtype == dtypes.FLOAT16 or node.inputs.count(past) > 1:
        return False
    present = past.name.replace("past_key_values", "present", 1)
    outputs = zip(graph.declared_outputs, graph.outputs)
    is_next = any((each.name, value) == (present, node.output) for each, value in outputs)
    others = (reader for reader in past.readers if reader is not node)
    return is_next and graph is past.graph and all(has_trait(each, Trait.SIZING) for each in others)


def _appended(code: Emitter, cache: int, parts: Sequence[Operand], dims: Shape) -> View:
    (past, new), capacity = parts, code.sizes.unassigned()
    buffer = code.program.buffer(estimate(volume(dims)) * held_as(past.dtype).itemsize)
    arguments = f"{code.program.slot(buffer)}, {cache}, {code.c(dims[2])}, &{code.c(capacity)}"
    code.program.add(f"{buffer} = ow_append(run, {arguments});")
    result = with_capacity(View.dense(past.dtype, buffer, dims), capacity)
    write_into(code, result.sliced(2, past.dims[2], new.dims[2]), new)
    return result


@emits("Concat")
def concat(node: Node, code: Emitter) -> Operand:
    parts = [code.operand(value) for value in node.inputs]
    axis = node.attributes["axis"] % len(parts[0].dims)
    # onnxruntime does not look at the other sizes of an empty part.
    parts = [part for part in parts if part.dims[axis] != 0] or parts[:1]
    if code.knows_shape(node.output):
        dims = code.shape(node.output)
    else:
        total = code.sizes.variable("0")
        for part in parts:
            code.program.add(f"{code.c(total)} += {code.c(part.dims[axis])};")
        dims = (*parts[0].dims[:axis], total, *parts[0].dims[axis + 1 :])
    for part in parts:
        for index, (own, wanted) in enumerate(zip(part.dims, dims)):
            if index != axis:
                code.require_same(own, wanted)
    if axis == 2 and _only_grows(node, code) and len(parts) == 2:
        return _appended(code, code.caches[node.inputs[0]], parts, dims)
    joined = Joined(parts, axis, dims)
    is_quantized = [reader.kind for reader in node.output.readers] == ["QuantizeLinear"]
    return joined if is_quantized else stored(code, joined)


@emits("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node, code: Emitter) -> View:
    x, block = code.view(node.inputs[0]), node.attributes["blocksize"]
    result = code.allocate(x.dtype, code.shape(node.output), x.order)
    deep, wide = (x, result) if node.op == "DepthToSpace" else (result, x)
    channels, (height, width) = wide.dims[1], deep.dims[2:]
    wide = wide.split(3, width, block).split(2, height, block)
    if node.attributes.get("mode", "DCR") == "DCR":
        deep = deep.split(1, block * block, channels).split(1, block, block)
        deep = deep.permuted((0, 3, 4, 1, 5, 2))
    else:
        deep = deep.split(1, channels, block * block).split(2, block, block)
        deep = deep.permuted((0, 1, 4, 2, 5, 3))
    code.copy(*((wide, deep) if node.op == "DepthToSpace" else (deep, wide)))
    return result


@emits("ConstantOfShape")
def constant_of_shape(node: Node, code: Emitter) -> View:
    dims = [code.size(entry) for entry in code.integers(node.inputs[0])]
    code.require_countable(dims)
    value = node.attributes.get("value")
    fill = View.of(np.zeros((), np.float32) if value is None else value.array().reshape(()))
    return fill.stretched(dims)

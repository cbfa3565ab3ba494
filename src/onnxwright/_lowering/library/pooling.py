"""Pools with dilations, indices or ceil_mode, and MaxUnpool."""

from __future__ import annotations

from typing import NamedTuple

from onnxwright._ir import Node
from onnxwright._lowering.goal import Goal, Lowerings, Unlowerable
from onnxwright._lowering.library.formulas import Term, inputs, optional, product, vector
from onnxwright._lowering.limits import unrolled
from onnxwright._rewrite import Builder, Patch

lowering = LOWERINGS = Lowerings()

_POOLS = ("MaxPool", "AveragePool", "LpPool")


class _Window(NamedTuple):
    """Along one axis."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def after_for_ceil(self) -> int:
        """The padding with which rounding down gives the windows of ceil_mode."""
        return max(self.after, min(self.after + self.stride, self.extent) - 1)


def _windows(node: Node) -> list[_Window]:
    kernel = node.attributes["kernel_shape"]
    rank = len(kernel)
    strides, dilations = (node.attributes.get(key, [1] * rank) for key in ("strides", "dilations"))
    explicit = node.attributes.get("auto_pad", "NOTSET") == "NOTSET"
    pads = (explicit and node.attributes.get("pads")) or [0] * 2 * rank
    return list(map(_Window, kernel, strides, dilations, pads[:rank], pads[rank:]))


def _pads_itself(node: Node) -> bool:
    return bool(node.attributes.get("auto_pad", "").startswith("SAME"))


def may_drop_window(node: Node) -> bool:
    """Whether ceil_mode could reach a window that starts in the padding behind the input."""
    if not node.attributes.get("ceil_mode") or _pads_itself(node):
        return False
    windows, shape = _windows(node), node.inputs[0].shape
    for window, size in zip(windows, shape[2:] if shape else [None] * len(windows)):
        overshoot = window.stride - 1
        if isinstance(size, int):
            overshoot = (window.extent - size - window.before - window.after) % window.stride
        if window.after + overshoot >= window.extent:
            return True
    return False


def _needs_gathers(node: Node, goal: Goal) -> bool:
    indexed = any(value.readers for value in node.outputs[1:])
    dilated = any(window.extent > window.size for window in _windows(node))
    return indexed or dilated or bool(goal.objections(node))


@lowering(*_POOLS)
def pad_for_ceil_mode(node: Node, op: Builder, goal: Goal) -> Patch:
    windows = _windows(node)
    if not node.attributes.get("ceil_mode") or any(w.after_for_ceil >= w.size for w in windows):
        return None
    if _pads_itself(node):
        return op.all_like(node, ceil_mode=None)
    x, before, after = node.inputs[0], [w.before for w in windows], [w.after for w in windows]
    pads = before + [w.after_for_ceil for w in windows]
    if node.attributes.get("count_include_pad"):
        # The stated padding counts toward the average, and what ceil_mode adds does not.
        x = op.Pad(x, [0, 0, *before, 0, 0, *after]) if any(before + after) else x
        pads = [total - own for total, own in zip(pads, before + after)]
    return op.all_like(node, x, pads=pads, ceil_mode=None, auto_pad=None, count_include_pad=None)


def _taps(node: Node, window: _Window, size: Term) -> tuple[Term, Term]:
    """The positions `[kernel, windows]` that are read, and the end of the stated padding."""
    before, end = size.alike(window.before), size + window.after
    if _pads_itself(node):
        if window.extent > window.size:
            raise Unlowerable("Runtimes disagree on auto_pad with dilations.")
        count = (size + (window.stride - 1)) / window.stride
        total = ((count - 1) * window.stride + window.extent - size).at_least(0)
        before = total / 2 if node.attributes["auto_pad"] == "SAME_UPPER" else total - total / 2
        end = size + total - before
    else:
        after = window.after_for_ceil if node.attributes.get("ceil_mode") else window.after
        count = (size + (window.before + after - window.extent)) / window.stride + 1
    offsets = size.alike([[step * window.dilation] for step in unrolled(window.size)])
    return count.positions() * window.stride - before + offsets, end


@lowering("AveragePool", "LpPool")
def sum_windows(node: Node, op: Builder, goal: Goal) -> Patch:
    if not _needs_gathers(node, goal) and not node.attributes.get("ceil_mode"):
        return None
    (given,) = inputs(node, op, 1)
    x, p = given.to(given.real_dtype), node.attributes.get("p", 2)
    if node.op == "LpPool":
        x = x.Abs().Pow(x.alike(p))
    for axis, window in enumerate(_windows(node), 2):
        size = given.size(axis)
        taps, end = _taps(node, window, size)
        inside = taps.below(size)
        x = x.extended(axis, 1).Gather(inside.choose(taps, size), axis=axis).reduced("Sum", axis)
        if node.op == "AveragePool":
            counted = taps < end if node.attributes.get("count_include_pad") else inside
            x /= counted.to(x.dtype).reduced("Sum", 0).at_least(1).trailed(x.rank - axis - 1)
    return (x.Pow(x.alike(1 / p)) if node.op == "LpPool" else x).to(given.dtype).value


@lowering("MaxPool")
def compare_windows(node: Node, op: Builder, goal: Goal) -> Patch:
    if not _needs_gathers(node, goal):
        return None
    (given,) = inputs(node, op, 1)
    x = given.to(given.real_dtype)
    places = _places(node, given) if any(v.readers for v in node.outputs[1:]) else None
    # The last axis comes first, so that a tie goes to the first element in row-major order.
    for axis, window in reversed(list(enumerate(_windows(node), 2))):
        size = given.size(axis)
        taps, _ = _taps(node, window, size)
        # A tap in the padding reads the window's first element instead.
        starts = taps.entry(0)
        first = (starts < 0).choose(starts % window.dilation, starts).at_most(size - 1)
        taps = taps.below(size).choose(taps, first)
        x = x.Gather(taps, axis=axis)
        if places:
            winners = x.ArgMax(axis=axis, keepdims=1)
            places = places.Gather(taps, axis=axis).GatherElements(winners, axis=axis)
            places = places.Squeeze(axes=[axis])
        x = x.reduced("Max", axis)
    return [x.to(given.dtype).value, places.value if places else None]


def _places(node: Node, x: Term) -> Term:
    """The index that MaxPool reports for each element."""
    sizes, order = x.sizes(), list(range(x.rank))
    if node.attributes.get("storage_order"):
        order[2:] = reversed(order[2:])
    numbered = product(x.op, sizes).positions().reshaped(*(sizes[axis] for axis in order))
    return numbered.Transpose(perm=order)


@lowering("MaxUnpool")
def scatter_maxima(node: Node, op: Builder, goal: Goal) -> Patch:
    x, indices = inputs(node, op, 2)
    if stated := optional(node, op, 2):
        sizes = [stated.entry(axis) for axis in range(x.rank)]
    else:
        sizes = x.sizes(0, 2) + [
            (size - 1) * w.stride + (w.size - w.before - w.after)
            for size, w in zip(x.sizes(2), _windows(node))
        ]
    zeros = x.alike(0).Expand(vector(op, product(op, sizes)))
    return zeros.ScatterElements(indices.reshaped(-1), x.reshaped(-1)).reshaped(*sizes).value

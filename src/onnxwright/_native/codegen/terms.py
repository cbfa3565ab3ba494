"""Elementwise expressions. A whole tree of them becomes one loop, which the compiler vectorizes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from textwrap import indent

from onnxwright._dims import Dim
from onnxwright._ir import Node, dtypes
from onnxwright._native.codegen.c_types import c_number, c_type
from onnxwright._native.codegen.code import Argument, Code, Raw, Task
from onnxwright._native.codegen.deferred import NOWHERE, Deferred, KernelResult, Operand, stored
from onnxwright._native.codegen.strides import estimate, merged, volume
from onnxwright._native.codegen.views import View
from onnxwright._ops import Trait, has_trait

_MOST_STEPS = 48
_LEAST_RELAID = 4096
_GRAIN = 256


class Term(Deferred):
    """`formula` is a C expression with `{0}`, `{1}`... for the operands, which broadcast."""

    def __init__(
        self, code: Code, dtype: int, dims: Sequence[Dim], formula: str, *operands: Operand
    ) -> None:
        super().__init__(dtype, dims)
        self.formula, self.operands = formula, operands
        self.steps = 1
        for operand in operands:
            code.require_broadcast(operand.dims, dims)
            if isinstance(operand, Term) and operand.view is None:
                is_repeated = 2 * estimate(volume(operand.dims)) <= estimate(volume(dims))
                if is_repeated or self.steps + operand.steps > _MOST_STEPS:
                    stored(code, operand)
                else:
                    self.steps += operand.steps

    def compute(self, code: Code) -> View:
        return _Loop(code, self).write(None)


def write_into(code: Code, target: View, operand: Operand) -> None:
    """A term that is not stored yet is computed in place. It may read the element it replaces."""
    if isinstance(operand, Term) and operand.view is None:
        _Loop(code, operand).write(target)
    else:
        code.copy(target, stored(code, operand))


def kernel_under(code: Code, operand: Operand) -> KernelResult | None:
    """The kernel whose result, of the same shape and type, the operand is or would finish."""
    dims = tuple(map(code.resolve, operand.dims))
    for leaf in _leaves([operand]):
        if isinstance(leaf, KernelResult) and tuple(map(code.resolve, leaf.dims)) == dims:
            return leaf if c_type(leaf.dtype) == c_type(operand.dtype) else None
    return None


def task_on_blocks(code: Code, operand: Operand) -> Task | None:
    """Finish `kernel_under(operand)` in place, where each worker holds just its range of it."""
    return _Loop(code, operand).on_blocks() if isinstance(operand, Term) else None


def reads(operand: Operand, result: Operand | None) -> bool:
    return any(leaf is result for leaf in _leaves([operand]))


def is_summed(operand: Operand) -> bool:
    """Whether it comes straight from a kernel whose sums are rounded in an order of its own."""
    kernels = (leaf for leaf in _leaves([operand]) if isinstance(leaf, KernelResult))
    return any(has_trait(node, Trait.SUMMING) for kernel in kernels for node in kernel.nodes)


def _leaves(operands: Iterable[Operand]) -> Iterator[Operand]:
    """What a loop would read, in the order in which it meets them."""
    for operand in operands:
        if isinstance(operand, Term) and operand.view is None:
            yield from _leaves(operand.operands)
        else:
            yield (operand.view or operand) if isinstance(operand, Deferred) else operand


def order_of(operands: Iterable[Operand], dims: Sequence[Dim]) -> tuple[int, ...]:
    """The order in memory that suits the largest of the tensors from which a result is made."""
    weights = {tuple(range(len(dims))): 0}
    for leaf in _leaves(operands):
        if isinstance(leaf, View | KernelResult) and len(leaf.dims) == len(dims):
            size = leaf.usual_footprint if isinstance(leaf, View) else estimate(volume(leaf.dims))
            weights[leaf.order] = max(weights.get(leaf.order, 0), size)
    return max(weights, key=weights.__getitem__)


class _Loop:
    def __init__(self, code: Code, root: Term) -> None:
        self.code, self.root = code, root
        self.dims = tuple(map(code.resolve, root.dims))
        self.kernel: KernelResult | None = None
        self.wanted_order: tuple[int, ...] | None = None
        self.names: dict[Operand, str] = {}
        self.lines: list[str] = []
        self.views: dict[str, View] = {}
        self.scalars: dict[str, Argument] = {}
        self.nodes: dict[Node, None] = {}
        self.kernel_nodes: tuple[Node, ...] = ()

    def write(self, given: View | None) -> View:
        code, self.wanted_order = self.code, given.order if given else None
        self.lines.append(f"result[i * @result] = {self._name(self.root)};")
        order = self.wanted_order or order_of(self.views.values(), self.dims)
        order = self.kernel.order if self.kernel else order
        views = {name: self._fitted(view, order) for name, view in self.views.items()}
        target = views["result"] = given or code.allocate(self.root.dtype, self.dims, order)
        if self.kernel:
            is_in_place = not given and c_type(self.kernel.dtype) == c_type(target.dtype)
            views["raw"] = target if is_in_place else self._room_for(self.kernel)
        task, grain = self._task({name: view.permuted(order) for name, view in views.items()})
        if self.kernel:
            with code.computing(self.kernel_nodes):
                self.kernel.write(views["raw"], task)
        else:
            cost = Raw("int64_t", f"{code.c(target.size)} / 8 * {2 + len(self.lines)}")
            code.parallel(task, target.size, cost, grain)
        return target

    def _room_for(self, kernel: KernelResult) -> View:
        if kernel.needs_target:
            return self.code.allocate(kernel.dtype, self.dims, kernel.order)
        return View.dense(kernel.dtype, NOWHERE, self.dims, kernel.order)

    def on_blocks(self) -> Task:
        self.lines.append(f"result[i * @result] = {self._name(self.root)};")
        views = {name: self._fitted(view, range(view.rank)) for name, view in self.views.items()}
        views["raw"] = views["result"] = View.dense(self.root.dtype, NOWHERE, self.dims)
        return self._task(views, ("raw", "result"))[0]

    def _name(self, operand: Operand) -> str:
        if operand not in self.names:
            expression = self._expression(operand)
            self.names[operand] = name = f"v{len(self.names)}"
            self.lines.append(f"const {c_type(operand.dtype)} {name} = {expression};")
        return self.names[operand]

    def _expression(self, operand: Operand) -> str:
        if isinstance(operand, Term) and operand.view is None:
            with self.code.computing(operand.nodes):
                names = list(map(self._name, operand.operands))
                self.nodes |= dict.fromkeys(self.code.nodes)
            return operand.formula.format(*names)
        if isinstance(operand, KernelResult) and self._can_finish(operand):
            self.kernel, self.kernel_nodes = operand, operand.nodes or self.code.nodes
            return "raw[i * @raw]"
        view = stored(self.code, operand)
        if view.is_constant and view.size == 1:
            literal = c_number(view.array().item(), view.dtype)
            if view.dtype not in dtypes.FLOATS:
                return literal
            # As an argument, so that layers which differ only in such numbers share a loop.
            self.scalars[name := f"k{len(self.scalars)}"] = Raw(c_type(view.dtype), literal)
            return name
        self.views[name := f"p{len(self.views) + 1}"] = view.stretched(self.dims)
        return f"{name}[i * @{name}]"

    def _can_finish(self, result: KernelResult) -> bool:
        return (
            self.kernel is None
            and result.view is None
            and (
                not self.wanted_order or self._inner(self.wanted_order) == self._inner(result.order)
            )
            and tuple(map(self.code.resolve, result.dims)) == self.dims
        )

    def _inner(self, order: Sequence[int]) -> list[int]:
        return [axis for axis in order if self.dims[axis] != 1][-1:]

    def _fitted(self, view: View, order: Sequence[int]) -> View:
        """A large operand that runs across the loop is better transposed in tiles first."""
        is_large = view.usual_footprint == estimate(view.size) >= _LEAST_RELAID
        if is_large and self._inner(view.order) != self._inner(order):
            return self.code.dense(view, order)
        return view

    def _task(
        self, views: dict[str, View], in_block: Collection[str] = ("raw",)
    ) -> tuple[Task, Dim]:
        """The views `in_block` lie where the kernel says."""
        full = views["result"].dims
        dims, strides = merged(full, *(view.strides for view in views.values()))
        if not dims:
            dims, strides = (1,), [(0,)] * len(views)
        last, opening = len(dims) - 1, ""
        arguments: dict[str, Argument] = dict(self.scalars)
        arguments |= {f"n{axis}": dims[axis] for axis in range(1, len(dims))}
        for (name, view), own in zip(views.items(), strides):
            pointer, element = f"{name}_all" if last else name, c_type(view.dtype)
            if name in in_block:
                opening += f"{element} *{pointer} = ({element} *)block - begin;\n"
            else:
                arguments[pointer] = view
            arguments |= {f"{name}_s{axis}": step for axis, step in enumerate(own)}
        bounds = f"i = 0; i < n{last}" if last else "i = begin; i < end"
        if last and self.kernel and dims[last] != full[-1]:  # Its ranges end within these rows.
            first, stop = (f"{side} - row * n{last}" for side in ("begin", "end"))
            bounds = f"i = ow_max({first}, 0), length = ow_min({stop}, n{last}); i < length"
        # A stride that only a possible broadcast leaves open is nearly always 1.
        open_ = [name for name, own in zip(views, strides) if not isinstance(own[last], int)]
        body = self._innermost(bounds, {name: f"{name}_s{last}" for name in views})
        if open_:
            usual = {name: "1" if name in open_ else f"{name}_s{last}" for name in views}
            test = " && ".join(f"{name}_s{last} == 1" for name in open_)
            body = f"if ({test}) {self._innermost(bounds, usual)} else {body}"
        if last:
            body = _rows(body, views, last)
        task = self.code.task(opening + body, "ow_epilogue" if opening else "ow_task", **arguments)
        return task._replace(nodes=tuple(self.nodes)), dims[last] if last else _GRAIN

    def _innermost(self, bounds: str, steps: dict[str, str]) -> str:
        body = indent("\n".join(self.lines), "    ")
        for name, step in steps.items():
            body = body.replace(f"@{name}]", f"{step}]")
        return f"OW_INDEPENDENT for (int64_t {bounds}; i++) {{\n{body}\n}}"


def _rows(innermost: str, views: dict[str, View], last: int) -> str:
    """The indices are worked out once for each stretch of the last axis but one."""
    middle = last - 1
    lines = ["int64_t rest = row;"]
    for axis in range(middle, 0, -1):
        lines.append(f"int64_t i{axis} = rest % n{axis}; rest /= n{axis};")
    lines.append("int64_t i0 = rest;")
    lines.append(
        f"int64_t stop = {f'ow_min(rows, row + n{middle} - i{middle})' if middle else 'rows'};"
    )
    lines.append(f"for (; row < stop; row++, i{middle}++) {{")
    for name, view in views.items():
        offset = " + ".join(f"i{axis} * {name}_s{axis}" for axis in range(last))
        lines.append(f"    {c_type(view.dtype)} *{name} = {name}_all + {offset};")
    lines += [indent(innermost, "    "), "}"]
    return (
        "if (begin == end) return;\n"
        f"for (int64_t row = begin / n{last}, rows = ow_ceil_divide(end, n{last});"
        " row < rows;) {\n" + indent("\n".join(lines), "    ") + "\n}"
    )

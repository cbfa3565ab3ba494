"""Which input dimensions are dynamic, what they are called, and what PyTorch demands of them."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from onnxwright._errors import UsageError

_CHANGES: list[Callable[[int], int]] = [
    lambda n: n + 3,
    lambda n: n + 1,
    lambda n: n + 8,
    lambda n: 2 * n,
    lambda n: n + 32,
    lambda n: n - 1,
]


class Dynamism:
    """`dynamic_shapes` as `torch.export` takes it, where a string also names a dimension."""

    def __init__(
        self, module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], given: Any
    ) -> None:
        self.names: dict[tuple[int, int], str] = {}
        """By the tensor's `id` and the axis."""
        self.has_unit_example = False
        self.for_torch = pytree.tree_map(lambda d: Dim.DYNAMIC if isinstance(d, str) else d, given)
        if isinstance(given, Mapping | list | tuple):
            try:
                bound = inspect.signature(module.forward).bind(*args, **kwargs).arguments
            except TypeError as error:
                raise UsageError(
                    f"The arguments do not fit the module's forward: {error}."
                ) from None
            self._walk(dict(bound) if isinstance(given, Mapping) else list(bound.values()), given)

    def _walk(self, example: Any, spec: Any) -> None:
        if spec is None:
            return
        pairs = (
            spec.items()
            if isinstance(spec, Mapping)
            else enumerate(spec)
            if isinstance(spec, Sequence)
            else ()
        )
        for key, entry in pairs:
            try:
                inner = example.shape[key] if isinstance(example, torch.Tensor) else example[key]
            except (LookupError, TypeError):
                continue  # torch.export says what is wrong.
            if not isinstance(example, torch.Tensor):
                self._walk(inner, entry)
            elif entry is not None and not isinstance(entry, int) and entry is not Dim.STATIC:
                self.has_unit_example |= inner < 2
                name = entry if isinstance(entry, str) else getattr(entry, "__name__", "")
                self.names[id(example), key % example.dim()] = name


class Symbols:
    """The names of PyTorch's symbols for the input dimensions."""

    def __init__(
        self,
        program: ExportedProgram,
        inputs: Mapping[str, Any],
        examples: Sequence[Any],
        wanted: Mapping[tuple[int, int], str],
    ) -> None:
        self.program, self.names, self.hints, self.notes = (
            program,
            dict[Any, str](),
            dict[Any, int](),
            list[str](),
        )
        self._guards: list[Any] = []
        dims = [
            (name, axis, size, wanted.get((id(example), axis)))
            for (name, fake), example in itertools.zip_longest(
                inputs.items(), examples[: len(inputs)]
            )
            for axis, size in enumerate(fake.shape if isinstance(fake, torch.Tensor) else [fake])
        ]
        for name, axis, size, given in sorted(dims, key=lambda entry: not entry[3]):
            if not isinstance(size, torch.SymInt) or not size.node.expr.free_symbols:
                if given is not None:
                    self.notes.append(
                        f"PyTorch pinned axis {axis} of '{name}' to {size},"
                        " because the module's code depends on that size."
                    )
                continue
            expression, environment = size.node.expr, size.node.shape_env
            self._guards = environment.guards
            if expression.is_Symbol:
                own = self.names.setdefault(expression, given or f"{name}_dim{axis}")
                if given and own != given and given.isidentifier():
                    self.notes.append(f"PyTorch found that '{given}' must equal '{own}'.")
            traced = getattr(environment, "backed_var_to_val", None) or environment.var_to_val
            self.hints |= {each: int(traced[each]) for each in expression.free_symbols}
        for number, each in enumerate(sorted(self.hints.keys() - self.names.keys(), key=str)):
            self.names[each] = f"size{number}"
        self.notes += self._limits()

    def text(self, expression: Any) -> str:
        return re.sub(
            r"\b[su]\d+\b",
            lambda found: next((n for s, n in self.names.items() if str(s) == found[0]), found[0]),
            str(expression),
        )

    def dimension(self, size: Any) -> int | str:
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
            return self.text(size.node.expr)
        return int(size)

    def _limits(self) -> Iterator[str]:
        """What the trace assumed about the sizes, beyond what the operators themselves need."""
        for each, name in self.names.items():
            bounds = self.program.range_constraints.get(each)
            if bounds is not None and (bounds.lower > 2 or bounds.upper < 1 << 62):
                high = f" to {bounds.upper}" if bounds.upper < 1 << 62 else " up"
                yield f"PyTorch traced '{name}' for sizes from {bounds.lower}{high}."
        for guard in self._guards:
            place = str(getattr(guard.sloc, "maybe_user_loc", None) or guard.sloc.framework_loc)
            if guard.expr.free_symbols <= self.names.keys() and not re.search(
                r"(^|[/\\(])(torch[/\\]|_)", place
            ):
                yield f"The trace holds only where {self.text(guard.expr)}, because of {place}."

    def admits(self, sizes: Mapping[Any, int]) -> bool:
        ranges = ((self.program.range_constraints.get(each), size) for each, size in sizes.items())
        if any(
            bounds is not None and not bounds.lower <= size <= bounds.upper
            for bounds, size in ranges
        ):
            return False
        return all(guard.expr.xreplace(sizes) != False for guard in self._guards)  # noqa: E712

    def other_sizes(self) -> Iterator[dict[Any, int]]:
        """Sizes other than the example's that the trace admits, those that change most first."""
        for first in range(len(_CHANGES) if self.hints else 0):
            sizes = dict(self.hints)
            together = {each: _CHANGES[first](size) for each, size in sizes.items()}
            if self.admits(together):
                yield together
                continue
            for each, size in self.hints.items():
                options = (sizes | {each: change(size)} for change in _CHANGES[first:])
                sizes = next(filter(self.admits, options), sizes)
            if sizes != self.hints:
                yield sizes

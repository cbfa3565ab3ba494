"""One graph to export: a module, its example, and the names of what goes in and out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnxwright._inputs import Feeds


@dataclass(frozen=True)
class Exportable:
    module: Any
    args: Any = ()
    kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    notes: Sequence[str] = ()
    names_tie_axes: bool = False
    """Whether axes of one name are equal by contract, like the lengths of a cache's layers."""
    trials: Callable[[], Iterator[Feeds]] | None = None
    """The input sets to verify on, where not every size of the example would be a valid one."""

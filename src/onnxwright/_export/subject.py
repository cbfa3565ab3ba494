"""What is being exported: the user's module, its example arguments, and its captured program."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from onnxwright._errors import UsageError
from onnxwright._export.capture import capture, functional
from onnxwright._export.dynamism import Dynamism
from onnxwright._export.mutation import written_arguments

STATE_DICT = (
    "is a state dict, which holds weights but no code to compute with. Build the module, load the"
    " weights into it, and export that: on the command line, as FILE.py:FUNCTION."
)


class Subject:
    def __init__(
        self, given: Any, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any
    ) -> None:
        args = () if args is None else tuple(args) if isinstance(args, tuple | list) else (args,)
        self.example = args, dict(kwargs or {})
        self.notes: list[str] = []
        self.dimension_names: dict[tuple[int, int], str] = {}
        self._module: torch.nn.Module | None = None
        if isinstance(given, ExportedProgram):
            if dynamic_shapes is not None:
                raise UsageError("An ExportedProgram has its dynamic shapes already.")
            self.captured = given
            self.example = (
                self.example if any(self.example) else given.example_inputs or self.example
            )
        elif isinstance(given, torch.nn.Module):
            dynamism = Dynamism(given, *self.example, dynamic_shapes)
            self._module, self.dimension_names = given, dynamism.names
            self.captured = capture(given, *self.example, dynamism)
            if any(each.training for each in given.modules()):
                self.notes.append(
                    "The module is in training mode. Call .eval() first, unless that is meant."
                )
        elif isinstance(given, Mapping):
            raise UsageError(f"The first argument {STATE_DICT}")
        else:
            raise UsageError(
                f"Expected a torch.nn.Module or an ExportedProgram, not {type(given).__name__}."
            )
        nodes = self.captured.graph.nodes
        if changed := [
            x.name for node in nodes for x in written_arguments(node) if x.op == "placeholder"
        ]:
            self.notes.append(
                f"The module changes '{changed[0]}' in place."
                " An ONNX model keeps no state, and leaves its inputs as they are."
            )
        self.program = functional(self.captured)
        # The program lists keyword arguments in the order in which it was given them.
        order = self.program.call_spec.in_spec.child(1).context
        self.example = (
            self.example[0],
            {key: self.example[1][key] for key in order if key in self.example[1]},
        )
        self.leaves = pytree.tree_leaves(self.example)
        if self.leaves and len(self.leaves) != self.program.call_spec.in_spec.num_leaves:
            raise UsageError(
                "The arguments are not laid out like those that the program was captured with."
            )

    @property
    def module(self) -> torch.nn.Module:
        if self._module is None:
            self._module = self.captured.module()
        return self._module

    def dump(self, path: Path) -> None:
        try:
            if path.suffix == ".pt2":
                with path.open("wb") as file:
                    torch.export.save(self.captured, file)
            else:
                path.write_text(str(self.captured), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None

"""A function of named tensors as a module to export."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import torch

from onnxwright._export.exportable import Exportable
from onnxwright._inputs import Feeds

Tensors: TypeAlias = dict[str, torch.Tensor]
BATCH, LENGTH = "batch_size", "sequence_length"


class Facade(torch.nn.Module):
    """It has the model's own parts, so that weights and nodes keep their names."""

    def __init__(self, model: torch.nn.Module, function: Callable[[Tensors], Tensors]) -> None:
        super().__init__()
        for held in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            vars(self)[held] = vars(model)[held]
        self.training, self._function = False, function

    def forward(self, inputs: Tensors) -> Tensors:
        if torch.compiler.is_exporting():
            self._tie_sizes(inputs)
            return self._function(inputs)
        # Some models adapt themselves to a small input for good, as Swin does its windows.
        states = [(vars(part), dict(vars(part))) for part in self.modules()]
        try:
            return self._function(inputs)
        finally:
            for state, before in states:
                state.update(before)

    def _tie_sizes(self, inputs: Tensors) -> None:
        """Otherwise PyTorch reasons anew about the symbols of each layer's cache."""
        sizes: dict[str, int] = {}
        for name, tensor in inputs.items():
            for axis, label in self._axes[name].items():
                torch._check(tensor.shape[axis] == sizes.setdefault(label, tensor.shape[axis]))

    def exportable(
        self,
        example: Tensors,
        axes: Mapping[str, Mapping[int, str]],
        trials: Callable[[], Iterator[Tensors]] | None = None,
        outputs: list[str] | None = None,
    ) -> Exportable:
        def feeds() -> Iterator[Feeds]:
            assert trials
            for inputs in trials():
                yield {name: inputs[name].contiguous().numpy() for name in example}

        self._axes = axes
        shapes = ({name: axes[name] or None for name in example},)
        copied = {name: tensor.contiguous().clone() for name, tensor in example.items()}
        names = list(example), outputs or list(self(example))
        return Exportable(
            self,
            (copied,),
            None,
            shapes,
            *names,
            names_tie_axes=True,
            trials=feeds if trials else None,
        )

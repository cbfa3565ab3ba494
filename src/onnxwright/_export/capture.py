"""Capture a module with `torch.export`."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.experimental import _config as shape_config
from torch.overrides import TorchFunctionMode

from onnxwright._errors import ModelError
from onnxwright._export.dynamism import Dynamism
from onnxwright._export.mutation import mutation_shows_through

_RECURRENT = {
    torch.lstm: "lstm",
    torch.gru: "gru",
    torch.rnn_tanh: "rnn_tanh",
    torch.rnn_relu: "rnn_relu",
}


@torch.library.custom_op("onnxwright::recurrent", mutates_args=())
def recurrent(
    kind: str,
    x: torch.Tensor,
    states: list[torch.Tensor],
    weights: list[torch.Tensor],
    biased: bool,
    layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[torch.Tensor]:
    """A whole recurrent layer. PyTorch unrolls its own while tracing, which pins their length."""
    state = states if kind == "lstm" else states[0]
    options = biased, layers, 0.0, False, bidirectional, batch_first
    return [each.clone() for each in getattr(torch, kind)(x, state, weights, *options)]


@recurrent.register_fake
def _(
    kind: str,
    x: torch.Tensor,
    states: list[torch.Tensor],
    weights: list[torch.Tensor],
    biased: bool,
    layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[torch.Tensor]:
    width = states[0].shape[-1] * (1 + bidirectional)
    return [x.new_empty(*x.shape[:2], width), *(state.new_empty(state.shape) for state in states)]


class _WholeRecurrences(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # The other overload takes a packed sequence.
        if func in _RECURRENT and len(args) == 9 and isinstance(args[3], bool):
            x, state, weights, biased, layers, dropout, training, *options = args
            if not (dropout and training):
                states = list(state) if func is torch.lstm else [state]
                return tuple(
                    recurrent(_RECURRENT[func], x, states, weights, biased, layers, *options)
                )
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # It is the user's code that runs here.
        reason = str(error).split("\n\nThe error above occurred")[0].strip()[:3000]
        raise ModelError(
            f"PyTorch cannot capture the module. {type(error).__name__}: {reason}"
        ) from error


def capture(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any], dynamism: Dynamism
) -> ExportedProgram:
    # Otherwise a dynamic dimension whose example size is 1 is taken for a constant.
    oblivious = shape_config.patch(backed_size_oblivious=dynamism.has_unit_example)  # type: ignore[attr-defined]
    with _explaining_failure(), oblivious, _WholeRecurrences(), torch.no_grad():
        return torch.export.export(
            module, args, dict(kwargs), dynamic_shapes=dynamism.for_torch, strict=False
        )


def functional(program: ExportedProgram) -> ExportedProgram:
    """Retracing costs as much as capturing, so it is done only where aliasing demands it."""
    if not mutation_shows_through(program.graph_module):
        return program
    with _explaining_failure():
        retraced: ExportedProgram = program.run_decompositions({})
    return retraced

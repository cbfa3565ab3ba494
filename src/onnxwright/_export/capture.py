"""Capture a module with `torch.export`."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch import SymInt
from torch.export import ExportedProgram
from torch.fx.experimental import _config as shape_config
from torch.overrides import TorchFunctionMode

from onnxwright._errors import ModelError
from onnxwright._export.assertions import passing_assertions
from onnxwright._export.caches import windows_without_branches
from onnxwright._export.decisions import Decisions, callers, is_users
from onnxwright._export.dynamism import Axis, Dynamism
from onnxwright._export.mutation import mutation_shows_through
from onnxwright._export.refusals import Uncapturable, capture_error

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


class _Interventions(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.measuring: dict[int, dict[str, Any]] = {}
        """The globals of code that called `len` on a dynamic axis."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.Tensor.__len__ and args[0].dim() and isinstance(args[0].size(0), SymInt):
            for frame in itertools.islice(filter(is_users, callers()), 1):
                if "len" not in frame.f_globals:
                    self.measuring[id(frame.f_globals)] = frame.f_globals
        # The other overload takes a packed sequence.
        padded = func in _RECURRENT and len(args) == 9 and isinstance(args[3], bool)
        if padded:
            x, state, weights, biased, layers, dropout, training, *options = args
            if not (dropout and training):
                states = list(state) if func is torch.lstm else [state]
                return tuple(
                    recurrent(_RECURRENT[func], x, states, weights, biased, layers, *options)
                )
        elif func is torch._pack_padded_sequence or (func in _RECURRENT and len(args) == 9):
            raise Uncapturable(
                "The shape of a packed sequence depends on the values of its lengths.",
                "Give the layer the padded batch, and take each sequence's last state as"
                " `output[torch.arange(batch), lengths - 1]`, with the batch first. A bidirectional"
                " layer would read the padding, so give it one sequence at a time, without any.",
            )
        return func(*args, **(kwargs or {}))


def _symbolic_len(sized: Any) -> Any:
    return sized.shape[0] if isinstance(sized, torch.Tensor) and sized.dim() else len(sized)


@contextlib.contextmanager
def _explaining_failure(decisions: Decisions, axes: Mapping[Any, Axis]) -> Iterator[None]:
    try:
        # PyTorch prints all that it has traced before a failure, which would bury the cause.
        unprinted = mock.patch("torch.export._trace.print", create=True)
        with warnings.catch_warnings(action="ignore"), unprinted:
            yield
    except Exception as error:  # It is the user's code that runs here.
        raise capture_error(error, decisions, axes) from error


def capture(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    dynamism: Dynamism,
    *,
    from_zero: bool,
) -> tuple[ExportedProgram, Decisions]:
    """Python's `len` makes a constant of a size. Code that is seen to call it gets another `len`,
    and is traced again. With `from_zero`, PyTorch does not take each size to be 2 or more.
    """
    with contextlib.ExitStack() as stack:
        oblivious = shape_config.patch(backed_size_oblivious=from_zero)  # type: ignore[attr-defined]
        for context in (
            oblivious,
            windows_without_branches(),
            passing_assertions(),
            torch.no_grad(),
        ):
            stack.enter_context(context)
        while True:
            decisions, mode = Decisions(), _Interventions()
            try:
                with (
                    _explaining_failure(decisions, dynamism.axes),
                    decisions.recording(module),
                    mode,
                ):
                    program = torch.export.export(
                        module, args, dict(kwargs), dynamic_shapes=dynamism.for_torch, strict=False
                    )
            except ModelError:
                if not mode.measuring:
                    raise
            if not mode.measuring:
                return program, decisions
            for namespace in mode.measuring.values():
                namespace["len"] = _symbolic_len
                stack.callback(namespace.pop, "len")


def functional(program: ExportedProgram) -> ExportedProgram:
    """Retracing costs as much as capturing, so it is done only where aliasing demands it."""
    if not mutation_shows_through(program.graph_module):
        return program
    with _explaining_failure(Decisions(), {}):
        retraced: ExportedProgram = program.run_decompositions({})
    return retraced

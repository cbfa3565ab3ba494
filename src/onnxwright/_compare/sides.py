"""The two sides of a comparison, and the measure that holds between them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from onnxwright._compare.elements import Distance, distance
from onnxwright._compare.tolerances import rounding_tolerances, tolerance_of
from onnxwright._ir import Node, Value
from onnxwright._runners.activation_blocks import rounded_activations, rounded_inputs
from onnxwright._runners.deployed import Deployed
from onnxwright._runners.noisy import Noisy
from onnxwright._runners.onnxruntime import OnnxRuntime
from onnxwright._runners.runner import Runner

_NOISE_OF_TOLERANCE = 1 / 32


@dataclass(frozen=True)
class Sides:
    """`widened` turns the tolerance of rounding into the one that holds."""

    reference: Runner
    candidate: Runner
    progress: Callable[[str], None]
    widened: Callable[[float], float]
    atol: float
    bias_share: float
    """How much of the tolerance a gain or an offset of the whole may take."""
    shared: frozenset[Value] = frozenset()
    """The values from which both sides start alike."""

    @cached_property
    def _computed(self) -> Mapping[Value, float]:
        return rounding_tolerances(self.reference.inference, self.shared)

    def rounding(self, value: Value) -> float:
        return max(tolerance_of(value, self._computed), self.candidate.least_tolerance)

    def tolerance(self, value: Value) -> float:
        """For a float of the reference's graph."""
        return self.widened(self.rounding(value))

    @cached_property
    def coarsest(self) -> float:
        """For the search of a fault. A candidate of a coarser type rounds more, which is none."""
        theirs = rounding_tolerances(self.candidate.inference)
        outputs = map(self.tolerance, self.reference.model.graph.outputs)
        return max([*outputs, *self._computed.values(), *theirs.values()], default=0.0) or 1e-7

    def distance(self, wanted: Any, got: Any) -> Distance:
        return distance(wanted, got, self.atol, (self.reference.title, self.candidate.title))

    def agree(self, value: Value, apart: Distance) -> bool:
        if apart.discrete or not apart.error:
            return not apart.error
        tolerance = self.tolerance(value)
        return apart.error <= tolerance and apart.bias <= tolerance * self.bias_share

    @property
    def has_own_noise(self) -> bool:
        """Whether noise is measured on the reference. PyTorch's is measured on its export."""
        return isinstance(self.reference, OnnxRuntime)

    @cached_property
    def in_blocks(self) -> Mapping[Value, set[int]]:
        """The reference's activations to which the candidate may give 8 bits, and the blocks."""
        may_round = isinstance(self.candidate, Deployed)
        return rounded_activations(self.reference.model.graph) if may_round else {}

    def rounds_in_blocks(self, nodes: Iterable[Node], on_grid: Collection[Value] = ()) -> bool:
        """Whether the candidate may give 8 bits to what they read, but for values that have."""
        read = (value for node in nodes for value in rounded_inputs(node))
        return bool(self.in_blocks) and any(value not in on_grid for value in read)

    @cached_property
    def noisy(self) -> Noisy:
        source = self.reference if self.has_own_noise else self.candidate
        least = self.candidate.least_tolerance * _NOISE_OF_TOLERANCE
        noisy = Noisy(source.document, least, bool(self.in_blocks))
        noisy.own_seeds, noisy.inference = source.own_seeds, source.inference
        return noisy

    def of(self, reference: Runner, candidate: Runner) -> Sides:
        """The same measure between parts or variants of the two."""
        reference.own_seeds, candidate.own_seeds = (
            self.reference.own_seeds,
            self.candidate.own_seeds,
        )
        return replace(self, reference=reference, candidate=candidate)

"""What a run is given: its passes, and the criteria by which its result is verified."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from onnxwright._errors import ModelError
from onnxwright._inputs import Inputs
from onnxwright._ops import Fault
from onnxwright._pipeline.lossy import Lossy
from onnxwright._pipeline.preparation import Preparation, Repair
from onnxwright._pipeline.rewrites import Rewrite
from onnxwright._pipeline.writing import Writer
from onnxwright._targets import Target

if TYPE_CHECKING:
    from onnxwright._runners.runner import Runner
    from onnxwright._verify import Policy


@dataclass(frozen=True, kw_only=True)
class Passes:
    """In the order in which they run, and what they aim at."""

    repair: Repair
    prepare: Sequence[Preparation] = ()
    rewrite: Sequence[Rewrite]
    lossy: Lossy | None = None
    """It starts from the verified result, so that a bad rewrite cannot hide in its tolerance."""
    write: Writer
    opset: int | None = None
    target: Target | None = None
    skip: Collection[str] = ()
    refuse: Callable[[list[Fault]], ModelError] | None = None
    """Words the error for an opset and target that the user cannot choose."""
    result_title: str = "the result"
    """What messages call it."""


class Criteria(NamedTuple):
    """How a result is verified."""

    inputs: Inputs
    policy: Policy
    strict: bool
    reference: Runner | None = None
    """By default, the original on onnxruntime."""

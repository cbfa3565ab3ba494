"""What every runner offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeAlias

from onnxwright._inputs import Feeds
from onnxwright._io import Document
from onnxwright._ir import Array, Model, Value
from onnxwright._ops import Inference
from onnxwright._runners.cuts import cut
from onnxwright._runners.probe import drawing_nodes, unsorted_nodes

Results: TypeAlias = dict[str, Any]
Run: TypeAlias = Callable[[Feeds], Results]


class RunFailure(Exception):
    """A runtime refuses a model or some inputs, crashes or hangs."""


class Unsupported(RunFailure):
    """The model may well be valid, but the runtime lacks a kernel, a type or a version for it."""


class Untestable(RunFailure):
    """This machine cannot find out what the model does. The message is a whole sentence."""


class Seeding(Enum):
    """How far its random numbers can be made those of onnxruntime."""

    BY_NODE = auto()
    SHARED = auto()
    NONE = auto()


def infer_in_order(model: Model) -> Inference:
    for graph in reversed(list(model.graph.graphs())):
        graph.sort()
    return Inference(model).run()


class Runner(ABC):
    """Computes what `document` describes. Each run draws the same random numbers."""

    seeding = Seeding.BY_NODE
    least_tolerance = 0.0
    """Another runtime fuses, and approximates functions, in its own way."""
    is_opaque = False
    """Whether what it runs may have been made from something other than `document`."""

    def __init__(self, document: Document, title: str) -> None:
        self.document, self.title = document, title
        self.own_seeds: Collection[str] | None = ()
        """The results of the random nodes that get a seed each. None keeps the model's seeds."""
        self.notes: list[str] = []

    @cached_property
    def inference(self) -> Inference:
        return infer_in_order(self.document.model())

    @property
    def model(self) -> Model:
        return self.inference.model

    @cached_property
    def values(self) -> dict[str, Value]:
        """Those of the main graph that it can show, by name."""
        return {value.name: value for value in self.model.graph.values() if value.name}

    @cached_property
    def draws(self) -> bool:
        return bool(drawing_nodes(self.document.proto))

    @cached_property
    def leaves_order_open(self) -> bool:
        return bool(unsorted_nodes(self.document.proto))

    @abstractmethod
    def open(self, show: Sequence[str] = ()) -> AbstractContextManager[Run]:
        """Runs give the outputs and the values in `show`. Both steps raise `RunFailure`."""

    @abstractmethod
    def of(self, document: Document) -> Runner:
        """The same runtime with another model."""

    def objection(self, feeds: Feeds, results: Results) -> str | None:
        """Why it cannot be given inputs for which another runner had these results."""
        return None

    def conformed(self, wanted: Any, got: Any) -> Any:
        """Its result `got`, with what the runtime does to all types and ranks undone."""
        return got

    def results(self, feeds: Feeds, show: Sequence[str] = ()) -> Results:
        with self.open(show) as run:
            return run(feeds)

    @contextmanager
    def replaying(self, targets: Sequence[str], given: Mapping[str, Array]) -> Iterator[Run]:
        """Run the nodes behind `targets`, where each reader of a `given` value reads what is fed.

        `given` has samples. A target may be given too: its node still computes it, but for nobody
        else. So one run shows what each of many stretches makes of the other side's values.
        """
        samples = {self.values[name]: array for name, array in given.items()}
        wanted = [self.values[name] for name in targets]
        piece, names = cut(self.document, self.model, wanted, samples, self.own_seeds)
        runner, takes = self.of(piece), [each.name for each in piece.proto.graph.input]
        runner.own_seeds = None
        with runner.open() as run:

            def replay(feeds: Feeds) -> Results:
                results = run({name: feeds[name] for name in takes if name in feeds})
                return {name: results[computed] for name, computed in names.items()}

            yield replay

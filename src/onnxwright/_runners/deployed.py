"""A model on another runtime, or a compiled library, in a child process."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from onnxwright._errors import OnnxwrightError
from onnxwright._inputs import Feeds
from onnxwright._io import Document, StagedModel
from onnxwright._ir.types import write_type
from onnxwright._runners.probe import probing
from onnxwright._runners.process import LIBRARY, OPTIMIZING, RuntimeProcess
from onnxwright._runners.runner import Results, Run, RunFailure, Runner, Seeding

Build: TypeAlias = Callable[[Document, Path], object]


def write_model(document: Document, path: Path) -> None:
    with StagedModel(path) as staged:
        staged.write(document.proto, document.payloads)
        staged.commit()


class Deployed(Runner):
    """`build` turns a model into the file that the runtime loads, such as `ready` for this one."""

    least_tolerance = 1e-3

    def __init__(
        self,
        process: RuntimeProcess,
        document: Document,
        ready: Path | None = None,
        build: Build = write_model,
        *,
        is_opaque: bool = False,
    ) -> None:
        runtime = process.runtime
        is_ours = runtime in (LIBRARY, OPTIMIZING)
        super().__init__(
            document, runtime.title + (process.where if is_ours else f" {process.version}")
        )
        self.process, self.build, self._ready, self.is_opaque = process, build, ready, is_opaque
        self.seeding = {LIBRARY: Seeding.SHARED, OPTIMIZING: Seeding.BY_NODE}.get(
            runtime, Seeding.NONE
        )
        self.file_name = process.file_name

    def of(self, document: Document) -> Deployed:
        return Deployed(self.process, document, build=self.build)

    def objection(self, feeds: Feeds, results: Results) -> str | None:
        if self.process.runtime is OPTIMIZING:
            return None
        if self.process.runtime is LIBRARY:
            required = {value.name for value in self.model.required_inputs}
            return "a library has fixed its initializers" if feeds.keys() - required else None
        values = (*feeds.values(), *results.values())
        if all(isinstance(v, np.ndarray) for v in values) and all(v.size for v in feeds.values()):
            return None
        return f"{self.title} takes only tensors that are not empty"

    def conformed(self, wanted: Any, got: Any) -> Any:
        return self.process.in_form_of(wanted, got)

    @contextmanager
    def open(self, show: Sequence[str] = ()) -> Iterator[Run]:
        shown = self._showing(show)
        outputs = [output.name for output in shown.proto.graph.output]
        with ExitStack() as stack:
            path = self._ready if shown is self.document else None
            if path is None:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="onnxwright-"))
                stack.callback(self.process.unload)  # Windows removes no file that is in use.
                try:
                    self.build(shown, path := Path(folder, self.file_name))
                except OnnxwrightError as refusal:
                    raise RunFailure(str(refusal)) from None
            self.process.load(path.absolute(), outputs)

            def anew(feeds: Feeds) -> Results:
                """A session's generators move on with each run."""
                self.process.load(path.absolute(), outputs)
                return self.process.call(feeds)

            reloads = self.seeding is Seeding.BY_NODE and self.draws
            yield anew if reloads else self.process.call

    def _showing(self, show: Sequence[str]) -> Document:
        """A library is run as it was delivered. It takes its seed from the environment."""
        if self.process.runtime is LIBRARY and self._ready and not show:
            return self.document
        seeds = None if self.seeding is Seeding.NONE else self.own_seeds
        shown = probing(self.document, show, seeds, self.leaves_order_open)
        # Other runtimes need the types of further outputs.
        for output in shown.proto.graph.output[len(self.document.proto.graph.output) :]:
            write_type(self.values[output.name].fact, output.type)
        return shown

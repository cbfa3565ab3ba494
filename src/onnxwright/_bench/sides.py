"""A model on a runtime, in a process of its own."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx import helper

from onnxwright._errors import ModelError
from onnxwright._io import Document, read
from onnxwright._native.record import ELEMENTS
from onnxwright._results import Signature, SignatureEntry
from onnxwright._runners.process import LIBRARY, RUNTIMES, Runtime, RuntimeProcess
from onnxwright._runners.runner import RunFailure

FOR_MODELS = {
    "onnxruntime": Runtime("onnxruntime", "onnxruntime", "onnxruntime"),
    "openvino": RUNTIMES["openvino"],
}
"""The runtimes that take an ONNX file."""

FOR_LIBRARIES = "library"


@dataclass(frozen=True)
class Contender:
    name: str
    """As the user gave it."""
    path: Path
    """What the runtime loads."""
    bytes: int
    document: Document
    """Of a library, only the inputs and outputs."""
    is_library: bool = False

    @property
    def outputs(self) -> list[str]:
        return [each.name for each in self.document.proto.graph.output]


def outline(signature: Signature) -> Document:
    """A model without nodes, to which inputs can be fitted as to any other."""

    def declared(entries: list[SignatureEntry]) -> list[Any]:
        return [
            helper.make_tensor_value_info(each.name, ELEMENTS[each.type].onnx_number, each.shape)
            for each in entries
        ]

    sides = declared(signature.inputs), declared(signature.outputs)
    return read(helper.make_model(helper.make_graph([], "library", *sides)))


class Side(RuntimeProcess):
    worker = Path(__file__).with_name("worker.py")

    def __init__(self, contender: Contender, runtime: str, threads: int | None) -> None:
        super().__init__(FOR_MODELS.get(runtime, LIBRARY))
        self.contender, self.runtime_name, self._threads = contender, runtime, threads
        self.title = contender.name + ("" if contender.is_library else f" on {self.runtime.title}")

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call a method of the child's `Stopwatch`. Raises `RunFailure`, with the side's name."""
        if self._child is None:  # It crashed on inputs that were only tried.
            self._start()
            self.open()
        try:
            return self._exchange((method, *arguments))
        except RunFailure as failure:
            verb = "does not load" if method == "load" else "fails"
            raise RunFailure(f"{self.title} {verb}: {failure}.") from None

    def open(self, path: Path | None = None, profiler_folder: Path | None = None) -> float:
        """Returns the milliseconds that loading took."""
        contender, folder = self.contender, profiler_folder and str(profiler_folder)
        file = str((path or contender.path).absolute())
        try:
            return float(self.ask("load", file, contender.outputs, self._threads, folder))
        except RunFailure as failure:
            raise ModelError(str(failure)) from None

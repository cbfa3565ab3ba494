"""A loaded model on each runtime, in the child process. It imports no other runtime."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Feeds: TypeAlias = dict[str, Any]
Call: TypeAlias = Callable[[], Any]


class Loaded(ABC):
    """With a `folder` for the profiler's files, it is profiled."""

    def __init__(
        self, module: Any, path: str, outputs: list[str], threads: int | None, folder: str | None
    ) -> None:
        self.outputs, self.threads, self.folder = outputs, threads, folder
        self.load(module, path)

    @abstractmethod
    def load(self, module: Any, path: str) -> None: ...

    @abstractmethod
    def bind(self, feeds: Feeds) -> Call:
        """The fastest way to run it on these inputs again and again."""

    @abstractmethod
    def sample(self) -> Any:
        """What the profiler says of the last call."""

    def run(self, feeds: Feeds) -> list[Any]:
        return list(self.bind(feeds)())

    def sequence(self, caches: Mapping[str, int], logits: int) -> Callable[[Feeds], Any]:
        """For a decoder, steps that give the logits. `caches` has each one's output."""
        past: Feeds = {}

        def step(feeds: Feeds) -> Any:
            results = self.run(feeds | past)
            past.update({name: results[output] for name, output in caches.items()})
            return results[logits]

        return step

    def finish(self) -> Any:
        """What the profiler says of all calls."""
        return None


class OnOnnxRuntime(Loaded):
    def load(self, module: Any, path: str) -> None:
        options = module.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.threads or 0, 4
        if self.folder:
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self.folder, "events"))
            options.optimized_model_filepath = str(Path(self.folder, "optimized.onnx"))
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "optimized.data"
            )
        self._session = module.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def bind(self, feeds: Feeds) -> Call:
        return partial(self._session.run, None, feeds)

    def sample(self) -> None:
        return None

    def finish(self) -> Any:
        return self._session.end_profiling()


class OnOpenVino(Loaded):
    def load(self, module: Any, path: str) -> None:
        # On a CPU with bfloat16 it would otherwise compute in that.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERF_COUNT": bool(self.folder)}
        settings["INFERENCE_NUM_THREADS"] = self.threads or 0
        self._model = module.Core().compile_model(path, "CPU", settings)
        self._request = self._model.create_infer_request()
        self._names = [port.get_names() for port in self._model.inputs]

    def _by_port(self, feeds: Feeds) -> dict[int, Any]:
        # An input that is passed straight through may take the output's name.
        names = (next(iter(each & feeds.keys()), None) for each in self._names)
        return {port: feeds[name or list(feeds)[port]] for port, name in enumerate(names)}

    def bind(self, feeds: Feeds) -> Call:
        given = self._by_port(feeds)
        return partial(self._request.infer, given, share_inputs=True, share_outputs=True)

    def run(self, feeds: Feeds) -> list[Any]:
        return list(self._request.infer(self._by_port(feeds), share_inputs=True).to_tuple())

    def sample(self) -> dict[str, float]:
        """Each kernel's mean over all calls so far, in milliseconds."""
        counters = self._request.profiling_info
        return {each.node_name: 1e3 * each.real_time.total_seconds() for each in counters}

    def finish(self) -> list[tuple[str, str, str]]:
        """In order, each kernel's name, its type, and the names of what it was made from."""
        nodes = self._model.get_runtime_model().get_ordered_ops()
        notes = sorted(
            ((node.get_friendly_name(), node.get_rt_info()) for node in nodes),
            key=lambda each: int(each[1]["execOrder"].astype(str)),
        )
        keys = "layerType", "originalLayersNames"
        return [(name, *(each[key].astype(str) for key in keys)) for name, each in notes]


class Library(Loaded):
    def load(self, module: Any, path: str) -> None:
        self._session = module.ExecutionSession(path, threads=self.threads)
        self._inputs = [entry["name"] for entry in json.loads(self._session.input_signature())]
        self._nanoseconds: Any = None

    def describe_calls(self) -> bytes | None:
        from onnxwright._native.session import calls_of

        return calls_of(self._session)

    def record(self, count: int) -> None:
        """Time each of the plan's `count` calls from now on."""
        self._nanoseconds = np.zeros(count, np.int64)
        self._attach(self._session)

    def _attach(self, caller: Any) -> None:
        from onnxwright._native.session import record_times

        if self._nanoseconds is not None:
            record_times(caller, self._nanoseconds)

    def bind(self, feeds: Feeds) -> Call:
        return partial(self._session.run, [feeds[name] for name in self._inputs])

    def sequence(self, caches: Mapping[str, int], logits: int) -> Callable[[Feeds], Any]:
        from onnxwright._errors import UsageError

        try:
            self._attach(stream := self._session.stream())
        except UsageError:  # It is older than streams, or its cache has other names.
            return super().sequence(caches, logits)
        logits -= sum(output < logits for output in caches.values())
        return lambda feeds: stream.run({k: v for k, v in feeds.items() if k not in caches})[logits]

    def sample(self) -> Any:
        milliseconds = self._nanoseconds / 1e6
        self._nanoseconds[:] = 0
        return milliseconds


LOADED: dict[str, type[Loaded]] = {
    "onnxruntime": OnOnnxRuntime,
    "openvino": OnOpenVino,
    "onnxwright": Library,
}
"""By the runtime's module."""

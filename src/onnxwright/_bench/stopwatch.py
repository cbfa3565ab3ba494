"""What the child process is asked to do: load a model, time it, and say what it took."""

from __future__ import annotations

import ctypes
import itertools
import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from onnxwright._bench.runtimes import LOADED, Call, Feeds, Library, Loaded

_MOST_CALLS = 100_000
_MOST_PROFILED = 50
_FEWEST_PROFILED = 3


class Work(NamedTuple):
    """One input set, to be repeated, or with `caches` a decoder's prompt and its steps."""

    sets: list[Feeds]
    caches: dict[str, str] | None = None
    """For each input that is a cache, the output that extends it."""


class Profiled(NamedTuple):
    """The first call is left out of the lists: it is cold, or a prompt."""

    milliseconds: list[float]
    samples: list[Any]
    summary: Any


class Stopwatch:
    def __init__(self, module: Any) -> None:
        self._module = module
        self._model: Loaded

    def respond(self, request: tuple[Any, ...]) -> Any:
        method, *arguments = request
        return getattr(self, method)(*arguments)

    def load(self, *arguments: Any) -> float:
        """The arguments are those of `Loaded`. Returns milliseconds."""
        vars(self).pop("_model", None)
        if self._module.__name__ == "onnxwright":
            self._module.ExecutionSession  # noqa: B018  Importing it is no part of loading.
        start = time.perf_counter()
        self._model = LOADED[self._module.__name__](self._module, *arguments)
        return 1e3 * (time.perf_counter() - start)

    def time(self, work: Work, seconds: float) -> list[float]:
        """Each call's milliseconds. A decoder takes all its steps, however long that is."""
        deadline, clock, times = time.perf_counter() + seconds, time.perf_counter, []
        for call in self._calls(work):
            start = clock()
            call()
            times.append(1e3 * ((end := clock()) - start))
            if end > deadline and not work.caches:
                break
        return times

    def results(self, work: Work) -> list[dict[str, Any]]:
        """By name. Of a decoder's steps, only the last position's logits."""
        if work.caches:
            logits = (call() for call in self._calls(work))
            return [{"logits": (e[:, -1] if e.ndim == 3 else e).copy()} for e in logits]
        return [dict(zip(self._model.outputs, self._model.run(feeds))) for feeds in work.sets]

    def describe_calls(self) -> bytes | None:
        assert isinstance(self._model, Library)
        return self._model.describe_calls()

    def record(self, count: int) -> None:
        assert isinstance(self._model, Library)
        self._model.record(count)

    def profile(self, work: Work, seconds: float) -> Profiled:
        times, samples, deadline = list[float](), [], 0.0
        for call in itertools.islice(self._calls(work), 1 + _MOST_PROFILED):
            start = time.perf_counter()
            call()
            times.append(1e3 * ((end := time.perf_counter()) - start))
            samples.append(self._model.sample())
            deadline = deadline or end + seconds
            if end > deadline and len(times) > _FEWEST_PROFILED and not work.caches:
                break
        return Profiled(times[1:], samples, self._model.finish())

    def _calls(self, work: Work) -> Iterator[Call]:
        if not work.caches:
            return itertools.repeat(self._model.bind(work.sets[0]), _MOST_CALLS)
        position: Callable[[str], int] = self._model.outputs.index
        caches = {past: position(present) for past, present in work.caches.items()}
        step = self._model.sequence(caches, position("logits"))
        return (partial(step, feeds) for feeds in work.sets)

    def peak_bytes(self) -> int:
        if sys.platform == "win32":
            # PROCESS_MEMORY_COUNTERS: two DWORDs, and then the peak of the working set.
            counters, this_process = (ctypes.c_uint64 * 9)(), ctypes.c_void_p(-1)
            query = ctypes.WinDLL("kernel32").K32GetProcessMemoryInfo
            query(this_process, counters, ctypes.sizeof(counters))
            return int(counters[1])
        if sys.platform == "linux":  # Its `ru_maxrss` starts from that of the parent.
            status = Path("/proc/self/status").read_bytes()
            return 1024 * int(re.findall(rb"VmHWM:\s*(\d+)", status)[0])
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

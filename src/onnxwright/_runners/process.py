"""Run a model on a deployment runtime, in a child process so that its crash is not ours."""

from __future__ import annotations

import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from onnxwright._inputs import Feeds
from onnxwright._native.platforms import host
from onnxwright._runners.probe import SHARED_SEED
from onnxwright._runners.runner import RunFailure

_MOST_SECONDS = _MOST_SECONDS_TO_START = 300


class Runtime(NamedTuple):
    title: str
    module: str
    package: str
    series: str = ""
    """How the versions that the targets describe begin."""
    keeps_form: bool = True
    """Whether results have the model's types and ranks."""


RUNTIMES = {
    "openvino": Runtime("OpenVINO", "openvino", "openvino"),
    "opencv": Runtime("OpenCV", "cv2", "'opencv-python-headless<5'", "4.", keeps_form=False),
}
"""Those that a target may name."""

OPTIMIZING = Runtime("onnxruntime with its optimizations", "onnxruntime", "onnxruntime")
LIBRARY = Runtime("the compiled library", "onnxwright", "onnxwright")


class RuntimeMissing(Exception):
    """The runtime is not installed, or not in a version that we describe."""


def is_crash(status: int) -> bool:
    """A signal, or on Windows an exception code."""
    return status < 0 or status >= 0xC000_0000


def child_environment() -> dict[str, str]:
    # CI is the only switch that older releases of OpenVINO's telemetry read.
    fixed = {"OPENVINO_TELEMETRY_OPTOUT": "1", "CI": "true", "ONNXWRIGHT_SEED": str(SHARED_SEED)}
    return {"ORT_DISABLE_TELEMETRY": "1", **os.environ, **fixed}


class RuntimeProcess:
    """Serves any number of models, and starts anew after a crash."""

    worker = Path(__file__).with_name("worker.py")

    def __init__(self, runtime: Runtime, seconds: float | None = None) -> None:
        self.runtime, self.seconds = runtime, seconds or _MOST_SECONDS
        self._child: subprocess.Popen[bytes] | None = None
        self.file_name = f"model{next(iter(host().kinds))}" if runtime is LIBRARY else "model.onnx"
        self.where = ""
        """For a title, if the model runs under something."""

    def __enter__(self) -> Self:
        title, module, package, series, _ = self.runtime
        if find_spec(module) is None:
            raise RuntimeMissing(f"{title} is not installed (`pip install {package}`)")
        try:
            self.version = self._start().partition("-")[0]
        except RunFailure as refusal:
            self.stop()
            raise RuntimeMissing(f"{title} does not start ({refusal})") from None
        if not self.version.startswith(series):
            self.stop()
            raise RuntimeMissing(f"{title} {self.version} is installed, not {series}x")
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def run(self, path: Path, outputs: Sequence[str], feeds: Sequence[Feeds]) -> list[Feeds]:
        """Load the model once, and give the outputs for each of `feeds`."""
        self.load(path, outputs)
        return [self.call(each) for each in feeds]

    def load(self, path: Path, outputs: Sequence[str]) -> None:
        if self._child is None:
            self._start()
        self._outputs = list(outputs)
        self._exchange((str(path), self._outputs))

    def unload(self) -> None:
        if self._child is not None:
            with suppress(RunFailure):
                self._exchange(())

    def call(self, feeds: Feeds) -> Feeds:
        """Run the model that was loaded last."""
        results = self._exchange(feeds)
        if len(results) != len(self._outputs):
            raise RunFailure("it returns another number of outputs")
        return dict(zip(self._outputs, results))

    def in_form_of(self, wanted: Any, got: Any) -> Any:
        """OpenCV returns floats and has no rank below 2, which a caller has to undo."""
        if self.runtime.keeps_form or not isinstance(wanted, np.ndarray) or wanted.size != got.size:
            return got
        if wanted.ndim < 2:
            got = got.reshape(wanted.shape)
        with np.errstate(all="ignore"):
            typed = got.astype(wanted.dtype)
        return typed if wanted.dtype.kind == "f" or np.array_equal(typed, got) else got

    def _start(self) -> str:
        self._child = subprocess.Popen(
            [sys.executable, "-P", self.worker, self.runtime.module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=child_environment(),
        )
        return str(self._exchange(None))

    def _exchange(self, request: object) -> Any:
        child = self._child
        assert child and child.stdin and child.stdout
        seconds = _MOST_SECONDS_TO_START if request is None else self.seconds
        watchdog = threading.Timer(seconds, child.kill)
        watchdog.daemon, started = True, time.monotonic()
        watchdog.start()
        try:
            if request is not None:
                pickle.dump(request, child.stdin)
                child.stdin.flush()
            done, value = pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = child.wait()
            self.stop()
            if time.monotonic() - started >= seconds:
                raise RunFailure(f"it gave no answer in {seconds:.0f} s") from None
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise RunFailure(f"it crashed ({cause})") from None
        finally:
            watchdog.cancel()
        if not done:
            raise RunFailure(_gist(value))
        return value

    def stop(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            with suppress(OSError), child:
                child.kill()


def _gist(message: str) -> str:
    """An error's text without the places in the runtime's source."""
    places = r"(Exception from|failed at|OpenCV\([\d.]+\)) \S+:\d+:( error:)?|(?m:^> )"
    return " ".join(re.sub(places, "", message).split())[:400].rstrip(".")

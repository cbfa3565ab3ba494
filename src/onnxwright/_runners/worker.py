"""The child process in which a deployment runtime runs: `python worker.py NAME`.

It reads pickled requests from stdin, a model to load (or none) or inputs to run it on, and answers
each on stdout. It imports only that runtime, so that it starts fast and shares no library.
"""

from __future__ import annotations

import copy
import json
import os
import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[dict[str, Any]], list[Any]]
Respond = Callable[[Any], Any]


def load_openvino(module: Any, path: str, outputs: list[str]) -> Run:
    # On a CPU with bfloat16 it would otherwise compute in that.
    model = module.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def run(feeds: dict[str, Any]) -> list[Any]:
        given = {}
        for index, port in enumerate(model.inputs):
            # An input that is passed straight through may take the output's name.
            name = next(iter(port.get_names() & feeds.keys()), None) or list(feeds)[index]
            given[index] = feeds[name]
        return list(model(given).to_tuple())

    return run


def load_opencv(module: Any, path: str, outputs: list[str]) -> Run:
    # On Windows it opens only paths in ASCII.
    net = module.dnn.readNetFromONNX(np.fromfile(path, np.uint8))

    def run(feeds: dict[str, Any]) -> list[Any]:
        for name, array in feeds.items():
            # Python's binding takes an array of three axes for an image with channels.
            net.setInput(module.Mat(array, wrap_channels=False) if array.ndim == 3 else array, name)
        return list(net.forward(outputs))

    return run


def load_onnxruntime(module: Any, path: str, outputs: list[str]) -> Run:
    session = module.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda feeds: list(session.run(outputs, feeds))


def load_library(module: Any, path: str, outputs: list[str]) -> Run:
    session = module.ExecutionSession(path)
    takes = [entry["name"] for entry in json.loads(session.input_signature())]
    gives = [entry["name"] for entry in json.loads(session.output_signature())]
    if gives != outputs:
        raise ValueError(f"its outputs are {gives}, not {outputs}")

    def run(feeds: dict[str, Any]) -> list[Any]:
        if set(takes) != feeds.keys():
            raise ValueError(f"its inputs are {takes}, not {list(feeds)}")
        return list(session.run([feeds[name] for name in takes]))

    return run


LOADERS = {
    "openvino": load_openvino,
    "cv2": load_opencv,
    "onnxruntime": load_onnxruntime,
    "onnxwright": load_library,
}


def running(module: Any) -> Respond:
    loaded: list[Run] = []

    def respond(request: Any) -> Any:
        if not isinstance(request, tuple):
            return [copy.copy(each) for each in loaded[0](request)]
        loaded[:] = [LOADERS[module.__name__](module, *request)] if request else []
        return None

    return respond


def serve(name: str, responder: Callable[[Any], Respond]) -> None:
    """`responder` gets the runtime's module."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def answer(done: bool, value: object) -> None:
        pickle.dump((done, value), answers)
        answers.flush()

    try:
        module = import_module(name)
    except Exception as error:
        answer(False, str(error))
        return
    answer(True, module.__version__)
    requests, respond = os.fdopen(0, "rb"), responder(module)
    while requests.peek(1):
        request = pickle.load(requests)
        try:
            answer(True, respond(request))
        except Exception as error:  # The runtimes' exceptions share no other base.
            answer(False, str(error))


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2]))  # onnxwright may not be installed.
    serve(sys.argv[1], running)

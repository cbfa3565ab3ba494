"""A model that runs once on text, images or sound."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from onnxwright._errors import ModelError
from onnxwright._export.exportable import Exportable
from onnxwright._hub import samples
from onnxwright._hub.checkpoint import Checkpoint
from onnxwright._hub.facade import BATCH, LENGTH, Facade, Tensors
from onnxwright._hub.tasks import FEATURES

_PIXELS = "pixel_values"
_SAMPLES = {
    "input_ids": samples.text,
    _PIXELS: samples.images,
    "input_values": samples.sounds,
    "input_features": samples.sounds,
}
_SIZES = {
    _PIXELS: {2: "height", 3: "width"},
    "pixel_mask": {1: "mask_height", 2: "mask_width"},
    "input_features": {},
}
"""Any other input has a length, on axis 1."""


def example_for(checkpoint: Checkpoint, module: Any) -> Tensors:
    accepted, main = inspect.signature(module.forward).parameters, checkpoint.model.main_input_name
    if main not in _SAMPLES:
        raise ModelError(
            f"{type(module).__name__} takes '{main}', which is no text, image or sound."
            " Export it with an example of your own, as FILE.py:FUNCTION."
        )
    example = _SAMPLES[main](checkpoint, accepted)
    if main == "input_ids" and _PIXELS in accepted:  # It matches texts with images.
        example |= samples.images(checkpoint, accepted)
    return example


def encoder(checkpoint: Checkpoint, module: Any, only: str | None = None) -> list[Exportable]:
    """With open sizes if the model takes others, and then with those of its preprocessor."""
    example = example_for(checkpoint, module)
    options = (
        {"use_cache": False} if "use_cache" in inspect.signature(module.forward).parameters else {}
    )

    def results(inputs: Tensors) -> Any:
        return module.forward(**inputs, **options, return_dict=True)

    names = [only] if only else _outputs(checkpoint, results(example))

    def forward(inputs: Tensors) -> Tensors:
        found = results(inputs)
        return {name: found[name] for name in names}

    checkpoint.require_trained(forward(example))
    is_paired = {"input_ids", _PIXELS} <= example.keys()
    batches = {
        name: {0: "image_batch_size" if is_paired and name.startswith("pixel") else BATCH}
        for name in example
    }
    sizes = {name: _SIZES.get(name, {1: LENGTH}) for name in example}
    facade = Facade(checkpoint.model, forward)
    lengths = {
        name: sizes[name] if "input_ids" in example and name not in _SIZES else {}
        for name in example
    }
    # A row of a fixed size may be large, like Whisper's 30 seconds, so two batches have to do.
    rows = [{name: tensor[:count] for name, tensor in example.items()} for count in (1, 2)]
    trials = None if any(lengths.values()) else partial(iter, rows)
    axes = {name: batches[name] | lengths[name] for name in example}
    fixed = facade.exportable(example, axes, trials)
    if sizes == lengths or not _takes_smaller(facade, example, sizes):
        return [fixed]
    note = "The model could not be exported for every size, so it takes that of its preprocessor."
    axes = {name: batches[name] | sizes[name] for name in example}
    return [
        Facade(checkpoint.model, forward).exportable(example, axes),
        replace(fixed, notes=[note]),
    ]


def _outputs(checkpoint: Checkpoint, results: Any) -> list[str]:
    """What the task is for. A checkpoint that was saved with a head often lacks the pooler."""
    names = [name for name, each in results.items() if isinstance(each, torch.Tensor)]
    if checkpoint.task != FEATURES:
        return [name for name in names if "hidden_state" not in name]
    return [name for name in names if name != "pooler_output" or not results[name].isnan().all()]


def _takes_smaller(
    forward: Callable[[Tensors], Tensors], example: Tensors, sizes: dict[str, dict[int, str]]
) -> bool:
    smaller = {
        name: tensor[
            tuple(
                slice(n // 2 if axis in sizes[name] else n) for axis, n in enumerate(tensor.shape)
            )
        ]
        for name, tensor in example.items()
    }
    try:
        forward(smaller)
    except (ValueError, RuntimeError, AssertionError):
        return False
    return True

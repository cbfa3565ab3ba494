"""A decoder as one graph for the prompt and for each token, with optimum's names."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from transformers import Cache, DynamicCache, DynamicLayer

from onnxwright._errors import ModelError
from onnxwright._export.exportable import Exportable
from onnxwright._hub.checkpoint import Checkpoint
from onnxwright._hub.facade import BATCH, LENGTH, Facade, Tensors
from onnxwright._hub.samples import token_ids

PAST, PRESENT = "past_key_values", "present"
CACHE_AXES = {0: BATCH, 2: "past_sequence_length"}
_TOKEN_AXES = {
    "input_ids": {0: BATCH, 1: LENGTH},
    "attention_mask": {0: BATCH, 1: "total_sequence_length"},
    "position_ids": {0: BATCH, 1: LENGTH},
}
_PROMPT, _PADDING, _STEPS, _CHUNK = 12, 5, 3, 4
_LIMITS = "sliding_window attention_chunk_size window_size original_max_position_embeddings".split()
_LONGEST_PAST = 8192


def cache_argument(model: Any) -> str:
    """Later releases of transformers have renamed it."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else PAST


def filled_cache(inputs: Tensors, part: str = "") -> Any:
    """Without a config, a cache keeps every position, and the model's mask applies a window."""
    cache: Any = DynamicCache()
    for name, keys in inputs.items():
        if name.startswith(PAST) and name.endswith(f"{part}.key"):
            index, values = int(name.split(".")[1]), inputs[name.removesuffix("key") + "value"]
            cache.layers += [DynamicLayer() for _ in range(len(cache.layers), index + 1)]
            layer = cache.layers[index]
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
    return cache


def presents(cache: Any, part: str = "") -> Tensors:
    return {
        f"{PRESENT}.{index}{part}.{kind}": tensor
        for index, layer in enumerate(cache.layers)
        if layer.is_initialized
        for kind, tensor in (("key", layer.keys), ("value", layer.values))
    }


def as_past(results: Tensors) -> Tensors:
    return {
        name.replace(PRESENT, PAST, 1): tensor
        for name, tensor in results.items()
        if name.startswith(PRESENT)
    }


def emptied(past: Tensors, batch: int) -> Tensors:
    return {name: tensor[:batch, :, :0] for name, tensor in past.items()}


def likeliest(results: Tensors) -> torch.Tensor:
    return results["logits"][:, -1:].argmax(-1)


def decoder(checkpoint: Checkpoint, last_logits: bool) -> Exportable:
    model = checkpoint.model
    accepted = inspect.signature(model.forward).parameters
    _require_keys_and_values(model)

    def forward(inputs: Tensors) -> Tensors:
        offered = {name: inputs[name] for name in _TOKEN_AXES}
        offered_options = {"logits_to_keep": int(last_logits), "use_cache": True}
        given = {k: v for k, v in (offered | offered_options).items() if k in accepted}
        given[cache_argument(model)] = cache = filled_cache(inputs)
        logits = model.forward(**given, return_dict=True).logits
        return {"logits": logits[:, -1:] if last_logits else logits} | presents(cache)

    def prompt(batch: int, length: int, padding: int = 0) -> Tensors:
        ids = token_ids(model.config, checkpoint.tokenizer, batch, length)
        mask = torch.ones_like(ids)
        ids[-1], mask[-1, :padding] = ids[-1].roll(padding), 0
        return _inputs(ids, mask, {})

    def step(inputs: Tensors, ids: torch.Tensor | None = None) -> Tensors:
        results = forward(inputs)
        ids = likeliest(results) if ids is None else ids
        mask = torch.cat([inputs["attention_mask"], torch.ones_like(ids)], 1)
        return _inputs(ids, mask, as_past(results))

    def generating() -> Iterator[Tensors]:
        for batch, length, padding, steps in ((2, _PROMPT, _PADDING, _STEPS), (1, 1, 0, 1)):
            yield (inputs := prompt(batch, length, padding) | emptied(past, batch))
            for _ in range(steps):
                yield (inputs := step(inputs))
            yield (inputs := step(inputs, prompt(batch, _CHUNK)["input_ids"]))
        for window in _windows(model.config.get_text_config()):
            yield _after_repeats(inputs, window)

    checkpoint.require_trained(forward(prompt(2, _PROMPT)))
    example = step(prompt(2, 5), prompt(2, 3)["input_ids"])
    past = {name: tensor for name, tensor in example.items() if name.startswith(PAST)}
    axes = _TOKEN_AXES | dict.fromkeys(past, CACHE_AXES)
    return Facade(model, forward).exportable(example, axes, generating)


def _inputs(ids: torch.Tensor, mask: torch.Tensor, past: Tensors) -> Tensors:
    positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
    return {"input_ids": ids, "attention_mask": mask, "position_ids": positions} | past


def _windows(config: Any) -> list[int]:
    """The lengths at which attention begins to leave tokens out, or to rescale positions."""
    longest = getattr(config, "max_position_embeddings", None) or _LONGEST_PAST + _CHUNK + 1
    sizes = {getattr(config, name, None) for name in _LIMITS}
    return sorted(
        n for n in sizes if isinstance(n, int) and 0 < n <= _LONGEST_PAST if n + _CHUNK < longest
    )


def _after_repeats(inputs: Tensors, length: int) -> Tensors:
    """The same tokens after a long past, which is cheaper to repeat than to generate."""
    ids = inputs["input_ids"]
    past = {
        name: tensor[:, :, torch.arange(length) % tensor.shape[2]]
        for name, tensor in inputs.items()
        if name.startswith(PAST)
    }
    return _inputs(ids, ids.new_ones(len(ids), length + ids.shape[1]), past)


def _require_keys_and_values(model: Any) -> None:
    """Recurrent states, for one, take other code for a prompt than for a token."""
    results = model(torch.ones(1, 2, dtype=torch.long), use_cache=True, return_dict=True)
    cache = next((each for each in results.values() if isinstance(each, Cache)), None)
    kinds = {type(layer).__name__ for layer in getattr(cache, "layers", ())}
    if not kinds or kinds - {"DynamicLayer", "DynamicSlidingWindowLayer"}:
        raise ModelError(
            f"{type(model).__name__} does not keep a cache of keys and values alone, so one graph"
            " cannot serve its prompt and its steps. Export it as FILE.py:FUNCTION instead."
        )

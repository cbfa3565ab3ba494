"""Recognize a decoder that keeps a cache, and build its inputs for a prompt and for each step."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxwright._dims import symbol
from onnxwright._errors import UsageError
from onnxwright._inputs.fitting import DeclaredInputs
from onnxwright._ir import Array, Fact, Model, dtypes
from onnxwright._ir.types import fact_from_type

IDS, MASK, LOGITS = "input_ids", "attention_mask", "logits"
_DERIVED_RANKS = {
    MASK: 2,
    "position_ids": 2,
    "cache_position": 1,
    "use_cache_branch": 1,
    "num_logits_to_keep": 0,
}
_LEAST_VOCABULARY = 16
"""For a model that does not say how many tokens it knows."""


@dataclass(frozen=True)
class Decoder:
    inputs: Mapping[str, Fact]
    caches: Mapping[str, str]
    """For each input that is a cache, the output that extends it."""
    vocabulary: int | None

    @staticmethod
    def of(model: Model) -> Decoder | None:
        """None unless token ids and the last step's results determine every input."""
        inputs = {value.name: value.fact for value in DeclaredInputs(model).required}
        outputs = {each.name: each for each in model.graph.declared_outputs}
        caches = {
            name: present
            for name, fact in inputs.items()
            for present in _presents(name)
            if present in outputs and 1 <= len(_dynamic_axes(fact)) <= 2
        }
        ranks = {IDS: 2, **_DERIVED_RANKS}
        others = {name: fact for name, fact in inputs.items() if name not in caches}
        if not (caches and LOGITS in outputs and IDS in others) or any(
            name not in ranks or fact.rank != ranks[name] for name, fact in others.items()
        ):
            return None
        if inputs[IDS].dtype not in dtypes.INDICES or 1 not in _dynamic_axes(inputs[IDS]):
            return None
        inferred = next((v.shape for v in model.graph.outputs if v.name == LOGITS), None)
        shapes = (fact_from_type(outputs[LOGITS].type, symbol).shape, inferred)
        widths = (shape[-1] for shape in shapes if shape and isinstance(shape[-1], int))
        return Decoder(inputs, caches, next(widths, None))

    @property
    def batch(self) -> int | None:
        """The number of sequences, if the model fixes it."""
        size = (self.inputs[IDS].shape or ())[0]
        return size if isinstance(size, int) else None

    def made_up_ids(self, batch: int, length: int) -> Array:
        random = np.random.default_rng([batch, length])
        return random.integers(self.vocabulary or _LEAST_VOCABULARY, size=(batch, length))

    def require_tokens(self, ids: Array, mask: Array, subject: str) -> None:
        if not ids.size or mask.shape != ids.shape:
            raise UsageError(
                f"{subject}: a prompt needs tokens, and a mask of their shape if it has one."
                f" They are {list(ids.shape)} and {list(mask.shape)}."
            )
        if (unknown := ids[(ids < 0) | (ids >= (self.vocabulary or np.inf))]).size:
            raise UsageError(
                f"{subject}: the model has no token {unknown[0]}. Use its own tokenizer."
            )

    def real_ids(
        self, prompts: Iterable[Mapping[str, Any]], batch: int, length: int
    ) -> Array | None:
        """The starts of the first sequences, without padding. Too few or too short ones repeat."""
        rows = (
            row[np.resize(mask[::-1], len(row))[::-1] != 0]
            for feeds in prompts
            for row, mask in zip(feeds[IDS], feeds.get(MASK, np.ones_like(feeds[IDS])))
        )
        starts = [np.resize(row, length) for row in rows if row.size]
        return np.resize(starts, (batch, length)) if starts else None

    def prompt(self, ids: Array, mask: Array | None = None) -> dict[str, Any]:
        """The inputs for `ids`, of [batch, length], on an empty cache. `mask` is 0 for padding."""
        empty = {name: self._empty_cache(self.inputs[name], len(ids)) for name in self.caches}
        return self._feeds(ids, np.ones_like(ids) if mask is None else mask, empty)

    def padded_prompt(self, ids: Array) -> dict[str, Any]:
        """In a batch, the last sequence is padded on the left, if the model takes a mask."""
        mask = np.ones_like(ids)
        if len(ids) > 1 and MASK in self.inputs:
            mask[-1, : ids.shape[1] // 3] = 0
        return self.prompt(ids, mask)

    def step(
        self, feeds: Mapping[str, Any], results: Mapping[str, Any], ids: Array
    ) -> dict[str, Any]:
        """The inputs after `feeds` gave `results`, for the further tokens `ids`."""
        caches = self.cache_after(results)
        if MASK in feeds:
            before = feeds[MASK]
        else:
            axes = {name: self._length_axes(self.inputs[name]) for name in caches}
            past = max((caches[n].shape[axis] for n in caches for axis in axes[n]), default=0)
            before = np.ones((len(ids), past), ids.dtype)
        return self._feeds(ids, np.concatenate([before, np.ones_like(ids)], 1), caches)

    def cache_after(self, results: Mapping[str, Any]) -> dict[str, Any]:
        return {name: results[present] for name, present in self.caches.items()}

    def _feeds(self, ids: Array, mask: Array, caches: Mapping[str, Array]) -> dict[str, Any]:
        past = mask.shape[1] - ids.shape[1]
        offered = {
            IDS: ids,
            MASK: mask,
            "position_ids": np.maximum((mask != 0).cumsum(1) - 1, 0)[:, past:],
            "cache_position": np.arange(past, mask.shape[1]),
            "use_cache_branch": [past > 0],
            "num_logits_to_keep": 0,  # Which stands for all.
            **caches,
        }
        return {
            name: np.asarray(offered[name], dtypes.to_numpy(fact.dtype), order="C")
            for name, fact in self.inputs.items()
        }

    def _length_axes(self, cache: Fact) -> list[int]:
        """One, or none for a recurrent state."""
        axes = _dynamic_axes(cache)
        return axes[1:] if len(axes) > 1 or self.batch is None else axes

    def _empty_cache(self, cache: Fact, batch: int) -> Array:
        shape = [size if isinstance(size, int) else batch for size in cache.shape or ()]
        for axis in self._length_axes(cache):
            shape[axis] = 0
        return np.zeros(shape, dtypes.to_numpy(cache.dtype))


def _presents(past: str) -> list[str]:
    """What exporters call the output for a cache, as in `past_key_values.0.key` or `past_0`."""
    if not past.startswith("past"):
        return []
    return [re.sub(start, "present", past) for start in ("^past", "^past_key_values")]


def _dynamic_axes(fact: Fact) -> list[int]:
    return [axis for axis, size in enumerate(fact.shape or ()) if not isinstance(size, int)]

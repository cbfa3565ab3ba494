"""Inputs like those that a model will meet."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from onnxwright._errors import UsageError
from onnxwright._hub.checkpoint import Checkpoint
from onnxwright._hub.facade import Tensors

_TEXTS = (
    "The harbour was quiet before dawn, and the first boats left without a sound. By noon the"
    " wind had turned, so that 3 of the 12 came back early, their nets still dry and folded.",
    "Why does bread rise? Yeast feeds on the sugars in the flour and gives off carbon dioxide,"
    " which the dough traps in thousands of small bubbles until the oven's heat sets them.",
    "def mean(values):\n    return sum(values) / len(values)\n\nprint(mean([2, 4, 9]))  # 5.0",
)
_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_LENGTH = 14


def token_ids(config: Any, tokenizer: Any, batch: int, length: int) -> torch.Tensor:
    """Real text if there is a tokenizer whose tokens the model knows."""
    vocabulary = config.get_text_config().vocab_size
    rows = [tokenizer(text)["input_ids"] for text in _TEXTS] if tokenizer else []
    if rows and all(row and max(row) < vocabulary for row in rows):
        return torch.tensor([(rows[at % len(rows)] * length)[:length] for at in range(batch)])
    random = torch.Generator().manual_seed(batch * length)
    return torch.randint(min(3, vocabulary - 1), vocabulary, (batch, length), generator=random)


def text(checkpoint: Checkpoint, accepted: Collection[str]) -> Tensors:
    """Two rows, of which the second is padded."""
    tokenizer, config = checkpoint.tokenizer, checkpoint.model.config
    if tokenizer and tokenizer.pad_token:
        rows = [_TEXTS[0], _TEXTS[1].partition("?")[0]]
        made = tokenizer(
            rows, padding=True, truncation=True, max_length=_LENGTH, return_tensors="pt"
        )
        return {name: made[name] for name in _TEXT_INPUTS if name in made and name in accepted}
    ids = token_ids(config, tokenizer, 2, _LENGTH)
    mask, kinds = torch.ones_like(ids), getattr(config, "type_vocab_size", 0)
    mask[1, _LENGTH // 2 :] = 0
    made = dict(zip(_TEXT_INPUTS, [ids, mask, 1 - mask] if kinds > 1 else [ids, mask]))
    return {name: tensor for name, tensor in made.items() if name in accepted}


def images(checkpoint: Checkpoint, accepted: Collection[str]) -> Tensors:
    config = getattr(checkpoint.model.config, "encoder", checkpoint.model.config)
    config = getattr(config, "vision_config", config)
    random, channels = np.random.default_rng(0), getattr(config, "num_channels", 3)
    if processor := checkpoint.preprocessor("AutoImageProcessor"):
        pictures = random.integers(256, size=(2, 240, 240, channels), dtype=np.uint8)
        made = processor(images=list(pictures), return_tensors="pt")
        return {name: tensor for name, tensor in made.items() if name in accepted}
    size = np.broadcast_to(getattr(config, "image_size", 224), 2)
    return {"pixel_values": torch.from_numpy(random.standard_normal((2, channels, *size), "f"))}


def sounds(checkpoint: Checkpoint, accepted: Collection[str]) -> Tensors:
    if not (extractor := checkpoint.preprocessor("AutoFeatureExtractor")):
        raise UsageError("The model has no preprocessor_config.json, which tells its input's form.")
    rate = extractor.sampling_rate
    count = getattr(extractor, "n_samples", rate)  # Padding would only repeat one frame.
    seconds = np.arange(count, dtype=np.float32) / rate
    sweeps = [np.sin(2000 * (seconds % period) ** 2) / 4 for period in (0.7, 1.1)]
    noise = np.random.default_rng(0).standard_normal((2, count), "f") / 50
    made = extractor(list(sweeps + noise), sampling_rate=rate, return_tensors="pt")
    return {
        name: tensor if tensor.is_floating_point() else tensor.long()
        for name, tensor in made.items()
        if name in accepted
    }

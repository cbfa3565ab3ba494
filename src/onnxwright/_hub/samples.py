"""Inputs like those that a model will meet."""

from __future__ import annotations

from typing import Any

import torch

_TEXTS = (
    "The harbour was quiet before dawn, and the first boats left without a sound. By noon the"
    " wind had turned, so that 3 of the 12 came back early, their nets still dry and folded.",
    "Why does bread rise? Yeast feeds on the sugars in the flour and gives off carbon dioxide,"
    " which the dough traps in thousands of small bubbles until the oven's heat sets them.",
    "def mean(values):\n    return sum(values) / len(values)\n\nprint(mean([2, 4, 9]))  # 5.0",
)


def token_ids(config: Any, tokenizer: Any, batch: int, length: int) -> torch.Tensor:
    """Real text if there is a tokenizer whose tokens the model knows."""
    vocabulary = config.get_text_config().vocab_size
    rows = [tokenizer(text)["input_ids"] for text in _TEXTS] if tokenizer else []
    if rows and all(row and max(row) < vocabulary for row in rows):
        return torch.tensor([(rows[at % len(rows)] * length)[:length] for at in range(batch)])
    random = torch.Generator().manual_seed(batch * length)
    return torch.randint(min(3, vocabulary - 1), vocabulary, (batch, length), generator=random)

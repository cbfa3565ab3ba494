"""Passages of a text file, as the token ids of the model beside which the tokenizer lies."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from onnxwright._errors import UsageError
from onnxwright._ir import Array

SUFFIXES = (".txt", ".md", ".raw")
_TOKENS = 256
_CHARACTERS, _MOST_CHARACTERS = 4 * _TOKENS, 16 * _TOKENS
"""What a passage usually needs, and what it may."""
_FEWEST_CHARACTERS = 200
_OTHER_WAY = "or give token ids: numpy.savez(path, input_ids=ids)."


def passages(path: Path, model: Path | None, most: int) -> Iterator[Array]:
    """Each of [1, length], from all over the text."""
    text, folder = _text(path), _tokenizer_folder(path, model)
    tokenizer = _tokenizer(folder / "tokenizer.json")
    tokenizer.no_padding()
    tokenizer.enable_truncation(min(_TOKENS, _positions(folder / "config.json")))
    count = min(most, max(2, len(text) // _CHARACTERS))
    step = len(text) // count
    for start in range(0, count * step, step):
        if ids := tokenizer.encode(text[start : start + min(step, _MOST_CHARACTERS)]).ids:
            yield np.array([ids])


def _text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{path} is not text in UTF-8. Save it in that encoding.")
    if len(text) < _FEWEST_CHARACTERS:
        raise UsageError(
            f"{path} has {len(text)} characters, and {_FEWEST_CHARACTERS} are the least."
            " Some 40,000 calibrate well."
        )
    return text


def _tokenizer_folder(text: Path, model: Path | None) -> Path:
    folders = model.absolute().parents[:2] if model else ()
    for folder in folders:
        if (folder / "tokenizer.json").is_file():
            return folder
    where = f"in {' or '.join(map(str, folders))}" if folders else "beside the model's file"
    raise UsageError(f"The text {text} needs a tokenizer.json {where}. Put it there, {_OTHER_WAY}")


def _tokenizer(path: Path) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise UsageError(f"Text needs a package: pip install tokenizers, {_OTHER_WAY}") from None
    try:
        return Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # It raises no narrower kind.
        raise UsageError(f"Cannot read the tokenizer {path}: {error}.") from None


def _positions(config: Path) -> int:
    """How many the model has, if it says so."""
    try:
        settings = json.loads(config.read_bytes())
        return int(settings.get("n_positions") or settings["max_position_embeddings"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return _TOKENS

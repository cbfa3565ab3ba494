"""How far a quantized decoder's next tokens are from the original's. It is reported only."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxwright._inputs import Feeds
from onnxwright._inputs.decoders import LOGITS, MASK
from onnxwright._io import Document
from onnxwright._ir import Array
from onnxwright._quantization.all_logits import with_all_logits
from onnxwright._runners.onnxruntime import OnnxRuntime
from onnxwright._runners.runner import RunFailure, Runner

_ROWS_AT_ONCE = 32


class Predictions(NamedTuple):
    """Means over the positions that are no padding."""

    kl_divergence: float
    top1_agreement: float


def compared(exact: Document, quantized: Runner, samples: Sequence[Feeds]) -> Predictions | None:
    reference = OnnxRuntime(with_all_logits(exact))
    opened, found = quantized.of(with_all_logits(quantized.document)), list[Array]()
    try:
        with reference.open() as first, opened.open() as second:
            for feeds in samples:
                wanted, got = (_rows(run(feeds)[LOGITS], feeds) for run in (first, second))
                if wanted.shape != got.shape:
                    return None
                for at in range(0, len(wanted), _ROWS_AT_ONCE):
                    found.append(_measures(*(e[at : at + _ROWS_AT_ONCE] for e in (wanted, got))))
    except RunFailure:
        return None
    means = np.concatenate(found).mean(0) if found else np.nan
    return Predictions(*np.maximum(means, 0).tolist()) if np.isfinite(means).all() else None


def _rows(logits: Array, feeds: Feeds) -> Array:
    if MASK in feeds and logits.ndim == 3:
        logits = logits[feeds[MASK][:, -logits.shape[1] :] != 0]
    return logits.reshape(-1, logits.shape[-1])


def _measures(wanted: Array, got: Array) -> Array:
    with np.errstate(all="ignore"):
        first, second = _log_softmax(wanted), _log_softmax(got)
        terms = np.where(first > -np.inf, np.exp(first) * (first - second), 0)
    return np.stack([terms.sum(-1), wanted.argmax(-1) == got.argmax(-1)], -1)


def _log_softmax(logits: Array) -> Array:
    shifted: Array = logits.astype(np.float32) - logits.max(-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted

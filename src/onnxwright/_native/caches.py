"""Which inputs and outputs of a decoder are its cache of keys and values."""

from __future__ import annotations

import re

from onnxwright._results import Signature

_PAST = re.compile(r"past_key_values(\.\d+(\.decoder)?\.(key|value))")


def cache_pairs(signature: Signature) -> dict[int, int]:
    """For each input `[batch, heads, length, width]`, the output that it gets in the next call."""
    outputs = {entry.name: (index, entry) for index, entry in enumerate(signature.outputs)}
    pairs = {}
    for index, past in enumerate(signature.inputs):
        named, dims = _PAST.fullmatch(past.name), past.dims or []
        if named and f"present{named[1]}" in outputs and len(dims) == 4:
            partner, present = outputs[f"present{named[1]}"]
            is_alike = present.type == past.type and len(present.dims or ()) == 4
            if is_alike and dims[2] < 0 <= min(dims[1], dims[3]):
                pairs[index] = partner
    return pairs

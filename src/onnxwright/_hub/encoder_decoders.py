"""The decoder of an encoder-decoder as one graph, which clients know as the merged one."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from transformers import EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from onnxwright._export.exportable import Exportable
from onnxwright._hub.checkpoint import Checkpoint
from onnxwright._hub.decoders import (
    CACHE_AXES,
    as_past,
    cache_argument,
    emptied,
    filled_cache,
    likeliest,
    presents,
)
from onnxwright._hub.encoders import example_for
from onnxwright._hub.facade import BATCH, Facade, Tensors
from onnxwright._hub.samples import token_ids

_STATES, _MASK = "encoder_hidden_states", "encoder_attention_mask"
_OWN, _CROSS = ".decoder", ".encoder"
_ENCODED = {0: BATCH, 1: "encoder_sequence_length"}
_AXES = {
    "input_ids": {0: BATCH, 1: "decoder_sequence_length"},
    _STATES: _ENCODED,
    _MASK: _ENCODED,
}
_CROSS_AXES = {0: BATCH, 2: "past_encoder_sequence_length"}
_STEPS = 3


def merged_decoder(checkpoint: Checkpoint, last_logits: bool) -> Exportable:
    """The graph appends the keys and values of those encoder states that its cache lacks: all at
    first, and later none. So it needs no `use_cache_branch`.
    """
    model, encoder = checkpoint.model, checkpoint.model.get_encoder()
    source = example_for(checkpoint, encoder)
    encoded = {_STATES: encoder(**source, return_dict=True).last_hidden_state}
    if "input_ids" in source:
        encoded[_MASK] = source["attention_mask"]

    def forward(inputs: Tensors) -> Tensors:
        own, cross = filled_cache(inputs, _OWN), filled_cache(inputs, _CROSS)
        cache, states, mask = EncoderDecoderCache(own, cross), inputs[_STATES], inputs.get(_MASK)
        if torch.compiler.is_exporting():
            cache.is_updated = dict.fromkeys(cache.is_updated, False)
            known = cross.layers[0].keys.shape[2]
            states = states.index_select(1, torch.arange(known, states.shape[1]))
            if mask is not None:  # The model would make one that covers the new states only.
                bias = torch.where(mask != 0, 0.0, torch.finfo(states.dtype).min)
                mask = bias[:, None, None].expand(-1, 1, inputs["input_ids"].shape[1], -1)
        given = {cache_argument(model): cache} | ({} if mask is None else {"attention_mask": mask})
        logits = model.forward(
            encoder_outputs=BaseModelOutput(last_hidden_state=states),
            decoder_input_ids=inputs["input_ids"],
            use_cache=True,
            return_dict=True,
            **given,
        ).logits
        caches = sorted((presents(own, _OWN) | presents(cross, _CROSS)).items(), key=_layer)
        return {"logits": logits[:, -1:] if last_logits else logits, **dict(caches)}

    def prompt(batch: int, length: int) -> Tensors:
        ids = token_ids(
            model.config.get_text_config(decoder=True), checkpoint.tokenizer, batch, length
        )
        return {"input_ids": ids} | {name: tensor[:batch] for name, tensor in encoded.items()}

    def generating() -> Iterator[Tensors]:
        for batch, length, steps in ((2, 1, _STEPS), (1, 4, 1)):
            inputs = prompt(batch, length) | emptied(past, batch)
            yield inputs
            for _ in range(steps):
                results = forward(inputs)
                inputs = inputs | {"input_ids": likeliest(results)} | as_past(results)
                yield inputs
        yield inputs | prompt(1, 3)
        yield {name: tensor[:, :1] for name, tensor in prompt(1, 1).items()} | emptied(past, 1)

    first = forward(prompt(2, 5))
    checkpoint.require_trained(first)
    past = as_past(first)
    # Traced with some of the encoder's keys, so that neither part of them is special.
    known = encoded[_STATES].shape[1] // 2 - 1
    partial = {name: t[:, :, :known] if _CROSS in name else t for name, t in past.items()}
    axes = _AXES | {name: _CROSS_AXES if _CROSS in name else CACHE_AXES for name in past}
    example = prompt(2, 3) | partial
    return Facade(model, forward).exportable(example, axes, generating, list(first))


def _layer(entry: tuple[str, torch.Tensor]) -> int:
    return int(entry[0].split(".")[1])

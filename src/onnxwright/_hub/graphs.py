"""The graphs into which a model is parted, by the names that clients look for."""

from __future__ import annotations

from onnxwright._errors import ModelError, OnnxwrightError, UsageError
from onnxwright._export.exportable import Exportable
from onnxwright._hub.checkpoint import Checkpoint
from onnxwright._hub.decoders import decoder
from onnxwright._hub.encoder_decoders import merged_decoder
from onnxwright._hub.encoders import encoder
from onnxwright._hub.tasks import FEATURES, GENERATION

_STATES = "last_hidden_state"


def graphs(checkpoint: Checkpoint, last_logits: bool) -> dict[str, list[Exportable]]:
    """For each file, the forms to try in turn."""
    try:
        return _parts(checkpoint, last_logits)
    except (OnnxwrightError, MemoryError):
        raise
    except Exception as error:  # It is the model's code that runs here.
        text = " ".join(str(error).split())[:300].rstrip(".")
        raise ModelError(
            f"{type(checkpoint.model).__name__} fails on the usual inputs for {checkpoint.task}"
            f" ({type(error).__name__}: {text}). Export it with an example of your own, as"
            " FILE.py:FUNCTION."
        ) from error


def _parts(checkpoint: Checkpoint, last_logits: bool) -> dict[str, list[Exportable]]:
    model, task = checkpoint.model, checkpoint.task
    has_two_parts = model.config.is_encoder_decoder
    if task == GENERATION:
        return {"model.onnx": [decoder(checkpoint, last_logits)]}
    if model.can_generate() and has_two_parts and task != "fill-mask":
        return {
            "encoder_model.onnx": encoder(checkpoint, model.get_encoder(), _STATES),
            "decoder_model_merged.onnx": [merged_decoder(checkpoint, last_logits)],
        }
    if task == "image-to-text":
        raise ModelError(
            f"{type(model).__name__} feeds images to a decoder, which cannot be exported."
            f" Its text part may be, with --task {GENERATION}."
        )
    if last_logits:
        raise UsageError(f"--logits last is for a model that generates, and this is for {task}.")
    part = model.get_encoder() if has_two_parts and task == FEATURES else model
    return {"model.onnx": encoder(checkpoint, part)}

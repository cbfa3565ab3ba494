"""The graphs into which a model is parted, by the names of their files."""

from __future__ import annotations

from onnxwright._export.exportable import Exportable
from onnxwright._hub.checkpoint import Checkpoint
from onnxwright._hub.decoders import decoder


def graphs(checkpoint: Checkpoint, last_logits: bool) -> dict[str, Exportable]:
    return {"model.onnx": decoder(checkpoint, last_logits)}

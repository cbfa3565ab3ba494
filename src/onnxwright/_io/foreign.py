"""Recognize the files that people mistake for ONNX models."""

from __future__ import annotations

import re

_EXPORT_FIRST = "Export the model to ONNX first."
_SIGNATURES = [
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model. Run `git lfs pull`."),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--|meta|script)",
        "is an HTML or XML page, not a model. The download probably hit a sign-in or preview page.",
    ),
    (
        rb"PK\x03\x04.*(data\.pkl|archive_format)",
        f"is a PyTorch checkpoint (a zip archive), not an ONNX model. {_EXPORT_FIRST}",
    ),
    (rb"PK(\x03\x04|\x05\x06)", "is a zip archive, not an ONNX model. Unpack it first."),
    (rb"\x80[\x02-\x05]", f"is a pickle, such as an old PyTorch checkpoint. {_EXPORT_FIRST}"),
    (rb"\x1f\x8b|\xfd7zXZ|BZh\d|\x28\xb5\x2f\xfd|.{257}ustar", "is an archive. Unpack it first."),
    (rb"\x89HDF", f"is an HDF5 file, such as a Keras model. {_EXPORT_FIRST}"),
    (rb".{4}TFL3", f"is a TensorFlow Lite model. {_EXPORT_FIRST}"),
    (rb".{4}ORTM", "is in onnxruntime's own .ort format. Use the ONNX file that it was made from."),
    (rb"GGUF", f"is a GGUF file. {_EXPORT_FIRST}"),
    (rb'.{4}\0{4}\{"', f"is a safetensors file, which holds weights but no graph. {_EXPORT_FIRST}"),
    (rb'\s*\{\s*"', "is JSON, not an ONNX model."),
]


def foreign_kind(head: bytes) -> str | None:
    """What a file that starts with `head` is, as the end of a sentence about it."""
    matches = (meaning for start, meaning in _SIGNATURES if re.match(start, head, re.DOTALL))
    return next(matches, None)

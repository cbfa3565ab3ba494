"""ONNX's text format."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

import onnx.parser
import onnx.printer
from onnx import ModelProto, TensorProto, numpy_helper

from onnxwright._errors import UsageError
from onnxwright._io.external import tensors_in

_SUFFIXES = (".onnxtxt", ".onnxtext")
_OTHER_FORMATS = (".textproto", ".prototxt", ".pbtxt", ".txtpb", ".json", ".onnxjson")
_MOST_BRACKETS = 100
_TOKENS = re.compile(r'(?s)"(?:[^"\\]|\\.)*+"?|#[^\n]*|[(){}]|(?P<odd>[^\t-\r -~])')


def is_text(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def refuse_other_formats(path: Path) -> None:
    """`onnx.load` goes by these suffixes, so a binary model under one of them would not open."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UsageError(
            f"{path} is named like protobuf text or JSON. Use .onnx or .onnxtxt;"
            " onnx.load and onnx.save convert between the formats."
        )


def parse_text(data: bytes, path: Path) -> ModelProto:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{path} is named like ONNX text, but is not UTF-8 or UTF-16.") from None
    text = re.sub(r"\r\n?", "\n", text).rstrip("\x1a")
    if "\0" in text:
        raise UsageError(f"{path} is named like ONNX text, but holds NUL characters.")
    depth = 0
    # The parser recurses without a limit, and would overflow the stack.
    for match in _TOKENS.finditer(text):
        token = match[0]
        if match["odd"]:
            line = text.count("\n", 0, match.start()) + 1
            raise UsageError(
                f"{path} has the character U+{ord(token):04X} in line {line}. ONNX text allows"
                " only plain ASCII outside quotes and comments."
            )
        depth += (token in "({") - (token in ")}")
        if depth > _MOST_BRACKETS:
            raise UsageError(f"{path} nests brackets deeper than the limit of {_MOST_BRACKETS}.")
    try:
        return onnx.parser.parse_model(text)
    except Exception as error:  # The parser raises several unrelated types.
        detail = error.args[0] if error.args else error
        reason = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
        raise UsageError(f"{path} is not valid ONNX text: {reason[:400]}") from None


def format_text(model: ModelProto) -> bytes:
    """The model as text, provided that the text reads back as the same model."""
    try:
        text = onnx.printer.to_text(model)
        faithful = _canonical(onnx.parser.parse_model(text)) == _canonical(model)
    except Exception:
        faithful = False
    if not faithful:
        raise UsageError(
            "ONNX's text format cannot hold all of this model (it drops doc strings, node"
            " metadata, sparse tensors and some element types). Write a .onnx file instead."
        )
    return text.encode()


def _canonical(model: ModelProto) -> bytes:
    """The model's bytes, without the differences in encoding that text does not keep."""
    copy = ModelProto()
    copy.CopyFrom(model)
    for tensor in tensors_in(copy):
        if tensor.data_type not in (TensorProto.UNDEFINED, TensorProto.STRING):
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    pending = [copy]
    while pending:
        message = pending.pop()
        for field, content in message.ListFields():
            if field.message_type is not None:
                pending += [content] if hasattr(content, "ListFields") else content
            elif content in ("", 0) and field.containing_oneof is None:
                message.ClearField(field.name)
    return copy.SerializeToString()

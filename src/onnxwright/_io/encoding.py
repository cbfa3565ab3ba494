"""Find names that are not UTF-8. Protobuf hands those out as bytes instead of refusing them."""

from __future__ import annotations

from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto

_PROSE = frozenset({"doc_string", "producer_name", "producer_version", "value"})


@cache
def _strict_model() -> type[Message]:
    """ModelProto as proto3, whose parser checks strings far faster than a walk in Python can."""
    file = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    file.syntax = "proto3"
    for message in file.message_type:
        for field in message.field:
            if field.name in _PROSE and field.type == field.TYPE_STRING:
                field.type = field.TYPE_BYTES
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def has_utf8_names(model: bytes) -> bool:
    try:
        _strict_model().FromString(model)
    except DecodeError:
        return False
    return True

"""Reading and writing model files without holding their weights in memory."""

from onnxwright._io.reader import Document, Source, byte_size, read
from onnxwright._io.writer import StagedModel, materialize

__all__ = ["Document", "Source", "StagedModel", "byte_size", "materialize", "read"]

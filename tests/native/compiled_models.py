"""Compile a model for a test."""

import tempfile
from pathlib import Path

from onnx import ModelProto

import onnxwright


def compiled(model: ModelProto, tmp_path: Path, cpu: str = "native") -> onnxwright.ExecutionSession:
    """Not verified: the test is the judge."""
    library = Path(tempfile.mkdtemp(dir=tmp_path), "model.so")
    onnxwright.compile(model, library, cpu=cpu, verify=False)
    return onnxwright.ExecutionSession(library)

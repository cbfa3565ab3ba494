"""Compile a model for a test, or only choose its kernels."""

import os
import platform
import tempfile
from collections.abc import Iterator
from pathlib import Path
from shutil import copy
from unittest import mock

from onnx import ModelProto

import onnxwright
from onnxwright._api.documents import open_document
from onnxwright._native.backend import backend_target
from onnxwright._native.codegen.plan import Plan
from onnxwright._native.cpu import cpus_of, find_cpu
from onnxwright._native.selection import select_kernels
from onnxwright._pipeline.goals import goal_for
from onnxwright._pipeline.rewrites import Draft, Lower, Simplify


def compiled(model: ModelProto, tmp_path: Path, cpu: str = "native") -> onnxwright.ExecutionSession:
    """Not verified: the test is the judge."""
    library = Path(tempfile.mkdtemp(dir=tmp_path), "model.so")
    onnxwright.compile(model, library, cpu=cpu, verify=False)
    return onnxwright.ExecutionSession(library)


def on_each_cpu(model: ModelProto, tmp_path: Path, **options) -> Iterator[tuple]:
    """One library, held to each instruction set that this processor has in turn."""
    names = [cpu.name for cpu in cpus_of(platform.machine()) if cpu.runs_here]
    onnxwright.compile(model, library := tmp_path / "all.so", cpu=names, verify=False)
    for name in names:
        with mock.patch.dict(os.environ, ONNXWRIGHT_CPU=name):
            session = onnxwright.ExecutionSession(copy(library, tmp_path / f"{name}.so"), **options)
        yield name, session


def plan_of(model: ModelProto | Path, cpu: str = "avx2") -> Plan:
    lowered = open_document(model, None, None).model()
    draft = Draft(lowered, None, goal_for(lowered, None, backend_target()), (), ())
    for rewrite in (Simplify(), Lower()):
        rewrite.apply(draft)
    return select_kernels(draft.model, find_cpu(cpu, "x86_64"))

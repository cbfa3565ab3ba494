"""A folder that is laid out as an installation of onnx-mlir."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path

from onnxwright._errors import UsageError

_MARK = "Written by `onnxwright onnx-mlir --home`."
_MODULES = {
    "PyRuntime": {
        "session": "ExecutionSession, OMExecutionSession",
        "compilers": "OMCompile",
    },
    "PyOMCompile": {"compilers": "OMCompile"},
    "PyCompile": {"compilers": "OMCompile, OMCompileSession"},
    "PyCompileAndRuntime": {"compilers": "OMCompileExecutionSession"},
}
_HEADERS = (
    "OMCompilationInfo",
    "OMEntryPoint",
    "OMSignature",
    "OMTensor",
    "OMTensorList",
    "OnnxDataType",
)
_RUNTIME_HEADER = """\
#include "onnxwright.h"

/* onnx-mlir's header brings these in, and its clients rely on that. */
#ifdef __cplusplus
#include <algorithm>
#include <cstdint>
#include <iostream>
#include <map>
#include <numeric>
#include <string>
#include <vector>
#endif
"""


def write_home(home: Path) -> None:
    """Files that anything else has written are left alone, and then nothing is written."""
    files = {home / name: text for name, text in _files().items()}
    try:
        for path in files:
            if os.path.lexists(path) and not _is_ours(path):
                raise UsageError(
                    f"{path} exists, and onnxwright did not write it. Use a new folder."
                )
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8", "surrogateescape")
            if path.parent.name == "bin":
                path.chmod(0o755)
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename or home}: {error.strerror}.") from None


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK.encode() in file.read(256)


def _files() -> dict[str, str]:
    # -P keeps a script in the build's folder from standing in for a module.
    command, python = "-P -m onnxwright onnx-mlir", shlex.quote(sys.executable)
    files = {"bin/onnx-mlir": f'#!/bin/sh\n# {_MARK}\nexec {python} {command} "$@"\n'}
    if os.name == "nt":
        files["bin/onnx-mlir.cmd"] = f'@rem {_MARK}\n@"{sys.executable}" {command} %*\n'
    for module, sources in _MODULES.items():
        imports = (f"from {__package__}.{name} import {names}\n" for name, names in sources.items())
        files[f"lib/{module}.py"] = f'"""{_MARK}"""\n\n{"".join(imports)}'
    headers = {
        "onnxwright.h": (Path(__file__).parents[1] / "_native/c/onnxwright.h").read_text("utf-8"),
        "OnnxMlirRuntime.h": _RUNTIME_HEADER,
    }
    for name in _HEADERS:
        headers[f"onnx-mlir/Runtime/{name}.h"] = '#include "../../OnnxMlirRuntime.h"\n'
    return files | {f"include/{name}": f"/* {_MARK} */\n{text}" for name, text in headers.items()}

"""The classes with which onnx-mlir's releases compile from Python."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Any, TypeAlias

from onnxwright._errors import OnnxwrightError, UsageError
from onnxwright._onnx_mlir.building import Build
from onnxwright._onnx_mlir.flags import read_command_line, split_flags
from onnxwright._onnx_mlir.session import OMExecutionSession, as_runtime_errors
from onnxwright._report.text import printable

_Path: TypeAlias = "str | os.PathLike[str]"


class OMCompile:
    """Given a model and flags, it compiles at once, as in earlier releases.

    Later ones give it a compiler or a container, which are not used, and call `compile`.
    """

    def __init__(
        self, input_model_path: _Path = "", flags: object = None, *more: Any, **options: Any
    ) -> None:
        self._compiled: tuple[str, str] | None = None
        if isinstance(flags, str) and not re.fullmatch(r"[^\s-]\S*onnx-mlir", flags):
            self.compile(input_model_path, flags, *more, **options)

    def compile(
        self,
        model_path: _Path,
        flags: str = "",
        output_path: _Path = "",
        compiler_path: _Path = "",
        log_file_name: _Path = "",
        reuse_compiled_model: bool = False,
    ) -> str:
        """The library's path, in the folder `output_path` if that is given.

        Raises `RuntimeError`. `compiler_path` is not used.
        """
        self._compiled = None
        with as_runtime_errors():
            line = read_command_line(split_flags(flags))
            if model_path and os.fspath(model_path) not in line.models:
                line.models.append(os.fspath(model_path))
            # Some releases have the compiler in that place.
            build = Build(line, "" if os.path.isfile(output_path) else os.fspath(output_path))
            if not (reuse_compiled_model and _is_up_to_date(build)):
                _run_logged(build, log_file_name)
        self._compiled = str(build.output.absolute()), line.values.get("tag", "")
        return self.get_output_file_name()

    def is_successfully_compiled(self) -> bool:
        return self._compiled is not None

    def get_output_file_name(self) -> str:
        return self._output_and_tag()[0]

    def get_model_tag(self) -> str:
        """Empty without `--tag`."""
        return self._output_and_tag()[1]

    def has_output_constant_file_name(self) -> bool:
        """The weights are always in the library."""
        return False

    def get_output_constant_file_name(self) -> str:
        return ""

    def _output_and_tag(self) -> tuple[str, str]:
        if self._compiled is None:
            raise RuntimeError("No model has been compiled.")
        return self._compiled


class OMCompileSession:
    """The earlier class, which returns a status."""

    def __init__(self, file_name: _Path) -> None:
        self._model, self._output, self._error = file_name, "", ""

    def compile(self, flags: str = "") -> int:
        try:
            self._output, self._error = OMCompile().compile(self._model, flags), ""
        except RuntimeError as error:
            self._output, self._error = "", str(error)
        return int(bool(self._error))

    def get_compiled_file_name(self) -> str:
        return self._output

    def get_error_message(self) -> str:
        return self._error


class OMCompileExecutionSession(OMExecutionSession):
    """Compiles and loads, or raises `RuntimeError`."""

    def __init__(
        self,
        input_model_name: _Path,
        flags: str = "",
        use_default_entry_point: bool = True,
        reuse_compiled_model: bool = True,
    ) -> None:
        path = OMCompile().compile(
            input_model_name, flags, reuse_compiled_model=reuse_compiled_model
        )
        super().__init__(path, "", use_default_entry_point)

    get_compiled_file_name = OMExecutionSession.get_shared_lib_path

    def get_compiled_result(self) -> int:
        """0, since a failure has raised."""
        return 0

    def get_error_message(self) -> str:
        return ""


def _is_up_to_date(build: Build) -> bool:
    try:
        return build.output.stat().st_mtime >= build.model.stat().st_mtime
    except OSError:
        return build.output.is_file()


def _run_logged(build: Build, log: _Path) -> None:
    lines = [f"warning: {warning}" for warning in build.warnings]
    try:
        verification = build.run().verification
        if verification.status != "passed":
            lines.append(f"warning: Not verified. {verification.reason}")
        lines += [f"Wrote {build.output}."] if log else []
    except OnnxwrightError as error:
        lines += [f"error: {error}"] if log else []
        raise
    finally:
        text = "".join(f"{printable(line)}\n" for line in lines)
        try:
            if log:
                Path(log).write_text(text, "utf-8")
            else:
                sys.stderr.write(text)
        except OSError as error:
            raise UsageError(f"Cannot write the log {log}: {error.strerror}.") from None

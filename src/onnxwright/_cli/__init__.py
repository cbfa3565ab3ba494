"""The command line: exit statuses, and what reaches stderr when a command fails."""

from __future__ import annotations

import os
import platform
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from importlib import import_module

from onnxwright._cli.terminal import complain
from onnxwright._errors import OnnxwrightError, UsageError
from onnxwright._version import __version__

_COMMAND_MODULES = (
    "commands",
    "verifying",
    "quantizing",
    "compiling",
    "benchmarking",
    "onnx_mlir",
    "inspecting",
)
"""In the order of `--help`."""

_INTERRUPTED = 130

if sys.platform == "win32":
    _TERMINATE = signal.SIGBREAK  # Ctrl-Break. No program can catch a SIGTERM there.
else:
    _TERMINATE = signal.SIGTERM


def main(arguments: Sequence[str] | None = None) -> int:
    from onnxwright._cli.app import app

    for module in _COMMAND_MODULES:
        import_module(f"onnxwright._cli.{module}")

    # Being terminated should clean up as Ctrl-C does.
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = signal.signal(_TERMINATE, signal.default_int_handler) if in_main_thread else None
    try:
        # As a pattern, the output `m[1].onnx` would turn into an existing `m1.onnx`.
        app(arguments, prog_name="onnxwright", windows_expand_args=False)
    except SystemExit as stop:
        if stop.code == _INTERRUPTED and arguments is None:
            # Files are cleaned up. Freeing a large graph, or a kernel that runs on, takes seconds.
            sys.stdout.flush()
            os._exit(_INTERRUPTED)
        return int(stop.code or 0)
    except OnnxwrightError as error:
        complain(f"error: {error}", "bad")
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError:
        complain("error: There is not enough memory for this model.")
        return 2
    except Exception:
        complain(
            f"{traceback.format_exc()}\nThis is a bug in onnxwright {__version__} (Python"
            f" {platform.python_version()}, {sys.platform}). No output was written. Please report"
            " it in the project's tracker with this text, your command and, if you can, the model."
        )
        return 3
    finally:
        if previous is not None:
            signal.signal(_TERMINATE, previous)
    return 0

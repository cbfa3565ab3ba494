"""The native back end as a target, so that the shared lowerings supply what it has no code for."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from pathlib import Path

from onnxwright._targets import Target, load_target


@cache
def backend_target() -> Target:
    return replace(load_target(Path(__file__).with_name("backend.toml")), name="a compiled library")

"""The native back end as a target, so that the shared lowerings supply what it has no code for."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from pathlib import Path

from onnxwright._ir import Value
from onnxwright._native.codegen.constants import WIDENED
from onnxwright._targets import Target, load_target

_DECODING = ("Cast", "DequantizeLinear", "com.microsoft::GatherBlockQuantized")


class _Backend(Target):
    @property
    def multiplies_any_rank(self) -> bool:
        return True

    def has_type(self, value: Value) -> bool:
        """Weights may be stored in types with which nothing computes."""
        if value.dtype in WIDENED and value.constant is not None:
            return all(reader.kind in _DECODING for reader in value.readers)
        return super().has_type(value)


@cache
def backend_target() -> Target:
    described = load_target(Path(__file__).with_name("backend.toml"))
    return _Backend(**vars(replace(described, name="a compiled library")))

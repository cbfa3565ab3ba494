"""What all results share."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True, kw_only=True)
class Result:
    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class ModelResult(Result):
    model: ModelProto | None = field(default=None, repr=False)
    """The resulting model, if no output path was given."""

    def to_json(self) -> dict[str, Any]:
        fields = asdict(replace(self, model=None))
        del fields["model"]
        return fields

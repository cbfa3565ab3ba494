"""What a library says about itself, in a section that is read without loading the library."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from onnxwright._errors import UsageError
from onnxwright._native.platforms import Kind, Platform, platform_of
from onnxwright._native.sections import is_binary, own_section
from onnxwright._results import Signature, SignatureEntry

FORMAT = 2


class Element(NamedTuple):
    onnx_number: int
    numpy_name: str


ELEMENTS = {
    "f32": Element(1, "float32"),
    "ui8": Element(2, "uint8"),
    "i8": Element(3, "int8"),
    "ui16": Element(4, "uint16"),
    "i16": Element(5, "int16"),
    "i32": Element(6, "int32"),
    "i64": Element(7, "int64"),
    "i1": Element(9, "bool"),
    "f16": Element(10, "float16"),
    "f64": Element(11, "float64"),
    "ui32": Element(12, "uint32"),
    "ui64": Element(13, "uint64"),
}
"""The types that a library takes and returns, by their names in a signature."""


@dataclass(frozen=True, kw_only=True)
class Record:
    onnxwright: str
    """The version that built the library."""
    system: str
    machine: str
    kind: Kind
    cpu: str
    """The names of its instruction sets, best first, with commas between."""
    tag: str
    signature: Signature

    @property
    def platform(self) -> Platform:
        return platform_of(self.system, self.machine)

    @property
    def cpus(self) -> list[str]:
        return self.cpu.split(",")

    @property
    def entry_points(self) -> list[str]:
        return ["run_main_graph"] + ([f"run_main_graph_{self.tag}"] if self.tag else [])

    def to_text(self) -> str:
        return json.dumps({"format": FORMAT} | asdict(self))


def signature_text(entries: list[SignatureEntry]) -> str:
    """One side of a signature as onnx-mlir gives it."""
    return json.dumps([{"type": e.type, "dims": e.dims, "name": e.name} for e in entries])


def parse_record(text: bytes, path: Path) -> Record:
    try:
        fields = json.loads(text)
        if fields["format"] > FORMAT:
            raise UsageError(
                f"{path} has library format {fields['format']}, and this onnxwright reads format"
                f" {FORMAT}. Upgrade onnxwright, or compile the model again."
            )
        sides = {
            side: [
                SignatureEntry(name=e["name"], type=e["type"], dims=e["dims"], shape=e["shape"])
                for e in fields["signature"][side]
            ]
            for side in ("inputs", "outputs")
        }
        known = {key: fields[key] for key in ("onnxwright", "machine", "cpu", "tag")}
        # Format 1 has only shared libraries for Linux.
        known |= {
            "system": fields.get("system", "linux"),
            "kind": Kind(fields.get("kind", "shared")),
        }
        return Record(**known, signature=Signature(**sides))
    except (ValueError, KeyError, TypeError):
        raise _damaged(path) from None


def is_library(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return is_binary(file)
    except (OSError, ValueError):
        return False


def read_record(path: Path) -> Record:
    try:
        if not path.is_file():
            raise UsageError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
        with path.open("rb") as file:
            if not is_binary(file):
                raise UsageError(
                    f"{path} is not a compiled library. `onnxwright compile` makes one of a model."
                )
            text = own_section(file)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (EOFError, IndexError, ValueError):
        raise _damaged(path) from None
    if text is None:
        raise UsageError(f"{path} is a library, but `onnxwright compile` did not build it.")
    return parse_record(text.partition(b"\0")[0], path)


def _damaged(path: Path) -> UsageError:
    return UsageError(f"{path} is truncated or damaged. Copy or compile it again.")

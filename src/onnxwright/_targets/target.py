"""A target, and what it has against a node."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from onnxwright._ir import Node


class Objection(NamedTuple):
    message: str
    silent: bool = False
    """Whether the target accepts the node and computes something else."""


@dataclass(frozen=True)
class Target:
    name: str
    opsets: range
    ir_version: int | None = None
    """The newest that it reads."""
    operators: frozenset[str] | None = None

    def has(self, kind: str) -> bool:
        return self.operators is None or kind in self.operators

    def objections(self, node: Node) -> list[Objection]:
        """Judged from the node as it is written in its own opset, and from its values' facts."""
        return [] if self.has(node.kind) else [Objection(f"{self.name} has no {node.kind}.")]

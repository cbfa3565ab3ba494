"""One message for all the nodes that cannot be compiled."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from onnxwright._check.defect import Defect
from onnxwright._errors import ModelError
from onnxwright._ir import Node
from onnxwright._ops import Fault

VERDICT = "The model cannot be compiled."
_ADVICE = "Change this part of the model, or cut it off with `onnxwright extract`."


def not_compilable(obstacles: Iterable[tuple[Node, str]]) -> ModelError:
    faults = (Fault("not-expressible", why[:1].upper() + why[1:], node) for node, why in obstacles)
    findings = [replace(Defect(fault).finding(), advice=_ADVICE) for fault in faults]
    return ModelError("\n".join([VERDICT, *map(str, findings)]), findings)

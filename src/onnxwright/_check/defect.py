"""A fault together with its remedy, and how both are put to the user."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from onnxwright._check.codes import ADVICE
from onnxwright._ir import Graph, Node
from onnxwright._ir.provenance import source_of
from onnxwright._ops import Fault
from onnxwright._results import Finding


@dataclass
class Defect:
    """`action` says what `remedy` does, as the end of "repair can ..."."""

    fault: Fault
    action: str = ""
    remedy: Callable[[], None] | None = None
    function: str | None = None
    """The function in whose text the fault lies, whoever calls it."""

    def finding(self, *, mended: bool = False) -> Finding:
        fault, node = self.fault, self.fault.node
        advice = ADVICE[fault.code]
        protos = [each.proto for each in (node, *reversed(fault.calls)) if each and each.proto]
        if self.action:
            advice = (
                f"Repaired: {self.action}." if mended else f"`onnxwright repair` can {self.action}."
            )
        elif fault.maybe_unreached:
            advice = "That is a fault only if this branch is ever taken."
        return Finding(
            code=fault.code,
            severity="error" if fault.is_error else "warning",
            node="/".join(each.label for each in (*fault.calls, node)) if node else None,
            message=fault.message,
            repairable=bool(self.action),
            advice=advice,
            place=self._place(),
            source=next(filter(None, map(source_of, protos)), None),
        )

    def _place(self) -> str:
        node, context = self.fault.node, []
        if node is not None:
            context += _enclosing(node.graph)
        for call in reversed(self.fault.calls):
            context += [f"in function {call.op}, called by '{call.label}'", *_enclosing(call.graph)]
        if self.function:
            context.append(f"in function {self.function}")
        subject = describe(node) if node else "the model"
        return f"{subject} ({', '.join(context)})" if context else subject


def describe(node: Node) -> str:
    return f"{node.op} '{node.label}'"


def _enclosing(graph: Graph) -> list[str]:
    owner = graph.owner
    if owner is None:
        return []
    role = next((name for name, each in owner.attributes.items() if each is graph), "a subgraph")
    return [f"in {role} of {describe(owner)}", *_enclosing(owner.graph)]

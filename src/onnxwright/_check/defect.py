"""A fault together with its remedy, and how both are put to the user."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from onnxwright._check.codes import ADVICE
from onnxwright._ir import Graph, Node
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
            source=next(filter(None, map(_source, (node, *reversed(fault.calls)))), None),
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


def _source(node: Node | None) -> str | None:
    """The module and the line that PyTorch's exporters record."""
    if node is None or node.proto is None:
        return None
    notes = {entry.key: entry.value for entry in node.proto.metadata_props}
    trace = notes.get("pkg.torch.onnx.stack_trace") or node.proto.doc_string
    # The newer exporter lists the innermost frame last, and the older one first.
    frames = re.findall(r'File "([^"\n]+)", line (\d+)', trace)[::-1]
    frames += re.findall(r"(?m)^(\S[^\n(]*\.py)\((\d+)\)", trace)
    own = [frame for frame in frames if not re.search(r"[/\\]torch[/\\]", frame[0])] or frames
    scopes = re.findall(r"'([^']*)'", notes.get("pkg.torch.onnx.name_scopes", ""))
    module = scopes[-2] if len(scopes) > 1 else notes.get("namespace")
    parts = [module and f"module {module}", own and f"{own[0][0]}:{own[0][1]}"]
    parts.append(notes.get("source"))
    return ", ".join(part for part in parts if isinstance(part, str) and part) or None

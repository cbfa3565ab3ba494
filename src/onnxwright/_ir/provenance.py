"""Where in the user's code a node comes from, as PyTorch's exporters record it."""

from __future__ import annotations

import re

from onnx import NodeProto

from onnxwright._ir.graph import Node


def prose(text: str | bytes) -> str:
    """Protobuf hands out bytes for a doc string or a metadata value that is not UTF-8."""
    return text.decode(errors="replace") if isinstance(text, bytes) else text


def innermost_line(trace: str) -> tuple[str, str] | None:
    """The file and line of a stack trace's innermost frame, outside PyTorch if there is one."""
    # Python lists the innermost frame last, and TorchScript first.
    frames = re.findall(r'File "([^"\n]+)", line (\d+)', trace)[::-1]
    frames += re.findall(r"(?m)^(\S[^\n(]*\.py)\((\d+)\)", trace)
    own = [frame for frame in frames if not re.search(r"[/\\]torch[/\\]", frame[0])] or frames
    return own[0] if own else None


def module_of(node: NodeProto) -> str | None:
    """As the newer exporter records it: the last scope but the operator's own."""
    listed = (e.value for e in node.metadata_props if e.key == "pkg.torch.onnx.name_scopes")
    scopes: list[str] = re.findall(r"'([^']*)'", prose(next(listed, "")))
    return scopes[-2] if len(scopes) > 1 else None


def module_path(node: Node) -> str | None:
    """The newer exporter and ours record it, and the older one spells it in the node's name."""
    if node.proto and node.proto.metadata_props:
        notes = {entry.key: prose(entry.value) for entry in node.proto.metadata_props}
        if (recorded := module_of(node.proto)) is not None:
            return recorded or None
        if "namespace" in notes and "pkg.torch.onnx.name_scopes" not in notes:
            return notes["namespace"] or None
    if not node.name.startswith("/"):
        return None
    scopes = node.name.split("/")[1:-1]
    # A container's name is repeated in those of its members.
    kept = [s for s, inner in zip(scopes, [*scopes[1:], ""]) if not inner.startswith(f"{s}.")]
    return ".".join(kept) or None


def enclosing_modules(path: str | None) -> list[str]:
    """Outermost first, and itself last. A number stays with the name of its list."""
    if not path:
        return []
    return [path[: dot.start()] for dot in re.finditer(r"(?<=.)\.(?!\d)", path)] + [path]


def source_of(node: NodeProto) -> str | None:
    """The module and the line."""
    notes = {entry.key: prose(entry.value) for entry in node.metadata_props}
    line = innermost_line(notes.get("pkg.torch.onnx.stack_trace") or prose(node.doc_string))
    scope = module_of(node)
    module = notes.get("namespace") if scope is None else scope
    parts = module and f"module {module}", ":".join(line or ()), notes.get("source")
    return ", ".join(filter(None, parts)) or None

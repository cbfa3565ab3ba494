"""Build a replacement beside the graph. Nothing changes until the driver commits it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from onnxwright._ir import Fact, Node, Tensor, Value, dtypes
from onnxwright._ir.graph import ABSENT
from onnxwright._ops import Fault, Scope
from onnxwright._ops.parameters import input_position
from onnxwright._rewrite.editor import Editor

_State = TypeVar("_State")


class Builder:
    """`op.Add(x, y)` makes a node and returns its output, whose fact is inferred at once.

    An input is a value, a tensor, an array, a list of int64s, or None. A parameter such as
    `axes` is passed by keyword, and becomes an attribute or an input as the opset demands.
    """

    def __init__(self, editor: Editor, node: Node) -> None:
        self.editor, self.graph, self.order = editor, node.graph, node.order
        self.nodes: list[Node] = []
        self.constants: list[Value] = []
        self.opset = self.graph.opsets.get("", 0)
        self.faults: list[Fault] = []
        self.allowance = 0
        """Bytes by which this patch may leave the file larger than the original."""

    @property
    def scope(self) -> Scope:
        return self.editor.scopes[self.graph]

    def state(self, kind: type[_State]) -> _State:
        """The one instance of `kind` for this run, in which a rule may keep tables."""
        if kind not in self.editor.states:
            self.editor.states[kind] = kind()
        found: _State = self.editor.states[kind]
        return found

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self._single, op)

    def _single(self, op: str, /, *inputs: Any, **attributes: Any) -> Value:
        return self.make(op, inputs, attributes).output

    def constant(self, content: Any, dtype: int | None = None, name: str = "") -> Value:
        if not isinstance(content, Tensor):
            plain = dtypes.INT64 if isinstance(content, list | tuple | int) else None
            wanted = dtype or plain
            content = Tensor.of(np.asarray(content, dtypes.to_numpy(wanted) if wanted else None))
        value = Value(name)
        value.tensor, value.fact = content, Fact.constant(content)
        self.constants.append(value)
        return value

    def make(
        self,
        op: str,
        inputs: Iterable[Any],
        attributes: dict[str, Any],
        outputs: int = 1,
        after: Node | None = None,
        domain: str = "",
    ) -> Node:
        """`after` is a node that this one succeeds, and whose name and metadata it takes."""
        given, kept = list(inputs), {}
        for name, content in attributes.items():
            position = input_position(op, name, self.opset)
            if content is not None and position is not None:
                given += [None] * (position + 1 - len(given))
                given[position] = content
            elif content is not None:
                kept[name] = tuple(content) if isinstance(content, list) else content
        while given and (given[-1] is None or given[-1] is ABSENT):
            given.pop()
        values = [
            ABSENT if each is None else each if isinstance(each, Value) else self.constant(each)
            for each in given
        ]
        node = Node(
            op, values, kept, self.graph, after.domain if after and after.op == op else domain
        )
        node.order = self.order
        if after is not None:
            node.name, node.proto = after.name, after.proto
        for _ in range(outputs):
            node.add_output()
        if not node.domain and self.opset != self.graph.opsets.get(""):
            node.version = self.opset
        self.faults += self.editor.infer_quietly(node)
        self.nodes.append(node)
        return node

    def like(self, node: Node, *inputs: Any, **changes: Any) -> Value:
        """`node` with other inputs or attributes. A change to None removes the attribute."""
        return self.all_like(node, *inputs, **changes)[0]

    def all_like(self, node: Node, *inputs: Any, **changes: Any) -> list[Value]:
        attributes = node.attributes | changes
        return self.make(
            node.op, inputs or node.inputs, attributes, len(node.outputs), node
        ).outputs

    def left_unread(self, pairs: Mapping[Value, Value]) -> tuple[set[Node], list[Tensor]]:
        """The nodes and constants that would go if these values were replaced."""
        kept = {value for node in self.nodes for value in node.inputs} | set(pairs.values())
        unread, nodes, constants, lost = set(pairs), set[Node](), [], Counter[Value]()
        pending = list(pairs)
        while pending:
            value = pending.pop()
            node = value.producer
            if node is None:
                constants += [value.tensor] if value.tensor and not value.is_input else []
            elif node not in nodes and all(v in unread or not v.readers for v in node.outputs):
                nodes.add(node)
                for source in dict.fromkeys(node.inputs):
                    lost[source] += 1
                    if lost[source] == len(source.readers) and not (
                        source in kept or source in unread
                    ):
                        unread.add(source)
                        pending.append(source)
        return nodes, constants

    def if_smaller(self, pairs: Mapping[Value, Value | None]) -> dict[Value, Value] | None:
        """The replacements, if all of them exist and they leave fewer nodes."""
        built = {old: new for old, new in pairs.items() if new is not None}
        if len(built) < len(pairs):
            return None
        return built if len(self.left_unread(built)[0]) > len(self.nodes) else None

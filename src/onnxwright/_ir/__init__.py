"""A thin graph with use-def links. Whatever it does not model stays in its protos."""

from onnxwright._ir.fact import UNTYPED, Fact, Item, Ratio, Shape
from onnxwright._ir.graph import Graph, Model, Node, Value
from onnxwright._ir.tensor import Array, Payloads, Span, Tensor

__all__ = [
    "UNTYPED",
    "Array",
    "Fact",
    "Graph",
    "Item",
    "Model",
    "Node",
    "Payloads",
    "Ratio",
    "Shape",
    "Span",
    "Tensor",
    "Value",
]

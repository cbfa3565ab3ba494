"""A model in which every node rounds otherwise, as another correct implementation might."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto

from onnxwright._io import Document
from onnxwright._ir import Fact, Graph, Node, Tensor, Value, dtypes
from onnxwright._ir.to_proto import model_to_proto
from onnxwright._ops import Trait, has_trait
from onnxwright._ops.rounding import rounds
from onnxwright._rewrite.names import Names
from onnxwright._runners.activation_blocks import STEPS_TO_THE_PEAK, rounded_block
from onnxwright._runners.onnxruntime import OnnxRuntime
from onnxwright._runners.probe import NOISE
from onnxwright._runners.runner import infer_in_order

_AMPLITUDES = {dtypes.DOUBLE: 3e-9, dtypes.FLOAT: 3e-6, dtypes.FLOAT16: 1e-3, dtypes.BFLOAT16: 8e-3}
"""What a long sum may lose in the wide types, and the last place in the narrow ones."""

_ABSOLUTE = 4e-7
"""The precision of a float32 function in its flat tail."""

_AXES_AS_INPUT = 18


class Noisy(OnnxRuntime):
    """Each run has other rounding errors, of at least `least` in each node.

    With `in_blocks`, the products that may round their activations to 8 bits do so.
    """

    def __init__(self, document: Document, least: float, in_blocks: bool = False) -> None:
        super().__init__(document)
        self._least, self._in_blocks = least, in_blocks

    def of(self, document: Document) -> Noisy:
        return Noisy(document, self._least, self._in_blocks)

    def _altered(self, document: Document) -> Document:
        model = document.model()
        infer_in_order(model)
        _Injection(model.graph, self._least, self._in_blocks).into(model.graph)
        return super()._altered(document.revised(model_to_proto(model)))


class _Injection:
    def __init__(self, main: Graph, least: float, in_blocks: bool) -> None:
        self._names, self._seeds, self._least = Names.of_values(main), itertools.count(1), least
        self._data = {value for graph in main.graphs() for value in graph.inputs}
        self._noisy, self._in_blocks = set[Value](), in_blocks
        main.opsets.setdefault("", 13)

    def into(self, graph: Graph) -> None:
        nodes, graph.nodes = list(graph.nodes), {}
        for node in nodes:
            for inner in node.subgraphs:
                self.into(inner)
            if not has_trait(node, Trait.SIZING) and not self._data.isdisjoint(node.dependencies()):
                self._data.update(node.outputs)
            if self._in_blocks and (block := rounded_block(node)):
                node.set_inputs([self._in_8_bits(node, block), *node.inputs[1:]])
            # These round their terms, which matters where the terms cancel or tie.
            if has_trait(node, Trait.SUMMING | Trait.QUANTIZING) or node.kind in ("Add", "Sub"):
                node.set_inputs([self._term(value, graph) for value in node.inputs])
            graph.nodes[node] = None
            for value in node.outputs if rounds(node) else ():
                if self._is_numeric(value):
                    self._replace(node, value)

    def _is_numeric(self, value: Value) -> bool:
        """Arithmetic on sizes is exact on every runtime, and rounded down afterwards."""
        is_float = type(value.fact) is Fact and value.dtype in _AMPLITUDES and bool(value.name)
        return is_float and (value in self._data or (value.rank or 0) > 1)

    def _term(self, value: Value, graph: Graph) -> Value:
        fresh = value in self._data and value not in self._noisy and value.tensor is None
        return self._moved(value, graph, None) if fresh and self._is_numeric(value) else value

    def _replace(self, node: Node, value: Value) -> None:
        exact = Value(self._names.fresh("exact"), node.graph)
        exact.producer, exact.fact = node, value.fact
        node.outputs[node.outputs.index(value)] = exact
        is_layer = has_trait(node, Trait.SUMMING)
        is_function = bool(node.inputs) and node.inputs[0].dtype == value.dtype
        saturates = has_trait(node, Trait.SATURATING) and (is_layer or is_function)
        last = self._moved(exact, node.graph, node if saturates else None).producer
        assert last
        last.outputs, value.producer = [value], last
        self._noisy.add(value)

    def _added(self, graph: Graph, op: str, *inputs: Value, **attributes: Any) -> Value:
        graph.add(node := Node(op, list(inputs), attributes, graph))
        return node.add_output(self._names.fresh("noise"))

    def _in_8_bits(self, product: Node, block: int) -> Value:
        add, depth = partial(self._added, product.graph), product.attributes["K"]

        def constant(content: Any) -> Value:
            return add("Constant", value=Tensor.of(np.asarray(content)))

        value = self._term(product.inputs[0], product.graph)
        members = np.minimum(np.arange(depth + -depth % block), depth - 1).reshape(-1, block)
        sizes = add("Gather", add("Abs", value), constant(members), axis=-1)
        if product.graph.opsets[""] < _AXES_AS_INPUT:
            peaks = add("ReduceMax", sizes, axes=(-1,), keepdims=0)
        else:
            peaks = add("ReduceMax", sizes, constant([-1]), keepdims=0)
        steps = add("Div", peaks, constant(np.float32(STEPS_TO_THE_PEAK)))
        steps = add("Max", steps, constant(np.finfo(np.float32).smallest_normal))
        steps = add("Gather", steps, constant(np.arange(depth) // block), axis=-1)
        rounded = add("Mul", add("Round", add("Div", value, steps)), steps)
        rounded.fact = product.inputs[0].fact
        self._data.add(rounded)
        return rounded

    def _moved(self, value: Value, graph: Graph, saturating: Node | None) -> Value:
        add = partial(self._added, graph)
        wide = dtypes.DOUBLE if value.dtype == dtypes.DOUBLE else dtypes.FLOAT

        def widened(narrow: Value) -> Value:
            return narrow if value.dtype == wide else add("Cast", narrow, to=wide)

        def noise(like: Value, centre: float, amplitude: float) -> Value:
            # The generator's first number follows its seed, so seeds must lie far apart.
            seed = float(next(self._seeds) * 10_368_889 % (1 << 24))
            bounds = {"low": centre - amplitude, "high": centre + amplitude}
            drawn = add("RandomUniformLike", like, dtype=wide, seed=seed, **bounds)
            assert drawn.producer
            drawn.producer.proto = NodeProto(doc_string=NOISE)
            return drawn

        base, amplitude = widened(value), max(_AMPLITUDES[value.dtype], self._least)
        if wide == dtypes.FLOAT:
            moved = add("Mul", base, noise(base, 1.0, amplitude))
        else:  # An attribute is a float32, which cannot be that close to 1.
            moved = add("Mul", base, add("Exp", noise(base, 0.0, amplitude)))
        if saturating and wide == dtypes.FLOAT:
            # An approximation errs alike for like arguments, so half of this is common to all.
            once = add("Constant", value=Tensor.of(np.zeros((), np.float32)))
            error = add("Add", *(noise(like, 0.0, _ABSOLUTE / 2) for like in (base, once)))
            # The arguments of a recurrent layer's gates cannot be seen, so any may be in a tail.
            if not has_trait(saturating, Trait.SUMMING):
                error = add("Mul", add("Tanh", widened(saturating.inputs[0])), error)
            moved = add("Add", moved, error)
        return moved if value.dtype == wide else add("Cast", moved, to=value.dtype)

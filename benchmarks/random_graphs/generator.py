"""Grow a valid graph out of patterns."""

import copy
import random
from contextlib import contextmanager

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from onnxwright._dims import UNKNOWN
from onnxwright._io import materialize
from onnxwright._ir import Graph, Node, Payloads, dtypes
from onnxwright._ir.from_proto import model_from_proto
from onnxwright._ir.to_proto import model_to_proto
from onnxwright._ir.types import write_type
from onnxwright._ops import Inference
from onnxwright._rewrite import Builder, Editor
from onnxwright._rewrite.finish import finish

PATTERNS = []
OPSETS = (9, 11, 12, 13, 13, 15, 17, 17, 18, 18, 20, 21, 23, 24)
DTYPES = (*[dtypes.FLOAT] * 12, dtypes.FLOAT16, dtypes.DOUBLE, dtypes.INT64, dtypes.INT32)


class Misfit(Exception):
    """The pattern does not apply to the tensor that it was given."""


def pattern(function):
    PATTERNS.append(function)
    return function


def need(condition):
    if not condition:
        raise Misfit


class Generator(random.Random):
    """A pattern takes the generator and a value, and makes nodes as in `g.Add(x, y)`."""

    def __init__(self, seed, favoured=()):
        """Half of the patterns that it tries are among the `favoured`."""
        super().__init__(seed)
        self.favoured = favoured
        self.numbers = np.random.default_rng(seed)
        self.opset, dtype = self.choice(OPSETS), self.choice(DTYPES)
        proto = ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", self.opset)])
        proto.graph.name = "random"
        rank = self.choice((1, 2, 2, 3, 3, 3, 4, 4, 4, 5))
        shape = [self._dimension(axis) for axis in range(rank)]
        twin = [self.choice((dim, dim, dim, dim, 1, "M")) for dim in shape]
        for name, kind, dims in (
            ("x", dtype, shape),
            ("y", dtype, twin),
            ("flag", dtypes.BOOL, []),
        ):
            proto.graph.input.append(helper.make_tensor_value_info(name, kind, dims))
        self.model = model_from_proto(proto, Payloads())
        self.editor = Editor(Inference(self.model).run(), pooling=False)
        *self.values, self.flag = self.model.graph.inputs
        self.op, self.depth = Builder(self.editor, self.model.graph.result), 0

    def _dimension(self, axis):
        return (
            "NTHWD"[axis]
            if self.chance(0.15 if axis == 1 else 0.4)
            else self.choice((1, 2, 3, 4, 4, 6))
        )

    def chance(self, probability=0.5):
        return self.random() < probability

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *inputs, **attributes: self.make(op, inputs, attributes)[0]

    def make(self, op, inputs, attributes, outputs=1):
        node = self.op.make(op, inputs, attributes, outputs)
        faults, self.op.faults = self.op.faults, []
        need(not faults and all(self._is_small(value) for value in node.outputs))
        self.values += [value for value in node.outputs if value.shape is not None]
        return node.outputs

    @staticmethod
    def _is_small(value):
        sizes = [dim if isinstance(dim, int) else 4 for dim in value.shape or ()]
        ranked = value.shape is not None or not value.dtype
        return ranked and len(sizes) <= 6 and np.prod(sizes) <= 1 << 13

    def weight(self, like, *shape, low=-1.5, high=1.5):
        need(all(isinstance(dim, int) for dim in shape))
        scale = 1 if like.dtype in dtypes.FLOATS else 3
        return self.op.constant(self.numbers.uniform(low, high, shape) * scale, like.dtype)

    def number(self, like, number, *misses):
        """A scalar constant. Now and then it is one of `misses`, or has an axis."""
        if misses and self.chance(0.12):
            number = self.choice(misses)
        return self.op.constant(np.full((1,) * self.chance(0.1), number), like.dtype)

    def axis(self, x):
        need(x.rank)
        return self.randrange(-x.rank, x.rank)

    def other(self, x):
        """An earlier value of the same type and rank."""
        return self.choice([v for v in (x, *self.values) if (v.dtype, v.rank) == (x.dtype, x.rank)])

    def grow(self, x, steps):
        """Apply patterns in a row, now and then starting again from an earlier value."""
        for _ in range(8 * steps):
            made, known = len(self.op.nodes), len(self.values)
            try:
                is_favoured = self.favoured and self.chance()
                result = self.choice(self.favoured if is_favoured else PATTERNS)(self, x)
                need(result.shape is not None and result.dtype)
            except Misfit:
                del self.op.nodes[made:], self.values[known:]
                continue
            x, steps = (
                result if result.dtype == x.dtype else self.Cast(result, to=x.dtype),
                steps - 1,
            )
            if not steps:
                break
        return x

    @contextmanager
    def subgraph(self, *inputs):
        """Yield a graph with inputs like these facts; nodes made meanwhile go into it."""
        outer, known = self.op, len(self.values)
        graph = Graph(outer.graph.opsets, Node("If", [], {}, outer.graph))
        graph.proto.name = "body"
        self.editor.scopes[graph] = outer.scope.branch()
        for fact in inputs:
            value = Node("Identity", [], {}, graph).add_output(self.editor.names.fresh("given"))
            value.producer, value.is_input, value.fact = None, True, fact.without_contents()
            value.declared = self._declared(value.name, value)
            graph.inputs.append(value)
        self.op, self.depth = Builder(self.editor, graph.result), self.depth + 1
        try:
            yield graph
        finally:
            self.op, self.depth = outer, self.depth - 1
            del self.values[known:]

    def returns(self, outputs):
        graph = self.op.graph
        graph.declared_outputs = [
            self._declared(self.editor.names.fresh("out"), v) for v in outputs
        ]
        for order, node in enumerate(self.op.nodes):
            node.order = order
            graph.add(node)
        graph.result.set_inputs(outputs)

    def control(self, op, inputs, graphs, outputs):
        node = Node(op, list(inputs), graphs, self.op.graph)
        node.subgraphs = list(graphs.values())
        for graph in node.subgraphs:
            graph.owner = node
        results = [node.add_output() for _ in range(outputs)]
        need(not self.editor.infer_quietly(node))
        self.op.nodes.append(node)
        return results

    @staticmethod
    def _declared(name, value):
        declared = ValueInfoProto(name=name)
        write_type(value.fact.without_contents().map_dims(lambda _: UNKNOWN), declared.type)
        return declared

    def build(self):
        outputs = [self.grow(self.values[0], self.randint(1, 4))]
        if self.chance(0.3):
            outputs.append(self.grow(self.choice(self.values), 1))
        # A second reader of an inner value is the near miss of most rules.
        while self.chance(0.2):
            outputs.append(self.choice(self.values))
        self.returns(outputs)
        finish(self.editor)
        model = materialize(model_to_proto(self.model), self.model.payloads)
        return self._with_function(model) if self.chance(0.1) else model

    def _with_function(self, model):
        """Move a run of nodes into a local function."""
        nodes = list(model.graph.node)
        start = self.randrange(len(nodes) or 1)
        run = nodes[start : start + self.randint(1, 6)]
        if not run or any(node.op_type in ("If", "Loop") for node in run):
            return model
        outputs = [name for node in run for name in node.output]
        inputs = list(
            dict.fromkeys(n for node in run for n in node.input if n and n not in outputs)
        )
        model.functions.append(
            helper.make_function("local", "f", inputs, outputs, run, model.opset_import)
        )
        model.opset_import.add(domain="local", version=1)
        call = helper.make_node("f", inputs, outputs, domain="local")
        kept = [copy.copy(node) for node in (*nodes[:start], call, *nodes[start + len(run) :])]
        del model.graph.node[:]
        model.graph.node.extend(kept)
        return model

"""The nodes through which a layer reads its integers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxwright._ir import Array, Model, Node, Tensor, Value, dtypes
from onnxwright._lowering import Goal
from onnxwright._ops import Inference
from onnxwright._quantization.blocked.grids import Grid
from onnxwright._quantization.layers import Layer
from onnxwright._rewrite import Builder, Editor
from onnxwright._rewrite.finish import finish
from onnxwright._targets import Placement

BLOCKS_OPSET = 21
_BLOCKS_IR_VERSION = 10
_DOMAIN = "com.microsoft"
_INT8_ACTIVATIONS = 4
"""The accuracy level of MatMulNBits that onnxruntime's own fusion chooses."""


class Stored:
    """A grid's constants in each layout, made once for all the layers that read them."""

    def __init__(self, grid: Grid, name: str) -> None:
        self.grid, self._name, self._values = grid, name, dict[str, Value]()

    def integers(
        self, op: Builder, layout: str, dtype: int, shape: tuple[int, ...], turn: Callable[..., Any]
    ) -> Value:
        tensor = Tensor.computed(dtype, shape, lambda: turn(self.grid.codes()))
        return self._values.setdefault(layout, op.constant(tensor, name=f"{self._name}_{layout}"))

    def scales(self, op: Builder, shape: tuple[int, ...], transposed: bool = False) -> Value:
        grid, dtype = self.grid, dtypes.from_numpy(self.grid.scale_type)
        tensor = Tensor.computed(
            dtype, shape, lambda: grid.scales().T if transposed else grid.scales()
        )
        constant = op.constant(tensor, name=f"{self._name}_scales")
        return self._values.setdefault(f"{shape}{transposed}", constant)

    def columns(self, op: Builder) -> Value:
        constant = op.constant(self.grid.columns, name=f"{self._name}_outliers")
        return self._values.setdefault("outliers", constant)


_Form = Callable[[Builder, Layer, Stored], Value]
"""Gives what replaces the layer's result or, for a weight without blocks, the weight."""


def _float(op: Builder, value: Value) -> Value:
    return value if value.dtype == dtypes.FLOAT else op.Cast(value, to=dtypes.FLOAT)


def _input(op: Builder, layer: Layer, grid: Grid) -> Value:
    """A product's, with zeros in place of the outliers."""
    if not grid.outliers:
        return layer.input
    return op.Mul(
        layer.input, np.isin(range(grid.shape[1]), grid.outliers, invert=True).astype("f")
    )


def _built(form: _Form, op: Builder, layer: Layer, stored: Stored) -> Value:
    result = form(op, layer, stored)
    if not (stored.grid.outliers and layer.is_product):
        return result
    outliers = op.Gather(layer.input, list(stored.grid.outliers), axis=-1)
    # An Add would be fused into a Gemm that no longer reads blocks.
    return op.Sum(result, op.MatMul(outliers, _float(op, stored.columns(op))))


def _integer_type(grid: Grid) -> int:
    return TensorProto.INT4 if grid.format.bits == 4 else dtypes.INT8


def _like_weight(op: Builder, layer: Layer, stored: Stored) -> Value:
    shape, axis = layer.weight.shape, layer.axis

    def turn(codes: Array) -> Array:  # It runs when the layer has lost its weight.
        return np.moveaxis(codes.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)

    return stored.integers(op, f"axis{axis}", dtypes.INT8, shape, turn)


def _scaled_channels(op: Builder, layer: Layer, stored: Stored) -> Value:
    """onnxruntime folds this when it loads the model, and so runs the layer as before."""
    shape = tuple(n if axis == layer.axis else 1 for axis, n in enumerate(layer.weight.shape))
    return op.Mul(_float(op, _like_weight(op, layer, stored)), stored.scales(op, shape))


def _dequantized_channels(op: Builder, layer: Layer, stored: Stored) -> Value:
    scales = stored.scales(op, stored.grid.shape[:1])
    return op.DequantizeLinear(_like_weight(op, layer, stored), scales, axis=layer.axis)


def _dequantized_columns(op: Builder, layer: Layer, stored: Stored) -> Value:
    """What onnxruntime fuses into MatMulNBits."""
    grid, (rows, depth) = stored.grid, stored.grid.shape
    integers = stored.integers(op, "columns", _integer_type(grid), (depth, rows), np.transpose)
    scales = _float(op, stored.scales(op, (grid.blocks, rows), transposed=True))
    weight = op.DequantizeLinear(integers, scales, axis=0, block_size=grid.format.block)
    return op.like(layer.node, _input(op, layer, grid), weight, *layer.node.inputs[2:], transB=None)


def _rows(op: Builder, stored: Stored) -> tuple[Value, Value]:
    grid = stored.grid
    integers = stored.integers(op, "rows", _integer_type(grid), grid.shape, np.asarray)
    return integers, stored.scales(op, (grid.shape[0], grid.blocks))


def _dequantized_rows(op: Builder, layer: Layer, stored: Stored) -> Value:
    """For a table, and the products that are tied to it."""
    (integers, scales), node = _rows(op, stored), layer.node
    block = stored.grid.format.block
    weight = op.DequantizeLinear(integers, _float(op, scales), axis=1, block_size=block)
    if not layer.is_product:
        return op.like(node, weight, node.inputs[1])
    weight = op.Transpose(weight, perm=[1, 0]) if layer.axis else weight
    return op.like(node, _input(op, layer, stored.grid), weight, *node.inputs[2:])


def _gathered_first(op: Builder, layer: Layer, stored: Stored) -> Value:
    """Only the entries that are read are dequantized. Gather takes no 4-bit type."""
    (integers, scales), indices = _rows(op, stored), layer.node.inputs[1]
    picked, scales = op.like(layer.node, integers, indices), _float(op, op.Gather(scales, indices))
    return op.DequantizeLinear(picked, scales, axis=-1, block_size=stored.grid.format.block)


def _packed(op: Builder, layer: Layer, stored: Stored) -> Value:
    """onnxruntime's own operators, which can share their bytes."""
    node, grid, (rows, depth) = layer.node, stored.grid, stored.grid.shape
    bits, block = grid.format.bits, grid.format.block or depth

    def pack(codes: Array) -> Array:
        padded = np.pad(codes, [(0, 0), (0, grid.blocks * block - depth)])
        unsigned = padded.view(np.uint8) + np.uint8(2 ** (bits - 1))
        return unsigned if bits == 8 else unsigned[:, ::2] | unsigned[:, 1::2] << 4

    shape = (rows, grid.blocks, block * bits // 8)
    data = stored.integers(op, "packed", dtypes.UINT8, shape, pack)
    scales = stored.scales(op, shape[:2])
    if node.kind != "Gather":
        sizes = {"K": depth, "N": rows, "bits": bits, "block_size": block}
        inputs = [_input(op, layer, grid), data, scales]
        result = _own(op, "MatMulNBits", node, inputs, **sizes, accuracy_level=_INT8_ACTIVATIONS)
        return op.Add(result, bias) if (bias := node.input(2)) else result
    inputs = [op.Reshape(data, [rows, shape[1] * shape[2]]), node.inputs[1], scales]
    widths = {"bits": 8} if bits == 8 else {}  # Older releases lack the attribute.
    result = _own(op, "GatherBlockQuantized", node, inputs, block_size=block, **widths)
    return op.Slice(result, [0], [depth], [-1]) if depth % block else result


def _own(op: Builder, name: str, after: Node, inputs: list[Value], **attributes: int) -> Value:
    node = Node(name, inputs, dict(attributes), op.graph, _DOMAIN)
    node.name, node.order = after.name, op.order
    node.add_output()
    op.faults += op.editor.infer_quietly(node)
    op.nodes.append(node)
    return node.output


def _fuses(layer: Layer) -> bool:
    """Not as a Gemm that adds more than a vector, which a MatMul of matrices and an Add become."""
    node, vector = layer.node, (layer.weight.shape[layer.axis],)
    if node.kind == "Gemm":
        added = node.inputs[2:] if node.input(2) else []
    else:
        sums = [each for each in node.output.readers if each.kind == "Add"]
        is_matrix = layer.input.rank in (2, None)
        added = [v for each in sums for v in each.inputs if is_matrix and v is not node.output]
    return all(value.shape == vector for value in added)


class Writer:
    """Rewrites the layers of an inferred model."""

    def __init__(self, inference: Inference, goal: Goal | None) -> None:
        self._editor, self._goal = Editor(inference, pooling=False), goal
        self._opsets = inference.model.graph.opsets
        self._placement = goal.target.quantization if goal and goal.target else Placement()
        self._had_domain = _DOMAIN in self._opsets
        self._opsets.setdefault(_DOMAIN, 1)

    def admits(self, layers: list[Layer], grid: Grid) -> bool:
        """Whether the target takes some form of it."""
        return self._form(layers, grid) is not None

    def write(self, layers: list[Layer], grid: Grid) -> None:
        editor, form = self._editor, self._form(layers, grid)
        assert form is not None
        stored = Stored(grid, layers[0].node.inputs[layers[0].slot].name)
        for layer in layers:
            node, op = layer.node, Builder(editor, layer.node)
            new = _built(form, op, layer, stored)
            for each in op.nodes:
                editor.add(each, node.graph)
            for value in (each for each in op.constants if each.name and each.readers):
                value.name = editor.names.fresh(value.name)
            if grid.format.block:
                new.name, new.declared = node.output.name, node.output.declared
                editor.replace(node.output, new)
            else:
                inputs = (new if n == layer.slot else each for n, each in enumerate(node.inputs))
                editor.set_inputs(node, inputs)

    def finished(self) -> Model:
        model = self._editor.model
        finish(self._editor)
        nodes = list(model.graph.all_nodes())
        if not self._had_domain and all(node.domain != _DOMAIN for node in nodes):
            del self._opsets[_DOMAIN]
        model.require_ir_version(_BLOCKS_IR_VERSION if self._opsets[""] >= BLOCKS_OPSET else 4)
        return model

    def _form(self, layers: list[Layer], grid: Grid) -> _Form | None:
        def works(form: _Form, layer: Layer) -> bool:
            if layer.node.graph not in self._editor.scopes:
                return False
            op = Builder(self._editor, layer.node)
            _built(form, op, layer, Stored(grid, ""))
            return not op.faults and not (self._goal and any(map(self._goal.objections, op.nodes)))

        forms = self._candidates(layers, grid)
        return next((form for form in forms if all(works(form, each) for each in layers)), None)

    def _candidates(self, layers: list[Layer], grid: Grid) -> Iterator[_Form]:
        """The standard's forms go first wherever they run as fast."""
        folds, tables = self._placement.folds_dequantize, [not each.is_product for each in layers]
        if not grid.format.block:
            yield from [_scaled_channels] * (not folds)
            yield from [_dequantized_channels] * (self._opsets[""] >= 13)
            return
        if grid.format.packed:
            yield _packed
            return
        is_standard = self._opsets[""] >= BLOCKS_OPSET
        if is_standard and all(tables) and grid.format.bits == 8 and not folds:
            yield _gathered_first
        is_standard &= self._placement.fuses_blocks
        if not (is_standard and (folds or (tables == [False] and _fuses(layers[0])))):
            # MatMulNBits returns zeros if its integers are constant and its scales are computed.
            if grid.format.float16:
                return
            yield _packed
        if is_standard:
            yield _dequantized_rows if any(tables) else _dequantized_columns

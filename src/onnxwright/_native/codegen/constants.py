"""Views of constants that know where each comes from, so that weights are stored once and small."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
from onnx import TensorProto

from onnxwright._ir import Node, Tensor, dtypes
from onnxwright._native.codegen.encoding import Encoding, Matrices
from onnxwright._native.codegen.views import View
from onnxwright._ops import Trait, has_trait
from onnxwright._ops.families.reshaping import permutation

WIDENED = {
    TensorProto.INT4: dtypes.INT8,
    TensorProto.UINT4: dtypes.UINT8,
    dtypes.BFLOAT16: dtypes.FLOAT,
}
"""The types that only constants may have, and those in which the generator sees them."""


class Constants:
    def __init__(self) -> None:
        self._views: dict[Tensor, View] = {}
        self._encodings: dict[Tensor | str, Encoding] = {}
        self._decoded: dict[Hashable, View] = {}

    def view(self, tensor: Tensor) -> View:
        if tensor not in self._views and (dtype := WIDENED.get(tensor.dtype)):
            wide = Tensor.computed(dtype, tensor.shape, np.asarray, tensor)
            self._views[tensor] = View.dense(dtype, wide, tensor.shape)
        return self._views.get(tensor) or View.dense(tensor.dtype, tensor, tensor.shape)

    def decoded(self, encoding: Encoding, dtype: int, key: Hashable = None) -> View:
        """The floats. Encodings with the same `key` are the same, and give one tensor."""
        key = encoding if key is None else key, dtype
        if key not in self._decoded:
            tensor = encoding.decoded(dtype)
            self._encodings[tensor], self._decoded[key] = encoding, self.view(tensor)
        return self._decoded[key]

    def matrices(self, view: View) -> Matrices | None:
        """See `Encoding.matrices`."""
        encoding = self._encodings.get(view.memory) if view.is_constant else None
        return None if encoding is None else encoding.matrices(view)

    def trace(self, node: Node) -> None:
        """For a node whose result is constant, but which was not folded as that would be larger."""
        given = [value.constant for value in node.inputs]
        result = node.output.constant if len(node.outputs) == 1 else None
        if not (result and result.size and given and given[0]) or result is given[0]:
            return
        source = self.view(given[0])
        if node.kind == "Transpose":
            self._views[result] = source.permuted(permutation(node) or ())
        elif has_trait(node, Trait.VIEW):
            self._views[result] = source.reshaped(result.shape) or self.view(result)
        elif result.dtype not in (dtypes.FLOAT, dtypes.FLOAT16):
            return
        elif node.kind == "Cast" and source.dtype in (dtypes.INT8, dtypes.UINT8):
            self._encodings[result] = Encoding.broadcast(tensor_of(source), _ONE, _ZERO)
        elif node.kind in ("Mul", "Sub") and given[1]:
            self._trace_arithmetic(node.kind, result, given[0], given[1])

    def _trace_arithmetic(self, kind: str, result: Tensor, first: Tensor, second: Tensor) -> None:
        if kind == "Mul" and second in self._encodings and second.size > first.size:
            first, second = second, first
        encoding = self._encodings.get(first)
        if not encoding or first.shape != result.shape or encoding.scales.uniform() != 1:
            return
        numbers, zeros = second.array(), encoding.zeros.array()
        if kind == "Mul":
            self._encodings[result] = Encoding.broadcast(encoding.integers, numbers, zeros)
        elif (np.abs(numbers) < 256).all() and (numbers == np.rint(numbers)).all():
            zeros = zeros + numbers.astype(np.int32)
            self._encodings[result] = Encoding.broadcast(encoding.integers, _ONE, zeros)


_ONE, _ZERO = np.ones((), np.float32), np.zeros((), np.int32)


def tensor_of(view: View) -> Tensor:
    """The elements of a view that `is_constant`."""
    memory = view.memory
    assert isinstance(memory, Tensor)
    if view.dims == memory.shape and view.is_dense() and view.dtype == memory.dtype:
        return memory
    return Tensor.computed(view.dtype, view.dims, lambda _: view.array(), memory)  # type: ignore[arg-type]

"""What is known about a value before the model runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from onnx import TypeProto

from onnxwright._dims import UNKNOWN, Dim
from onnxwright._ir import dtypes
from onnxwright._ir.tensor import Tensor

MOST_ITEMS = 64
"""Contents are tracked element by element up to this size."""

MOST_AXES = 32
"""numpy broadcasts no more, so the contents of a tensor of higher rank are not followed."""


class Ratio(NamedTuple):
    """A floating-point element that is `numerator / denominator`, rounded at most once."""

    numerator: Dim
    denominator: int


Item: TypeAlias = "Dim | Ratio"
Shape: TypeAlias = "tuple[Dim, ...]"


class Fact:
    """A tensor's type, shape and contents, as far as they are known. Facts never change.

    `items` are the elements in row-major order; `tensor` is set for a constant.
    """

    __slots__ = ("dtype", "items", "shape", "tensor")

    def __init__(
        self,
        dtype: int = dtypes.UNDEFINED,
        shape: Shape | None = None,
        items: tuple[Item, ...] | None = None,
        tensor: Tensor | None = None,
    ) -> None:
        self.dtype, self.shape, self.items, self.tensor = dtype, shape, items, tensor

    @staticmethod
    def constant(tensor: Tensor) -> Fact:
        if len(tensor.shape) > MOST_AXES:
            return Fact(tensor.dtype, tensor.shape)
        items = None
        if tensor.size <= MOST_ITEMS and tensor.dtype in dtypes.INDICES:
            items = tuple(tensor.array().ravel().tolist())
        elif tensor.size <= MOST_ITEMS and tensor.dtype == dtypes.BOOL:
            items = tuple(map(int, tensor.array().ravel().tolist()))
        return Fact(tensor.dtype, tensor.shape, items, tensor)

    @staticmethod
    def holding(dtype: int, shape: Shape, items: tuple[Item, ...]) -> Fact:
        """A small tensor with these elements, which is a constant if they all are."""
        if all(type(item) is int for item in items):
            if dtype in dtypes.INDICES and not dtypes.holds(dtype, items):  # type: ignore[arg-type]
                return Fact(dtype, shape)
            array = np.array(items, dtypes.to_numpy(dtype)).reshape(shape)  # type: ignore[arg-type]
            return Fact(dtype, shape, None if dtype in dtypes.FLOATS else items, Tensor.of(array))
        if dtype in dtypes.FLOATS:
            pairs = [item if isinstance(item, Ratio) else (item, 1) for item in items]
            numbers = [top / bottom for top, bottom in pairs if isinstance(top, int)]
            if len(numbers) == len(items):
                array = np.array(numbers, dtypes.to_numpy(dtype)).reshape(shape)  # type: ignore[arg-type]
                return Fact.constant(Tensor.of(array))
        return Fact(dtype, shape, None if all(item is UNKNOWN for item in items) else items)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        if self.shape is None or not all(type(dim) is int for dim in self.shape):
            return None
        return self.shape  # type: ignore[return-value]

    def without_contents(self) -> Fact:
        return self if self.items is None and self.tensor is None else Fact(self.dtype, self.shape)

    def map_dims(self, change: Callable[[Dim], Dim]) -> Fact:
        if self.tensor is not None or self.shape is None:
            return self
        shape = tuple(map(change, self.shape))
        if self.items is None:
            return self if shape == self.shape else Fact(self.dtype, shape)
        items = tuple(
            Ratio(change(item[0]), item[1]) if isinstance(item, Ratio) else change(item)
            for item in self.items
        )
        return self if items == self.items else Fact.holding(self.dtype, shape, items)

    @property
    def type_name(self) -> str | None:
        """The type as operator schemas spell it."""
        return f"tensor({dtypes.name(self.dtype)})" if self.dtype else None

    def __repr__(self) -> str:
        label = dtypes.name(self.dtype) if self.dtype else "?"
        return label + (" of unknown rank" if self.shape is None else str(list(self.shape)))


class SequenceFact(Fact):
    """`element` describes every member, with `UNKNOWN` where they may differ."""

    __slots__ = ("element", "length", "members")

    def __init__(
        self, element: Fact, length: Dim = UNKNOWN, members: tuple[Fact, ...] | None = None
    ) -> None:
        super().__init__()
        self.element, self.length, self.members = element, length, members

    @property
    def type_name(self) -> str | None:
        return self.element.type_name and f"seq({self.element.type_name})"

    def __repr__(self) -> str:
        return f"sequence of {self.element}"


class OptionalFact(Fact):
    __slots__ = ("element", "present")

    def __init__(self, element: Fact, present: bool | None = None) -> None:
        super().__init__()
        self.element, self.present = element, present

    @property
    def type_name(self) -> str | None:
        return self.element.type_name and f"optional({self.element.type_name})"

    def __repr__(self) -> str:
        return f"optional {self.element}"


class OpaqueFact(Fact):
    """A map, a sparse tensor or an opaque value: its type is carried and not looked into."""

    __slots__ = ("type",)

    def __init__(self, type: TypeProto) -> None:
        super().__init__()
        self.type = type

    def __repr__(self) -> str:
        return str(self.type.WhichOneof("value")).removesuffix("_type")


UNTYPED = Fact()

"""Conversions between facts and ONNX's type protos."""

from __future__ import annotations

from collections.abc import Callable

from onnx import TensorShapeProto, TypeProto

from onnxwright._dims import UNKNOWN, Dim
from onnxwright._ir import dtypes
from onnxwright._ir.fact import UNTYPED, Fact, OpaqueFact, OptionalFact, SequenceFact


def fact_from_type(type: TypeProto, named: Callable[[str], Dim]) -> Fact:
    """`named` gives the meaning of a dimension's name."""
    match type.WhichOneof("value"):
        case None:
            return UNTYPED
        case "tensor_type":
            tensor = type.tensor_type
            if not tensor.HasField("shape"):
                return Fact(tensor.elem_type)
            return Fact(tensor.elem_type, tuple([_dim(dim, named) for dim in tensor.shape.dim[:]]))
        case "sequence_type":
            # A name does not say that the members agree in that dimension.
            return SequenceFact(fact_from_type(type.sequence_type.elem_type, lambda _: UNKNOWN))
        case "optional_type":
            return OptionalFact(fact_from_type(type.optional_type.elem_type, lambda _: UNKNOWN))
    return OpaqueFact(type)


def _dim(dim: TensorShapeProto.Dimension, named: Callable[[str], Dim]) -> Dim:
    if name := dim.dim_param:
        return named(name)
    size = dim.dim_value
    return size if size > 0 or (size == 0 and dim.HasField("dim_value")) else UNKNOWN


def write_type(fact: Fact, type: TypeProto, name: Callable[[Dim], str] = str) -> None:
    """Put what `fact` knows into `type`. Whatever it does not know stays as it is."""
    if isinstance(fact, SequenceFact):
        if fact.element.type_name:
            write_type(fact.element, type.sequence_type.elem_type, name)
    elif isinstance(fact, OptionalFact):
        if fact.element.type_name:
            write_type(fact.element, type.optional_type.elem_type, name)
    elif isinstance(fact, OpaqueFact):
        type.CopyFrom(fact.type)
    elif dtypes.exists(fact.dtype):
        type.tensor_type.elem_type = fact.dtype
        if fact.shape is None:
            return
        shape = type.tensor_type.shape
        shape.SetInParent()
        if len(shape.dim) != len(fact.shape):
            del shape.dim[:]
            shape.dim.extend(TensorShapeProto.Dimension() for _ in fact.shape)
        for slot, dim in zip(shape.dim, fact.shape):
            if isinstance(dim, int):
                if 0 <= dim < 1 << 63:  # A broken model may pin a size to anything.
                    slot.dim_value = dim
            elif dim is not UNKNOWN:
                slot.dim_param = name(dim)

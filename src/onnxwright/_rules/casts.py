"""Remove and merge conversions."""

from __future__ import annotations

import numpy as np

from onnxwright._ir import Node, Value, dtypes
from onnxwright._rewrite import Builder, RuleSet
from onnxwright._rules.matching import either_order, same_shape, scalar

rule = RULES = RuleSet()

_EXACT_INTEGER_BITS = {dtypes.FLOAT16: 11, dtypes.FLOAT: 24, dtypes.DOUBLE: 53}


def is_lossless(source: int, target: int) -> bool:
    """Whether `target` holds every value of `source`."""
    if source == dtypes.BFLOAT16:
        return target in (dtypes.FLOAT, dtypes.DOUBLE)
    if source not in dtypes.NATIVE or target not in dtypes.NATIVE:
        return False
    if source in dtypes.INTEGERS and target in dtypes.FLOATS:
        return dtypes.bits(source) <= _EXACT_INTEGER_BITS[target]
    return bool(np.can_cast(dtypes.to_numpy(source), dtypes.to_numpy(target), "safe"))


@rule("Cast", "CastLike")
def drop_same_type_cast(node: Node, op: Builder) -> Value | None:
    """A conversion to the type that a tensor has does nothing."""
    source = node.inputs[0]
    return source if source.dtype and source.dtype == node.output.dtype else None


@rule("CastLike")
def resolve_cast_like(node: Node, op: Builder) -> Value | None:
    """A CastLike to a known type is a Cast."""
    if not node.output.dtype:
        return None
    attributes = node.attributes | {"to": node.output.dtype}
    return op.make("Cast", node.inputs[:1], attributes, after=node).output


@rule("Cast")
def merge_casts(outer: Node, op: Builder) -> Value | None:
    """A conversion that loses nothing is skipped by the next one."""
    inner = outer.inputs[0].produced_by("Cast")
    if inner is None:
        return None
    x, middle, target = inner.inputs[0], inner.output.dtype, outer.output.dtype
    if not is_lossless(x.dtype, middle) or (target not in dtypes.NATIVE and target != x.dtype):
        return None
    # Integers wrap where they do not fit, and floats do not.
    through_float = x.dtype in dtypes.INTEGERS and middle in dtypes.FLOATS
    if through_float and target in dtypes.INTEGERS and not is_lossless(x.dtype, target):
        return None
    return x if x.dtype == target else op.like(outer, x)


@rule("Gather", "GatherElements")
def drop_index_cast(node: Node, op: Builder) -> Value | None:
    """A Gather takes int32 indices as they are."""
    cast = node.inputs[1].solely_from("Cast")
    if cast is None or cast.inputs[0].dtype != dtypes.INT32:
        return None
    return op.like(node, node.inputs[0], cast.inputs[0])


@rule("Equal", "Greater")
def compare_mask_directly(node: Node, op: Builder) -> Value | None:
    """Comparing a converted boolean with 0 or 1 gives that boolean or its negation."""
    for converted, other in either_order(node):
        cast, number = converted.solely_from("Cast"), scalar(other)
        if cast and cast.inputs[0].dtype == dtypes.BOOL and same_shape(converted, node.output):
            if converted.dtype in dtypes.NATIVE and number == (node.op == "Equal"):
                return cast.inputs[0]
            if converted.dtype in dtypes.NATIVE and number == 0:
                return op.Not(cast.inputs[0])
    return None

"""Remove and merge conversions."""

from __future__ import annotations

import numpy as np

from onnxwright._ir import Node, Value, dtypes
from onnxwright._rewrite import Builder, RuleSet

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

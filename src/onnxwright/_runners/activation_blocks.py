"""At accuracy level 4, a runtime may give each block of MatMulNBits' input 8 bits.

The reference does not: onnxruntime multiplies in float while its weights are not prepacked.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from onnxwright._ir import Array, Graph, Node, Value, dtypes

STEPS_TO_THE_PEAK = 127
_INT8_ACTIVATIONS = 4


def rounded_block(node: Node) -> int:
    """How many elements of its first input share a scale, or 0 if it rounds none."""
    get = node.attributes.get
    if node.kind != "com.microsoft::MatMulNBits" or get("accuracy_level") != _INT8_ACTIVATIONS:
        return 0
    return int(get("block_size", 0)) if node.inputs[0].dtype == dtypes.FLOAT else 0


def rounded_inputs(node: Node) -> Iterator[Value]:
    """With those of the nodes inside it."""
    inner = (each for graph in node.subgraphs for each in graph.all_nodes())
    return (each.inputs[0] for each in (node, *inner) if rounded_block(each))


def rounded_activations(graph: Graph) -> dict[Value, set[int]]:
    """Each with the sizes of block in which it is read."""
    found = defaultdict[Value, set[int]](set)
    for node in graph.all_nodes():
        if block := rounded_block(node):
            found[node.inputs[0]].add(block)
    return dict(found)


def on_grid(array: Array, blocks: Collection[int]) -> Array:
    """Like values that this rounding leaves as they are. Sizes of block are powers of two."""
    if not array.size:
        return array
    depth, widest = array.shape[-1], max(blocks)
    padded = np.pad(array.reshape(-1, depth), [(0, 0), (0, -depth % widest)])
    wide = np.where(np.isfinite(padded), padded, 0).reshape(-1, widest)
    steps = np.abs(wide).max(1, keepdims=True) / STEPS_TO_THE_PEAK
    codes = np.rint(wide / np.where(steps, steps, 1)).reshape(-1, min(blocks))
    # Then the narrower blocks have the step of the wide one.
    peaks = np.arange(len(codes)), np.abs(codes).argmax(1)
    codes[peaks] = np.sign(codes[peaks]) * STEPS_TO_THE_PEAK
    moved = (codes.reshape(wide.shape) * steps).reshape(padded.shape)[:, :depth]
    return np.where(np.isfinite(array), moved.reshape(array.shape), array)

"""A decoder that gives only its last position's logits shows too little to calibrate or measure."""

from __future__ import annotations

from onnxwright._dims import shown
from onnxwright._inputs.decoders import IDS, LOGITS, Decoder
from onnxwright._io import Document
from onnxwright._ir import Node
from onnxwright._ir.to_proto import model_to_proto
from onnxwright._ir.walks import region
from onnxwright._runners.runner import infer_in_order


def with_all_logits(document: Document) -> Document:
    """A copy in which the Slice of that position is an Identity, or else the document itself."""
    model = infer_in_order(document.model()).model
    graph = model.graph
    if (decoder := Decoder.of(model)) is None:
        return document
    logits, *others = sorted(graph.outputs, key=lambda value: value.name != LOGITS)
    shared = set(region(others)[0])
    slices = [n for n in region([logits])[0] if n not in shared and _takes_last(n)]
    if not slices or logits.rank != 3:
        return document
    for node in slices:
        node.op = node.kind = "Identity"
        node.set_inputs(node.inputs[:1])
    proto = model_to_proto(model)
    del proto.graph.value_info[:]
    next(o for o in proto.graph.output if o.name == LOGITS).type.tensor_type.ClearField("shape")
    opened = document.revised(proto)
    values = {v.name: v for v in infer_in_order(opened.model()).model.graph.values()}
    ids, found = ([*map(shown, values[name].shape or ())] for name in (IDS, LOGITS))
    return opened if found == [*ids, decoder.vocabulary] else document


def _takes_last(node: Node) -> bool:
    if node.kind != "Slice" or len(node.inputs) < 4 or node.inputs[0].rank != 3:
        return False
    starts, axes = (node.inputs[n].fact.items for n in (1, 3))
    return starts == (-1,) and axes in ((1,), (-2,))

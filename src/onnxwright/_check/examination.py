"""All checks on one model, and the repairs that follow from them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from onnxwright._check.annotations import annotation_defects
from onnxwright._check.biases import bias_action, drop_biases
from onnxwright._check.defect import Defect
from onnxwright._check.structure import function_defects, structure_defects
from onnxwright._check.suspicions import suspicions
from onnxwright._check.versions import import_defects, ir_version_defects
from onnxwright._io import Document
from onnxwright._ir import Graph, Model
from onnxwright._ir.calls import function_key, nodes_within
from onnxwright._ir.from_proto import function_as_graph, opsets_of
from onnxwright._ir.to_proto import model_to_proto, write_node
from onnxwright._ops import Fault, Inference
from onnxwright._results import Finding

_MOST_ROUNDS = 4


class Examination:
    """A model's graph, its facts and its defects."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.model = model = document.model()
        self.defects = [*structure_defects(model.graph), *import_defects(model, model.graph)]
        self.defects += function_defects(model)
        self._bodies: dict[tuple[str, str, str], Graph] = {}
        called = _called_functions(model)
        for key, function in model.functions.items():
            body = function_as_graph(function, model.payloads)
            for defect in (*structure_defects(body), *import_defects(model, body)):
                defect.function, self._bodies[key] = function.name, body
                defect.fault.is_violation &= key in called
                self.defects.append(defect)
        self.inference = Inference(model).run()
        self.defects += self._operator_defects()
        self.defects += [*annotation_defects(self.inference), *ir_version_defects(model)]
        for graph in model.graph.graphs():
            if not graph.proto.name:
                fault = Fault(
                    "unnamed-graph", "A graph has no name.", graph.owner, is_violation=False
                )
                self.defects.append(Defect(fault, "name it", partial(_name, graph)))

    def _operator_defects(self) -> Iterator[Defect]:
        seen = set()
        for fault in self.inference.root.faults:
            if (key := (fault.node, fault.code, fault.message)) not in seen:
                seen.add(key)
                yield Defect(fault, bias_action(self.model, fault))

    def findings(self, *, thorough: bool = False) -> list[Finding]:
        """`thorough` adds warnings that cost a read of every weight."""
        defects = [*self.defects, *(suspicions(self.inference) if thorough else ())]
        return sorted((defect.finding() for defect in defects), key=lambda f: f.severity)

    def repaired(self, defects: list[Defect]) -> Document:
        """The model with these defects mended. This uses the examination up."""
        model = self.model
        for defect in defects:
            if defect.remedy:
                defect.remedy()
        if any(defect.function for defect in defects):
            for key, body in self._bodies.items():
                model.functions[key] = function = copy.copy(model.functions[key])
                del function.node[:]
                for node in body.nodes:
                    write_node(node, function.node.add(), model.payloads)
                function.output[:] = [value.name for value in body.outputs]
                if body.opsets != opsets_of(function.opset_import):
                    del function.opset_import[:]
                    for domain, version in body.opsets.items():
                        function.opset_import.add(domain=domain, version=version)
        else:  # The places of the biases were noted in the functions as they were.
            drop_biases(model, [defect.fault for defect in defects if defect.fault.droppable_input])
        return self.document.revised(model_to_proto(model))


def _called_functions(model: Model) -> set[tuple[str, str, str]]:
    called: set[tuple[str, str, str]] = set()
    pending = [model.graph.proto.node] if model.functions else []
    while pending:
        for key in map(function_key, nodes_within(pending.pop())):
            if key in model.functions and key not in called:
                called.add(key)
                pending.append(model.functions[key].node)
    return called


def _name(graph: Graph) -> None:
    graph.proto = copy.copy(graph.proto)
    graph.proto.name = "graph"


class Mending(NamedTuple):
    examination: Examination
    """Of the model after all repairs."""
    mended: list[Finding]


def mend(document: Document, wanted: Callable[[Fault], bool] = lambda _: True) -> Mending:
    """Repair until nothing more can be. One repair may bring the next fault to light."""
    mended: dict[Finding, None] = {}
    examination = Examination(document)
    for _ in range(_MOST_ROUNDS):
        defects = [each for each in examination.defects if each.action and wanted(each.fault)]
        if not defects:
            break
        mended |= dict.fromkeys(defect.finding(mended=True) for defect in defects)
        examination = Examination(examination.repaired(defects))
    return Mending(examination, list(mended))

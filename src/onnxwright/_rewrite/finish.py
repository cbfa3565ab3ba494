"""Make an edited model writable again: name its values, bind its outputs, place its constants."""

from __future__ import annotations

from collections.abc import Iterable

from onnxwright._ir import Graph, Node, Value, dtypes
from onnxwright._ir.tensor import LARGE
from onnxwright._rewrite.editor import Editor


def finish(editor: Editor) -> None:
    graphs = list(editor.model.graph.graphs())
    leaving = {declared.name for graph in graphs for declared in graph.declared_outputs}
    for graph in graphs:
        _bind_outputs(graph)
    for graph in reversed(graphs):
        cycle = graph.sort()
        assert not cycle, f"A rewrite made a cycle: {cycle}"
    for graph in graphs:
        _name_nodes_and_outputs(graph, editor)
    _place_constants(graphs, leaving, editor)
    if len(graphs) > 1:
        _unshadow(graphs[0], frozenset(), editor)


def _unshadow(graph: Graph, visible: frozenset[str], editor: Editor) -> None:
    """A subgraph may now read an outer value whose name one of its own would hide."""
    for value in graph.values():
        if value.name in visible:
            editor.rename(value, editor.names.fresh(value.name))
    visible |= {value.name for value in graph.values() if value.name}
    for node in graph.nodes:
        for inner in node.subgraphs:
            _unshadow(inner, visible, editor)


def _is_constant(value: Value) -> bool:
    return value.tensor is not None and not value.is_input


def _bind_outputs(graph: Graph) -> None:
    """Let a value carry each output's name, copying those that have to keep another."""
    bound: dict[str, Value] = {}
    names = {declared.name for declared in graph.declared_outputs}
    holders = {value.name: value for value in graph.outputs if value.name in names}
    outputs = []
    for declared, value in zip(graph.declared_outputs, graph.outputs):
        name = declared.name
        local = value.graph is graph and not _is_constant(value)
        if name in bound:
            value = bound[name]
        elif (
            local and value.name != name and value.producer and holders.get(value.name) is not value
        ):
            value.name, value.declared, holders[name] = name, None, value
        elif not (local and value.name == name):
            tensor = value.tensor if _is_constant(value) else None
            if graph.opsets.get("", 0) < 9 and value.dtype not in dtypes.FLOATS:
                tensor = None  # Constant held only floats then.
            if tensor is not None and (tensor.nbytes < LARGE or _only_output(value, graph)):
                node = Node("Constant", [], {"value": tensor}, graph)
            else:
                node = Node("Identity", [value], {}, graph)
            node.order = 1 << 60
            node.add_output(name).fact = value.fact
            graph.add(node)
            value = node.output
        bound[name] = value
        outputs.append(value)
    graph.result.set_inputs(outputs)


def _only_output(value: Value, graph: Graph) -> bool:
    return len(value.readers) == 1 and graph.outputs.count(value) == 1


def _name_nodes_and_outputs(graph: Graph, editor: Editor) -> None:
    seen = set()
    for node in graph.nodes:
        if node.name in seen:
            node.name = editor.node_names.fresh(node.name)
        if node.name:
            seen.add(node.name)
        for value in node.outputs:
            if not value.name and (value.readers or not node.verbatim):
                value.name = editor.names.fresh(node.op.lower())


def _place_constants(graphs: list[Graph], leaving: set[str], editor: Editor) -> None:
    """Put each constant in the innermost graph that holds all of its readers."""
    constants = {
        value: None
        for graph in graphs
        for node in graph.nodes
        for value in node.inputs
        if _is_constant(value)
    }
    for graph in graphs:
        graph.initializers = {value: None for value in graph.initializers if value.is_input}
    for value in constants:
        home = graphs[0] if len(graphs) == 1 else _common_ancestor({r.graph for r in value.readers})
        if value.graph is None and value.tensor and value.tensor.proto is None:
            value.declared = None
        if not value.name or value.name in leaving:
            value.name = editor.names.fresh(value.name or "constant")
        elif home is not value.graph:
            value.name = editor.names.portable(value.name)
        value.graph = home
        home.initializers[value] = None


def _common_ancestor(graphs: set[Graph]) -> Graph:
    def lineage(graph: Graph) -> list[Graph]:
        return [*(lineage(graph.parent) if graph.parent else []), graph]

    levels: Iterable[tuple[Graph, ...]] = zip(*map(lineage, graphs))
    return [level[0] for level in levels if len(set(level)) == 1][-1]

"""Names that no value or node of a model has ever had."""

from __future__ import annotations

from collections import Counter

from onnxwright._ir import Graph


class Names:
    """A name is never reused, so one that survives means what it meant in the original."""

    def __init__(self, names: list[str]) -> None:
        self._counts = Counter(names)
        self._suffixes: dict[str, int] = {}

    @staticmethod
    def of_values(graph: Graph) -> Names:
        return Names([value.name for inner in graph.graphs() for value in inner.values()])

    @staticmethod
    def of_nodes(graph: Graph) -> Names:
        return Names([node.name for node in graph.all_nodes()])

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._counts:
            suffix = self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}_{suffix}"
        self._counts[name] = 1
        return name

    def portable(self, name: str) -> str:
        """`name`, or a fresh one if another graph uses it too."""
        return self.fresh(name) if name and self._counts[name] > 1 else name

"""Whether in-place operators can simply be read as their functional twins."""

from __future__ import annotations

import torch
from torch import fx
from torch.utils import _pytree as pytree


def _storages(node: fx.Node) -> set[int]:
    leaves = pytree.tree_leaves(node.meta.get("val"))
    return {leaf.untyped_storage()._cdata for leaf in leaves if isinstance(leaf, torch.Tensor)}


def written_arguments(node: fx.Node) -> list[fx.Node]:
    if not isinstance(node.target, torch._ops.OpOverload) or not node.target._schema.is_mutable:
        return []
    formals = node.target._schema.arguments
    given = dict(zip((formal.name for formal in formals), node.args)) | node.kwargs
    written = [given.get(f.name) for f in formals if f.alias_info and f.alias_info.is_write]
    return [leaf for leaf in pytree.tree_leaves(written) if isinstance(leaf, fx.Node)]


def mutation_shows_through(module: fx.GraphModule) -> bool:
    """Whether some tensor is read after an in-place operator has changed it under another name."""
    for graph in (each.graph for each in module.modules() if isinstance(each, fx.GraphModule)):
        position = {node: index for index, node in enumerate(graph.nodes)}
        last_read: dict[int, int] = {}
        for node, index in position.items():
            for written in written_arguments(node):
                # What a nested region does to its inputs shows outside it.
                if graph is not module.graph or written is not node.args[0]:
                    return True
                if any(last_read.get(storage, 0) > index for storage in _storages(written)):
                    return True
            until = max((position[user] for user in node.users if not _reads_size(user)), default=0)
            for storage in _storages(node):
                last_read[storage] = max(last_read.get(storage, 0), until)
    return False


def _reads_size(node: fx.Node) -> bool:
    return node.target is torch.ops.aten.sym_size.int

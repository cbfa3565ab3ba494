"""PyTorch's own decomposition of a single call that has no translation."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree


@cache
def _core_table() -> dict[Any, Any]:
    return dict(core_aten_decompositions())


def decomposed(node: fx.Node) -> tuple[fx.GraphModule, list[fx.Node]] | None:
    """A graph that does what the call does, and the nodes that are its inputs."""
    target = node.target
    if not isinstance(target, torch._ops.OpOverload):
        return None
    leaves, structure = pytree.tree_flatten((node.args, node.kwargs))
    inputs = [leaf for leaf in leaves if isinstance(leaf, fx.Node)]

    def call(*given: Any) -> Any:
        remaining = iter(given)
        filled = [next(remaining) if isinstance(leaf, fx.Node) else leaf for leaf in leaves]
        args, kwargs = pytree.tree_unflatten(filled, structure)
        return target(*args, **kwargs)

    composite = torch._C._dispatch_has_kernel_for_dispatch_key(
        target.name(), torch._C.DispatchKey.CompositeImplicitAutograd
    )
    rule = None if composite else _core_table().get(target) or decomposition_table.get(target)
    if rule is None and not composite:
        return None
    # A tensor that is given twice would be traced as one input.
    examples = [example(each) for each in inputs]
    try:
        with enable_python_dispatcher(), torch.no_grad():
            examples = [e.detach() if isinstance(e, torch.Tensor) else e for e in examples]
            traced = make_fx(call, {target: rule} if rule else {}, tracing_mode="symbolic")(
                *examples
            )
    except Exception:  # Decompositions raise whatever they like on arguments that they lack.
        return None
    return None if any(each.target is target for each in traced.graph.nodes) else (traced, inputs)


def example(node: fx.Node) -> Any:
    return node.meta.get("val")

"""The user's module in eager PyTorch, and its captured program for the values inside."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export.graph_signature import InputKind
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from onnxwright._export.program import Translation
from onnxwright._export.subject import Subject
from onnxwright._export.tensors import as_array, as_tensor
from onnxwright._export.translator import line_of, module_of, operator_name
from onnxwright._inputs import Feeds
from onnxwright._io import Document
from onnxwright._ir import Array, Value
from onnxwright._runners.onnxruntime import OnnxRuntime
from onnxwright._runners.runner import Results, Run, RunFailure, Runner, Seeding

_VIEWS = (torch.ops.aten.view.default, torch.ops.aten.reshape.default)


class Eager(Runner):
    """`document` is the graph as it was first translated, whose names are the program's."""

    seeding = Seeding.NONE

    def __init__(self, subject: Subject, translation: Translation) -> None:
        super().__init__(translation.document, "PyTorch")
        self._subject, self._module, self._translation = subject, subject.module, translation
        self._leaves, self._structure = pytree.tree_flatten(subject.example)
        self._outputs = [output.name for output in self.document.proto.graph.output]
        graph = translation.program.graph
        ends = graph.output_node().args[0]
        self._nodes = {node.name: node for node in graph.nodes if node.op == "call_function"}
        self._nodes |= {name: ends[n] for name, n in zip(self._outputs, translation.results)}
        ranks = any(op in name for name in translation.operators for op in ("topk", "sort"))
        self._ordering: Callable[[], Any] = _StableOrder if ranks else nullcontext

    def of(self, document: Document) -> Runner:
        return OnnxRuntime(document, self.title)

    @cached_property
    def values(self) -> dict[str, Value]:
        graph = self.model.graph
        named = {v.name: v for v in graph.values() if isinstance(self._nodes.get(v.name), fx.Node)}
        return named | {value.name: value for value in (*graph.inputs, *graph.outputs)}

    def place_of(self, name: str) -> tuple[str | None, str]:
        """The module that computes a value, and the call with its line."""
        node = self._nodes[name]
        if not isinstance(node, fx.Node) or node.op != "call_function":
            return None, "an input or a constant"
        return module_of(node), ", ".join(filter(None, [operator_name(node.target), line_of(node)]))

    @contextmanager
    def open(self, show: Sequence[str] = ()) -> Iterator[Run]:
        inner = [name for name in show if name not in self._outputs]

        def run(feeds: Feeds) -> Results:
            return self._call(feeds) | (self._interpret(inner, (), feeds) if inner else {})

        yield run

    @contextmanager
    def replaying(self, targets: Sequence[str], given: Mapping[str, Array]) -> Iterator[Run]:
        yield partial(self._interpret, targets, given)

    def _arguments(self, feeds: Feeds) -> list[Any]:
        leaves = [x.clone() if isinstance(x, torch.Tensor) else x for x in self._leaves]
        for position, name in zip(self._translation.positions, self._translation.inputs):
            example, array = leaves[position], feeds[name]
            is_tensor = isinstance(example, torch.Tensor)
            leaves[position] = as_tensor(array, example) if is_tensor else array.item()
        return leaves

    def _call(self, feeds: Feeds) -> Results:
        with self._running():
            args, kwargs = pytree.tree_unflatten(self._arguments(feeds), self._structure)
            leaves = pytree.tree_leaves(self._subject.call(args, kwargs))
            results = [_copied(each) for each in leaves if each is not None]
            return dict(zip(self._outputs, results, strict=True))

    def _interpret(self, targets: Sequence[str], given: Collection[str], feeds: Feeds) -> Results:
        translation, leaves = self._translation, iter(self._arguments(feeds))
        arguments = [
            next(leaves) if spec.kind == InputKind.USER_INPUT else translation.state(spec)
            for spec in translation.program.graph_signature.input_specs
        ]
        recorder = _Recorder(
            translation.program.graph_module,
            {self._nodes[name] for name in targets},
            {self._nodes[name]: feeds[name] for name in given},
        )
        with self._running():
            recorder.run(*arguments)
            return {name: recorder.results[self._nodes[name]] for name in targets}

    @contextmanager
    def _running(self) -> Iterator[None]:
        """A forward pass may update buffers, and draws from the caller's generator."""
        saved = [
            (owner, name, buffer, buffer.clone())
            for owner in self._module.modules()
            for name, buffer in owner.named_buffers(recurse=False)
        ]
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            try:
                with self._ordering():
                    yield
            except Exception as error:  # It is the user's code.
                text = " ".join(str(error).split())[:400].rstrip(".")
                raise RunFailure(f"{type(error).__name__}: {text}.") from None
            finally:
                for owner, name, buffer, before in saved:
                    if not torch.equal(buffer, before):
                        buffer.copy_(before)
                    owner._buffers[name] = buffer


def _copied(result: Any) -> Array:
    return as_array(result.clone()) if isinstance(result, torch.Tensor) else np.asarray(result)


class _Recorder(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, shown: set[fx.Node], given: dict[fx.Node, Array]):
        super().__init__(module)
        self.shown, self.given, self.results = shown, given, dict[fx.Node, Array]()

    def run_node(self, n: fx.Node) -> Any:
        result = self._empty_view(n) if n.target in _VIEWS else None
        result = super().run_node(n) if result is None else result
        if getattr(n.target, "__name__", "").startswith(("empty", "new_empty")):
            result.zero_()  # As in the export. What the memory held is no difference.
        if n in self.shown:
            self.results[n] = _copied(result)
        return as_tensor(self.given[n], result) if n in self.given else result

    def _empty_view(self, n: fx.Node) -> torch.Tensor | None:
        """Without elements PyTorch cannot tell what -1 stands for, but the trace may."""
        (x, sizes), _ = self.fetch_args_kwargs_from_env(n)
        full = [traced if size == -1 else size for size, traced in zip(sizes, n.meta["val"].shape)]
        is_known = all(isinstance(size, int) for size in full)
        return x.new_zeros(full) if is_known and not x.numel() else None


class _StableOrder(TorchFunctionMode):
    """PyTorch leaves the order of equal elements open, and ONNX puts the lower index first."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = getattr(func, "__name__", "").partition(".")[0], dict(kwargs or {})
        if name == "topk" and "out" not in options:
            return _first(*args, **options)
        if name in ("sort", "argsort") and not options.keys() & {"stable", "out"}:
            options |= zip(("input", "dim", "descending"), args)
            return getattr(torch, name)(**options, stable=True)
        return func(*args, **options)


def _first(
    input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    ranked = torch.sort(input, dim=dim, descending=largest, stable=True)
    values, indices = (x.narrow(dim, 0, k) if x.dim() else x for x in ranked)
    return torch.return_types.topk((values, indices))

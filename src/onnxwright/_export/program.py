"""A captured program as a model: its inputs, weights and outputs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from onnx import ModelProto, helper
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree as pytree

from onnxwright._errors import ModelError, UsageError
from onnxwright._export.aten.complex_numbers import Complex
from onnxwright._export.aten.numbers import number_type
from onnxwright._export.context import Symbolic
from onnxwright._export.decomposing import example
from onnxwright._export.dynamism import Symbols
from onnxwright._export.outputs import as_value, close
from onnxwright._export.subject import Subject
from onnxwright._export.tensors import Untranslatable, as_array, onnx_dtype
from onnxwright._export.translator import Translator, operator_name
from onnxwright._io import Document
from onnxwright._ir import Payloads, Tensor
from onnxwright._ir.from_proto import model_from_proto
from onnxwright._ir.graph import TiedAxes
from onnxwright._ir.to_proto import model_to_proto
from onnxwright._lowering import Goal, lower
from onnxwright._lowering.goal import PIVOT
from onnxwright._ops import Inference
from onnxwright._rewrite import Editor
from onnxwright._rewrite.finish import finish
from onnxwright._version import __version__

_CACHE = "^(past_key_values|cache_params|cache)(?=_)"


class Translation:
    def __init__(
        self,
        subject: Subject,
        input_names: Sequence[str] | None,
        output_names: Sequence[str] | None,
        names_tie_axes: bool = False,
    ) -> None:
        self._names_tie_axes = names_tie_axes
        self.program = program = subject.program
        self.weight_bytes = 0
        nodes = program.graph.find_nodes(op="placeholder")
        self._specs = list(zip(program.graph_signature.input_specs, nodes, strict=True))
        given = [(spec, node) for spec, node in self._specs if spec.kind == InputKind.USER_INPUT]
        self.positions = [
            i for i, (spec, _) in enumerate(given) if not isinstance(spec.arg, ConstantArgument)
        ]
        """Which of the arguments' leaves are the model's inputs."""
        names = _chosen("input", input_names, [given[i][1].name for i in self.positions])
        self.inputs = {name: example(given[i][1]) for name, i in zip(names, self.positions)}
        self._input_nodes = [given[i][1] for i in self.positions]
        placed = dict(zip(self.positions, self.inputs.items()))
        self.symbols = Symbols(program, placed, subject.axes, subject.decisions)
        self.operators = Counter(
            operator_name(node.target)
            for module in program.graph_module.modules()
            if isinstance(module, torch.fx.GraphModule)
            for node in module.graph.nodes
            if isinstance(node.target, torch._ops.OperatorBase)
        )
        try:
            self.document = self._translate(output_names)
        except Untranslatable as reason:
            raise ModelError(
                f"An input, a weight or an output cannot be exported. {reason}"
            ) from None

    def state(self, spec: Any) -> Any:
        """The weight, buffer or constant that a placeholder stands for."""
        found = self.program.state_dict.get(spec.target)
        return self.program.constants[spec.target] if found is None else found

    def _skeleton(self) -> ModelProto:
        proto = ModelProto(ir_version=10, producer_name="onnxwright", producer_version=__version__)
        proto.opset_import.add(domain="", version=PIVOT)
        proto.graph.name = "main"
        for name, fake in self.inputs.items():
            is_tensor = isinstance(fake, torch.Tensor)
            dtype = onnx_dtype(fake.dtype) if is_tensor else number_type(fake)
            shape = [self.symbols.dimension(size) for size in fake.shape] if is_tensor else []
            proto.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return proto

    def _tied_axes(self) -> TiedAxes:
        """PyTorch's symbols prove that sizes are equal. A string given as a name does not."""
        return {
            (name, axis): str(self.symbols.dimension(size) if self._names_tie_axes else size)
            for name, fake in self.inputs.items()
            if isinstance(fake, torch.Tensor)
            for axis, size in enumerate(fake.shape)
        }

    def _translate(self, output_names: Sequence[str] | None) -> Document:
        model = model_from_proto(self._skeleton(), Payloads())
        model.tied_axes = self._tied_axes()
        editor = Editor(Inference(model).run(), pooling=False)
        translator = Translator(editor)
        outputs = self._outputs()
        self.results = list(outputs)
        """Which of the program's results are the model's outputs."""
        names = _chosen(
            "output", output_names, [editor.names.fresh(name) for name in outputs.values()]
        )
        if output_names and (clash := set(names) & set(self.inputs)):
            raise UsageError(f"'{clash.pop()}' names both an input and an output.")
        for name in output_names or ():
            editor.names.fresh(name)
        g, inputs = translator.g, dict(zip(self._input_nodes, model.graph.inputs))
        arguments: list[Any] = []
        for spec, node in self._specs:
            if node in inputs:
                is_tensor = isinstance(example(node), torch.Tensor)
                arguments.append(inputs[node] if is_tensor else Symbolic(g, inputs[node]))
            elif spec.kind == InputKind.USER_INPUT or not node.users:
                arguments.append(getattr(spec.arg, "value", None))
            elif isinstance(weight := self.state(spec), torch.Tensor) and not weight.is_meta:
                name = editor.names.fresh(str(spec.target))
                self.weight_bytes += weight.nbytes
                if weight.is_complex():
                    parts = (
                        g.constant(as_array(p.contiguous())) for p in (weight.real, weight.imag)
                    )
                    arguments.append(Complex(*parts))
                else:
                    arguments.append(g.constant(Tensor.of(as_array(weight)), name=name))
            else:
                raise Untranslatable(f"'{spec.target}' is not a tensor with data.")
        results = translator.run(self.program.graph_module, arguments)
        if findings := list(translator.refusals.values()):
            verdict = "The module uses operators that cannot be exported."
            raise ModelError("\n".join([verdict, *map(str, findings)]), findings)
        self.decomposed = translator.decomposed
        close(g, names, [as_value(g, results[index]) for index in outputs])
        finish(editor)
        if any(node.version for node in model.graph.all_nodes()):
            for fault in lower(model, Goal(PIVOT)):
                assert fault.node is not None
                subject = f"A registered lowering's {fault.node.op}"
                raise ModelError(f"{subject} cannot be converted. {fault.message}")
        return Document(model_to_proto(model), model.payloads, tied_axes=model.tied_axes)

    def _outputs(self) -> dict[int, str]:
        """The position among the graph's results of each that the user sees, and its name."""
        specs = self.program.graph_signature.output_specs
        own = [index for index, spec in enumerate(specs) if spec.kind == OutputKind.USER_OUTPUT]
        structure = self.program.call_spec.out_spec
        paths: list[tuple[object, ...]]
        try:
            paths = [
                path
                for path, _ in pytree.tree_leaves_with_path(pytree.tree_unflatten(own, structure))
            ]
        except Exception:  # A container may refuse anything but tensors.
            paths = []
        if len(paths) != len(own):
            paths = [(index,) for index in range(len(own))] if own[1:] else [()] * len(own)
        names = ["_".join(re.findall(r"\w+", "/".join(map(str, path)))) for path in paths]
        names = [re.sub(_CACHE, "present", n) if n in self.inputs else n for n in names]
        outputs = {
            index: name if re.match(r"[^\W\d]", name) else f"output_{name}".rstrip("_")
            for index, name in zip(own, names)
            if not (
                isinstance(specs[index].arg, ConstantArgument) and specs[index].arg.value is None
            )
        }
        if not outputs:
            raise ModelError("The module returns no tensor.")
        return outputs


def _chosen(kind: str, given: Sequence[str] | None, default: list[str]) -> list[str]:
    if given is None:
        return default
    if (
        isinstance(given, str)
        or len(set(given)) != len(given)
        or len(given) != len(default)
        or not all(given)
    ):
        raise UsageError(
            f"{kind}_names needs {len(default)} different names, in place of {default}."
        )
    return list(given)

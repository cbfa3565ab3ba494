"""A target, and what it has against a node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from onnxwright._errors import UsageError
from onnxwright._ir import Node, Value
from onnxwright._ops.schemas import schema_for
from onnxwright._targets.expressions import Expression
from onnxwright._targets.subject import type_of

MAIN_TYPE = ""
"""In place of a schema's type parameter: the type of the data that the operator works on."""


class Objection(NamedTuple):
    message: str
    silent: bool = False
    """Whether the target accepts the node and computes something else."""


class Form(NamedTuple):
    """One way in which a target has an operator."""

    opsets: range | None = None
    types: Mapping[str, frozenset[str]] = {}
    listed_types: frozenset[str] | None = None
    """What the runtime's documentation promises. It may take more."""


class Condition(NamedTuple):
    """It applies if `when` is known to hold, and `unless` is not."""

    place: str
    operators: frozenset[str]
    when: Expression | None
    unless: Expression | None
    effect: str
    message: str

    def applies(self, node: Node) -> bool:
        if node.kind not in self.operators and "*" not in self.operators:
            return False
        try:
            holds = self.when is None or self.when(node)
            return bool(holds) and not (self.unless and self.unless(node))
        except ValueError as error:
            where = f"{node.op} '{node.label}'"
            raise UsageError(f"{self.place} cannot be judged for {where}: {error}.") from None


@dataclass(frozen=True)
class Placement:
    """How a runtime wants a quantized model. The defaults are onnxruntime's on the CPU."""

    signed: bool = False
    """Whether activations are int8 rather than uint8."""
    symmetric: bool = False
    """Whether the activations' zero point must be 0."""
    quantized_outputs: bool = True
    """Whether a layer computes in integers only if a QuantizeLinear follows it."""
    integer_bias: bool = True
    """Whether a bias is int32 behind a DequantizeLinear, rather than float."""
    dynamic: bool = True
    """Whether it runs DynamicQuantizeLinear and MatMulInteger well."""
    saturates: bool = True
    """Whether its sums saturate on x86 without VNNI, unless the weights have only 7 bits."""
    folds_dequantize: bool = False
    """Whether the DequantizeLinear of a constant costs nothing at run time."""
    fuses_blocks: bool = True
    """Whether a MatMul or Gemm reads blocks of weights through DequantizeLinear at full speed."""
    small_blocks: bool = True
    """Whether it takes blocks of 32 weights, and blocks of 8-bit weights."""


@dataclass(frozen=True)
class Target:
    """A limit that is None is no limit."""

    name: str
    opsets: range
    ir_version: int | None = None
    """The newest that it reads."""
    operators: frozenset[str] | None = None
    """Kinds, `*` for all standard ones and `domain::*` for all of a domain."""
    missing: frozenset[str] = frozenset()
    forms: Mapping[str, tuple[Form, ...]] = field(default_factory=dict)
    types: frozenset[str] | None = None
    conditions: tuple[Condition, ...] = ()
    functions: bool = True
    constant_outputs: bool = True
    exact_integers: bool = True
    runtime: str | None = None
    description: str = ""
    source: str = ""
    quantization: Placement = Placement()

    @property
    def runs_quantized(self) -> bool:
        """Without this, `quantization` means nothing."""
        return self.has("QuantizeLinear") and self.has("DequantizeLinear")

    @property
    def is_onnxruntime(self) -> bool:
        return self.name.startswith("onnxruntime")

    @property
    def multiplies_any_rank(self) -> bool:
        """Whether MatMul is known to broadcast operands of five axes."""
        return self.is_onnxruntime

    def has(self, kind: str, opset: int | None = None) -> bool:
        if self.operators is not None and kind not in self.operators:
            domain, colons, _ = kind.rpartition("::")
            return kind not in self.missing and f"{domain}{colons}*" in self.operators
        return opset is None or bool(self._forms(kind, opset))

    @property
    def notes(self) -> list[str]:
        """Where the facts come from, for whoever relies on them."""
        return [f"About {self.name}: {self.source}"] if self.source else []

    def has_type(self, value: Value) -> bool:
        name = type_of(value)
        return self.types is None or name is None or name in self.types

    def objections(self, node: Node) -> list[Objection]:
        """Judged from the node as it is written in its own opset, and from its values' facts."""
        if not self.has(node.kind):
            return [Objection(f"{self.name} has no {node.kind}.")]
        if not self.has(node.kind, node.opset):
            return [Objection(f"{self.name} has no {node.kind} of opset {node.opset}.")]
        return [
            *map(Objection, self._type_objections(node)),
            *(
                Objection(condition.message, condition.effect == "miscomputed")
                for condition in self.conditions
                if condition.effect != "warning" and condition.applies(node)
            ),
        ]

    def doubts(self, node: Node) -> list[str]:
        """What may go wrong with a node against which there is no objection."""
        found = [c.message for c in self.conditions if c.effect == "warning" and c.applies(node)]
        name = next(map(type_of, _bound_to(node, MAIN_TYPE)), None)
        listed = [form.listed_types for form in self._forms(node.kind, node.opset)]
        if name and listed and all(each is not None and name not in each for each in listed):
            found.append(f"The operator table of {self.name} does not list {node.op} on {name}.")
        return found

    def _forms(self, kind: str, opset: int) -> list[Form]:
        forms = self.forms.get(kind, (Form(),))
        return [form for form in forms if form.opsets is None or opset in form.opsets]

    def _type_objections(self, node: Node) -> Iterator[str]:
        for value in (*node.inputs, *node.outputs):
            if not self.has_type(value):
                yield f"{self.name} has no type {type_of(value)}."
                return
        misfits = [_misfit(node, form) for form in self._forms(node.kind, node.opset)]
        if all(misfits):
            yield f"{self.name} has no {node.kind} on {misfits[0]}."


def _misfit(node: Node, form: Form) -> str | None:
    for parameter, allowed in form.types.items():
        for name in map(type_of, _bound_to(node, parameter)):
            if name and name not in allowed:
                return name
    return None


def _bound_to(node: Node, parameter: str) -> list[Value]:
    if parameter == MAIN_TYPE:
        from_output = node.kind in ("Where", "ConstantOfShape", "OneHot", "EyeLike")
        return node.outputs[:1] if from_output or not node.inputs else node.inputs[:1]
    schema = schema_for(node.op, node.domain, node.opset)
    sides = ((node.inputs, schema.inputs), (node.outputs, schema.outputs)) if schema else ()
    return [
        value
        for values, formals in sides
        for index, value in enumerate(values if formals else ())
        if formals[min(index, len(formals) - 1)].type_str == parameter
    ]

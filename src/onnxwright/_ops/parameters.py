"""Parameters that are attributes in old opsets and inputs in new ones."""

from __future__ import annotations

from onnxwright._ir import Node, Value

REDUCTIONS = tuple(
    f"Reduce{name}"
    for name in (
        "L1",
        "L2",
        "LogSum",
        "LogSumExp",
        "Max",
        "Mean",
        "Min",
        "Prod",
        "Sum",
        "SumSquare",
    )
)

BECAME_INPUT: dict[tuple[str, str], tuple[int, int]] = {
    **{(op, "axes"): (18, 1) for op in REDUCTIONS},
    ("ReduceSum", "axes"): (13, 1),
    ("Squeeze", "axes"): (13, 1),
    ("Unsqueeze", "axes"): (13, 1),
    ("Split", "split"): (13, 1),
    ("Slice", "starts"): (10, 1),
    ("Slice", "ends"): (10, 2),
    ("Slice", "axes"): (10, 3),
    ("Slice", "steps"): (10, 4),
    ("Pad", "pads"): (11, 1),
    ("Pad", "value"): (11, 2),
    ("Pad", "axes"): (18, 3),
    ("Clip", "min"): (11, 1),
    ("Clip", "max"): (11, 2),
    ("TopK", "k"): (10, 1),
    ("Upsample", "scales"): (9, 1),
    ("DFT", "axis"): (20, 2),
}
"""For an operator and a parameter: the first opset in which it is an input, and its position."""


def input_position(kind: str, name: str, opset: int) -> int | None:
    since, position = BECAME_INPUT.get((kind, name), (None, 0))
    return position if since is not None and opset >= since else None


def parameter_input(node: Node, name: str) -> Value | None:
    position = input_position(node.kind, name, node.opset)
    return None if position is None else node.input(position)


def has_parameter(node: Node, name: str) -> bool:
    return name in node.attributes or parameter_input(node, name) is not None


def constant_ints(node: Node, name: str) -> tuple[int, ...] | None:
    """The parameter's integers: none if it is absent, and None if it is not constant."""
    value = parameter_input(node, name)
    if value is None:
        given = node.attributes.get(name, ())
        return given if isinstance(given, tuple) else (given,)
    if value.constant is None:
        return None
    return tuple(value.fact.items or value.constant.array().ravel().tolist())  # type: ignore[arg-type]


def constant_number(node: Node, name: str, default: float) -> float | None:
    value = parameter_input(node, name)
    if value is None:
        number: float = node.attributes.get(name, default)
        return number
    tensor = value.constant
    return tensor.array().item() if tensor is not None and tensor.size == 1 else None


def keeps_axes(reduction: Node) -> bool:
    return bool(reduction.attributes.get("keepdims", 1) == 1)

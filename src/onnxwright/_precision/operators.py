"""How operators bear on precision, and which of a node's values can be float16."""

from __future__ import annotations

import numpy as np

from onnxwright._ir import Array, Fact, Node, Tensor, Value, dtypes
from onnxwright._lowering import Goal
from onnxwright._ops.families.generators import RANDOM
from onnxwright._ops.schemas import schema_for


def _kinds(names: str) -> frozenset[str]:
    return frozenset(names.split())


WEIGHTED = _kinds("Conv ConvTranspose DeformConv Gemm MatMul Einsum RNN GRU LSTM Attention")
"""Where float16 pays. Runtimes accumulate their sums in float32."""

MOVING = _kinds(
    "Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Concat Split Pad Gather"
    " GatherElements GatherND ScatterElements ScatterND Where Trilu Cast CastLike Dropout Compress"
    " ConstantOfShape"
)
PASSING = MOVING | _kinds("Add Sub Mul Div Sum Mean Neg Abs Sqrt Min Max Clip ReduceMax ReduceMin")
"""Their results are as large, as small or as exact as their inputs."""

BOUNDED = _kinds("Softmax Sigmoid HardSigmoid Tanh Erf Sin Cos Softsign Sign Hardmax")
GROWING = _kinds(
    "ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare CumSum CumProd Det Exp Pow"
    " Reciprocal Sinh Cosh Tan DFT STFT"
)
SENSITIVE = GROWING | _kinds(
    "ReduceLogSum ReduceLogSumExp Softmax LogSoftmax Softplus Log GlobalAveragePool GlobalLpPool"
    " LpPool InstanceNormalization LpNormalization MeanVarianceNormalization LRN"
    " NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"
)
STASHING = _kinds("LayerNormalization RMSNormalization GroupNormalization")
SIZING = _kinds("Shape Size")
QUANTIZING = _kinds(
    "QuantizeLinear DequantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul"
)
EXACT = _kinds("Range Floor Ceil Round Mod Sin Cos OneHot NonMaxSuppression AffineGrid Equal")
"""Their inputs are counts, coordinates or phases, of which the absolute error matters."""

_COORDINATES = {
    "Resize": (1, 2),
    "Upsample": (1,),
    "GridSample": (1,),
    "RoiAlign": (1,),
    "MaxRoiPool": (1,),
    "DeformConv": (2,),
}


def floats(values: list[Value]) -> list[Value]:
    return [value for value in values if value.dtype == dtypes.FLOAT]


def coordinates(node: Node) -> list[Value]:
    """The float inputs that say where, or how many."""
    counts = node.kind in ("Cast", "CastLike") and node.output.dtype in dtypes.INTEGERS
    if counts or node.kind in EXACT:
        return floats(node.inputs)
    return floats([v for i, v in enumerate(node.inputs) if i in _COORDINATES.get(node.kind, ())])


def data_slots(node: Node) -> list[int]:
    """The inputs that change type with the node."""
    fixed = (1, 2) if node.kind == "Dropout" else _COORDINATES.get(node.kind, ())
    return [i for i, v in enumerate(node.inputs) if v.dtype == dtypes.FLOAT and i not in fixed]


def halved_tensor(tensor: Tensor) -> Tensor:
    def rounded() -> Array:
        result, start = np.empty(tensor.size, np.float16), 0
        for chunk in tensor.chunks():
            part = np.frombuffer(chunk, np.float32)
            result[start : start + part.size] = part
            start += part.size
        return result

    return Tensor.computed(dtypes.FLOAT16, tensor.shape, rounded)


def halved_attributes(node: Node) -> dict[str, object]:
    """The attributes that name the result's type."""
    if node.kind == "Cast":
        return {"to": dtypes.FLOAT16}
    if node.kind == "ConstantOfShape":
        fill = node.attributes.get("value") or Tensor.of(np.zeros(1, np.float32))
        return {"value": halved_tensor(fill)}
    return {}


def supports_float16(node: Node, goal: Goal | None) -> bool:
    """Whether the node is valid, and its target takes it, once its data is float16."""
    schema, slots = schema_for(node.op, node.domain, node.opset), data_slots(node)
    if schema is None or node.domain or node.subgraphs or node.op in RANDOM:
        return False
    if not all(value.dtype for value in (*node.inputs, *node.outputs) if value.name):
        return False
    twin = Node(node.op, list(node.inputs), node.attributes | halved_attributes(node), node.graph)
    for slot in slots:
        old, new = node.inputs[slot], Value(node.inputs[slot].name, node.graph)
        new.fact = Fact(
            dtypes.FLOAT16, old.shape, None, old.constant and halved_tensor(old.constant)
        )
        new.producer, new.is_input, new.tensor = old.producer, old.is_input, new.constant
        twin.inputs[slot] = new
    for value in node.outputs:
        dtype = dtypes.FLOAT16 if value.dtype == dtypes.FLOAT else value.dtype
        twin.add_output(value.name).fact = Fact(dtype, value.shape)
    problems, types = schema.judge(twin, [value.fact for value in twin.inputs])
    follows = all(given == v.dtype for given, v in zip(types, twin.outputs) if v.name)
    if problems or not (follows or halved_attributes(node)):
        return False
    return goal is None or not goal.objections(twin)

"""Models and results to report on."""

from models import graph

from onnxwright import Divergence, Verification
from onnxwright._results.verification import ValueDistance

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>&amp;',
    "</title></svg></style><!--",
    "a|b `c` **d** _e_ ~~f~~ [g](h) ![i](j) \\* $k$",
    "``` {{ 7 * 7 }} {% raw %}",
    "# 1. www.example.org https://example.org",
]


def chain(length):
    nodes = " ".join(f"[layer{i}] v{i + 1} = Tanh (v{i})" for i in range(length))
    return graph(f"(float[N, 4] v0) => (float[N, 4] v{length}) {{ {nodes} }}")


def diverging(length):
    """What comparing `chain(length)` with a copy that is spoiled half way would give."""
    half = length // 2
    return Verification(
        status="failed",
        reason="The outputs differ.",
        runs=[{"v0": [2, 4]}],
        first_divergence=Divergence(
            node=f"layer{half}", value=f"v{half + 1}", detail="it is 5% off", operator="Tanh"
        ),
        errors_along=[
            ValueDistance(node=f"layer{i}", value=f"v{i + 1}", error=0.05 if i >= half else 1e-7)
            for i in range(length)
        ],
    )


def hostile_model(name):
    """A model with one error, in which `name` stands wherever it can."""
    model = graph(
        "(float[N, 4] x) => (float[N, 4] y) { r = Relu (x) s = MatMul (r, w) y = Neg (s) }",
        w=(5, 4),
    )
    source = model.graph.input[0]
    source.name = model.graph.node[0].input[0] = name
    source.type.tensor_type.shape.dim[0].dim_param = name
    for index, node in enumerate(model.graph.node):
        node.name = name + "'" * index
    return model

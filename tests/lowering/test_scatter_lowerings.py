import math

import numpy as np
import onnx
import pytest
from models import feeds, graph, operators
from spatial_cases import lowered, of_rank, operators_after, single

import onnxwright

REDUCTIONS = ["add", "mul", "max", "min"]
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("block", "strides", "dilations", "pads"),
    [
        ([3], [2], [1], [1, 0]),
        ([2, 3], [1, 2], [2, 1], [0, 1, 2, 1]),
        ([4, 3], [3, 4], [2, 2], [1, 1, 1, 1]),
        ([2, 1, 2], [2, 3, 1], [1, 1, 1], [0] * 6),
    ],
)
def test_col2im_with_dynamic_batch_and_image(block, strides, dilations, pads):
    rank, rows = len(block), 2 * math.prod(block)
    call = f"Col2Im<strides={strides}, dilations={dilations}, pads={pads}>(x, image, block)"
    model = single(
        f"float[n,{rows},l] x, int64[{rank}] image", call, of_rank(rank + 2), block=block
    )
    inputs = []
    for batch, image in ((1, np.array([7, 9, 4][:rank])), (3, np.array([12, 6, 5][:rank]))):
        room = image + pads[:rank] + pads[rank:] - (np.array(block) - 1) * dilations - 1
        x = RANDOM.normal(size=(batch, rows, (room // strides + 1).prod())).astype(np.float32)
        x.flat[5] = np.inf
        inputs.append({"x": x, "image": image})
    assert not operators_after(model, inputs) & {"Col2Im", "ScatterElements", "ScatterND"}
    assert "Col2Im" in operators_after(model, inputs, opset=18)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(1, 1, 20), (1, 3, 20)])
def test_constant_indices_broadcast_over_the_batch(reduction, shape):
    text = f"""(float[n,3,6] x, float[n,3,20] u) => (float[n,3,6] y) {{
        s = Shape(u) i = Expand(k, s) y = ScatterElements<axis=2, reduction="{reduction}">(x, i, u)
    }}"""
    result = lowered(graph(text, k=RANDOM.integers(-5, 5, shape)))
    assert not {"ScatterElements", "Equal"} & set(operators(result.model))
    assert not result.notes


@pytest.mark.parametrize(
    "steps",
    [
        "n = Shape<end=1>(u) r = Concat<axis=0>(n, ones) t = Tile(k, r) i = Reshape(t, flat)",
        "n = Shape<end=1>(u) r = Concat<axis=0>(n, ones) t = Expand(k, r)"
        " p = Transpose<perm=[0,2,1]>(t) i = Reshape(p, flat)",
    ],
)
def test_constant_behind_views(steps):
    text = f"""(float[n,6] x, float[n,12] u) => (float[n,6] y) {{
        {steps} y = ScatterElements<axis=1, reduction="add">(x, i, u) }}"""
    model = graph(text, k=RANDOM.integers(0, 6, (1, 3, 4)), ones=[1, 1], flat=[-1, 12])
    assert not lowered(model).notes


def test_indices_too_large_to_fold_are_still_constant():
    text = """(float[n,500] x, float[n,40000] u) => (float[n,500] y) {
        c = Conv(a, b) f = Flatten(c) k = Cast<to=7>(f) s = Shape(u) i = Expand(k, s)
        y = ScatterElements<axis=1, reduction="max">(x, i, u) }"""
    a, b = np.arange(499, dtype=np.float32), np.eye(100, dtype=np.float32)
    assert not lowered(graph(text, a=a.reshape(1, 1, -1), b=b[:, None])).notes


def test_a_crowded_target_keeps_tables_proportional_to_the_data():
    indices = np.concatenate([np.zeros(900, np.int64), np.arange(100)])
    call = 'ScatterElements<reduction="add">(x, i, u)'
    model = single("float[1000] x, float[1000] u", call, of_rank(1), i=indices)
    tables = lowered(model).model.graph.initializer
    assert sum(onnx.numpy_helper.to_array(table).size for table in tables) < 16_000


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_run_time_indices_state_their_cost(reduction):
    call = f'ScatterElements<axis=1, reduction="{reduction}">(x, i, u)'
    model = single("float[4,m] x, int64[3,k] i, float[3,k] u", call, of_rank(2))
    inputs = [feeds(model, sizes) for sizes in ([3, 9], [8, 2])]
    inputs[0]["i"] -= 2
    assert "temporary tensor" in str(lowered(model, inputs).notes)
    assert "ScatterElements" in operators_after(model, inputs, opset=18)


def test_run_time_indices_have_a_limit():
    call = 'ScatterElements<reduction="add">(x, i, u)'
    model = single("float[99999] x, int64[99999] i, float[99999] u", call, of_rank(1))
    with pytest.raises(onnxwright.ModelError, match="the limit is"):
        onnxwright.optimize(model, opset=13, verify=False)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("constant", [True, False])
def test_scatter_nd(reduction, constant):
    call, tuples = f'ScatterND<reduction="{reduction}">(x, i, u)', RANDOM.integers(-3, 3, (2, 5, 2))
    signature = "float[3,4,n] x, float[2,5,n] u" + ("" if constant else ", int64[2,5,2] i")
    model = single(signature, call, of_rank(3), **({"i": tuples} if constant else {}))
    result = lowered(model)
    assert "ScatterND" not in operators(result.model)
    assert bool(result.notes) != constant


@pytest.mark.parametrize("mode", ["linear", "circular"])
@pytest.mark.parametrize("starts", ["", ", w"])
def test_tensor_scatter(mode, starts):
    signature = "float[n,2,8,3] x, float[n,2,s,3] u" + (starts and ", int64[n] w")
    model = single(signature, f'TensorScatter<mode="{mode}">(x, u{starts})', opset=24)
    inputs = [feeds(model, sizes) for sizes in ([2, 3], [3, 1])]
    if starts and mode == "circular":
        inputs[0]["w"] += 6
    assert "TensorScatter" not in operators_after(model, inputs)

"""`bench` measures what it says. No test here depends on how long anything takes."""

import json
import platform
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import pytest
from models import graph

import onnxwright
from onnxwright._analysis.lineage import Lineage
from onnxwright._bench.kernels import Kernel
from onnxwright._bench.profiles import node_times
from onnxwright._bench.timing import Times, is_within_noise
from onnxwright._cli import main
from onnxwright._io import read

QUICKLY = {"seconds": 0.02, "threads": 1}
SIZES = {"batch": 2, "side": 21}
OLD_LIBRARY = Path(__file__).parents[1] / "released" / "stored" / "layer.so"
HOSTILE = "/head/<img src=x>\x1b[2J/Gemm"


def network():
    """With named and unnamed nodes, a local function and a branch."""
    model = graph(
        """(float[batch, 16, side, side] x) => (float[batch, 8] y) {
            c = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, w) n = BatchNormalization(c, s, s, s, s)
            r = Relu(n) p = GlobalAveragePool(r) f = Flatten(p) same = Identity(f)
            d = local.Dense(same, m)
            top = ReduceMax<keepdims=0>(f) wide = Greater(top, least)
            z = If(wide) <then_branch = a () => (float[batch, 32] t) { t = MatMul(d, square) },
                          else_branch = b () => (float[batch, 32] e) { e = Neg(d) }>
            y = Gemm(z, last) }""",
        domains=["local"],
        functions='<domain: "local", opset_import: ["" : 18]>'
        " Dense (a, b) => (o) { product = MatMul(a, b) o = Tanh(product) }",
        least=-2.0,
        w=(32, 16, 3, 3),
        s=(32,),
        m=(32, 32),
        square=(32, 32),
        last=(32, 8),
    )
    names = {0: "/stem/conv/Conv", 1: "/stem/norm/BatchNormalization", 10: HOSTILE}
    for position, name in names.items():
        model.graph.node[position].name = name
    return model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    onnx.save(network(), folder / "model.onnx")
    onnxwright.compile(folder / "model.onnx", folder / "model.so", verify=False)
    return folder


@pytest.fixture(scope="module")
def profiled(folder):
    return onnxwright.bench(
        *(folder / "model.onnx", folder / "model.so"),
        dims=SIZES,
        trace=folder / "trace.json",
        **QUICKLY,
    )


def test_each_side_is_measured_and_compared_with_the_first(profiled, folder):
    first, *others = profiled.results
    assert [each.runtime for each in profiled.results] == ["onnxruntime", "library"]
    assert profiled.shapes == {"x": [2, 16, 21, 21]}
    assert first.speedup is first.error is first.within_noise is None
    for each in others:
        assert each.error < 1e-4 and each.speedup == first.median_ms / each.median_ms
        assert 0 < each.median_ms <= each.p99_ms and each.calls >= 5 and each.peak_mb > 5
        assert each.bytes == Path(each.model).stat().st_size


def require_names_of(model, result):
    rows = {row.node: row for row in result.nodes}
    assert rows.keys() <= {node.name or node.output[0] for node in model.graph.node}
    convolution = rows["/stem/conv/Conv"]
    assert {"/stem/norm/BatchNormalization", "r"} <= set(convolution.fused)
    assert convolution.multiply_adds == 2 * 32 * 11 * 11 * 16 * 9
    assert convolution.module == "stem.conv" and result.modules["stem"] >= convolution.ms
    assert sum(row.ms for row in result.nodes) <= result.median_ms * (1 + 1e-9)


@pytest.mark.parametrize("side", range(2), ids=["onnxruntime", "library"])
def test_a_profile_has_the_users_names(profiled, side):
    require_names_of(network(), result := profiled.results[side])
    inner = {(row.node, row.inner): row.multiply_adds for row in result.nodes if row.inner}
    assert inner["d", "d/MatMul"] == inner["z", "t"] == 2 * 32 * 32
    assert ("z", "e") not in inner


def test_a_model_runs_on_each_runtime():
    flat = onnx.inliner.inline_local_functions(network())  # OpenVINO reads no functions.
    runtimes = ["onnxruntime", "openvino"]
    result = onnxwright.bench(flat, runtime=runtimes, dims=SIZES, profile=True, **QUICKLY)
    assert [each.runtime for each in result.results] == runtimes and result.results[1].error < 1e-4
    require_names_of(flat, result.results[1])


def test_products_that_became_one_share_a_row():
    weights = dict.fromkeys(["a", "b", "c"], (16, 16))
    original = graph(
        "(float[n, 16] x) => (q, k, v) { q = MatMul(x, a) k = MatMul(x, b) v = MatMul(x, c) }",
        **weights,
    )
    merged = graph(
        "(float[n, 16] x) => (q, k, v) { w = MatMul(x, abc) q, k, v = Split<axis=1>(w, parts) }",
        abc=(16, 48),
        parts=[16] * 3,
    )
    original.graph.node[1].name = merged.graph.node[0].name = "key"
    groups = Lineage(read(original)).groups(read(merged).model().graph)
    [row] = node_times([Kernel(n.op, nodes, 1) for n, nodes in groups.items()], {"x": [5, 16]})
    assert (row.node, row.fused, row.ms) == ("key", ["q", "v"], 2)
    assert row.multiply_adds == 5 * 16 * 48


def test_attention_and_its_projections_count_all_their_work(tmp_path):
    model = graph(
        """(float[2, n, 16] x, float[2, 1, n] mask) => (y) {
            q = MatMul(x, a) k = MatMul(x, b) v = MatMul(x, c) scaled = Mul(q, half)
            keys = Transpose<perm=[0, 2, 1]>(k) scores = MatMul(scaled, keys)
            masked = Add(scores, mask) weights = Softmax(masked) y = MatMul(weights, v) }""",
        half=0.5,
        **dict.fromkeys("abc", (16, 16)),
    )
    onnxwright.compile(model, library := tmp_path / "m.so", verify=False)
    [side] = onnxwright.bench(library, dims={"n": 5}, profile=True, **QUICKLY).results
    [attention] = [row for row in side.nodes if row.kernel == "attention"]
    assert {attention.node, *attention.fused} >= {"scores", "masked", "weights", "y"}
    assert attention.multiply_adds == 2 * (2 * 5 * 5 * 16)
    assert sum(row.multiply_adds for row in side.nodes) == 1600 + 3 * (2 * 5 * 16 * 16)


def test_a_trace_has_nodes_inside_their_modules(profiled, folder):
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    spans = {each["name"]: each for each in events if each["pid"] == 2 and each["ph"] == "X"}
    assert {row.inner or row.node for row in profiled.results[1].nodes} <= spans.keys()
    module, node = spans["stem"], spans["/stem/conv/Conv"]
    assert module["ts"] <= node["ts"] and node["dur"] <= module["dur"]
    assert node["dur"] == pytest.approx(1e3 * node["args"]["ms"], abs=0.002)


@pytest.mark.parametrize("name", ["report.html", "report.md"])
def test_a_report_keeps_names_as_text(profiled, tmp_path, name):
    onnxwright.report(profiled, tmp_path / name)
    text = (tmp_path / name).read_text("utf-8")
    assert text.count("Profile of") >= 2 and "/stem/conv/Conv" in text
    assert "&lt;img src=x&gt;" in text and "<img" not in text and "\x1b" not in text


def test_a_library_alone_takes_inputs_from_its_signature(folder, tmp_path, capsys):
    np.savez(tmp_path / "x.npz", x=np.ones((1, 16, 9, 9), np.float32))
    call = ["bench", str(folder / "model.so"), "--seconds", "0.02", "--profile"]
    assert main([*call, "--inputs", str(tmp_path / "x.npz")]) == 0
    shown = capsys.readouterr().out
    assert "x [1, 16, 9, 9]" in shown and "/stem/conv/Conv" in shown and "\x1b" not in shown
    assert main([*call, "--dim", "side=5", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["shapes"] == {"x": [1, 16, 5, 5]}


def test_the_error_covers_every_given_set():
    first = graph("(float[4] x) => (float[4] y) { y = Abs(x) }")
    second = graph("(float[4] x) => (float[4] y) { y = Relu(x) }")
    sets = [np.ones(4, np.float32), -np.ones(4, np.float32)]
    result = onnxwright.bench(first, second, inputs=sets, **QUICKLY)
    assert result.results[1].error == pytest.approx(0.5**0.5)


def decoder():
    """Its logits depend on the whole cache."""
    model = graph(
        """(int64[B, S] input_ids, float[B, 1, P, 8] past) => (float[B, S, 30] logits,
            float[B, 1, T, 8] present) {
            e = Gather(table, input_ids) h = Unsqueeze(e, one) present = Concat<axis=2>(past, h)
            turned = Transpose<perm=[0, 1, 3, 2]>(present) scores = MatMul(h, turned)
            mixed = MatMul(scores, present) flat = Squeeze(mixed, one)
            logits = MatMul(flat, out) }""",
        one=[1],
        table=(30, 8),
        out=(8, 30),
    )
    names = {"past": "past_key_values.0.key", "present": "present.0.key"}
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    for side in (each for node in model.graph.node for each in (node.input, node.output)):
        side[:] = [names.get(name, name) for name in side]
    return model


def test_a_decoder_generates_tokens(tmp_path):
    onnxwright.compile(decoder(), library := tmp_path / "decoder.so", verify=False)
    lengths = {"prompt_tokens": 6, "new_tokens": 4}
    result = onnxwright.bench(decoder(), library, profile=True, **lengths, **QUICKLY)
    assert result.shapes == {"input_ids": [1, 1], "past_key_values.0.key": [1, 1, 7, 8]}
    assert result.results[1].error < 1e-5
    for each in result.results:
        assert each.generated_tokens_per_second == pytest.approx(1e3 / each.median_ms)
        assert each.prompt_tokens_per_second > 0
        assert sum(row.multiply_adds or 0 for row in each.nodes) == 2 * 8 * 8 + 8 * 30


def test_noise_is_judged_round_by_round():
    def times(*medians):
        return Times([[each] for each in medians])

    drifting = times(10, 20, 10, 30, 10)
    assert not is_within_noise(drifting, times(9, 18, 9, 27, 9))
    assert is_within_noise(drifting, times(9, 25, 7, 20, 12))
    assert is_within_noise(times(*[10] * 5), times(*[10.1] * 5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runtime": "openvin"}, "Did you mean 'openvino'"),
        ({"threads": 0}, "--threads takes a whole number"),
        ({"seconds": float("nan")}, "--seconds takes a number"),
        ({"trace": "model.onnx"}, "must end in .json"),
        ({"inputs": np.ones((2, 3), np.float32)}, "the model takes"),
    ],
)
def test_bad_options_are_refused(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(onnxwright.UsageError, match=message):
        onnxwright.bench(network(), **options)


def test_models_that_cannot_race_are_named():
    with pytest.raises(onnxwright.UsageError, match="The inputs differ: model 1 takes"):
        onnxwright.bench(network(), decoder())
    foreign = graph("(float[4] x) => (float[4] y) { y = own.Warp(x) }", domains=["own"])
    with pytest.raises(onnxwright.ModelError, match=r"model 1 on onnxruntime does not load.*Warp"):
        onnxwright.bench(foreign)


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="It is ELF.")
def test_an_old_library_is_timed_but_not_profiled():
    assert onnxwright.bench(OLD_LIBRARY, **QUICKLY).results[0].calls >= 5
    with pytest.raises(onnxwright.UsageError, match="older than the profiler"):
        onnxwright.bench(OLD_LIBRARY, profile=True)

"""The tuned kernels against onnxruntime, at sizes around each block's and each vector's edge."""

import itertools
import platform
import re

import numpy as np
import pytest
from compiled_models import compiled, plan_of
from models import run
from onnx import TensorProto, helper, numpy_helper

import onnxwright
from onnxwright._native.cpu import runs_here

CPUS = [cpu for cpu in ("avx512", "avx2", "portable") if runs_here(cpu, platform.machine())]


class Net:
    """Many small graphs in one model, since each build takes time."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.nodes, self.weights, self.inputs, self.outputs = [], [], {}, []

    def input(self, *shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = shape
        return name

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape):
        return self.constant(self.random.uniform(-1, 1, shape).astype(np.float32))

    def node(self, op, *inputs, **attributes):
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def output(self, op, *inputs, **attributes):
        self.outputs.append(self.node(op, *inputs, **attributes))

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, shape in self.inputs.items()
        ]
        outputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in self.outputs]
        graph = helper.make_graph(self.nodes, "net", inputs, outputs, self.weights)
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])

    def feeds(self, sizes):
        return {
            name: self.random.standard_normal([sizes.get(dim, dim) for dim in shape], np.float32)
            for name, shape in self.inputs.items()
        }

    def compare(self, tmp_path, cpu, *each_sizes):
        model, library = self.model(), tmp_path / "net.so"
        onnxwright.compile(model, library, cpu=cpu, verify=False)
        sessions = [onnxwright.ExecutionSession(library, threads=count) for count in (1, 3)]
        for sizes in each_sizes:
            feeds = self.feeds(sizes)
            wanted = run(model, feeds)
            for session in sessions:
                for name, a, b in zip(self.outputs, wanted, session.run(list(feeds.values()))):
                    assert a.shape == b.shape, (name, sizes)
                    allowed = 3e-5 * max(np.abs(a).max(initial=0), 1)
                    assert np.abs(a - b).max(initial=0) <= allowed, (name, sizes)


@pytest.mark.parametrize("cpu", CPUS)
def test_products(tmp_path, cpu):
    net = Net()
    for depth in (1, 19, 800):
        x = net.input("m", depth)
        for columns in (1, 2, 3, 4, 5, 16, 40, 67, 260):
            net.output("MatMul", x, net.weight(depth, columns))
        product = net.node("Gemm", x, net.weight(130, depth), net.weight(130), transB=1)
        net.output("Relu", net.node("Add", product, net.input("m", 130)))
    a, b = net.input(2, 1, "m", "k"), net.input(3, "k", "n")
    net.output("MatMul", a, b)
    net.output("MatMul", a, net.input("k"))
    net.output("MatMul", net.input("k"), b)
    net.output("Gemm", net.input("k", "m"), net.input("n", "k"), net.input("n"), transA=1, transB=1)
    net.output(
        "Tanh", net.node("MatMul", a, net.node("Transpose", net.input(3, "n", "k"), perm=[0, 2, 1]))
    )
    sizes = [
        (1, 1, 1),
        (2, 17, 3),
        (7, 33, 70),
        (9, 5, 16),
        (11, 400, 4),
        (14, 3, 35),
        (403, 64, 65),
    ]
    net.compare(tmp_path, cpu, *({"m": m, "k": k, "n": n} for m, k, n in sizes))


@pytest.mark.parametrize("cpu", CPUS)
def test_convolutions(tmp_path, cpu):
    net = Net()
    forms = [
        (3, 20, (5, 3), {"strides": [2, 1], "pads": [2, 0, 1, 2]}),
        (20, 70, (1, 1), {}),
        (20, 9, (2, 3), {"dilations": [2, 2], "pads": [1, 2, 1, 2]}),
        (20, 6, (4, 2), {"auto_pad": "SAME_LOWER", "strides": [2, 3]}),
        (20, 10, (3, 3), {"group": 2, "auto_pad": "SAME_UPPER"}),
        (20, 40, (3, 3), {"group": 20, "pads": [1] * 4}),
        (20, 20, (3, 5), {"group": 20, "pads": [1, 2, 1, 2]}),
        (20, 20, (3, 3), {"group": 20, "pads": [4] * 4, "strides": [2, 2], "dilations": [2, 3]}),
        (20, 17, (3, 3), {"pads": [1] * 4}),
        (20, 8, (3, 3), {"pads": [0, 3, 7, 0]}),
        (3, 2, (3, 7), {"pads": [1, 3, 1, 3], "strides": [1, 2]}),
        (3, 8, (1, 9), {"pads": [0, 4, 0, 4]}),
        (20, 1, (3, 3), {"pads": [1] * 4}),
    ]
    images = {channels: net.input("n", channels, "h", "w") for channels in (3, 20)}
    for channels, filters, kernel, options in forms:
        weights = net.weight(filters, channels // options.get("group", 1), *kernel)
        y = net.node("Conv", images[channels], weights, net.weight(filters), **options)
        net.output("PRelu", y, net.weight(filters, 1, 1))
    y = x = images[20]
    for _ in range(2):
        y = net.node("Relu", net.node("Conv", y, net.weight(20, 20, 3, 3), pads=[1] * 4))
    net.output("Concat", net.node("Add", x, y), x, axis=1)
    net.output("Conv", x, net.input(6, 10, 2, 2), net.input(6), group=2, pads=[1] * 4)
    net.output("Conv", net.input("n", 200, 3, 4), net.weight(70, 200, 3, 3), pads=[1] * 4)
    net.output("Conv", net.input("n", 96, 9, 9), net.weight(96, 96, 3, 3), pads=[1] * 4)
    net.output("Conv", net.input("n", 5, "w"), net.weight(33, 5, 4), pads=[2, 2], dilations=[2])
    volume = net.input("n", 9, 4, "h", "w")
    net.output("Conv", volume, net.weight(18, 9, 3, 3, 3), net.weight(18), pads=[1] * 6)
    net.output("Conv", volume, net.weight(9, 1, 3, 3, 3), group=9, pads=[1] * 6)
    net.output("Conv", volume, net.weight(7, 9, 2, 1, 3), strides=[2, 1, 2], pads=[0, 0, 1] * 2)
    sizes = [(1, 2, 3), (2, 7, 6), (1, 13, 37), (3, 36, 33)]
    net.compare(tmp_path, cpu, *({"n": n, "h": h, "w": w} for n, h, w in sizes))


def test_transposed_convolutions(tmp_path):
    net = Net()
    x = net.input("n", 6, "w")
    for size, stride, gap, pad in itertools.product((1, 2, 5), (1, 2, 3), (1, 2), (0, 1)):
        options = {"strides": [stride], "dilations": [gap], "output_padding": [(stride - 1) * pad]}
        net.output(
            "ConvTranspose", x, net.weight(6, 5, size), net.weight(5), pads=[pad, 0], **options
        )
    image, volume = net.input("n", 6, 3, "w"), net.input("n", 4, 2, 3, "w")
    net.output(
        "ConvTranspose", image, net.weight(6, 9, 4, 3), group=2, strides=[2, 3], pads=[1] * 4
    )
    net.output("ConvTranspose", image, net.input(6, 2, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER")
    net.output("ConvTranspose", volume, net.weight(4, 17, 2, 2, 2), net.weight(17), strides=[2] * 3)
    net.compare(tmp_path, "native", {"n": 1, "w": 3}, {"n": 2, "w": 30})


@pytest.mark.parametrize("cpu", CPUS)
def test_pooling_and_normalizations(tmp_path, cpu):
    net = Net()
    x = net.input("n", 18, "h", "w")
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 1, 1, 0]}
    for ceil in (0, 1):
        net.output("MaxPool", x, ceil_mode=ceil, **window)
        for counted in (0, 1):
            net.output("AveragePool", x, ceil_mode=ceil, count_include_pad=counted, **window)
    net.output("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 1], pads=[1] * 4)
    net.output("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_LOWER")
    far = net.node("Add", x, net.constant(np.float32(20)))
    for source in (far, net.node("Conv", x, net.weight(18, 18, 1, 1))):
        net.output("InstanceNormalization", source, net.weight(18), net.weight(18))
        grouped = net.node("Reshape", source, net.constant([0, 3, -1]))
        normal = net.node("InstanceNormalization", grouped, net.weight(3), net.weight(3))
        net.output("Relu", net.node("Reshape", normal, net.node("Shape", source)))
        for axis in (1, 3):
            net.output("Softmax", source, axis=axis)
            net.output("LogSoftmax", source, axis=axis)
    net.output("LayerNormalization", far, net.input("w"), net.input("w"))
    net.output("LayerNormalization", x, net.input("h", "w"), axis=2)
    net.output("Transpose", x, perm=[3, 0, 2, 1])
    sizes = [(1, 2, 5), (2, 8, 16), (2, 75, 61)]
    net.compare(tmp_path, cpu, *({"n": n, "h": h, "w": w} for n, h, w in sizes))


def attention(net, *, masked):
    q, k, v = (net.input("n", length, 3, 20) for length in ("s", "t", "t"))
    q, v = (net.node("Transpose", each, perm=[0, 2, 1, 3]) for each in (q, v))
    scores = net.node("MatMul", q, net.node("Transpose", k, perm=[0, 2, 3, 1]))
    if masked:
        scores = net.node("Mul", scores, net.constant(np.float32(0.2)))
        scores = net.node("Add", scores, net.input("n", 1, 1, "t"))
    weights = net.node("Softmax", scores)
    weights = net.node("Mul", weights, net.input(3, "s", 1)) if masked else weights
    net.output("Transpose", net.node("MatMul", weights, v), perm=[0, 2, 1, 3])
    return weights


@pytest.mark.parametrize("cpu", CPUS)
def test_attention(tmp_path, cpu):
    net = Net()
    attention(net, masked=True)
    attention(net, masked=False)
    net.outputs.append(attention(net, masked=True))
    sizes = [(1, 1, 1), (2, 5, 3), (1, 1, 70), (2, 101, 33)]
    net.compare(tmp_path, cpu, *({"n": n, "s": s, "t": t} for n, s, t in sizes))


@pytest.mark.parametrize("cpu", CPUS)
def test_grouped_attention_leaves_out_only_the_keys_that_are_hidden(tmp_path, cpu):
    net = Net()
    mask = net.input("n", 1, 1, "s", "t")
    for group, columns in ((3, 20), (12, 3)):
        q = net.input("n", 2, group, "s", 24)
        k = net.node("Transpose", net.input("n", 2, 1, "t", 24), perm=[0, 1, 2, 4, 3])
        weights = net.node("Softmax", net.node("Add", net.node("MatMul", q, k), mask))
        net.output("MatMul", weights, net.input("n", 2, 1, "t", columns))
    model, lowest = net.model(), np.finfo(np.float32).min
    assert [call.kernel for call in plan_of(model).calls] == ["attention"] * 2
    session = compiled(model, tmp_path, cpu)
    for rows, keys in ((1, 1), (1, 83), (2, 83), (5, 18), (120, 120), (60, 131)):
        feeds = net.feeds({"n": 2, "s": rows, "t": keys})
        age = np.arange(keys - rows, keys)[:, None] - np.arange(keys)
        for hidden, window in ((-np.inf, keys), (lowest, 2), (lowest, 40), (-1e4, 40)):
            feeds[mask] = np.where((age < 0) | (age >= window), hidden, feeds[mask].clip(-1, 1))
            feeds[mask][1, ..., : keys // 3] = hidden  # Its first rows may see nothing.
            feeds[mask] = feeds[mask].astype(np.float32)
            for got, wanted in zip(session.run(list(feeds.values())), run(model, feeds)):
                np.testing.assert_allclose(got, wanted, 0, 5e-3 if hidden == -1e4 else 3e-5)


def test_automatic_padding_is_refused_where_runtimes_disagree(tmp_path):
    net = Net()
    x = net.input(1, 2, "w")
    net.output("Conv", x, net.weight(5, 2, 1), strides=[2], auto_pad="SAME_UPPER")
    net.output("Conv", x, net.weight(5, 2, 1), strides=[3], auto_pad="SAME_LOWER")
    net.output("Conv", net.input(1, 2, 9), net.weight(5, 2, 1), strides=[4], auto_pad="SAME_UPPER")
    net.compare(tmp_path, "native", {"w": 6}, {"w": 7}, {"w": 8})
    net.output("Conv", x, net.weight(5, 2, 1), strides=[3], auto_pad="SAME_UPPER")
    with pytest.raises(onnxwright.ModelError, match="Runtimes disagree") as refusal:
        compiled(net.model(), tmp_path)
    assert [finding.node for finding in refusal.value.findings] == net.outputs[-1:]


def kernels_of(net, tmp_path):
    onnxwright.compile(net.model(), tmp_path / "net.so", emit_c=tmp_path / "c", verify=False)
    return (tmp_path / "c" / "graph.c").read_text()


def test_attention_is_one_kernel_unless_its_weights_are_needed(tmp_path):
    net = Net()
    attention(net, masked=True)
    net.outputs.append(attention(net, masked=True))
    source = kernels_of(net, tmp_path)
    assert (source.count("ow_attention(run"), source.count("ow_softmax(run")) == (1, 1)


def test_attention_is_one_kernel_under_a_mask_that_widens_its_scores(tmp_path):
    net = Net()
    q, k = net.input("n", "s", 8), net.input("n", 8, "t")
    scores = net.node("Mul", net.node("MatMul", q, k), net.constant(np.float32(0.2)))
    weights = net.node("Softmax", net.node("Add", scores, net.input("m", "r", "u")))
    net.output("MatMul", weights, net.input("v", "u", 8))
    sizes = [(1, 3, 1, 1, 50, 1, 37), (3, 1, 3, 5, 1, 7, 7), (1, 1, 2, 4, 4, 1, 3)]
    net.compare(tmp_path, "native", *(dict(zip("nmvsrtu", each)) for each in sizes))
    assert "ow_softmax(run" not in kernels_of(net, tmp_path)


def test_bias_residual_and_activation_take_no_pass_of_their_own(tmp_path):
    net = Net()
    x = net.node("Conv", net.input(1, 16, 20, 20), net.weight(32, 16, 1, 1))
    y = net.node("Conv", x, net.weight(32, 32, 3, 3), net.weight(32), pads=[1] * 4)
    net.output("Relu", net.node("Add", x, y))
    source = kernels_of(net, tmp_path)
    assert "ow_winograd(run" in source
    assert "ow_parallel" not in source


def test_a_convolution_that_counts_is_exact(tmp_path):
    net = Net()
    net.output("Conv", net.input(1, 16, 30, 30), net.constant(np.ones((16, 16, 3, 3), np.float32)))
    feeds = {name: (x > 0).astype(np.float32) for name, x in net.feeds({}).items()}
    (got,) = compiled(net.model(), tmp_path).run(list(feeds.values()))
    np.testing.assert_array_equal(got, run(net.model(), feeds)[0])


def test_a_long_chain_of_layers_needs_few_buffers(tmp_path):
    net = Net()
    x = net.input(1, 16, 30)
    for _ in range(400):
        x = net.node("Tanh", net.node("Conv", x, net.weight(16, 16, 3), pads=[1, 1]))
    net.outputs.append(x)
    slots = re.findall(r"= OW_FIRST_SLOT \+ (\d+)", kernels_of(net, tmp_path))
    assert len(slots) > 400
    assert len(set(slots)) <= 4

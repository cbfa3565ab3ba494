"""Random operators with symbolic sizes: what is inferred is what onnxruntime computes."""

import random

import numpy as np
import pytest
from models import graph
from shape_oracle import compare, inferred

SIZES = "s = Shape(x) n = Gather(s, first) m = Gather(s, second)"
FAR = 2**63 - 1


def with_sizes(nodes, **weights):
    """`n` and `m` are vectors that hold the two sizes of `x`."""
    return graph(f"(float[N, M] x) => (y) {{ {SIZES} {nodes} }}", first=[0], second=[1], **weights)


def trials(count):
    return pytest.mark.parametrize("rng", [*map(random.Random, range(count))], ids=range(count))


@trials(120)
def test_slice(rng):
    nodes, weights = [], {}
    for name in ("start", "end"):
        form = rng.choice(["Identity({})"] * 2 + ["Add(m, {})", "Sub({}, m)", "Add(n, {})"])
        far = [FAR, -FAR] if form[0] == "I" else []
        weights[f"{name}0"] = [rng.choice([-4, -2, -1, 0, 0, 1, 3, *far])]
        nodes.append(f"{name} = {form.format(name + '0')}")
    step = rng.choice([1, 1, 2, 3, -1, -2])
    nodes.append("y = Slice(x, start, end, first, step)")
    model = with_sizes(" ".join(nodes), step=[step], **weights)
    disputed = step < 0 and weights["end0"] == [FAR]
    too_long = not any("Identity" in node for node in nodes)  # Two bounds that may change sign.
    assert compare(model, (0, 1, 2, 3, 7), complete=not (disputed or too_long))


@trials(60)
def test_reshape(rng):
    factors, target = ["n", "m", "two", "three"], []
    rng.shuffle(factors)
    nodes = []
    while factors:
        target.append(factors.pop())
        if factors and rng.random() < 0.4:
            nodes.append(f"p{len(target)} = Mul({target[-1]}, {factors.pop()})")
            target[-1] = f"p{len(target)}"
    if rng.random() < 0.6:
        target[rng.randrange(len(target))] = "open"
    allowzero = rng.randrange(2)
    if target[0] == "n" and not allowzero:
        target[0] = "first"
    model = graph(
        f"""(float[N, M, 6] x) => (y) {{ {SIZES} {" ".join(nodes)}
            t = Concat <axis = 0> ({", ".join(target)})
            y = Reshape <allowzero = {allowzero}> (x, t) }}""",
        first=[0],
        second=[1],
        two=[2],
        three=[3],
        open=[-1],
    )
    assert compare(model, (0, 1, 2, 5) if allowzero and "open" not in target else (1, 2, 5))


def window(rng, kernel):
    padding = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID", None, None, None])
    pads = [rng.randrange(kernel), rng.randrange(kernel)]
    text = f'auto_pad = "{padding}"' if padding else f"pads = {pads}"
    dilation = 1 if padding in ("SAME_UPPER", "SAME_LOWER") else rng.choice([1, 2])
    return f"{text}, strides = [{rng.randint(1, 4)}], dilations = [{dilation}]", dilation


@trials(100)
def test_windows(rng):
    op, kernel = rng.choice(["MaxPool", "AveragePool", "LpPool", "Conv"]), rng.randint(1, 4)
    attributes, dilation = window(rng, kernel)
    rest = "> (x, w)" if op == "Conv" else f", ceil_mode = {rng.randrange(2)}> (x)"
    model = graph(
        f"(float[1, 2, N] x) => (y) {{ y = {op} <kernel_shape = [{kernel}], {attributes}{rest} }}",
        opset=19,
        w=(3, 2, kernel),
    )
    extent = (kernel - 1) * dilation + 1
    assert compare(model, range(extent, extent + 9))


@trials(40)
def test_conv_transpose(rng):
    kernel = rng.randint(1, 4)
    attributes, _ = window(rng, kernel)
    extra = 0 if "strides = [1]" in attributes else rng.randrange(2)
    model = graph(
        f"""(float[1, 2, N] x) => (y) {{
            y = ConvTranspose <{attributes}, output_padding = [{extra}], group = 2> (x, w) }}""",
        w=(2, 3, kernel),
    )
    assert compare(model, (1, 2, 3, 8), complete="SAME" not in attributes)


@pytest.mark.parametrize("scale", [0.1, 0.25, 1 / 3, 0.5, 0.6, 2 / 3, 0.7, 1.1, 1.5, 2, 7 / 3])
def test_resize(scale):
    model = graph(
        "(float[1, N] x) => (y) { y = Resize(x, , scales) }", scales=np.float32([1, scale])
    )
    assert compare(model, range(1, 130), complete=scale in (0.25, 0.5, 1.5, 2))


@trials(30)
def test_range(rng):
    start, limit = rng.sample(["n", "m", "k"], 2)
    to, dtype = rng.choice([(1, np.float32), (6, np.int32), (7, np.int64)])
    nodes = f"""a = Squeeze({start}) b = Squeeze({limit})
        c = Cast <to = {to}> (a) d = Cast <to = {to}> (b) y = Range(c, d, step)"""
    assert compare(
        with_sizes(nodes, k=[rng.randint(-3, 4)], step=dtype(rng.choice([1, 2, -1, -3])))
    )


@trials(150)
def test_arithmetic_on_sizes(rng):
    to, dtype = rng.choice([(1, np.float32), (6, np.int32), (7, np.int64)])
    nodes, values = [f"v = Cast <to = {to}> (s)", "w = Gather(v, swap)"], ["v", "w", "c", "d"]
    for name in ("v1", "v2", "v3", "v4"):
        a, b, c = rng.choice(values[-1:] * 2 + values[:2]), rng.choice(values), rng.choice(values)
        a = "v" if a == "d" else a
        comparison = rng.choice(["Less", "Equal", "GreaterOrEqual", "Greater", "LessOrEqual"])
        logic = rng.choice(["And", "Or", "Xor"])
        choices = [
            *(f"{name} = {op}({a}, {b})" for op in ("Add", "Sub", "Mul", "Min", "Max")),
            *(f"{name} = {op}({a})" for op in ("Neg", "Abs", "Sign")),
            f"{name} = Div({a}, d)",
            f"{name} = Clip({a}, , top)",
            f"{name}b = {comparison}({a}, {b}) {name} = Where({name}b, {b}, {c})",
            f"""{name}a = Cast <to = 9> ({a}) {name}b = {comparison}({b}, {c})
                {name}c = {logic}({name}a, {name}b) {name} = Cast <to = {to}> ({name}c)""",
        ]
        if to == 1:
            choices += [f"{name}q = Div({a}, d) {name} = {op}({name}q)" for op in ("Floor", "Ceil")]
        else:
            choices += [f"{name} = Mod <fmod = {fmod}> ({a}, d)" for fmod in (0, 1)]
        nodes.append(rng.choice(choices))
        values.append(name)
    constants = [rng.choice([-3, -1, 0.5, 1.5, 2, 7]) for _ in range(2)]
    model = with_sizes(
        " ".join(nodes) + " y = Cast <to = 7> (v4)",
        swap=[1, 0],
        top=dtype(4),
        c=np.array(constants).astype(dtype),
        d=np.array([rng.choice([-2, 2, 3, 7]), 4], dtype),
    )
    assert compare(model, (0, 1, 4, 21))


@pytest.mark.parametrize(
    "nodes",
    [
        "p = Concat <axis = 0> (n, open, m, two) y = Pad(x, p)",
        "p = Pad(s, pair) y = ConstantOfShape(p)",
        "y, z = Split <axis = 1, num_outputs = 2> (x)",
        "y, z, u = Split <axis = 1, num_outputs = 3> (x)",
        "r = Sub(m, two) p = Concat <axis = 0> (two, r) y, z = Split <axis = 1> (x, p)",
        "a, b = Split <num_outputs = 2> (s) t = Concat <axis = 0> (b, a) y = Tile(x, t)",
        "t = Slice(s, open, far, first, open) y = Expand(x, t)",
        "y = Slice(x, second, open, first, m)",
        "back = Neg(m) y = Slice(x, open, far, first, back)",
        "t = Transpose(x) y = Add(x, t)",
        "t = Transpose(x) y = MatMul(x, t)",
        "t = Size(x) u = Unsqueeze(t, first) y = ConstantOfShape(u)",
        "t = Pow(s, two) y = ConstantOfShape(t)",
        "t = ReduceProd(s) y = ConstantOfShape(t)",
        "t = Expand(n, two) y = ConstantOfShape(t)",
        "y = Flatten <axis = 0> (x)",
        "y, i = TopK(x, n)",
        "y = CenterCropPad <axes = [1]> (x, n)",
        "q = SplitToSequence <axis = 1> (x) y = ConcatFromSequence <axis = 0> (q)",
        "q = SequenceConstruct(x, x) r = SequenceInsert(q, x) e = SequenceErase(r)"
        " y = ConcatFromSequence <axis = -1, new_axis = 1> (e)",
        "t = Transpose(x) q = SequenceConstruct(x, t) i = Squeeze(open) y = SequenceAt(q, i)",
        "o = Optional(x) h = OptionalHasElement(o) y = OptionalGetElement(o)",
    ],
)
def test_other_operators(nodes):
    assert compare(with_sizes(nodes, two=[2], open=[-1], far=[-FAR], pair=[1, 2]))


def test_sums_that_overflow_are_not_claimed():
    assert compare(with_sizes("y = Add(s, far)", far=[FAR]))


def test_a_zero_among_symbolic_divisors_is_no_crash():
    nodes = "a = Concat <axis = 0> (second, n) b = Concat <axis = 0> (first, m) y = Div(a, b)"
    assert inferred(with_sizes(nodes))[0]["y"].shape == (2,)

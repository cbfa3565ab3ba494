"""Patterns of layers, arithmetic and control flow."""

import math

import numpy as np

from onnxwright._ir import Fact, dtypes
from random_graphs.generator import need, pattern
from random_graphs.movement import amounts, size, transpose, view


def floating(x):
    need(x.dtype in dtypes.FLOATS)


def affine(g, x, axis):
    """A scale or a shift along `axis`, or now and then along another."""
    need(x.rank)
    axis = (g.axis(x) if g.chance(0.15) else axis) % x.rank
    if axis == 1 and g.chance(0.3):
        vectors = [g.weight(x, x.shape[1], low=low) for low in (-1.5, -1.5, -1.5, 0.2)]
        return g.BatchNormalization(x, *vectors, epsilon=g.choice((None, 0.1)))
    shape = g.choice(((), (x.shape[axis], *[1] * (x.rank - axis - 1))))
    match g.randrange(6):
        case 0:
            return g.Div(x, g.weight(x, *shape, low=0.5))
        case 1:
            return g.Neg(x)
    return g.choice((g.Add, g.Add, g.Mul, g.Mul, g.Sub))(*g.sample([x, g.weight(x, *shape)], 2))


def affines(g, x, axis):
    while g.chance(0.55):
        x = affine(g, x, axis)
    return x


def bias(g, x, length):
    return g.choice(
        (None, g.weight(x, length), g.weight(x, length), g.weight(x, length, low=0, high=0))
    )


@pattern
def convolution(g, x):
    floating(x)
    need(2 < x.rank < 6 and isinstance(x.shape[1], int) and x.shape[1])
    x = affines(g, x, 1)
    if g.chance(0.25):
        x = g.Pad(x, pads=amounts(g, x, 2))
        x = g.Unsqueeze(x, axes=[2]) if x.rank == 3 and g.chance() else x
    channels, space = x.shape[1], x.rank - 2
    group = g.choice([n for n in (1, 1, 2, channels) if channels % n == 0])
    filters, kernel = group * g.randint(1, 3), [g.choice((1, 1, 2, 3)) for _ in range(space)]
    attributes = {"group": group, "strides": [g.choice((1, 1, 2))] * space}
    attributes |= g.choice(
        ({}, {"pads": [g.randint(0, 1)] * 2 * space}, {"auto_pad": "SAME_UPPER"})
    )
    if g.chance(0.3):
        name, weight = "ConvTranspose", g.weight(x, channels, filters // group, *kernel)
        attributes.pop("auto_pad", None)
    else:
        name, weight = "Conv", g.weight(x, filters, channels // group, *kernel)
    inputs = [weight, bias(g, x, filters)]
    y = affines(g, g.make(name, [x, *inputs], attributes)[0], 1)
    if g.chance(0.15):
        y = g.Add(y, affines(g, g.make(name, [g.Abs(x), *inputs], attributes)[0], 1))
    return g.Conv(y, g.weight(x, 2, filters, *[1] * space), bias(g, x, 2)) if g.chance(0.2) else y


@pattern
def pool(g, x):
    floating(x)
    need(2 < x.rank < 5)
    x, space = g.Relu(x) if g.chance() else x, x.rank - 2
    if g.chance(0.7):
        fill = g.choice((0.0, 0.0, -math.inf))
        x = g.Pad(
            x, pads=amounts(g, x, 2), value=fill if g.opset < 11 else g.op.constant(fill, x.dtype)
        )
    kernel = g.choice((1, 2, 3, 3))
    attributes = {"kernel_shape": [kernel] * space, "strides": [g.choice((1, 2))] * space}
    attributes["pads"] = [int(kernel > 1 and g.chance(0.3))] * 2 * space
    attributes["ceil_mode"] = 1 if g.chance(0.15) else None
    if g.chance():
        return g.make("MaxPool", [x], attributes, g.choice((1, 1, 2)))[0]
    return g.AveragePool(x, count_include_pad=g.randint(0, 1), **attributes)


def linear(g, x, width):
    y = g.MatMul(x, g.weight(x, x.shape[-1], width))
    return g.Add(*g.sample([y, g.weight(x, width)], 2)) if g.chance(0.8) else y


@pattern
def product(g, x):
    need(x.rank and x.shape[-1] != 0)
    x, width = affines(g, x, -1), g.choice((1, 2, 3, 4))
    if g.chance():
        return affines(g, linear(g, x, width), -1)
    flat = x if x.rank == 2 else g.Flatten(x, axis=x.rank - 1)
    flips = {"transA": int(g.chance(0.2)), "transB": g.randint(0, 1)}
    left = g.Transpose(flat) if flips["transA"] else flat
    weight = g.weight(x, *[x.shape[-1], width][:: 1 - 2 * flips["transB"]])
    scales = {"alpha": g.choice((None, None, 0.5)), "beta": g.choice((None, None, 2.0))}
    offset = g.choice((bias(g, x, width), bias(g, x, width), g.weight(x, 1, 1), g.weight(x)))
    y = affines(g, g.Gemm(left, weight, offset, **flips, **scales), -1)
    return g.Reshape(y, g.Concat(*(size(g, x, i) for i in range(x.rank - 1)), [width], axis=0))


@pattern
def attention(g, x):
    need(x.rank == 3 and x.shape[-1] != 0)
    floating(x)
    if g.chance(0.2):
        heads = [
            g.Reshape(g.Conv(x, g.weight(x, 4, x.shape[1], 1), g.weight(x, 4)), [0, 2, 2, -1])
            for _ in range(3)
        ]
        return g.Add(g.Mul(g.Div(heads[0], g.number(x, 3)), heads[1]), heads[2])
    if g.chance():
        projections = [linear(g, x, 4) for _ in range(3)]
    else:
        projections = g.make("Split", [linear(g, x, 12)], {"axis": -1, "split": [4, 4, 4]}, 3)
    orders = (0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)
    q, k, v = (g.Transpose(g.Reshape(p, [0, 0, 2, 2]), perm=o) for p, o in zip(projections, orders))
    q, k = (g.Sin(each) if g.chance(0.3) else each for each in (q, k))
    if g.chance():
        return g.MatMul(g.MatMul(g.Mul(q, g.number(x, 0.5)), g.Mul(k, g.number(x, 0.7))), v)
    return g.MatMul(g.Div(g.MatMul(q, k), g.number(x, 3)), v)


def square(g, x):
    return g.Mul(x, x) if g.chance() else g.Pow(x, g.number(x, 2, 4))


@pattern
def normalization(g, x):
    floating(x)
    need(x.rank and x.dtype != dtypes.FLOAT16)
    axes = g.choice(([-1], [-1], [x.rank - 1], [g.axis(x)], list(range(1, x.rank)) or [0]))
    mean = g.ReduceMean(x, axes=axes)
    centered = g.Sub(x, mean) if g.chance(0.7) else x
    variance = g.ReduceMean(square(g, centered), axes=g.choice((axes,) * 8 + ([0],)))
    root = g.Sqrt(g.Add(variance, g.number(x, 0.01)))
    match g.randrange(6):
        case 0:
            y = g.Mul(
                centered, g.Reciprocal(root) if g.chance() else g.Div(g.number(x, 1, 2), root)
            )
        case 1:
            factor = g.Mul(g.Reciprocal(root), g.weight(x, x.shape[-1]))
            return g.Add(g.Mul(x, factor), g.Sub(g.weight(x, x.shape[-1]), g.Mul(mean, factor)))
        case 2:
            need(x.rank > 2)
            vectors = g.weight(x, x.shape[1]), g.weight(x, x.shape[1])
            return affines(g, g.InstanceNormalization(x, *vectors, epsilon=0.01), 1)
        case _:
            y = g.Div(centered, root)
    return affines(g, y, -1)


def _halved_product(g, x, gate):
    a, b, c = g.sample([x, gate, g.number(x, 0.5, 0.51)], 3)
    return g.Mul(g.Mul(a, b), c)


@pattern
def activation(g, x):
    floating(x)
    other = x if g.chance(0.9) else g.Neg(x)
    match g.randrange(9):
        case 0:
            root = math.sqrt(2)
            scaled = (
                g.Div(other, g.number(x, root, 1.4))
                if g.chance()
                else g.Mul(other, g.number(x, 1 / root))
            )
            return _halved_product(g, x, g.Add(g.Erf(scaled), g.number(x, 1, 2)))
        case 1:
            cube = g.Pow(other, g.number(x, 3)) if g.chance() else g.Mul(g.Mul(x, x), x)
            inner = g.Add(x, g.Mul(cube, g.number(x, 0.044715, 0.05)))
            curve = g.Tanh(g.Mul(inner, g.number(x, math.sqrt(2 / math.pi))))
            return _halved_product(g, x, g.Add(curve, g.number(x, 1)))
        case 2:
            ramp, six = (
                clip(g, g.Add(other, g.number(x, 3, 2)), 0.0, g.choice((6.0, 6.0, 5.0, 1.0))),
                g.number(x, 6, 5),
            )
            return g.choice(
                (
                    lambda: g.Div(g.Mul(x, ramp), six),
                    lambda: g.Mul(x, g.Div(ramp, six)),
                    lambda: ramp,
                )
            )()
        case 3:
            return g.Mul(
                x,
                g.Tanh(g.Softplus(other))
                if g.chance()
                else g.Sigmoid(g.Mul(other, g.number(x, 1.7))),
            )
        case 4:
            small = g.Mul(other, g.number(x, 0.1, 2, -0.1))
            return (
                g.Max(x, small)
                if g.chance()
                else g.Where(g.Greater(x, g.number(x, 0, 1)), x, small)
            )
        case 5:
            axis = g.axis(x)
            powers = g.Exp(g.Sub(x, g.ReduceMax(other, axes=[axis])))
            return g.Div(powers, g.ReduceSum(powers, axes=[g.choice((axis, axis, 0))]))
    for _ in range(g.randint(1, 3)):
        low, high = sorted(g.choices((-math.inf, -1.0, 0.0, 0.0, 1.0, 2.0, math.inf), k=2))
        need(low < high)
        match g.randrange(4):
            case 0:
                x = g.Relu(x)
            case 1:
                x = g.Max(x, g.number(x, 0, 1))
            case 2:
                x = g.Min(g.number(x, 1), x)
            case _:
                x = clip(g, x, low, high)
    return x


def clip(g, x, low, high):
    limits = (low, high) if g.opset < 11 else (g.op.constant(each, x.dtype) for each in (low, high))
    return g.Clip(x, **dict(zip(("min", "max"), limits)))


@pattern
def arithmetic(g, x):
    y = g.other(x)
    match g.randrange(10):
        case 0:
            name, neutral = g.choice((("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1), ("Mul", 0)))
            shape = [g.choice((1, 1, 2, d)) if isinstance(d, int) else 1 for d in x.shape]
            operands = [
                x,
                g.op.constant(np.full(g.choice(((), shape, [1, *shape])), neutral), x.dtype),
            ]
            return g.make(name, operands if name == "Div" else g.sample(operands, 2), {})[0]
        case 1:
            return g.choice((g.Add, g.Sub))(*g.sample([y, g.Neg(x)], 2))
        case 2:
            for name in g.choices(("Neg", "Neg", "Abs", "Sign", "Identity", "Dropout", "Sum"), k=3):
                (x,) = g.make(name, [x], {})
            return x
        case 3:
            floating(x)
            return g.Mul(y, g.Reciprocal(g.Add(g.Abs(x), g.number(x, 1))))
        case 4:
            mask = g.Cast(g.Less(y, g.number(x, 0)), to=x.dtype) if g.chance(0.8) else y
            return (
                g.Where(g.Equal(mask, g.number(x, 0, 1, 2)), x, y)
                if g.chance(0.4)
                else g.Mul(g.Mul(x, mask), mask)
            )
        case 5:
            test = g.Not(g.choice((g.Less, g.Greater))(x, y))
            return g.Where(g.Not(test) if g.chance(0.3) else test, x, g.choice((x, y, g.Neg(y))))
        case 6:
            return g.Add(g.Mul(x, y), g.Mul(y, x))
        case 7:
            constant = g.choice((g.Sin, g.Erf, g.Softsign, g.Neg))(g.weight(x, *[2] * g.chance()))
            return g.Add(
                x,
                g.ReduceMax(g.Constant(value=constant.constant) if constant.constant else constant),
            )
    for _ in range(g.randint(2, 4)):
        x = affine(g, x, 1 if x.rank > 2 else -1)
    return x


@pattern
def casts(g, x):
    y = g.Abs(x) if g.chance() else g.Less(x, g.number(x, 1))
    kinds = dtypes.FLOAT, dtypes.DOUBLE, dtypes.INT32, dtypes.INT64, dtypes.BOOL, dtypes.INT16
    y = g.Cast(g.Clip(y, None, g.number(y, 99)) if y.dtype == x.dtype else y, to=g.choice(kinds))
    for dtype in g.choices(kinds, k=g.randint(0, 2)):
        y = g.Cast(y, to=dtype)
    if y.dtype == dtypes.INT32 and g.chance():
        return g.Gather(g.weight(x, 100), g.Cast(y, to=dtypes.INT64))
    return g.CastLike(y, x) if g.chance(0.3) else y


@pattern
def recurrent(g, x):
    need(x.rank == 3 and x.dtype == dtypes.FLOAT and x.shape[2] != 0 and 0 not in x.shape)
    state = g.Expand(g.number(x, 0, 1), g.Concat([1], size(g, x, 1), [2], axis=0))
    inputs = [x, g.weight(x, 1, 6, x.shape[2]), g.weight(x, 1, 6, 2), None, None, state]
    need(all(isinstance(dim, int) for dim in x.shape[:2]))
    return g.make("GRU", inputs, {"hidden_size": 2})[0]


@pattern
def branches(g, x):
    need(g.depth < 2 and g.opset >= 11)
    axis = g.axis(x) % x.rank
    on_size = g.Equal(size(g, x, axis), [1])
    if g.chance(0.2):
        with g.subgraph() as first:
            g.returns([g.Squeeze(x, axes=[axis])])
        with g.subgraph() as second:
            g.returns([g.Identity(x)])
        for graph in (first, second):
            graph.declared_outputs[0].type.tensor_type.ClearField("shape")
        (y,) = g.control("If", [on_size], {"then_branch": first, "else_branch": second}, 1)
        need(x.rank in (2, 3) and x.dtype == dtypes.FLOAT)
        return g.Gemm(y, y, g.number(x, 0), transB=1) if x.rank == 3 else g.Flatten(y, axis=0)
    condition = g.choice((g.flag, g.flag, g.flag, on_size, g.op.constant(np.array(g.chance()))))
    for _ in range(g.randint(1, 2)):
        graphs, shared = {}, g.choice((g.Neg, g.Abs, g.Identity))
        for name in ("then_branch", "else_branch"):
            with g.subgraph() as graphs[name]:
                y = g.grow(shared(x), 1) if g.chance(0.7) else g.Mul(shared(x), g.number(x, 2, 3))
                need(y.rank == x.rank)
                g.returns([y, g.choice((x, g.Abs(x)))])
        results = g.control("If", [condition], graphs, 2)
        g.values += results
        x = g.choice(results)
    return x


@pattern
def loop(g, x):
    need(g.depth < 2 and g.opset >= 11)
    trips = size(g, x, g.axis(x)) if g.chance() else g.choice((0, 1, 2, 3))
    trips = g.op.constant(trips) if isinstance(trips, int) else g.Squeeze(trips, axes=[0])
    with g.subgraph(Fact(dtypes.INT64, ()), Fact(dtypes.BOOL, ()), x.fact, x.fact) as body:
        step, going, total, spare = body.inputs
        invariant = g.ReduceMax(g.grow(g.Abs(x), 1), keepdims=0) if g.chance() else g.Neg(x)
        changed = g.Add(g.Add(total, invariant), g.Cast(step, to=x.dtype))
        if g.chance(0.3):
            changed = g.Sub(changed, spare)
        spare = g.choice((g.Identity, g.Neg))(spare)
        g.returns([g.Identity(going), changed, spare, g.choice((transpose, view))(g, total)])
    inputs = [trips, g.op.constant(np.array(True)), x, g.Neg(x)]
    return g.choice(g.control("Loop", inputs, {"body": body}, 3)[:2])

"""Patterns that move elements or compute with sizes."""

import numpy as np

from onnxwright._ir import dtypes
from random_graphs.generator import need, pattern

FAR = 2**63 - 1


def size(g, x, axis):
    """One dimension as a vector, in one of the exporters' spellings."""
    if isinstance(x.shape[axis], int) and g.chance(0.7):
        return g.op.constant([x.shape[axis]])
    if g.opset >= 15 and g.chance():
        return g.Shape(x, start=axis % x.rank, end=axis % x.rank + 1)
    if g.chance():
        return g.Gather(g.Shape(x), [axis])
    return g.Unsqueeze(g.Gather(g.Shape(x), axis), axes=[0])


def count(g, x, axis):
    return g.Range(0, g.Gather(g.Shape(x), axis), 1)


def vector(g, parts):
    need(parts)
    result = g.Concat(*parts, axis=0)
    return g.Cast(g.Cast(result, to=dtypes.INT32), to=dtypes.INT64) if g.chance(0.1) else result


@pattern
def transpose(g, x):
    need(x.rank)
    return g.Transpose(x, perm=g.sample(range(x.rank), x.rank))


@pattern
def view(g, x):
    axis = g.axis(x) % x.rank
    parts = [size(g, x, each) for each in range(x.rank)]
    match g.randrange(8):
        case 0:
            return g.Unsqueeze(x, axes=[g.randint(0, x.rank)])
        case 1:
            need(1 in x.shape)
            return g.Squeeze(x, axes=[g.choice([i for i, dim in enumerate(x.shape) if dim == 1])])
        case 2:
            return g.Flatten(x, axis=axis)
        case 3:
            return g.Reshape(x, [0] * axis + [-1])
        case 4 if axis:
            parts[axis - 1 : axis + 1] = [g.Mul(parts[axis - 1], parts[axis])]
        case 5 if x.shape[axis] in (2, 4, 6, 8, 12):
            parts[axis : axis + 1] = g.sample([[2], [x.shape[axis] // 2]], 2)
        case 6:
            g.shuffle(parts)
    if g.chance(0.3):
        parts[g.randrange(len(parts))] = [-1]
    return g.Reshape(x, vector(g, parts), allowzero=1 if g.opset >= 14 and g.chance(0.3) else None)


@pattern
def layout_run(g, x):
    for _ in range(g.randint(2, 5)):
        x = g.choice((transpose, view, view))(g, x)
    return x


@pattern
def there_and_back(g, x):
    need(x.rank > 1)
    if g.chance(0.3):
        inner = g.Neg(g.Add(view(g, x), g.number(x, 2)))
        return g.Reshape(inner, g.Shape(x))
    order = g.sample(range(x.rank), x.rank)
    y = g.Transpose(x, perm=order)
    for _ in range(g.randint(0, 4)):
        match g.randrange(7):
            case 0:
                y = g.Add(y, g.Transpose(g.other(x), perm=order))
            case 1:
                y = g.Mul(
                    y, g.weight(y, *(d if isinstance(d, int) else 1 for d in y.shape[g.axis(y) :]))
                )
            case 2:
                y = g.Concat(y, g.Abs(y), axis=g.axis(y))
            case _:
                y = g.choice((pad, slices, reduction, parts, lambda g, y: g.Abs(y)))(g, y)
    need(y.rank == x.rank)
    return g.Transpose(y, perm=[int(axis) for axis in np.argsort(order)])


@pattern
def slices(g, x):
    for _ in range(g.randint(1, 2)):
        axis, step = g.axis(x), g.choice((1, 1, 1, 1, 2, -1, -2)) if g.opset >= 10 else 1
        start = g.choice((0, 0, 0, 1, 2, -1, -2, -9) if step > 0 else (-1, -1, -2, 1, 9, FAR))
        end = g.choice((FAR, FAR, 1, 2, 3, -1, -2, 9) if step > 0 else (-FAR, -FAR, 0, -3, -9))
        bounds = [[start], [end]]
        if g.opset >= 10 and g.chance(0.3):
            computed = g.choice((g.Add, g.Sub))(size(g, g.other(x), axis), [g.choice((0, 0, 1, 2))])
            bounds[g.chance(0.7)] = g.Neg(computed) if g.chance(0.1) else computed
        x = g.Slice(
            x,
            starts=bounds[0],
            ends=bounds[1],
            axes=[axis],
            steps=[step] if g.opset >= 10 else None,
        )
    return view(g, x) if g.chance(0.3) else x


@pattern
def parts(g, x):
    axis = g.axis(x)
    length = x.shape[axis]
    need(isinstance(length, int) and length > 1)
    cut = g.randint(1, length - 1)
    match g.randrange(5):
        case 0:
            pieces = g.make("Split", [x], {"axis": axis, "split": [cut, length - cut]}, 2)
        case 1:
            ends = (0, cut), (g.choice((cut, cut, cut, cut - 1)), g.choice((length, 99)))
            pieces = [g.Slice(x, starts=[a], ends=[b], axes=[axis]) for a, b in ends]
        case 2:
            pieces = [
                g.Gather(x, list(each), axis=axis) for each in (range(cut), range(cut, length))
            ]
        case 3:
            pieces = [g.Gather(x, i - length * g.chance(0.2), axis=axis) for i in range(length)]
            return g.Concat(*(g.Unsqueeze(g.Neg(each), axes=[0]) for each in pieces), axis=0)
        case _:
            attributes = {"axis": axis, "keepdims": g.randint(0, 1)}
            split = [g.choice((cut, [cut, length - cut]))] * g.chance(0.7)
            sequence = g.make("SplitToSequence", [x, *split], attributes)[0]
            return g.SequenceAt(sequence, g.choice((0, 1, -1)))
    if g.chance(0.3):
        pieces = [g.Neg(pieces[1]), pieces[0]]
    return g.Concat(*pieces, axis=axis)


@pattern
def joined(g, x):
    axis = g.axis(x)
    members = [x, g.Neg(x), *[g.Abs(x)] * g.chance()]
    match g.randrange(5):
        case 0:
            empty = g.Slice(x, starts=[0], ends=[0], axes=[axis])
            return g.Concat(
                g.Concat(*members, axis=g.choice((axis, 0))), g.choice((empty, x)), axis=axis
            )
        case 1:
            sequence = g.SequenceInsert(g.SequenceConstruct(*members), x)
            if g.chance():
                return g.SequenceAt(sequence, g.choice((0, 1, -2)))
            return g.ConcatFromSequence(sequence, axis=axis, new_axis=g.randint(0, 1))
        case 2:
            stacked = g.Concat(
                *(g.Unsqueeze(m, axes=[axis % x.rank]) for m in members),
                axis=g.choice((axis % x.rank, axis)),
            )
            return (
                g.Gather(stacked, g.choice((0, 1, -1, [1])), axis=axis % x.rank)
                if g.chance()
                else stacked
            )
        case 3:
            return g.Gather(x, list(range(g.choice((1, 2, 3, 4)))), axis=axis)
    return slices(g, g.Concat(*members, axis=axis))


def amounts(g, x, first=0):
    return [g.choice((0, 0, 1, 1, 2, -1)) * (i % x.rank >= first) for i in range(2 * x.rank)]


@pattern
def pad(g, x):
    for _ in range(g.randint(1, 2)):
        fill = g.choice((None, None, 0.0, 1.0))
        value = fill if g.opset < 11 or fill is None else g.op.constant(fill, x.dtype)
        pads = amounts(g, x, g.choice((0, 2, 9)))
        x = g.Pad(
            x,
            pads=pads,
            value=value,
            mode=g.choice((None, None, None, "edge")) if min(pads, default=0) >= 0 else None,
        )
    return x


@pattern
def reduction(g, x):
    axis, keep = g.axis(x), g.randint(0, 1)
    source = g.choice(
        (lambda v: v, lambda v: v, g.Abs, lambda v: g.Mul(v, v), lambda v: transpose(g, v))
    )(x)
    name = g.choice(("ReduceSum", "ReduceSum", "ReduceMean", "ReduceMax"))
    axes = sorted({axis % x.rank, g.axis(x) % x.rank}) if g.chance(0.3) else [axis]
    (y,) = g.make(name, [source], {"axes": axes, "keepdims": keep})
    if g.chance(0.3):
        return (g.Squeeze if keep else g.Unsqueeze)(y, axes=[a % x.rank for a in axes])
    return g.Sqrt(y) if source.produced_by("Mul") else y


@pattern
def expansion(g, x):
    y = g.other(x)
    small = g.ReduceMax(y, axes=[g.axis(y)]) if g.chance() else y
    shape = (
        g.Shape(x)
        if g.chance()
        else vector(
            g, [size(g, x, i) if g.chance(0.8) else [g.choice((1, 2))] for i in range(x.rank)]
        )
    )
    match g.randrange(5):
        case 0:
            fill = g.op.constant([g.choice((0, 1, 2))], x.dtype).tensor
            wide = g.ConstantOfShape(shape, value=fill)
        case 1:
            return g.Tile(x, [g.choice((1, 1, 1, 2)) for _ in x.shape])
        case 2:
            wide = g.Where(
                g.Expand(g.Less(small, g.number(x, 0)), shape), g.number(x, 1), g.number(x, 2)
            )
        case _:
            wide = g.Expand(small, shape)
    if g.chance(0.2):
        return g.Expand(wide, g.Shape(y))
    return g.choice((g.Add, g.Mul, g.Sub))(*g.sample([x, wide], 2))


@pattern
def size_arithmetic(g, x):
    sizes = [size(g, g.other(x), g.axis(x)) for _ in range(2)]
    for _ in range(g.randint(1, 5)):
        a, b, number = g.choice(sizes), g.choice(sizes), [g.choice((1, 2, 3, -1, -2))]
        match g.randrange(5):
            case 0:
                sizes.append(g.choice((g.Add, g.Sub, g.Mul, g.Min, g.Max))(a, b))
            case 1:
                factor = np.float32([g.choice((0.5, 1.5, 2, 0.7, 1 / 3, 3))])
                scaled = g.choice((g.Mul, g.Div))(g.Cast(a, to=dtypes.FLOAT), factor)
                sizes.append(
                    g.Cast(g.choice((g.Floor, g.Ceil, g.Identity))(scaled), to=dtypes.INT64)
                )
            case 2:
                sizes.append(g.Where(g.choice((g.Equal, g.Less, g.Greater))(a, number), b, a))
            case _:
                sizes.append(g.choice((g.Add, g.Sub, g.Mul, g.Div, g.Mod))(a, number))
    total = vector(g, [sizes[-1], *g.choices(sizes, k=g.randint(0, 3))])
    return g.Add(
        x, g.ReduceSum(g.Mul(g.Cast(total, to=x.dtype), g.weight(x, *total.shape)), keepdims=0)
    )


@pattern
def resize(g, x):
    need(x.rank == 4 and x.dtype == dtypes.FLOAT and g.opset >= 11)
    factors = [g.choice(((1, 1), (2, 1), (2, 1), (3, 1), (1, 2), (3, 2))) for _ in range(2)]
    space = [g.Div(g.Mul(size(g, x, 2 + i), [up]), [down]) for i, (up, down) in enumerate(factors)]
    empty = np.zeros(0, np.float32) if g.opset < 13 else None
    coordinates = g.choice(("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"))
    sizes = vector(g, [size(g, x, 0), size(g, x, 1), *space])
    return g.Resize(
        x,
        empty,
        empty,
        sizes,
        mode=g.choice(("nearest", "linear")),
        coordinate_transformation_mode=coordinates,
    )


def _along(g, counts, axis, rank):
    others = [each for each in range(rank) if each != axis]
    return g.Unsqueeze(counts, axes=others) if others else counts


@pattern
def counted_indices(g, x):
    need(0 < x.rank < 4)
    columns = [_along(g, count(g, x, axis), axis, x.rank) for axis in range(x.rank)]
    axis = g.axis(x) % x.rank
    match g.randrange(4):
        case 0:
            test = g.choice((g.Less, g.Greater, g.GreaterOrEqual, g.LessOrEqual))
            mask = test(g.Add(columns[axis], g.choice((0, 0, 1, -1))), g.choice((0, 0, columns[0])))
            both = g.choice((g.And, g.Or))(mask, g.Less(x, g.number(x, 0)))
            return g.Where(g.choice((mask, both)), x, g.Neg(x))
        case 1:
            need(x.rank == 2)
            row = g.Mul(columns[0], size(g, x, g.choice((1, 1, 1, 0))))
            return g.Gather(g.Reshape(x, [-1]), g.Add(row, columns[1]))
        case 2:
            if g.chance(0.2):
                g.shuffle(columns)
            return g.GatherND(x, _tuples(g, columns)[0])
    start = g.choice((0, 0, 1, -1))
    columns[axis] = _along(
        g, g.op.constant(list(range(start, start + g.choice((1, 1, 2))))), axis, x.rank
    )
    indices, shape = _tuples(g, columns)
    updates = g.Expand(g.number(x, 7), shape) if g.chance() else g.Neg(g.GatherND(x, indices))
    return g.ScatterND(x, indices, updates)


def _tuples(g, columns):
    total = columns[0]
    for column in columns[1:]:
        total = g.Add(total, column)
    shape = g.Shape(total)
    return g.Concat(*(g.Unsqueeze(g.Expand(c, shape), axes=[-1]) for c in columns), axis=-1), shape

from rule_cases import case, rule_tests

CASES = [
    case(
        "drop-identity-transpose",
        "(float[1, N, 1] x) => (y) { t = Transpose <perm = [2, 1, 0]> (x) y = Neg(t) }",
        "Neg",
        {"1, N, 1": "2, N, 2"},
    ),
    case(
        "merge-transposes",
        """(float[N, 3, 4] x) => (y) {
            t = Transpose <perm = [1, 0, 2]> (x)
            y = Transpose <perm = [0, 2, 1]> (t)
        }""",
        "Transpose",
        {"y = Transpose <perm = [0, 2, 1]> (t)": "s = Softmax(t) y = Transpose(s)"},
    ),
    case(
        "fold-transpose-into-gemm",
        "(float[N, 3] x) => (y) { t = Transpose(x) y = MatMul(x, t) }",
        "Gemm",
        {"float": "int32"},
    ),
    case(
        "fold-transpose-into-reduction",
        """(float[N, 2, 3] x) => (y) {
            t = Transpose <perm = [0, 2, 1]> (x)
            y = ReduceMax <keepdims = 0> (t, a)
        }""",
        "ReduceMax",
        {"a": [0]},
        a=[1],
    ),
    case(
        "merge-views",
        "(float[N, 6] x) => (y) { a = Unsqueeze(x, k) y = Reshape(a, s) }",
        "Reshape",
        {"Unsqueeze(x, k)": "Tile(x, r)"},
        k=[1],
        s=[0, -1, 3],
        r=[1, 2],
    ),
    case(
        "merge-views",
        "(float[N, 6, 4] x) => (y) { t = Reshape(x, a) y = Reshape(t, b) }",
        "Reshape",
        {"Reshape(x, a)": "Transpose(x)"},
        a=[-1, 2, 3, 4],
        b=[0, 0, -1],
    ),
    case(
        "fix-reshape-target",
        "(float[A, B, 2] x) => (y) { s = Shape(x) t = Gather(s, i) y = Reshape(x, t) }",
        "Reshape",
        {"i": [1, 0, 2]},
        i=[0, 2, 1],
    ),
    case(
        "merge-views-across",
        "(float[N, 4] x) => (y) { a = Reshape(x, f) b = Tanh(a) y = Reshape(b, s) }",
        "Tanh",
        {"Tanh": "Softmax"},
        f=[-1],
        s=[-1, 4],
    ),
    case(
        "fold-view-into-reduction",
        "(float[N, 2, 3] x) => (y) { r = ReduceMax <keepdims = 0> (x, a) y = Unsqueeze(r, b) }",
        "ReduceMax",
        {"b": [2]},
        a=[1],
        b=[1],
    ),
    case(
        "fold-view-into-gather",
        "(float[N, 3, 2] x) => (y) { g = Gather <axis = 1> (x, i) y = Unsqueeze(g, a) }",
        "Gather",
        {"a": [0]},
        i=2,
        a=[1],
    ),
    case(
        "join-before-view",
        """(float[N, 3] x, float[N, 3] z) => (y) {
            a = Unsqueeze(x, k)
            b = Unsqueeze(z, k)
            y = Concat <axis = 1> (a, b)
        }""",
        "Concat Reshape",
        {"k": [2], "axis = 1": "axis = 2"},
        k=[1],
    ),
    case(
        "regroup-axes",
        """(float[N, 3, 4, 5] x) => (y) {
            a = Reshape(x, s)
            t = Transpose <perm = [0, 2, 1]> (a)
            y = Reshape(t, r)
        }""",
        "Transpose",
        {"s": [-1, 5, 4], "r": [-1, 3, 10, 2]},
        s=[-1, 4, 5],
        r=[-1, 3, 5, 4],
    ),
    case(
        "move-transposes",
        """(float[N, 3, 4] x) => (y) {
            t = Transpose <perm = [2, 0, 1]> (x)
            a = Mul(t, w)
            p = Pad(a, k)
            c = Concat <axis = 1> (p, p)
            y = Transpose <perm = [1, 2, 0]> (c)
        }""",
        "Mul Pad Concat",
        {"Pad(a, k)": "Softmax(a)"},
        w=(3,),
        k=[1, 0, 0, 0, 0, 2],
    ),
    case(
        "merge-slices",
        "(float[N, M] x) => (y) { t = Slice(x, a, b) y = Slice(t, c, d) }",
        "Slice",
        {"a": [-3]},
        a=[1],
        b=[-1],
        c=[1, 0],
        d=[-1, 2],
    ),
    case(
        "drop-empty-operands",
        "(float[N, 2] x, float[0, 2] e) => (y) { t = Concat <axis = 0> (x, e) y = Neg(t) }",
        "Neg",
        {"[0, 2]": "[1, 2]"},
    ),
    case(
        "merge-concats",
        """(float[N, 2] x) => (y) {
            n = Neg(x)
            t = Concat <axis = -1> (x, n)
            y = Concat <axis = 1> (t, t)
        }""",
        "Neg Concat",
        {"axis = -1": "axis = 0"},
    ),
    case(
        "rejoin-parts",
        """(float[N, 3] x) => (y) {
            a, b = Split <axis = 1> (x, s)
            t = Concat <axis = 1> (a, b)
            y = Neg(t)
        }""",
        "Neg",
        {"(a, b)": "(b, a)"},
        s=[1, 2],
    ),
    case(
        "pick-from-concat",
        """(float[N, 2] x) => (y) {
            n = Neg(x)
            t = Concat <axis = 1> (x, n)
            y = Slice(t, a, b, k)
        }""",
        "Neg",
        {"a": [1]},
        a=[2],
        b=[4],
        k=[1],
    ),
    case(
        "merge-pads",
        "(float[N] x) => (y) { t = Pad(x, p) y = Pad(t, q) }",
        "Pad",
        {"p": [-1, 0]},
        p=[1, 0],
        q=[1, 2],
    ),
    case(
        "fold-pad",
        "(float[1, 2, N] x) => (y) { t = Pad(x, p) y = Conv <pads = [1, 0]> (t, w) }",
        "Conv",
        {"p": [0, 0, -1, 0, 0, 2]},
        p=[0, 0, 1, 0, 0, 2],
        w=(2, 2, 3),
    ),
    case(
        "fold-pad",
        """(float[1, 2, 5] x) => (y) {
            r = Relu(x)
            t = Pad(r, p)
            y = MaxPool <kernel_shape = [3]> (t)
        }""",
        "Relu MaxPool",
        {"Relu": "Neg"},
        p=[0, 0, 1, 0, 0, 1],
    ),
    case(
        "fold-pad",
        "(float[1, 2, 5] x) => (y) { t = Pad(x, p) y = AveragePool <kernel_shape = [3]> (t) }",
        "AveragePool",
        {"[3]>": "[3], pads = [1, 1]>"},
        p=[0, 0, 1, 0, 0, 1],
    ),
    case(
        "move-pad-to-conv",
        "(float[1, 2, N] x) => (y) { t = Pad(x, p) u = Unsqueeze(t, a) y = Conv(u, w) }",
        "Unsqueeze Conv",
        {"Pad(": 'Pad <mode = "edge"> ('},
        p=[0, 0, 1, 0, 0, 1],
        a=[2],
        w=(2, 2, 1, 3),
    ),
    case(
        "rebuild-shape-arithmetic",
        """(float[N, M] x) => (y) {
            t = Neg(x)
            s = Shape(t)
            a = Gather(s, i)
            b = Mul(a, k)
            c = Sub(b, a)
            u = Unsqueeze(c, z)
            y = ConstantOfShape(u)
        }""",
        "Shape ConstantOfShape",
        {"Neg(x)": "NonZero(x)", "Mul(a, k)": "Pow(a, k)"},
        i=1,
        k=2,
        z=[0],
    ),
    case(
        "fix-slice-bounds",
        "(float[N] x) => (y) { s = Shape(x) y = Slice(x, a, s) }",
        "Slice",
        {"y = Slice(x, a, s)": "e = Sub(s, k) y = Slice(x, a, e)"},
        a=[1],
        k=[3],
    ),
    case(
        "fix-expand-target",
        """(float[N, 1] x) => (y) {
            s = Shape <end = 1> (x)
            t = Concat <axis = 0> (s, k)
            y = Expand(x, t)
        }""",
        "Expand",
        {"(s, k)": "(s, s)"},
        k=[3],
    ),
    case(
        "resize-by-scales",
        """(float[1, 1, H, W] x) => (y) {
            s = Shape(x)
            t = Mul(s, k)
            u = Add(t, z)
            y = Resize <mode = "linear"> (x, "", "", u)
        }""",
        "Resize",
        {"z": [0, 0, 1, 0]},
        k=[1, 1, 2, 3],
        z=[0, 0, 0, 0],
    ),
    case(
        "drop-counting-gather",
        "(float[N] x) => (y) { s = Size(x) r = Range(a, s, b) g = Gather(x, r) y = Neg(g) }",
        "Neg",
        {"b": 2},
        a=0,
        b=1,
    ),
    case(
        "assign-slice",
        "(float[4, N] x, float[1, N] u) => (y) { y = ScatterND(x, i, u) }",
        "Where",
        {"ScatterND": 'ScatterND <reduction = "add">'},
        i=[[2]],
    ),
    case(
        "pick-member",
        """(float[N] x, int64 j) => (y) {
            n = Neg(x)
            s = SequenceConstruct(x, n, x)
            y = SequenceAt(s, i)
        }""",
        "Neg",
        {"(s, i)": "(s, j)"},
        i=1,
    ),
    case(
        "concat-members",
        """(float[N] x) => (y) {
            n = Neg(x)
            s = SequenceConstruct(x, n)
            y = ConcatFromSequence <axis = 0> (s)
        }""",
        "Neg Concat",
        {"y = Con": "e = SequenceErase(s) y = Con", "> (s)": "> (e)"},
    ),
    case(
        "split-once",
        "(float[N, 5] x) => (p, q) { p = Slice(x, a, b, k) q = Slice(x, c, d, k) }",
        "Split",
        {"c": [1]},
        a=[0],
        b=[2],
        c=[2],
        d=[9],
        k=[1],
    ),
    case(
        "split-once",
        "(float[3, 4, 2] x) => (p, q, r) { p = Gather(x, a) q = Gather(x, b) r = Gather(x, c) }",
        "Reshape Split",
        {"c": 1},
        a=0,
        b=1,
        c=-1,
    ),
    case(
        "view-before-split",
        """(float[N, 8] x) => (p, q) {
            a, b = Split <axis = 1> (x, k)
            p = Reshape(a, s)
            q = Reshape(b, t)
        }""",
        "Reshape Split",
        {"t": [0, 1, 4]},
        k=[4, 4],
        s=[0, 2, 2],
        t=[0, 2, 2],
    ),
    case(
        "move-transposes",
        """(float[N, 3, 4] x) => (p, q) {
            a, b = Split <axis = 2> (x, k)
            p = Transpose(a)
            q = Transpose(b)
        }""",
        "Transpose Split",
        {"Transpose(b)": "Softmax(b)"},
        k=[2, 2],
    ),
]

test_fires, test_holds_back = rule_tests(CASES)

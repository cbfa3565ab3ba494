import numpy as np
from rule_cases import case, rule_tests

FUNCTION = """<domain: "local", opset_import: ["" : 18]>
f <k: float = 2.0> (x) => (y) { t = Elu <alpha: float = @k> (x) y = Neg(t) }"""

CASES = [
    case(
        "lift-constants",
        "(float[N] x) => (y) { c = Constant <value_float = 2.0> () y = Mul(x, c) }",
        "Mul",
        {"c = Constant <value_float = 2.0> ()": "c = Abs(x)"},
    ),
    case(
        "fold-constants",
        "(float[N, 1] x) => (y) { c = Expand(k, s) y = Max(x, c) }",
        "Max",
        {"s": [1, 4096]},
        k=(1,),
        s=[1, 4],
    ),
    case(
        "fold-constants",
        "(float[N, 2] x) => (y) { c = Cast <to = 1> (w) y = Mul(x, c) }",
        "Mul",
        {"w": np.int8([3, 4])},
        w=np.int32([3, 4]),
    ),
    case(
        "fold-on-runtime",
        "(float[N, 2] x) => (y) { c = Softmax(w) d = Max(c, w) y = Mul(x, d) }",
        "Mul",
        {"Softmax(w)": "RandomUniformLike <high = 0.1> (w)"},
        w=(2,),
    ),
    case(
        "merge-weights",
        "(float[N, 2] x) => (y) { a = Mul(x, v) b = Pow(w, x) y = Add(a, b) }",
        "Mul Pow Add",
        {"w": np.float32([2, 4])},
        v=np.float32([2, 3]),
        w=np.float32([2, 3]),
    ),
    case(
        "merge-duplicates",
        """(float[N] x) => (y) {
            a = Elu <alpha = 0.5> (x)
            b = Elu <alpha = 0.50> (x)
            y = Mul(a, b)
        }""",
        "Elu Mul",
        {"0.50": "0.6"},
    ),
    case(
        "inline-functions",
        "(float[N] x) => (y) { t = local.f <k = 0.5> (x) y = local.f(t) }",
        "Elu Neg Elu Neg",
        {"local.f <k = 0.5>": "Sin", "local.f": "Cos"},
        domains=["local"],
        functions=FUNCTION,
    ),
    case(
        "drop-identity",
        "(float[N] x) => (y) { t = Neg(x) y = Identity(t) }",
        "Neg",
        {"Identity(t)": "Identity(x)"},
    ),
    case(
        "drop-inactive-dropout",
        "(float[N] x) => (y) { t = Dropout(x, r, on) y = Neg(t) }",
        "Neg",
        {"on": True},
        r=0.0,
        on=False,
    ),
    case(
        "drop-single-operand",
        "(float[N] x) => (y) { t = Concat <axis = 0> (x) y = Neg(t) }",
        "Neg",
        {"(x) y": "(x, x) y"},
    ),
    case(
        "drop-same-shape",
        "(float[N, 4] x) => (y) { t = Reshape(x, s) y = Neg(t) }",
        "Neg",
        {"s": [4, -1]},
        s=[-1, 4],
    ),
    case(
        "drop-whole-slice",
        "(float[N] x) => (y) { t = Slice(x, a, b) y = Neg(t) }",
        "Neg",
        {"b": [5]},
        a=[0],
        b=[2**63 - 1],
    ),
    case(
        "drop-whole-gather",
        "(float[3] x) => (y) { t = Gather(x, i) y = Neg(t) }",
        "Neg",
        {"i": [0, 2, 1]},
        i=[0, 1, 2],
    ),
    case(
        "drop-empty-pad",
        "(float[N] x) => (y) { t = Pad(x, p) y = Neg(t) }",
        "Neg",
        {"p": [1, -1]},
        p=[0, 0],
    ),
    case(
        "drop-unit-pool",
        """(float[1, 2, N] x) => (y) {
            t = MaxPool <kernel_shape = [1], strides = [1]> (x)
            y = Neg(t)
        }""",
        "Neg",
        {"strides = [1]": "strides = [2]"},
    ),
    case(
        "drop-unit-resize",
        '(float[1, 1, 3, 3] x) => (y) { t = Resize <mode = "linear"> (x, "", s) y = Neg(t) }',
        "Neg",
        {"s": np.float32([1, 1, 1.25, 1.25])},
        s=np.float32([1, 1, 1, 1]),
    ),
    case(
        "drop-unit-reduction",
        "(float[N, 1] x) => (y) { t = ReduceMean(x, a) y = Neg(t) }",
        "Neg",
        {"ReduceMean": "ReduceL1"},
        a=[1],
    ),
    case(
        "drop-unbounded-clip",
        "(float[N] x) => (y) { t = Clip(x, a, b) y = Neg(t) }",
        "Neg",
        {"b": 1.0},
        a=-np.inf,
        b=np.inf,
    ),
    case(
        "drop-zero-bias",
        "(float[N, 2, 3] x) => (y) { y = Conv(x, w, b) }",
        "Conv",
        {"b": np.float32([0, 1e-30])},
        w=(2, 2, 1),
        b=np.float32([0, 0]),
    ),
    case(
        "drop-zero-state",
        '(float[T, 1, 2] x) => (y) { y = RNN <hidden_size = 2> (x, w, w, "", "", h) }',
        "RNN",
        {"h": (1, 1, 2)},
        w=(1, 2, 2),
        h=np.zeros((1, 1, 2), np.float32),
    ),
    case(
        "drop-unused-outputs",
        "(float[1, 2, N] x) => (y) { y, i = MaxPool <kernel_shape = [2]> (x) }",
        "MaxPool",
        {"=> (y)": "=> (y, i)"},
    ),
    case(
        "drop-same-type-cast",
        "(float[N] x) => (y) { t = Cast <to = 1> (x) y = Neg(t) }",
        "Neg",
        {"to = 1": "to = 6"},
    ),
    case(
        "resolve-cast-like",
        "(float[N] x, int64[N] k) => (y) { y = CastLike(x, k) }",
        "Cast",
        {"int64": "float"},
    ),
    case(
        "merge-casts",
        "(float[N] x) => (y) { a = Cast <to = 11> (x) b = Cast <to = 1> (a) y = Neg(b) }",
        "Neg",
        {"to = 11": "to = 6"},
    ),
    case(
        "drop-index-cast",
        "(int32[N] x) => (y) { i = Cast <to = 7> (x) y = Gather(w, i) }",
        "Gather",
        {"int32": "uint8"},
        w=(3,),
    ),
    case(
        "compare-mask-directly",
        "(bool[N] x) => (y) { m = Cast <to = 1> (x) y = Equal(m, k) }",
        "Not",
        {"k": 2.0},
        k=0.0,
    ),
    case(
        "drop-neutral-operand",
        "(float[N, 2] x) => (y) { t = Add(x, z) y = Neg(t) }",
        "Neg",
        {"z": np.zeros((3, 1, 2), np.float32)},
        z=np.float32([0, 0]),
    ),
    case(
        "drop-neutral-operand",
        """(bool[N] x) => (y) {
            s = Size(x)
            r = Range(a, s, b)
            m = GreaterOrEqual(r, a)
            t = And(m, x)
            y = Not(t)
        }""",
        "Not",
        {"GreaterOrEqual": "Greater"},
        a=0,
        b=1,
    ),
    case(
        "drop-decided-choice",
        "(float[N, 2] x) => (y) { n = Neg(x) y = Where(c, n, x) }",
        "Neg",
        {"c": [True, False]},
        c=[True, True],
    ),
    case(
        "drop-needless-expand",
        "(float[N, 2] x, float[2] k) => (y) { s = Shape(x) e = Expand(k, s) y = Add(x, e) }",
        "Add",
        {"Add(x, e)": "Add(k, e)"},
    ),
    case(
        "postpone-expand",
        """(float[N, 2] x, bool[2] k) => (y) {
            s = Shape(x)
            e = Expand(k, s)
            m = Where(e, a, b)
            y = Add(x, m)
        }""",
        "Where Add",
        {"Where(e, a, b)": "Where(e, a, x)"},
        a=1.0,
        b=2.0,
    ),
]

test_fires, test_holds_back = rule_tests(CASES)

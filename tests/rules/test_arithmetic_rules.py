import numpy as np
from rule_cases import case, rule_tests

VARIANCE = """m = ReduceMean(x, a) d = Sub(x, m) p = Pow(d, two)
    v = ReduceMean(p, a) w = Add(v, e) r = Sqrt(w)"""

CASES = [
    case(
        "merge-scalings",
        "(float[N] x) => (y) { t = Div(x, a) u = Mul(t, b) y = Sin(u) }",
        "Mul Sin",
        {"Sin": "Floor"},
        a=46.0,
        b=20.0,
    ),
    case(
        "fold-into-layer-before",
        """(float[N, 4, 3] x) => (y) {
            c = ConvTranspose <group = 2> (x, w)
            y = BatchNormalization(c, g, b, b, g)
        }""",
        "ConvTranspose",
        {"=> (y)": "=> (y, c)"},
        w=(4, 3, 2),
        g=(6,),
        b=np.float32([1, 2, 3, 4, 5, 6]),
    ),
    case(
        "fold-into-layer-before",
        "(float[N, 3, 3] x) => (y) { c = Conv(x, w) y = Mul(c, s) }",
        "Conv",
        {"s": (3,)},
        w=(3, 3, 1),
        s=(3, 1),
    ),
    case(
        "fold-into-layer-before",
        """(float[N, 2] x) => (y) {
            c = Gemm <transB = 1, alpha = 0.5, beta = 2.0> (x, w, b)
            y = Sub(b, c)
        }""",
        "Gemm",
        {"Sub": "Div"},
        w=(3, 2),
        b=(3,),
    ),
    case(
        "fold-into-layer-after",
        "(float[N, 2, 3] x) => (y) { t = Add(x, s) y = Conv <pads = [0, 0]> (t, w) }",
        "Conv",
        {"[0, 0]": "[1, 0]"},
        w=(3, 2, 2),
        s=(2, 1),
    ),
    case(
        "fold-into-layer-after",
        """(float[N, 2, 3] x) => (y) {
            m = Mul(x, s)
            t = Add(m, k)
            y = Conv <pads = [1, 1]> (t, w)
        }""",
        "Add Conv",
        {"s": (3,)},
        w=(3, 2, 2),
        s=(2, 1),
        k=0.5,
    ),
    case(
        "move-scale-to-layer",
        "(float[N, 3, 2] x) => (y) { p = MatMul(x, w) t = Transpose(p) y = Div(t, k) }",
        "MatMul Transpose",
        {"Transpose": "Sin"},
        w=(2, 4),
        k=3.0,
    ),
    case(
        "fuse-gemm",
        "(float[N, 2] x) => (y) { p = MatMul(x, w) y = Add(b, p) }",
        "Gemm",
        {"b": (2, 1, 3)},
        w=(2, 3),
        b=(3,),
    ),
    case(
        "unflatten-product",
        """(float[N, 3, 2] x) => (y) {
            f = Reshape(x, s)
            g = Gemm <alpha = 1.0> (f, w, b)
            y = Reshape(g, t)
        }""",
        "MatMul Add",
        {"1.0": "2.0"},
        s=[-1, 2],
        t=[-1, 3, 4],
        w=(2, 4),
        b=(4,),
    ),
    case(
        "merge-pointwise-conv",
        "(float[N, 2, 5] x) => (y) { c = Conv <pads = [1, 1]> (x, v, b) y = Conv(c, w) }",
        "Conv",
        {"w": (2, 4, 2)},
        v=(4, 2, 3),
        b=(4,),
        w=(2, 4, 1),
    ),
    case(
        "merge-sibling-layers",
        """(float[N, 3, 2] x) => (p, q, r) {
            a = MatMul(x, u)
            b = MatMul(x, v)
            c = MatMul(x, w)
            p = Reshape(a, s)
            q = Reshape(b, s)
            r = Reshape(c, s)
        }""",
        "MatMul Reshape Split",
        {"Reshape(c, s)": "Relu(c)"},
        u=(2, 4),
        v=(2, 6),
        w=(2, 4),
        s=[0, 0, -1, 2],
    ),
    case(
        "fuse-layer-normalization",
        f"(float[N, 4] x) => (y) {{ {VARIANCE} n = Div(d, r) s = Mul(n, g) y = Add(s, b) }}",
        "LayerNormalization",
        {"a": [0]},
        a=[-1],
        two=2.0,
        e=1e-5,
        g=(4,),
        b=(4,),
    ),
    case(
        "fuse-distributed-normalization",
        f"""(float[N, 4] x) => (y) {{
            {VARIANCE}
            i = Reciprocal(r)
            f = Mul(i, g)
            s = Mul(x, f)
            t = Mul(m, f)
            u = Sub(b, t)
            y = Add(s, u)
        }}""",
        "LayerNormalization",
        {"Mul(m, f)": "Mul(m, i)"},
        a=[-1],
        two=2.0,
        e=1e-5,
        g=(4,),
        b=(4,),
    ),
    case(
        "fuse-rotary-embedding",
        """(float[1, 2, 3, 4] x, float[1, 3, 2] f, float[1, 3, 2] g) => (y) {
            t = Concat <axis = -1> (f, f)
            c = Cos(t) s = Sin(t) uc = Unsqueeze(c, a) us = Unsqueeze(s, a)
            l, r = Split <axis = 3, num_outputs = 2> (x)
            n = Neg(r)
            turned = Concat <axis = -1> (n, l)
            p = Mul(x, uc) q = Mul(turned, us) y = Add(p, q)
        }""",
        "Concat Cos Sin Slice Slice RotaryEmbedding",
        {"(f, f)": "(f, g)"},
        opset=23,
        a=[1],
    ),
    case(
        "fuse-rms-normalization",
        """(float[N, 4] x) => (y) {
            p = Mul(x, x)
            v = ReduceMean(p, a)
            w = Add(v, e)
            r = Sqrt(w)
            y = Div(x, r)
        }""",
        "RMSNormalization",
        {"opset": 22},
        opset=23,
        a=[-1],
        e=1e-5,
    ),
    case(
        "fold-into-normalization",
        "(float[N, 3, 3] x) => (y) { n = InstanceNormalization(x, g, b) y = Mul(n, s) }",
        "InstanceNormalization",
        {"s": (3,)},
        g=(3,),
        b=(3,),
        s=(3, 1),
    ),
    case(
        "fuse-channel-affine",
        "(float[N, 3, 3] x) => (y) { m = Mul(x, s) y = Add(m, b) }",
        "BatchNormalization",
        {"b": (3,)},
        s=(3, 1),
        b=(3, 1),
    ),
    case(
        "fuse-gelu",
        """(float[N] x) => (y) {
            a = Div(x, r)
            e = Erf(a)
            b = Add(e, one)
            c = Mul(x, b)
            y = Mul(c, h)
        }""",
        "Gelu",
        {"r": 1.414},
        opset=20,
        r=2**0.5,
        one=1.0,
        h=0.5,
    ),
    case(
        "fuse-gelu",
        """(float[N] x) => (y) {
            p = Pow(x, n)
            q = Mul(p, k)
            s = Add(x, q)
            a = Mul(s, r)
            e = Tanh(a)
            b = Add(e, one)
            c = Mul(x, h)
            y = Mul(c, b)
        }""",
        "Gelu",
        {"opset": 19},
        opset=20,
        n=3.0,
        k=0.044715,
        r=(2 / np.pi) ** 0.5,
        one=1.0,
        h=0.5,
    ),
    case(
        "merge-clips",
        "(float[N] x) => (y) { r = Relu(x) y = Min(r, k) }",
        "Clip",
        {"k": (1, 1)},
        k=1.0,
    ),
    case(
        "fuse-hard-sigmoid",
        "(float[N] x) => (y) { a = Add(x, k) c = Clip(a, z, six) m = Mul(x, c) y = Div(m, d) }",
        "HardSigmoid Mul",
        {"d": 5.0},
        opset=13,
        k=3.0,
        z=0.0,
        six=6.0,
        d=6.0,
    ),
    case(
        "fuse-gated-activation",
        "(float[N] x) => (y) { g = HardSigmoid <alpha = 0.16666667> (x) y = Mul(g, x) }",
        "HardSwish",
        {"0.16666667": "0.2"},
    ),
    case(
        "fuse-gated-activation",
        "(float[N] x) => (y) { s = Softplus(x) g = Tanh(s) y = Mul(x, g) }",
        "Mish",
        {"Mul(x, g)": "Mul(s, g)"},
    ),
    case(
        "fuse-gated-activation",
        "(float[N] x) => (y) { g = Sigmoid(x) y = Mul(x, g) }",
        "Swish",
        {"opset": 25},
        opset=24,
    ),
    case(
        "fuse-leaky-relu",
        "(float[N] x) => (y) { s = Mul(x, k) y = Max(s, x) }",
        "LeakyRelu",
        {"k": 2.0},
        k=0.1,
    ),
    case(
        "fuse-softmax",
        """(float[N, 3] x) => (y) {
            m = ReduceMax(x, a)
            d = Sub(x, m)
            e = Exp(d)
            s = ReduceSum(e, b)
            y = Div(e, s)
        }""",
        "Softmax",
        {"b": [1]},
        a=[0],
        b=[-2],
    ),
    case(
        "fuse-norm-reduction",
        "(float[N, 3] x) => (y) { p = Pow(x, n) s = ReduceSum(p, a) y = Sqrt(s) }",
        "ReduceL2",
        {"n": 4.0},
        a=[1],
        n=2.0,
    ),
    case(
        "merge-scalings",
        "(float[N] x) => (y) { t = Mul(x, a) y = Div(t, b) }",
        "Mul",
        {"a": 1e-30, "b": 1e-20},
        a=3.0,
        b=7.0,
    ),
    case(
        "merge-shifts",
        "(float[N] x) => (y) { t = Add(x, a) y = Sub(t, b) }",
        "Add",
        {"a": 12582912.0, "b": 12582912.0},
        a=3.0,
        b=7.0,
    ),
    case(
        "merge-shifts",
        "(float[N] x) => (y) { t = Sub(x, a) y = Add(t, b) }",
        "Add",
        {"b": 1e-10},
        a=1.0,
        b=0.25,
    ),
    case(
        "merge-operand-scales",
        "(float[N, 2, 2] x) => (y) { p = Mul(x, a) q = Mul(x, b) y = MatMul(p, q) }",
        "Mul MatMul",
        {"b": (2,)},
        a=3.0,
        b=7.0,
    ),
    case(
        "drop-double-negation",
        "(float[N] x) => (y) { a = Neg(x) b = Neg(a) y = Sin(b) }",
        "Sin",
        {"Neg(x)": "Abs(x)"},
    ),
    case(
        "drop-repeated-rounding",
        "(float[N] x) => (y) { a = Floor(x) y = Round(a) }",
        "Floor",
        {"Floor": "Abs"},
    ),
    case(
        "absorb-negation",
        "(float[N] x, float[N] z) => (y) { n = Neg(z) y = Sub(x, n) }",
        "Add",
        {"Sub(x, n)": "Sub(n, x)"},
    ),
    case(
        "absorb-reciprocal",
        "(float[N] x, float[N] z) => (y) { r = Div(k, z) y = Mul(r, x) }",
        "Div",
        {"k": 2.0},
        k=1.0,
    ),
    case(
        "drop-repeated-mask",
        "(float[N] x, bool[N] k) => (y) { m = Cast <to = 1> (k) a = Mul(x, m) y = Mul(m, a) }",
        "Cast Mul",
        {"bool": "int32"},
    ),
    case(
        "invert-comparison",
        "(int64[N] x, int64[N] z) => (y) { t = Less(x, z) y = Not(t) }",
        "GreaterOrEqual",
        {"int64": "float"},
    ),
    case(
        "swap-negated-choice",
        "(float[N] x, bool[N] c) => (y) { n = Not(c) y = Where(n, x, k) }",
        "Where",
        {"Not(c)": "Less(x, k)"},
        k=1.0,
    ),
]

test_fires, test_holds_back = rule_tests(CASES)

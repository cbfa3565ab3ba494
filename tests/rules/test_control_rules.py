from rule_cases import case, rule_tests


def branches(taken, other):
    return f"then_branch = a () => (t) {{ {taken} }}, else_branch = b () => (e) {{ {other} }}"


def body(nodes):
    signature = "(int64 i, bool go, float[3] sum) => (bool on, float[3] next)"
    return f"body = b {signature} {{ on = Identity(go) {nodes} }}"


CASES = [
    case(
        "inline-decided-if",
        f"""(float[N, 1] x) => (y) {{
            s = Shape(x)
            d = Gather(s, i)
            c = Equal(d, one)
            y = If(c)
            <{branches("t = Neg(x)", "e = Abs(x)")}>
        }}""",
        "Neg",
        {"i": 0},
        i=1,
        one=1,
    ),
    case(
        "drop-impossible-branch",
        """(float[3, 2, 1] z, float[N] x) => (y) {
            s = Size(x)
            d = Less(zero, s)
            m = ReduceMax(x)
            k = Greater(m, low)
            c = And(d, k)
            u = If(c)
            <
                then_branch = a () => (t) { t = Squeeze(z, last) },
                else_branch = b () => (e) { e = Identity(z) }>
            y = Gemm(u, w)
        }""",
        "Squeeze Gemm",
        {
            "Gemm": "MatMul",
            "e = Identity(z)": "e = Reshape(z, row)",
            "=> (y)": "=> (float[3, 2] y)",
        },
        zero=0,
        low=-9.0,
        last=[2],
        w=(2, 2),
        row=[1, 3, 2],
    ),
    case(
        "drop-branch-outputs",
        """(float[N] x, bool c) => (y) {
            y, z = If(c)
            <
                then_branch = a () => (t, u) { t = Neg(x) u = Sin(x) },
                else_branch = b () => (e, f) { e = Abs(x) f = Cos(x) }>
        }""",
        "If Neg Abs",
        {"=> (y)": "=> (y, z)"},
    ),
    case(
        "hoist-from-branches",
        f"""(float[N] x, bool c) => (y) {{
            y = If(c)
            <{branches("s = Sin(x) t = Neg(s)", "r = Sin(x) e = Abs(r)")}>
        }}""",
        "Sin If Neg Abs",
        {"r = Sin": "r = Cos"},
    ),
    case(
        "merge-ifs",
        f"""(float[N] x, bool c) => (y) {{
            u = If(c)
            <{branches("t = Neg(x)", "e = Abs(x)")}>
            v = Identity(u)
            y = If(c)
            <{branches("t = Sin(v)", "e = Cos(v)")}>
        }}""",
        "If Neg Abs Sin Cos",
        {"Identity": "Exp"},
    ),
    case(
        "hoist-from-loop",
        f"""(float[3] x, int64 n) => (y) {{
            y = Loop(n, "", x)
            <{body("k = Sin(x) next = Add(sum, k)")}>
        }}""",
        "Sin Loop Add Identity",
        {"Sin(x)": "Gather(x, order)"},
        order=[2, 0, 1],
    ),
    case(
        "drop-loop-values",
        """(float[3] x, int64 n) => (y) {
            y, z = Loop(n, "", x, x)
            <
                body = b (int64 i, bool go, float[3] sum, float[3] spare)
                => (bool on, float[3] next, float[3] other) {
                on = Identity(go) next = Add(sum, x) other = Sin(spare) }>
        }""",
        "Loop Add Identity",
        {"Add(sum, x)": "Add(sum, spare)"},
    ),
]

test_fires, test_holds_back = rule_tests(CASES)

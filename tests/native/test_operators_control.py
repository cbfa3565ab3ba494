"""If, Loop and Scan in compiled libraries."""

import itertools

import pytest
from packed_cases import Cases

import onnxwright

COUNTERS = "int64 i, bool going"


def either(condition, first, second, outputs="y"):
    """Each branch is nodes that end in `o1` or `o2`, or has its own list of outputs."""
    first, second = (
        text if text.startswith("(") else f"({name}) {{ {text} }}"
        for text, name in ((first, "o1"), (second, "o2"))
    )
    return (
        f"{outputs} = If({condition}) <then_branch=t () => {first}, else_branch=e () => {second}>;"
    )


def loop(outputs, inputs, carried, results, nodes, going="again = Identity(going);"):
    body = f"body ({', '.join(filter(None, [COUNTERS, carried]))}) => (again, {results})"
    return f"{outputs} = Loop({inputs}) <body={body} {{ {going} {nodes} }}>;"


def test_branches(tmp_path):
    inner = either("q", "p1 = Exp(x)", "p2 = Concat<axis=1>(x, x)", "o1")
    inner = inner.replace("(o1) {", "(p1) {").replace("(o2) {", "(p2) {")
    many = " ".join(f"v{i + 1} = Softmax<axis={i % 2}>(v{i});" for i in range(150))
    cases = [
        either("p", "o1 = Neg(x)", "o2 = Identity(x)"),
        either("p", "o1 = Transpose(x)", "o2 = Slice(x, #[1], #[9])", "r") + "y = Add(r, r)",
        either("p", inner, "o2 = Constant<value=float[1, 2] {1, 2}>()"),
        "s = Sigmoid(x);" + either("q", "o1 = Mul(s, x)", "o2 = Abs(x)", "r") + "y = Add(r, s)",
        either("p", "o1 = Shape(x)", "o2 = Identity(#[-1, 1])", "s") + "y = Reshape(x, s)",
        either("q", f"v0 = Neg(x); {many} o1 = Add(v150, v0)", "o2 = Relu(x)"),
        either(
            "p",
            "(a1, b1) { a1 = Relu(x); b1 = Transpose(a1) }",
            "(a2, b2) { b2 = Neg(x); a2 = ReduceSum(b2) }",
            "y1, y2",
        ),
    ]
    branches = Cases(tmp_path, "float[N, M] x, bool p, bool[1] q", cases)
    for (n, m), p, q in itertools.product([(3, 4), (1, 1), (50, 70)], [0, 1], [0, 1]):
        branches.agree(N=n, M=m, p=p, q=[q])


def test_what_a_branch_demands_holds_only_there(tmp_path):
    cases = [either("p", "o1 = MatMul(x, w)", "o2 = Reshape(x, #[-1, 2])", "r") + "y = Relu(r)"]
    branches = Cases(tmp_path, "float[N, M] x, bool p", cases, w=(3, 5))
    branches.agree(N=3, M=3, p=True)
    branches.agree(N=1, M=4, p=False)
    branches.refuse("MatMul", N=1, M=4, p=True)
    branches.refuse("Reshape", N=3, M=3, p=False)


def test_a_branch_that_cannot_run_fails_only_if_taken(tmp_path):
    is_single = "n = Shape<end=1>(x); single = Equal(n, #[1]);"
    broken = "b = Reshape(w, #[4, 3]); o1 = Neg(b)"
    cases = [is_single + either("single", broken, "o2 = Neg(x)", "r") + "y = MatMul(r, w)"]
    branches = Cases(tmp_path, "float[N, 3] x", cases, w=(3, 5))
    branches.agree(N=2)
    branches.refuse("Reshape .* does not fit", N=1)


def test_a_later_node_may_rule_out_a_branch_or_a_body(tmp_path):
    cases = [
        either("p", "o1 = MatMul(x, v)", "o2 = Neg(x)"),
        loop("y", "n, , x", "float[?, ?] a", "o", "m = MatMul(x, v); o = Concat<axis=0>(a, m)"),
        "MatMul(x, w)",
    ]
    ruled_out = Cases(tmp_path, "float[N, M] x, bool p, int64 n", cases, v=(4, 4), w=(3, 5))
    ruled_out.agree(N=2, M=3, p=False, n=0)
    ruled_out.refuse("MatMul 'o1_0': .* 3 columns meet 4 rows", N=2, M=3, p=True, n=0)
    ruled_out.refuse("MatMul 'm_1'", N=2, M=3, p=False, n=1)


def test_branches_may_differ_in_rank_until_a_later_node_settles_it(tmp_path):
    squeezed = either("p", "o1 = Squeeze(x, #[1])", "o2 = Identity(x)", "r")
    again = either("q", "(k1) { k1 = Unsqueeze(a, #[0]) }", "(k2) { k2 = Neg(a) }", "b")
    cases = [
        f"e = Exp(w); {squeezed} a = Relu(r); y1 = Reshape(a, #[-1]); y2 = Add(y1, e)",
        f"{squeezed} a = Softmax(r); {again} y1 = Flatten<axis=1>(b); y2 = Shape(y1)",
        f"e = Exp(x); {squeezed} y1 = Abs(x); m = Mul(r, e); y2 = ReduceSum<keepdims=0>(m)",
    ]
    branches = Cases(tmp_path, "float[N, M] x, float[1] w, bool p, bool q", cases)
    for q in (False, True):
        branches.agree(N=3, M=1, p=True, q=q)
        branches.agree(N=3, M=2, p=False, q=q)
    branches.refuse("Squeeze", N=3, M=2, p=True, q=True)
    with pytest.raises(onnxwright.ModelError, match="rank"):
        Cases(tmp_path, "float[N, M] x, bool p", [f"{squeezed} y = Relu(r)"])


def test_carried_values(tmp_path):
    two, one = "float[?, ?] a, float[?, ?] b", "float[?, ?] a"
    nested = "o = Loop(i, , a) <body=inner (int64 j, bool g, float[?, ?] c) => (g2, c2) {"
    nested += "g2 = Identity(g); t = Tanh(c); c2 = Add(t, outer) }>"
    cases = [
        loop("y", "n, , x", one, "o", "o = Concat<axis=0>(a, x)"),
        loop("y", "n, , x", one, "o", "o = Slice(a, #[1], #[99])"),
        loop("y", "n, , x", one, "o", "o = Transpose(a)"),
        loop("y1, y2", "n, , x, z", two, "o, p", "o = Identity(b); p = Identity(a)"),
        loop("y1, y2", "n, , x, z", two, "o, p", "o = Identity(a); p = Transpose(a)"),
        loop("y1, y2", "n, , x, x", two, "o, p", "o = Add(a, b); p = Identity(a)"),
        loop("y1, y2", "n, , x, z", two, "o, p", "o = Concat<axis=1>(a, a); p = Neg(a)"),
        "outer = Exp(x);" + loop("y", "n, , x", one, "o", f"{nested}"),
        "outer = Softmax(x);"
        + loop("y", "n, , x", one, "o", "s = Add(a, outer); t = Softmax(s); o = Softmax(t)"),
        loop("y", "n, , x", one, "o", "m = Mod(i, #2); odd = Equal(m, #1);"
             + either("odd", "o1 = Concat<axis=1>(a, x)", "o2 = Sin(a)", "o")),
    ]  # fmt: skip
    loops = Cases(tmp_path, "float[N, M] x, float[2, 7] z, int64 n", cases)
    for (rows, columns), n in itertools.product([(3, 4), (1, 1), (0, 2)], [-1, 0, 1, 2, 5]):
        loops.agree(N=rows, M=columns, n=n)


def test_stacked_outputs_and_conditions(tmp_path):
    one = "float[?] a"
    below = "s = ReduceL1<keepdims=0>(o); again = Less(s, #50.0);"
    cases = [
        loop("y1, y2, y3", "n, start, x", one, "o, p, q", "o = Add(a, x); p = Neg(a); q = Neg(i)"),
        loop("y1, y2", ", start, x", one, "o, p", f"o = Add(a, a); p = Identity(x); {below}", ""),
        loop("y", "n, start", "", "p", "p = Slice(x, #[0], end)"),
    ]
    loops = Cases(tmp_path, "float[N] x, int64 n, bool start, int64[1] end", cases)
    for size, n in [(3, 1), (1, 4), (40, 300)]:
        loops.agree(N=size, n=n, start=True, end=[2])
    last, stacked, *_ = loops.run(x=[1, 2], n=3, start=False, end=[2])
    assert last.tolist() == [1, 2]
    assert stacked.shape == (0, 2)


def test_a_stacked_output_must_keep_its_shape(tmp_path):
    cases = [loop("y1, y2", "n, , x", "float[?] a", "o, p", "o = Concat<axis=0>(a, x); p = Neg(a)")]
    loops = Cases(tmp_path, "float[N] x, int64 n", cases)
    loops.agree(N=2, n=1)
    loops.refuse("changes from 2 to 4", N=2, n=2)


def test_scans(tmp_path):
    body = "body=b (float[?] s, float[?] u, float[?] v) => (s2, o, p) {"
    body += "m = Mul(u, v); s2 = Add(s, m); o = Identity(s); p = Concat<axis=0>(s2, first) }"
    cases = [
        f"y1, y2, y3 = Scan({inputs}) <num_scan_inputs=2, {settings}{body}>"
        for inputs, settings in [
            ("first, x, x", ""),
            ("first, x, z", "scan_input_axes=[0, -1], scan_input_directions=[1, 0], "),
            ("first, z, z", "scan_input_axes=[1, 1], scan_output_axes=[1, -1], "),
            ("first, x, x", "scan_output_directions=[1, 0], scan_input_directions=[0, 1], "),
        ]
    ]
    scans = Cases(tmp_path, "float[N] first, float[T, N] x, float[N, S] z", cases)
    for steps, size in [(4, 3), (1, 1), (70, 20)]:
        scans.agree(T=steps, S=steps, N=size)
    scans.refuse("Scan", T=3, S=4, N=2)
    last, stacked, *_ = scans.run(first=[1, 2], T=0, S=0, N=2)
    assert last.tolist() == [1, 2]
    assert stacked.shape == (0, 2)

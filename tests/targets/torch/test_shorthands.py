"""What torch says in one call is written so, and a near miss keeps its values."""

import math

import numpy as np
import pytest
from support.compiler import source_of
from support.nets import Generated, Net
from support.oracle import assert_matches_ort
from support.rewriting import feed_for
from support.short_graphs import build

ROLLED = """float[n,5,6] x
    a = Slice(x, [2], [99], [1]); b = Slice(x, [0], [2], [1]); r = Concat<axis=1>(a, b)
    c = Slice(r, [5], [99], [2]); d = Slice(r, [0], [5], [2]); y0 = Concat<axis=2>(c, d)"""
PARTS = "float[n,2,3] x\na, b = Split<axis=1, num_outputs=2>(x); c = Squeeze(a, [1]); d = Squeeze(b, [1]);"
PICKS = "float[n,3] x\na = Gather<axis=1>(x, -1); b = Gather<axis=1>(x, 0); c = Sub(a, b);"
TURNED = "p = Transpose<perm=[1,0]>(c); y0 = Neg(p);"
CAUSAL = """float[n] v, float[b,1,1,n] m
    r = Unsqueeze(v, [0, 1, 3]); k = Unsqueeze(v, [0, 1, 2]); d = Sub(r, k); a = Abs(d); y0 = Mul(a, m);"""
REPEATED = "float[n,2,3] x\nu = Unsqueeze(x, [{}]); e = Expand(u, [1, 2, 2, 3]); y0 = Reshape(e, [0, 4, 3])"
MASK = "float[n] x\nk = Less(x, 0.0); m = Where(k, 0.0, -9.0);"
NORM = "float[n,3] x, float[n,3] v\nl = ReduceL2(x, [1]); c = Clip(l, 0.5);"
PAIRS = (
    "float[n,3] x\nm = Neg(x); a = Unsqueeze(x, [{0}]); b = Unsqueeze(m, [{0}]); s = Concat<axis={0}>(a, b);"
)
BRANCHES = """float[n] x, bool c
    r = If(c) <then_branch = t () => (p) { p = Neg(x) }, else_branch = e () => (q) { q = Abs(x) }>;"""
SCALES = """float[1,2,4,4] x, float[1,2,2,2] v, float[1,2,1,1] w
    a = Resize<mode="linear">(x, , , [1, 2, 4, 4]); b = Resize<mode="linear">(v, , , [1, 2, 4, 4])
    c = Resize<mode="linear">(w, , , [1, 2, 4, 4]);"""
CASES = [
    (SCALES + "y0 = Concat<axis=1>(a, b, c)", "F.interpolate(x,", True),
    (SCALES + "y0 = Sum(a, b, c)", "F.interpolate(x,", False),
    (BRANCHES + "y0 = Identity(r)", "            return -x\n        return x.abs()", True),
    (BRANCHES + "y0 = Identity(r); y1 = Exp(r)", "return -x", False),
    (NORM + "y0 = Div(x, c)", "F.normalize(x, dim=1, eps=0.5)", True),
    (NORM + "y0 = Div(v, c)", "normalize", False),
    (NORM.replace("0.5", "0.5, 1.5") + "y0 = Div(x, c)", "normalize", False),
    (PAIRS.format(2) + "y0 = Reshape(s, [0, 6])", ".flatten(-2)", True),
    (PAIRS.format(1) + "y0 = Reshape(s, [0, 6])", ".flatten(-2)", False),
    (
        "float[n,3] x\nu = Unsqueeze(x, [1, 3]); e = Expand(u, [1, 1, 3, 2]); y0 = Reshape(e, [0, 1, 6])",
        "x[:, None].repeat_interleave(2, dim=2)",
        True,
    ),
    (PARTS + TURNED + "y1 = Transpose<perm=[1,0]>(d)", "x.permute(1, 2, 0).unbind()", True),
    (PARTS + TURNED + "y1 = Neg(d)", "x.unbind(1)", True),
    (CAUSAL, "(v.unsqueeze(1) - v).abs() * m", True),
    (CAUSAL + "y1 = Neg(a)", "v[None, None, None]", True),
    (REPEATED.format(2), "x.repeat_interleave(2, dim=1)", True),
    (REPEATED.format(1), "repeat_interleave", False),
    (MASK + "s = Add(x, m); y0 = Softmax(s)", ".to(x.dtype) * -9.0", True),
    (MASK + "y0 = Div(x, m)", "masked_fill", True),
    (PARTS + "y0 = Sub(c, d)", "x.unbind(1)", True),
    (PARTS + "y0 = Sub(c, d); y1 = Neg(b)", "unbind", False),
    (PICKS + "d = Gather<axis=1>(x, 1); y0 = Div(c, d)", "x.unbind(1)", True),
    (PICKS + "y0 = Neg(c)", "unbind", False),
    (ROLLED, "x.roll((-2, 1), dims=(1, 2))", True),
    (ROLLED + "; y1 = Neg(r)", "dims=(1, 2)", False),
    ("float[n,3] x, float[3] v\nu = Unsqueeze(v, [0]); y0 = Add(x, u)", "x + v", True),
    ("float[3] x, float[3] v\nu = Unsqueeze(v, [0]); y0 = Add(x, u)", "x + v\n", False),
    (
        "float[n] x\nu = Unsqueeze(x, [0]); a = Add(u, 8.0); r = Relu(a); y0 = Squeeze(r, [0])",
        "squeeze",
        False,
    ),
    ("float[n] x\nd = Div(x, 6.0); a = Add(d, 0.5); y0 = Clip(a, 0.0, 1.0)", "F.hardsigmoid(x)", True),
    (
        "float[n,2,3] x, float[n,4,3] v\nt = Transpose<perm=[0,2,1]>(v); p = MatMul(x, t);"
        "y0 = Transpose<perm=[0,2,1]>(p)",
        "v @ x.transpose(1, 2)\n",
        True,
    ),
    (
        "float[n,2,3] x\nt = Transpose<perm=[0,2,1]>(x); s = CumSum(t, 1); y0 = Transpose<perm=[0,2,1]>(s)",
        "transpose",
        False,
    ),
    (f"float[n] x\ny0 = Div(x, {math.sqrt(96)})", "x / math.sqrt(96)", True),
    (f"float[n] x\ny0 = Mul(x, {8**-0.5})", "x * 8**-0.5", True),
    (f"float[n] x\ny0 = Div(x, {2 * math.pi})", "x / (2 * math.pi)", True),
    (f"float[n] x\ny0 = Mul(x, {np.nextafter(np.float32(math.pi), np.float32(4))})", "math.", False),
]


@pytest.mark.parametrize(("text", "code", "is_there"), CASES)
def test_shorthand(text, code, is_there):
    model = build(text)
    assert (code in source_of(model)) == is_there
    assert_matches_ort(model, feed_for(model))


@pytest.mark.parametrize("inside", [1, 2])
def test_a_repetition_may_begin_in_another_module(tmp_path, inside):
    net = Net()
    x = net.op("/expand", "Relu", net.linear("/expand/fc", "expand.fc", net.input("x", "batch", 4)))
    steps = {"Unsqueeze": [2], "Expand": [1, 1, 3], "Reshape": [0, 12]}
    for position, (op, given) in enumerate(steps.items()):
        x = net.op("/expand" * (position < inside), op, x, net.constant(given, np.int64))
    assert Generated(net.model(x), tmp_path).keys == {"expand.fc.weight", "expand.fc.bias"}

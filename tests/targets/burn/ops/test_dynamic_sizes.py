"""Burn's operators at several sizes against ONNX Runtime, in forms that the node tests leave out."""

import pytest
from support.burn import Verdict, against_ort, judge
from support.short_graphs import build, feed

import unonnx

SIZES = [{"A": 2, "B": 3, "C": 4}, {"A": 1, "B": 7, "C": 2}, {"A": 5, "B": 2, "C": 9}]
FAR = 2**63 - 1
GRAPHS = {
    "broadcasts": """float[A,B,C] x, float[C] v, float[B,1] w, float s, bool[B,C] m, bool f
        y0 = Add(v, x); y1 = Sub(2.5, x); y2 = Div(3.0, w); y3 = Mul(s, w); y4 = Less(0.25, x)
        y5 = Max(v, w, 0.5); y6 = Min(x, s); y7 = Mean(v, w, x); y8 = Where(m, s, x)
        y9 = Where(m, 1.0, -2.0); y10 = Where(f, v, 7.0); y11 = Xor(m, f); y12 = Equal(m, y4)
        y13 = Pow(2.0, v); y14 = PRelu(x, w); y15 = Mod<fmod=1>(x, w); y16 = Clip(x, 0.5, -0.5)
        y17 = Clip(x, , s); y18 = Add(s, s); r = Sqrt(v); y19 = Max(w, r); y20 = Min(r, w)
        y21 = Cast<to=9>(r); big = Mul(x, 1e9); y22 = Mod<fmod=1>(big, 7.0)
        y23 = IsInf<detect_positive=0>(x); y24 = Div(1.0, x)""",
    "integers": f"""int64[A,B] x, int64[B] v, int32[A,1] n, uint8[A,B] u
        y0 = Div(x, -4); y1 = Mod(x, -4); y2 = Mod<fmod=1>(x, 4); y3 = Sub({2**40}, x); y4 = Abs(v)
        y5 = Add(x, {2**60}); y6 = Clip(y5, {2**60 - 1}, {2**60 + 2}); y7 = Pow(x, 3); y8 = Max(x, v)
        y9 = ReduceMean<keepdims=0>(x); y10 = Cast<to=10>(n); y11 = Cast<to=2>(x); y12 = BitwiseXor(5, x)
        y13 = BitShift<direction="LEFT">(u, y11); y14 = MatMul(x, v); y15 = Neg(n); y16 = Sign(x)
        y17 = ReduceMax(x, [0]); y18 = CumSum<exclusive=1, reverse=1>(x, -1); y19 = Where(b, x, {2**50})
        b = Greater(x, v); y20 = Pad(y5, [1, 0, 0, 2], {2**60 + 1}); y21 = ReduceL1(x, [1])""",
    "other_types": """double[A,B] d, float16[A,B] h, uint64[A,B] u, bool[A,B] m, bool[B] n, int32[A,B] k
        y0 = Add(d, d); y1 = Equal(m, n); small = Abs(k); y2 = Cast<to=13>(small); y3 = Less(u, y2)
        y4 = Div(y2, u1); u1 = Max(u, y2, big); big = Cast<to=13>(7); y5 = Tanh(h); y6 = Cast<to=11>(h)
        y7 = Pow(d, k); y8 = Relu(k); y9 = Cast<to=1>(u); y10 = ReduceMean(k, [1])
        y11 = Compress<axis=1>(m, n); y12 = And(y11, y11); y13 = GatherElements(m, zeros)
        zeros = Sub(k, k); y14 = Or(y13, n); y15 = Concat<axis=0>(y13, m); y16 = Expand(n, [2, 1])
        y17 = ReduceMax(y16); y18 = Clip(u, big); y19 = Where(n, h, y5)""",
    "scalars": """float s, int64 i, bool f, float[A] v
        y0 = Relu(s); y1 = Neg(i); y2 = Not(f); y3 = Where(f, s, 2.0); y4 = ReduceSum(s)
        y5 = Cast<to=1>(f); y6 = Reshape(s, [-1]); y7 = Expand(i, [1]); y8 = Clip(s, 0.0, 0.5)
        y9 = Transpose(s); y10 = Flatten<axis=0>(s); y11 = Max(s, 0.25); y12 = Pow(s, 2.0)
        y13 = Sum(s, v, s); y14 = Equal(i, 3); y15 = Mod(7, 4); y16 = ReduceMax<keepdims=0>(v)
        y17 = Concat<axis=0>(y6, v); y18 = Squeeze(y6, [0]); y19 = Sub(1.0, s); y20 = Pad(v, [1, 1], s)
        y21 = OneHot(y7, 10, [0, 1]); y22 = Range(s, 4.0, 0.5)""",
    "run_time_operands": """float[A,B,C] x, int64[1] i, int64 k
        axis = Mod(i, 3); y0 = ReduceMean<keepdims=0>(x, axis); y1 = ReduceMin(x, axis)
        y2 = Unsqueeze(x, axis); y3 = Squeeze(y1, axis); step = Sub(axis, 3)
        y4 = Slice(x, i, [-99], axis, step); y5 = Slice(x, [0], i); y6 = Trilu<upper=0>(x, k)
        last = Shape<start=2>(x); rest = Sub(last, axis); sizes = Concat<axis=0>(axis, rest)
        y7, y8 = Split<axis=-1>(x, sizes); y9, y10 = TopK(x, axis); pads = Concat<axis=0>(axis, [1])
        y11 = Pad<mode="edge">(x, pads, , axis); y12 = Range(k, 5, 2); times = Concat<axis=0>(pads, axis)
        y13 = Tile(x, times); one = Squeeze(axis); y14 = CumSum(x, one); whole = Cast<to=7>(x)
        y15 = ReduceL2(whole, axis); y16 = ConstantOfShape(times)""",
    "sizes_as_numbers": """float[A,B,C] x
        shape = Shape(x); a = Gather(shape, 0); b = Gather(shape, 1); y0 = Range(a, 12, b)
        y1 = Range(9, a, -2); real = Cast<to=1>(b); y2 = Div(x, real); y3 = Range(0.5, real, 0.75)
        y4 = ConstantOfShape(shape); y5 = Sub(a, y0); y6 = Clip(y0, b, 9); y7 = Trilu(x, a)
        last = Sub(b, 1); y8 = Gather<axis=1>(x, last); y9 = Tile(x, shape); y10 = Size(x)
        y11 = Expand(real, shape); ends = Shape<end=1>(x); y12 = Slice(x, [0], ends, [2])
        pads = Concat<axis=0>(shape, [0, 1, 0]); y13 = Pad(x, pads)
        y14 = OneHot<axis=0>(y0, b, [0.5, 2.0]); flat = Flatten(x); y15 = EyeLike<k=1>(flat)""",
    "layout": """float[A,B,C] x, float[A,1,C] w, float s, bool[A,B] m
        y0 = Flatten<axis=0>(x); y1 = Flatten<axis=2>(x); y2 = Reshape(x, [0, -1]); y3 = Squeeze(w, [-2])
        y4 = Unsqueeze(x, [-1, 0, -3]); y5 = Unsqueeze(s, [0, 1]); y6 = Squeeze(y5); y7 = Transpose(x)
        y8 = Expand(w, [2, 1, 3, 1]); y9 = Concat<axis=-2>(x, w, x); y10 = Tile(m, [2, 1])
        y11 = Transpose(m); y12 = Reshape(s, [1, 1]); y13 = Flatten<axis=2>(y8); y14 = Reshape(x, [-1])
        y15 = Trilu<upper=0>(m); y16, y17 = Split<axis=2, num_outputs=2>(x); y18 = Trilu(x, -1)""",
    "rolls": """float[A,5,6] x
        a, b = Split<axis=1>(x, [2, 3]); r = Concat<axis=1>(b, a); c, d = Split<axis=2>(r, [5, 1])
        y0 = Concat<axis=2>(d, c); e, f = Split<axis=2>(x, [2, 4]); y1 = Concat<axis=2>(f, e)""",
    "slices": f"""float[A,B,C] x, bool[A,B] m
        y0 = Slice(x, [1, -3], [{FAR}, -1], [1, 2]); y1 = Slice(x, [-1], [{-FAR}], [1], [-1])
        y2 = Slice(x, [5], [0], [2], [-2]); y3 = Slice(x, [0, 1], [9, 9], [2, 0], [2, 1])
        y4 = Slice(x, [3], [1]); y5 = Slice(x, [-99], [{-FAR}], [1], [-1])
        y6 = Pad<mode="reflect">(x, [0, 1, 0, 0, 0, 1]); y7 = Pad<mode="wrap">(x, [1, 0, 2, 0, 1, 0])
        y8 = Pad<mode="edge">(x, [0, -1, 2, 1, 2, 0]); y9 = Pad(x, [-1, 2], 1.5, [-1])
        y10 = Pad(m, [1, 0, 0, 1]); y11 = Pad(x, [1, 2], 0.1, [1])
        y12 = Pad<mode="edge">(x, [0, 1, 2, 1, 2, 0])
        y13 = Slice(x, [-1, 0], [{-FAR}, 1], [2, 0], [-1, 1])""",
    "indices": """float[A,B,C] x, bool[A,B,C] m, int64[B] v, int32[A,2] n, float[A,B,1] u
        i = Mod<fmod=1>(v, 2); y0 = Gather<axis=2>(x, i); k = Sign(n); y1 = Gather<axis=1>(m, k)
        y2 = Gather<axis=-1>(x, -1); y3 = Gather(v, -2); top = ArgMax<keepdims=0>(v)
        y4 = Gather<axis=1>(x, top); y5 = ArgMin<axis=2, select_last_index=1>(signs); signs = Sign(x)
        y6 = GatherElements<axis=2>(x, y5); y7 = ScatterElements<axis=2, reduction="max">(x, y5, u)
        picks = Unsqueeze(i, [0, 1]); y8 = GatherElements<axis=2>(x, picks)
        y9 = ScatterElements<axis=2, reduction="add">(x, picks, y8); wide = Cast<to=7>(k)
        y10 = GatherND<batch_dims=1>(m, wide); y11 = GatherND(x, [0, -1, -1]); rows = Unsqueeze(i, [1])
        turned = Transpose<perm=[1, 0, 2]>(x); parts = GatherND(turned, rows)
        y12 = ScatterND<reduction="mul">(turned, rows, parts); flags = Cast<to=9>(y5)
        y13 = ScatterElements<axis=2>(m, y5, flags); y14, y15 = TopK<axis=1>(signs, [2]); y16 = NonZero(m)
        y17, y18, y19, y20 = Unique<sorted=0>(v); y21 = Hardmax<axis=1>(signs); y22 = Gather(x, top0)
        top0 = Mul(top, 0); y23 = ScatterND(x, [0, -1, -1], 4.0)""",
    "reductions": """float[A,B,C] x, bool[A,B] m, float[C] v, float[C,C] q
        y0 = ReduceSum<keepdims=0>(x, [0, -1]); y1 = ReduceMax<keepdims=0>(x); y2 = ReduceL2(x, [1])
        large = Mul(x, 300.0); y3 = ReduceLogSumExp(large, [2]); y4 = ReduceMin<keepdims=0>(m, [1])
        y5 = ReduceProd(x); y6 = ReduceMean<keepdims=0>(v, [0]); y7 = LogSoftmax<axis=1>(large)
        y8 = Softmax<axis=0>(x); y9 = LpNormalization<p=1>(x); y10 = MatMul(x, v); y11 = MatMul(v, q)
        y12 = MatMul(x, q); y13 = Einsum<equation="abc,cd,d->ba">(x, q, v); y14 = Det(q)
        y15 = Softplus(large); y16 = Gemm<alpha=0.5, beta=2.0, transA=1>(q, q, v)
        y17 = Einsum<equation="cc">(q); y18 = MatMul(v, v)""",
    "nothing_selected": """float[A,B,C] x, float[C,2] w
        sums = ReduceSumSquare<keepdims=0>(x, [1, 2]); none = Less(sums, -1.0)
        e = Compress<axis=0>(x, none); y0 = Unsqueeze(e, [0]); y1 = MatMul(e, w); y2 = Add(y0, e)
        y3 = ReduceMax(e, [0]); y4 = Softmax(e); y5 = Concat<axis=0>(e, x); y6 = NonZero(none)
        y7 = Gather(x, y6); y8 = Transpose(e); y9 = Trilu(e); shape = Shape(y8)
        y10 = Reshape<allowzero=1>(e, shape); y11 = Expand(1.0, shape); y12 = Tile(e, [2, 1, 2])
        rows = Transpose(y6); y13 = ScatterND(x, rows, e); y14 = GatherND(x, rows)
        y15 = ReduceSum(e, [0]); y16 = Flatten<axis=2>(e); y17 = ArgMax<axis=1>(e)
        y18 = Pad(e, [1, 0, 0, 0, 1, 0]); y19 = CumSum(e, 0)""",
    "resizing": """float[A,2,B,C] x, float[A,3,B,2] g, uint8[B,C] u
        twice = Identity([1.0, 1.0, 2.0, 4.0])
        y0 = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , twice)
        y1 = Resize<mode="linear">(x, , [1.0, 1.0, 2.0, 3.0])
        y2 = Resize<mode="linear">(x, , [1.0, 1.0, 0.7, 1.3]); front = Shape<end=2>(x)
        sizes = Concat<axis=0>(front, [5, 1]); y3 = Resize<mode="linear">(x, , , sizes)
        y4 = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , sizes)
        y5 = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, , , sizes)
        y6 = Resize<mode="cubic", axes=[2, 3], exclude_outside=1>(x, , , [6, 5])
        y7 = Resize(u, , [1.5, 3.0]); y8 = Resize<mode="linear", antialias=1>(x, , [1.0, 1.0, 0.5, 0.5])
        y9 = GridSample(x, g); y10 = GridSample<mode="cubic", padding_mode="reflection">(x, g)
        y11 = GridSample<padding_mode="reflection", align_corners=1>(x, g)
        y12 = GridSample<mode="nearest", padding_mode="border">(x, g)""",
    "quantization": """float[A,2,C] x, uint8[A,C] u, int8[C,2] w
        y0, y1, y2 = DynamicQuantizeLinear(x); y3 = DequantizeLinear(y0, y1, y2)
        y4 = MatMulInteger(u, w, y2); y5 = QuantizeLinear(x, [0.02, 0.5])
        y6 = DequantizeLinear(w, [0.25, 3.0])""",
    "signals": """float[A,B,C,2] x, float[A,12,1] wave, float[4] window
        y0 = DFT(x); y1 = DFT<inverse=1>(x, 5, 1); y2 = STFT(wave, 3, window)
        y3 = DFT<onesided=1>(wave, 9)""",
}


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    models = {name: build(text) for name, text in GRAPHS.items()}
    trials = [against_ort(name, m, *(feed(m, sizes) for sizes in SIZES)) for name, m in models.items()]
    return judge(trials, tmp_path_factory.mktemp("burn"))


@pytest.mark.rust
@pytest.mark.parametrize("name", GRAPHS)
def test_matches_onnx_runtime(verdicts, name):
    assert verdicts[name] == Verdict("passed")


@pytest.mark.parametrize(
    ("body", "call"),
    [
        ("y0 = Sub(1.0, x)", "1.0f64 - x"),
        ("y0 = Clip(x, 0.0, 6.0)", "x.clamp(0.0, 6.0)"),
        ("y0 = Slice(x, [1], [-1], [2])", "x.slice_dim(2, 1..-1)"),
        ("y0 = Gather<axis=1>(x, 0)", "x.select_dim::<2>(1, 0)"),
        ("y0 = Unsqueeze(x, [1])", "x.unsqueeze_dim::<4>(1)"),
        ("y0 = ReduceMean(x, [-1])", "x.mean_dim(-1)"),
        ("y0 = ArgMax(x)", "x.argmax(0).cast(DType::I64)"),
        ("y0 = Trilu<upper=0>(x)", "x.tril(0)"),
        ("y0 = Pad(x, [0, 0, 1, 0, 0, 2])", "x.pad([(1, 2)], PadMode::Constant(0.0))"),
    ],
)
def test_a_common_form_is_one_call(body, call, tmp_path):
    unonnx.convert(build(f"float[A,B,C] x\n{body}"), tmp_path, target="burn", module_only=True)
    source = (tmp_path / "model.rs").read_text()
    assert call in source
    assert "mod ops" not in source


@pytest.mark.parametrize(("shape", "call"), [("A,B", "mask_fill"), ("B", "mask_where")])
def test_a_tensor_that_the_mask_enlarges_is_not_filled(shape, call, tmp_path):
    """The gradient of Burn's `mask_fill` is not summed over the axes that were broadcast."""
    model = build(f"float[{shape}] x, bool[A,B] m\ny0 = Where(m, 2.0, x)")
    unonnx.convert(model, tmp_path, target="burn", module_only=True)
    assert call in (tmp_path / "model.rs").read_text()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("float[A,B] x, int64[C] shape\ny0 = Reshape(x, shape)", "rank"),
        ("float[A] x\ny0 = Cast<to=17>(x)", "float8e4m3fn"),
        ('uint8[B,C] x\ny0 = Resize<mode="linear">(x, , [1.5, 2.0])', "interpolation of uint8"),
    ],
)
def test_what_burn_cannot_express_is_refused_by_node(text, reason, tmp_path):
    with pytest.raises(unonnx.UnsupportedError, match=f"node 'y0'.*{reason}"):
        unonnx.convert(build(text), tmp_path / "out", target="burn")
    assert not (tmp_path / "out").exists()

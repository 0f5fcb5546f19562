"""Which inputs get a batch, how the code reads, and what keeps a batch at 1."""

import numpy as np
import pytest
from support.batches import assert_each_as_alone, joined, samples
from support.compiler import prepared, source_of
from support.models import floats
from support.oracle import assert_matches_ort
from support.rewriting import graph, ops_of
from support.short_graphs import build, feed

import unonnx
from unonnx import backend
from unonnx.conversion import compile_model
from unonnx.errors import UnsupportedError
from unonnx.ir.ops.signatures import declared, schema
from unonnx.options import Options
from unonnx.passes.batch.lanes import RULES
from unonnx.passes.batch.special import SPECIAL
from unonnx.passes.batch.walk import Walk
from unonnx.targets.torch.target import TARGET


def ints(*numbers):
    return np.array(numbers, np.int64)


def assert_frees(model, inputs, outputs, **sizes):
    batch = prepared(model, "batch").batch
    assert batch is not None
    assert (batch.inputs, list(batch.outputs)) == (inputs, outputs)
    assert_each_as_alone(backend.prepare(model).run, model, batch, samples(model, batch, **sizes), atol=1e-4)


def test_every_rule_is_for_an_operator_that_exists():
    assert [op for op in (*RULES, *SPECIAL) if schema(op) is None and op not in declared()] == []


ATTENTION = graph(
    "float[1, 4, 8] x",
    """t = Concat<axis = 1>(token, x); p = MatMul(t, w); r = Reshape(p, split)
    s = Transpose<perm = [2, 0, 3, 1, 4]>(r); q = Gather(s, i0); k = Gather(s, i1); v = Gather(s, i2)
    kt = Transpose<perm = [0, 1, 3, 2]>(k); a = MatMul(q, kt); b = Softmax(a); c = MatMul(b, v)
    d = Transpose<perm = [0, 2, 1, 3]>(c); y = Reshape(d, merged)""",
    token=floats(1, 1, 8), w=floats(8, 24), split=ints(1, 5, 3, 2, 4), merged=ints(1, 5, 8),
    i0=np.int64(0), i1=np.int64(1), i2=np.int64(2),
)  # fmt: skip


def test_a_transformer_reads_as_its_author_wrote_it():
    assert_frees(ATTENTION, {"x": 0}, [0])
    source = source_of(ATTENTION)
    assert "reshape(batch, 5, 3, 2, 4)" in source
    assert "token.expand(batch, -1, -1)" in source
    assert "scaled_dot_product_attention" in source


def test_burn_reads_the_batch_too():
    assert (
        "reshape([batch, 5, 3, 2, 4])" in compile_model(ATTENTION, Options("burn"))[1].files["src/model.rs"]
    )


def test_windows_stay_merged_with_the_batch():
    model = graph(
        "float[1, 4, 4, 2] x",
        """a = Reshape(x, cut); b = Transpose<perm = [0, 1, 3, 2, 4, 5]>(a); c = Reshape(b, windows)
        d = Add(c, mask); e = Softmax<axis = 1>(d); y = Reshape(e, whole)""",
        cut=ints(1, 2, 2, 2, 2, 2), windows=ints(4, 4, 2), mask=floats(4, 4, 1), whole=ints(1, 16, 2),
    )  # fmt: skip
    assert_frees(model, {"x": 0}, [0])
    assert ops_of(model).split().count("Transpose") == 1


def recurrent(inputs, state):
    body = f"y, last = GRU<hidden_size = 3, linear_before_reset = 1>(x, w, r, , , {state})"
    weights = {"w": floats(1, 9, 2), "r": floats(1, 9, 3), "val_3": np.zeros((1, 1, 3), np.float32)}
    return graph(inputs, body, "float[?] y, float[?] last", **weights)


@pytest.mark.parametrize("steps", [1, 5])
def test_a_time_major_model_has_its_batch_second(steps):
    assert_frees(recurrent(f"float[{steps}, 1, 2] x, float[1, 1, 3] h", "h"), {"x": 1, "h": 1}, [2, 1])


def test_a_state_of_zeros_disappears():
    model = recurrent("float[5, 1, 2] x", "val_3")
    assert_frees(model, {"x": 1}, [2, 1])
    assert "Expand" not in ops_of(model)


@pytest.mark.parametrize(
    ("text", "inputs", "outputs"),
    [
        # A cache, with the keys and values on one axis before the batch.
        (
            """float[1, n, 4] x, float[2, 1, past, 4] cache
            k = Gather(cache, 0); c = Concat<axis = 1>(k, x)
            u = Unsqueeze(c, [0]); y0 = Concat<axis = 0>(u, u)""",
            {"x": 0, "cache": 1}, [1],
        ),
        # A scalar and a table are shared.
        (
            "float[1, 4] x, float scale, float[4, 3] table\na = MatMul(x, table); y0 = Mul(a, scale)",
            {"x": 0}, [0],
        ),
        ("float[1, 4] x, float[1] step\ny0 = Mul(x, step)", {"x": 0, "step": 0}, [0]),
        # Sizes are those of one sample.
        (
            """float[1, n] x
            s = Size(x); f = Cast<to = 1>(s); y0 = Div(x, f); y1 = Shape(x); y2 = ConstantOfShape(y1)""",
            {"x": 0}, [0, None, 0],
        ),
        ("float[1, 3, n] x\nm = ReduceMax<keepdims = 0>(x); y0 = Div(x, m)", {"x": 0}, [0]),
        (
            """float[1, 4] x, float[1, 4] z
            m = ReduceMin<keepdims = 0>(z); y0 = Clip(x, m); y1 = CastLike(x, z)""",
            {"x": 0, "z": 0}, [0, 0],
        ),
        ("float[1, 5] x\na = Gather(x, 0); b = Softmax(a); y0 = Unsqueeze(b, [0])", {"x": 0}, [0]),
        ("float[1, 2, 3] x\ny0 = Squeeze(x, [0])", {"x": 0}, [0]),
        (
            """float[1, 4] x, bool flag
            y0 = If<then_branch = t () => (a) { a = Relu(x) },
            else_branch = e () => (b) { b = Constant<value = float[1, 4] {1, 2, 3, 4}>() }>(flag)""",
            {"x": 0}, [0],
        ),
        # The state starts out shared, and the results are stacked with the batch squeezed.
        (
            """float[1, 2] x
            v = Squeeze(x, [0])
            a, y1, b = Loop<body = g (int64 i, bool c, s) => (go, s2, o, o2) {
                go = Identity(c) s2 = Add(s, v) o = Mul(x, s2) o2 = Neg(s2) }>(3, , [1., 2.])
            y0 = Unsqueeze(a, [0]); y2 = Unsqueeze(b, [0])""",
            {"x": 0}, [0, 1, 0],
        ),
        (
            """float[1, 3, 2] x
            a, y1 = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
            body = g (s, e) => (s2, o) {
                s2 = Add(s, e) o = Tanh(s2) }>(z, x)
            z = ConstantOfShape([1, 2]); y0 = Neg(a)""",
            {"x": 0}, [0, 0],
        ),
        (
            """float[1, 3, 2] x
            v = Squeeze(x, [0])
            a, b = Scan<num_scan_inputs = 1, scan_output_axes = [1],
            body = g (s, e) => (s2, o) {
                s2 = Add(s, e) o = Tanh(s2) }>([0., 1.], v)
            y0 = Unsqueeze(a, [0]); y1 = Unsqueeze(b, [0])""",
            {"x": 0}, [0, 0],
        ),
    ],
)  # fmt: skip
def test_each_sample_gives_what_it_gives_alone(text, inputs, outputs):
    assert_frees(build(text), inputs, outputs, n=3, past=2)


def test_a_vector_of_one_that_decides_the_course_is_shared():
    model = build("float[1, 4] x, int64[1] k\ny0, y1 = TopK(x, k)")
    batch = prepared(model, "batch").batch
    assert batch.inputs == {"x": 0}
    feeds = [{"x": floats(1, 4, seed=seed), "k": ints(2)} for seed in range(3)]
    assert_each_as_alone(backend.prepare(model).run, model, batch, feeds)


def test_each_sample_draws_its_own_noise():
    model = build("float[1, 50] x\nr = RandomNormal<shape = [1, 50]>(); y0 = Add(x, r)")
    (y,) = backend.prepare(model).run(np.zeros((2, 50), np.float32))
    assert not np.allclose(y[0], y[1])


def test_the_report_tells_of_an_output_with_no_axis_for_the_batch(tmp_path):
    report = unonnx.convert(build("float[1, 2, 3] x\ny0 = Squeeze(x, [0])"), tmp_path / "m")
    assert set(report.files) - set(report.lines) == {"model.safetensors"}
    (note,) = report.notes
    assert "'y0' has no axis for a batch" in note


@pytest.mark.parametrize(
    ("text", "node"),
    [
        ("float[1, 4] x\na = Relu(x); y0 = NonZero(a)", "NonZero node 'y0'"),
        ("float[1, 4] x\ny0 = Softmax<axis = 0>(x)", "Softmax node 'y0' works along that axis"),
        ("float[1, 4] x\ny0 = ReduceMean(x, [0])", "ReduceMean node 'y0' works along that axis"),
        ("float[1, 4] x\ny0 = ReduceSum<keepdims = 0>(x)", "ReduceSum node 'y0' gives the output 'y0'"),
        ("float[1, 4] x\ny0, s, z = DynamicQuantizeLinear(x)", "DynamicQuantizeLinear node 'y0'"),
        ("float[1, 1, 4] x\na, y0 = MaxPool<kernel_shape = [2]>(x)", "MaxPool node 'a'"),
        ("float[1, 2, 4] x, float[1, 2, 2] w\ny0 = Conv(x, w)", "Conv node 'y0' would need its own W"),
        ("float[1, 4] x, float[3, 4] table\ny0 = Add(x, table)", "Add node 'y0' gives the output"),
        (
            """float[1, 4] x
            m = ReduceMax<keepdims = 0>(x); c = Greater(m, 0.)
            y0 = If<then_branch = t () => (a) { a = Relu(x) },
            else_branch = e () => (b) { b = Neg(x) }>(c)""",
            "If node 'y0' would take a course of its own",
        ),
    ],
)  # fmt: skip
def test_what_is_in_the_way_is_named_and_the_batch_is_asserted(text, node):
    model = build(text)
    compiled, one = prepared(model), feed(model, {})
    assert compiled.batch is None
    assert any(note.startswith(f"The batch stays 1, since {node}") for note in compiled.notes)
    assert_matches_ort(model, one)
    with pytest.raises(AssertionError, match="x"):
        backend.prepare(model).run(one | {"x": np.concatenate([one["x"]] * 3)})


def test_inputs_must_agree_on_the_batch():
    model = build("float[1, 4] x, float[1, 4] z\ny0 = Add(x, z)")
    three = joined(samples(model, batch := prepared(model).batch), batch)
    with pytest.raises(AssertionError, match="z"):
        backend.prepare(model).run(three | {"z": three["z"][:1]})


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        ("float[batch, 4] x, float[1, 4] z", {}),
        ("float[3, 4] x, float[1] z", {}),
        ("float[n, 4] x, float[n, 4] z", {"dims": {"n": 1}}),
        ("float[1, 4] x, float[1, 4] z", {"shapes": {"x": [1, 4]}}),
    ],
)
def test_a_one_that_is_no_batch_or_that_the_user_fixed_stays(inputs, options):
    compiled = prepared(build(f"{inputs}\ny0 = Add(x, z)"), **options)
    assert (compiled.batch, compiled.notes) == (None, [])


def test_a_target_that_cannot_write_the_batch_keeps_it_at_one(monkeypatch):
    def refusals(self, model):
        return [f"{node}: too wide" for node in model.graph.nodes if node.op == "Expand"]

    monkeypatch.setattr(TARGET, "refusals", refusals)
    compiled = prepared(ATTENTION, "write")
    assert compiled.batch is None
    assert any("The batch stays 1" in note and "too wide" in note for note in compiled.notes)
    with pytest.raises(UnsupportedError, match="too wide"):
        prepared(ATTENTION, "write", shapes={"x": ["batch", 4, 8]})


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose(b); y = MatMul(a, t)",
        "y = Gemm<transB = 1>(a, b)",
        'y = Einsum<equation = "id,jd->ij">(a, b)',
        "u = Unsqueeze(a, one); y = Sub(u, b)",
        "u = Unsqueeze(a, one); v = Unsqueeze(b, zero); y = Mul(u, v)",
    ],
)
def test_scores_of_all_pairs_do_not_become_their_diagonal(body):
    model = graph("float[1, 4] a, float[1, 4] b", body, zero=ints(0), one=ints(1))
    assert "pair each sample with every other" in "".join(prepared(model, "batch").notes)
    with pytest.raises(AssertionError, match="a must have shape"):
        backend.prepare(model).run({"a": floats(3, 4), "b": floats(3, 4)})


def test_a_product_within_each_sample_is_no_pairing():
    body = "u = Unsqueeze(a, one); v = Unsqueeze(b, two); y = MatMul(u, v)"
    model = graph("float[1, 4] a, float[1, 4] b", body, one=ints(1), two=ints(2))
    assert_frees(model, {"a": 0, "b": 0}, [0])


def test_an_operator_without_a_rule_is_named_before_any_node_is_written(monkeypatch):
    monkeypatch.setattr(Walk, "graph", pytest.fail)
    model = graph("float[1, 4] x", "r = Relu(x); y = NonZero(r)")
    assert prepared(model, "batch").notes == [
        "The batch stays 1, since NonZero node 'y' has no rule for a batch."
    ]

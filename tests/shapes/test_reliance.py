"""At any input, generated code is right or names the input. It refuses no size that it did not rely on."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from support.burn import Trial, Verdict, judge
from support.compiler import source_of
from support.models import floats, parse
from support.oracle import assert_same, run_ort
from support.short_graphs import build

import unonnx
from unonnx import UnsupportedError, backend


def undeclared(model):
    """The same graph, which ONNX Runtime runs at any sizes."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for value in copy.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return copy


def feed_of(**shapes):
    return {name: floats(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


def assert_runs(model, **shapes):
    feed = feed_of(**shapes)
    assert_same(list(backend.prepare(model).run(feed)), run_ort(undeclared(model), feed))


def assert_refuses(model, message, **shapes):
    with pytest.raises(AssertionError, match=re.escape(message)):
        backend.prepare(model).run(feed_of(**shapes))


def convolutional(head="g = GlobalAveragePool(s)", padding="pads=[1,1,1,1]", batch="n"):
    return parse(
        f"""g (float[{batch},3,16,16] x) => (y) {{
            a = Conv<strides=[2,2], {padding}>(x, w) r = Relu(a) b = Conv<pads=[1,1,1,1]>(r, v) s = Add(r, b)
            {head} f = Flatten(g) y = MatMul(f, fc) }}""",
        w=floats(4, 3, 3, 3),
        v=floats(4, 4, 3, 3),
        fc=floats(4, 2),
    )


@pytest.mark.parametrize("batch", ["n", "2"])
def test_a_network_that_needs_no_image_size_runs_at_others(batch):
    model = convolutional(batch=batch)
    assert_runs(model, x=(3, 3, 21, 10))
    assert_refuses(model, "x must have shape [_, 3, _, _]", x=(2, 4, 16, 16))
    assert_refuses(model, "x must have shape [_, 3, _, _]", x=(3, 16, 16))


def test_a_freed_size_is_still_shown_as_declared():
    assert "[n, 3, 16, 16]" in source_of(convolutional())


def test_the_code_is_written_once_and_only_hopeful_sizes_are_tried(tmp_path):
    picks = parse(
        "g (float[n,2] x) => (y) { a = Gather<axis=1>(x, i) b = Gather<axis=1>(x, j) y = Mul(a, b) }",
        i=np.int64(0),
        j=np.int64(1),
    )
    for model, trials in ((convolutional(), 1), (picks, 0)):
        steps = []
        unonnx.convert(model, tmp_path / str(trials), progress=steps.append)
        assert (steps.count("Trying other input sizes"), steps.count("Generating code")) == (trials, 1)


@pytest.mark.parametrize(
    "change", [{"padding": 'auto_pad="SAME_UPPER"'}, {"head": "g = AveragePool<kernel_shape=[8,8]>(s)"}]
)
def test_a_network_that_used_its_image_size_asserts_it(change):
    assert_refuses(convolutional(batch="2", **change), "x must have shape [_, 3, 16, 16]", x=(2, 3, 17, 17))


def test_only_the_axis_that_was_folded_is_asserted():
    model = build("float[2,5] x\nn = Shape<start=1>(x); f = Cast<to=1>(n); y0 = Div(x, f)")
    assert_runs(model, x=(7, 5))
    assert_refuses(model, "x must have shape [_, 5]", x=(2, 4))


def test_inputs_that_only_share_a_name_may_differ():
    assert_runs(build("float[n] a, float[n] b\ny0 = Relu(a); y1 = Tanh(b)"), a=(2,), b=(5,))


@pytest.mark.parametrize("placeholder", ["?", "*", "unk", "None", "dynamic", "-1"])
def test_a_placeholder_is_no_name(placeholder):
    model = build("float[n] x, float[n] r\nn = Shape(r); y0 = Slice(x, [0], n)")
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = placeholder
    assert_runs(model, x=(5,), r=(3,))


def test_the_items_of_a_sequence_and_the_content_of_an_optional_are_checked():
    model = parse(
        """g (seq(float[n,3]) xs, optional(float[2]) o) => (a, b) {
            c = ConcatFromSequence<axis=0>(xs) a = Shape(c) e = OptionalGetElement(o) b = Size(e) }"""
    )
    run = backend.prepare(model).run
    assert_same(list(run([[floats(1, 3), floats(4, 3)], floats(2)])), [np.array([5, 3]), np.array(2)])
    with pytest.raises(AssertionError, match=re.escape("xs must have shape [_, 3]")):
        run([[floats(1, 3), floats(1, 4)], floats(2)])
    with pytest.raises(AssertionError, match=re.escape("o must have shape [2]")):
        run([[floats(1, 3)], floats(3)])


def test_a_window_that_would_hang_over_is_asserted_or_refused():
    pool = "y0 = MaxPool<kernel_shape=[3], strides=[2]>(x)"
    assert_runs(build(f"float[1,1,n] x\n{pool}"), x=(1, 1, 3))
    assert_refuses(
        build(f"float[1,1,n] x\n{pool}"), "x must have a size of 3 or more along axis 2", x=(1, 1, 2)
    )
    for rest in ("", "; y1 = Shape(y0)"):
        with pytest.raises(UnsupportedError, match="wider than its padded input"):
            backend.prepare(build(f"float[1,1,2] x\n{pool}{rest}"))


def test_a_computed_zero_in_a_reshape_copies_or_is_asserted():
    foreign = build("float[a,6] x, float[n] e\nn = Shape(e); s = Concat<axis=0>(n, [-1]); y0 = Reshape(x, s)")
    for size in (0, 3):
        assert_runs(foreign, x=(2, 6), e=(size,))
    own = build("float[a,b,c] x\ns = Shape(x); t = Gather(s, [1, 0, 2]); y0 = Reshape(x, t)")
    assert_runs(own, x=(2, 3, 0))
    assert_refuses(own, "x must not be empty along axis 1", x=(2, 0, 0))


def test_a_computed_minus_one_in_a_reshape_is_inferred():
    model = build("float[a] x, float[n] e\nn = Shape(e); s = Sub(n, [1]); r = Reshape(x, s); y0 = Shape(r)")
    assert_runs(model, x=(2,), e=(3,))
    assert_runs(model, x=(2,), e=(0,))


@pytest.mark.parametrize("end", [10**9, 2**31 - 1, 3 * 10**9, 2**63 - 1])
def test_a_far_end_of_a_slice_is_right_or_asserted(end):
    model = build(f"float[a,n] x\np = Slice(x, [0], [{end}], [1]); y0 = Shape(p)")
    assert_runs(model, x=(0, 1500000000))
    if end == 3 * 10**9:
        assert_refuses(model, "x must have a size of 2147483647 or less along axis 1", x=(0, 4 * 10**9))
    else:
        assert_runs(model, x=(0, 4 * 10**9))


@pytest.mark.slow
def test_the_checks_survive_optimized_python(tmp_path):
    unonnx.convert(convolutional(), tmp_path / "net")
    program = "import net, torch; net.load()(torch.zeros(3, 16, 16))"
    done = subprocess.run([sys.executable, "-O", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "x must have shape" in done.stderr


def test_the_checks_can_be_traced():
    module, x = backend.prepare(convolutional()).module, torch.randn(2, 3, 9, 12)
    dims = {0: torch.export.Dim("batch"), 2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    exported = torch.export.export(module, (torch.randn(3, 3, 16, 16),), dynamic_shapes=[dims]).module()
    for traced in (exported, torch.fx.symbolic_trace(module)):
        torch.testing.assert_close(traced(x), module(x))


@pytest.mark.parametrize("wrong", [(2, 1, 4, 1), (2, 1, 3), (2, 1, 3, 1, 1), (3, 1, 3, 1), ()])
def test_sizes_with_free_axes_between_them_are_checked_with_the_rank(wrong):
    model = build("float[2,a,3,b] x\ns = Shape(x); n = Gather(s, [0, 2]); y0 = Cast<to=1>(n)")
    assert_runs(model, x=(2, 5, 3, 0))
    assert_refuses(model, "x must have shape [2, _, 3, _]", x=wrong)


def test_a_bound_on_a_size_can_be_traced():
    pool = backend.prepare(build("float[1,1,n] x\ny0 = MaxPool<kernel_shape=[3], strides=[2]>(x)")).module
    with pytest.raises(AssertionError, match="3 or more"):
        torch.fx.symbolic_trace(pool)(torch.ones(1, 1, 2))


def test_a_model_without_inputs_has_no_check():
    assert "_assert" not in source_of(parse("g () => (y) { y = RandomNormal<shape=[2]>() }"))


# Each step turns the value `{v}` into `{n}`, of rank 3. `z` is the second input.
STEPS = [
    "{n} = Tanh({v})",
    "{n} = Softmax<axis={axis}>({v})",
    "{n} = Transpose<perm=[0,2,1]>({v})",
    "{n} = Transpose<perm=[1,0,2]>({v})",
    "{n}m = ReduceMean({v}, [{axis}]); {n} = Sub({v}, {n}m)",
    "{n} = Slice({v}, [0], [{size}], [{axis}])",
    "{n}s = Shape<start={axis}, end={next}>(z); {n} = Slice({v}, [0], {n}s, [{axis}])",
    "{n}s = Shape<start={axis}, end={next}>({v}); {n}f = Cast<to=1>({n}s); {n} = Div({v}, {n}f)",
    "{n}m = ReduceMax({v}, [{axis}]); {n}s = Shape(z); {n} = Expand({n}m, {n}s)",
    "{n}m = ReduceMax(z, [{axis}]); {n} = Mul({v}, {n}m)",
    "{n} = Concat<axis={axis}>({v}, z)",
    "{n} = Reshape({v}, [0, 1, -1])",
    "{n} = Reshape({v}, [0, -1, {size}])",
    '{n} = MaxPool<kernel_shape=[3], strides=[2], auto_pad="SAME_UPPER">({v})',
    "{n} = AveragePool<kernel_shape=[{size}], strides=[2]>({v})",
    "{n}a, {n}b = Split<axis={axis}, num_outputs=2>({v}); {n} = Concat<axis={axis}>({n}b, {n}a)",
    "{n} = Gather<axis={axis}>({v}, [0, 1])",
    "{n}a = Size({v}); {n}b = Size(z); {n}c = Equal({n}a, {n}b); {n} = If({n}c) "
    "<then_branch = t () => ({n}t) {{ {n}t = Neg({v}) }}, "
    "else_branch = e () => ({n}e) {{ {n}e = Abs({v}) }}>",
]


def outcome(model, feed):
    """What ONNX Runtime gives, or None if the graph cannot run."""
    try:
        return run_ort(undeclared(model), feed)
    except Exception:
        return None


def random_case(seed):
    """A model that runs as declared, and feeds on which its graph runs too. The first is as declared."""
    random = np.random.default_rng(seed)
    while True:
        named = {"a": 2, "b": 4, "c": 3}
        first = random.choice(["1", "2", "3", "4", *named], 3, replace=False).tolist()
        first[0] = "2" if first[0] == "1" else first[0]  # a batch of 1 means each sample alone
        dims = {"x": first, "z": [d if random.random() < 0.8 else random.choice(["3", "a"]) for d in first]}
        lines, value = [], "x"
        for number in range(random.integers(1, 4)):
            axis, step = random.integers(3), STEPS[random.integers(len(STEPS))]
            lines.append(
                step.format(v=value, n=f"v{number}", axis=axis, next=axis + 1, size=random.integers(2, 5))
            )
            value = f"v{number}"
        inputs = ", ".join(f"float[{','.join(sizes)}] {name}" for name, sizes in dims.items())
        model = build(f"{inputs}\n{'; '.join(lines)}; y0 = Identity({value})")
        declared = {name: [named.get(d) or int(d) for d in sizes] for name, sizes in dims.items()}
        feeds = [feed_of(**declared)]
        for _ in range(12):
            shapes, axis, size = (
                {n: list(s) for n, s in declared.items()},
                random.integers(3),
                random.integers(1, 7),
            )
            for name in [["x"], ["z"], ["x", "z"]][random.integers(3)]:
                shapes[name][axis] = int(size)
            feeds.append(feed_of(**shapes))
        results = [outcome(model, feed) for feed in feeds]
        if results[0] is not None and converts(model):
            return model, [
                (feed, want) for feed, want in zip(feeds, results, strict=True) if want is not None
            ]


def converts(model):
    try:
        source_of(model)
    except UnsupportedError as error:
        assert "wider than its padded input" in str(error)
        return False
    return True


@pytest.mark.parametrize("seed", range(60))
def test_other_sizes_give_the_right_answer_or_a_named_error(seed):
    model, trials = random_case(seed)
    run = backend.prepare(model).run
    for feed, want in trials:
        try:
            got = run(feed)
        except AssertionError as error:
            assert re.match(r"[xz]\b.* must ", str(error))
            assert feed is not trials[0][0] or "or more" in str(error)
        else:
            assert_same(list(got), want)


@pytest.mark.rust
def test_other_sizes_on_burn(tmp_path):
    """A panic ends a run, so each feed is a trial of its own."""
    cases = {f"random_{seed}": random_case(seed) for seed in range(12)}
    trials = [
        Trial(f"{name}_{number}", model, [list(feed.values())], [want])
        for name, (model, runs) in cases.items()
        for number, (feed, want) in list(enumerate(runs))[1:3]
    ]
    for name, shape in {"larger": (3, 3, 21, 10), "channels": (2, 4, 16, 16)}.items():
        feed = feed_of(x=shape)
        trials.append(Trial(name, convolutional(), [[feed["x"]]], [outcome(convolutional(), feed)]))
    verdicts = judge(trials, tmp_path)
    assert verdicts["larger"] == Verdict("passed")
    assert "x must have shape [_, 3, _, _]" in verdicts["channels"].detail
    for name, verdict in verdicts.items():
        assert verdict.kind == "passed" or re.search(
            r"failed:.*\b[xz]\b.* must ", verdict.detail, re.DOTALL
        ), name


@pytest.mark.parametrize(
    "unused",
    [
        "n = Squeeze(s); r = Range(0, n, 1); g = Gather([0.5, 1.5, 0.25, 2.0], r); d = Relu(g)",
        "u = Unsqueeze(x, [0, 1]); p = MaxPool<kernel_shape=[6]>(u); d = Relu(p)",
    ],
)
def test_a_node_that_leads_to_no_output_limits_no_size(unused):
    model = build(f"float[m] x\ns = Shape(x); {unused}; k = Min(s, [4]); y0 = Slice(x, [0], k); y1 = Neg(k)")
    module = unonnx.to_torch(model)
    for size, kept in ((2, 2), (9, 4)):
        first, count = module(torch.ones(size))
        assert (len(first), count.item()) == (kept, -kept)

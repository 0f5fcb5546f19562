import numpy as np
import pytest
from support.compiler import prepared, source_of
from support.models import floats
from support.oracle import assert_matches_ort
from support.rewriting import assert_becomes, feed_for, graph, nodes_of, ops_of

X = "float[a, b, 4] x"
NUMBERS = {"zero": 0.0, "one": 1.0, "two": 2.0, "i0": 0, "i1": 1, "yes": True}
LISTS = {"v0": [0], "v1": [1], "v2": [2], "v3": [3], "last": [-1], "end": [2**63 - 1]}


def case(body, inputs=X, **constants):
    known = {name: value for name, value in (NUMBERS | LISTS).items() if name in body}
    return graph(inputs, body, **known | constants)


FILL = "s = Shape<end=2>(x); t = Concat<axis=0>(s, v1); f = ConstantOfShape(t);"
REWRITES = {
    "neutral operands": (
        "p = Add(zero, x); q = Mul(p, one); r = Div(q, one); s = Pow(r, one); y = Exp(s)",
        "Exp",
    ),
    "zero minus x": ("y = Sub(zero, x)", "Sub"),
    "idempotent": ("p = Relu(x); y = Relu(p)", "Relu"),
    "involution": ("p = Neg(x); q = Neg(p); y = Exp(q)", "Exp"),
    "common subexpression": ("p = Exp(x); q = Exp(x); y = Sub(p, q)", "Exp Sub"),
    "other attributes": ("p = Elu<alpha=1.0>(x); q = Elu<alpha=2.0>(x); y = Sub(p, q)", "Elu Elu Sub"),
    "dead code": ("p = Exp(x); q = Log(p); y = Abs(x)", "Abs"),
    "constants": ("p = Add(one, two); q = Sqrt(p); y = Mul(x, q)", "Mul"),
    "division by zero": ("p = Div(two, zero); y = Min(x, p)", "Div Min"),
    "lossless casts": ("p = Cast<to=11>(x); q = Cast<to=1>(p); y = Exp(q)", "Exp"),
    "lossy casts": ("p = Cast<to=10>(x); y = Cast<to=1>(p)", "Cast Cast"),
    "truncating casts": ("p = Cast<to=7>(x); y = Cast<to=1>(p)", "Cast Cast"),
    "two transposes": ("p = Transpose<perm=[1,0,2]>(x); y = Transpose<perm=[0,2,1]>(p)", "Transpose"),
    "inverse transposes": (
        "p = Transpose<perm=[1,2,0]>(x); q = Transpose<perm=[2,0,1]>(p); y = Exp(q)",
        "Exp",
    ),
    "reshape and back": ("s = Shape(x); p = Reshape(x, last); q = Reshape(p, s); y = Exp(q)", "Exp"),
    "two reshapes": ("p = Flatten(x); y = Reshape(p, last)", "Reshape"),
    "two unsqueezes": ("p = Unsqueeze(x, v1); y = Unsqueeze(p, v3)", "Unsqueeze"),
    "keepdims": ("p = ReduceSum<keepdims=0>(x, v1); y = Unsqueeze(p, v1)", "ReduceSum"),
    "keepdims elsewhere": ("p = ReduceSum<keepdims=0>(x, v1); y = Unsqueeze(p, v0)", "ReduceSum Unsqueeze"),
    "whole slice": ("p = Slice(x, v0, end, v1); y = Exp(p)", "Exp"),
    "slice of a dynamic axis": ("y = Slice(x, v0, v3, v1)", "Slice"),
    "reversing slice": ("e = Neg(end); y = Slice(x, last, e, v1, last)", "Slice"),
    "slices of two axes": ("p = Slice(x, v1, end, v1); y = Slice(p, v1, v3, v2)", "Slice"),
    "slice and squeeze": ("p = Slice(x, v1, v2, v1); y = Squeeze(p, v1)", "Gather"),
    "slice of a slice": ("p = Slice(x, v1, end, v2); y = Slice(p, v1, v2, v2)", "Slice"),
    "slice of a concat": ("p = Exp(x); c = Concat<axis=2>(x, p); y = Slice(c, last, end, v2)", "Exp Slice"),
    "both ends trimmed": ("p = Slice(x, v1, end, v1); y = Slice(p, v0, last, v1)", "Slice"),
    "the same end trimmed twice": ("p = Slice(x, v0, last, v1); y = Slice(p, v0, last, v1)", "Slice Slice"),
    "inside of a padding": ("p = Pad(x, pads); y = Slice(p, v1, v3, v2)", "Slice"),
    "edge of a padding": ("p = Pad(x, pads); y = Slice(p, v0, v3, v2)", "Pad Slice"),
    "rolled": ("p, q = Split<axis=2>(x, v); y = Concat<axis=-1>(q, p)", "Roll"),
    "a fill at each end": (FILL + "g = Add(f, two); y = Concat<axis=2>(g, x, g)", "Pad"),
    "two fills": (FILL + "g = Add(f, two); y = Concat<axis=2>(f, x, g)", "Pad Pad"),
    "a fill in the middle": (FILL + "y = Concat<axis=2>(x, f, x)", "ConstantOfShape Concat"),
    "negated difference": (
        "p = Cast<to=7>(x); q = Sub(p, i1); r = Neg(q); y = Cast<to=1>(r)",
        "Cast Sub Cast",
    ),
    "offsets": ("p = Cast<to=7>(x); q = Sub(p, i1); r = Sub(q, i1); y = Cast<to=1>(r)", "Cast Add Cast"),
    "float offsets": ("q = Sub(x, one); y = Add(q, two)", "Sub Add"),
    "negated float difference": ("q = Sub(x, one); y = Neg(q)", "Sub Neg"),
    "one part of a split": ("p, y = Split<axis=2>(x, v)", "Slice"),
    "halves": ("p = Slice(x, v0, v2, v2); q = Slice(x, v2, end, v2); y = Sub(q, p)", "Split Sub"),
    "overlapping parts": (
        "p = Slice(x, v0, v3, v2); q = Slice(x, v1, end, v2); y = Sub(q, p)",
        "Slice Slice Sub",
    ),
    "gathered range": (
        "s = Shape(x); n = Gather(s, i1); r = Range(i0, n, i1); p = Gather<axis=1>(x, r); y = Exp(p)",
        "Exp",
    ),
    "expand before a broadcast": (
        "m = ReduceMax(x, v1); s = Shape(x); e = Expand(m, s); y = Sub(x, e)",
        "ReduceMax Sub",
    ),
    "expand that adds size": (
        "m = ReduceMax(x, v1); s = Shape(x); e = Expand(m, s); y = Sub(m, e)",
        "ReduceMax Sub Expand",
    ),
    "filled operand": ("s = Shape(x); f = ConstantOfShape(s); g = Add(f, two); y = Mul(x, g)", "Mul"),
    "and with true": ("p = Less(x, zero); q = And(yes, p); r = Not(q); y = Where(r, x, two)", "Less Where"),
    "split to a sequence": (
        "s = SplitToSequence<axis=2>(x, v); p = SequenceAt(s, i0); q = SequenceAt(s, i1); y = Mul(p, q)",
        "Split Mul",
    ),
    "unbind": ("s = SplitToSequence<axis=1, keepdims=0>(x); y = SequenceAt(s, i1)", "Gather"),
    "stacked sequence": (
        "e = SequenceEmpty(); s = SequenceInsert(e, x); p = Exp(x); t = SequenceInsert(s, p);"
        "y = ConcatFromSequence<axis=-1, new_axis=1>(t)",
        "Exp Unsqueeze Unsqueeze Concat",
    ),
}


@pytest.mark.parametrize(("body", "ops"), REWRITES.values(), ids=REWRITES)
def test_rewrite(body, ops):
    assert_becomes(case(body, v=[1, 3], pads=[0, 0, 1, 0, 0, 2]), ops)


def test_a_reshape_that_moves_unit_axes_is_a_permute():
    assert_becomes(case("y = Reshape(x, s)", "float[1, 3, 4] x", s=[3, 1, 4]), "Transpose")
    assert_becomes(case("y = Reshape(x, s)", "float[1, 3, 4] x", s=[4, 1, 3]), "Reshape")


def test_consecutive_indices_are_a_slice():
    assert_becomes(case("y = Gather<axis=2>(x, at)", at=[[1, 2, 3]]), "Slice Unsqueeze")
    assert_becomes(case("y = Gather<axis=2>(x, at)", at=[[0, 1], [2, 3]]), "Reshape")
    assert_becomes(case("y = Gather<axis=2>(x, at)", at=[-1, 0, 1]), "Gather")


def test_a_neutral_operand_that_adds_axes_still_does():
    assert_becomes(case("y = Add(x, z)", "float[4] x", z=np.zeros((1, 1), np.float32)), "Add")


def test_a_copied_size_refers_to_the_inner_reshape():
    model = case("p = Reshape(x, s); y = Reshape(p, t)", s=[-1, 2, 2], t=[0, 4])
    assert_becomes(model, "Reshape")


def test_random_operators_stay_apart():
    assert (
        ops_of(case("p = RandomUniformLike(x); q = RandomUniformLike(x); y = Sub(p, q)")).count("Random") == 2
    )


def test_dropout_stays_for_training():
    assert ops_of(case("y = Dropout(x, r)", r=0.25)) == "Dropout"


def test_weights_are_never_folded():
    weights = {"w": np.ones(4, np.float32), "z": np.zeros(4, np.float32)}
    assert_becomes(
        case("p = Mul(w, two); q = Mul(x, p); r = Mul(q, w); y = Add(r, z)", **weights), "Mul Mul Mul Add"
    )


def test_quantized_weights_stay_quantized():
    model = case("p = Cast<to=1>(w); y = Mul(x, p)", w=np.arange(4, dtype=np.int8))
    assert_becomes(model, "Cast Mul")


def test_the_scales_of_a_resize_are_no_weight():
    (resize,) = nodes_of(case('y = Resize(x, "", s)', s=np.array([1, 1, 2], np.float32)))
    assert not resize.input("scales").trainable


@pytest.mark.parametrize(
    "body",
    [
        "p = ConstantOfShape(s)",
        "p = Expand(one, s)",
        "q = Unsqueeze(one, v0); p = Tile(q, s)",
        "p = Range(zero, n, one)",
    ],
)
def test_huge_constants_are_never_made(body):
    nodes = nodes_of(case(f"{body}; y = ReduceSum(p)", s=[2**40], n=2.0**40))
    assert [
        value.data.size for node in nodes for value in node.operands if value.data and value.data.size > 1
    ] == []
    assert nodes[-1].operands[0].shape == (2**40,)


def test_integers_fold_as_onnx_computes_them():
    body = """q = Div(n, d); r = Mod(n, d); f = Mod<fmod=1>(n, d); back = Slice(n, far, farther, v0, last);
              all = Concat<axis=0>(q, r, f, back); y = Cast<to=1>(all)"""
    numerators = np.arange(-40, 40)
    model = case(body, n=numerators, d=np.where(numerators % 2, 3, -7), far=[-100], farther=[-200])
    assert ops_of(model) == ""
    assert_matches_ort(model, feed_for(model))


def test_shape_arithmetic_becomes_formulas_even_without_simplification():
    body = "s = Shape(x); a = Slice(s, v0, v1); b = Slice(s, v1, v2); n = Mul(a, b);"
    model = case(body + "t = Concat<axis=0>(n, last); p = Identity(x); q = Mul(p, one); y = Reshape(q, t)")
    product, reshape = nodes_of(model, simplify=False)
    assert (product.op, reshape.op) == ("Mul", "Reshape")
    assert [str(size) for size in reshape.inputs[1].producer.attribute("formulas")] == ["a*b", "-1"]


def test_a_size_that_depends_on_data_is_read_where_it_arises():
    model = case("p = Relu(x); i = NonZero(p); t = Transpose(i); s = Shape(t); y = ConstantOfShape(s)")
    assert_becomes(model, "Relu NonZero ConstantOfShape")


def branches(condition, then, otherwise):
    then, otherwise = f"t () => (float[?] u) {{ {then} }}", f"e () => (float[?] v) {{ {otherwise} }}"
    return f"If({condition}) <then_branch = {then}, else_branch = {otherwise}>".replace("float[?]", "float[]")


def test_a_decided_branch_is_inlined_and_its_shapes_decide_the_next():
    first = branches("yes", "u = Unsqueeze(x, v0)", "v = Identity(x)")
    second = branches("c", "u = Exp(p)", "v = Neg(p)")
    model = case(f"p = {first}; s = Shape(p); r = Size(s); c = Equal(r, four); y = {second}", four=4)
    assert_becomes(model, "Unsqueeze Exp")


def test_branches_are_simplified_and_share_nothing_with_each_other():
    choice = branches("c", "p = Exp(x); u = Add(p, zero)", "q = Exp(x); r = Relu(q); v = Relu(r)")
    model = case(f"y = {choice}", f"{X}, bool c")
    assert ops_of(model) == "If Exp Exp Relu"
    assert_matches_ort(model, *(feed_for(model) | {"c": np.array(taken)} for taken in (True, False)))


def test_a_branch_that_nothing_after_it_accepts_is_dropped():
    test = "s = Shape<start=1, end=2>(x); c = Equal(s, v1);"
    choice = branches("c", "u = Squeeze(x, v1)", "v = Identity(x)")
    model = case(f"{test} p = {choice}; y = Concat<axis=0>(p, w)", w=floats(2, 4))
    assert ops_of(model) == "Squeeze Concat"
    assert_matches_ort(model, feed_for(model, b=1))
    assert "If" in ops_of(case(f"{test} p = {choice}; y = Exp(p)"))


GRID = """s = Shape(x); n = Gather(s, i0); r = Range(i0, n, i1); rows = Unsqueeze(r, v1);
          both = Max(rows, columns); t = Shape(both); er = Expand(rows, t); ec = Expand(columns, t);
          ur = Unsqueeze(er, last); uc = Unsqueeze(ec, last); grid = Concat<axis=-1>(ur, uc);"""


@pytest.mark.parametrize(("columns", "op"), [([1, 2], "Slice"), ([3], "Unsqueeze"), ([2, 1], "GatherND")])
def test_a_grid_of_ranges_is_a_slice(columns, op):
    model = case(GRID + "y = GatherND(x, grid)", "float[a, 4] x", columns=columns)
    assert ops_of(model).split()[-1] == op
    assert_matches_ort(model, feed_for(model), feed_for(model, a=1))


@pytest.mark.parametrize(("columns", "op"), [([1, 2], "Concat"), ([-1], "Concat"), ([0, 2], "ScatterND")])
def test_an_assignment_to_a_slice_is_a_concatenation(columns, op):
    inputs = f"float[a, 4] x, float[a, {len(columns)}] new"
    model = case(GRID + "y = ScatterND(x, grid, new)", inputs, columns=columns)
    assert ops_of(model).split()[-1] == op
    assert_matches_ort(model, feed_for(model), feed_for(model, a=1))


@pytest.mark.parametrize(
    ("stride", "columns", "op"), [(3, [0, 1, 2], "Relu"), (2, [0, 1, 2], "Gather"), (3, [0, 2, 1], "Gather")]
)
def test_a_lookup_of_every_element_in_order_is_dropped(stride, columns, op):
    body = """r = Relu(x); flat = Reshape(r, all); size = Shape(x); count = Gather(size, start);
              rows = Range(start, count, step); firsts = Mul(rows, stride); column = Unsqueeze(firsts, all);
              places = Add(column, columns); y = Gather(flat, places)"""
    numbers = {"all": [-1], "start": 0, "step": 1, "stride": stride, "columns": [columns]}
    model = graph("float[a, 3] x", body, **{key: np.array(value) for key, value in numbers.items()})
    assert ops_of(model).split()[-1] == op
    assert_matches_ort(model, feed_for(model), feed_for(model, a=1))


def wrapped(result, source, weight):
    return f"""{result}1 = Transpose<perm=[0,3,1,2]>({source}); {result}2 = Conv({result}1, {weight});
               {result} = Transpose<perm=[0,2,3,1]>({result}2);"""


def test_channels_last_transposes_cancel_between_convolutions():
    body = (
        wrapped("p", "x", "w") + "q = Add(p, bias); r = Relu(q); s = Pad(r, pads);" + wrapped("t", "s", "k")
    )
    body += "u = Add(t, r); m = ReduceMean(u, spatial); g = Mul(u, m); c = Concat<axis=-1>(g, r);"
    weights = {"w": floats(3, 2, 1, 1), "k": floats(3, 3, 3, 3), "bias": floats(3)}
    body += "y = ReduceMean<keepdims=0>(c, spatial)"
    model = case(body, "float[n, h, w_, 2] x", pads=[0, 1, 1, 0, 0, 1, 1, 0], spatial=[1, 2], **weights)
    assert_becomes(model, "Transpose Conv Relu Conv Add ReduceMean Mul Concat ReduceMean")


def scoped(model, *names):
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = f"{name}/{node.op_type}"
    return model


def test_a_shared_result_moves_to_the_module_that_holds_its_users():
    model = scoped(case("p = Exp(x); q = Exp(x); y = Add(p, q)"), "/body/left", "/body/right", "/body")
    assert nodes_of(model)[0].scope == ("body",)


def test_layers_side_by_side_keep_their_first_step():
    body = "h = MatMul(x, w); p = Relu(h); q = Relu(h); y = Add(p, q)"
    model = scoped(case(body, w=floats(4, 4)), "/stem", "/blocks.0", "/blocks.1", "")
    assert ops_of(model) == "Linear Relu Relu Add"


def test_transposes_do_not_cancel_across_the_edge_of_a_repeated_layer():
    body = "p = Transpose<perm=[0,2,1]>(x); y = Transpose<perm=[0,2,1]>(p)"
    assert ops_of(scoped(case(body), "/layers.0", "/layers.1")) == "Transpose Transpose"
    assert ops_of(scoped(case(body), "/layers.0/first", "/layers.0/second")) == ""


def test_a_long_chain_needs_no_recursion():
    steps = "; ".join(f"t{i + 1} = Transpose<perm=[1,2,0]>(t{i})" for i in range(3000))
    model = prepared(case(f"t0 = Exp(x); {steps}; y = Identity(t3000)"))
    assert [node.op for node in model.graph.nodes] == ["Exp"]


@pytest.mark.parametrize("op", ["Max", "Mean", "Sum"])
def test_more_operands_than_one_expression_can_hold(op):
    model = graph("float[a] x, float[a] z", f"y = {op}({', '.join(['x', 'z', 'x'] * 400)})")
    assert_matches_ort(model, feed_for(model))


@pytest.mark.parametrize(("start", "is_limited"), [("i0", True), ("back", False)])
def test_a_table_of_positions_limits_a_length(start, is_limited):
    body = f"""s = Shape(x); n = Gather(s, i0); m = Min(n, rows); c = Cast<to=1>(m); e = Add(n, {start});
        r = Range({start}, e, i1); p = Gather(table, r); q = Add(x, p); y = Mul(q, c)"""
    model = case(body, "float[a, 4] x", rows=6, back=-6, table=floats(6, 4))
    assert ("min(" not in source_of(model)) == is_limited
    assert_matches_ort(model, feed_for(model, a=6 if is_limited else 9))

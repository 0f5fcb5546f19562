"""Operands that are constants, sizes or tensors, and the values on which torch and ONNX part ways."""

import itertools

import numpy as np
import onnx
import pytest
import torch
from support.models import floats, parse
from support.operand_forms import (
    DATA_FORMS,
    OPERAND_FORMS,
    Given,
    check,
    check_reference,
    constant,
    ints,
    one_node,
    run_torch,
)
from support.oracle import assert_matches_ort

import unonnx

ODD = np.array([np.nan, -np.inf, -2.5, -0.0, 0.5, 3, np.inf], np.float32)
data_forms = pytest.mark.parametrize("form", DATA_FORMS)
operand_forms = pytest.mark.parametrize("form", OPERAND_FORMS)


@operand_forms
def test_split_by_sizes(form):
    for sizes in ([2, 0, 4], [2, 2, 2]):
        check("Split", Given(floats(2, 6), "dynamic"), Given(ints(*sizes), form), axis=-1, outputs=3)


@data_forms
@pytest.mark.parametrize("lengths", [(2, 2, 2, 2), (2, 2, 2, 1), (2, 2, 1, 0), (1, 0, 0, 0), (0, 0, 0, 0)])
def test_split_gives_exactly_num_outputs_parts(form, lengths):
    x = floats(sum(lengths), 2)
    check("Split", Given(x, form), num_outputs=4, outputs=4, want=np.split(x, np.cumsum(lengths)[:-1]))


@data_forms
def test_split_in_old_opsets(form):
    check("Split", Given(floats(6), form), split=[1, 5], outputs=2, opset=11)
    check("Split", Given(floats(6), form), outputs=3, opset=13)


@data_forms
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_ties_between_extremes(form, op):
    x = np.array([[1, 3, 3, 1], [2, 2, 2, 2]], np.int32)
    for axis, keepdims, last in itertools.product((0, -1), (0, 1), (0, 1)):
        check(op, Given(x, form), axis=axis, keepdims=keepdims, select_last_index=last)


@pytest.mark.parametrize(
    "forms", list(itertools.product([None, "constant", "host", "static"], repeat=2)), ids=str
)
def test_clip(forms):
    for x, bounds in [(ints(2**53 + 1, -5, 3, 9), (2, 7)), (ints(1, 5, 9), (7, 2)), (floats(9), (-1, 1))]:
        check(
            "Clip",
            x,
            *(form and Given(np.array(b, x.dtype), form) for b, form in zip(bounds, forms, strict=True)),
        )


def test_clip_by_attribute_and_by_large_integers():
    check("Clip", ODD[2:-1], min=-0.5, opset=6)
    check("Clip", ints(2**53 + 1, 2**53 + 5), constant(2**53 + 3))


@operand_forms
def test_small_integer_operands(form):
    x = Given(floats(2, 3, 4), "dynamic")
    for k, upper in itertools.product((-9, -1, 0, 2), (0, 1)):
        check("Trilu", x, Given(np.int64(k), form), upper=upper)
    check("Tile", x, Given(ints(2, 0, 1), form))
    check("Unsqueeze", x, Given(ints(-1, 1), form))
    check("Unsqueeze", x, Given(ints(3, 4), form))
    check("Squeeze", Given(floats(1, 3, 1), "dynamic"), Given(ints(-1, 0), form))
    check("Reshape", x, Given(ints(-1, 2, 3), form))
    check("Reshape", Given(floats(0, 3), "dynamic"), Given(ints(3, 0), form), allowzero=1)
    check("Expand", Given(floats(3, 1), "dynamic"), Given(ints(2, 1, 4), form))
    check("ConstantOfShape", Given(ints(2, 0, 3), form))
    check("ConstantOfShape", Given(ints(2), form), value=onnx.numpy_helper.from_array(ints(2**53 + 1)))
    check("OneHot", ints(0, -1, 5, -4), Given(np.int64(3), form), np.float32([2, 7]), axis=0)
    for exclusive, reverse in itertools.product((0, 1), repeat=2):
        check(
            "CumSum",
            np.int32([[1, 2], [3, 4]]),
            Given(np.int64(-1), form),
            exclusive=exclusive,
            reverse=reverse,
        )
    for largest in (0, 1):
        check("TopK", np.arange(40, dtype=np.float32) % 2, Given(ints(25), form), largest=largest, outputs=2)


@pytest.mark.parametrize("form", ["constant", "static", "dynamic"])
def test_zero_in_a_shape_keeps_the_size(form):
    check("Reshape", Given(floats(2, 3, 4), "dynamic"), Given(ints(4, 0, 2), form))


@operand_forms
@pytest.mark.parametrize("bounds", [(0, 5, 1), (5, 2, 1), (7, -2, -3), (1, 4, -1)])
def test_range(form, bounds):
    check("Range", Given(np.int64(bounds[0]), form), Given(np.int64(bounds[1]), form), constant(bounds[2]))
    check("Range", *(Given(np.int32(bound), form) for bound in bounds))
    check("Range", np.float32(bounds[0] / 10), *(Given(np.float32(bound / 10), form) for bound in bounds[1:]))


@data_forms
@pytest.mark.parametrize("shape", [(2, 4, 2, 6), (0, 4, 2, 2)])
def test_rearranging(form, shape):
    x = Given(floats(*shape), form)
    for axis in range(-4, 5):
        check("Flatten", x, axis=axis)
    check("Transpose", x)
    check("Transpose", x, perm=[0, 1, 3, 2])
    check("Shape", x, start=-3, end=9)
    check("Size", x)
    check("Concat", x, x, axis=-1)
    check("Hardmax", x, axis=1)
    check("DepthToSpace", x, blocksize=2)
    check("DepthToSpace", x, blocksize=2, mode="CRD")
    check("SpaceToDepth", x, blocksize=2)
    check("NonZero", x)


@pytest.mark.parametrize(
    "op", ["Sign", "Relu", "LeakyRelu", "Elu", "Selu", "ThresholdedRelu", "Shrink", "Softplus", "HardSigmoid"]
)
def test_values_that_are_not_finite(op):
    check(op, ODD)


@pytest.mark.parametrize(
    "forms", [("static", "static"), ("static", "constant"), ("constant", "static"), ("host", "host")]
)
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.float64])
def test_arithmetic_keeps_its_type(forms, dtype):
    a, b = (Given(np.array(value, dtype), form) for value, form in zip((-7, 2), forms, strict=True))
    for op in ("Div", "Pow", "Sub", "Max", "Less"):
        check(op, a, b)
    check("Mod", a, b, fmod=1)
    check("Mod", a, b, opset=28, want=[dtype(1)])
    check("Where", np.array([True, False]), a, b)


@pytest.mark.parametrize("form", ["static", "constant"])
def test_powers_of_mixed_types(form):
    check("Pow", np.int32([1, -1, 2, 5]), Given(np.int32(-1), form))
    check("Pow", ints(2, 9), Given(np.float32(0.5), form))
    check("Pow", Given(np.float32(-2), form), ints(2, 3))
    check("Pow", ints(3), Given(np.int64(39), form), want=[ints(3**39)])


def test_number_over_tensor_is_a_true_division():
    x = np.float32([41, 47, 55, 61])
    for value in x:
        (got,) = run_torch(*one_node("Div", constant(value), x))
        np.testing.assert_array_equal(got, value / x)


@data_forms
@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter(form, mode):
    cache, starts = Given(floats(2, 4, 4, 4), form), ints(0, 2 if mode == "linear" else 7)
    for axis in (1, -2, 3):
        update = floats(*(2 if i in (0, axis % 4) else 4 for i in range(4)), seed=1)
        for at in (None, starts):
            check("TensorScatter", cache, Given(update, form), at, axis=axis, mode=mode, opset=24)


def test_scatter_means_round_down_and_do_not_overflow():
    x, updates, want = np.int8([100, -3, 5]), np.int8([120, 110, 0]), [np.int8([110, -2, 5])]
    check("ScatterElements", x, ints(0, -3, 1), updates, reduction="mean", opset=29, want=want)
    check("ScatterND", x, ints(0, -3, 1)[:, None], updates, reduction="mean", opset=29, want=want)
    check("Scatter", floats(3), ints(2, 0), floats(2), opset=9)


def test_padding_that_torch_lacks():
    x = np.float32([[1, 2, 3]])
    check_reference("Pad", x, constant([0, 7, 0, 5]), mode="wrap")
    check("Pad", x, constant([0, -4, 0, 2]), constant(9, np.float32), want=[np.float32([[9]])])
    empty = Given(floats(2, 0, 3), "dynamic")
    check("Pad", empty, constant([0, 0, 1, 0, 0, 1]), mode="edge", want=[floats(2, 0, 5)])
    check("Pad", ints(1), constant([1, 0]), constant(2**53 + 1), want=[ints(2**53 + 1, 1)])


@data_forms
def test_sizes_that_depend_on_values(form):
    x = Given(np.float32([[2, 1, 2], [0, 5, 0], [2, 1, 2]]), form)
    for axis, ordered in itertools.product((None, 0, -1), (0, 1)):
        check("Unique", x, axis=axis, sorted=ordered, outputs=4)
    for axis, count in itertools.product((None, -1), (2, 3)):
        check("Compress", x, np.array([False, True, True][:count]), axis=axis)
    check("ReverseSequence", x, ints(3, 0, 2), batch_axis=0, time_axis=1)


def test_products():
    a, b = np.int32([[1, 2], [3, -4]]), np.int32([[5, 6], [7, 8]])
    check("MatMul", a, b[0])
    check("Einsum", a, b, equation="ij, jK", want=[(a @ b).T])
    check("Einsum", a, equation="ij->")
    check("Gemm", floats(3, 2), floats(4, 3), floats(4), transA=1, transB=1, alpha=0.5, beta=2.0)
    check("Gemm", a, b, a, alpha=2.0, want=[2 * a @ b + a])


@pytest.mark.parametrize("shape", [(3, 1), (1,), (4,), (2, 3, 4)])
def test_prelu(shape):
    check("PRelu", floats(2, 3, 4), constant(floats(*shape)))


def test_log_softmax_keeps_a_dominant_class_apart_from_zero():
    (got,) = run_torch(*one_node("LogSoftmax", np.float32([0, -30])))
    np.testing.assert_allclose(got, [-np.exp(-30), -30], rtol=1e-5)


@pytest.mark.parametrize(
    ("op", "attributes", "dtype", "mean", "deviation"),
    [
        ("RandomNormalLike", {"mean": 3.0, "scale": 2.0}, "float32", 3, 2),
        ("RandomNormal", {"shape": [4000]}, "float32", 0, 1),
        ("RandomUniformLike", {"low": -1.0, "high": 5.0, "dtype": 11}, "float64", 2, 3**0.5),
        ("RandomUniform", {"shape": [4000]}, "float32", 0.5, 12**-0.5),
        ("Bernoulli", {"dtype": 6}, "int32", 0.2, 0.4),
        ("Multinomial", {"sample_size": 4000}, "int32", 0.75, 3**0.5 / 4),
    ],
)
def test_distributions(op, attributes, dtype, mean, deviation):
    x = np.log(np.float32([[1, 3]])) if op == "Multinomial" else np.full(4000, 0.2, np.float32)
    torch.manual_seed(0)
    (got,) = run_torch(*one_node(op, *([] if "shape" in attributes else [x]), **attributes))
    assert (got.size, got.dtype) == (4000, dtype)
    assert (got.mean(), got.std()) == pytest.approx((mean, deviation), abs=0.06 * deviation)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "text"),
    [
        ("Unsqueeze", [[1, 2]], {}, "in0[:, None, None]"),
        ("Transpose", [], {"perm": [0, 2, 1]}, "in0.transpose(1, 2)"),
        ("Slice", [[0], [3], [2]], {}, "in0[..., :3]"),
        ("Slice", [[-1], [-(2**63)], [1], [-1]], {}, "in0.flip(1)"),
        ("Gather", [-1], {"axis": 1}, "in0[:, -1]"),
        ("Reshape", [[0, -1]], {}, "in0.flatten(1)"),
        ("ReduceSum", [[-1]], {}, "in0.sum(-1, keepdim=True)"),
        ("Pad", [[0, 1, 1, 0, 0, 2]], {"mode": "reflect"}, 'F.pad(in0, (1, 2, 1, 0), mode="reflect")'),
    ],
)
def test_common_forms_are_one_call(tmp_path, op, operands, attributes, text):
    model, _ = one_node(op, Given(floats(2, 3, 4), "dynamic"), *map(constant, operands), **attributes)
    unonnx.convert(model, tmp_path / "out")
    assert f"return {text}\n" in (tmp_path / "out/model.py").read_text()
    assert not (tmp_path / "out/ops.py").exists()


@pytest.mark.parametrize(
    ("body", "text", "is_written"),
    [
        ("a = Abs (x) r = Sqrt (a) y = Reciprocal (r)", "torch.rsqrt(", True),
        ("r = Round (x) e = Equal (x, r) y = Not (e)", " != ", True),
        (
            "n = Neg (x) a = Unsqueeze (x, one) b = Unsqueeze (n, one) y = Concat <axis = -2> (a, b)",
            "stack",
            True,
        ),
        (
            "n = Neg (x) a = Unsqueeze (x, one) b = Unsqueeze (n, one) y = Concat <axis = -1> (a, b)",
            "stack",
            False,
        ),
        ("a, b = Split <axis = 1> (x, parts) y = Concat <axis = -1> (b, a)", "x.roll(-1, dims=1)", True),
        ("a, b = Split <axis = 1, num_outputs = 2> (x) y = Concat <axis = 0> (b, a)", "roll", False),
        ("m = Less (x, half) f = NonZero (m) i = Transpose (f) y = GatherND (x, i)", "x[x < 0.5]", True),
        (
            "p = Slice (x, one, end, one) m = Less (p, half) f = NonZero (m) "
            "i = Transpose (f) y = GatherND (x, i)",
            "nonzero",
            True,
        ),
        (
            "i = Cast <to = 7> (x) j = Clip (i, zero, two) y = GatherElements <axis = 1> (x, j)",
            "from_end",
            False,
        ),
        (
            "i = Cast <to = 7> (x) j = Clip (i, zero, minus) y = GatherElements <axis = 1> (x, j)",
            "from_end",
            True,
        ),
        ("m = Less (x, half) y = Where (m, nothing, half)", ".to(x.dtype) * 0.5", True),
        (
            "s = Shape (x) n = Gather (s, zero) f = Cast <to = 1> (n) y = Range (nothing, f, unit)",
            "arange(x.shape[0]",
            True,
        ),
        ("s = Shape (x) e = Expand (half, s) y = ScatterND (e, corner, lone)", "index_put", True),
    ],
)
def test_neighbours_become_one_call_only_where_that_is_exact(tmp_path, body, text, is_written):
    numbers = {"half": 0.5, "nothing": 0, "unit": 1, "lone": [7]}
    integers = {
        "one": [1],
        "end": [4],
        "parts": [1, 3],
        "zero": 0,
        "two": 2,
        "minus": -1,
        "corner": [[0, -1]],
    }
    constants = {k: np.float32(v) for k, v in numbers.items()} | {k: np.int64(v) for k, v in integers.items()}
    model = parse(f"g (float[n,4] x) => (y) {{ {body} }}", **constants)
    assert_matches_ort(model, {"x": floats(3, 4)})
    unonnx.convert(model, tmp_path / "out")
    assert (text in (tmp_path / "out/model.py").read_text()) == is_written


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Pad", [constant([0, 1, 1, 0, 0, 2, -1, 0])], {"mode": "wrap"}),
        ("Pad", [constant([0, 1, 1, 0, 0, 2, -1, 0]), np.float32(2)], {}),
        ("Slice", [constant([-9]), constant([-99]), constant([1]), constant([-1])], {}),
        ("Split", [], {"axis": 1, "num_outputs": 2, "outputs": 2}),
        ("ReduceMax", [constant([1])], {}),
        ("ReduceProd", [constant([1, 2])], {}),
        ("LogSoftmax", [], {}),
        ("CumSum", [constant(1)], {"exclusive": 1}),
        ("TopK", [constant([2])], {"outputs": 2}),
        ("GatherND", [ints(0, -1)[:, None]], {"batch_dims": 1}),
        ("ScatterND", [ints(0, 0)[:, None], floats(2, 4, 2, 2)], {"reduction": "max"}),
        ("TensorScatter", [floats(2, 4, 1, 2), ints(0, 1)], {"opset": 24}),
        ("ReverseSequence", [ints(1, 2, 2, 1)], {}),
        ("DepthToSpace", [], {"blocksize": 2}),
    ],
)
@pytest.mark.slow
def test_helpers_trace_and_differentiate(op, operands, attributes):
    model, feed = one_node(op, Given(floats(2, 4, 2, 2), "dynamic"), *operands, **attributes)
    module, inputs = unonnx.to_torch(model), [torch.tensor(array) for array in feed.values()]
    torch.testing.assert_close(
        torch.compile(module, fullgraph=True, backend="eager")(*inputs), module(*inputs)
    )
    module(*(x.to("meta") for x in inputs))
    x, *others = (x.double() if x.is_floating_point() else x for x in inputs)
    assert torch.autograd.gradcheck(lambda x: module(x, *others), x.requires_grad_(), fast_mode=True)

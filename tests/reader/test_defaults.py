"""An initializer that is also an input, and that no layer owns, is an optional argument."""

import inspect

import numpy as np
import onnx
import pytest
from support.burn import Verdict, against_ort, judge
from support.models import floats, parse
from support.oracle import assert_matches_ort, assert_same, run_ort

import unonnx
from unonnx import backend


def parameters(model):
    return list(inspect.signature(backend.prepare(model).module.forward).parameters)


def scaled_layer():
    """The default comes first, and its copy must follow it."""
    return parse(
        """g (float[1] scale, float[n,3] x, float[3,2] w, float[2] b) => (y) {
            p = MatMul(x, w) h = Add(p, b) s = Identity(scale) d = Div(h, s) y = Add(d, scale) }""",
        scale=np.float32([2]),
        w=floats(3, 2),
        b=floats(2),
    )


def adapted():
    return parse(
        """g (float[n,3] x, float[3,r] a, float[r,3] b) => (y) {
            low = MatMul(x, a) up = MatMul(low, b) y = Add(x, up) }""",
        a=floats(3, 0),
        b=floats(0, 3),
    )


def test_it_comes_after_the_inputs_and_may_be_left_out():
    model, x = scaled_layer(), floats(4, 3)
    assert parameters(model) == ["x", "scale"]
    run = backend.prepare(model).run
    assert_same(list(run([x])), run_ort(model, {"x": x}))
    feed = {"x": x, "scale": np.float32([5])}
    assert_same(list(run(feed)), run_ort(model, feed))
    with pytest.raises(AssertionError, match=r"scale must have shape \[1\]"):
        run({"x": x, "scale": floats(3, 1, 1)})


def test_an_empty_adapter_can_be_replaced():
    x = floats(4, 3)
    assert_matches_ort(adapted(), {"x": x}, {"x": x, "a": floats(3, 2), "b": floats(2, 3)})


def test_integers_can_be_replaced():
    model = parse("g (float[6] x, int64[2] s) => (y) { r = Reshape(x, s) y = Softmax(r) }", s=[2, 3])
    assert_matches_ort(model, {"x": floats(6)}, {"x": floats(6), "s": np.array([3, 2])})


def test_a_file_that_lists_every_initializer_gets_no_arguments():
    model = parse(
        """g (float[n,6] x, int64[3] s, float[1,2,3] table, float[3,2] w) => (y) {
            r = Reshape(x, s) h = Add(r, table) y = MatMul(h, w) }""",
        s=[-1, 2, 3],
        table=floats(1, 2, 3),
        w=floats(3, 2),
    )
    assert parameters(model) == ["x"]
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(1), "unlisted"))
    assert parameters(model) == ["x", "s", "table"]
    model.ir_version = 3
    assert parameters(model) == ["x"]


def test_one_that_must_be_a_constant_stays_one(tmp_path):
    model = parse("g (float[6] x, int64[k] s) => (y) { r = Reshape(x, s) y = Relu(r) }", s=[2, 3])
    report = unonnx.convert(model, tmp_path / "crate", target="burn")
    assert any("had to stay constants" in note for note in report.notes)


def test_verify_checks_the_default(tmp_path):
    unonnx.convert(scaled_layer(), tmp_path / "out")
    assert unonnx.verify(scaled_layer(), tmp_path / "out").ok


@pytest.mark.rust
def test_on_burn(tmp_path):
    x = floats(4, 3)
    given = against_ort("given", scaled_layer(), {"x": x, "scale": np.float32([5])})
    given.feeds = [[x, np.float32([5])]]
    trials = [
        given,
        against_ort("left_out", scaled_layer(), {"x": x}),
        against_ort("adapted", adapted(), {"x": x}, {"x": x, "a": floats(3, 2), "b": floats(2, 3)}),
    ]
    assert judge(trials, tmp_path) == dict.fromkeys(["given", "left_out", "adapted"], Verdict("passed"))

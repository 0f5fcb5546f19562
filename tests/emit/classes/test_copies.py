"""A module that equals an earlier one is not written again. `Generated` checks each against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.nets import Generated, Net, block, stack

from unonnx.emit.classes import copies


@pytest.fixture
def written(monkeypatch):
    """The paths of the modules that were written."""
    paths, write = [], copies.write_module
    monkeypatch.delenv("UNONNX_DEBUG")
    monkeypatch.setattr(copies, "write_module", lambda s, m: paths.append(".".join(m.path)) or write(s, m))
    return paths


def test_equal_modules_are_written_only_where_their_neighbours_differ(tmp_path, written):
    net, model = stack([{}] * 6)
    assert Generated(model, tmp_path).keys == set(net.weights)
    assert set(written) == {"layers.0", "layers.1", "layers.5", ""}


@pytest.mark.parametrize(
    "odd", [{"gain": 0.75}, {"gain": 0.5, "hidden": 9}, {"gain": 0.5, "activation": "Sin"}]
)
def test_a_module_that_differs_in_one_thing_is_written(tmp_path, written, odd):
    Generated(stack([{"gain": 0.5}] * 3 + [odd, {"gain": 0.5}])[1], tmp_path)
    assert "layers.2" not in written
    assert "layers.3" in written


def test_attributes_and_the_order_of_operands_count(tmp_path, written):
    net = Net()
    x = net.op(None, "Sub", net.input("x", "batch", 4), net.constant(2))
    for index, (alpha, order) in enumerate([(0.1, 1), (0.1, 1), (0.2, 1), (0.1, -1)]):
        scope = f"/layers.{index}"
        y = net.op(scope, "Elu", net.linear(f"{scope}/fc", f"layers.{index}.fc", x), alpha=alpha)
        x = net.op(scope, "Sub", *[x, y][::order])
    Generated(net.model(net.op(None, "Mul", x, x)), tmp_path)
    assert set(written) == {"layers.0", "layers.2", "layers.3", ""}


def test_copies_read_their_own_inputs_and_weights(tmp_path, written):
    net = Net()
    x = net.op(None, "Add", net.input("x", "batch", 4), net.constant(2))
    for index in range(3):
        scope, fill = f"/layers.{index}", numpy_helper.from_array(np.float32([index + 2]))
        side = net.op(None, "ConstantOfShape", net.op(None, "Shape", x), value=fill)
        y = net.op(
            scope, "Mul", block(net, x, scope, f"layers.{index}"), net.weight(f"layers.{index}.gain", 4)
        )
        x = net.op(scope, "Add", y, net.op(None, "Cos", net.op(None, "Pow", side, x)))
    generated = Generated(net.model(x), tmp_path)
    assert {f"layers.{index}.gain" for index in range(3)} <= generated.keys
    assert "layers.1" not in written


def test_a_copy_whose_width_is_fixed_leaves_the_main_width_free(tmp_path, written):
    net = Net()

    def residual(x, key):
        y = net.op(f"/{key}", "Tanh", net.linear(f"/{key}/up", f"{key}.up", x, 16, 32))
        return net.op(f"/{key}", "Add", x, net.linear(f"/{key}/down", f"{key}.down", y, 32, 16))

    x = net.op(None, "Sin", net.linear("/stem", "stem", net.input("x", "batch", 16), 16, 16))
    for index in range(6):
        x = residual(x, f"layers.{index}")
    side = net.op(None, "Sin", "x")
    for index in range(2):
        side = residual(side, f"adapters.{index}")
    generated = Generated(net.model(net.linear("/head", "head", x, 16, 3), side), tmp_path)
    assert written[: written.index("")] == ["layers.0", "layers.1", "layers.5"]
    wider = type(generated.module)(dim=24)
    assert {layer.up.in_features for layer in wider.layers} == {24}
    assert {layer.up.in_features for layer in wider.adapters} == {16}


def test_a_copy_keeps_the_sign_of_a_zero_that_its_caller_divides_by(tmp_path, written):
    net, masks = Net(), []
    for key in ("a", "b"):
        y = net.linear(f"/{key}/fc", f"{key}.fc", net.input(key, "batch", 4))
        is_open = net.op(f"/{key}", "Greater", y, net.constant(0))
        masks.append(net.op(f"/{key}", "Where", is_open, net.constant(0), net.constant(-2)))
    Generated(net.model(net.linear("/fc", "fc", masks[0]), net.op(None, "Reciprocal", masks[1])), tmp_path)
    assert {"a", "b"} <= set(written)


def test_a_constant_that_a_layer_holds_counts_where_it_is_also_written_out(tmp_path, written):
    net = Net()
    x = net.op(None, "Sin", net.input("x", "batch", 4))
    for index in range(4):
        scope, scale = f"/layers.{index}", f"/layers.{index}/Constant_output_0"
        value = numpy_helper.from_array(np.float32([1, 2, 3, index]))
        net.nodes.append(helper.make_node("Constant", [], [scale], f"{scope}/Constant", value=value))
        y = net.op(scope, "LayerNormalization", net.linear(f"{scope}/fc", f"layers.{index}.fc", x), scale)
        x = net.op(scope, "Add", net.op(scope, "Sin", y), scale)
    Generated(net.model(x), tmp_path)


def test_equal_modules_may_call_a_layer_of_a_child_that_calls_it_too(tmp_path, written):
    net = Net()
    x = net.op(None, "Sin", net.input("x", "batch", 4))
    for index in range(4):
        scope, key = f"/layers.{index}", f"layers.{index}.inner"
        x = net.op(scope, "Sin", block(net, x, f"{scope}/inner", key, hidden=4))
        x = net.op(scope, "Cos", net.linear(f"{scope}/inner/down", f"{key}.down", x))
    assert Generated(net.model(x), tmp_path).keys == set(net.weights)

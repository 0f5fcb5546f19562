"""A variable is called what it is, where the graph or the author's names tell."""

import ast

import numpy as np
import pytest
from onnx import helper
from support.nets import Generated, Net, anonymous

import unonnx
from unonnx.emit.naming.words import item_name, part_nouns, result_noun


def lines_of(net, outputs, folder, class_name="Model"):
    return list(map(ast.unparse, Generated(net.model(*outputs), folder).method(class_name)))


def halves(net, x):
    net.nodes.append(helper.make_node("Split", [x], parts := ["left", "right"], axis=1, num_outputs=2))
    return parts


def targets(lines):
    return [line.partition(" = ")[0] for line in lines if " = " in line]


@pytest.mark.parametrize("is_swapped", [False, True])
def test_the_halves_of_a_modulation_are_a_scale_and_a_shift(is_swapped, tmp_path):
    net = Net()
    x, style = net.input("x", "batch", 4), net.input("style", "batch", 4)
    scale, shift = halves(net, net.linear("/fc", "fc", style, 4, 8))[:: -1 if is_swapped else 1]
    scaled = net.op("", "Mul", net.op("", "Add", scale, net.constant(1)), x)
    names = targets(lines_of(net, [net.op("", "Add", scaled, shift)], tmp_path))
    assert names == ["shift, scale" if is_swapped else "scale, shift"]


def test_the_half_that_is_squashed_is_the_gate(tmp_path):
    net = Net()
    value, gate = halves(net, net.linear("/fc", "fc", net.input("x", "batch", 4), 4, 8))
    result = net.op("", "Mul", net.op("", "Tanh", value), net.op("", "Sigmoid", gate))
    assert targets(lines_of(net, [result], tmp_path)) == ["x, gate"]


def test_attention_that_is_not_fused_has_its_usual_names(tmp_path):
    net = Net()
    x = net.input("x", "batch", 3, 4)
    query, key = (net.op("", op, x) for op in ("Tanh", "Erf"))
    scores = net.op("", "MatMul", query, net.op("", "Transpose", key, perm=[0, 2, 1]))
    weights = net.op("", "Softmax", scores, axis=-1)
    spread = net.op("", "Sub", query, net.op("", "Exp", key))
    outputs = [net.op("", "MatMul", weights, x), net.op("", "Exp", weights), spread]
    assert {"query", "key", "scores", "weights"} <= set(targets(lines_of(net, outputs, tmp_path)))


def test_its_projections_are_named_too_in_a_file_without_names(tmp_path):
    net = Net()
    x = net.input("x", "batch", 3, 4)
    query, key, value = (net.op(None, "MatMul", x, net.weight(name, 4, 4)) for name in "abc")
    scores = net.op(None, "MatMul", query, net.op(None, "Transpose", key, perm=[0, 2, 1]))
    weights = net.op(None, "Softmax", net.op(None, "Tanh", scores), axis=-1)
    keys = Generated(anonymous(net.model(net.op(None, "MatMul", weights, value))), tmp_path).keys
    assert {key.split(".")[-2] for key in keys} == {"query", "key", "value"}


@pytest.mark.parametrize(("sources", "name"), [(["pitch"] * 2, "pitch"), (["pitch", "energy"], "y")])
def test_a_parameter_takes_the_name_that_all_callers_have_for_it(sources, name, tmp_path):
    net = Net()
    x, side = net.op("", "Sin", net.input("x", "batch", 4)), net.input("side", "batch", 4)
    given = {noun: net.linear(f"/{noun}_proj", f"{noun}_proj", side) for noun in dict.fromkeys(sources)}
    for key, noun in zip(["first", "second"], sources, strict=True):
        x = net.op(f"/{key}", "Mul", net.linear(f"/{key}/fc", f"{key}.fc", x), given[noun])
    source = Generated(net.model(x, *given.values()), tmp_path).source
    assert f"def forward(self, x: Tensor, {name}: Tensor)" in source


def test_a_normal_sample_has_a_mean_and_a_log_std(tmp_path):
    net = Net()
    mean, log_std = halves(net, net.linear("/fc", "fc", net.input("x", "batch", 4), 4, 8))
    spread = net.op("", "Mul", net.op("", "RandomNormalLike", mean), net.op("", "Exp", log_std))
    unonnx.convert(net.model(net.op("", "Add", mean, spread)), tmp_path / "out")
    assert "mean, log_std = " in (tmp_path / "out" / "model.py").read_text()


def test_only_the_main_stream_is_x(tmp_path):
    net = Net()
    x, side = net.input("input", "batch", 4), net.input("side", "batch", 4)
    side = net.op("", "Exp", side)
    x = net.op("", "Tanh", net.linear("/fc", "fc", x))
    result = net.op("", "Mul", net.op("", "Sub", x, side), net.op("", "Add", x, side))
    assert {line[:12] for line in lines_of(net, [result], tmp_path)} >= {"y = side.exp", "x = torch.ta"}


@pytest.mark.parametrize(
    ("layer", "noun"),
    [
        ("conv_q", "query"), ("to_v", "value"), ("F0_conv", "f0"), ("gate_proj", "gate"),
        ("time_embedding", "time_emb"), ("conv1", ""), ("c_proj", ""), ("conv2_kxk", ""), ("down_proj", ""),
        ("_1", ""),
    ],
)  # fmt: skip
def test_a_layer_may_name_its_result(layer, noun):
    assert result_noun(layer) == noun


def test_a_fused_layer_may_name_its_parts():
    assert part_nouns("Wqkv") == part_nouns("query_key_value") == ["query", "key", "value"]
    assert part_nouns("gate_up_proj") == ["gate", "up"]
    assert part_nouns("pos_emb") == []


@pytest.mark.parametrize(
    ("modules", "item"),
    [
        ("norm_layers_1", "norm_layer_1"), ("convs1", "conv1"), ("branches", "branch"), ("layer", "layer"),
        ("decode", "block"), ("h", "block"), ("stage2", "block"), ("bodies", "body"),
    ],
)  # fmt: skip
def test_a_loop_variable_is_singular(modules, item):
    assert item_name(modules, is_alone=True) == item


def test_an_arctangent_that_is_moved_to_its_quadrant_is_a_phase(tmp_path):
    net = Net()
    x, y = net.input("x", "batch", 4), net.input("y", "batch", 4)
    angle = net.op("", "Atan", net.op("", "Div", y, x))
    turned = net.op("", "Add", angle, net.constant(3))
    phase = net.op("", "Where", net.op("", "Less", x, net.constant(0)), turned, angle)
    outputs = [net.op("", op, phase) for op in ("Exp", "Tanh")]
    assert targets(lines_of(net, outputs, tmp_path)) == ["angle", "phase"]


@pytest.mark.parametrize(("is_band", "name"), [(True, "window_mask"), (False, "mask")])
def test_only_a_mask_with_two_bounds_is_a_window(is_band, name, tmp_path):
    net = Net()
    x = net.input("x", "length", "length")
    zero, one, two = (net.constant(number, np.int64) for number in range(3))
    columns = net.op("", "Range", zero, net.op("", "Gather", net.op("", "Shape", x), zero), one)
    rows = net.op("", "Unsqueeze", columns, net.constant([1], np.int64))
    mask = net.op("", "LessOrEqual", columns, rows)
    if is_band:
        mask = net.op("", "And", mask, net.op("", "Greater", columns, net.op("", "Sub", rows, two)))
    outputs = [net.op("", "Where", mask, x, net.op("", op, x)) for op in ("Exp", "Tanh")]
    assert {target for target in targets(lines_of(net, outputs, tmp_path)) if "mask" in target} == {name}


def test_a_weight_without_a_key_is_called_by_its_use(tmp_path):
    net = Net()
    x = net.op("/block", "Tanh", net.input("x", "batch", 3, 4))
    query = net.op("/block/q_proj", "MatMul", x, net.weight("block.q_proj.weight", 4, 4))
    scores = net.op("/block", "MatMul", query, net.weight("onnx::MatMul_1", 1, 4, 5))
    scale = net.op("/block", "Exp", net.weight("onnx::Exp_2", 3, 5))
    angles = net.op("/block", "Mul", x, net.weight("onnx::Mul_3", 3, 4))
    outputs = [
        net.op("/block", "Mul", scores, scale),
        *(net.op("/block", op, angles) for op in ("Cos", "Sin")),
    ]
    keys = Generated(net.model(*outputs), tmp_path).keys
    assert keys == {f"block.{name}" for name in ("q_proj.weight", "stored_keys", "log_scale", "frequencies")}


@pytest.mark.parametrize(("child", "name"), [("norm", "residual"), ("mlp", "addend")])
def test_what_is_added_before_a_block_is_no_residual(child, name, tmp_path):
    net = Net()
    x, side = (net.op("", "Erf", net.input(given, "batch", 4)) for given in ("x", "side"))
    x = net.op("/unit", "Add", net.linear("/unit/fc", "unit.fc", x), side)
    x = net.op(
        f"/unit/{child}", "Mul", net.op(f"/unit/{child}", "Tanh", x), net.weight(f"unit.{child}.gain", 4)
    )
    assert f"x: Tensor, {name}: Tensor" in Generated(net.model(x), tmp_path).source


def test_a_width_that_no_layer_takes_in_is_not_hidden(tmp_path):
    net = Net()
    x, results = net.op("", "Erf", net.input("x", "batch", 4)), []
    for key, width in [("first", 3), ("second", 7)]:
        parts = [net.linear(f"/{key}/{n}", f"{key}.{n}", x, 4, w) for n, w in [("main", 5), ("side", width)]]
        results.append(net.op(f"/{key}", "Concat", *parts, axis=1))
    assert "side_dim: int" in Generated(net.model(*results), tmp_path).source

"""Which modules share a class. `Generated` holds each result against ONNX Runtime."""

import inspect
import re

import pytest
from support.compiler import files_of
from support.nets import Generated, Net, block, stack
from torch import nn


def arguments_of(module):
    return list(inspect.signature(type(module)).parameters.values())


def test_equal_modules_share_a_class_and_keep_their_keys(tmp_path):
    net, model = stack([{}] * 4)
    generated = Generated(model, tmp_path)
    assert generated.classes == ["Layer", "Model"]
    assert generated.keys == set(net.weights)
    assert isinstance(generated.module.layers, nn.Sequential)


def test_differences_become_constructor_arguments(tmp_path):
    generated = Generated(
        stack([{"hidden": 8 + i, "gain": 0.25 * (i + 1) + 0.1} for i in range(3)])[1], tmp_path
    )
    assert generated.classes == ["Layer", "Model"]
    assert [layer.up.out_features for layer in generated.module.layers] == [8, 9, 10]


def test_modules_that_compute_differently_do_not_share(tmp_path):
    generated = Generated(stack([{}, {"activation": "Cos"}, {}])[1], tmp_path)
    assert len(generated.classes) == 3


def test_what_all_instances_agree_on_is_no_argument(tmp_path):
    layers = Generated(stack([{"gain": 0.3}] * 3)[1], tmp_path).module.layers
    assert arguments_of(layers[0]) == []


def test_sizes_that_vary_together_are_one_argument(tmp_path):
    layers = Generated(stack([{"hidden": 6}, {"hidden": 7}])[1], tmp_path).module.layers
    assert [argument.name for argument in arguments_of(layers[0])] == ["hidden_dim"]
    built = type(layers[0])(11)
    assert (built.up.out_features, built.down.in_features) == (11, 11)


def test_a_constant_of_forward_is_kept_by_each_instance(tmp_path):
    layers = Generated(stack([{"gain": 0.25}, {"gain": 0.75}])[1], tmp_path).module.layers
    (argument,) = arguments_of(layers[0])
    assert [getattr(layer, argument.name) for layer in layers] == [0.25, 0.75]


def test_an_argument_keeps_the_default_of_the_library(tmp_path):
    net = Net()
    x = net.input("x", "batch", 2, 8, 8)
    for name, stride in [("first", 1), ("second", 2)]:
        weight = net.weight(f"{name}.conv.weight", 2, 2, 3, 3)
        x = net.op(f"/{name}/conv", "Conv", x, weight, strides=[stride] * 2)
        x = net.op(f"/{name}", "Add", x, net.op(f"/{name}", "Sin", x))
    module = Generated(net.model(x), tmp_path).module
    assert type(module.first) is type(module.second)
    assert [(argument.name, argument.default) for argument in arguments_of(module.first)] == [("stride", 1)]


def test_swapped_operands_are_another_computation(tmp_path):
    net = Net()
    x = net.input("x", "batch", 4)
    for name, step in [("a", 1), ("b", -1), ("c", 1)]:
        x = net.op(f"/{name}", "Sub", *[x, net.linear(f"/{name}/fc", f"{name}.fc", x)][::step])
    module = Generated(net.model(x), tmp_path).module
    assert type(module.a) is type(module.c) is not type(module.b)


def test_a_difference_in_a_child_is_passed_down(tmp_path):
    net = Net()
    x = net.input("x", "batch", 4)
    for name, hidden in [("encoder", 6), ("decoder", 7)]:
        x = block(net, x, f"/{name}/mlp", f"{name}.mlp", hidden)
        x = net.op(f"/{name}", "Mul", x, net.linear(f"/{name}/gate", f"{name}.gate", x))
    generated = Generated(net.model(x), tmp_path)
    assert len(generated.classes) == 3
    assert type(generated.module.encoder) is type(generated.module.decoder)
    assert type(generated.module.encoder)(11).mlp.up.out_features == 11


def test_instances_of_one_class_share_no_weights(tmp_path):
    net, model = stack([{}] * 3)
    assert len(list(Generated(model, tmp_path).module.parameters())) == len(net.weights)


def test_a_first_block_that_reads_an_input_shares_the_class_of_the_others(tmp_path):
    net = Net()
    x, gain = net.input("tokens", "batch", 4), net.op("", "Sin", net.input("style", "batch", 4))
    for index in range(3):
        scope = f"/layers.{index}"
        x = net.op(scope, "Mul", block(net, x, scope, f"layers.{index}"), gain)
    generated = Generated(net.model(x), tmp_path)
    assert len(generated.classes) == 2
    assert "for layer in self.layers:" in generated.source


def test_modules_that_join_any_number_of_tensors_share_a_class(tmp_path):
    net = Net()
    x = net.input("x", "batch", 4)
    for key, count in (("left", 2), ("right", 4)):
        parts = [net.linear(f"/{key}/{name}", f"{key}.{name}", x) for name in "abcd"[:count]]
        joined = net.op(f"/{key}/root", "Concat", *parts, axis=1)
        x = net.op(f"/{key}/root", "Tanh", net.linear(f"/{key}/root/fc", f"{key}.root.fc", joined, 4 * count))
    generated = Generated(net.model(x), tmp_path)
    assert generated.classes.count("Root") == 1 == generated.source.count("torch.cat(features")


def test_a_nameless_block_without_its_first_norm_shares_the_class_of_the_others(tmp_path):
    net = Net()
    x = net.op(None, "Sin", net.input("x", "batch", 4))
    for index in range(4):
        scope, key = f"/layers.{index}", f"layers.{index}"
        for part in ("mix", "mlp"):
            y = x
            if index or part == "mlp":
                y = net.op(scope, "LayerNormalization", x, net.weight(f"{len(net.nodes)}00", 4))
            x = net.op(scope, "Add", x, block(net, y, f"{scope}/{part}", f"{key}.{part}"))
    source = Generated(net.model(x), tmp_path).source
    assert "if has_norm1 else nn.Identity()" in source


@pytest.mark.parametrize("target", ["torch", "burn"])
def test_a_list_of_one_module_shares_the_class_of_longer_ones(target):
    net = Net()
    x, gain = (net.op("", "Sin", net.input(name, "batch", 4)) for name in ("x", "gain"))
    for stage, depth in enumerate([1, 2, 3]):
        x = net.linear(f"/stages.{stage}/fc", f"stages.{stage}.fc", x)
        for index in range(depth):
            scope, key = f"/stages.{stage}/blocks.{index}", f"stages.{stage}.blocks.{index}"
            x = net.op(scope, "Mul", block(net, x, scope, key), gain)
    source = files_of(net.model(x), target=target)["model.py" if target == "torch" else "src/model.rs"]
    assert len(re.findall(r"^(class|pub struct) ", source, re.MULTILINE)) == 3

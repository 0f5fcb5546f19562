"""Constructor arguments are few, and follow from one another where they can."""

import ast
import inspect

import torch
from support.convnets import conv, convnet, listed, staged
from support.nets import Generated, Net


def names_of(module):
    return list(inspect.signature(type(module)).parameters)


def test_a_multiple_and_a_padding_are_no_arguments(tmp_path):
    blocks = listed({"outputs": 6, "kernel": 5}, {"outputs": 5}, {"outputs": 7, "kernel": 1})
    generated = Generated(convnet(blocks)[1], tmp_path)
    assert names_of(generated.module.blocks[0]) == ["in_channels", "out_channels", "kernel_size"]
    built = type(generated.module.blocks[0])(9, 2, 7)
    assert (built.mix.in_channels, built.mix.padding) == (18, (3, 3))


def test_a_formula_that_one_instance_breaks_is_not_taken(tmp_path):
    blocks = listed({"outputs": 6}, {"outputs": 5}, {"outputs": 7, "hidden": 11})
    module = Generated(convnet(blocks)[1], tmp_path).module
    assert names_of(module.blocks[0]) == ["in_channels", "hidden_channels", "out_channels"]


def test_stages_of_different_depths_share_a_class(tmp_path):
    stages = [[{"outputs": width}, *[{}] * more] for width, more in [(6, 1), (5, 3), (7, 2)]]
    module = Generated(convnet(staged(*stages))[1], tmp_path).module
    assert names_of(module.stages[0]) == ["in_channels", "out_channels", "depth"]
    assert [block.project.out_channels for block in type(module.stages[0])(3, 9, 5).blocks] == [9] * 5


def test_a_width_that_grows_evenly_follows_the_index(tmp_path):
    generated = Generated(convnet(listed(*({"hidden": 5 + 2 * i} for i in range(5))))[1], tmp_path)
    assert "(5 + i * 2) for i in range(5)" in generated.source


def test_sizes_are_read_from_the_tensor(tmp_path):
    net = Net()
    x = net.input("x", "batch", 2, 8, 12)
    for index, (height, width) in enumerate([(8, 12), (4, 6)]):
        scope = f"/layers.{index}"
        folded = net.constant([0, 2, height // 2, 2, width // 2, 2], "int64")
        y = net.op(scope, "Reshape", conv(net, f"layers.{index}.conv", x, 2, 2), folded)
        x = net.op(scope, "ReduceMax", y, net.constant([3, 5], "int64"), keepdims=0)
    generated = Generated(net.model(x), tmp_path)
    assert names_of(generated.module.layers[0]) == []
    assert "height // 2, 2, width // 2, 2" in generated.source


def test_layers_that_differ_in_one_setting_are_built_from_a_list_of_it(tmp_path):
    net = Net()
    x = net.input("x", "batch", 2, 8, 8)
    for index, dilation in enumerate([1, 4, 2]):
        x = conv(net, f"convs.{index}", x, 2, 2, kernel=3, dilation=dilation)
    assert "for dilation in [1, 4, 2]" in Generated(net.model(x), tmp_path).source


def test_a_usual_multiple_is_a_ratio_with_a_default(tmp_path):
    blocks = listed({"outputs": 6, "hidden": 4}, {"outputs": 5}, {"outputs": 7}, {"outputs": 9}, {})
    module = Generated(convnet(blocks)[1], tmp_path).module
    assert names_of(module.blocks[0]) == ["in_channels", "out_channels", "expand_ratio"]
    assert type(module.blocks[0])(11, 3).mix.in_channels == 22


def test_the_width_of_a_concatenation_follows_from_its_parts(tmp_path):
    net = Net()
    x, width = net.input("x", "batch", 2, 4, 4), 2
    for index, (hidden, outputs) in enumerate([(3, 7), (5, 11), (6, 4)]):
        key, scope = f"layers.{index}", f"/layers.{index}"
        y = conv(net, f"{key}.reduce", x, width, hidden)
        joined = net.op(scope, "Concat", x, y, conv(net, f"{key}.mix", y, hidden, hidden, 3), axis=1)
        x, width = conv(net, f"{key}.project", joined, width + 2 * hidden, outputs), outputs
    layer = Generated(net.model(x), tmp_path).module.layers[0]
    assert names_of(layer) == ["in_channels", "hidden_channels", "out_channels"]
    assert type(layer)(10, 1, 2).project.in_channels == 12


def test_a_residual_on_the_first_channels_needs_no_argument(tmp_path):
    net = Net()
    x, width = net.input("x", "batch", 2, 4, 4), 2
    for index, outputs in enumerate([5, 7, 13]):
        scope = f"/layers.{index}"
        y = conv(net, f"layers.{index}.conv", x, width, outputs)
        net.op(scope, "Split", y, net.constant([width, outputs - width], "int64"), axis=1)
        net.nodes[-1].output.append(f"rest{index}")
        first, rest = net.nodes[-1].output
        x, width = net.op(scope, "Concat", net.op(scope, "Add", first, x), rest, axis=1), outputs
    layer = Generated(net.model(x), tmp_path).module.layers[0]
    assert names_of(layer) == ["in_channels", "out_channels"]
    assert type(layer)(3, 20)(torch.ones(1, 3, 2, 2)).shape == (1, 20, 2, 2)


def test_settings_of_a_list_are_one_argument_and_pairs_come_from_two_loops(tmp_path):
    net = Net()
    x, width = net.input("x", "batch", 2, 8, 8), 2
    rows = [(kernel, dilations) for kernel in (3, 5) for dilations in [(1, 2), (2, 5), (3, 1)]]
    for index, (kernel, dilations) in enumerate(rows):
        for at, dilation in enumerate(dilations):
            y = conv(net, f"blocks.{index}.convs.{at}", x, width, width, kernel, dilation=dilation)
            x = net.op(f"/blocks.{index}", "Add", net.op(f"/blocks.{index}", "Tanh", y), x)
    generated = Generated(net.model(x), tmp_path)
    assert names_of(generated.module.blocks[0]) == ["kernel_size", "dilations"]
    assert "for kernel_size in [3, 5]" in generated.source
    assert "for dilations in [(1, 2), (2, 5), (3, 1)]" in generated.source


def test_a_fixed_length_that_stands_twice_is_read_from_the_tensor(tmp_path):
    net = Net()
    x = net.input("x", "batch", "frames", 13, 4)
    for index in range(2):
        scope = f"/layers.{index}"
        y = net.op(scope, "MatMul", x, net.weight(f"layers.{index}.fc.weight", 4, 12))
        parts = [
            net.op(scope, "Reshape", v, net.constant([0, 0, 13, n, 4], "int64")) for v, n in ((y, 3), (x, 1))
        ]
        y = net.op(scope, "Reshape", net.op(scope, "Mul", *parts), net.constant([0, 0, 13, 4, 3], "int64"))
        x = net.op(scope, "ReduceMax", y, net.constant([4], "int64"), keepdims=0)
    generated = Generated(net.model(x), tmp_path)
    assert "13" not in ast.unparse(generated.method("Layer"))

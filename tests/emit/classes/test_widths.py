"""A model's main widths are arguments of its class, and another value gives a model that runs."""

import inspect

import torch
from support.compiler import load_package
from support.convnets import convnet, listed
from support.nets import Generated, Net, block
from support.paths import DEMO

import unonnx

BLOCKS = listed({"residual": True}, {"outputs": 16, "stride": 2, "shortcut": True}, {"residual": True})


def defaults_of(module):
    return {name: p.default for name, p in inspect.signature(type(module)).parameters.items()}


def test_a_convolutional_network_has_its_channels_and_classes(tmp_path):
    module = Generated(convnet(BLOCKS, width=8, classes=16)[1], tmp_path).module
    assert defaults_of(module) == {"channels": 8, "num_classes": 16}
    changed = type(module)(channels=3, num_classes=5)
    assert changed.blocks[2].project.out_channels == 6
    assert changed(torch.ones(2, 2, 8, 8)).shape == (2, 5)


def test_a_transformer_grows_by_heads(tmp_path):
    unonnx.convert(DEMO, tmp_path / "out")
    module, ids = load_package(tmp_path / "out"), torch.ones(2, 5, dtype=torch.int64)
    assert defaults_of(module) == {"dim": 32, "num_classes": 3}
    wider = type(module)(dim=40)
    assert wider.layers[1].up.out_features == 160
    assert wider(ids, ids).shape == (2, 3)


def test_a_width_that_the_input_fixes_is_no_argument(tmp_path):
    net = Net()
    x = net.input("x", "batch", 4)
    for index in range(6):
        x = block(net, x, f"/layers.{index}", f"layers.{index}", hidden=16)
    module = Generated(net.model(x), tmp_path).module
    assert 4 not in defaults_of(module).values()


def test_a_sequence_as_long_as_it_is_wide_does_not_fix_the_width(tmp_path):
    net = Net()
    x = net.op("/stem", "MatMul", net.input("x", "batch", 8, 2), net.weight("stem.weight", 2, 8))
    for index in range(4):
        y = net.op(f"/norms.{index}", "LayerNormalization", x, net.weight(f"norms.{index}.weight", 8))
        x = net.op(
            None, "Add", x, net.op(f"/fcs.{index}", "MatMul", y, net.weight(f"fcs.{index}.weight", 8, 8))
        )
    module = Generated(net.model(x), tmp_path).module
    assert type(module)(dim=5)(torch.ones(2, 8, 2)).shape == (2, 8, 5)

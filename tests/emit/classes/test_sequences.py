"""Sequences of plain layers: one that recurs is a class, and one may end with an optional layer."""

from itertools import chain, pairwise

import pytest
import torch
from support.nets import Generated, Net
from support.torch_exports import exported
from torch import nn


def conv_relu(inputs, outputs, *, activate=True):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 1), nn.Identity(), nn.ReLU() if activate else nn.Identity()
    )


class Towers(nn.Module):
    def __init__(self, count):
        super().__init__()
        for index, name in enumerate("abcdefg"[:count]):
            self.add_module(f"tower_{name}", conv_relu(2, 3 + index))

    def forward(self, x):
        return torch.cat([tower(x) for tower in self.children()], 1)


class Pair(nn.Module):
    def __init__(self, *, activate):
        super().__init__()
        self.first, self.second = (conv_relu(2, 2, activate=activate) for _ in range(2))

    def forward(self, x):
        return self.first(x) * self.second(x)


def generated(module, folder):
    return Generated(exported(module, torch.ones(2, 2, 4, 4), input_names=["x"]), folder)


@pytest.mark.parametrize(("count", "classes"), [(3, ["Model"]), (7, ["ConvRelu", "Model"])])
def test_a_sequence_that_recurs_often_is_a_class(tmp_path, count, classes):
    result = generated(original := Towers(count), tmp_path)
    assert result.classes == classes
    assert result.keys == set(original.state_dict())
    assert isinstance(result.module.tower_a, nn.Sequential)


def test_a_last_layer_may_be_left_out(tmp_path):
    result = generated(original := nn.Sequential(Pair(activate=True), Pair(activate=False)), tmp_path)
    assert len(result.classes) == 2
    assert "nn.ReLU() if activate else nn.Identity()" in result.source
    assert result.keys == set(original.state_dict())


class Shortcut(nn.Module):
    def __init__(self, first):
        super().__init__()
        self.conv, self.shortcut = nn.Conv2d(2, 2, 1), nn.Sequential(first, nn.Conv2d(2, 2, 1))

    def forward(self, x):
        return self.conv(x) + self.shortcut(x)


def test_a_layer_may_stand_where_other_instances_have_a_gap(tmp_path):
    original = nn.Sequential(Shortcut(nn.Identity()), Shortcut(nn.MaxPool2d(3, 1, 1)))
    result = generated(original, tmp_path)
    assert len(result.classes) == 2
    assert "if has_pool else nn.Identity()" in result.source
    assert result.keys == set(original.state_dict())


def with_bodies(bodies, *, runs_again=False):
    """Blocks around a list with a linear layer for each L, a norm for each N and a gap for each dash."""
    net = Net()
    x = net.op(None, "Sin", net.input("x", "batch", 4))

    def item(block, at, x):
        scope, key = f"/blocks.{block}/body.{at}", f"blocks.{block}.body.{at}"
        if bodies[block][at] == "L":
            return net.linear(scope, key, x)
        parts = (net.weight(f"{key}.{name}", 4) for name in ("weight", "bias"))
        return net.op(scope, "LayerNormalization", x, *parts)

    for block, body in enumerate(bodies):
        scope, places = f"/blocks.{block}", [at for at, letter in enumerate(body) if letter != "-"]
        x = net.linear(f"{scope}/up", f"blocks.{block}.up", x)
        for at in places:
            x = item(block, at, x)
        for at in places if runs_again else ():
            x = net.op(scope, "Sub", net.op(scope, "Sin", item(block, at, x)), x)
        x = net.op(scope, "Cos", net.linear(f"{scope}/down", f"blocks.{block}.down", x))
    return net, net.model(x)


@pytest.mark.parametrize("bodies", [("LLL", "LLL--N", "LLLN"), ("LLL-N", "LLL--N", "LLL")])
def test_a_last_layer_keeps_its_place_after_fewer_gaps(tmp_path, bodies):
    net, model = with_bodies(bodies)
    assert Generated(model, tmp_path).keys == set(net.weights)


def test_a_loop_over_a_sequence_has_no_round_for_a_layer_that_only_a_peer_has(tmp_path):
    net, model = with_bodies(("LLL", "LLLN"), runs_again=True)
    assert Generated(model, tmp_path).keys == set(net.weights)


@pytest.mark.parametrize(("widths", "takes_turns"), [([2, 2, 2, 2], True), ([2, 2, 2, 3], False)])
def test_two_layers_that_take_turns_are_written_once(tmp_path, widths, takes_turns):
    original = nn.Module()
    pairs = ((nn.Conv2d(a, b, 1), nn.PReLU(b)) for a, b in pairwise(widths))
    original.layers = nn.Sequential(*chain.from_iterable(pairs))
    original.forward = lambda x: original.layers(x) * 2
    result = generated(original, tmp_path)
    assert ("if i % 2 == 0 else" in result.source) == takes_turns
    assert result.keys == set(original.state_dict())

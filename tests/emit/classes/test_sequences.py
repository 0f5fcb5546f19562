"""Sequences of plain layers: one that recurs is a class, and one may end with an optional layer."""

import pytest
import torch
from support.nets import Generated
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

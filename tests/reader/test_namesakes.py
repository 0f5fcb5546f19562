"""Modules in containers that are never called share a scope, but keep their own keys."""

import pytest
import torch
from support.nets import Generated
from support.torch_exports import exported
from torch import nn


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(4, 6), nn.Linear(6, 4)

    def forward(self, x):
        return self.down(self.up(x.sin()).tanh())


class Dictionaries(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.ModuleDict({"norm": nn.LayerNorm(4), "mlp": Mlp()}) for _ in range(3))

    def forward(self, x):
        for layer in self.layers:
            x = x + layer["mlp"](layer["norm"](x))
        return x


class BackToBack(Dictionaries):
    def forward(self, x):
        for layer in self.layers:
            x = layer["mlp"](x)
        for layer in self.layers:
            x = layer["norm"](x).sin()
        return x


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Dictionaries() for _ in range(2))

    def forward(self, x):
        return self.layers[1](self.layers[0](x))


@pytest.mark.parametrize("kind", [Dictionaries, BackToBack, Nested])
def test_a_list_of_dictionaries_keeps_its_keys(kind, tmp_path):
    torch.manual_seed(0)
    author = kind().eval()
    for parameter in author.parameters():
        nn.init.normal_(parameter, std=0.4)
    state = Generated(exported(author, torch.randn(2, 3, 4)), tmp_path).module.state_dict()
    torch.testing.assert_close(dict(state), dict(author.state_dict()), rtol=0, atol=0)

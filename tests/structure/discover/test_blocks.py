"""The blocks of common kinds of network are found again once every name is gone."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from support.nets import Generated, anonymous
from support.torch_exports import exported
from torch import nn
from torch.nn import functional as F


class Squeeze(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.down, self.up = nn.Conv2d(width, 2, 1), nn.Conv2d(2, width, 1)

    def forward(self, x):
        return x * self.up(self.down(x.mean((2, 3), keepdim=True)).relu()).sigmoid()


class Inverted(nn.Module):
    def __init__(self, before, after, swapped=False):
        super().__init__()
        self.swapped, self.is_residual = swapped, before == after
        self.widen, self.narrow = nn.Conv2d(before, 8, 1), nn.Conv2d(8, after, 1)
        self.mix, self.gate = nn.Conv2d(8, 8, 3, padding=1, groups=8), Squeeze(8)

    def forward(self, x):
        y = self.narrow(self.gate(self.mix(self.widen(x).relu()).relu()))
        return y if not self.is_residual else y + x if self.swapped else x + y


class Basic(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.a, self.b = nn.Conv2d(before, after, 3, padding=1), nn.Conv2d(after, after, 3, padding=1)
        self.shortcut = nn.Conv2d(before, after, 1) if before != after else nn.Identity()

    def forward(self, x):
        return (self.b(self.a(x).relu()) + self.shortcut(x)).relu()


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(4, 4) for _ in range(4))

    def forward(self, x):
        return self.out((self.q(x) @ self.k(x).transpose(-1, -2)).softmax(-1) @ self.v(x))


class Mlp(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(4, 6), nn.GELU(), nn.Linear(6, 4))


class Layer(nn.Module):
    def __init__(self, is_prenorm):
        super().__init__()
        self.is_prenorm, self.attention, self.mlp = is_prenorm, Attention(), Mlp()
        self.a, self.b = nn.LayerNorm(4), nn.LayerNorm(4)

    def forward(self, x):
        for norm, inner in ((self.a, self.attention), (self.b, self.mlp)):
            x = x + inner(norm(x)) if self.is_prenorm else norm(x + inner(x))
        return x


class Mixing(nn.Module):
    def __init__(self):
        super().__init__()
        self.space, self.channels = nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.Conv2d(4, 4, 1)

    def forward(self, x):
        return self.channels(x + self.space(x).relu()).relu()


class Stage(nn.Sequential):
    pass


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(Basic(4, 4) for _ in range(3))
        self.up = nn.ModuleList(Basic(8, 4) for _ in range(2))

    def forward(self, x):
        skips = []
        for block in self.down[:-1]:
            skips.append(x := block(x))
            x = F.max_pool2d(x, 2)
        x = self.down[-1](x)
        for block in self.up:
            x = block(torch.cat([F.interpolate(x, scale_factor=2.0), skips.pop()], 1))
        return x


class Double(nn.Sequential):
    def __init__(self, width):
        super().__init__(
            nn.Conv2d(width, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 4, 3, padding=1), nn.ReLU()
        )


class PlainUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = (nn.ModuleList(Double(width) for _ in range(3)) for width in (4, 8))
        self.middle, self.grow = Double(4), nn.ModuleList(nn.ConvTranspose2d(4, 4, 2, 2) for _ in range(3))

    def forward(self, x):
        x, skips = x.repeat(1, 1, 2, 2), []
        for block in self.down:
            skips.append(x := block(x))
            x = F.max_pool2d(x, 2)
        x = self.middle(x)
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([grow(x), skips.pop()], 1))
        return x


class CrossStage(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.widen, self.mix = nn.Conv2d(4, 8, 1), nn.Conv2d(8, 4, 1)
        self.blocks = nn.Sequential(*(Basic(4, 4) for _ in range(depth)))

    def forward(self, x):
        x, y = self.widen(x).relu().chunk(2, 1)
        return self.mix(torch.cat([self.blocks(x), y], 1)).relu()


class Parallel(nn.Module):
    """Its terms are added one by one."""

    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv2d(4, 4, 3, padding=1) for _ in range(4))

    def forward(self, x):
        y = x
        for branch in self.branches:
            y = y + branch(x)
        return y.relu()


class Widening(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.a, self.b = nn.Conv2d(width, 6, 1), nn.Conv2d(6, width + 1, 3, padding=1)

    def forward(self, x):
        same, new = self.b(self.a(x).relu()).split([x.shape[1], 1], 1)
        return torch.cat([same + x, new], 1)


class Flattening(nn.Module):
    """It works on a sequence, and gives back a grid."""

    def __init__(self):
        super().__init__()
        self.attention, self.mlp = Attention(), Mlp()

    def forward(self, x):
        y = (x + self.attention(x)).flatten(1, 2)
        return (y + self.mlp(y)).reshape(x.shape)


class Merging(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.reduce = nn.LayerNorm(16), nn.Linear(16, 4)

    def forward(self, x):
        batch, height, width, _ = x.shape
        x = x.reshape(batch, height // 2, 2, width // 2, 2, 4).permute(0, 1, 3, 4, 2, 5)
        return self.reduce(self.norm(x.flatten(3)))


def merging_stages():
    stages = (Stage(*[Merging()] * (index > 0), Flattening(), Flattening()) for index in range(3))
    return nn.Sequential(nn.ZeroPad3d((0, 0, 2, 2, 2, 2)), *stages)


NETWORKS = {
    "plain_unet": PlainUNet,
    "cross_stage": lambda: nn.Sequential(CrossStage(1), CrossStage(3), CrossStage(2)),
    "parallel": lambda: nn.Sequential(*(Parallel() for _ in range(3))),
    "widening": lambda: nn.Sequential(*(Widening(width) for width in (4, 5, 6))),
    "merging": merging_stages,
    "resnet": lambda: nn.Sequential(
        *(Stage(Basic(width - 1, width), Basic(width, width)) for width in (5, 6, 7))
    ),
    "mobilenet": lambda: nn.Sequential(*(Stage(Inverted(w - 1, w), Inverted(w, w)) for w in (5, 6))),
    "prenorm": lambda: nn.Sequential(*(Layer(True) for _ in range(3)), nn.LayerNorm(4)),
    "postnorm": lambda: nn.Sequential(nn.LayerNorm(4), *(Layer(False) for _ in range(3))),
    "mixer": lambda: nn.Sequential(*(Mixing() for _ in range(3)), nn.AdaptiveAvgPool2d(1)),
    "unet": UNet,
}


def nameless(author, folder):
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in author.parameters():
            parameter.normal_(std=0.3)
    return Generated(anonymous(exported(author.eval(), torch.randn(2, 4, 4, 4))), folder)


def weights_in(module):
    return frozenset(
        np.sort(parameter.detach().numpy().ravel()).tobytes() for parameter in module.parameters()
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_each_block_is_a_module(name, tmp_path):
    author = NETWORKS[name]()
    found = {weights_in(module) for module in nameless(author, tmp_path).module.modules()}
    missing = defaultdict(int)
    for module in author.modules():
        if type(module).__module__ == __name__ and weights_in(module) not in found:
            missing[type(module).__name__] += 1
    assert not missing


def test_stages_share_a_class_whose_first_has_no_downsampling(tmp_path):
    stages = nameless(merging_stages(), tmp_path).module.stages
    assert len({type(stage) for stage in stages}) == 1
    assert [isinstance(stage.downsample, nn.Identity) for stage in stages] == [True, False, False]
    assert len({type(block) for stage in stages for block in stage.layers}) == 1


def test_a_list_of_one_block_is_of_the_class_of_longer_ones(tmp_path):
    blocks = nameless(NETWORKS["cross_stage"](), tmp_path).module.blocks
    assert len({type(block) for block in blocks}) == 1
    assert [len(block.blocks) for block in blocks] == [1, 3, 2]


def test_blocks_of_other_designs_have_other_classes(tmp_path):
    author = nn.Sequential(Inverted(4, 4), Inverted(4, 4), Widening(4), Widening(5), Basic(6, 6), Basic(6, 6))
    module = nameless(author, tmp_path).module
    classes = {weights_in(inner): type(inner) for inner in module.modules()}
    found = {(type(inner), classes[weights_in(inner)]) for inner in [*author, author[0].gate]}
    assert len(found) == len({generated for _, generated in found}) == 4


def test_like_terms_of_a_sum_are_a_list(tmp_path):
    module = nameless(NETWORKS["parallel"](), tmp_path).module
    assert [len(block.branches) for block in module.blocks] == [4, 4, 4]


def test_blocks_that_take_turns_with_other_steps_are_lists(tmp_path):
    module = nameless(PlainUNet(), tmp_path).module
    lengths = {
        name: len(child) for name, child in module.named_children() if isinstance(child, nn.ModuleList)
    }
    assert lengths == {"down_blocks": 3, "upsamples": 3, "up_blocks": 3}


def test_the_order_of_operands_makes_no_other_class(tmp_path):
    module = nameless(nn.Sequential(*(Inverted(4, 4, index % 2) for index in range(4))), tmp_path).module
    assert len(module.blocks) == 4
    assert len({type(block) for block in module.blocks}) == 1


def test_a_convolution_with_its_norm_and_activation_is_a_class(tmp_path):
    layers = [(nn.Conv2d(4, 4, size), nn.GroupNorm(2, 4), nn.ReLU()) for size in (1, 2, 1)]
    module = nameless(nn.Sequential(*(layer for group in layers for layer in group)), tmp_path).module
    units = [inner for inner in module.modules() if hasattr(inner, "norm")]
    assert len(units) == 3
    assert len({type(unit) for unit in units}) == 1


def test_a_layer_that_is_called_again_exists_once(tmp_path):
    author = nn.Sequential(*[Layer(True)] * 3)
    generated = nameless(author, tmp_path)
    assert weights_in(generated.module.layer) == weights_in(author)
    assert "for _ in range(3):" in generated.source.partition("class Model")[2]

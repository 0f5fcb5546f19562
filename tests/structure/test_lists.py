"""A module that the author called is called, so that its hooks fire."""

import pytest
import torch
from support.nets import Generated
from support.torch_exports import EXPORTERS, exported
from torch import nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Permute(nn.Module):
    def forward(self, x):
        return x.permute(0, 1, 3, 2)


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.gamma = nn.Parameter(torch.randn(4, 1, 1))

    def forward(self, x):
        return x * self.gamma


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Summed(nn.Sequential):
    def forward(self, x):
        return self[0](x) + self[1](x)


def unit(*rest):
    return nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), *rest)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(unit(nn.Hardswish()), Permute(), unit())
        self.scale = Scale()

    def forward(self, x):
        return x + self.scale(self.block(x))


class Lists(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(unit(nn.ReLU()), Residual(), nn.Sequential(Residual()))
        self.down = nn.Sequential(ChannelNorm(4), nn.Conv2d(4, 4, 1))
        self.both = Summed(unit(), unit(nn.Tanh()))
        self.shared = nn.Sequential(*(unit(activation) for activation in [nn.ELU()] * 2))
        self.classifier = nn.Sequential(nn.Dropout(), nn.Linear(3, 2))

    def forward(self, x):
        return self.classifier(self.shared(self.both(self.down(self.features(x)))))


def silent_modules(module, x):
    silent = dict(module.named_modules())
    for name, inner in list(silent.items()):
        inner.register_forward_hook(lambda *_, name=name: silent.pop(name, None) and None)
    module(x)
    return set(silent)


def converted(author, x, folder, exporter="torchscript"):
    with torch.no_grad():
        for parameter in author.parameters():
            parameter.normal_(std=0.4)
    model = exported(author.eval(), x, exporter=exporter)
    return Generated(model, folder)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_every_module_is_called(exporter, tmp_path):
    author, x = Lists(), torch.randn(2, 4, 3, 3)
    generated = converted(author, x, tmp_path, exporter)
    assert silent_modules(generated.module, x) == set()
    assert generated.keys <= set(author.state_dict())
    assert type(generated.module.features) is nn.Sequential

    seen = []
    for module in (author, generated.module):
        module.features[1].block.register_forward_hook(lambda _, inputs, result: seen.append(result))
        module(x)
    torch.testing.assert_close(*seen)


class DenseLayer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(width, 5, 1), nn.Conv2d(5, 2, 3, padding=1)

    def forward(self, features):
        return self.conv2(self.conv1(torch.cat(features, 1)).relu())


class DenseBlock(nn.ModuleDict):
    def __init__(self, width, depth):
        super().__init__({f"layer{i + 1}": DenseLayer(width + 2 * i) for i in range(depth)})

    def forward(self, x):
        features = [x]
        for layer in self.values():
            features.append(layer(features))
        return torch.cat(features, 1)


def test_numbered_children_are_a_loop_under_their_own_keys(tmp_path):
    author, x = nn.Sequential(DenseBlock(4, 4), DenseBlock(12, 11)), torch.randn(2, 4, 3, 3)
    generated = converted(author, x, tmp_path)
    assert generated.keys == set(author.state_dict())
    assert len(generated.classes) == 3
    assert generated.source.count("torch.cat(features") == 2
    assert silent_modules(generated.module, x) == set()


class Recurrent(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell(4, 6)

    def forward(self, x):
        state, outputs = None, []
        for step in range(x.shape[1]):
            state = self.cell(x[:, step], state)
            outputs.append(state[0] if isinstance(state, tuple) else state)
        return torch.stack(outputs, 1)


@pytest.mark.parametrize("cell", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_a_cell_is_called_in_a_loop(cell, tmp_path):
    generated = converted(Recurrent(cell), torch.randn(2, 30, 4), tmp_path)
    assert "for step in range(" in generated.source
    assert generated.source.count("self.cell") <= 4


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return self.second(self.first(x).tanh()).tanh()


class NumberedStage(nn.Module):
    def __init__(self, depth):
        super().__init__()
        for number in range(1, depth + 1):
            self.add_module(f"b{number}", Pair())

    def forward(self, x):
        for block in self.children():
            x = block(x)
        return x


def test_stages_of_numbered_blocks_share_a_class_whatever_their_depth(tmp_path):
    author = nn.Sequential(NumberedStage(1), NumberedStage(2), NumberedStage(5))
    generated = converted(author, torch.randn(2, 4), tmp_path)
    assert generated.keys == set(author.state_dict())
    assert [len(stage) for stage in generated.module] == [1, 2, 5]
    assert len({type(stage) for stage in generated.module}) == 1


class Mixer(nn.Module):
    def forward(self, x):
        first, second = x.chunk(2, 1)
        return torch.cat([first.sin() * second, (first + second).tanh()], 1)


def test_a_stage_of_numbered_blocks_may_have_a_module_without_weights(tmp_path):
    author = nn.Sequential(NumberedStage(4), nn.Linear(4, 3))
    author[0].add_module("mixer", Mixer())
    assert converted(author, torch.randn(2, 4), tmp_path).keys == set(author.state_dict())


def test_a_weight_of_a_numbered_block_is_reached_from_outside(tmp_path):
    author = nn.Sequential(NumberedStage(4), NumberedStage(4))
    author[1].b2.first = author[0].b2.first
    module = converted(author, torch.randn(2, 4), tmp_path).module
    assert len(list(module.parameters())) == len(list(author.parameters()))


class Collecting(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.m, self.out = nn.ModuleList(Pair() for _ in range(depth)), nn.Linear(4 * depth + 4, 4)

    def forward(self, x):
        parts = [x.sin()]
        parts.extend(block(parts[-1]) for block in self.m)
        return self.out(torch.cat(parts, 1))


def test_a_list_of_one_is_a_loop_like_its_longer_peers(tmp_path):
    generated = converted(nn.Sequential(*map(Collecting, [1, 3, 1])), torch.randn(2, 4), tmp_path)
    assert len({type(block) for block in generated.module}) == 1


class Join(nn.Module):
    def forward(self, parts):
        return torch.cat(parts, 1)


class Routed(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = nn.ModuleList([Pair(), Join(), nn.Linear(8, 4)])

    def forward(self, x):
        return self.model[2](self.model[1]([self.model[0](x), x]))


def test_an_item_that_only_joins_is_no_placeholder(tmp_path):
    generated = converted(Routed(), x := torch.randn(2, 4), tmp_path)
    assert type(generated.module.model[1]).__name__ == "Concat"
    assert silent_modules(generated.module, x) == {"model"}


def test_numbered_children_that_are_sequences_keep_their_keys(tmp_path):
    author = nn.Sequential(NumberedStage(0), nn.Linear(4, 3))
    for number in range(1, 5):
        author[0].add_module(f"layer{number}", nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.LayerNorm(4)))
    x = torch.randn(2, 4)
    generated = converted(author, x, tmp_path)
    assert generated.keys == set(author.state_dict())
    assert silent_modules(generated.module, x) == set()


class Counting(Pair):
    def forward(self, state, x):
        return self.second(self.first(state).tanh() * ((x > 0).nonzero().size(0) + 1))


class Stepping(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = Counting()

    def forward(self, x):
        state = x.tanh()
        for given in (x.sin(), x.cos(), x.exp() - 2):
            state = self.cell(state, given)
        return state


def test_a_size_that_a_call_measures_belongs_to_that_call(tmp_path):
    assert converted(Stepping(), torch.randn(2, 4), tmp_path).source.count("nonzero") == 1

"""A weight is one parameter exactly where the author had one."""

import numpy as np
import pytest
import torch
from support.compiler import prepared
from support.models import floats
from support.oracle import assert_matches_ort
from support.rewriting import feed_for, graph, ops_of
from support.torch_exports import EXPORTERS, exported
from torch import nn

import unonnx

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters'


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(7, 6), nn.Linear(6, 7, bias=False)
        self.fc, self.twice, self.norm = nn.Linear(6, 5), nn.Linear(6, 6), nn.LayerNorm(6)
        self.a, self.b = nn.Linear(6, 6), nn.Linear(6, 6)
        self.head.weight, self.b.weight = self.tokens.weight, self.a.weight

    def forward(self, ids):
        x = self.fc(self.tokens(ids)).tanh() @ self.fc.weight
        x = self.norm(self.twice(self.norm(self.twice(x)).tanh()))
        return self.head(self.b(self.a(x).tanh()))


class Sliced(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.fc = nn.Embedding(7, 6), nn.Linear(6, 5)

    def forward(self, ids):
        x = self.fc(self.tokens(ids)).tanh()[..., :3] @ self.fc.weight[2:]
        return x @ self.tokens.weight[:4].T


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.fc, self.bn = nn.LayerNorm(6), nn.Linear(6, 6), nn.BatchNorm1d(4)
        self.first, self.second = nn.Parameter(torch.ones(6)), nn.Parameter(torch.ones(6))
        nn.init.zeros_(self.fc.bias)

    def forward(self, x):
        return self.bn(self.first * x + self.second * self.fc(self.norm(x)).tanh())


class Fresh(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.layers = nn.Embedding(7, 6), nn.Sequential(Layer(), Layer())
        self.plain = nn.LayerNorm(6, elementwise_affine=False)
        self.clones = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6))
        self.clones[2].load_state_dict(self.clones[0].state_dict())

    def forward(self, ids):
        return self.clones(self.plain(self.layers(self.tokens(ids))))


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("make", [Tied, Sliced, Fresh])
def test_training_follows_the_original(make, exporter, tmp_path):
    torch.manual_seed(0)
    original, ids = make().eval(), torch.randint(7, (3, 4))
    file = exported(original, ids, exporter=exporter)
    module = unonnx.to_torch(file)
    for model in (original, module):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(ids).sin().mean().backward()
            optimizer.step()
    torch.testing.assert_close(module(ids), original(ids))
    assert len(list(module.parameters())) == len(list(original.parameters()))
    assert dict(module.named_parameters()).keys() <= original.state_dict().keys()
    assert make is Fresh or isinstance(module.fc, nn.Linear)
    back = unonnx.export(file, module, tmp_path / "tuned.onnx")
    assert back.is_original_graph and back.verification.ok


def weights_of(model):
    return [value for value in prepared(model, until="weights").graph.captures() if value.trainable]


def test_a_merged_fill_is_parted_and_each_part_knows_its_place():
    body = "a = Gemm(x, u, zeros); b = Gemm(a, v, zeros); y = Gemm(b, u, zeros)"
    model = graph("float[2,3] x", body, u=floats(3, 3), v=floats(3, 3, seed=1), zeros=np.zeros(3, np.float32))
    first, second = (value for value in weights_of(model) if value.shape == (3,))
    assert [node.output.name for node in first.users] == ["a", "y"]  # one layer, called twice
    assert [(place.name, position) for place, position in second.data.origin.uses] == [("b", 2)]


def test_a_shared_bias_that_was_trained_stays_one():
    body = "a = Gemm(x, u, bias); y = Gemm(a, v, bias)"
    assert (
        len(weights_of(graph("float[2,3] x", body, u=floats(3, 3), v=floats(3, 3, seed=1), bias=floats(3))))
        == 3
    )


def test_a_transposed_copy_is_tied_and_leads_back_to_both_tensors():
    u = floats(3, 5)
    (weight,) = weights_of(graph("float[2,3] x", "a = MatMul(x, u); y = MatMul(a, v)", u=u, v=u.T))
    assert [root.place.name for root in weight.data.roots()] == ["u", "v"]
    back = weight.data.origin.undo(u + 1, [u, u.T])
    np.testing.assert_array_equal(back[1], u.T + 1)


@pytest.mark.parametrize(("numerator", "count"), [(1, 1), (2, 2)])
def test_a_folded_reciprocal_is_tied_and_leads_back_to_both_tensors(numerator, count):
    alpha = floats(1, 8)
    body = 'a = Mul(x, "snake.alpha"); s = Sin(a); y = Mul(s, "onnx::Mul_7")'
    model = graph("float[2,8] x", body, **{"snake.alpha": alpha, "onnx::Mul_7": numerator / alpha})
    weights = weights_of(model)
    assert len(weights) == count
    assert_matches_ort(model, feed_for(model))
    if count == 1:
        back = weights[0].data.origin.undo(alpha + 1, [alpha, 1 / alpha])
        np.testing.assert_array_equal(back, [alpha + 1, 1 / (alpha + 1)])


def test_a_reciprocal_of_two_equal_weights_is_tied_to_neither():
    alpha = floats(1, 8)
    body = """a = Mul(x, "one.alpha"); b = Mul(a, "onnx::Mul_1"); c = Sin(b)
        d = Mul(c, "two.alpha"); y = Mul(d, "onnx::Mul_2")"""
    constants = {"one.alpha": alpha, "two.alpha": alpha, "onnx::Mul_1": 1 / alpha, "onnx::Mul_2": 1 / alpha}
    assert "Reciprocal" not in ops_of(graph("float[2,8] x", body, **constants), until="weights")

"""RNN, GRU and LSTM: as loops in every form, and as torch's layers in the standard ones."""

import io

import numpy as np
import onnx
import pytest
import torch
from support.compiler import after_simplifying
from support.models import floats, parse
from support.nodes import Draw, Fed, check, one_node, source_of_module
from support.oracle import assert_same, run_ort
from torch import nn

import unonnx
from unonnx.passes.decompose.recurrent import layer_by_layer
from unonnx.passes.engine.builder import rewrite

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ROLES = {"RNN": 1, "GRU": 2, "LSTM": 3}
# With the values that each takes from activation_alpha and activation_beta.
ACTIVATIONS = {
    "Relu": [], "Tanh": [], "Sigmoid": [], "Softsign": [], "Softplus": [], "LeakyRelu": [0.2], "Elu": [0.7],
    "ThresholdedRelu": [0.1], "HardSigmoid": [0.3, 0.4], "Affine": [0.5, 0.1], "ScaledTanh": [0.9, 0.6],
}  # fmt: skip


def drawn(seed, *, standard):
    draw = Draw(seed, standard)
    op, direction = (
        draw.one_of("RNN", "GRU", "LSTM", "LSTM"),
        draw.one_of("forward", "reverse", "bidirectional"),
    )
    sides, steps, batch, hidden = 1 + (direction == "bidirectional"), *draw.ints(3, 1, 4)
    rows = GATES[op] * hidden

    def maybe(*shape):
        return draw.floats(*shape) / 2 if draw.chance() else None

    states = [maybe(sides, batch, hidden) for _ in range(1 + (op == "LSTM"))]
    lengths = Fed(np.int32(draw.ints(batch, 0, steps))) if draw.chance(0.4) else None
    weights = [draw.floats(sides, rows, 3) / 2, draw.floats(sides, rows, hidden) / 2, maybe(sides, 2 * rows)]
    inputs = [draw.fed(draw.floats(steps, batch, 3), (0, 1)), *weights, lengths]
    inputs += [None if state is None else Fed(state) for state in states]
    attributes = {"hidden_size": hidden, "direction": direction, "outputs": 1 + len(states)}
    if op == "GRU":
        attributes["linear_before_reset"] = standard or draw.int(0, 1)
    if not standard:
        attributes["clip"] = draw.one_of(None, 0.6)
        if op == "LSTM":
            inputs.append(maybe(sides, 3 * hidden))
            attributes["input_forget"] = draw.int(0, 1)
        # For an RNN, ONNX Runtime reads the two lists by direction.
        known = list(ACTIVATIONS)[: 5 if op == "RNN" else None]
        names = attributes["activations"] = [draw.one_of(*known) for _ in range(ROLES[op] * sides)]
        for position, key in enumerate(("activation_alpha", "activation_beta")):
            attributes[key] = [v for name in names for v in ACTIVATIONS[name][position:][:1]] or None
    return op, inputs, attributes


@pytest.mark.parametrize("seed", range(30))
def test_any_form(seed):
    op, inputs, attributes = drawn(seed, standard=0)
    check(*one_node(op, *inputs, **attributes))


@pytest.mark.parametrize("seed", range(25))
def test_standard_forms_are_layers(seed):
    op, inputs, attributes = drawn(seed, standard=1)
    source = check(*one_node(op, *inputs, **attributes))
    assert (f"nn.{op}(" in source) != (attributes["direction"] == "reverse" and inputs[4] is not None)


@pytest.mark.parametrize("seed", range(10))
def test_batch_first_layout(seed):
    """ONNX Runtime lacks it, so it runs the other layout."""
    op, inputs, attributes = drawn(seed, standard=seed % 2)
    y, *finals = run_ort(*one_node(op, *inputs, **attributes))
    turned = [Fed(x.array.swapaxes(0, 1)) if i in (0, 5, 6) and x else x for i, x in enumerate(inputs)]
    expected = [y.transpose(2, 0, 1, 3), *(final.swapaxes(0, 1) for final in finals)]
    check(*one_node(op, *turned, layout=1, **attributes), expected)


class Encoder(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.rnn = kind(3, 4, **options)

    def forward(self, x, *state):
        y, last = self.rnn(x, *([state if len(state) == 2 else state[0]] if state else []))
        return y, *(last if isinstance(last, tuple) else [last])


def exported(module, *inputs):
    file = io.BytesIO()
    torch.onnx.export(
        module, inputs, file, input_names=["x"], dynamic_axes={"x": {0: "a", 1: "b"}}, dynamo=False
    )
    return onnx.load_from_string(file.getvalue())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "options", "states"),
    [
        (nn.LSTM, {}, 0),
        (nn.LSTM, {"num_layers": 3, "bidirectional": True, "batch_first": True}, 0),
        (nn.LSTM, {"num_layers": 2}, 2),
        (nn.GRU, {"num_layers": 2, "bidirectional": True, "bias": False}, 1),
        (nn.RNN, {"nonlinearity": "relu", "batch_first": True}, 0),
    ],
)
def test_an_exported_layer_comes_back_as_it_was(kind, options, states):
    torch.manual_seed(0)
    original = Encoder(kind, **options).eval()
    rows = original.rnn.num_layers * (1 + original.rnn.bidirectional)
    inputs = [torch.randn(2, 2, 3), *torch.randn(states, rows, 2, 4)]
    model = exported(original, *inputs)
    module = unonnx.to_torch(model)
    torch.testing.assert_close(module.state_dict(), original.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(module(*inputs), original(*inputs))
    assert not any(
        word in source_of_module(module) for word in ("transpose", "permute", "reshape", "zeros", "cat(")
    )


class Stepper(nn.Module):
    def __init__(self, has_state):
        super().__init__()
        self.cell, self.has_state = nn.LSTMCell(3, 4), has_state

    def forward(self, x, h, c):
        first = self.cell(x, (h, c) if self.has_state else None)
        return self.cell(x, (first[0] + h, first[1] + c))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_state", [False, True])
def test_an_exported_cell_comes_back_as_it_was(has_state):
    original, inputs = Stepper(has_state), [torch.randn(2, 3), *torch.randn(2, 2, 4)]
    module = unonnx.to_torch(exported(original, *inputs))
    torch.testing.assert_close(module.state_dict(), original.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(module(*inputs), original(*inputs))
    assert "squeeze" not in source_of_module(module)


def test_a_step_that_shares_its_weights_with_a_sequence_is_no_cell():
    text = """g (float[T,N,2] x, float[N,2] last) => (float[1,N,2] y) {
        steps, h, c = LSTM <hidden_size = 2> (x, w, r)
        one = Unsqueeze (last, zero)
        step, y = LSTM <hidden_size = 2> (one, w, r, "", "", one, c)
    }"""
    model = parse(text, w=floats(1, 8, 2), r=floats(1, 8, 2, seed=1), zero=[0])
    source = check(model, {"x": floats(3, 2, 2), "last": floats(2, 2)})
    assert source.count("nn.LSTM") == source.count("nn.LSTM(") == 1


@pytest.mark.filterwarnings("ignore")
def test_a_layer_compiles_as_one_graph_where_torch_allows_it():
    original, x = Encoder(nn.LSTM, num_layers=2, bidirectional=True), torch.randn(5, 2, 3)
    compiled = torch.compile(unonnx.to_torch(exported(original, x)), fullgraph=True, backend="eager")
    with torch._dynamo.config.patch(allow_rnn=True):
        torch.testing.assert_close(compiled(x), original(x))


@pytest.mark.filterwarnings("ignore")
def test_stacked_layers_can_be_taken_apart_again(monkeypatch):
    """As for a target that has no such layer."""
    model = exported(
        Encoder(nn.LSTM, num_layers=2, bidirectional=True, batch_first=True), torch.zeros(2, 2, 3)
    )

    def then_decompose(graph):
        assert rewrite(graph, lambda b, node: layer_by_layer(b, node) if "Recurrent" in node.op else None)

    after_simplifying(monkeypatch, then_decompose)
    assert "nn.LSTM" not in check(model, {"x": floats(3, 5, 3)})


@pytest.mark.parametrize(
    "near_miss", [{"clip": 5.0}, {"input_forget": 1}, {"activations": ["Sigmoid", "Tanh", "Relu"]}]
)
def test_an_unusual_cell_is_no_layer(near_miss):
    inputs = Fed(floats(3, 2, 2)), floats(1, 8, 2), floats(1, 8, 2, seed=1)
    assert "nn.LSTM" not in check(*one_node("LSTM", *inputs, hidden_size=2, **near_miss))


def test_weights_whose_gates_the_graph_reorders_are_one_layer_for_two_calls():
    """As exporters leave large weights. A weight that something else reads too stays as it is."""
    text = "g (float[T,N,2] x) => (float[1,N,2] y) { %s y = Add (first, second) }"
    call = """r{0} = Slice (weight, zero, two) z{0} = Slice (weight, two, four)
        n{0} = Slice (weight, four, six)
        joined{0} = Concat <axis = 0> (z{0}, r{0}, n{0})
        w{0} = Unsqueeze (joined{0}, zero)
        steps{0}, {0} = GRU <hidden_size = 2, linear_before_reset = 1> ({1}, w{0}, recurrence)
    """
    calls = call.format("first", "x") + call.format("second", "first")
    bounds = {"zero": [0], "two": [2], "four": [4], "six": [6]}
    model = parse(text % calls, weight=floats(6, 2), recurrence=floats(1, 6, 2), **bounds)
    assert check(model, {"x": floats(3, 2, 2)}).count("nn.GRU(") == 1
    (layer,) = unonnx.to_torch(model).children()
    assert_same(layer.weight_ih_l0.detach(), floats(6, 2), 0, 0)
    model.graph.output.add(name="weight")
    assert "nn.GRU(" not in check(model, {"x": floats(3, 2, 2)})


def test_a_learned_first_state_stays_though_it_is_zeros():
    inputs = (
        Fed(floats(3, 1, 2)),
        floats(1, 2, 2),
        floats(1, 2, 2, seed=1),
        None,
        None,
        np.zeros((1, 1, 2), "f"),
    )
    model, feed = one_node("RNN", *inputs, hidden_size=2)
    module = unonnx.to_torch(model)
    assert len(list(module.parameters())) == 3
    assert_same([module(torch.from_numpy(feed["in0"])).detach().numpy()], run_ort(model, feed))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batch_first", [False, True])
def test_a_sequence_of_no_steps_is_refused_by_name(batch_first):
    module = unonnx.to_torch(exported(nn.GRU(3, 2, batch_first=batch_first), torch.zeros(2, 2, 3)))
    with pytest.raises(AssertionError, match=f"x must not be empty along axis {int(batch_first)}"):
        module(torch.zeros((2, 0, 3) if batch_first else (0, 2, 3)))

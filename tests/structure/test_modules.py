import itertools
import random

import pytest
import torch
from support.nets import Generated, Net, anonymous, block, stack
from torch import nn


def test_weight_names_alone_give_the_tree(tmp_path):
    net, model = stack([{}] * 4, named=False)
    generated = Generated(model, tmp_path)
    assert generated.classes == ["Layer", "Model"]
    assert generated.keys == set(net.weights)


def test_repeats_are_found_without_any_name(tmp_path):
    generated = Generated(anonymous(stack([{}] * 5)[1]), tmp_path)
    assert len(generated.module.layers) == 5
    assert len({type(layer) for layer in generated.module.layers}) == 1


def test_tensorflow_scopes_become_lists(tmp_path):
    net = Net()
    x = net.input("x", "batch", 4)
    for index in (1, 2, 3):
        scope = f"StatefulPartitionedCall/model/block_{index}"
        y = net.op(f"{scope}/dense/Tensordot", "MatMul", x, net.weight(f"{scope}/dense/kernel:0", 4, 4))
        y = net.op(
            f"{scope}/out", "MatMul", net.op(scope, "Tanh", y), net.weight(f"{scope}/out/kernel:0", 4, 4)
        )
        x = net.op(scope, "Add", x, y)
    generated = Generated(net.model(x), tmp_path)
    assert generated.keys == {f"block.{i}.{layer}.weight" for i in range(3) for layer in ("dense", "out")}


def test_flat_gives_one_class(tmp_path):
    assert Generated(stack([{}] * 3)[1], tmp_path, flat=True).classes == ["Model"]


def test_a_module_called_twice_exists_once(tmp_path):
    net = Net()
    x = block(net, net.input("x", "batch", 4), "/shared", "shared")
    generated = Generated(net.model(block(net, net.op("", "Sin", x), "/shared", "shared")), tmp_path)
    assert generated.keys == set(net.weights)
    assert generated.source.count("self.shared(") == 2


def test_tied_weights_stay_tied(tmp_path):
    net = Net()
    table = net.weight("body.embed.weight", 6, 4)
    ids = net.op("/body", "ArgMax", net.input("x", "batch", 6), axis=1, keepdims=0)
    x = net.op("/body", "Tanh", net.op("/body/embed", "Gather", table, ids))
    generated = Generated(net.model(net.op("/head", "Gemm", x, table, transB=1)), tmp_path)
    assert generated.keys == {"body.embed.weight"}


def test_what_the_first_layer_makes_for_all_moves_out_of_it(tmp_path):
    net = Net()
    x = net.linear("/stem", "stem", net.input("x", "batch", 4))
    mask = net.op("/layers.0", "Exp", net.input("mask", "batch", 4))
    for index in range(3):
        x = net.op(f"/layers.{index}", "Mul", block(net, x, f"/layers.{index}", f"layers.{index}"), mask)
    generated = Generated(net.model(x), tmp_path)
    assert generated.classes == ["Layer", "Model"]
    assert "for layer in self.layers:" in generated.source


def test_a_long_stretch_is_cut_into_parts(tmp_path):
    net, rng = Net(), random.Random(0)
    x = net.input("x", "batch", 4)
    for _ in range(150):
        x = net.op(
            None, rng.choice(["Add", "Sub", "Max"]), x, net.op(None, rng.choice(["Sin", "Cos", "Atan"]), x)
        )
        x = net.op(None, rng.choice(["Tanh", "Softsign", "Erf"]), x)
    assert len(Generated(net.model(x), tmp_path).module.parts) > 3


@pytest.mark.parametrize("seed", range(40))
def test_any_scopes_keep_the_meaning(seed, tmp_path):
    """Repeated random blocks, under scopes that may cut across the data flow."""
    net, rng = Net(), random.Random(seed)
    values = [net.input("x", "batch", 4), net.input("other", "batch", 4)]
    kinds = ["Linear", "Linear", "Shared", "Add", "Sub", "Tanh", "Scale", "Size", "Input"]
    recipe = [
        (
            rng.choice(kinds),
            rng.randint(1, 4),
            rng.randint(1, 7),
            rng.choice(["", "/a", "/a/b", "/c.0", "/c.1"]),
        )
        for _ in range(rng.randint(1, 6))
    ]
    for index, (step, (kind, near, far, inner)) in itertools.product(
        range(rng.randint(2, 6)), enumerate(recipe)
    ):
        scope = f"/layers.{index if rng.random() < 0.9 else rng.randrange(6)}{inner}"
        a, b = values[-min(near, len(values))], values[-min(far, len(values))]
        if kind in ("Linear", "Shared"):
            key = f"layers.{index}{inner.replace('/', '.')}.fc{step}" if kind == "Linear" else "shared"
            values.append(net.linear(f"{scope}/fc{step}", key, a))
        elif kind == "Size":
            shape = net.op(scope, "Shape", b)
            values.append(net.op(scope, "Expand", net.op(scope, "ReduceMean", a), shape))
        else:
            operands = {"Tanh": [a], "Scale": [a, net.constant(rng.choice([0.5, 0.75]))]}.get(kind, [a, b])
            operands[-1] = net.input(f"extra_{step}_{index}", "batch", 4) if kind == "Input" else operands[-1]
            values.append(net.op(scope, {"Scale": "Mul", "Input": "Add"}.get(kind, kind), *operands))
    period = rng.choice([len(recipe), 100])
    model = net.model(*values[:1:-period])
    Generated(anonymous(model) if seed % 4 == 0 else model, tmp_path)


def test_dims_with_one_name_must_agree_when_the_code_relies_on_it(tmp_path):
    net = Net()
    a, b = net.input("a", "n", 4), net.input("b", "n", 3)
    filled = net.op(None, "ConstantOfShape", net.op(None, "Shape", b))
    module = Generated(net.model(filled, net.op(None, "Tanh", a)), tmp_path).module
    with pytest.raises(AssertionError, match=r"b must have shape \[n, 3\], to match a"):
        module(torch.ones(2, 4), torch.ones(5, 3))


@pytest.mark.parametrize("skip", [False, True])
def test_a_model_that_is_a_sequence_keeps_its_numbered_keys(skip, tmp_path):
    net = Net()
    x = first = net.linear("/0", "0", net.input("x", "batch", 4))
    x = net.op("", "Sin", x) if skip else x
    for index in range(1, 6):
        x = block(net, x, f"/{index}", str(index))
    generated = Generated(net.model(net.op("", "Add", x, first) if skip else x), tmp_path)
    assert generated.keys == set(net.weights)
    assert isinstance(generated.module, nn.ModuleList if skip else nn.Sequential)


def test_valid_names_stay_and_those_of_nn_module_do_not(tmp_path):
    net = Net()
    x = net.input("_x__1", "batch", 4)
    for name in ["_conv_stem", *(name for name in dir(nn.Module()) if not name.startswith("__"))]:
        x = net.op("", "Tanh", net.linear(f"/{name}", name, x))
    generated = Generated(net.model(x), tmp_path)
    assert generated.keys & set(net.weights) == {"_conv_stem.weight", "_conv_stem.bias"}
    assert generated.module(_x__1=torch.ones(1, 4)).shape == (1, 4)

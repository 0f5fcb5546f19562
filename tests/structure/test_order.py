"""Where a value is made: in which module, and at which point of its function."""

import numpy as np
from support.compiler import tree_of
from support.nets import Generated, Net, block


def test_a_cheap_operand_is_made_just_before_its_use(tmp_path):
    net = Net()
    x = net.input("x", "batch", 4)
    mask = net.op("", "Floor", x)
    y = block(net, x, "/body", "body")
    source = Generated(net.model(net.op("", "Sub", net.op("", "Mul", mask, mask), y), y), tmp_path).source
    assert source.index("self.body(") < source.index("floor(")


def test_items_of_a_list_are_called_from_first_to_last(tmp_path):
    net = Net()
    x = net.input("x", "batch", 4)
    activations = ["Sin", "Cos", "Erf"]
    results = [net.linear(f"/heads.{index}", f"heads.{index}", x) for index in range(3)]
    results = [net.op("", op, y) for op, y in zip(activations, results, strict=True)]
    model = net.model(net.op("", "Concat", *results[::-1], axis=1))
    tree = tree_of(model)
    called = [tree.layers[step].name for step in tree.root.functions[0].steps if step in tree.layers]
    assert called == ["0", "1", "2"]


def test_a_view_is_made_in_the_module_that_has_its_tensor(tmp_path):
    net = Net()
    x = net.op("", "Sin", net.input("x", "batch", 4, 4))
    turned = net.op("", "Transpose", x, perm=[0, 2, 1])
    y = net.op("/body/a", "MatMul", x, net.weight("body.a.weight", 4, 4))
    generated = Generated(net.model(net.op("/body", "MatMul", y, turned)), tmp_path)
    assert "def forward(self, x: Tensor) -> Tensor:" in generated.source.partition("class Model")[0]


def test_a_view_is_not_returned_beside_its_tensor(tmp_path):
    net = Net()
    x, mask = net.input("x", "batch", 4, 4), net.input("mask", "batch", 4)
    axes = net.constant([1], np.int64)
    y = net.op("/body/a", "MatMul", x, net.weight("body.a.weight", 4, 4))
    y = net.op("/body", "Mul", y, net.op("/body", "Unsqueeze", mask, axes))
    y = net.op("", "Sub", y, net.op("", "Unsqueeze", mask, axes))
    generated = Generated(net.model(y, net.op("", "Sin", mask)), tmp_path)
    assert "tuple" not in generated.source.partition("class Model")[0]


def test_an_activation_that_branches_share_is_applied_in_each(tmp_path):
    net = Net()
    x = net.input("x", "batch", 4)
    parts = [net.op("/act", "Relu", net.linear(f"/convs.{index}", f"convs.{index}", x)) for index in range(7)]
    generated = Generated(net.model(net.op("", "Concat", *parts, axis=1)), tmp_path)
    assert generated.classes == ["Model"]
    assert generated.source.count("relu(") == 1


def test_an_item_that_feeds_itself_is_called_in_a_loop(tmp_path):
    net = Net()
    x = net.input("x", "batch", 4)
    for _ in range(4):
        x = block(net, x, "/layers.0", "layers.0")
    source = Generated(net.model(x), tmp_path).source
    assert "range(4)" in source.partition("class Model")[2]

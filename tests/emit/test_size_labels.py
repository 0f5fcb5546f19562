"""A docstring calls a size what it is, where the file only numbers it."""

from support.convnets import conv
from support.nets import Generated, Net


def test_the_axes_of_an_image_are_named(tmp_path):
    net = Net()
    x = net.input("x", "p2o.DynamicDimension.0", 2, "unk__12", "unk__13")
    source = Generated(net.model(conv(net, "conv", x, 2, 3)), tmp_path).source
    assert "x: float32[batch, 2, height, width]" in source
    assert "output: float32[batch, 3, height, width]" in source


def test_sizes_that_may_differ_get_different_words(tmp_path):
    net = Net()
    first, second = net.input("a", "s0", 4), net.input("b", "s1", 4)
    source = Generated(net.model(net.op(None, "Concat", first, second, axis=0)), tmp_path).source
    assert "a: float32[batch, 4]" in source
    assert "b: float32[other_batch, 4]" in source


def test_a_state_that_comes_back_with_the_batch_has_it(tmp_path):
    net = Net()
    x, state = net.input("x", "s0", 4), net.input("state", 2, "s1", 4)
    rows = net.op(None, "Unsqueeze", x, net.constant([0], "int64"))
    model = net.model(net.op(None, "Concat", rows, rows, axis=0), net.op(None, "ReduceSum", state))
    assert "state: float32[2, batch, 4]" in Generated(model, tmp_path).source

"""Values that were in a list are in one again. `Generated` holds each result against ONNX Runtime."""

import pytest
from onnx import helper
from support.models import floats
from support.nets import Generated, Net, anonymous, block
from support.oracle import assert_matches_ort
from support.structures import dense, pyramid, recurrence, u_net


def test_a_growing_concatenation_is_a_loop_that_appends(tmp_path):
    net = Net()
    source = Generated(anonymous(net.model(dense(net, net.input("x", "batch", 4), 6))), tmp_path).source
    assert source.count("features.append(") == 1
    assert source.count("torch.cat(features") == 2


def test_skips_go_on_a_stack(tmp_path):
    net = Net()
    source = Generated(net.model(u_net(net, net.input("x", "batch", 4), range(7, -1, -1))), tmp_path).source
    assert source.count("skips.pop()") == 1


@pytest.mark.parametrize("order", [range(7), [6, 5, 3, 4, 2, 1, 0], [6, 5, 4, 4, 2, 1, 0]])
def test_skips_in_any_other_order_stay_right(order, tmp_path):
    net = Net()
    generated = Generated(net.model(u_net(net, net.input("x", "batch", 4), order)), tmp_path)
    assert generated.keys == set(net.weights)


@pytest.mark.parametrize(("steps", "index"), [(range(200), "step"), (range(1, 200, 2), "2 * step + 1")])
def test_an_unrolled_recurrence_is_a_loop(steps, index, tmp_path):
    net = Net()
    generated = Generated(
        anonymous(net.model(recurrence(net, net.input("x", "batch", 200, 4), steps))), tmp_path
    )
    assert f"x[:, {index}]" in generated.source
    assert len(generated.method()) < 10


def test_steps_that_jump_about_are_not_counted(tmp_path):
    net = Net()
    model = net.model(recurrence(net, net.input("x", "batch", 9, 4), [0, 1, 2, 3, 4, 6, 5, 8, 7]))
    assert "range(5)" in Generated(anonymous(model), tmp_path).source


def test_a_pyramid_is_passed_as_one_list(tmp_path):
    net = Net()
    source = Generated(net.model(pyramid(net, net.input("x", "batch", 3, 8, 8))), tmp_path).source
    assert "self.head(self.body(x))" in source
    assert "-> list[Tensor]:" in source


def test_the_many_parts_of_a_split_stay_a_list(tmp_path):
    net = Net()
    parts = [f"part{index}" for index in range(8)]
    net.nodes.append(helper.make_node("Split", [net.input("x", "batch", 16)], parts, axis=1, num_outputs=8))
    result = net.op("", "Mul", net.op("", "Sub", parts[6], parts[1]), parts[3])
    assert "(parts[6] - parts[1]) * parts[3]" in Generated(net.model(result), tmp_path).source


@pytest.mark.parametrize("is_nested", [True, False])
def test_skips_that_pass_between_modules_are_one_stack(is_nested, tmp_path):
    net = Net()
    skips = [x := net.linear("/stem", "stem", net.input("x", "batch", 4))]
    for stage in range(3):
        for index in range(3 if stage < 2 else 2):
            key = f"downs.{stage}.blocks.{index}"
            skips.append(x := block(net, x, f"/downs.{stage}/blocks.{index}", key))
    x = net.op("", "Cos", x)
    for stage in range(3):
        for index in range(3):
            skip = skips.pop(-1 if is_nested else 0)
            x = net.op(f"/ups.{stage}", "Mul", x, skip)
            x = block(net, x, f"/ups.{stage}/blocks.{index}", f"ups.{stage}.blocks.{index}")
    assert ("skips.pop()" in Generated(net.model(x), tmp_path).source) == is_nested


def test_skips_that_pass_in_pairs_leave_an_outer_skip_alone(tmp_path):
    net = Net()
    outer = x = net.linear("/stem", "stem", net.input("x", "batch", 4))
    skips = []
    for index in range(8):
        skips.append(x := block(net, x, f"/downs.{index}", f"downs.{index}"))
    x = net.op("", "Cos", x)
    for stage in range(4):
        for index in range(2):
            x = net.op(f"/ups.{stage}", "Mul", x, skips.pop())
            x = block(net, x, f"/ups.{stage}/blocks.{index}", f"ups.{stage}.blocks.{index}")
    source = Generated(net.model(net.op("", "Concat", x, outer, axis=1)), tmp_path).source
    assert source.count("skips = ") == 1


def test_sequences_that_outlive_each_other_are_not_one_list(tmp_path):
    net = Net()
    items, sequences = [net.op("", "Sin", net.input("x", "batch", 4))], []
    for index in range(4):
        items.append(block(net, items[-1], f"/layers.{index}", f"layers.{index}"))
        sequences.append(net.op("", "SequenceConstruct", *items))
    model = net.model(*sequences)
    assert_matches_ort(model, {"x": floats(2, 4)})


def test_a_growing_list_that_starts_with_results_leaves_them_alone(tmp_path):
    net = Net()
    x, features = net.op("", "Sin", net.input("x", "batch", 4)), []
    for index in range(4):
        features.append(x := block(net, x, f"/body/layers.{index}", f"body.layers.{index}"))
    first = list(features)
    features.append(block(net, x, "/more.0", "more.0"))
    for index in range(1, 5):
        joined = net.op("", "Concat", *features, axis=1)
        features.append(net.linear(f"/more.{index}", f"more.{index}", joined, 4 * len(features), 4))
    Generated(net.model(*first, features[-1]), tmp_path)

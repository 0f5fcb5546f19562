"""Which runs of statements become loops. `Generated` holds each result against ONNX Runtime."""

import ast

import numpy as np
import pytest
from support.nets import Generated, Net, block
from support.structures import alternating


def loops_of(net, outputs, folder):
    """The lines of each loop in the model's `forward`."""
    statements = Generated(net.model(*outputs), folder).method()
    return [ast.unparse(node).split("\n    ") for node in statements if isinstance(node, ast.For)]


def masked_layers(net, order, between=None):
    """The result of each layer. They take a mask, so that their list cannot be an nn.Sequential."""
    results, mask = [net.input("x", "batch", 4)], net.input("mask", "batch", 4)
    for index in order:
        scope = f"/layers.{index}"
        x = net.op("", between[index], results[-1]) if index in (between or {}) else results[-1]
        results.append(net.op(scope, "Mul", block(net, x, scope, f"layers.{index}"), mask))
    return results[1:]


@pytest.mark.parametrize("count", [2, 5])
def test_calls_of_a_whole_list(count, tmp_path):
    net = Net()
    loops = loops_of(net, masked_layers(net, range(count))[-1:], tmp_path)
    assert loops == [["for layer in self.layers:", "x = layer(x, mask)"]]


def test_a_statement_between_the_calls_parts_the_list(tmp_path):
    net = Net()
    loops = loops_of(net, masked_layers(net, range(7), {3: "Sin"})[-1:], tmp_path)
    first, second = (header for header, *_ in loops)
    assert first == "for layer in self.layers[:3]:"
    assert second == "for layer in self.layers[3:]:"


def test_a_statement_before_each_call_joins_the_loop(tmp_path):
    net = Net()
    results = masked_layers(net, range(4), dict.fromkeys(range(4), "Sin"))
    ((header, *body),) = loops_of(net, results[-1:], tmp_path)
    assert header == "for layer in self.layers:"
    assert "sin" in "".join(body)


def test_calls_out_of_order_are_no_loop_over_the_list(tmp_path):
    net = Net()
    assert loops_of(net, masked_layers(net, [2, 0, 3, 1])[-1:], tmp_path) == []


def test_results_that_are_read_later_are_collected(tmp_path):
    net = Net()
    results = masked_layers(net, range(4))
    ((header, *body),) = loops_of(net, [net.op("", "Sub", results[1], results[3])], tmp_path)
    assert header == "for layer in self.layers:"
    assert ".append(" in "".join(body)


@pytest.mark.parametrize(("rounds", "headers"), [(3, []), (8, ["for _ in range(8):"])])
def test_arithmetic_is_rolled_when_it_repeats_often(rounds, headers, tmp_path):
    net = Net()
    x = net.input("x", "batch", 4)
    for _ in range(rounds):
        x = net.op("", "Add", x, net.op("", "Sin", x))
    assert [header for header, *_ in loops_of(net, [x], tmp_path)] == headers


def test_a_round_with_another_constant_stays_outside(tmp_path):
    net = Net()
    x = net.input("x", "batch", 4)
    for gain in [0.5] * 6 + [0.25]:
        x = net.op("", "Add", x, net.op("", "Mul", net.op("", "Sin", x), net.constant(gain)))
    assert [header for header, *_ in loops_of(net, [x], tmp_path)] == ["for _ in range(6):"]


def test_two_carried_values_are_not_mixed_up(tmp_path):
    net = Net()
    a, b = net.input("a", "batch", 4), net.input("b", "batch", 4)
    for _ in range(6):
        a, b = net.op("", "Sin", net.op("", "Sub", a, b)), net.op("", "Cos", net.op("", "Mul", a, b))
    assert len(loops_of(net, [a, b], tmp_path)) == 1


def test_layers_with_caches_run_in_a_loop(tmp_path):
    net = Net()
    x, presents = net.input("x", "batch", 4), []
    for index in range(4):
        scope = f"/body/layers.{index}"
        new = net.linear(f"{scope}/key", f"body.layers.{index}.key", x)
        presents.append(net.op(scope, "Concat", net.input(f"past_{index}", "past", 4), new, axis=0))
        x = net.op(scope, "Add", x, net.op(scope, "ReduceMax", presents[-1], net.constant([0], np.int64)))
    generated = Generated(net.model(net.op("", "Tanh", x), *presents), tmp_path)
    assert "for layer, past in zip(self.layers, pasts, strict=True):" in generated.source


@pytest.mark.parametrize(
    ("kinds", "test"),
    [
        ("abab", "index % 2 == 0"),
        ("abbabba", "index % 3 == 0"),
        ("aabaabaa", "index % 3 == 2"),
        ("aababb", ""),
    ],
)
def test_layers_that_take_turns_with_two_masks_are_one_loop(kinds, test, tmp_path):
    net = Net()
    x = alternating(net, net.input("x", "batch", 4), [{"a": "Sin", "b": "Cos"}[kind] for kind in kinds])
    ((header, *body),) = loops_of(net, [x], tmp_path)
    assert "(self.layers" in header
    assert "self.layers[" not in header
    assert test in "".join(body) if test else "%" not in "".join(body)


def test_what_the_first_call_makes_for_all_is_made_before_them(tmp_path):
    net = Net()
    x = net.op("", "Tanh", net.input("x", "batch", 4))
    mask = net.op("/shared/mix", "Sin", net.input("mask", "batch", 4))
    for _ in range(4):
        x = net.op("/shared/mix", "Mul", block(net, x, "/shared/mix", "shared.mix"), mask)
        x = net.linear("/shared/out", "shared.out", x)
    source = Generated(net.model(net.op("", "Cos", x)), tmp_path).source
    assert "def forward_" not in source
    assert "for _ in range(4):" in source


def test_nameless_weights_that_go_with_a_list_join_its_loop(tmp_path):
    net = Net()
    x = net.input("x", "batch", 4)
    for index in range(3):
        y = net.op("/snake", "Sin", net.op("/snake", "Mul", net.weight(f"snake.alpha.{index}", 1, 4), x))
        y = net.op("/snake", "Mul", net.weight(f"onnx::Mul_{index}", 1, 4), y)
        x = net.linear(f"/snake/mix.{index}", f"snake.mix.{index}", y)
    generated = Generated(net.model(net.op("", "Cos", x)), tmp_path)
    assert {f"snake.alpha_scale.{index}" for index in range(3)} < generated.keys
    assert "zip(self.alpha, self.alpha_scale, self.mix, strict=True)" in generated.source


@pytest.mark.parametrize(
    ("order", "modules"), [([3, 2, 1, 0], "self.layers[::-1]"), ([7, 5, 3, 0], "self.layers[:2:-2]")]
)
def test_a_list_is_run_backwards(order, modules, tmp_path):
    net = Net()
    loops = loops_of(net, masked_layers(net, order)[-1:], tmp_path)
    assert loops == [[f"for layer in {modules}:", "x = layer(x, mask)"]]


def test_two_kinds_in_turn_are_two_slices(tmp_path):
    net = Net()
    x, mask = net.input("x", "batch", 4), net.input("mask", "batch", 4)
    for index in range(0, 6, 2):
        x = net.op("", "Mul", net.linear(f"/layers.{index}", f"layers.{index}", x), mask)
        x = block(net, x, f"/layers.{index + 1}", f"layers.{index + 1}")
    ((header, *_),) = loops_of(net, [x], tmp_path)
    assert "zip(self.layers[::2], self.layers[1::2], strict=True)" in header


def test_several_items_for_each_stage_are_indexed(tmp_path):
    net = Net()
    x = net.input("x", "batch", 4)
    for stage in range(3):
        x = net.linear(f"/ups.{stage}", f"ups.{stage}", x)
        a, b, c = (block(net, x, f"/blocks.{i}", f"blocks.{i}") for i in range(3 * stage, 3 * stage + 3))
        x = net.op("", "Mul", net.op("", "Add", a, b), c)
    ((header, *body),) = loops_of(net, [x], tmp_path)
    assert header == "for i, up in enumerate(self.ups):"
    assert "self.blocks[3 * i + 2](x)" in "".join(body)


def joined_rounds(net, gains, last="Sin"):
    """Like chains whose steps are interleaved, and which end in one concatenation."""
    items = [net.input(name, "batch", 4) for name in "abc"]
    items = [net.op("", "Mul", x, net.constant(gain)) for x, gain in zip(items, gains, strict=True)]
    items = [net.op("", op, x) for x, op in zip(items, ["Sin", "Sin", last], strict=True)]
    return items, net.op("", "Concat", *items, axis=1)


def test_like_items_of_a_list_are_made_in_a_loop_over_their_numbers(tmp_path):
    net = Net()
    source = Generated(net.model(joined_rounds(net, [3.0, 5.0, 7.5])[1]), tmp_path).source
    assert "[3.0, 5.0, 7.5]" in source
    assert source.count(".sin()") == 1


def test_unlike_items_of_a_list_stay_apart(tmp_path):
    net = Net()
    source = Generated(net.model(joined_rounds(net, [3.0, 5.0, 7.5], "Cos")[1]), tmp_path).source
    assert source.count(".sin()") == 2


def test_an_item_that_is_read_before_its_list_is_made_in_time(tmp_path):
    net = Net()
    items, _ = joined_rounds(net, [3.0, 5.0, 7.5])
    early = net.op("", "Exp", items[0])
    Generated(net.model(early, net.op("", "Concat", *items, axis=1), items[2]), tmp_path)


def test_a_step_that_is_read_after_the_next_value_keeps_its_own_variable(tmp_path):
    net = Net()
    x, total = net.input("x", "batch", 4), net.input("total", "batch", 4)
    for index in range(4):
        y = block(net, x, f"/first.{index}", f"first.{index}")
        x = net.op("", "Mul", block(net, y, f"/second.{index}", f"second.{index}"), y)
        total = net.op("", "Add", total, net.op("", "Sub", y, x))
    ((_, first, *_),) = loops_of(net, [x, total], tmp_path)
    assert not first.startswith("x = ")


def test_two_ways_through_a_list_that_start_at_one_item_stay_apart(tmp_path):
    net = Net()
    x = net.op("", "Sin", net.input("x", "batch", 4))
    for step in range(4):
        for index in (3 + step, 3 - step):
            x = net.op("", "Tanh", net.linear(f"/layers.{index}", f"layers.{index}", x))
        x = net.op("", "Cos", x)
    assert "zip(" in Generated(net.model(x), tmp_path).source


def test_a_loop_stops_before_an_item_that_only_a_later_method_calls(tmp_path):
    net = Net()
    x = net.op("", "Sin", net.input("x", "batch", 4))
    for index in range(4):
        y = net.linear(f"/body/layers.{index}", f"body.layers.{index}", x)
        x = net.op("/body", "Add", x, y)
    x = net.linear("/middle", "middle", x)
    x = net.op("/body/layers.4", "Relu", x)
    for index in range(3):
        x = net.op("/body", "Mul", x, net.linear(f"/body/head{index}", f"body.head{index}", x))
    assert "self.layers[:4]" in Generated(net.model(x), tmp_path).source


def test_a_part_of_a_sequence_that_is_a_class_can_be_looped_over(tmp_path):
    net = Net()
    x = net.op("", "Sin", net.input("x", "batch", 4))
    for name in "abcdef":
        for index in range(4):
            x = net.linear(f"/{name}/{name}.{index}", f"{name}.{index}", x)
        x = net.op("", "Cos", x)
    for index in range(1, 4):
        x = net.op("", "Tanh", net.linear(f"/a/a.{index}", f"a.{index}", x))
    Generated(net.model(x), tmp_path)


def test_a_list_in_a_module_that_is_never_called_is_no_sequence(tmp_path):
    net = Net()
    x = net.op("", "Sin", net.input("x", "batch", 4))
    for index in range(2):
        x = net.linear(f"/holder/layers.{index}", f"holder.layers.{index}", x)
    x = net.op("", "Tanh", net.linear("/middle", "middle", x))
    Generated(net.model(net.linear("/holder/head", "holder.head", x)), tmp_path)

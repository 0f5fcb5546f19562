"""The order in which rules are tried, and the bound on how long."""

import pytest
from support.single_pass import after_rules, typed

from unonnx.ir.graph import Node
from unonnx.passes.engine.match import P, Rules
from unonnx.passes.engine.sweep import apply_rules


def renaming(old, new):
    rules = Rules()
    rules.on(old)(lambda b, node: b.op(new, *node.inputs) if node.op != new else None)
    return rules


def relu():
    return typed("float[2] x", "y = Relu(x)")


def test_the_first_of_a_sum_wins_and_the_parts_stay_as_they_were():
    first, second = renaming("Relu", "Abs"), renaming("Relu", "Neg")
    assert after_rules(first + second, relu()) == "Abs(x)"
    assert after_rules(second + first, relu()) == "Neg(x)"
    assert len(first.candidates(Node("Relu", (), ()))) == len(second.candidates(Node("Relu", (), ()))) == 1


def test_a_star_stands_for_every_operator():
    assert after_rules(renaming("*", "Abs"), relu()) == "Abs(x)"


def test_rules_that_undo_each_other_are_named():
    rules = Rules()

    @rules.on("Relu")
    def there(b, node):
        return b.Abs(*node.inputs)

    @rules.match(P.Abs("x"))
    def back(b, m):
        return b.Relu(m["x"])

    with pytest.raises(RuntimeError, match=r"does not end.*\.back, .*\.there$"):
        apply_rules(relu(), rules)


def test_a_rule_that_fires_once_in_every_sweep_is_named():
    rules, fired = Rules(), []

    @rules.on("Relu")
    def every_other_time(b, node):
        fired.append(node)
        return b.Relu(*node.inputs) if len(fired) % 2 else None

    with pytest.raises(RuntimeError, match="every_other_time"):
        apply_rules(typed("float[2] x", "a = Relu(x); y = Add(a, x)"), rules)


def test_a_node_may_travel_the_length_of_a_long_graph():
    rules = Rules()
    rules.match(P.Identity(P.Neg("x")))(lambda b, m: b.Neg(b.Identity(m["x"])))
    chain = "".join(f"x{i + 1} = Neg(x{i});" for i in range(300))
    model = typed("float[2] x0", f"{chain} y = Identity(x300)")
    assert apply_rules(model, rules)
    assert [node.op for node in model.graph.nodes] == ["Identity", *["Neg"] * 300]


def counting(offers):
    rules = Rules()
    rules.on("*")(lambda b, node: offers.append(node))
    return rules


def long_chain(last):
    return typed("float[2] x0", "".join(f"x{i + 1} = Neg(x{i});" for i in range(100)) + last)


def test_only_nodes_near_a_change_are_offered_again():
    offers = []
    apply_rules(long_chain("y = Relu(x100)"), counting(offers) + renaming("Relu", "Abs"))
    assert [node.op for node in offers[100:]] == ["Relu", "Abs", "Neg", "Neg"]


def test_rules_that_were_applied_before_meet_only_what_the_new_ones_change():
    offers, new = [], renaming("Relu", "Abs")
    apply_rules(long_chain("r = Relu(x100); y = Exp(r)"), counting(offers) + new, untried=new)
    assert [node.op for node in offers] == ["Abs", "Exp", "Neg", "Neg"]


def test_a_pattern_behind_the_sweep_is_tried_again_once_it_is_closed():
    rules = Rules()
    rules.match(P.Sin(P.Cos(P.Exp("x"))))(lambda b, m: b.Tan(m["x"]))
    rules.on("Abs")(lambda b, node: b.model.graph.inputs[0])
    model = typed("float[2] x", "e = Exp(x); c = Cos(e); s = Sin(c); a = Abs(e); y = Add(s, a)")
    assert after_rules(rules, model) == "Add(Tan(x), x)"


def test_a_rule_that_looks_ahead_is_tried_again_when_its_user_changes():
    rules = renaming("Relu", "Abs")
    rules.on("Neg")(lambda b, node: node.operands[0] if node.output.users[0].op == "Abs" else None)
    assert after_rules(rules, typed("float[2] x", "n = Neg(x); y = Relu(n)")) == "Abs(x)"


def test_equal_nodes_merge_unless_they_are_random():
    body = "a = {0}(x); b = {0}(x); y = Add(a, b)"
    for op, count in (("Exp", 2), ("RandomNormalLike", 3)):
        model = typed("float[2] x", body.format(op))
        apply_rules(model, Rules())
        assert len(model.graph.nodes) == count

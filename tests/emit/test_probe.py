"""Nodes that are alike are probed once, and each still gets its own weights and numbers."""

import numpy as np
from support.nets import Generated, Net, stack

from unonnx.emit.select import probe


def test_probes_do_not_grow_with_the_layers(tmp_path, monkeypatch):
    probed, spell = [], probe.spell
    monkeypatch.delenv("UNONNX_DEBUG")
    monkeypatch.setattr(probe, "spell", lambda c, node: probed.append(node) or spell(c, node))
    counts = []
    for depth in (2, 8):
        net, model = stack([{}] * depth)
        assert Generated(model, tmp_path / str(depth)).keys == set(net.weights)
        counts.append(len(probed) - sum(counts))
    assert counts[0] == counts[1]


def test_nodes_that_differ_in_an_attribute_or_a_constant_are_not_alike(tmp_path, monkeypatch):
    monkeypatch.delenv("UNONNX_DEBUG")
    net = Net()
    x = net.input("x", "batch", 32)
    for index, (epsilon, fill) in enumerate([(1e-5, 1), (1e-5, 2), (0.5, 2), (0.5, 1)]):
        scale = net.constant(np.full(32, fill))
        x = net.op(f"/norm{index}", "LayerNormalization", net.op("", "Sin", x), scale, epsilon=epsilon)
    assert Generated(net.model(x), tmp_path).source.count("eps=0.5") == 2

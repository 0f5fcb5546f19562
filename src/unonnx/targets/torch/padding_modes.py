"""Padding from the tensor's own elements, which torch's convolutions have an argument for."""

from __future__ import annotations

from unonnx.ir.dims import provably_le
from unonnx.ir.graph import Model, Node
from unonnx.passes.builder import Builder, Replacement
from unonnx.passes.facts import only_from
from unonnx.passes.fuse.convolution import spatial_amounts
from unonnx.passes.match import Rules
from unonnx.passes.sweep import apply_rules

PAD_MODES = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}
_RULES = Rules()


def fuse_padding_modes(model: Model) -> None:
    """The last rewrite of all, since no other knows the attribute that it gives a Conv."""
    if any(node.op == "Pad" and node.attribute("mode") in PAD_MODES for node in model.graph.walk()):
        apply_rules(model, _RULES, merge=False)


@_RULES.on("Conv")
def padding_mode(b: Builder, node: Node) -> Replacement:
    pad = only_from(node.operands[0], "Pad")
    pads = pad and spatial_amounts(pad)
    if pad is None or not pads or pad.attribute("mode") not in PAD_MODES or node.operands[1].data is None:
        return None
    if any(node.attribute("pads", ())) or node.attribute("auto_pad") not in ("NOTSET", "VALID"):
        return None
    x, mode, rank = pad.operands[0], pad.attribute("mode"), len(pads) // 2
    if rank > 3 or pads[:rank] != pads[rank:]:
        return None
    for amount, size in zip(pads, x.tensor.dims[2:], strict=False):
        # torch goes round an axis, or back along it, only once.
        if mode == "wrap" and amount > 1 and not provably_le(amount, size):
            return None
        if mode == "reflect" and amount and provably_le(size, amount):
            return None
    return b.copy(node, x, *node.inputs[1:], pads=pads, auto_pad=None, padding_mode=PAD_MODES[mode])

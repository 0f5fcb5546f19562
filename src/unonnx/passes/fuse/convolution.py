"""Padding, bias and dummy axes that belong to a convolution."""

from __future__ import annotations

from unonnx.ir.graph import Node
from unonnx.passes.builder import Builder, Replacement
from unonnx.passes.facts import axes_of, integers, number, only_from
from unonnx.passes.fuse.parameters import after_layer, as_parameter
from unonnx.passes.match import FUSE, Match, P


@FUSE.on("Add")
def bias(b: Builder, node: Node) -> Replacement:
    for conv, operand in after_layer(node, "Conv", "ConvTranspose"):
        b.scope = conv.scope
        if not conv.has("B") and (vector := as_parameter(b, operand, conv.output, 1)):
            return b.copy(conv, *conv.operands, vector)
    return None


@FUSE.on("Conv", "AveragePool")
def zero_padding(b: Builder, node: Node) -> Replacement:
    pad = only_from(node.operands[0], "Pad")
    added = pad and _spatial_zeros(pad)
    if pad is None or not added or node.attribute("auto_pad") not in ("NOTSET", "VALID"):
        return None
    own = node.attribute("pads") or (0,) * len(added)
    pads = [one + other for one, other in zip(added, own, strict=True)]
    # Uneven padding would be a call of its own again.
    if pads[: len(pads) // 2] != pads[len(pads) // 2 :]:
        return None
    if node.op == "Conv":
        return b.copy(node, pad.operands[0], *node.inputs[1:], pads=pads, auto_pad=None)
    fits = all(2 * amount <= size for amount, size in zip(pads, node.attribute("kernel_shape"), strict=False))
    if not fits or any(own) or node.attribute("ceil_mode"):
        return None
    return b.copy(node, pad.operands[0], pads=pads, auto_pad=None, count_include_pad=1)


def _spatial_zeros(pad: Node) -> list[int] | None:
    """The amounts as a convolution lists them, if the Pad only adds zeros on spatial axes."""
    shape, amounts = pad.operands[0].shape, integers(pad.input("pads"))
    if shape is None or amounts is None or pad.attribute("mode") != "constant":
        return None
    axes = axes_of(pad.input("axes"), shape) if pad.has("axes") else range(len(shape))
    if axes is None or (pad.has("constant_value") and number(pad.input("constant_value")) != 0):
        return None
    sides = [dict(zip(axes, half, strict=False)) for half in (amounts, amounts[len(axes) :])]
    if any(amount < 0 for amount in amounts) or any(side.get(0) or side.get(1) for side in sides):
        return None
    return [side.get(axis, 0) for side in sides for axis in range(2, len(shape))]


@FUSE.match(P.Squeeze(P.Conv(P.Unsqueeze("x", "added"), "weight").named("y"), "removed"))
def dummy_axis(b: Builder, m: Match) -> Replacement:
    """TensorFlow and Paddle run a convolution over one axis as one over two."""
    conv, weight = m.node("y"), m["weight"]
    axes = axes_of(m["added"], m["y"].shape)
    if axes not in ([2], [3]) or axes != axes_of(m["removed"], m["y"].shape) or len(weight.shape or ()) != 4:
        return None
    dummy, pads = axes[0] - 2, conv.attribute("pads", (0,) * 4)
    if weight.tensor.dims[axes[0]] != 1 or any(pads[dummy::2]):
        return None
    listed = ("dilations", "kernel_shape", "pads", "strides")
    kept = {name: conv.attributes[name][1 - dummy :: 2] for name in listed if name in conv.attributes}
    b.scope = conv.scope
    return b.copy(conv, m["x"], b.Squeeze(weight, axes), *conv.inputs[2:], **kept)

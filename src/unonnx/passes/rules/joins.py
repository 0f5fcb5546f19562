"""Concatenations that are a roll or a padding."""

from __future__ import annotations

from unonnx.ir.graph import Node, Value
from unonnx.ir.ops.signatures import ROLL
from unonnx.passes.engine.builder import Builder, Replacement
from unonnx.passes.engine.match import Rules
from unonnx.passes.engine.queries import only_from, splat

POLISH = Rules()


@POLISH.on("Concat")
def rolled(b: Builder, node: Node) -> Replacement:
    """The two parts of a split, joined the other way round."""
    cut, shape = only_from(node.operands[0], "Split"), node.output.shape
    if cut is None or not shape or cut.scope != node.scope or not node.output.dtype.is_float:
        return None
    axis = node.attribute("axis") % len(shape)
    if cut.attribute("axis") % len(shape) != axis or cut.outputs[::-1] != node.operands:
        return None
    if len(cut.outputs) != 2 or not all(part.shape for part in cut.outputs):
        return None
    head, tail = (part.tensor.dims[axis] for part in cut.outputs)
    if not isinstance(head, int):
        return None
    shift = tail if isinstance(tail, int) and tail < head else -head  # the shorter way round
    x, shifts, axes = cut.operands[0], (shift,), (axis,)
    if len(cut.outputs[0].uses) == 1 and (first := only_from(x, ROLL)) and first.scope == node.scope:
        x = first.operands[0]
        shifts, axes = first.attribute("shifts") + shifts, first.attribute("axes") + axes
    return b.op(ROLL, x, shifts=shifts, axes=axes)


@POLISH.on("Concat")
def padded(b: Builder, node: Node) -> Replacement:
    """One tensor with fills at the ends of its last axis."""
    parts, shape = node.operands, node.output.shape
    is_on_last_axis = shape and node.attribute("axis") in (-1, len(shape) - 1)
    if len(parts) > 3 or not is_on_last_axis or not node.output.dtype.is_float:
        return None
    before, after = _border(parts[0]), _border(parts[-1])
    inner = parts[bool(before) : len(parts) - bool(after)]
    if len(inner) != 1 or not (before or after) or splat(inner[0]) is not None:
        return None
    if before and after and repr(before[1]) == repr(after[1]):  # which tells the two zeros apart
        return _pad(b, inner[0], before[0], after[0], before[1])
    x = _pad(b, inner[0], before[0], 0, before[1]) if before else inner[0]
    return _pad(b, x, 0, after[0], after[1]) if after else x


def _border(part: Value) -> tuple[int, float] | None:
    """Its width and its number."""
    width = part.shape[-1] if part.shape else None
    return (width, fill) if isinstance(width, int) and (fill := splat(part)) is not None else None


def _pad(b: Builder, x: Value, before: int, after: int, fill: float) -> Value:
    others = [0] * (b.origin.output.tensor.rank - 1)
    return b.Pad(x, [*others, before, *others, after], b.constant(fill, x.dtype))

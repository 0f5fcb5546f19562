"""Broadcasts that are spelled out, and tensors filled with one number. Masks are made of both."""

from __future__ import annotations

from unonnx.ir.graph import Node, Value
from unonnx.ir.ops.traits import BROADCASTING, REARRANGING, SELECTING, UNARY
from unonnx.ir.tensor import Data
from unonnx.ir.types import DType
from unonnx.passes.engine.builder import Builder, Replacement
from unonnx.passes.engine.match import Rules
from unonnx.passes.engine.queries import broadcast, fits_into, made_by, same_layer, scalar, sizes, splat

SIMPLIFY = Rules()


def _expand_to(b: Builder, x: Value, like: Value) -> Value | None:
    target = None if like.shape is None else b.sizes(like.shape)
    return None if target is None else b.Expand(x, target)


def _fill_of(b: Builder, value: Value) -> Value | None:
    fill = splat(value)
    return None if fill is None else b.constant(fill, value.dtype)


@SIMPLIFY.on("Expand")
def needless_expand(b: Builder, node: Node) -> Replacement:
    x, target = node.operands
    wanted = sizes(target)
    if fits_into(wanted, x.shape):
        return x
    if x.shape is not None and wanted is not None and fits_into(wanted, (1,) * len(wanted) + x.shape):
        return b.Unsqueeze(x, list(range(len(wanted) - len(x.shape))))
    if x.shape == () and scalar(x) is not None and x.dtype != DType.STRING:
        return b.ConstantOfShape(target, value=Data.of([scalar(x)], x.dtype))
    inner = made_by(x, "Expand")
    return _expand_to(b, inner.operands[0], node.output) if inner else None


@SIMPLIFY.on(*SELECTING - {"Split"})
def rearranged_fill(b: Builder, node: Node) -> Replacement:
    x = node.operands[0]
    if x.shape == () or (x.data is not None and node.op in REARRANGING):
        return None
    fill = _fill_of(b, x)
    return None if fill is None else _expand_to(b, fill, node.output)


@SIMPLIFY.on("Tile")
def tiled_unit_axes(b: Builder, node: Node) -> Replacement:
    """Repeats of an axis of one element need no copy, if an elementwise operator is all that follows."""
    x, repeats = node.operands[0], sizes(node.operands[1])
    if x.shape is None or repeats is None or any(user.op not in BROADCASTING for user in node.output.users):
        return None
    return b.Expand(*node.inputs) if all(1 in pair for pair in zip(x.shape, repeats, strict=True)) else None


@SIMPLIFY.on(*BROADCASTING)
def scalar_operand(b: Builder, node: Node) -> Replacement:
    """A filled operand that adds nothing to the shape is its number."""
    for position, value in enumerate(node.operands):
        if value.shape == () or (fill := _fill_of(b, value)) is None:
            continue
        if any(fits_into(value.shape, other.shape) for i, other in enumerate(node.operands) if i != position):
            return b.copy(node, *node.inputs[:position], fill, *node.inputs[position + 1 :])
    return None


@SIMPLIFY.on(*BROADCASTING, *UNARY - {"Clip"})
def expand_last(b: Builder, node: Node) -> Replacement:
    """Compute before expanding, where that is less work or the operator broadcasts by itself."""
    for position, value in enumerate(node.operands):
        spread = made_by(value, "Expand", "ConstantOfShape")
        if spread is None:
            continue
        source = spread.operands[0] if spread.op == "Expand" else _fill_of(b, value)
        # A class token that is expanded for the first of equal layers must not make that one differ.
        if source is None or (source.trainable and not same_layer(spread, node)):
            continue
        inputs = [*node.operands[:position], source, *node.operands[position + 1 :]]
        target = spread.operands[-1]
        if any(fits_into(sizes(target), operand.shape) for operand in inputs):
            return b.copy(node, *inputs)
        shape, full = broadcast(operand.shape for operand in inputs), node.output.shape
        if shape is None or full is None:
            continue
        if shape == full or len(shape) < len(full) or shape.count(1) > full.count(1):
            return b.Expand(b.copy(node, *inputs), target)
    return None


@SIMPLIFY.on("And", "Or")
def absorbing_operand(b: Builder, node: Node) -> Replacement:
    x, y = node.operands
    if x is y:
        return x
    absorbing = node.op == "Or"
    return _expand_to(b, b.constant(absorbing), node.output) if absorbing in (scalar(x), scalar(y)) else None

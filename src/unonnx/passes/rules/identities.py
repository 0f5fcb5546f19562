"""Operators that do nothing, and algebra that holds for every value."""

from __future__ import annotations

import math

import numpy as np

from unonnx.ir.graph import Node, Value
from unonnx.ir.ops.traits import PLAIN_REDUCING, ROUNDING, VARIADIC
from unonnx.ir.types import DType
from unonnx.passes.engine.builder import Builder, Replacement
from unonnx.passes.engine.corners import zero_sign_shows
from unonnx.passes.engine.match import Rules
from unonnx.passes.engine.queries import fixed, integers, made_by, only_from, same_layer, scalar

TIDY, SIMPLIFY = Rules(), Rules()
# The operand that changes nothing, and the positions in which that holds.
_NEUTRAL = {
    "Add": (0, (1, 0)),
    "Sub": (0, (1,)),
    "Mul": (1, (1, 0)),
    "Div": (1, (1,)),
    "Pow": (1, (1,)),
    "Max": (-math.inf, (1, 0)),
    "Min": (math.inf, (1, 0)),
    "And": (True, (1, 0)),
    "Or": (False, (1, 0)),
    "Xor": (False, (1, 0)),
}
_MOST_OPERANDS = 32
_OPPOSITE = {"Less": "GreaterOrEqual", "Greater": "LessOrEqual"}
_OPPOSITE |= {after: before for before, after in _OPPOSITE.items()}


@TIDY.on("Identity")
def identity(b: Builder, node: Node) -> Replacement:
    return node.operands[0]


@TIDY.on(*VARIADIC)
def many_operands(b: Builder, node: Node) -> Replacement:
    """As one expression they would be nested deeper than a compiler allows."""
    values = node.operands
    if len(values) <= _MOST_OPERANDS:
        return None
    op = "Sum" if node.op == "Mean" else node.op
    starts = range(0, len(values), _MOST_OPERANDS)
    whole = b.op(op, *(b.op(op, *values[start : start + _MOST_OPERANDS]) for start in starts))
    return b.Div(whole, len(values)) if node.op == "Mean" else whole


@SIMPLIFY.on(*_NEUTRAL)
def neutral_operand(b: Builder, node: Node) -> Replacement:
    neutral, positions = _NEUTRAL[node.op]
    if len(node.operands) != 2:
        return None
    position = next((i for i in positions if scalar(node.operands[i]) == neutral), None)
    if position is None:
        return None
    if neutral == 0 and node.output.dtype.is_float:
        # Adding +0 turns -0 into +0.
        is_positive = math.copysign(1, scalar(node.operands[position])) > 0
        if is_positive == (node.op == "Add") and zero_sign_shows(b.model, node.output):
            return None
    return node.operands[1 - position]


@SIMPLIFY.on(*ROUNDING, "Abs", "Relu", "Sign")
def idempotent(b: Builder, node: Node) -> Replacement:
    inner = made_by(node.operands[0], node.op)
    return inner.output if inner and same_layer(inner, node) else None


@SIMPLIFY.on("BitwiseNot", "Neg", "Not")
def involution(b: Builder, node: Node) -> Replacement:
    inner = made_by(node.operands[0], node.op)
    return inner.operands[0] if inner else None


@SIMPLIFY.on(*ROUNDING)
def rounded_integer(b: Builder, node: Node) -> Replacement:
    cast = made_by(node.operands[0], "Cast")
    return cast.output if cast and cast.operands[0].dtype.is_integer else None


@SIMPLIFY.on("Not")
def negated_comparison(b: Builder, node: Node) -> Replacement:
    """Not for floats, where NaN fails both comparisons."""
    inner = only_from(node.operands[0], *_OPPOSITE)
    return b.op(_OPPOSITE[inner.op], *inner.inputs) if inner and inner.operands[0].dtype.is_integer else None


@SIMPLIFY.on("Concat", *VARIADIC)
def few_operands(b: Builder, node: Node) -> Replacement:
    if len(node.operands) == 1:
        return node.operands[0]
    return b.Add(*node.inputs) if node.op == "Sum" and len(node.operands) == 2 else None


@SIMPLIFY.on("Div")
def reciprocal(b: Builder, node: Node) -> Replacement:
    x, y = node.operands
    return b.Reciprocal(y) if y.dtype.is_float and scalar(x) == 1 else None


@SIMPLIFY.on("Mul")
def negation(b: Builder, node: Node) -> Replacement:
    return next((b.Neg(x) for x, y in (node.operands, node.operands[::-1]) if scalar(y) == -1), None)


@SIMPLIFY.on("Add", "Sub")
def merged_offsets(b: Builder, node: Node) -> Replacement:
    """Only integers add up in any order."""
    inner = only_from(node.operands[0], "Add", "Sub") if node.output.dtype == DType.INT64 else None
    if inner is None or not same_layer(inner, node):
        return None
    offsets = [(scalar(step.operands[1]), -1 if step.op == "Sub" else 1) for step in (inner, node)]
    if any(offset is None or abs(offset) >= 2**31 for offset, _ in offsets):
        return None
    return b.Add(inner.operands[0], sum(offset * sign for offset, sign in offsets))


@SIMPLIFY.on("Neg")
def reversed_difference(b: Builder, node: Node) -> Replacement:
    """Not for floats, where it would change the sign of a zero."""
    inner = only_from(node.operands[0], "Sub")
    return b.Sub(*inner.inputs[::-1]) if inner and node.output.dtype.is_integer else None


@SIMPLIFY.on("Add")
def subtraction(b: Builder, node: Node) -> Replacement:
    for x, y in (node.operands, node.operands[::-1]):
        if negated := only_from(y, "Neg"):
            return b.Sub(x, negated.operands[0])
    return None


@SIMPLIFY.on("Where")
def decided_choice(b: Builder, node: Node) -> Replacement:
    condition, yes, no = node.operands
    if negated := only_from(condition, "Not"):
        return b.Where(negated.operands[0], no, yes)
    choice = True if yes is no else scalar(condition)
    chosen = yes if choice else no
    if choice is None or node.output.shape is None:
        return None
    target = b.sizes(node.output.shape)
    return None if target is None else b.Expand(chosen, target)


@SIMPLIFY.on("CastLike")
def cast_like(b: Builder, node: Node) -> Replacement:
    x, like = node.operands
    return b.Cast(x, to=int(like.dtype), **node.attributes) if like.dtype else None


@SIMPLIFY.on("Cast")
def needless_cast(b: Builder, node: Node) -> Replacement:
    x = node.operands[0]
    if x.dtype == node.attribute("to") and (x.dtype.is_float or x.dtype.is_integer or x.dtype == DType.BOOL):
        return x
    inner = made_by(x, "Cast")
    if inner is None or not same_layer(inner, node) or not _holds_exactly(x.dtype, inner.operands[0]):
        return None
    source, to = inner.operands[0], node.output.dtype
    # Integers wrap into a narrower integer and floats do not, and the two are spelled apart as text.
    same_kind = source.dtype.is_integer == x.dtype.is_integer or to == source.dtype or not to.is_integer
    return b.copy(node, source) if same_kind and to != DType.STRING else None


def _holds_exactly(wide: DType, value: Value) -> bool:
    narrow = value.dtype
    if not all(t.is_float or t.is_integer or t == DType.BOOL for t in (narrow, wide)):
        return False
    if narrow.is_integer and wide.is_float and narrow.numpy.itemsize >= wide.numpy.itemsize:
        return False  # NumPy calls int64 to float64 safe
    return bool(np.can_cast(narrow.numpy, wide.numpy))


@SIMPLIFY.on("Clip")
def open_clip(b: Builder, node: Node) -> Replacement:
    x, low, high = node.operands[0], node.input("min"), node.input("max")
    if high is None and low is None:
        return x
    if high is None and x.dtype.is_float and scalar(low) == 0:
        return b.Relu(x)
    rectified = only_from(x, "Relu")
    if rectified and low is None and (scalar(high) or 0) > 0:
        return b.Clip(rectified.operands[0], 0, high)
    return None


@SIMPLIFY.on("Min")
def capped_relu(b: Builder, node: Node) -> Replacement:
    rectified = only_from(node.operands[0], "Relu")
    if rectified and len(node.operands) == 2 and (scalar(node.operands[1]) or 0) > 0:
        return b.Clip(rectified.operands[0], 0, node.operands[1])
    return None


@SIMPLIFY.on("Pad", "Tile")
def same_extent(b: Builder, node: Node) -> Replacement:
    amounts = integers(node.operands[1])
    return node.operands[0] if amounts is not None and set(amounts) <= {int(node.op == "Tile")} else None


@SIMPLIFY.on("Split")
def single_part(b: Builder, node: Node) -> Replacement:
    return node.operands[0] if len(node.outputs) == 1 else None


@SIMPLIFY.on("AveragePool", "MaxPool")
def window_of_one(b: Builder, node: Node) -> Replacement:
    unit = {*node.attribute("kernel_shape"), *node.attribute("strides", ())} == {1}
    plain = unit and not any(node.attribute("pads", ())) and not any(v.uses for v in node.outputs[1:])
    return node.operands[0] if plain else None


@SIMPLIFY.on("Resize")
def scale_of_one(b: Builder, node: Node) -> Replacement:
    scales = fixed(node.input("scales"))
    centred = not node.attribute("coordinate_transformation_mode").startswith("tf_")
    return node.operands[0] if centred and scales is not None and set(scales.tolist()) == {1} else None


@SIMPLIFY.on(*PLAIN_REDUCING)
def no_axes(b: Builder, node: Node) -> Replacement:
    axes = node.input("axes")
    nothing = node.attribute("noop_with_empty_axes") and (axes is None or axes.shape == (0,))
    return node.operands[0] if nothing else None

"""Arithmetic, comparisons and functions of one element."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

from unonnx.emit.context import Context
from unonnx.emit.select.spelling import Operand, Tensor
from unonnx.emit.syntax.code import Expr, attribute, binary, expr, unary, varying
from unonnx.errors import UnsupportedError
from unonnx.ir.graph import Value
from unonnx.ir.types import DType
from unonnx.passes.engine.corners import zero_sign_shows
from unonnx.passes.engine.match import P, matches
from unonnx.passes.engine.queries import fixed, integers, scalar
from unonnx.targets.torch.idioms import called, definition, is_zero
from unonnx.targets.torch.numbers import formula_for
from unonnx.targets.torch.syntax import F, dtype_of, nn, number, ops, spell, torch, unless

_METHODS = {
    "Abs": "abs", "Ceil": "ceil", "Floor": "floor", "Round": "round", "Sqrt": "sqrt", "Exp": "exp",
    "Expm1": "expm1", "Log": "log", "Log1p": "log1p", "Sin": "sin", "Cos": "cos", "Tan": "tan",
    "Asin": "asin", "Acos": "acos", "Atan": "atan", "Sinh": "sinh", "Cosh": "cosh", "Asinh": "asinh",
    "Acosh": "acosh", "Atanh": "atanh", "IsNaN": "isnan",
}  # fmt: skip
_INFIX = {
    "Add": "+", "Sub": "-", "Mul": "*", "Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">",
    "GreaterOrEqual": ">=", "And": "&", "Or": "|", "Xor": "^", "BitwiseAnd": "&", "BitwiseOr": "|",
    "BitwiseXor": "^",
}  # fmt: skip
_WIDE, _LARGE = (DType.FLOAT32, DType.FLOAT64, DType.INT64), 2**62  # where a number has an opposite


def operand(c: Context, x: Operand) -> Any:
    """A number is a literal in which otherwise equal modules may differ."""
    if not isinstance(x.number, float):
        return x
    value = number(c, x.number, x.type.dtype)
    if isinstance(value, Expr):
        return value
    if x.type.dtype == DType.FLOAT32 and (formula := formula_for(value)) is not None:
        return formula
    return int(value) if value.is_integer() and 0 < abs(value) < 3 else varying("factor", value)


@spell(*_METHODS)
def method(c: Context, x: Tensor) -> Expr:
    return attribute(x, _METHODS[c.node.op])()


@spell(*_INFIX)
def infix(c: Context, a: Operand, b: Operand) -> Expr:
    if c.node.op == "Add" and b.number is not None and -_LARGE < b.number < 0 and b.type.dtype in _WIDE:
        return binary("-", a, operand(c, Operand(-b.number, b.value, is_scalar=True)))
    return binary(_INFIX[c.node.op], operand(c, a), operand(c, b))


@spell("Identity")
def identity(c: Context, x: Tensor) -> Expr:
    return x


@spell("Neg")
def negative(c: Context, x: Tensor) -> Expr:
    return -x


@spell("Not", "BitwiseNot")
def invert(c: Context, x: Tensor) -> Expr:
    tree = definition(c, x)
    if tree is not None and (tree.form, tree.text) == ("binary", "==") and len(x.value.uses) == 1:
        return binary("!=", *tree.parts)
    return unary("~", x)


@spell("Reciprocal")
def reciprocal(c: Context, x: Tensor) -> Expr:
    root = called(c, x, "sqrt")
    return torch.rsqrt(root[0]) if root else x.reciprocal()


@spell("Erf")
def erf(c: Context, x: Tensor) -> Expr:
    return x.erf().to(x.dtype) if x.type.dtype.is_integer else x.erf()


@spell("Sign")
def sign(c: Context, x: Tensor) -> Expr:
    """torch gives 0 for NaN."""
    return x.sign() if x.type.dtype.is_integer else torch.where(x.isnan(), x, x.sign())


@spell("IsInf")
def is_inf(c: Context, x: Tensor, *, detect_negative: int, detect_positive: int) -> Expr:
    if detect_negative and detect_positive:
        return x.isinf()
    if detect_negative or detect_positive:
        return x.isneginf() if detect_negative else x.isposinf()
    return torch.zeros_like(x, dtype=torch.bool)


@spell("Div")
def divide(c: Context, a: Operand, b: Operand) -> Expr:
    if a.type.dtype.is_integer:
        return torch.div(a, b, rounding_mode="trunc")
    if not (a.type.dtype or b.type.dtype).is_float:
        raise UnsupportedError(f"division of {a.type.dtype} is not supported")
    if a.number == 1 and (root := called(c, b, "sqrt")):
        return torch.rsqrt(root[0])
    if (normalized := _normalized(c, a)) is not None:
        return normalized
    # `number / tensor` multiplies by the reciprocal, which is exact only for a power of two.
    if a.number is not None and abs(math.frexp(a.number)[0]) != 0.5:
        return torch.div(operand(c, a), b)
    return binary("/", operand(c, a), operand(c, b))


_NORM = P.ReduceL2("x", "axes", keepdims=1)
_NORMALIZED = P.Div("x", [P.Clip(_NORM, "eps").named("floor"), P.Max(_NORM, "eps").named("floor")])


def _normalized(c: Context, x: Operand) -> Expr | None:
    for m in matches(_NORMALIZED, c.node.output):
        axes, eps = integers(m["axes"]), scalar(m["eps"])
        is_plain = len(m.node("floor").operands) == 2 and all(n.scope == c.node.scope for n in m.nodes)
        if is_plain and m.is_closed and axes and len(axes) == 1 and eps and x.type.dtype == DType.FLOAT32:
            return F.normalize(x, dim=axes[0], eps=unless(1e-12, c.scalar(m["eps"])))
    return None


@spell("Mod")
def modulo(c: Context, a: Operand, b: Operand, *, fmod: int) -> Expr:
    if fmod:
        return torch.fmod(c.tensor(a.value), operand(c, b))
    return binary("%", operand(c, a), operand(c, b))


@spell("BitShift")
def shift(c: Context, x: Operand, amount: Operand, *, direction: str) -> Expr:
    if direction not in ("LEFT", "RIGHT"):
        raise UnsupportedError(f"direction {direction!r:.40} is not supported")
    return binary("<<" if direction == "LEFT" else ">>", x, amount)


@spell("Pow")
def power(c: Context, base: Operand, exponent: Operand) -> Expr:
    dtype, other = base.type.dtype, exponent.type.dtype
    if dtype.is_float and (exponent.is_scalar or dtype == other):
        return binary("**", operand(c, base), operand(c, exponent))
    x: Expr = c.tensor(base.value)
    if dtype.is_integer and isinstance(exponent.number, int) and exponent.number >= 0:
        return x**exponent
    # As a number, torch refuses a negative exponent of an integer.
    y = c.tensor(exponent.value)
    if dtype == other:
        return x**y
    x = c.let(x, "base")
    if dtype.is_integer:
        wide = x.long() ** y.long() if other.is_integer else ops.widest_float(x) ** y
    else:
        wide = x.double() ** y if DType.FLOAT64 in (dtype, other) else x.float() ** y
    return wide.to(x.dtype)


@spell("Max", "Min")
def extreme(c: Context, *values: Operand) -> Expr:
    is_max = c.node.op == "Max"
    tensors: list[Expr] = [x for x in values if not x.is_scalar]
    result: Expr = reduce(torch.maximum if is_max else torch.minimum, tensors)
    for bound in (operand(c, x) for x in values if x.is_scalar):
        result = result.clamp(min=bound) if is_max else result.clamp(max=bound)
    return result


@spell("Clip")
def relu6_item(c: Context, x: Tensor, low: float, high: float) -> Expr:
    if (low, high) != (0, 6) or any(bound.trainable for bound in c.node.operands[1:]):
        raise UnsupportedError("it is no ReLU6")
    return c.list_item(nn.ReLU6())(x)


@spell("Clip")
def clip(c: Context, x: Tensor, low: Value | None, high: Value | None) -> Expr:
    first, second = (None if bound is None else _bound(c, bound, x) for bound in (low, high))
    if first is None or second is None:
        return x if first is second else x.clamp(min=_literal(c, first), max=_literal(c, second))
    if (first.number, second.number) == (0, 6) and x.type.dtype.is_float:
        return F.relu6(x)
    if first.is_scalar == second.is_scalar:
        return x.clamp(operand(c, first), operand(c, second))
    return x.clamp(min=operand(c, first)).clamp(max=operand(c, second))  # one call takes one kind


def _bound(c: Context, value: Value, x: Tensor) -> Operand:
    if c.is_scalar(value):
        return Operand(c.scalar(value), value, is_scalar=True)
    adds_axes = value.shape != () and len(value.shape or (1,)) > len(x.type.shape or ())
    return Operand(c.tensor(value).squeeze() if adds_axes else c.tensor(value), value, is_scalar=False)


def _literal(c: Context, x: Operand | None) -> Any:
    return None if x is None else operand(c, x)


@spell("Sum", "Mean")
def total(c: Context, *values: Tensor) -> Expr:
    result = reduce(partial(binary, "+"), map(expr, values))
    return result / len(values) if c.node.op == "Mean" else result


def _can_scale(c: Context, fill: Value) -> bool:
    """Whether 0 times this number is as good as 0."""
    is_finite = fill.dtype.is_float and (array := fixed(fill)) is not None and math.isfinite(array.item())
    return is_finite and not zero_sign_shows(c.shared.model, c.node.output)


@spell("Where")
def where(c: Context, condition: Tensor, yes: Value, no: Value) -> Expr:
    rank = max(len(v.shape or ()) for v in c.node.operands if v is condition.value or not c.is_scalar(v))
    is_plain = [c.is_scalar(v) and v.tensor.rank <= rank for v in (yes, no)]
    first, second = (
        number(c, c.scalar(v), v.dtype) if plain else c.tensor(v)
        for v, plain in zip((yes, no), is_plain, strict=True)
    )
    if is_plain == [True, False]:
        return second.masked_fill(condition, first)
    if all(is_plain) and yes.dtype not in (DType.INT64, DType.BOOL):
        dtype = dtype_of(c, yes.dtype)
        if is_zero(first) and _can_scale(c, no):
            return (~condition).to(dtype) * second
        zeros = torch.zeros_like(condition, dtype=dtype)
        if is_zero(first):
            return c.let(zeros, "zeros").masked_fill(~condition, second)
        filled = zeros if is_zero(second) else torch.full_like(condition, second, dtype=dtype)
        return c.let(filled, "zeros" if filled is zeros else "filled").masked_fill(condition, first)
    return torch.where(condition, first, second)

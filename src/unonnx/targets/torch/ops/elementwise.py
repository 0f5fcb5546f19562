"""Arithmetic, comparisons and functions of one element."""

from __future__ import annotations

from functools import reduce
from typing import Any

from unonnx.emit.code import Expr, attribute, binary, setting, unary
from unonnx.emit.context import Context
from unonnx.emit.spelling import Operand, Tensor
from unonnx.errors import UnsupportedError
from unonnx.ir.graph import Value
from unonnx.ir.types import DType
from unonnx.targets.torch.syntax import dtype_of, number, spell, torch

_METHODS = {
    "Abs": "abs", "Ceil": "ceil", "Floor": "floor", "Round": "round", "Sqrt": "sqrt", "Exp": "exp",
    "Expm1": "expm1", "Log": "log", "Log1p": "log1p", "Sin": "sin", "Cos": "cos", "Tan": "tan", "Asin": "asin",
    "Acos": "acos", "Atan": "atan", "Sinh": "sinh", "Cosh": "cosh", "Asinh": "asinh", "Acosh": "acosh",
    "Atanh": "atanh", "IsNaN": "isnan",
}  # fmt: skip
_INFIX = {
    "Add": "+", "Sub": "-", "Mul": "*", "Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">",
    "GreaterOrEqual": ">=", "And": "&", "Or": "|", "Xor": "^", "BitwiseAnd": "&", "BitwiseOr": "|",
    "BitwiseXor": "^",
}  # fmt: skip


def operand(c: Context, x: Operand) -> Any:
    """A number is a literal in which otherwise equal modules may differ."""
    if not isinstance(x.number, float):
        return x
    value = number(c, x.number, x.type.dtype)
    if isinstance(value, Expr):
        return value
    return int(value) if value.is_integer() and 0 < abs(value) < 3 else setting("factor", value)


@spell(*_METHODS)
def method(c: Context, x: Tensor) -> Expr:
    return attribute(x, _METHODS[c.node.op])()


@spell(*_INFIX)
def infix(c: Context, a: Operand, b: Operand) -> Expr:
    return binary(_INFIX[c.node.op], operand(c, a), operand(c, b))


@spell("Identity")
def identity(c: Context, x: Tensor) -> Expr:
    return x


@spell("Neg")
def negative(c: Context, x: Tensor) -> Expr:
    return -x


@spell("Not", "BitwiseNot")
def invert(c: Context, x: Tensor) -> Expr:
    return unary("~", x)


@spell("Reciprocal")
def reciprocal(c: Context, x: Tensor) -> Expr:
    return x.reciprocal()


@spell("Div")
def divide(c: Context, a: Operand, b: Operand) -> Expr:
    if a.type.dtype.is_integer:
        return torch.div(c.tensor(a.value), b, rounding_mode="trunc")
    if not a.type.dtype.is_float:
        raise UnsupportedError(f"division of {a.type.dtype} is not supported")
    return binary("/", operand(c, a), operand(c, b))


@spell("Pow")
def power(c: Context, base: Tensor, exponent: Operand) -> Expr:
    if not base.type.dtype.is_float:
        raise UnsupportedError(f"a power of {base.type.dtype} is not supported")
    value = exponent.value
    if c.is_scalar(value) and value.tensor.rank <= len(base.type.shape or ()):
        return base ** operand(c, Operand(c.scalar(value), value, is_scalar=True))
    result = base**exponent
    return result if value.dtype == base.type.dtype else result.to(base.dtype)


@spell("Max", "Min")
def extreme(c: Context, *values: Operand) -> Expr:
    is_max = c.node.op == "Max"
    tensors = [x for x in values if not x.is_scalar]
    result: Expr = reduce(torch.maximum if is_max else torch.minimum, tensors)
    for bound in (operand(c, x) for x in values if x.is_scalar):
        result = result.clamp(min=bound) if is_max else result.clamp(max=bound)
    return result


@spell("Sum", "Mean")
def total(c: Context, *values: Tensor) -> Expr:
    result: Expr = reduce(lambda a, b: binary("+", a, b), values[1:], values[0])
    return result / len(values) if c.node.op == "Mean" else result


@spell("Where")
def where(c: Context, condition: Tensor, yes: Value, no: Value) -> Expr:
    rank = max(len(v.shape or ()) for v in c.node.operands if v is condition.value or not c.is_scalar(v))
    plain = [v for v in (yes, no) if c.is_scalar(v) and v.tensor.rank <= rank]
    branches = [number(c, c.scalar(v), v.dtype) if v in plain else c.tensor(v) for v in (yes, no)]
    if len(plain) == 2 and yes.dtype not in (DType.INT64, DType.BOOL):
        branches[0] = torch.full((), branches[0], dtype=dtype_of(c, yes.dtype), device=condition.device)
    return torch.where(condition, *branches)


@spell("Cast", ignores="saturate round_mode")
def cast(c: Context, x: Tensor, *, to: int) -> Expr:
    target = DType(to)
    shorthands = {DType.INT64: "long", DType.INT32: "int", DType.BOOL: "bool"}
    ordinary = (*shorthands, DType.INT8, DType.INT16, DType.UINT8)
    if not all(dtype.is_float or dtype in ordinary for dtype in (x.type.dtype, target)):
        raise UnsupportedError(f"a cast from {x.type.dtype} to {target} is not supported")
    return attribute(x, shorthands[target])() if target in shorthands else x.to(dtype_of(c, target))

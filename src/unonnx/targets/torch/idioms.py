"""Short ways to say things about axes, indices and values that were just computed."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from unonnx.emit.context import Context
from unonnx.emit.select.spelling import Tensor
from unonnx.emit.syntax.code import Code, Expr, Var, expr, varying
from unonnx.errors import UnsupportedError
from unonnx.ir import dims
from unonnx.ir.graph import Value
from unonnx.ir.types import DType
from unonnx.targets.torch.syntax import fixed_dtype, ops, torch

ALL = slice(None)
_HALVES = (DType.FLOAT16, DType.BFLOAT16)
_NEARBY = 128  # statements


def size_of(c: Context, x: Tensor, axis: Any) -> Any:
    """A size, also where the rank or the axis is known only at run time."""
    return x.shape[axis] if x.type.shape is None or isinstance(axis, Expr) else c.size(x, axis)


def may_be_empty(x: Tensor, axis: Any) -> bool:
    return x.type.shape is None or isinstance(axis, Expr) or dims.bounds(x.type.shape[axis])[0] < 1


def subscript(x: Expr, keys: Mapping[int, Code], rank: int | None) -> Expr:
    """`x[...]` with these keys on these axes, and all of every other axis."""
    if not keys:
        return x
    if rank is not None:
        first, last = min(axis % rank for axis in keys), max(axis % rank for axis in keys)
        from_back = first >= 2 and last == rank - 1
        keys = {axis % rank - rank * from_back: key for axis, key in keys.items()}
    front = [keys.get(axis, ALL) for axis in range(max(keys) + 1)]
    back = [keys.get(axis, ALL) for axis in range(min(keys), 0)]
    if front and back:
        raise UnsupportedError("axes are counted from both ends of a tensor of unknown rank")
    return x[tuple(front or [..., *back])]


def last_as_negative(x: Tensor, axis: int) -> int:
    """As people write it: -1 for the last of several axes."""
    return -1 if x.type.shape and axis == x.type.rank - 1 > 1 else axis


def rank_of(x: Tensor) -> int | None:
    return None if x.type.shape is None else len(x.type.shape)


def varying_integer(hint: str, item: Any) -> Any:
    """An integer in which otherwise equal modules may differ."""
    return varying(hint, item) if isinstance(item, int) else item


def constants(items: Any) -> list[int] | None:
    """A host list, if all of it is known now."""
    return items if isinstance(items, list) and all(isinstance(item, int) for item in items) else None


def is_zero(number: Any) -> bool:
    """Whether `torch.zeros` gives this number, which -0.0 is not."""
    return not isinstance(number, Expr) and number == 0 and math.copysign(1, number) > 0


def kept_dtype(x: Tensor) -> Expr | None:
    """The `dtype=` that stops torch from widening a sum or product of integers to int64."""
    dtype = x.type.dtype
    return fixed_dtype(dtype) if dtype.is_integer and dtype != DType.INT64 else None


def widened(x: Tensor, compute: Callable[[Expr], Expr], source: Expr | None = None) -> Expr:
    """`compute` in a float that is wide enough for sums of `x`, rounded once at the end."""
    dtype, source = x.type.dtype, x if source is None else source
    if dtype.is_integer:
        return compute(ops.widest_float(source)).to(x.dtype)
    return compute(source.float()).to(x.dtype) if dtype in _HALVES else compute(source)


def definition(c: Context, x: Expr) -> Expr | None:
    """The expression that a variable was given just before, so that two calls can become one."""
    variable = expr(x)
    if not isinstance(variable, Var):
        return variable
    for statement in () if variable.mutable else reversed(c.body[-_NEARBY:]):
        if statement.form == "assign" and statement.targets == [variable]:
            return statement.values[0]
    return None


def called(c: Context, x: Expr, method: str, module: Expr | None = None) -> list[Expr] | None:
    """The owner and the arguments, if `x` is the result of a tensor's method or of `module`'s function."""
    tree = definition(c, x)
    if tree is None or tree.form != "call":
        return None
    function, *arguments = tree.parts
    if (function.form, function.text) != ("attribute", method):
        return None
    owner = function.parts[0]
    return [owner, *arguments] if (owner if owner.form == "name" else None) is module else None


def untransposed(c: Context, x: Expr) -> Expr | None:
    """`matrix`, if `x` is `matrix.T`."""
    tree = definition(c, x)
    return tree.parts[0] if tree is not None and (tree.form, tree.text) == ("attribute", "T") else None


def host_number(c: Context, value: Value) -> Expr | None:
    """The Python number that a tensor of rank 0 was made from."""
    made = None if c.is_scalar(value) else called(c, c.tensor(value), "full", torch)
    if made is None or made[1].form != "tuple" or made[1].parts:
        return None
    return made[2]


def scalar(c: Context, value: Value) -> Any:
    """An integer or a truth value, without a detour through a tensor."""
    direct = host_number(c, value)
    return c.scalar(value) if direct is None else direct

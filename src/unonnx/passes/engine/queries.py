"""Questions that rules ask about values. An answer is proved, or it is None or False."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any, cast

import numpy as np

from unonnx.ir.dims import Dim
from unonnx.ir.graph import Node, Value
from unonnx.ir.paths import common_scope
from unonnx.ir.tensor import Array
from unonnx.ir.types import DType, Shape
from unonnx.limits import FOLDED_ELEMENTS


def made_by(value: Value | None, *ops: str) -> Node | None:
    node = None if value is None else value.producer
    return node if node is not None and node.op in ops else None


def only_from(value: Value | None, *ops: str) -> Node | None:
    """The producer, if it is one of `ops` and goes away with the value's one use."""
    return made_by(value, *ops) if value is not None and len(value.uses) == 1 else None


def fixed(value: Value | None, limit: int = FOLDED_ELEMENTS) -> Array | None:
    """The contents of a constant that is not a weight."""
    if value is None or value.data is None or value.is_weight or value.data.size > limit:
        return None
    return value.data.load()


def scalar(value: Value | None) -> Any:
    """A constant of rank 0 as a Python number."""
    array = fixed(value, 1)
    return None if array is None or array.ndim else array.item()


def number(value: Value | None) -> Any:
    """A constant of one element, even a trainable one: inside a known formula it is no weight."""
    return None if value is None or value.data is None or value.data.size != 1 else value.data.load().item()


def is_filled_with(value: Value | None, fill: float) -> bool:
    """Whether a constant, weight or not, holds nothing else."""
    if value is None or value.data is None:
        return value is not None and splat(value) == fill
    return value.data.size <= FOLDED_ELEMENTS and bool((value.data.load() == fill).all())


def splat(value: Value) -> Any:
    """The one number that fills a tensor."""
    if node := made_by(value, "ConstantOfShape"):
        fill = node.attribute("value")
        return 0.0 if fill is None else fill.load().item()
    array = fixed(value)
    if array is None or not array.size or value.dtype == DType.STRING or array.flat[0] != array.flat[-1]:
        return None
    first = array.flat[:1].item()
    has_both_zeros = first == 0 and value.dtype.is_float and 0 < np.signbit(array).sum() < array.size
    return first if (array == array.flat[0]).all() and not has_both_zeros else None


def sizes(value: Value | None) -> tuple[Dim, ...] | None:
    """The elements of a small integer tensor, as numbers or formulas."""
    if value is None or not value.dtype.is_integer:
        return None
    if (array := fixed(value, 64)) is not None:
        return tuple(array.ravel().tolist())
    known = value.elements
    return None if known is None or any(e is None for e in known) else cast(Shape, known)


def integers(value: Value | None) -> tuple[int, ...] | None:
    return static(sizes(value))


def static(dims: Shape | None) -> tuple[int, ...] | None:
    return cast(tuple[int, ...], dims) if dims is not None and all(isinstance(d, int) for d in dims) else None


def axes_of(value: Value | None, shape: Shape | None) -> list[int] | None:
    """Constant axes of a tensor of this shape, counted from the front."""
    axes = integers(value)
    if axes is None or shape is None or not all(-len(shape) <= axis < len(shape) for axis in axes):
        return None
    return [axis % len(shape) for axis in axes]


def permutation(transpose: Node) -> list[int] | None:
    if (perm := transpose.attribute("perm")) is not None:
        return [axis % len(perm) for axis in perm]
    shape = transpose.operands[0].shape
    return None if shape is None else list(reversed(range(len(shape))))


def fits_into(shape: Shape | None, other: Shape | None) -> bool:
    """Whether broadcasting against `shape` leaves `other` as it is."""
    if shape == ():
        return True
    if shape is None or other is None or len(shape) > len(other):
        return False
    return all(dim in (1, full) for dim, full in zip(reversed(shape), reversed(other), strict=False))


def broadcast(shapes: Iterable[Shape | None]) -> Shape | None:
    """The common shape, where on each axis all sizes but 1 are known to be equal."""
    reverse = [None if shape is None else shape[::-1] for shape in shapes]
    known = [shape for shape in reverse if shape is not None]
    columns = [set(column) - {1} or {1} for column in zip_longest(*known, fillvalue=1)]
    if len(known) < len(reverse) or any(len(column) > 1 for column in columns):
        return None
    return tuple(column.pop() for column in reversed(columns))


def same_layer(one: Node, other: Node) -> bool:
    """Whether no edge of a numbered module lies between two nodes.

    A rewrite across such an edge would make the first or last of equal layers differ from the rest.
    """
    shared = len(common_scope([one.scope, other.scope]))
    return not any(name.isdecimal() for name in one.scope[shared:] + other.scope[shared:])

"""Which of the inputs' declared sizes a conversion relied on.

A declared number is a plain int to every pass, and two dims with one name are one symbol, so using
them leaves no trace. Everything declared therefore counts as relied on, unless the code is written from
a graph that was read with a symbol of its own in place of a size. No pass can know anything about that
symbol, so such code is right at every size. A trial finds out whether it also reads as well.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from unonnx.ir.assumptions import Assumptions
from unonnx.ir.dims import Dim, substitute, symbols
from unonnx.ir.graph import Model
from unonnx.ir.types import MapType, Shape, TensorType, Type
from unonnx.shapes.demands import demands
from unonnx.shapes.lattice import ANY, dims_of, innermost

Axis = tuple[str, int]  # an input's name, and one of its axes
T = TypeVar("T")

_MOST_TRIALS = 3


@dataclass
class Trial(Generic[T]):
    """What converting with other input sizes gave."""

    alike: T | None  # the conversion, unless its code differs
    read: Collection[str] = ()  # the symbols whose values its code reads


def shapes_of_inputs(model: Model) -> dict[str, Shape]:
    return {value.name: dims_of(value.type) for value in model.graph.inputs}


def redeclare(model: Model, sizes: Mapping[Axis, Dim]) -> None:
    model.symbols.update(name for size in sizes.values() for name in symbols(size))
    for value in model.graph.inputs:
        value.type = _with_sizes(value.type, value.name, sizes)


def with_fewest_sizes(
    model: Model,
    declared: Mapping[str, Shape],
    read: Callable[[], Collection[str]],
    convert: Callable[[Mapping[Axis, Dim]], Trial[T]],
) -> T | None:
    """The conversion in which sizes that the code can do without are symbols. None if there are none.

    `declared` has the inputs' shapes before any pass, and `read` gives the symbols that the code reads.
    """
    axes = _doubtful_axes(model, declared, read)
    own = {axis: model.fresh_dim() for axis in axes}
    meanings = {str(own[axis]): size for axis, size in axes.items()}
    if own:
        types = {value: _with_sizes(value.type, value.name, own) for value in model.graph.inputs}
        demanded = demands(model, types, meanings)
        own = {axis: substitute(size, demanded) for axis, size in own.items()}
    loose = frozenset(name for size in own.values() for name in symbols(size) if name in meanings)
    leading = {name for (_, axis), size in own.items() if axis == 0 for name in symbols(size)}
    waiting, tried = [loose], set[frozenset[str]]()
    while waiting and len(tried) < _MOST_TRIALS:
        if not (freed := waiting.pop(0)) or freed in tried:
            continue
        tried.add(freed)
        kept = {name: size for name, size in meanings.items() if name not in freed}
        trial = convert({axis: substitute(size, kept) for axis, size in own.items()})
        # Code that reads a size differs for that reason. Failing that, try the batch and the rest apart.
        if blamed := freed.intersection(trial.read):
            waiting.insert(0, freed - blamed)
        elif trial.alike is not None:
            return trial.alike
        else:
            waiting += [freed - leading, freed & leading]
    return None


def _doubtful_axes(
    model: Model, declared: Mapping[str, Shape], read: Callable[[], Collection[str]]
) -> dict[Axis, Dim]:
    """Those with a number, or with the name of an earlier axis, unless the code surely relies on that."""
    found: dict[Axis, Dim] = {}
    seen: set[Dim] = set()
    for value in model.graph.inputs:
        is_tensor = isinstance(value.type, TensorType)
        for axis, pair in enumerate(zip(dims_of(value.type), declared.get(value.name, ()), strict=False)):
            size, original = pair
            if isinstance(size, int):
                # With a batch of 1, the file says nothing of how samples are kept apart.
                is_doubtful = (axis, size) != (0, 1)
            else:
                is_doubtful = is_tensor and size in seen and symbols(size).isdisjoint(read())
            if is_doubtful and size == original:
                found[value.name, axis] = size
            if is_tensor:
                seen.add(size)
    return found


def _with_sizes(type_: Type, name: str, sizes: Mapping[Axis, Dim]) -> Type:
    if not isinstance(type_, TensorType):
        return replace(type_, element=_with_sizes(type_.element, name, sizes))
    shape = type_.shape and tuple(sizes.get((name, axis), size) for axis, size in enumerate(type_.shape))
    return TensorType(type_.dtype, shape)


def assumptions(model: Model) -> Assumptions:
    """All that the types of the inputs say."""
    shapes: list[Shape | None] = []
    for value in model.graph.inputs:
        shape = None if _has_map(value.type) else innermost(value.type).shape
        if shape and not isinstance(value.type, TensorType):  # no pass takes a name inside it as given
            shape = tuple(size if isinstance(size, int) else ANY for size in shape)
        shapes.append(shape)
    return Assumptions(shapes, model.assumed.conditions)


def _has_map(type_: Type) -> bool:
    return not isinstance(type_, TensorType) and (isinstance(type_, MapType) or _has_map(type_.element))

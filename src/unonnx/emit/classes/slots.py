"""The places where the instances of a class may differ."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from unonnx.emit.syntax.code import Expr, subtrees, varying

# One instance's value: first as converted, then as it would be if each main width in turn were changed.
Cell = tuple[Any, ...]
Kind = Literal["width", "size", "window", "count", "flag", "other"]

_ENDINGS: dict[Kind, tuple[str, ...]] = {
    "window": ("kernel_size", "stride", "dilation", "padding", "padding_out", "pads"),
    "width": (
        "channels",
        "features",
        "normalized_shape",
        "hidden_size",
        "input_size",
        "parameters",
        "groups",
        "classes",
    ),
    "size": ("size", "height", "width", "length", "resolution", "num_heads", "head_dim"),
    "count": ("depth", "repeats"),
}


class Listed(tuple[Any, ...]):
    """A value for each item of a list of modules."""

    __slots__ = ()


class Mismatch(Exception):
    """These modules cannot be written as one class."""


@dataclass(eq=False)
class Slot:
    """It stands in a tree as `slot(text: Slot)`. An instance that never reaches it has no cell."""

    name: str
    cells: dict[Any, Cell]
    default: Hashable = ...
    annotation: str = ""
    owner: str = ""  # the field that it is in
    method: int | None = None  # or else the method
    siblings: Hashable = None  # equal for the slots of one call
    position: int = 0  # among those
    source: tuple[int, int, int] | None = None  # the axis of a parameter that it comes from in all instances
    values: dict[Any, Any] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.values = {key: cell[0] for key, cell in self.cells.items()}

    @property
    def kind(self) -> Kind:
        if all(isinstance(value, bool) for value in self.values.values()):
            return "flag"
        return kind_of(self.name)

    @property
    def is_constant(self) -> bool:
        return len({exact(value) for cell in self.cells.values() for value in cell}) == 1

    def with_cells(self, cells: dict[Any, Cell], name: str = "") -> Slot:
        return Slot(name or self.name, cells, self.default, self.annotation, self.owner, self.method)

    def literal(self) -> Expr:
        return varying(self.name, next(iter(self.values.values())), self.default, self.annotation)

    def tree(self) -> Expr:
        return Expr("slot", self)


@lru_cache(1024)
def kind_of(name: str) -> Kind:
    found = next((kind for kind, endings in _ENDINGS.items() if name.endswith(endings)), None)
    return found or ("width" if name.rpartition("_")[2] == "dim" else "other")


def exact(value: Hashable) -> Hashable:
    """A key under which 1, 1.0 and True differ, as do 0.0 and -0.0."""
    return value if type(value) is int else repr(value)


def exact_cell(cell: Cell) -> Hashable:
    return tuple(map(exact, cell))


def slots_in(trees: Iterable[Expr]) -> list[Slot]:
    return list(dict.fromkeys(part.text for tree in trees for part in subtrees(tree) if part.form == "slot"))

"""A slot's values over all instances, and the formulas that give one such column from others.

A formula is only ever taken after it has been computed for every instance that reaches the slot.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from unonnx.emit.classes.slots import Slot, exact
from unonnx.emit.language import Language
from unonnx.emit.syntax.code import Expr, binary, expr

ABSENT: Any = object()
_LARGEST_FACTOR = 16
_LARGEST_TERM = 8  # of a fraction such as 3 / 2
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv,
    "==": operator.eq, "!=": operator.ne, ">": operator.gt, "<=": operator.le,
    "and": operator.and_, "or": operator.or_,
}  # fmt: skip
_ARITHMETIC = ("+", "-", "*", "//")


class Column:
    """`values` has one for each instance and scenario, and is ABSENT where the slot is not reached."""

    def __init__(self, slot: Slot, keys: Sequence[Any], scenarios: int) -> None:
        self.slots, self.kind, self.annotation = [slot], slot.kind, slot.annotation
        self.values = [value for key in keys for value in slot.cells.get(key) or (ABSENT,) * scenarios]
        self.rows = [row for row, value in enumerate(self.values) if value is not ABSENT]
        self.key = tuple(map(exact, self.values))
        self.is_size = all(type(self.values[row]) is int and self.values[row] >= 0 for row in self.rows)
        self.name = slot.name
        self.order = 0  # in the class's text

    @property
    def is_full(self) -> bool:
        return len(self.rows) == len(self.values)

    def is_named(self, *endings: str) -> bool:
        return any(slot.name.endswith(endings) for slot in self.slots)

    def is_given_by(self, term: Term) -> bool:
        return all(exact(value_of(term, row)) == self.key[row] for row in self.rows)


@dataclass(frozen=True)
class Operation:
    symbol: str
    left: Term
    right: Term


Term = Column | Operation | int


def value_of(term: Term, row: int) -> Any:
    if not isinstance(term, Operation):
        return term.values[row] if isinstance(term, Column) else term
    left, right = value_of(term.left, row), value_of(term.right, row)
    if left is ABSENT or right is ABSENT:
        return ABSENT
    if term.symbol not in _ARITHMETIC:
        return _OPERATORS[term.symbol](left, right)
    if type(left) is not int or type(right) is not int or (term.symbol == "//" and not right):
        return ABSENT
    result = _OPERATORS[term.symbol](left, right)
    return result if result >= 0 else ABSENT  # so unsigned types and any rounding of a quotient agree


def columns_in(term: Term) -> Iterator[Column]:
    if isinstance(term, Column):
        yield term
    elif isinstance(term, Operation):
        yield from columns_in(term.left)
        yield from columns_in(term.right)


def replaced(term: Term, changes: Mapping[Term, Term]) -> Term:
    if term in changes or not isinstance(term, Operation):
        return changes.get(term, term)
    return Operation(term.symbol, replaced(term.left, changes), replaced(term.right, changes))


def in_proportion(column: Column, term: Term, *, largest: int = _LARGEST_FACTOR) -> Term | None:
    """`term` times or over a small number, if that gives the column with no remainder."""
    pairs = [(column.values[row], value_of(term, row)) for row in column.rows]
    wanted, known = next(((a, b) for a, b in pairs if a), pairs[0])
    if not column.is_size or type(known) is not int or not known or not wanted:
        return None
    ratio = Fraction(wanted, known)
    up, down = ratio.numerator, ratio.denominator
    if max(up, down) > (largest if min(up, down) == 1 else _LARGEST_TERM):
        return None
    if not all(type(b) is int and a * down == b * up for a, b in pairs):
        return None
    scaled = term if up == 1 else Operation("*", up, term)
    return scaled if down == 1 else Operation("//", scaled, down)


def code_of(language: Language, term: Term, annotation: str, leaf: Callable[[Column], Expr]) -> Expr:
    """Arithmetic is done in the type of the slot that it fills."""
    if isinstance(term, int):
        return expr(term)
    if isinstance(term, Column):
        is_converted = term.is_size and annotation
        return language.convert_size(leaf(term), term.annotation, annotation) if is_converted else leaf(term)
    if term.symbol not in _ARITHMETIC:
        annotation = term.left.annotation if isinstance(term.left, Column) else ""
    left, right = (code_of(language, part, annotation, leaf) for part in (term.left, term.right))
    if term.symbol == "//":
        return binary(language.size_division, left, right)
    return language.host_operation(term.symbol, [left, right])

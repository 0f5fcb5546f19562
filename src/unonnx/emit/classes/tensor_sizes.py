"""Sizes that a method reads from its own inputs, and that are therefore no arguments."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations
from typing import Any

from unonnx.emit.classes.columns import Column, Operation, Term, code_of, in_proportion
from unonnx.emit.classes.slots import Slot
from unonnx.emit.classes.written import RESULT, Axis
from unonnx.emit.language import Language
from unonnx.emit.program import Method
from unonnx.emit.select.sizes import INTEGER
from unonnx.emit.syntax.code import Expr, Var, fingerprint
from unonnx.ir.types import TensorType

_LARGEST_DIVISOR = 1024
_OF_HEADS = ("num_heads", "head_dim")


class TensorSizes:
    """`sizes` are the fixed axes of the method's parameters, and `stored` the slots of its fields."""

    def __init__(
        self,
        language: Language,
        method: Method,
        sizes: dict[Axis, Slot],
        stored: list[Slot],
        keys: Sequence[Any],
        scenarios: int,
    ) -> None:
        self.language, self.method, self.keys, self.scenarios = language, method, keys, scenarios
        self.axes = {
            Column(slot, keys, scenarios): axis[1:]
            for axis, slot in sizes.items()
            if axis[1] != RESULT and not slot.is_constant
        }
        self.sizes, self.widths = sizes, [s for s in stored if s.kind == "width" or s.name == "size"]
        self.passed_on = [slot.cells for slot in stored if slot.name == "resolution"]
        self.roles: dict[Column, str] = {}
        self.variables: dict[int, dict[int, Var]] = defaultdict(dict)

    def read(self, slots: list[Slot]) -> dict[Slot, Expr]:
        """The code for those slots that follow from a tensor's shape. The method now begins by reading it."""
        found: dict[Slot, Expr] = {}
        columns = {s: Column(s, self.keys, self.scenarios) for s in slots if self.axes and _is_readable(s)}
        left: Counter[Hashable] = Counter((slot.siblings, column.key) for slot, column in columns.items())
        for slot, column in columns.items():
            if terms := next(filter(None, self._formulas(column)), None):
                # Axes of one size, such as those of a square, are taken in their order, ending with the last.
                left[slot.siblings, column.key] -= 1
                term = terms[-1 - left[slot.siblings, column.key] % len(terms)]
                if isinstance(term, Column) and slot.name in _OF_HEADS:
                    if self.axes[term][0] and self._follows_from_a_width(column):
                        continue  # rather than from a mask
                    self.roles.setdefault(term, slot.name)
                found[slot] = code_of(self.language, term, slot.annotation, self._read)
        found |= self._repeated(slots)
        for position in sorted(self.variables, reverse=True):
            if self.variables[position]:
                self._put_read(position)
        return found

    def _follows_from_a_width(self, column: Column) -> bool:
        widths = (Column(slot, self.keys, self.scenarios) for slot in self.widths if slot.kind == "width")
        return any(in_proportion(column, width, largest=_LARGEST_DIVISOR) for width in widths)

    def _repeated(self, slots: list[Slot]) -> dict[Slot, Expr]:
        """A length that stands twice is read too, though it never changes, if that takes no further line."""
        fixed = [
            slot for slot in slots if slot.is_constant and slot.name == "size" and slot.source in self.sizes
        ]
        uses = Counter(slot.source for slot in fixed)
        found = {}
        for slot in fixed:
            assert slot.source is not None
            _, position, axis = slot.source
            size = self.sizes[slot.source]
            is_length = size.cells == slot.cells and all(size.cells != width.cells for width in self.widths)
            if not is_length or uses[slot.source] < 2 or slot.source[0] != slot.method:
                continue
            if not self.variables[position]:
                self._take_read(position)
            if self.variables[position]:
                variable = self._variable(position, axis)
                found[slot] = self.language.convert_size(variable, size.annotation, slot.annotation)
        return found

    def _formulas(self, column: Column) -> Iterator[list[Term]]:
        """Each list has formulas that are equally good."""
        by_tensor: dict[int, list[Column]] = defaultdict(list)
        for size, (position, _) in self.axes.items():
            by_tensor[position].append(size)
        singles: list[list[Term]] = [list(sizes) for sizes in by_tensor.values()]
        products: list[list[Term]] = [
            [Operation("*", a, b) for a, b in combinations(sizes, 2)] for sizes in by_tensor.values()
        ]
        for terms in (*singles, *products):
            yield [term for term in terms if column.is_given_by(term)]
        if column.slots[0].cells in self.passed_on:  # the constructor has it as it is
            return
        for terms in (*singles, *products):
            scaled = [t for term in terms if (t := in_proportion(column, term, largest=_LARGEST_DIVISOR))]
            yield [term for term in scaled if _factors(term) == min(map(_factors, scaled))]

    def _read(self, size: Column) -> Expr:
        return self._variable(*self.axes[size], self.roles.get(size, ""))

    def _variable(self, position: int, axis: int, role: str = "") -> Expr:
        if not self.variables[position]:
            self._take_read(position)
        if axis not in self.variables[position]:
            hints = (role,) if role else self._names(position, axis)
            self.variables[position][axis] = Var(*hints, type=INTEGER, kind="host", pinned=True)
        return self.variables[position][axis]

    def _parameter(self, position: int) -> tuple[Var, int]:
        variable = list(self.method.parameters)[position]
        assert isinstance(variable.type, TensorType)
        return variable, variable.type.rank

    def _take_read(self, position: int) -> None:
        """Remove the statement that already reads sizes of this tensor, so that one statement reads all."""
        tensor, rank = self._parameter(position)
        for statement in self.method.body:
            if statement.reads() != [tensor] or any(target.mutable for target in statement.targets):
                continue
            count = len(statement.targets)
            readings = [dict(enumerate(statement.targets))] if count == rank > 1 else []
            readings += [{axis: statement.targets[0]} for axis in range(rank) if count == 1]
            for sizes in readings:
                (same,) = self.language.read_dims(tensor, rank, sizes)
                if fingerprint(same.values[0]) == fingerprint(statement.values[0]):
                    self.method.body.remove(statement)
                    self.variables[position] = {axis: v for axis, v in sizes.items() if v.kind == "host"}
                    return

    def _put_read(self, position: int) -> None:
        tensor, rank = self._parameter(position)
        self.method.body[:0] = self.language.read_dims(tensor, rank, self.variables[position])

    def _names(self, position: int, axis: int) -> tuple[str, ...]:
        rank = self._parameter(position)[1]
        own = {at[2]: slot for at, slot in self.sizes.items() if at[1] == position}
        widths = [
            at for at, size in own.items() if at and any(size.cells == width.cells for width in self.widths)
        ]
        is_square = rank == 4 and 1 in own and 2 in own and own[1].cells == own[2].cells
        feature = widths[0] if len(widths) == 1 else 1 if rank > 3 and not is_square else rank - 1
        if axis == feature:
            return ("dim", "features") if rank < 4 and axis == rank - 1 else ("channels", "features")
        others = [at for at in range(1, rank) if at != feature]
        if axis not in others:
            return ("batch", "count")
        if len(others) == 2:
            return ("height", "rows") if axis == others[0] else ("width", "columns")
        return ("length", "size", "count")


def _factors(term: Term) -> int:
    """The product of its numbers, which is small for a plain formula."""
    if isinstance(term, Operation):
        return _factors(term.left) * _factors(term.right)
    return term if isinstance(term, int) else 1


def _is_readable(slot: Slot) -> bool:
    """A count of heads that differs between instances is the constructor's, under its own name."""
    is_of_heads = slot.name in _OF_HEADS and len(set(slot.values.values())) > 1
    return slot.kind in ("size", "width") and not slot.is_constant and not is_of_heads

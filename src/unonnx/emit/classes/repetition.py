"""Writing a run of like items of a list: as a repetition, from a table, or one by one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from unonnx.emit.classes.derivation import Derivation
from unonnx.emit.classes.slots import Cell, Listed, Slot, exact_cell, slots_in
from unonnx.emit.language import Language
from unonnx.emit.syntax.code import Expr, binary, choice, transform

INDEX = "i"
_FEWEST_STEPS = 4  # before a progression is told from chance
_FEWEST_ROWS = 4
_FEWEST_PAIRS = 6
_LONGEST_PERIOD = 8
_FEWEST_COLUMNS = 6
_MOST_COLUMNS = 7
_LONGEST_HEADING = 72  # characters

Merge = Callable[[dict[Any, Expr]], Expr]


class Run:
    """The items that each instance has in the run. Its own slots have cells by (instance, position)."""

    def __init__(
        self, language: Language, items: Mapping[Any, list[Expr]], merge: Merge, owner: str, scenarios: int
    ) -> None:
        self.language, self.items, self.merge = language, items, merge
        self.lengths = {len(own) for own in items.values()}
        cells = {instance: (len(own),) * scenarios for instance, own in items.items()}
        self.depth = Slot("depth", cells, annotation=language.count("depth", 0).text.annotation, owner=owner)

    def entries(self) -> list[Expr]:
        """As `Field` describes them."""
        longest, is_ragged = max(self.lengths), len(self.lengths) > 1
        if longest == 1:
            return [self._single(0)]
        item = self._merged(0)
        slots = slots_in([item])
        if all(map(_is_steady, slots)):
            return [Expr("run", None, [self.depth.tree(), _outside(item, _steady)])]
        rest = self._merged(1)
        if (is_ragged or longest > 2) and all(map(_is_steady, slots_in([rest]))):
            count = self.depth.tree() - 1 if is_ragged else self._fixed(longest - 1)
            return [self._single(0), Expr("run", None, [count, _outside(rest, _steady)])]
        is_flat = all(own[0].form != "members" for own in self.items.values())
        steps = is_flat and longest >= _FEWEST_STEPS and all(_is_steady(s) or _steps(s) for s in slots)
        turns = is_flat and longest >= _FEWEST_STEPS and all(map(_repeats, slots))
        if is_ragged or steps or turns:
            return [Expr("run", INDEX, [self.depth.tree(), _outside(item, self._by_index)])]
        if (table := self._table(item, slots, is_flat)) is not None:
            return [table]
        return [self._single(position) for position in range(longest)]

    def _fixed(self, count: int) -> Expr:
        return self.depth.with_cells({key: (count,) * len(c) for key, c in self.depth.cells.items()}).tree()

    def _single(self, position: int) -> Expr:
        return Expr("run", None, [1, self.merge({key: own[position] for key, own in self.items.items()})])

    def _merged(self, start: int) -> Expr:
        return self.merge(
            {(key, at): own[at] for key, own in self.items.items() for at in range(start, len(own))}
        )

    def _by_index(self, slot: Slot) -> Expr:
        if _is_steady(slot):
            return _steady(slot)
        rows, index = _rows(slot), Expr("argument", INDEX)
        if _repeats(slot) and max(self.lengths) > 2:
            even, odd = (slot.with_cells({k: row[at % len(row)] for k, row in rows.items()}) for at in (0, 1))
            is_odd = binary("==", index % 2, 1)
            if all(type(v) is bool for v in slot.values.values()) and even.is_constant and odd.is_constant:
                return is_odd if all(odd.values.values()) else binary("==", index % 2, 0)
            if even.is_constant:
                return choice(is_odd, odd.tree(), even.tree())
            return choice(binary("==", index % 2, 0), even.tree(), odd.tree())  # in the order of their names
        if steps := _steps(slot):
            start = slot.with_cells({key: row[0] for key, row in rows.items()})
            growth = slot.with_cells(steps, f"growth_{slot.name.rpartition('_')[2]}")
            growth.default = ...
            step = self.language.convert_size(index, self.depth.annotation, slot.annotation)
            return binary("+", start.tree(), binary("*", step, growth.tree()))
        return self._listed(slot, f"{slot.name}_list")[index]

    def _listed(self, slot: Slot, name: str) -> Expr:
        cells = {key: tuple(map(Listed, zip(*row, strict=True))) for key, row in _rows(slot).items()}
        return Slot(name, cells, ..., self.language.list_type(slot.annotation), slot.owner).tree()

    def _table(self, item: Expr, slots: list[Slot], is_flat: bool) -> Expr | None:
        keys = [(key, at) for key, own in self.items.items() for at in range(len(own))]
        if isinstance(keys[0][0], tuple):  # inside another run, whose variables it could hide
            return None
        derivation = Derivation(self.language, keys, slots, len(self.depth.cells[keys[0][0]]))
        derivation.solve(taken=set())
        columns = [column for column in derivation.arguments if not _is_steady(column)]
        period = self._period(columns)
        if not period and not self._is_worth_a_table(columns, sum(not _is_steady(s) for s in slots), is_flat):
            return None
        outer = {column.name: _steady(column) for column in derivation.arguments if column not in columns}

        def code(slot: Slot) -> Expr:
            return transform(
                derivation.code(slot), lambda t: outer.get(t.text) if t.form == "argument" else None
            )

        count, first = max(self.lengths), columns[0]
        if period:
            slow = [column for column in columns if not _repeats(column, period)]
            inner = self._tabulated(
                [c for c in columns if c not in slow], _outside(item, code), range(period)
            )
            return self._tabulated(slow, inner, range(0, count, period))
        if len(columns) == 1 and first.kind == "window" and len({*map(tuple, _rows(first).values())}) > 1:
            values = self._listed(first, f"{first.name}s")  # each instance has settings of its own
            if not self.language.is_static:
                return Expr("table", (first.name,), [_outside(item, code), Expr("rows", None, [values])])
            outer[first.name] = values[Expr("argument", INDEX)]
            return Expr("run", INDEX, [self.depth.tree(), _outside(item, code)])
        return self._tabulated(columns, _outside(item, code), range(count))

    def _tabulated(self, columns: list[Slot], item: Expr, positions: range) -> Expr:
        rows = [
            tuple(c.with_cells({key: c.cells[key, at] for key in self.items}).tree() for c in columns)
            for at in positions
        ]
        return Expr("table", tuple(column.name for column in columns), [item, *rows])

    def _period(self, columns: list[Slot]) -> int:
        """If the items are each of some rows with each of some others, the number of the latter."""
        count = max(self.lengths)
        if self.language.is_static or count < _FEWEST_PAIRS or not 1 < len(columns) <= _MOST_COLUMNS:
            return 0
        for period in (
            period for period in range(2, min(count // 2, _LONGEST_PERIOD) + 1) if count % period == 0
        ):
            slow = [column for column in columns if not _repeats(column, period)]
            if 0 < len(slow) < len(columns) and all(_holds(column, period) for column in slow):
                return period
        return 0

    def _is_worth_a_table(self, columns: list[Slot], changing: int, is_flat: bool) -> bool:
        """Where several numbers follow from one, or where each item would take several lines."""
        count = max(self.lengths)
        if len(columns) == 1 and is_flat:
            is_long = count >= _FEWEST_ROWS and len(set(map(exact_cell, columns[0].cells.values()))) >= count
            return is_long or (changing > 1 and columns[0].kind == "window")
        if len(columns) == 1 and count > 2:
            return True
        if not 0 < len(columns) <= _MOST_COLUMNS or len(self.items) > 1:
            return False
        rows = {tuple(exact_cell(column.cells[key]) for column in columns) for key in columns[0].cells}
        fits = sum(len(column.name) + 2 for column in columns) <= _LONGEST_HEADING
        return fits and len(rows) >= _FEWEST_ROWS and (not is_flat or len(columns) >= _FEWEST_COLUMNS)


def _rows(slot: Slot) -> dict[Any, list[Cell]]:
    rows: dict[Any, list[Cell]] = {}
    for (instance, _), cell in slot.cells.items():
        rows.setdefault(instance, []).append(cell)
    return rows


def _is_steady(slot: Slot) -> bool:
    return all(len(set(map(exact_cell, row))) == 1 for row in _rows(slot).values())


def _repeats(slot: Slot, period: int = 2) -> bool:
    rows = _rows(slot).values()
    return all(
        exact_cell(cell) == exact_cell(row[at % period]) for row in rows for at, cell in enumerate(row)
    )


def _holds(slot: Slot, period: int) -> bool:
    """Whether it changes only where a period begins."""
    rows = _rows(slot).values()
    return all(exact_cell(c) == exact_cell(row[at - at % period]) for row in rows for at, c in enumerate(row))


def _steady(slot: Slot) -> Expr:
    return slot.with_cells({instance: row[0] for instance, row in _rows(slot).items()}).tree()


def _steps(slot: Slot) -> dict[Any, Cell]:
    """By how much it grows from each item to the next, if that is always the same."""
    if not all(type(value) is int and value >= 0 for cell in slot.cells.values() for value in cell):
        return {}
    steps: dict[Any, Cell] = {}
    for (instance, position), cell in slot.cells.items():
        if (start := slot.cells.get((instance, 0))) is None:
            return {}
        if position:
            pairs = list(zip(start, cell, strict=True))
            step = steps.setdefault(instance, tuple((value - first) // position for first, value in pairs))
            if any(
                by < 0 or first + position * by != value
                for by, (first, value) in zip(step, pairs, strict=True)
            ):
                return {}
    return steps


def _outside(item: Expr, change: Callable[[Slot], Expr]) -> Expr:
    return transform(item, lambda tree: change(tree.text) if tree.form == "slot" else None)

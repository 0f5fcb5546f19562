"""Choosing the fewest constructor arguments from which every slot of a class follows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from fractions import Fraction
from itertools import combinations, combinations_with_replacement, permutations
from typing import Any

from unonnx.emit.classes.argument_names import Ports, name_arguments
from unonnx.emit.classes.columns import Column, Operation, Term, code_of, columns_in, in_proportion, replaced
from unonnx.emit.classes.slots import Slot, exact
from unonnx.emit.language import Language
from unonnx.emit.syntax.code import Expr

_KINDS = ("width", "window", "count", "size", "other", "flag")
_WINDOW_ORDER = ("kernel_size", "stride", "dilation")
_MOST_SEARCHED = 12  # arguments; a class with more is given up anyway
_FEWEST_WITNESSES = 6  # instances, before a condition that no rule expects is told from chance
_ANY_FACTOR = 1024
_MOST_PARTS = 8  # of one width, in a concatenation
_MOST_RATIOS = 3
_LARGEST_RATIO = 16


class Derivation:
    """`given` are arguments in any case. `ports` are the sizes of the tensors that go in and come out."""

    def __init__(
        self,
        language: Language,
        keys: Sequence[Any],
        slots: Sequence[Slot],
        scenarios: int,
        *,
        given: Sequence[Slot] = (),
        ports: Sequence[tuple[str, Slot]] = (),
        main_widths: Sequence[Slot] = (),
    ) -> None:
        self.language, self.keys, self.scenarios = language, keys, scenarios
        self.given = [Column(slot, keys, scenarios) for slot in given]
        self.bases = list(self.given)
        sizes = [(role, Column(slot, keys, scenarios)) for role, slot in ports]
        self.ports = Ports(sizes, [Column(slot, keys, scenarios) for slot in main_widths])
        self.columns: dict[Slot, Column] = {}
        self.terms: dict[Column, Term] = {}
        self.switches: set[Column] = set()  # arguments that are 0 where their part is left out
        self.arguments: list[Slot] = []
        distinct: dict[Hashable, Column] = {}
        for slot in slots:
            if slot.is_constant and (len(slot.cells) == len(keys) or not _may_follow(slot)):
                continue
            column = Column(self._completed(slot, ports), keys, scenarios)
            column.order = len(distinct)
            self.columns[slot] = distinct.setdefault((column.key, column.kind, column.annotation), column)
            if self.columns[slot] is not column:
                self.columns[slot].slots += column.slots

    def _completed(self, slot: Slot, ports: Sequence[tuple[str, Slot]]) -> Slot:
        """An optional layer's input width is the module's, also for the instances without that layer."""
        if slot.name.startswith("in_") and len(slot.cells) < len(self.keys):
            for role, size in ports:
                if role == "in" and all(size.cells[key] == cell for key, cell in slot.cells.items()):
                    return slot.with_cells(size.cells)
        return slot

    def solve(self, taken: set[str]) -> None:
        """Set `arguments`: widths first, and those with a default last."""
        columns = list(dict.fromkeys(self.columns.values()))
        for column in sorted(columns, key=self._priority):
            term = next((t for t in self._formulas(column) if t is not None and column.is_given_by(t)), None)
            if term is None and not column.slots[0].is_constant:
                self.bases.append(term := column)
            if isinstance(term, Column) and term is not column:
                term.slots += column.slots
            if term is not None:
                self.terms[column] = term
        if len(self.bases) <= _MOST_SEARCHED:
            for column in [base for base in self.bases if self._is_inner_width(base)]:
                self._rewrite(column)
        found = [base for base in self.bases if base not in self.given]
        name_arguments(found, self.ports, self.language, taken | {column.name for column in self.given})
        places = {c: (_KINDS.index("count" if c.name == "groups" else c.kind), c.order) for c in found}
        found.sort(key=lambda c: (places[c][0], self.ports.place(c), _window_rank(c), places[c][1]))
        arguments = [*(column.slots[0] for column in self.given), *map(self._argument, found)]
        self.arguments = sorted(arguments, key=lambda slot: slot.default is not ...)

    def term(self, slot: Slot) -> Term | None:
        return self.terms.get(self.columns[slot]) if slot in self.columns else None

    def code(self, slot: Slot) -> Expr:
        if (term := self.term(slot)) is None:
            return slot.literal()
        return code_of(self.language, term, slot.annotation, lambda base: Expr("argument", base.name))

    def _is_inner_width(self, column: Column) -> bool:
        is_stored = all(slot.method is None for slot in column.slots)
        is_own = not self.ports.role(column) and column.key not in self.ports.main_widths
        return column.kind == "width" and column.is_size and column.is_full and is_stored and is_own

    def _rewrite(self, column: Column) -> None:
        """Once all arguments are known: as the width of a concatenation, or else by a ratio."""
        changes: dict[Term, Term] = {}
        if (term := next((t for t in self._joined(column) if t and column.is_given_by(t)), None)) is not None:
            self.bases.remove(column)
            changes[column] = term
        elif found := self._ratio(column):
            ratio, base = found
            self.bases[self.bases.index(column)] = ratio
            changes[column] = Operation("*", ratio, base)
            changes[Operation("!=", base, column)] = Operation("!=", ratio, 1)
        self.terms = {own: replaced(old, changes) for own, old in self.terms.items()}

    def _joined(self, column: Column) -> Iterator[Term | None]:
        others = [base for base in self.bases if base is not column and base.is_size and base.is_full]
        widths = [base for base in others if base.kind == "width"]
        for whole, part in permutations(widths, 2):
            if _proportions(column, whole, part) > 2:
                yield from (Operation("+", whole, Operation("*", n, part)) for n in range(2, _MOST_PARTS + 1))
        for count in (base for base in others if base.is_named("depth")):
            for part in widths:
                sums = (Operation("*", Operation("+", count, more), part) for more in (1, 2))
                yield from (in_proportion(column, term, largest=2) for term in sums if len(self.keys) > 2)

    def _ratio(self, column: Column) -> tuple[Column, Column] | None:
        """A whole multiple of the input's width, if most instances have the same one."""
        base = next((b for b in self.bases if self.ports.role(b) in ("in", "inout") and b.is_full), None)
        if base is None or not base.is_size or not all(base.values):
            return None
        ratios = [Fraction(value, width) for value, width in zip(column.values, base.values, strict=True)]
        own = ratios[:: self.scenarios]
        is_whole = all(ratio.denominator == 1 and 0 < ratio <= _LARGEST_RATIO for ratio in ratios)
        if not is_whole or ratios != [ratio for ratio in own for _ in range(self.scenarios)]:
            return None
        counts = Counter(map(int, own))
        ((usual, uses),) = counts.most_common(1)
        widths = set(column.values[:: self.scenarios])
        if 2 * uses <= len(own) or len(counts) > min(_MOST_RATIOS, len(widths) // 2):
            return None
        cells = {key: (int(ratio),) * self.scenarios for key, ratio in zip(self.keys, own, strict=True)}
        name = "expand_ratio" if column.is_named("channels") else "mlp_ratio"
        slot = Slot(name, cells, usual, column.annotation)
        return Column(slot, self.keys, self.scenarios), base

    def _priority(self, column: Column) -> tuple[Any, ...]:
        """Those that others are best written in come first."""
        is_late = column.is_named("groups", "head_dim") and len(column.slots) < 3
        rank = (self.ports.rank(column), -len(column.slots)) if column.kind == "width" else (0, 0)
        smallest = column.values[column.rows[0]] if column.is_size else 0
        kind = _KINDS.index(column.kind)
        return column.kind == "flag", -len(column.rows), kind, is_late, _window_rank(column), rank, smallest

    def _formulas(self, column: Column) -> Iterator[Term | None]:
        if len(self.bases) > _MOST_SEARCHED:
            return
        kin = [base for base in self.bases if _are_kin(column, base)]
        if column.slots[0].is_constant:  # one instance is little evidence
            yield from (base for base in kin if column.kind == "width" or base.is_named(column.name))
            return
        if column.is_named("padding"):
            yield from self._paddings(column)
        yield from kin
        sizes = [base for base in kin if base.is_size]
        if column.kind == "flag" and column.slots[0].default is ...:
            yield from self._conditions(column)
        if column.kind == "window" and not column.is_named("dilation"):
            yield from (in_proportion(column, base, largest=2) for base in sizes)
        if column.kind in ("width", "size"):
            yield from self._sizes(column, [base for base in sizes if base.kind in ("width", "size")])
            yield from (in_proportion(column, base, largest=2) for base in sizes if base.kind == "window")

    def _sizes(self, column: Column, bases: list[Column]) -> Iterator[Term | None]:
        if column.is_named("head_dim"):
            heads = [base for base in bases if base.is_named("num_heads")]
            yield from (Operation("//", base, count) for base in bases for count in heads)
        for base in bases:
            is_main = base in self.given or base.key in self.ports.main_widths
            is_free = is_main or column.is_named("num_heads", "head_dim")
            yield in_proportion(column, base, largest=_ANY_FACTOR) if is_free else in_proportion(column, base)
        if not column.is_size:
            return
        yield from (Operation("+", a, b) for a, b in combinations(bases, 2))
        # It is computed for every instance, so its type must hold a number below 0.
        if column.kind == "size" and column.annotation == self.language.size_annotation:
            yield from (
                Operation("-", a, b) for a, b in permutations(bases, 2) if _proportions(column, a, b) > 2
            )
        yield from (Operation("*", a, b) for a, b in combinations_with_replacement(bases, 2))
        yield from (Operation("//", a, b) for a, b in permutations(bases, 2) if b.is_named("num_heads"))

    def _paddings(self, column: Column) -> Iterator[Term | None]:
        kernels, strides, dilations = ([b for b in self.bases if b.is_named(end)] for end in _WINDOW_ORDER)
        for kernel in kernels:
            half = Operation("//", kernel, 2)
            yield half
            yield from (Operation("*", dilation, half) for dilation in dilations)
            yield from (Operation("//", Operation("-", kernel, stride), 2) for stride in strides)
            multiple = in_proportion(column, half)
            yield multiple if isinstance(multiple, Operation) and multiple.symbol == "*" else None
        yield from (in_proportion(column, dilation) for dilation in dilations)

    def _conditions(self, column: Column) -> Iterator[Term]:
        """A part that is there when an argument of its own is, or when the module changes the shape."""
        owners = {slot.owner for slot in column.slots if slot.owner}
        for base in self.bases:
            is_own = base.is_size and all(base.values[row] for row in base.rows) and not base.is_full
            if is_own and base.rows == [row for row in column.rows if column.values[row]] and column.is_full:
                self.switches.add(base)
                base.values = [base.values[row] if value else 0 for row, value in enumerate(column.values)]
                yield Operation(">", base, 0)
            if column.name.startswith("use_") and base.is_size and base.slots[0].default == 0:
                yield Operation(">", base, 0)  # the step goes with a child's optional part
        used = {
            base
            for slot, own in self.columns.items()
            if slot.owner in owners and own in self.terms
            for base in columns_in(self.terms[own])
        }
        sides = [next((b for b in self.bases if self.ports.role(b) == side), None) for side in ("in", "out")]
        strides = [base for base in self.bases if base.is_named("stride") and base.is_full][:1]
        is_residual = column.is_named("residual")
        compare, join = ("==", "and") if is_residual else ("!=", "or")
        tests = [Operation(compare, stride, 1) for stride in strides]
        if sides[0] is not None and sides[1] is not None and (is_residual or used.issuperset(sides)):
            widths = Operation(compare, sides[0], sides[1])
            yield from (Operation(join, test, widths) for test in tests)
            yield widths
            if is_residual and len(self.keys) >= _FEWEST_WITNESSES:  # it may add to the first channels only
                yield from (Operation(join, test, Operation("<=", sides[0], sides[1])) for test in tests)
        if is_residual or column.is_named("use_pad") or not used.isdisjoint(strides):
            yield from tests
        if sides[0] is not None and sides[0] in used and len(self.keys) >= _FEWEST_WITNESSES:
            yield from (
                Operation("!=", sides[0], base)
                for base in self.bases
                if base in used and base.kind == "width"
            )

    def _argument(self, column: Column) -> Slot:
        """Every instance passes a value, so one that never reaches it passes the default."""
        first = column.slots[0]
        values = [first.cells[key][0] for key in self.keys if key in first.cells]
        counts = Counter(map(exact, values))
        usual = max(values, key=lambda value: (counts[exact(value)], value is False))
        defaults = [slot.default for slot in column.slots if exact(slot.default) in counts]
        default: Hashable = defaults[0] if defaults else ...
        if column in self.switches or (column.kind == "width" and not column.is_full):
            default = 0
        elif default is ... and (
            not column.is_full or column.kind == "flag" or column.is_named("activation")
        ):
            default = usual
        cells = {key: first.cells.get(key) or (default,) * self.scenarios for key in self.keys}
        return Slot(column.name, cells, default, column.annotation)


def _may_follow(slot: Slot) -> bool:
    """Whether a value that only some instances have, and all alike, may still be an argument's."""
    is_default = exact(slot.default) == exact(next(iter(slot.values.values())))
    return slot.kind in ("width", "window", "size") and not is_default


def _proportions(column: Column, a: Column, b: Column) -> int:
    """How many the two have where the column is reached. Any column is a sum of two in two proportions."""
    if not (a.is_size and b.is_size and a.is_full and b.is_full):
        return 0
    return len({Fraction(a.values[row], b.values[row] or 1) for row in column.rows})


def _are_kin(a: Column, b: Column) -> bool:
    if a.annotation != b.annotation and not (a.is_size and b.is_size):
        return False
    return a.kind == b.kind or {a.kind, b.kind} in ({"size", "width"}, {"size", "window"})


def _window_rank(column: Column) -> int:
    return next((rank for rank, end in enumerate(_WINDOW_ORDER) if column.is_named(end)), len(_WINDOW_ORDER))

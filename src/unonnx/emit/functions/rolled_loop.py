"""Writing a run of equal rounds as one loop."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable

from unonnx.emit.functions.runs import Number, Run, is_pick, is_tensor, kind_of, position_in
from unonnx.emit.functions.writer import Writer
from unonnx.emit.language import ModuleRange
from unonnx.emit.member_paths import SELF
from unonnx.emit.naming.origins import TELLING
from unonnx.emit.naming.words import item_name
from unonnx.emit.select.sizes import INTEGER
from unonnx.emit.syntax.code import (
    Block,
    Expr,
    Stmt,
    Var,
    assign,
    binary,
    choice,
    fingerprint,
    stmt,
    substitute,
    transform,
)
from unonnx.emit.syntax.identifiers import singular
from unonnx.ir.types import UNKNOWN, SequenceType, TensorType

_FEWEST_INDEXED = 3  # items of one list in a round, for which an index reads better than slices


class RolledLoop:
    def __init__(self, c: Writer, run: Run, reads: Counter[Var]) -> None:
        self.c, self.run, self.count = c, run, len(run.holes)
        inside = Counter(hole for holes in run.holes for hole in holes)
        # How often each result is read after the run.
        self.escaping = {
            t: reads[t] - inside[t] for made in run.targets for t in made if reads[t] > inside[t]
        }
        self.is_wanted = False  # whatever it saves
        self.is_collecting = False  # even the result of a single round
        self.before: Block = []
        self.carried: dict[int, Var] = {}
        self.modules: dict[Hashable, ModuleRange] = {}
        self.lists: dict[tuple[Expr, ...], tuple[Var, Var]] = {}
        self.numbers: dict[tuple[Expr, ...], tuple[Var, Var]] = {}
        self.chosen: dict[tuple[Expr, ...], Stmt] = {}
        self.counter: tuple[Var, int] | None = None  # and where it starts

    def write(self) -> tuple[Block, dict[Expr, Expr]] | None:
        """The statements, and the variables that stand for the last round's results."""
        run, language = self.run, self.c.language
        fillers = [self._filler(index, *link) for index, link in enumerate(run.links)]
        collected: dict[Hashable, list[int]] = defaultdict(list)
        for position, column in enumerate(zip(*run.targets, strict=True)):
            is_last_at_hand = position in self.carried and not self.is_collecting
            if not self.escaping.keys().isdisjoint(column[:-1] if is_last_at_hand else column):
                collected[kind_of(column[0])].append(position)
        if not self._is_worth_it(collected):
            return None
        for target in (target for targets in run.targets for target in targets):
            self.c.unpacked.pop(target, None)  # it is now made inside the loop
        remaining = iter(fillers)

        def filled(statement: Stmt) -> Stmt:
            picks = is_pick(statement)

            def fill(tree: Expr) -> Expr | None:
                is_hole = (
                    isinstance(tree, Var) or tree.form == "item" or (picks and position_in(tree) is not None)
                )
                return next(remaining) if is_hole else None

            return stmt(statement.form, statement.targets, [transform(v, fill) for v in statement.values])

        body = list(map(filled, run.first))
        # The first round's variables also name its results after the loop, so the body gets its own.
        own: dict[Expr, Var] = {t: t.twin(pinned=t.pinned) for t in run.targets[0]}
        substitute(body, own.get)
        for statement in body:
            statement.targets = [own[target] for target in statement.targets]
        locals_ = list(own.values())

        after: Block = []
        taken = {position for positions in collected.values() for position in positions}
        for positions in collected.values():
            held = Var(
                *_list_hints([locals_[position] for position in positions]),
                type=SequenceType(locals_[positions[0]].type or UNKNOWN),
                mutable=True,
            )
            self.before.append(assign(held, language.new_list([])))
            body += language.extend(held, [locals_[position] for position in positions])
            items = self.c.unpacked[held] = [
                targets[position] for targets in run.targets for position in positions
            ]
            lasts = {run.targets[-1][position]: variable for position, variable in self.carried.items()}
            after += [
                assign(item, lasts.get(item) or language.list_item(held, index))
                for index, item in enumerate(items)
            ]
        for statement in self.chosen.values():
            statement.targets[0].pinned = len(self.chosen) > 1
        body[:0] = self.chosen.values()
        if self.carried:
            body.append(stmt("assign", list(self.carried.values()), [locals_[p] for p in self.carried]))
        self.c.packed |= {held: list(items) for items, (_, held) in self.lists.items()}
        lists: list[tuple[Var, Expr]] = [*self.lists.values(), *self.numbers.values()]
        if self.counter:
            lists.append((self.counter[0], language.counting(self.counter[1], self.counter[1] + self.count)))
        loop = language.loop_over(list(self.modules.values()), lists, self.count, body)
        renames: dict[Expr, Expr] = {run.targets[-1][p]: v for p, v in self.carried.items() if p not in taken}
        return [*self.before, loop, *after], renames

    def _is_worth_it(self, collected: dict[Hashable, list[int]]) -> bool:
        examples = [self.run.targets[0][positions[0]] for positions in collected.values()]
        if not all(map(is_tensor, examples)):
            return False
        if not all(
            self._are_alike(at)
            for at, (link, step) in enumerate(self.run.links)
            if link == "item" and step != 1
        ):
            return False
        if self.is_wanted:
            return True
        results = [
            made[at] for made in self.run.targets for positions in collected.values() for at in positions
        ]
        if self.count <= 3 and results and all(self.escaping.get(result, 0) > 2 for result in results):
            return False  # they would only be taken out of the list again
        ranges = self.modules.values()
        is_whole = bool(ranges) and all(found.is_whole or found.positions.step != 1 for found in ranges)
        if self.count == 2:
            return bool(self.carried) and (is_whole or len(self.run.first) > 3)
        return bool(self.carried) or (bool(self.modules) and (is_whole or self.count > 3))

    def _are_alike(self, index: int) -> bool:
        """Whether a column's items are of one class. If they are not, their spacing is mere chance."""
        paths, column = self.c.shared.paths, [holes[index] for holes in self.run.holes]
        members = paths.listed(self.c.module, column[0].parts[0])
        items = [members[item.text] for item in column if item.text in members]
        kinds = {
            item.layer.name or fingerprint(item.layer.constructor) if item.layer else paths.classes.get(item)
            for item in items
        }
        return len(kinds) == 1

    def _filler(self, index: int, link: str, position: int) -> Expr:
        column = tuple(holes[index] for holes in self.run.holes)
        first = column[0]
        if link == "item":
            return self._item(first, position)
        if link == "count":
            number = position_in(first) or 0
            self.counter = self.counter or (Var("step", type=INTEGER, kind="host"), number // position)
            counter, offset = self.counter[0], number - self.counter[1] * position
            scaled = counter if position == 1 else position * counter
            return scaled + offset if offset > 0 else scaled - -offset if offset else scaled
        if link == "carried":
            if position not in self.carried:
                self.carried[position] = self.run.targets[0][position].twin(mutable=True)
                self.before.append(assign(self.carried[position], first))
            return self.carried[position]
        return self._each(first, column) if link == "each" and isinstance(first, Var) else first

    def _item(self, first: Expr, step: int) -> Expr:
        source = first.parts[0]
        items = (
            hole for hole, (link, _) in zip(self.run.holes[0], self.run.links, strict=True) if link == "item"
        )
        lists = Counter(fingerprint(item.parts[0]) for item in {fingerprint(i): i for i in items}.values())
        has_positions = any(link == "count" for link, _ in self.run.links)
        if (
            step > 1
            and lists[fingerprint(source)] >= _FEWEST_INDEXED
            and source is not SELF
            and not has_positions
        ):
            self.counter = self.counter or (Var("i", "index", type=INTEGER, kind="host"), 0)
            scaled = step * self.counter[0]
            return source[scaled + first.text if first.text else scaled]
        if (key := (fingerprint(first), step)) not in self.modules:
            name = item_name(source.text if source.form == "attribute" else "", is_alone=len(lists) == 1)
            positions = range(first.text, first.text + step * self.count, step)
            paths, item = self.c.shared.paths, Var(name, "layer", kind="module")
            # Of a list whose length is not known, the loop takes a slice.
            length = paths.length(self.c.module, source) or 1 + max(positions) + abs(step)
            is_plain = paths.is_plain_list(self.c.module, source)
            self.modules[key] = ModuleRange(item, source, positions, length, is_plain)
        return self.modules[key].item

    def _each(self, first: Var, column: tuple[Expr, ...]) -> Expr:
        if isinstance(first, Number):
            return self._each_number(first, column)
        name = re.sub(r"_\d+(?=_|$)", "", first.hints[0])
        if turns := _turns(column):
            if column not in self.chosen:
                rare, usual, period, start = turns
                self.counter = self.counter or (Var("index", type=INTEGER, kind="host"), 0)
                is_due = binary("==", self.counter[0] % period, (start + self.counter[1]) % period)
                self.chosen[column] = assign(
                    Var(f"layer_{name}", type=first.type), choice(is_due, rare, usual)
                )
            return self.chosen[column].targets[0]
        if column not in self.lists:
            is_image = isinstance(first.type, TensorType) and len(first.type.shape or ()) == 4
            word = next((hint for hint in first.hints if hint in TELLING), "item")
            name = name if len(name) > 1 else "feature" if is_image else singular(word)
            held = Var(f"{name}s", type=SequenceType(first.type or UNKNOWN), pinned=True)
            self.before.append(assign(held, self.c.language.new_list(column)))
            self.lists[column] = (Var(name, type=first.type), held)
        return self.lists[column][0]

    def _each_number(self, first: Number, column: tuple[Expr, ...]) -> Expr:
        if column not in self.numbers:
            name, language = first.hints[0], self.c.language
            held = Var(f"{name}s", type=SequenceType(UNKNOWN), kind="host", pinned=language.is_static)
            literals = [number.literal for number in column if isinstance(number, Number)]
            self.before.append(assign(held, language.new_list(literals)))
            self.numbers[column] = (Var(name, kind="host"), held)
        return self.numbers[column][0]


def _list_hints(items: list[Var]) -> tuple[str, ...]:
    if any("key" in item.hints for item in items):
        return ("cache",)
    words = (hint for hint in items[0].hints if hint in TELLING and singular(hint) == hint)
    return (*(f"{word}s" for word in words), "outputs", "results")


def _turns(column: tuple[Expr, ...]) -> tuple[Expr, Expr, int, int] | None:
    """Of two values that take turns: the rarer, the other, and how often and from where the rarer comes."""
    counts = Counter(column)
    if len(counts) != 2:
        return None
    rare, usual = sorted(counts, key=counts.__getitem__)
    places = [at for at, value in enumerate(column) if value is rare]
    period = places[1] - places[0] if len(places) > 1 else 0
    is_regular = period and places == list(range(places[0] % period, len(column), period))
    return (rare, usual, period, places[0]) if is_regular else None

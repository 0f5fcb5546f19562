"""Turning a run of equal statements, over the items of a list of modules, into a loop."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable

from unonnx.emit.functions.gathering import gather_lists, spread_lists
from unonnx.emit.functions.polish import count_reads
from unonnx.emit.functions.runs import Line, Run, is_pick, kind_of, line_of, position_in
from unonnx.emit.functions.writer import Writer
from unonnx.emit.language import ModuleRange
from unonnx.emit.member_paths import SELF
from unonnx.emit.select.sizes import INTEGER
from unonnx.emit.syntax.code import (
    Block,
    Expr,
    Stmt,
    Var,
    assign,
    binary,
    blocks,
    choice,
    fingerprint,
    statements,
    stmt,
    substitute,
    subtrees,
    transform,
)
from unonnx.emit.syntax.identifiers import singular, snake_case
from unonnx.ir.types import UNKNOWN, SequenceType, TensorType
from unonnx.structure.tree import OWN_ITEMS

_PERIODS_TRIED = 6
_LONGEST_SHIFT = 16
_LONGEST_PERIOD = 200


def roll(c: Writer, body: Block) -> None:
    for block in blocks(body):
        gather_lists(c, block)
        _roll_block(c, block)
    if not c.language.is_static:
        _roll_single_items(c, body)
    if c.packed or c.unpacked:
        spread_lists(c, body)
    own = c.module.children.get(OWN_ITEMS)
    if own and own.numbering and not c.language.is_static:
        _reach_by_name(body, *own.numbering)


def _reach_by_name(body: Block, stem: str, first: int) -> None:
    """The module is a dictionary of its items, so that they keep their names."""
    substitute(
        body, lambda t: SELF[f"{stem}{first + t.text}"] if t.form == "item" and t.parts[0] is SELF else None
    )
    for statement in statements(body):
        if statement.form == "for":
            statement.values = [transform(value, {SELF: SELF.values()}.get) for value in statement.values]


def _roll_block(c: Writer, block: Block) -> None:
    if len({_outline(statement) for statement in block}) == len(block):
        return
    shapes: dict[Hashable, int] = {}
    lines = [line_of(statement, shapes) for statement in block]
    following: list[int | None] = [None] * len(lines)
    latest: dict[int, int] = {}
    for position in reversed(range(len(lines))):
        following[position] = latest.get(lines[position].shape)
        latest[lines[position].shape] = position
    if len(latest) == len(lines):
        return
    reads = count_reads(block)  # only a mutable variable is read outside the block that makes it
    renames: dict[Expr, Expr] = {}
    rolled: Block = []
    start = 0
    declined: dict[int, int] = {}  # for a period, the end of a run that was not worth a loop
    while start < len(lines):
        runs: list[Run] = []
        repeat = following[start]
        for _ in range(_PERIODS_TRIED):
            if repeat is None or repeat - start > _LONGEST_PERIOD:
                break
            period = repeat - start
            run = Run.find(lines, start, period) if start >= declined.get(period, 0) else None
            runs += [run] if run else []
            repeat = following[repeat]
        best = max(runs, key=lambda run: run.length, default=None)
        is_early = best is not None and _is_better_later(lines, start, best)
        loop = None if best is None or is_early else _Loop(c, best, reads).write()
        if loop is None and not is_early:
            declined |= {len(run.first): start + run.length for run in runs if len(run.holes) > 3}
        if best is None or loop is None:
            rolled.append(block[start])
            start += 1
        else:
            rolled += loop[0]
            renames |= loop[1]
            start += best.length
    block[:] = rolled
    if renames:
        substitute(block, renames.get)


def _outline(statement: Stmt) -> Hashable:
    """Equal for statements of one shape, and quicker to find."""
    if not statement.values:
        return statement
    tree = statement.values[0]
    head = tree.parts[0] if tree.form == "call" else tree
    return tree.form, len(tree.parts), head.text if head.form in ("attribute", "binary") else None


def _roll_single_items(c: Writer, body: Block) -> None:
    """A list of one item is run in a loop too where like modules have more, so that all share a class."""
    for held in c.module.children.values():
        items = c.shared.paths.items(held) if held.has_long_peer and not held.is_sequential else []
        if len(items) != 1 or not items[0].functions:
            continue
        callee = fingerprint(c.shared.paths.reference(c.module, items[0]))
        calls = [s for s in body if s.form == "assign" and s.values[0].form == "call"]
        calls = [s for s in calls if len(s.targets) == 1 and fingerprint(s.values[0].parts[0]) == callee]
        line = line_of(calls[0], {}) if len(calls) == 1 and items[0].name == "0" else None
        if line is None or len(line.holes) < 2 or not isinstance(source := line.holes[1], Var):
            continue
        (result,) = line.statement.targets
        if kind_of(source) != kind_of(result) or source.mutable or result.mutable:
            continue
        links = [("item", 0), ("carried", 0), *(("same", 0) for _ in line.holes[2:])]
        loop = _Loop(c, Run([line.statement], [line.holes], [[result]], links), count_reads(body))
        lists = (tree for s in body for value in s.values for tree in subtrees(value) if tree.form == "list")
        loop.is_collecting = any(tree.parts[-2:] == (source, result) for tree in lists)
        if written := loop.write():
            at = body.index(line.statement)
            body[at : at + 1] = written[0]
            substitute(body, written[1].get)


def _is_better_later(lines: list[Line], start: int, run: Run) -> bool:
    """Whether as many rounds, begun a little later, carry no more values. The last round then ends whole."""
    period, end = len(run.first), start + run.length
    if end == len(lines) or lines[end].shape != lines[start].shape:
        return False
    later = (Run.find(lines, start + shift, period) for shift in range(1, min(period, _LONGEST_SHIFT)))
    return any(r and r.length == run.length and r.carried <= run.carried for r in later)


class _Loop:
    def __init__(self, c: Writer, run: Run, reads: Counter[Var]) -> None:
        self.c, self.run, self.count = c, run, len(run.holes)
        inside = Counter(hole for holes in run.holes for hole in holes)
        self.escaping = {t for targets in run.targets for t in targets if reads[t] > inside[t]}
        self.is_collecting = False  # even the result of a single round
        self.before: Block = []
        self.carried: dict[int, Var] = {}
        self.modules: dict[Hashable, ModuleRange] = {}
        self.lists: dict[tuple[Expr, ...], tuple[Var, Var]] = {}
        self.chosen: dict[tuple[Expr, ...], Stmt] = {}
        self.counter: tuple[Var, int] | None = None  # and where it starts

    def write(self) -> tuple[Block, dict[Expr, Expr]] | None:
        """The statements, and the variables that stand for the last round's results."""
        run, language = self.run, self.c.language
        fillers = [self._filler(index, *link) for index, link in enumerate(run.links)]
        collected: dict[Hashable, list[int]] = defaultdict(list)
        for position, column in enumerate(zip(*run.targets, strict=True)):
            is_last_at_hand = position in self.carried and not self.is_collecting
            if self.escaping.intersection(column[:-1] if is_last_at_hand else column):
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
            is_cache = any("key" in locals_[position].hints for position in positions)
            held = Var(
                "cache" if is_cache else "outputs",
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
        lists: list[tuple[Var, Expr]] = list(self.lists.values())
        if self.counter:
            lists.append((self.counter[0], language.counting(self.counter[1], self.counter[1] + self.count)))
        loop = language.loop_over(list(self.modules.values()), lists, self.count, body)
        renames: dict[Expr, Expr] = {run.targets[-1][p]: v for p, v in self.carried.items() if p not in taken}
        return [*self.before, loop, *after], renames

    def _is_worth_it(self, collected: dict[Hashable, list[int]]) -> bool:
        examples = [self.run.targets[0][positions[0]] for positions in collected.values()]
        if not all(v.kind == "value" and isinstance(v.type, TensorType) for v in examples):
            return False
        is_whole = bool(self.modules) and all(modules.is_whole for modules in self.modules.values())
        if self.count == 2:
            return bool(self.carried) and (is_whole or len(self.run.first) > 3)
        return bool(self.carried) or (bool(self.modules) and (is_whole or self.count > 3))

    def _filler(self, index: int, link: str, position: int) -> Expr:
        column = tuple(holes[index] for holes in self.run.holes)
        first = column[0]
        if link == "item":
            key = fingerprint(first)
            if key not in self.modules:
                source = first.parts[0]
                name = singular(snake_case(source.text)) if source.form == "attribute" else ""
                is_tail = first.text + self.count == self.c.shared.paths.length(self.c.module, source)
                item = Var(
                    name if len(name) > 2 and not re.fullmatch(r"stage\d+|model|backbone", name) else "block",
                    "layer",
                    kind="module",
                )
                self.modules[key] = ModuleRange(
                    item, source, first.text, is_tail and first.text == 0, is_tail
                )
            return self.modules[key].item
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

    def _each(self, first: Var, column: tuple[Expr, ...]) -> Expr:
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
            name = "feature" if len(name) == 1 and is_image else name
            held = Var(f"{name}s", type=SequenceType(first.type or UNKNOWN), pinned=True)
            self.before.append(assign(held, self.c.language.new_list(column)))
            self.lists[column] = (Var(name, type=first.type), held)
        return self.lists[column][0]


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

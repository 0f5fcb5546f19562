"""A loop for the items of a list that are all computed alike, wherever their statements stand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Iterator
from itertools import groupby

from unonnx.emit.functions.gathering import definitions, list_literals
from unonnx.emit.functions.polish import count_reads
from unonnx.emit.functions.rolled_loop import RolledLoop
from unonnx.emit.functions.runs import Number, Run, can_move, is_pick, kind_of, line_of
from unonnx.emit.functions.writer import Writer
from unonnx.emit.select.sizes import IN_FORMULA
from unonnx.emit.syntax.code import Block, Expr, Stmt, Var, fingerprint, subtrees, transform

_FEWEST_ITEMS = 3
_LONGEST_ROUND = 32  # statements
_FEWEST_SAVED = 4  # statements, and three times as many if some items stay outside the loop
_HIGHEST_RANK = 8
_MOST_COLUMNS = 2  # of numbers in which the rounds differ
_MOST_LOOPS = 8  # in one block, which is surveyed again after each


def roll_joins(c: Writer, block: Block) -> None:
    """The last list goes first, since its rounds may take statements that stand between an earlier one's."""
    if len(block) <= 2 * _FEWEST_ITEMS:
        return
    joins = [(block[at], items) for at, _, items in list_literals(c, block) if len(items) >= _FEWEST_ITEMS]
    survey, loops = None, 0
    for join, items in reversed(joins):
        survey = survey or _Survey(block)
        if loops < _MOST_LOOPS and join in survey.positions and _roll(c, survey, join, items):
            survey, loops = None, loops + 1


class _Survey:
    def __init__(self, block: Block) -> None:
        self.block, self.defined, self.reads = block, definitions(block), count_reads(block)
        self.positions = {statement: at for at, statement in enumerate(block)}
        self.first_read = {v: at for at in reversed(range(len(block))) for v in count_reads([block[at]])}

    def round_of(self, item: Var, join: Stmt) -> Block:
        """The statements that serve only the item, each after those it reads."""
        if item not in self.defined or self.first_read[item] != self.positions[join]:
            return []
        if len(self.block[self.defined[item]].targets) > 1:
            return []
        found: dict[Stmt, None] = {}
        inside: Counter[Var] = Counter()
        pending = [self.block[self.defined[item]]]
        while pending:
            statement = pending.pop()
            if not can_move(statement) or len(found) == _LONGEST_ROUND:
                return []
            found[statement] = None
            inside.update(reads := statement.reads())
            for maker in dict.fromkeys(self.block[self.defined[v]] for v in reads if v in self.defined):
                is_private = all(inside[target] == self.reads[target] for target in maker.targets)
                if is_private and maker not in found and maker not in pending and can_move(maker):
                    pending.append(maker)
        found |= dict.fromkeys(self._own_sizes(inside, found))
        made = {target for statement in found for target in statement.targets}
        ordered = list(reversed(found))
        return sorted(ordered, key=lambda s: not (_reads_sizes(s) and made.isdisjoint(s.reads())))

    def _own_sizes(self, inside: Counter[Var], found: Container[Stmt]) -> Iterator[Stmt]:
        """Where one statement reads sizes for the round and for others, the round reads its own anew."""
        own = {v for v in inside if v in self.defined and inside[v] == self.reads[v]}
        for maker in dict.fromkeys(self.block[self.defined[v]] for v in inside if v in own):
            if maker not in found and _reads_sizes(maker) and can_move(maker):
                yield Stmt(maker.form, [t if t in own else Var("_") for t in maker.targets], maker.values)


def _reads_sizes(statement: Stmt) -> bool:
    is_short = statement.form == "unpack" and len(statement.targets) <= _HIGHEST_RANK
    return is_short and any(target.kind == "host" for target in statement.targets)


def _roll(c: Writer, survey: _Survey, join: Stmt, items: list[Var]) -> bool:
    """Roll the longest stretch of like items."""
    if len(set(items)) < len(items):
        return False
    rounds = [survey.round_of(item, join) for item in items]
    rounds = max((list(alike) for _, alike in groupby(rounds, _outline)), key=lambda a: len(a) * bool(a[0]))
    saved = (len(rounds) - 1) * len(rounds[0])
    if len(rounds) < _FEWEST_ITEMS or saved < (
        _FEWEST_SAVED if len(rounds) == len(items) else 3 * _FEWEST_SAVED
    ):
        return False
    if not (general := _with_numbers(c, rounds)):
        return False
    shapes: dict[Hashable, int] = {}
    lines = [line_of(statement, shapes) for own in general for statement in own]
    run = Run.find(lines, 0, len(rounds[0]), _FEWEST_ITEMS)
    if run is None or run.length < len(lines):
        return False
    given = {hole for hole, (link, _) in zip(run.holes[0], run.links, strict=True) if link == "each"}
    if sum(not isinstance(hole, Number) for hole in given) > 1 and saved < 3 * _FEWEST_SAVED:
        return False  # making the lists would take as long
    loop = RolledLoop(c, run.forwards(lines, 0), survey.reads)
    loop.is_wanted = True
    if (written := loop.write()) is None:
        return False
    moved, at = {statement for own in rounds for statement in own}, survey.positions[join]
    survey.block[:at] = [*(s for s in survey.block[:at] if s not in moved), *written[0]]
    return True


def _is_number(tree: Expr) -> bool:
    """A whole number that is no varying literal may be an axis, or a part of a type."""
    if tree.form == "varying":
        return type(tree.text.value) in (int, float)
    return tree.form == "literal" and type(tree.text) is float


def _outline(statements: Block) -> Hashable:
    def leaf(tree: Expr) -> Hashable | None:
        if isinstance(tree, Var):
            return kind_of(tree)
        if tree.form == "item":
            return fingerprint(tree.parts[0])
        if _is_number(tree):
            return "number", tree.text.annotation if tree.form == "varying" else None
        return None

    return tuple("pick" if is_pick(s) else tuple(fingerprint(v, leaf) for v in s.values) for s in statements)


def _with_numbers(c: Writer, rounds: list[Block]) -> list[Block]:
    """The rounds with a variable for each number in which they differ. Nothing if those are many."""
    found = (
        [tree for s in own if not is_pick(s) for v in s.values for tree in subtrees(v) if _is_number(tree)]
        for own in rounds
    )
    columns: dict[Hashable, list[Number]] = {}
    changes: list[list[Expr]] = [[] for _ in rounds]
    for at, column in enumerate(zip(*found, strict=True)):
        values = tuple(repr(tree.text.value if tree.form == "varying" else tree.text) for tree in column)
        standing: list[Expr] = list(column)
        if len(set(values)) > 1:
            # In a statically typed language, only the annotation says that two uses can be one variable.
            held = column[0].text.annotation if column[0].form == "varying" else at
            key = (values, held) if c.language.is_static else values
            standing = list(
                columns.setdefault(key, [Number(tree, _name_of(column[0], rounds[0])) for tree in column])
            )
        for own, tree in zip(changes, standing, strict=True):
            own.append(tree)
    if len(columns) > _MOST_COLUMNS:
        return []
    return [_replaced(own, change) for own, change in zip(rounds, changes, strict=True)]


def _name_of(number: Expr, statements: Block) -> str:
    if number.form != "varying" or number.text.name != IN_FORMULA:
        return str(number.text.name) if number.form == "varying" else "value"
    trees = (tree for statement in statements for value in statement.values for tree in subtrees(value))
    is_divisor = any(
        tree.form == "binary" and tree.text in ("/", "//") and tree.parts[1] is number for tree in trees
    )
    return "stride" if is_divisor else "offset"


def _replaced(statements: Block, numbers: list[Expr]) -> Block:
    remaining = iter(numbers)

    def change(tree: Expr) -> Expr | None:
        return next(remaining) if _is_number(tree) else None

    return [
        s if is_pick(s) else Stmt(s.form, s.targets, [transform(value, change) for value in s.values])
        for s in statements
    ]

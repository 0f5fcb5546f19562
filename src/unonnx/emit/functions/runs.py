"""Finding runs of statements that differ only in their variables, list items and positions."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

from unonnx.emit.member_paths import SELF
from unonnx.emit.syntax.code import Expr, Stmt, Var, fingerprint, subtrees
from unonnx.ir.types import TensorType

_FEWEST_PLAIN_ROUNDS = 5  # of statements that call no module
_FEWEST_STEPS = 4  # of a loop over positions
_FEWEST_STRIDES = 3  # of a loop that skips items of a list, or goes backwards
_RANDOM = ("rand", "bernoulli", "multinomial")  # whose order matters
_GIVEN = {("same", 0), ("each", 0)}  # the links of a value from outside the run
_PICKING = ("select_dim", "slice")  # methods that stand for an index in a language without one


class Number(Var):
    """It stands in for a literal in which the rounds differ."""

    __slots__ = ("literal",)

    def __init__(self, literal: Expr, name: str) -> None:
        super().__init__(name, kind="host")
        self.literal = literal


@dataclass
class Line:
    """A statement with its variables and list items taken out."""

    statement: Stmt
    shape: int  # equal for statements that differ in nothing else
    holes: list[Expr]

    @cached_property
    def uses_module(self) -> bool:
        return any(SELF in subtrees(value) for value in self.statement.values)


def line_of(statement: Stmt, shapes: dict[Hashable, int]) -> Line:
    holes: list[Expr] = []
    picks = is_pick(statement)

    def hole(tree: Expr) -> Hashable | None:
        if isinstance(tree, Var):
            holes.append(tree)
            return tree if tree.mutable else kind_of(tree)
        if tree.form == "item":
            holes.append(tree)
            return "item", fingerprint(tree.parts[0])
        if picks and position_in(tree) is not None:
            holes.append(tree)
            return "position"
        return None

    key: Hashable = statement
    if statement.form in ("assign", "unpack", "do") and not any(
        target.mutable for target in statement.targets
    ):
        key = (
            statement.form,
            *map(kind_of, statement.targets),
            *(fingerprint(v, hole) for v in statement.values),
        )
    return Line(statement, shapes.setdefault(key, len(shapes)), holes)


def is_pick(statement: Stmt) -> bool:
    """Whether it only takes a part of a tensor, such as one step of a sequence."""
    if statement.form != "assign" or len(statement.values) != 1:
        return False
    tree = statement.values[0]
    if tree.form == "call":
        tree = tree.parts[0].parts[0] if tree.parts[0].form == "generic" else tree.parts[0]
    if tree.form != "index" and not (tree.form == "attribute" and tree.text in _PICKING):
        return False
    return is_tensor(tree.parts[0])


def is_tensor(tree: Expr) -> bool:
    return isinstance(tree, Var) and tree.kind == "value" and isinstance(tree.type, TensorType)


def can_move(statement: Stmt) -> bool:
    """Whether it gives the same at any later place."""
    if statement.form not in ("assign", "unpack") or any(v.mutable for v in statement.targets):
        return False
    trees = [tree for value in statement.values for tree in subtrees(value)]
    is_random = any(tree.form == "attribute" and tree.text.startswith(_RANDOM) for tree in trees)
    return not is_random and not any(isinstance(tree, Var) and tree.mutable for tree in trees)


def position_in(tree: Expr) -> int | None:
    number = tree.text.value if tree.form == "varying" else tree.text if tree.form == "literal" else None
    return number if type(number) is int and number >= 0 else None


def kind_of(variable: Var) -> Hashable:
    held = variable.type
    if isinstance(held, TensorType):
        return variable.kind, held.dtype, None if held.shape is None else len(held.shape)
    return variable.kind, str(held)


def _repeats(lines: list[Line], start: int, period: int) -> bool:
    """Whether the round at `start` is followed by one with the same shapes."""
    if start + 2 * period > len(lines):
        return False
    return all(lines[at].shape == lines[at + period].shape for at in range(start, start + period))


@dataclass
class Run:
    """Each round's holes and targets, in the same order. `links` says how a hole is filled."""

    first: list[Stmt]
    holes: list[list[Expr]]
    targets: list[list[Var]]
    links: list[tuple[str, int]] = field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.first) * len(self.holes)

    @property
    def carried(self) -> int:
        return len({position for link, position in self.links if link == "carried"})

    @staticmethod
    def find(
        lines: list[Line], start: int, period: int, fewest_plain: int = _FEWEST_PLAIN_ROUNDS
    ) -> Run | None:
        if not _repeats(lines, start, period):
            return None
        pattern = lines[start : start + period]
        run = Run([line.statement for line in pattern], [], [])
        made: dict[Expr, tuple[int, int]] = {}  # the round and the position
        for offset in range(start, len(lines) - period + 1, period):
            if len(run.holes) > 1 and not _repeats(lines, offset - period, period):
                break
            current = lines[offset : offset + period]
            holes = [hole for line in current for hole in line.holes]
            targets = [target for line in current for target in line.statement.targets]
            made |= {target: (len(run.holes), position) for position, target in enumerate(targets)}
            if run.holes and not run._extends(holes, made):
                break
            run.holes.append(holes)
            run.targets.append(targets)
        fewest = 2 if any(line.uses_module for line in pattern) else fewest_plain
        if any(link == "count" for link, _ in run.links):
            fewest = max(fewest, _FEWEST_STEPS)
        if any(link == "item" and step != 1 for link, step in run.links):
            fewest = max(fewest, _FEWEST_STRIDES)
        return run if len(run.holes) >= fewest else None

    def forwards(self, lines: list[Line], start: int) -> Run:
        """The same rounds from the last to the first, if they are independent and go backwards in a list."""
        steps = [step for link, step in self.links if link == "item"]
        if not steps or max(steps) > 0 or self.carried or not all(map(can_move, self.first)):
            return self
        period = len(self.first)
        starts = reversed(range(start, start + self.length, period))
        run = Run.find([line for at in starts for line in lines[at : at + period]], 0, period)
        return run if run and run.length == self.length else self

    def _extends(self, holes: list[Expr], made: dict[Expr, tuple[int, int]]) -> bool:
        current = len(self.holes)
        links: list[tuple[str, int]] = []
        initial: dict[int, Expr] = {}
        for hole, before, first in zip(holes, self.holes[-1], self.holes[0], strict=True):
            origin, position = made.get(hole, (None, 0))
            if hole.form == "item":
                position = hole.text - before.text
                link: str | None = "item" if position else "same"
            elif (number := position_in(hole)) is not None:
                position = number - (position_in(before) or 0)
                link = "count" if position > 0 else None if position else "same"
            elif origin == current:
                link = "local" if made.get(before) == (current - 1, position) else None
            elif first in made:
                link = None
            elif origin == current - 1:
                link = "carried" if initial.setdefault(position, first) is first else None
            elif origin is None:
                can_differ = is_tensor(hole) or isinstance(hole, Number)
                link = "same" if hole is before else "each" if can_differ else None
            else:
                link = None
            if link is None:
                return False
            links.append((link, position))
        return self._agrees(links)

    def _agrees(self, links: list[tuple[str, int]]) -> bool:
        """Neighbouring layers may be given the same mask, and others not."""
        changed = [at for at, (new, old) in enumerate(zip(links, self.links, strict=False)) if new != old]
        if not changed:
            self.links = links
            return True
        if all(link != "item" for link, _ in links) or any(
            {links[at], self.links[at]} != _GIVEN for at in changed
        ):
            return False
        for at in changed:
            self.links[at] = ("each", 0)
        return True

"""Turning a run of equal statements, over the items of a list of modules, into a loop."""

from __future__ import annotations

from collections.abc import Hashable

from unonnx.emit.functions.gathering import gather_lists, list_literals, spread_lists
from unonnx.emit.functions.joins import roll_joins
from unonnx.emit.functions.polish import count_reads
from unonnx.emit.functions.rolled_loop import RolledLoop
from unonnx.emit.functions.runs import Line, Run, kind_of, line_of
from unonnx.emit.functions.writer import Writer
from unonnx.emit.member_paths import SELF
from unonnx.emit.syntax.code import (
    Block,
    Expr,
    Stmt,
    Var,
    blocks,
    fingerprint,
    statements,
    substitute,
    transform,
)
from unonnx.structure.tree import OWN_ITEMS

_PERIODS_TRIED = 6
_LONGEST_SHIFT = 16
_LONGEST_PERIOD = 200


def roll(c: Writer, body: Block) -> None:
    for block in blocks(body):
        gather_lists(c, block)
        _roll_block(c, block)
        roll_joins(c, block)
    _roll_single_items(c, body)
    spread_lists(c, body)
    own = c.module.children.get(OWN_ITEMS)
    if own and own.numbering and not c.language.is_static:
        _reach_by_name(body, *own.numbering)


def _reach_by_name(body: Block, stem: str, first: int) -> None:
    """The module is a dictionary of its items, so that they keep their names."""

    def as_items(tree: Expr) -> Expr | None:
        is_member = tree.form in ("item", "attribute") and tree.parts[0] is SELF
        return tree if is_member else SELF.values() if tree is SELF else None

    for statement in statements(body):
        if statement.form == "for":
            statement.values = [transform(value, as_items) for value in statement.values]
    substitute(
        body, lambda t: SELF[f"{stem}{first + t.text}"] if t.form == "item" and t.parts[0] is SELF else None
    )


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
        loop = None if best is None or is_early else RolledLoop(c, best.forwards(lines, start), reads).write()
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
        item = c.shared.paths.reference(c.module, items[0])
        callee = fingerprint(c.language.call(item, "forward", []).parts[0])
        calls = [s for s in body if s.form == "assign" and s.values[0].form == "call"]
        calls = [s for s in calls if len(s.targets) == 1 and fingerprint(s.values[0].parts[0]) == callee]
        line = line_of(calls[0], {}) if len(calls) == 1 and items[0].name == "0" else None
        if line is None or len(line.holes) < 2 or not isinstance(source := line.holes[1], Var):
            continue
        (result,) = line.statement.targets
        if kind_of(source) != kind_of(result) or source.mutable or result.mutable:
            continue
        links = [("item", 1), ("carried", 0), *(("same", 0) for _ in line.holes[2:])]
        loop = RolledLoop(c, Run([line.statement], [line.holes], [[result]], links), count_reads(body))
        loop.is_collecting = any(listed[-2:] == [source, result] for _, _, listed in list_literals(c, body))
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

"""Removing the variables that a person would not have written."""

from __future__ import annotations

from collections import Counter

from unonnx.emit.functions.measures import is_easy_to_read, room_in
from unonnx.emit.functions.runs import kind_of
from unonnx.emit.member_paths import SELF
from unonnx.emit.syntax.code import (
    Block,
    Expr,
    Stmt,
    Var,
    assign,
    blocks,
    statements,
    substitute,
    subtrees,
    transform,
    variables_in,
)
from unonnx.ir.types import SequenceType

_MOST_OPERANDS = 24  # a statement with more is too wide however they are written


def polish(body: Block, *, is_static: bool) -> None:
    inline_single_uses(body, keeps_to_lines=not is_static)
    coalesce_copies(body, into_unpacking=not is_static)
    split_assignments(body)
    open_lists_first(body)
    if not is_static:
        update_in_place(body)
        inline_sizes(body)
    return_at_once(body, unpacked_too=not is_static)


def count_reads(body: Block) -> Counter[Var]:
    return Counter(variables_in([value for statement in statements(body) for value in statement.values], []))


def remove_unused(body: Block) -> Counter[Var]:
    """Returns how often each variable is read in what is left."""
    reads = count_reads(body)

    def is_used(targets: list[Var]) -> bool:
        return any(map(reads.get, targets)) or any(target.mutable for target in targets)

    def sweep(block: Block) -> None:
        kept: Block = []
        for statement in reversed(block):
            if statement.form in ("assign", "unpack") and not is_used(statement.targets):
                reads.subtract(statement.reads())
                continue
            for inner in statement.blocks:
                sweep(inner)
            kept.append(statement)
        block[:] = reversed(kept)

    sweep(body)
    return reads


def inline_single_uses(body: Block, *, keeps_to_lines: bool = False) -> None:
    """A formatter lays out a long chain of Rust well, but not one of Python."""
    reads, openings = count_reads(body), _list_openings(body)
    for depth, block in _with_depths(body):
        waiting: dict[Var, Stmt] = {}
        absorbed: set[Stmt] = set()
        for statement in block:
            # A loop's condition is evaluated many times.
            if waiting and statement.form != "while":
                absorbed.update(_absorb_all(statement, waiting, depth if keeps_to_lines else None))
            if statement in openings:
                continue
            if statement.form not in ("assign", "unpack", "declare") or any(
                t.mutable for t in statement.targets
            ):
                waiting.clear()
            elif statement.form == "assign" and len(statement.targets) == 1:
                target = statement.targets[0]
                if reads[target] == 1 and not target.pinned:
                    waiting[target] = statement
        block[:] = [statement for statement in block if statement not in absorbed]


def _list_openings(body: Block) -> set[Stmt]:
    """Where a list that will be added to is first made. Nothing before can have read it."""
    firsts = {s.targets[0]: s for s in reversed(list(statements(body))) if s.targets}
    growing = (s for v, s in firsts.items() if v.mutable and isinstance(v.type, SequenceType))
    return {s for s in growing if s.form == "assign" and len(s.targets) == 1}


def _absorb_all(statement: Stmt, waiting: dict[Var, Stmt], depth: int | None) -> list[Stmt]:
    """The definitions that the statement takes in."""
    variables = statement.reads()
    offered = {variable: waiting[variable] for variable in variables if variable in waiting}
    copies: dict[Expr, Expr] = {v: s.values[0] for v, s in offered.items() if isinstance(s.values[0], Var)}
    if copies:
        statement.values = [transform(value, copies.get) for value in statement.values]
    if _continues_sum(statement, offered):
        offered = dict(reversed(offered.items()))
    has_room = len(variables) <= _MOST_OPERANDS
    return [
        definition
        for variable, definition in offered.items()
        if variable in copies or (has_room and _absorb(statement, variable, definition.values[0], depth))
    ]


def _continues_sum(statement: Stmt, offered: dict[Var, Stmt]) -> bool:
    """If only one side fits, the terms so far keep their variable, and the next is written in place."""
    trees = [s.values[0] for s in (statement, *offered.values())][:2] if len(offered) == 2 else []
    return [(tree.form, tree.text) for tree in trees] == [("binary", "+")] * 2


def _absorb(statement: Stmt, variable: Var, code: Expr, depth: int | None) -> bool:
    """With a `depth` of blocks, the statement must stay on one line."""
    change: dict[Expr, Expr] = {variable: code}
    whole = Stmt(statement.form, statement.targets, [transform(v, change.get) for v in statement.values])
    is_copy = statement.values == [variable]
    if not is_copy and not (is_easy_to_read(whole) and (depth is None or room_in(whole, depth) >= 0)):
        return False
    statement.values = whole.values
    return True


def inline_sizes(body: Block) -> None:
    """Read a size where it is used, if that is once, and its tensor need not live longer for it."""
    reads = count_reads(body)
    for depth, block in _with_depths(body):
        sizes = {s.targets[0]: s for s in block if s.form == "assign" and _is_size_read(s.values[0])}
        last_read = {v: at for at, s in enumerate(block) for v in count_reads([s])} if sizes else {}
        absorbed: set[Stmt] = set()
        for at, statement in enumerate(block) if sizes else ():
            for size in () if statement.blocks else statement.reads():
                if (read := sizes.get(size)) is None or reads[size] > 1 or size.mutable:
                    continue
                (tensor,) = read.reads()
                is_at_hand = block[at - 1] is read or (last_read[tensor] >= at and not tensor.mutable)
                if is_at_hand and _absorb(statement, size, read.values[0], depth):
                    absorbed.add(read)
        block[:] = [statement for statement in block if statement not in absorbed]


def _with_depths(body: Block, depth: int = 0) -> list[tuple[int, Block]]:
    inner = (block for statement in body for block in statement.blocks)
    return [(depth, body), *(found for block in inner for found in _with_depths(block, depth + 1))]


def _is_size_read(tree: Expr) -> bool:
    shape = tree.parts[0] if tree.form == "index" and tree.parts[1].form == "literal" else tree
    return (
        shape is not tree
        and (shape.form, shape.text) == ("attribute", "shape")
        and isinstance(shape.parts[0], Var)
    )


def open_lists_first(body: Block) -> None:
    """If a loop's first value is in its list by then, the loop can carry it under the same name."""
    openings = _list_openings(body)
    for block in blocks(body) if openings else ():
        for at in (at for at in range(1, len(block)) if block[at] in openings):
            copy, items = block[at - 1], block[at].reads()
            if copy.form == "assign" and copy.values[0] in items and set(copy.targets).isdisjoint(items):
                block[at - 1 : at + 1] = block[at], copy


def return_at_once(body: Block, *, unpacked_too: bool) -> None:
    """A value that is only returned needs no name, and nor do a module's several results."""
    last, final = body[-2:] if len(body) > 1 else body * 2
    if not last.targets or last.targets != final.values:
        return
    is_single = len(last.targets) == 1
    if last.form == "unpack" and unpacked_too and not is_single:
        is_plain = last.values[0].form == "call" and SELF in subtrees(last.values[0].parts[0])
    else:
        is_plain = last.form == "assign" and is_single and not last.targets[0].mutable
    if is_plain:
        final.values = last.values
        del body[-2]


def coalesce_copies(body: Block, *, into_unpacking: bool) -> None:
    """Compute a loop's next value into its variable, when the old value is no longer read."""
    for block in blocks(body):
        if not block or (final := block[-1]).form != "assign":
            continue
        for target, source in list(zip(final.targets, final.values, strict=True)):
            start = next((i for i, s in enumerate(block[:-1]) if source in s.targets), None)
            if start is None or not isinstance(source, Var) or source.mutable or not target.mutable:
                continue
            definition, rest = block[start], block[start + 1 :]
            is_simple = definition.form == "assign" or (definition.form == "unpack" and into_unpacking)
            leaves = any(statement.form == "break" for statement in statements(rest))
            if not is_simple or leaves or count_reads(rest)[target] or final.values.count(source) > 1:
                continue
            definition.targets = [target if t is source else t for t in definition.targets]
            position = final.targets.index(target)
            del final.targets[position], final.values[position]
            renamed: dict[Expr, Expr] = {source: target}
            substitute(rest, renamed.get)
        if not final.targets:
            block.pop()


def update_in_place(body: Block) -> None:
    """In a loop, the steps from one value of a variable to its next use that same variable."""
    loops = (statement.blocks[0] for statement in statements(body) if statement.form == "for")
    for block in (block for block in loops if not any(statement.blocks for statement in block)):
        writes = Counter(target for statement in block for target in statement.targets)
        for end, statement in enumerate(block):
            for carried in (v for v in statement.targets if v.mutable and writes[v] == 1 and _is_stream(v)):
                _carry_through(block, carried, end)


def _carry_through(block: Block, carried: Var, end: int) -> None:
    """`carried` gets its next value at `end`. It is free from its last use until then."""
    last_read = {variable: at for at, statement in enumerate(block) for variable in statement.reads()}
    at = max((at for at in range(end + 1) if carried in block[at].reads()), default=end)
    while at < end and (step := next(filter(_is_stream, block[at].targets), None)):
        if step.mutable or kind_of(step) != kind_of(carried) or not at < last_read.get(step, 0) <= end:
            return
        block[at].targets = [carried if target is step else target for target in block[at].targets]
        renamed: dict[Expr, Expr] = {step: carried}
        substitute(block[at + 1 : end + 1], renamed.get)
        at = last_read[step]


def _is_stream(variable: Var) -> bool:
    return variable.hints[0] == "x"


def split_assignments(body: Block) -> None:
    """One assignment to a line, unless they have to happen at once."""
    for block in blocks(body):
        block[:] = [part for statement in block for part in _parts(statement)]


def _parts(statement: Stmt) -> Block:
    if statement.form != "assign" or len(statement.targets) < 2:
        return [statement]
    parts = list(map(assign, statement.targets, statement.values))
    first = {target: index for index, target in reversed(list(enumerate(statement.targets)))}
    overwritten = any(
        first.get(read, index) < index for index, part in enumerate(parts) for read in part.reads()
    )
    return [statement] if overwritten else parts

"""Removing the variables that a person would not have written."""

from __future__ import annotations

from collections import Counter

from unonnx.emit.syntax.code import (
    Block,
    Expr,
    Stmt,
    Var,
    assign,
    blocks,
    statements,
    substitute,
    transform,
    variables_in,
)
from unonnx.emit.syntax.printer import is_default

_WIDEST = 80  # roughly the characters of one expression
_LONGEST_LINE = 92  # characters, in a method
_MOST_OPERANDS = 24  # a statement with more is too wide however they are written
_DEEPEST = 2  # calls within the arguments of calls


def polish(body: Block, *, is_static: bool) -> None:
    """A formatter lays out a long chain of Rust well, but not one of Python."""
    inline_single_uses(body, None if is_static else _LONGEST_LINE)
    coalesce_copies(body, into_unpacking=not is_static)
    split_assignments(body)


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


def inline_single_uses(body: Block, longest: int | None = None) -> None:
    reads = count_reads(body)
    for block in blocks(body):
        waiting: dict[Var, Stmt] = {}
        absorbed: set[Stmt] = set()
        for statement in block:
            # A loop's condition is evaluated many times.
            if waiting and statement.form != "while":
                absorbed.update(_absorb_all(statement, waiting, longest))
            if statement.form not in ("assign", "unpack", "declare") or any(
                t.mutable for t in statement.targets
            ):
                waiting.clear()
            elif statement.form == "assign" and len(statement.targets) == 1:
                target = statement.targets[0]
                if reads[target] == 1 and not target.pinned:
                    waiting[target] = statement
        block[:] = [statement for statement in block if statement not in absorbed]


def _absorb_all(statement: Stmt, waiting: dict[Var, Stmt], longest: int | None) -> list[Stmt]:
    """The definitions that the statement takes in."""
    variables = statement.reads()
    offered = {variable: waiting[variable] for variable in variables if variable in waiting}
    copies: dict[Expr, Expr] = {v: s.values[0] for v, s in offered.items() if isinstance(s.values[0], Var)}
    if copies:
        statement.values = [transform(value, copies.get) for value in statement.values]
    has_room = len(variables) <= _MOST_OPERANDS
    return [
        definition
        for variable, definition in offered.items()
        if variable in copies or (has_room and _absorb(statement, variable, definition.values[0], longest))
    ]


def _absorb(statement: Stmt, variable: Var, code: Expr, longest: int | None) -> bool:
    change: dict[Expr, Expr] = {variable: code}
    values = [transform(value, change.get) for value in statement.values]
    if statement.values != [variable] and not _fits(statement.targets, values, longest):
        return False
    statement.values = values
    return True


def _fits(targets: list[Var], values: list[Expr], longest: int | None) -> bool:
    if sum(map(_width, values)) > _WIDEST or max(map(_depth, values)) > _DEEPEST:
        return False
    start = sum(len(target.hints[0]) + 3 for target in targets) or len("return ")
    return not longest or start + sum(_length(value) + 2 for value in values) - 2 <= longest


def _width(tree: Expr) -> int:
    """How much there is to read, however long its names and numbers are."""
    if not tree.parts and tree.form != "name":
        return 5 if tree.form == "variable" else 2
    if tree.form == "binary" and all(part.form == "literal" or _is_size(part) for part in tree.parts):
        return 2  # it stands for one number
    own = len(tree.text) + 1 if isinstance(tree.text, str) else 0
    return own + sum(map(_width, tree.parts)) + 2 * max(0, len(tree.parts) - 1)


def _is_size(tree: Expr) -> bool:
    return isinstance(tree, Var) and tree.kind == "host"


def _length(tree: Expr) -> int:
    """Its characters, near enough."""
    if isinstance(tree, Var):
        return len(next(iter(tree.hints), ""))
    if not tree.parts:
        own = tree.text.value if tree.form == "varying" else tree.text
        return len(str(own)) + len("self.") * (tree.form == "argument")
    parts = [part for part in tree.parts if not is_default(part)]
    if tree.form == "slice":
        return 1 + sum(_length(part) for part in parts if part.text is not None or part.form != "literal")
    inner = sum(map(_length, parts))
    if tree.form in ("call", "index"):
        return inner + 2 * max(1, len(parts) - 1)
    if tree.form == "binary":
        return inner + len(tree.text) + 2 + 2 * sum(part.form == "binary" for part in parts)
    return inner + (len(str(tree.text)) + 1 if tree.text is not None else 2 * len(parts))


def _depth(tree: Expr) -> int:
    if tree.form != "call":
        return max(map(_depth, tree.parts), default=0)
    return max(_depth(tree.parts[0]), 1 + max(map(_depth, tree.parts[1:]), default=0))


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

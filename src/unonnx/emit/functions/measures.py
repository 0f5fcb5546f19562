"""How much a statement is to read, and how long its line will be."""

from __future__ import annotations

from unonnx.emit.syntax.code import Expr, Stmt, Var
from unonnx.emit.syntax.printer import is_default

_WIDEST = 80  # roughly the characters of one expression
_LONGEST_LINE = 92  # characters, in a method
_INDENT = 4
_DEEPEST = 2  # calls within the arguments of calls


def is_easy_to_read(statement: Stmt) -> bool:
    return sum(map(_width, statement.values)) <= _WIDEST and max(map(_depth, statement.values)) <= _DEEPEST


def room_in(statement: Stmt, depth: int = 0) -> int:
    """The characters left on its line of Python, `depth` blocks in, if variables get their first wish."""
    start = sum(len(target.hints[0]) + 2 for target in statement.targets) + 1
    start = {"return": len("return "), "do": 0, "for": start + len("for in")}.get(statement.form, start)
    return _LONGEST_LINE - _INDENT * depth - start - sum(_length(value) + 2 for value in statement.values) + 2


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
    if tree.form in ("attribute", "index") and parts[0].form in ("binary", "unary"):
        inner += len("()")
    if tree.form == "repeated":
        return inner + len(f"[ for _ in range({tree.text})]")
    if tree.form in ("call", "index"):
        return inner + 2 * max(1, len(parts) - 1)
    if tree.form == "binary":
        return inner + len(tree.text) + 2 + 2 * sum(part.form == "binary" for part in parts)
    return inner + (len(str(tree.text)) + 1 if tree.text is not None else 2 * len(parts))


def _depth(tree: Expr) -> int:
    if tree.form != "call":
        return max(map(_depth, tree.parts), default=0)
    return max(_depth(tree.parts[0]), 1 + max(map(_depth, tree.parts[1:]), default=0))

"""A function that ends in a branch returns from it."""

from __future__ import annotations

from unonnx.emit.member_paths import SELF
from unonnx.emit.syntax.code import Block, Expr, Stmt, stmt


def with_early_returns(body: Block) -> Block:
    if len(body) < 2 or body[-1].form != "return":
        return body
    *before, branch, final = body
    if branch.form != "if" or len(branch.blocks) != 2 or not all(branch.blocks):
        return body
    if not all(_gives(side[-1], final.values) for side in branch.blocks):
        return body
    taken, rest = (
        with_early_returns([*side[:-1], stmt("return", (), side[-1].values)]) for side in branch.blocks
    )
    return [*before, stmt("if", (), branch.values, taken), *rest]


def _gives(statement: Stmt, results: list[Expr]) -> bool:
    """Of all that is unpacked, only a module's results are surely a tuple."""
    if statement.form == "unpack" and len(results) > 1:
        call = statement.values[0]
        return statement.targets == results and call.form == "call" and SELF in call.parts[0].parts
    return statement.form == "assign" and statement.targets == results

"""Recognizing a list of modules that is only ever run from first to last."""

from __future__ import annotations

from itertools import pairwise

from unonnx.emit.code import Block, Stmt, assign, blocks, fingerprint, name
from unonnx.emit.context import Context
from unonnx.emit.layout import SELF
from unonnx.emit.polish import count_reads
from unonnx.structure.tree import Member


def chain_sequences(c: Context, body: Block) -> None:
    lists = [member for member in c.module.children.values() if member.is_list]
    for member in lists if len(c.module.functions) == 1 else ():
        _chain(c, body, member)


def _chain(c: Context, body: Block, member: Member) -> None:
    layout = c.unit.layout
    items = layout.items(member)
    for inner in items:
        if inner.is_list:
            _chain(c, body, inner)
    wanted = [fingerprint(layout.reference(c.module, item)) for item in items]
    for block in blocks(body) if len(items) > 1 else ():
        callees = [fingerprint(s.values[0].parts[0]) if _is_plain_call(s) else None for s in block]
        if (
            wanted[0] not in callees
            or callees[(start := callees.index(wanted[0])) :][: len(wanted)] != wanted
        ):
            continue
        run, reads = block[start : start + len(wanted)], count_reads(body)
        links = [(before.targets[0], after.values[0].parts[1]) for before, after in pairwise(run)]
        if all(result is argument and reads[result] == 1 for result, argument in links):
            member.is_sequential = True
            modules = layout.reference(c.module, member)
            whole = (name("super")().forward if modules is SELF else modules)(run[0].values[0].parts[1])
            block[start : start + len(run)] = [assign(run[-1].targets[0], whole)]
            return


def _is_plain_call(statement: Stmt) -> bool:
    is_assignment = statement.form == "assign" and len(statement.targets) == 1
    return is_assignment and statement.values[0].form == "call" and len(statement.values[0].parts) == 2

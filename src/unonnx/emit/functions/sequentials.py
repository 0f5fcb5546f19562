"""Recognizing a list of modules that is only ever run from first to last."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import pairwise

from unonnx.emit.context import Context
from unonnx.emit.member_paths import SELF
from unonnx.emit.syntax.code import Block, Stmt, Var, blocks, fingerprint, name
from unonnx.structure.tree import Member


def chain_sequences(c: Context, body: Block, reads: Counter[Var]) -> None:
    # A list that was called is called whole, whichever of the module's functions does it.
    is_alone = len(c.module.functions) == 1
    own = (member for member in c.module.children.values() if member.is_list and not member.numbering)
    lists = [member for member in own if is_alone or member.is_called]
    if lists:
        chains = _Chains(c, body, reads)
        for member in lists:
            chains.merge(member)
        for block in blocks(body):
            block[:] = [statement for statement in block if statement not in chains.merged]


class _Chains:
    def __init__(self, c: Context, body: Block, reads: Counter[Var]) -> None:
        self.c, self.reads = c, reads
        self.merged: set[Stmt] = set()
        # The statements that call each module, and the block that each is in.
        self.calls: dict[Hashable, list[tuple[Stmt, Block]]] = defaultdict(list)
        for block in blocks(body):
            for statement in filter(_is_plain_call, block):
                self.calls[fingerprint(statement.values[0].parts[0])].append((statement, block))

    def merge(self, member: Member) -> None:
        layout, module = self.c.shared.paths, self.c.module
        items = layout.items(member)
        for inner in items:
            if inner.is_list:
                self.merge(inner)
        calls = [self.calls[fingerprint(layout.reference(module, item))] for item in items]
        if not items or not all(calls) or any(found[0][1] is not calls[0][0][1] for found in calls):
            return
        if len(items) == 1 and not member.is_called:
            return
        run = [found[0][0] for found in calls]
        links = [(before.targets[0], after.values[0].parts[1]) for before, after in pairwise(run)]
        if all(result is argument and self.reads[result] == 1 for result, argument in links):
            member.is_sequential = True
            modules = layout.reference(module, member)
            callee = name("super")().forward if modules is SELF else modules
            run[-1].values = [callee(run[0].values[0].parts[1])]
            self.merged.update(run[:-1])
            self.calls[fingerprint(modules)].append(calls[-1][0])


def _is_plain_call(statement: Stmt) -> bool:
    is_assignment = statement.form == "assign" and len(statement.targets) == 1
    return is_assignment and statement.values[0].form == "call" and len(statement.values[0].parts) == 2

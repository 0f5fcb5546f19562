"""Weightless code that recurs in the finished classes becomes a function."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from unonnx.emit.classes.written import variable_key
from unonnx.emit.functions.polish import count_reads
from unonnx.emit.functions.runs import can_move, is_tensor
from unonnx.emit.member_paths import SELF
from unonnx.emit.program import ClassDef, Method
from unonnx.emit.select.sizes import INTEGER
from unonnx.emit.syntax.code import (
    Block,
    Expr,
    Stmt,
    Var,
    blocks,
    fingerprint,
    name,
    statements,
    stmt,
    subtrees,
    transform,
)
from unonnx.emit.syntax.identifiers import Namespace
from unonnx.ir.types import TensorType

_STEPS = range(3, 17)  # statements in a function, of one operator each
_FEWEST_SAVED = 16  # steps, for code that does nothing with a well-known name
_MOST_PARAMETERS = 5
_ORDER = {"value": 0, "host": 1, "device": 2}  # of parameters
_NOT_FREE = {"argument", "has", "item"}  # forms that need the module
_LAYOUT = {"reshape", "transpose", "permute", "swap_dims", "flatten", "unflatten"}
_PLUMBING = {"cast", "contiguous", "dims", "squeeze", "squeeze_dim", "to", "unsqueeze", "unsqueeze_dim"}


@dataclass(eq=False)
class _Site:
    """Statements that serve only the last of them, and the variables that they read from outside."""

    owner: ClassDef
    block: Block
    steps: list[Stmt]
    inputs: list[Var]


def extract_functions(classes: list[ClassDef], namespace: Namespace) -> None:
    """Each function goes to the first class that calls it."""
    sites: dict[int, list[_Site]] = defaultdict(list)
    keys: dict[Hashable, int] = {}
    for owner, method in ((definition, method) for definition in classes for method in definition.methods):
        reads = count_reads(method.body)
        writes = Counter(target for statement in statements(method.body) for target in statement.targets)
        for block in blocks(method.body):
            for key, steps, inputs in _sites(block, reads, writes, keys):
                sites[key].append(_Site(owner, block, steps, inputs))

    taken: set[Stmt] = set()
    groups = [group for group in sites.values() if len(group) > 1]
    for group in sorted(groups, key=lambda g: (bool(_known_name(g[0])), _saved(g)), reverse=True):
        free: list[_Site] = []
        claimed: set[Stmt] = set()
        for site in group:
            if taken.isdisjoint(site.steps) and claimed.isdisjoint(site.steps):
                free.append(site)
                claimed.update(site.steps)
        if len(free) > 1 and (
            wish := _known_name(free[0]) or (_saved(free) >= _FEWEST_SAVED and _verbs_of(free[0]))
        ):
            taken |= claimed
            free[0].owner.functions.append(_extract(free, namespace.unique(wish)))


def _saved(sites: list[_Site]) -> int:
    return (len(sites) - 1) * len(sites[0].steps)


def _sites(
    block: Block, reads: Counter[Var], writes: Counter[Var], keys: dict[Hashable, int]
) -> Iterator[tuple[int, Block, list[Var]]]:
    """From each statement backwards, a step at a time. Equal code has equal keys."""
    free = {s: (at, s.reads()) for at, s in enumerate(block) if _is_free(s, writes)}
    makers = {target: statement for statement in free for target in statement.targets}
    shapes = {s: keys.setdefault(_shape(s), len(keys)) for s in free} if len(free) >= _STEPS.start else {}
    for last in shapes:
        if last.form != "assign" or len(last.targets) != 1 or not is_tensor(last.targets[0]):
            continue
        steps: list[Stmt] = []
        numbers: dict[Var, int] = {}
        inside: Counter[Var] = Counter()
        key = -1
        step: Stmt | None = last
        while step is not None and len(steps) < _STEPS[-1]:
            steps.append(step)
            inside.update(free[step][1])
            wiring = tuple(numbers.setdefault(v, len(numbers)) for v in (*step.targets, *free[step][1]))
            key = keys.setdefault((key, shapes[step], wiring), len(keys))
            inputs = [v for v in inside if makers.get(v) not in steps]
            if len(steps) in _STEPS and 0 < len(inputs) <= _MOST_PARAMETERS:
                yield key, steps[::-1], inputs
            ready = (makers[v] for v in inputs if v in makers)
            ready = (s for s in ready if all(inside[target] == reads[target] for target in s.targets))
            step = max(ready, key=lambda statement: free[statement][0], default=None)


def _is_free(statement: Stmt, writes: Counter[Var]) -> bool:
    """Whether it could run anywhere later, outside the module."""
    if not can_move(statement):
        return False
    for tree in (tree for value in statement.values for tree in subtrees(value)):
        if tree is SELF or tree.form in _NOT_FREE or (tree.form == "name" and tree.text == "super"):
            return False
        if isinstance(tree, Var) and not (is_tensor(tree) or tree.type == INTEGER or tree.kind == "device"):
            return False
    return not any(writes[v] > 1 for v in (*statement.targets, *statement.reads()))


def _shape(statement: Stmt) -> Hashable:
    def leaf(tree: Expr) -> Hashable | None:
        return variable_key(tree) if isinstance(tree, Var) else None

    values = (fingerprint(value, leaf) for value in statement.values)
    return statement.form, *map(variable_key, statement.targets), *values


def _extract(sites: list[_Site], text: str) -> Method:
    first = sites[0]
    used = [variable for step in first.steps for variable in step.reads()]
    order = sorted(
        range(len(first.inputs)),
        key=lambda at: (_ORDER[first.inputs[at].kind], used.index(first.inputs[at])),
    )
    own: dict[Expr, Var] = {}
    for variable in (*(first.inputs[at] for at in order), *(t for step in first.steps for t in step.targets)):
        # What a value is for is the caller's business.
        is_plain = is_tensor(variable) and variable.hints[0] not in ("cos", "sin", "mask")
        hints = ("x", "y", "z", "h") if is_plain else variable.hints
        own[variable] = Var(
            *hints, type=variable.type, kind=variable.kind, pinned=variable.pinned and not is_plain
        )
    body = [
        stmt(step.form, [own[t] for t in step.targets], [transform(value, own.get) for value in step.values])
        for step in first.steps
    ]
    for site in sites:
        site.steps[-1].values = [name(text)(*(site.inputs[at] for at in order))]
    moved = {statement for site in sites for statement in site.steps[:-1]}
    for block in {id(site.block): site.block for site in sites}.values():
        block[:] = [statement for statement in block if statement not in moved]
    result = body[-1].targets[0]
    body.append(stmt("return", (), [result]))
    return Method({own[first.inputs[at]]: [] for at in order}, body, {result: []}, text)


def _calls(site: _Site) -> list[str]:
    trees = (tree for step in site.steps for value in step.values for tree in subtrees(value))
    callees = (tree.parts[0] for tree in trees if tree.form == "call")
    return [callee.text.partition("::")[0] for callee in callees if callee.form == "attribute"]


def _known_name(site: _Site) -> str:
    """What authors call this code, if it is exactly that."""
    tensors = list(filter(is_tensor, site.inputs))
    calls, result = _calls(site), site.steps[-1].targets[0]
    if len(tensors) == 3 and {"cos", "sin"} < {variable.hints[0] for variable in tensors}:
        is_sum = site.steps[-1].values[0].form == "binary"
        moves = [call for call in calls if call in _LAYOUT]
        is_turned = ("cat" in calls and not moves) or ("stack" in calls and len(moves) == 1)
        return "rotate" if is_sum and is_turned else ""
    if len(tensors) != 1 or len(calls) != len(site.steps) or len(calls) != 3 or not set(calls) <= _LAYOUT:
        return ""
    ranks = (_rank(tensors[0]), _rank(site.steps[0].targets[0]), _rank(result))
    if ranks == (4, 5, 4) and tensors[0].type == result.type:
        return "shuffle_channels"
    return {(4, 6, 3): "partition_windows", (3, 6, 4): "merge_windows"}.get(ranks, "")


def _verbs_of(site: _Site) -> str:
    """A name from the last things that it does, unless it only changes a layout."""
    verbs = list(dict.fromkeys(call for call in _calls(site) if call not in _LAYOUT | _PLUMBING))
    return "make_grid" if {"arange", "expand"} <= set(verbs) else "_and_".join(verbs[-2:]) * (len(verbs) > 1)


def _rank(variable: Var) -> int:
    return len(variable.type.shape or ()) if isinstance(variable.type, TensorType) else 0

"""Telling apart the calls of a module that follow each other directly, or that stand side by side."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from unonnx.ir.graph import Node, Scope, Value
from unonnx.structure.discover.keys import weights_of
from unonnx.structure.schedule import post_order
from unonnx.structure.tree import Function

_FEWEST_CALLS = 3


def split_calls(
    run: list[Node], module: Scope, reads: Mapping[Node | Function, list[Value]], *, is_authors: bool
) -> list[list[Node]]:
    """Each call uses every weight once. An author's module may loop inside, but then has few inputs."""
    weights = (weight for node in run for weight in weights_of(node))
    if (first := next(weights, None)) is None:
        return _side_by_side(run, reads)
    if len(first.uses) < _FEWEST_CALLS:
        return [run]
    uses = Counter([first, *weights])
    count = min(uses.values(), default=0)
    if count < _FEWEST_CALLS or max(uses.values()) > count:
        return [run]
    own = set(run)
    inputs = {value for node in run for value in reads[node] if value.producer not in own}
    may_loop = len(inputs) < count or any(len(node.scope) > len(module) + 1 for node in run)
    if is_authors and may_loop and not _is_repeated_item(run, module, inputs):
        return [run]
    call_of: dict[Node, int] = {}
    turns: Counter[Value] = Counter()
    for node in run:
        held = weights_of(node)
        found = [call_of[v.producer] for v in reads[node] if v.producer in call_of]
        if found or held:
            call_of[node] = max([*found, *(turns[weight] for weight in held)])
        turns.update(held)
    needed_by: dict[Value, int] = {}  # the first call that reads it, be it for a size or in a branch
    for node in reversed(run):
        call = call_of.setdefault(node, min(needed_by.get(value, count - 1) for value in node.outputs))
        needed_by |= {value: min(call, needed_by.get(value, call)) for value in reads[node]}
    calls: list[list[Node]] = [[] for _ in range(count)]
    for node in run:
        calls[call_of[node]].append(node)
    return [call for call in calls if call]


def _side_by_side(run: list[Node], reads: Mapping[Node | Function, list[Value]]) -> list[list[Node]]:
    """Like pieces with no tensor in common are calls of their own, as of one ReLU for many branches."""
    takers: dict[Value, list[Node]] = defaultdict(list)
    for node in run:
        for value in (*reads[node], *node.outputs):
            takers[value].append(node)

    def neighbours(node: Node) -> Iterator[Node]:
        return (other for value in (*reads[node], *node.outputs) for other in takers.pop(value, ()))

    seen: set[Node] = set()
    firsts = {node: first for first in run for node in post_order([first], neighbours, seen)}
    pieces: dict[Node, list[Node]] = defaultdict(list)
    for node in run:
        pieces[firsts[node]].append(node)
    are_alike = len({tuple(node.op for node in piece) for piece in pieces.values()}) == 1
    return list(pieces.values()) if are_alike else [run]


def _is_repeated_item(run: list[Node], module: Scope, inputs: set[Value]) -> bool:
    """Whether it is an item of a list that only feeds itself. One that steps through a sequence does not."""
    own = set(run)
    results = [v for node in run for v in node.outputs if not own.issuperset(v.users)]
    steps_through = any(
        node.op in ("Gather", "Slice", "Split") and node.operands[0] in inputs for node in run
    )
    return module[-1].isdigit() and len(results) == 1 and not steps_through

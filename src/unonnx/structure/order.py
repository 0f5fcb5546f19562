"""The order of a function's steps.

Each runs as late as it can, so that equal modules get equal orders. Where a step has several operands, the
work for them is done in the order in which an author would do it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from unonnx.ir.graph import Node, Value
from unonnx.structure.schedule import running_order
from unonnx.structure.tree import Function, Member, Tree, is_index

Step = Node | Function
Reads = Mapping[Step, list[Value]]  # the variables that each step takes


class _Origin(NamedTuple):
    """What the function does to make a value."""

    effort: (
        int  # 0 if it is made from sizes alone, 1 from the inputs, and 2 by a layer, a module or many steps
    )
    item: Member | None = None  # of a list, if that is the last layer or module
    steps: frozenset[Step] = frozenset()  # that it takes, for as long as they are few


_FILLED, _GIVEN = _Origin(0), _Origin(1)
_MOST_CHEAP = 12  # steps


def ordered(
    steps: list[Step], outputs: Sequence[Value], reads: Reads, tree: Tree, module: Member
) -> list[Step]:
    """`steps` may be in any order, but a chain is seen at once if it is given from its end."""
    if len(outputs) == 1 and _is_chain(steps, outputs[0], reads):
        return steps[::-1]
    origins = _origins(running_order(steps, outputs, reads.__getitem__), reads, tree, module)
    order = running_order(steps, _by_turn(outputs, origins), lambda step: _by_turn(reads[step], origins))
    calls: dict[Member, list[Function]] = defaultdict(list)
    for step in order:
        if isinstance(step, Function) and step.module.parent and step.module.parent.is_list:
            calls[step.module.parent].append(step)
    for items in calls.values():
        _prepare_first(order, items, reads)
    return order


def _is_chain(steps: list[Step], result: Value, reads: Reads) -> bool:
    """Whether the first makes the result and each needs the next, so that there is only one order."""
    is_linked = all(before.outputs[0] in reads[step] for step, before in pairwise(steps))
    return is_linked and bool(steps) and result in steps[0].outputs


def _origins(order: list[Step], reads: Reads, tree: Tree, module: Member) -> dict[Value, _Origin]:
    origins: dict[Value, _Origin] = {}
    for step in order:
        if callee := step.module if isinstance(step, Function) else tree.layers.get(step):
            origin = _Origin(2, _item_around(callee, module))
        else:
            origin = _after(step, [origins.get(value, _GIVEN) for value in reads[step]])
            if origin.effort == 1 and tree.counters.issuperset(step.outputs):
                origin = _FILLED  # a size
        origins |= dict.fromkeys(step.outputs, origin)
    return origins


def _after(step: Step, taken: list[_Origin]) -> _Origin:
    """Of a plain step with these operands."""
    main = max(taken, key=lambda origin: (origin.effort, _index(origin)), default=_FILLED)
    steps = frozenset([step]).union(*(origin.steps for origin in taken))
    return (
        _Origin(2, main.item)
        if main.effort == 2 or len(steps) > _MOST_CHEAP
        else _Origin(main.effort, None, steps)
    )


def _item_around(member: Member, module: Member) -> Member | None:
    """The item of one of the module's own lists that holds the member. A Sequential has an order anyway."""
    item = None
    while member.parent is not None and member.parent.is_list:
        item, member = member, member.parent
    return item if member.parent is module and not member.is_called else None


def _index(origin: _Origin) -> int:
    return int(origin.item.name) if origin.item and is_index(origin.item.name) else -1


def _by_turn(values: Sequence[Value], origins: dict[Value, _Origin]) -> Sequence[Value]:
    """What is cheap comes last, just before its use. The items of a list are called from first to last."""
    made = {value: origins[value] for value in values if value in origins}
    lists = {origin.item and origin.item.parent for origin in made.values() if origin.effort == 2}
    is_counted = None not in lists and (len(lists) == 1 or len(made) == 2)
    return sorted(made, key=lambda value: (-made[value].effort, _index(made[value]) if is_counted else 0))


def _prepare_first(order: list[Step], items: list[Function], reads: Reads) -> None:
    """What several items of a list share, such as a second kind of mask, is made before the first."""
    takers = Counter(value for item in items for value in item.inputs)
    wanted = {value for value, count in takers.items() if count > 1} - set(items[0].inputs)
    if not wanted:
        return
    span = slice(order.index(items[0]), order.index(items[-1]))
    tied = {value for item in items for value in item.outputs}
    for step in order[span]:
        if not tied.isdisjoint(reads[step]):
            tied.update(step.outputs)
    wanted -= tied
    early: set[Step] = set()
    for step in reversed(order[span]):
        if not wanted.isdisjoint(step.outputs):
            early.add(step)
            wanted.update(reads[step])
    order[span] = sorted(order[span], key=lambda step: step not in early)

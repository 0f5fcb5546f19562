"""Ordering nodes so that each module's nodes run together."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from unonnx.ir.graph import Node, Value
from unonnx.structure.tree import Function

T = TypeVar("T", bound=Hashable)
S = TypeVar("S", bound=Node | Function)


def post_order(roots: Iterable[T], before: Callable[[T], Iterable[T]], seen: set[T] | None = None) -> list[T]:
    """Everything reachable from `roots`, each item after what it depends on."""
    seen = set() if seen is None else seen
    order: list[T] = []
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(before(root)))]
        while stack:
            item, rest = stack[-1]
            for following in rest:
                if following not in seen:
                    seen.add(following)
                    stack.append((following, iter(before(following))))
                    break
            else:
                order.append(item)
                stack.pop()
    return order


def running_order(
    steps: Iterable[S], outputs: Sequence[Value], reads: Callable[[S], Sequence[Value]]
) -> list[S]:
    """The steps that the outputs need, each as late as it can be. So equal modules get equal orders."""
    maker = {value: step for step in steps for value in step.outputs}

    def makers(values: Sequence[Value]) -> list[S]:
        return [maker[value] for value in values if value in maker]

    return post_order(makers(outputs), lambda step: makers(reads(step)))


def cluster(
    nodes: Sequence[Node],
    group_of: dict[Node, Hashable],
    sources: Mapping[Node, list[Node]],
    adopter: Callable[[list[Node]], Hashable],
) -> list[list[Node]]:
    """Split the groups into as few runs as it takes for no two runs to wait on each other.

    Groups that wait on each other become one instead, if `adopter` names a group for their nodes.
    """
    members: dict[Hashable, list[Node]] = defaultdict(list)
    before: dict[Hashable, dict[Hashable, None]] = defaultdict(dict)
    after: dict[Hashable, dict[Hashable, None]] = defaultdict(dict)
    for node in nodes:
        members[group := group_of[node]].append(node)
        for source in sources[node]:
            if (earlier := group_of[source]) is not group:
                before[group][earlier] = after[earlier][group] = None
    position = {node: index for index, node in enumerate(nodes)}
    runs: list[list[Node]] = []
    seen: set[Hashable] = set()
    # Kosaraju: each search of the second pass finds the groups that wait on each other.
    for group in reversed(post_order(list(members), before.__getitem__)):
        knot = post_order([group], after.__getitem__, seen)
        if len(knot) == 1:
            runs.append(members[group])
        elif knot:
            tangled = sorted((node for g in knot for node in members[g]), key=position.__getitem__)
            if (group := adopter(tangled)) is None:
                runs += _untangle(tangled, group_of, sources)
            else:
                group_of.update(dict.fromkeys(tangled, group))
                runs.append(tangled)
    return runs


def _untangle(
    nodes: list[Node], group_of: Mapping[Node, Hashable], sources: Mapping[Node, list[Node]]
) -> list[list[Node]]:
    waiting = dict.fromkeys(nodes, 0)
    users: dict[Node, list[Node]] = defaultdict(list)
    ready: dict[Hashable, list[Node]] = defaultdict(list)
    for node in nodes:
        for source in sources[node]:
            if source in waiting:
                waiting[node] += 1
                users[source].append(node)
        if not waiting[node]:
            ready[group_of[node]].append(node)
    runs = []
    for first in nodes:
        if first not in waiting:
            continue
        run, queue = [], ready[group_of[first]]
        while queue:
            run.append(node := queue.pop())
            del waiting[node]
            for user in users[node]:
                waiting[user] -= 1
                if not waiting[user]:
                    ready[group_of[user]].append(user)
        runs.append(run)

    # A node can run early, but belongs with the call that first needs it.
    place = {node: index for index, run in enumerate(runs) for node in run}
    places: dict[Hashable, list[int]] = defaultdict(list)
    for index, run in enumerate(runs):
        places[group_of[run[0]]].append(index)
    settled: list[list[Node]] = [[] for _ in runs]
    for node in reversed(nodes):
        own, needed = places[group_of[node]], min((place[user] for user in users[node]), default=place[node])
        place[node] = own[bisect_right(own, needed) - 1]
        settled[place[node]].append(node)
    return [run[::-1] for run in settled if run]

"""Telling apart modules that TorchScript gives one scope, because their containers were never called.

In a list of dictionaries, `layers.0.attn` and `layers.1.attn` are both `/attn`. The weights' names differ.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import groupby

from unonnx.ir.graph import Node, Scope


def separate_namesakes(nodes: list[Node], owners: list[tuple[Node, Scope]]) -> None:
    """`nodes` are in the file's order. `owners` has the module that each of a node's weights names."""
    paths = {
        node: path
        for node, path in owners
        if len(path) > len(node.scope) and node.name.startswith("/") and _only_lacks_names(node.scope, path)
    }
    meanings: dict[Scope, set[Scope]] = defaultdict(set)
    for scope, path in {(node.scope, path) for node, path in owners if node in paths or node.scope == path}:
        for depth in range(len(scope), 0, -1):
            if (home := _home(scope, path, depth)) is None:
                break
            meanings[scope[:depth]].add(home)
    shared = {scope for scope, homes in meanings.items() if len(homes) > 1}
    if not shared:
        return
    paths |= {node: path for node, path in owners if node.scope == path}

    def outermost(node: Node) -> Scope:
        prefixes = (node.scope[:depth] for depth in range(1, len(node.scope) + 1))
        return next(filter(shared.__contains__, prefixes), ())

    for scope, run in groupby(nodes, outermost):
        if scope:
            _move(list(run), len(scope), paths)


def _only_lacks_names(scope: Scope, path: Scope) -> bool:
    """If it has others, the weight is another module's, and tied."""
    remaining = iter(path)
    return all(name in remaining for name in scope)


def _home(scope: Scope, path: Scope, depth: int) -> Scope | None:
    """The true path of the scope's first `depth` names, if `path` begins with them or ends with the rest."""
    if path[:depth] == scope[:depth]:
        return path[:depth]
    ending = scope[depth - 1 :]
    return path[: len(path) - len(ending) + 1] if path[-len(ending) :] == ending else None


def _move(run: list[Node], depth: int, paths: dict[Node, Scope]) -> None:
    """A node goes with the weights of its own call, which has a folder of its own, or else the latest."""
    homes = {
        node.name.rpartition("/")[0]: home
        for node in run
        if node in paths and (home := _home(node.scope, paths[node], depth))
    }
    latest = next(iter(homes.values()), ())
    for node in run if latest else ():
        latest = homes.get(node.name.rpartition("/")[0], latest)
        node.scope = (*latest, *node.scope[depth:])

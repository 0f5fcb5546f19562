"""Moving a lookup that the first layer makes for all layers, such as a position bias, to their owner."""

from __future__ import annotations

from unonnx.ir.graph import Graph, Node, Scope, Value
from unonnx.ir.paths import common_scope, is_within
from unonnx.structure.moves import readers_in


def hoist_shared_lookups(graph: Graph) -> None:
    """The table keeps its key, where the owner reaches it by path. So all layers have one signature."""
    if not any(node.op == "Gather" and node.operands[0].trainable for node in graph.nodes):
        return
    tables, users = _only_tables(graph), readers_in(graph)
    moved: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.output not in tables or not (readers := [user for v in node.outputs for user in users[v]]):
            continue
        target = common_scope([node.scope, *(user.scope for user in readers)])
        item = next(
            (node.scope[:n] for n in range(len(target), len(node.scope) + 1) if _is_item(node.scope[:n])), ()
        )
        is_shared = (
            len({user.scope[: len(item)] for user in readers if user.scope[: len(item) - 1] == item[:-1]}) > 1
        )
        homes = tables[node.output]
        is_own = len(item) > len(target) and bool(homes) and all(is_within(home, item) for home in homes)
        if moved.issuperset(readers) or (
            is_own and is_shared and any(is_within(u.scope, item) for u in readers)
        ):
            node.scope = target
            moved.add(node)


def _is_item(scope: Scope) -> bool:
    return bool(scope) and scope[-1].isdigit()


def _only_tables(graph: Graph) -> dict[Value, frozenset[Scope]]:
    """The values that come from integers, constants and lookups alone, with the scopes of those lookups."""
    tables = {value: frozenset[Scope]() for value in graph.inputs if not value.dtype.is_float}
    for node in graph.nodes:
        learned = [value for value in node.reads() if value.trainable]
        computed = [value for value in node.reads() if value.data is None]
        is_lookup = node.op == "Gather" and learned == node.operands[:1]
        if node.subgraphs or (learned and not is_lookup):
            continue
        if not learned and not any(value.dtype.is_float for value in node.outputs):
            tables |= dict.fromkeys(node.outputs, frozenset())
        elif all(value in tables for value in computed):
            homes = frozenset([node.scope] if learned else []).union(*(tables[value] for value in computed))
            tables |= dict.fromkeys(node.outputs, homes)
    return tables

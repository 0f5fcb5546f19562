"""The whole way from a graph to its module tree."""

from __future__ import annotations

from collections import defaultdict

from unonnx.ir.graph import Graph, Model, Node, Scope, Value
from unonnx.ir.paths import common_scope, is_within
from unonnx.structure.discover import discover
from unonnx.structure.host import DIM, find_host_values, localize_sizes
from unonnx.structure.outline import outline
from unonnx.structure.placement import Probe, place
from unonnx.structure.tree import Tree


def recover(model: Model, tree: Tree, probe: Probe, *, flat: bool) -> None:
    if flat:
        for node in model.graph.walk():
            node.scope = ()
    else:
        discover(model)
    localize_sizes(model)
    tree.host, tree.counters = find_host_values(model)
    _nest(model.graph)
    _hoist_shared(model.graph, tree.host)
    place(model, tree, probe, flat=flat)
    _nest(model.graph)
    outline(model, tree)


def _nest(graph: Graph) -> None:
    """Keep each node with a subgraph at or above everything inside it."""
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            _nest(subgraph)
            inner = [n.scope for n in subgraph.nodes if n.scope or n.subgraphs or _reads_weight(n)]
            node.scope = common_scope([node.scope, *inner])


def _reads_weight(node: Node) -> bool:
    return any(value.trainable for value in node.reads())


def _hoist_shared(graph: Graph, host: set[Value]) -> None:
    """Move what one module computes for others too, without its weights, to their common parent.

    Exporters, and the merging of equal expressions, leave a mask in the first layer that needs it.
    """
    # The scopes whose own weights a value depends on.
    tainted: dict[Value, set[Scope]] = defaultdict(set)
    weighted: set[Scope] = set()
    for node in graph.nodes:
        prefixes = {node.scope[:depth] for depth in range(1, len(node.scope) + 1)}
        if not _reads_weight(node):
            prefixes &= set().union(*(tainted[value] for value in node.reads()))
        weighted |= prefixes
        for value in node.outputs:
            tainted[value] = prefixes

    users: dict[Value, list[Node]] = defaultdict(list)
    for node in reversed(graph.nodes):
        scopes = [user.scope for value in node.outputs for user in users[value]]
        if scopes and node.output in host:
            node.scope = common_scope(scopes)
        elif scopes and node.op != DIM:
            target = common_scope([node.scope, *scopes])
            left = node.scope[: len(target) + 1]
            serves_outside = any(not is_within(scope, left) for scope in scopes)
            if serves_outside and left in weighted and left not in tainted[node.output]:
                node.scope = target
        for value in node.reads():
            users[value].append(node)

"""The whole way from a graph to its module tree."""

from __future__ import annotations

from collections.abc import Hashable

from unonnx.ir.graph import Model, Scope
from unonnx.structure.discover.scopes import discover
from unonnx.structure.functions import cut_into_functions
from unonnx.structure.host import find_host_values, localize_sizes
from unonnx.structure.lists import close_branches, keep_lists_callable, list_numbered_children
from unonnx.structure.moves import (
    hoist_from_calls,
    hoist_joins,
    hoist_opening_sums,
    hoist_shared,
    localize_views,
    nest,
    sink_fills,
    sink_splits,
    unshare,
)
from unonnx.structure.placement import Probe, place
from unonnx.structure.shared_lookups import hoist_shared_lookups
from unonnx.structure.tree import Tree, from_root


def recover(model: Model, tree: Tree, probe: Probe, *, flat: bool, calls_lists: bool) -> None:
    designs: dict[Scope, Hashable] = {}
    if flat:
        for node in model.graph.walk():
            node.scope = ()
    else:
        designs = discover(model)
        for node in model.graph.walk():
            node.scope = from_root(node.scope)
        model.class_names = {from_root(scope): name for scope, name in model.class_names.items()}
        unshare(model.graph)
        localize_views(model.graph)
        hoist_from_calls(model.graph)
        sink_fills(model.graph)
        sink_splits(model.graph)
        hoist_joins(model.graph)
        hoist_opening_sums(model.graph)
    localize_sizes(model)
    tree.host, tree.counters = find_host_values(model)
    nest(model.graph)
    hoist_shared_lookups(model.graph)
    hoist_shared(model.graph, tree.host)
    place(model, tree, probe, flat=flat)
    for module in tree.root.branches() if designs else ():
        module.design = designs.get(module.path)
    nest(model.graph)
    if calls_lists:
        keep_lists_callable(model, tree, probe)
    else:
        close_branches(model, tree)
    list_numbered_children(model, tree, keeps_names=calls_lists)
    cut_into_functions(model, tree)

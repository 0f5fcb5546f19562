"""Scopes for what the exporter left without: from the weights' names, else from the graph itself."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import chain, count, groupby, pairwise

from unonnx.errors import counted
from unonnx.ir.graph import Graph, Model, Node, Scope, Value
from unonnx.ir.ops.signatures import SIZES
from unonnx.ir.ops.traits import VIEWS
from unonnx.ir.paths import common_scope, is_within, named_path
from unonnx.structure.discover.foreign_scopes import normalize_scopes
from unonnx.structure.discover.grammar import find_repeats
from unonnx.structure.discover.keys import are_keys, key_of, scopes_from_keys, weights_of
from unonnx.structure.discover.labels import Labels
from unonnx.structure.discover.layouts import restore_reshapes
from unonnx.structure.discover.regions import find_regions
from unonnx.structure.discover.stretches import is_unrolled_loop, narrow_cuts
from unonnx.structure.discover.units import units_of
from unonnx.structure.discover.wrappers import drop_wrappers
from unonnx.structure.schedule import running_order

_LONGEST_STRETCH = 160  # nodes


def discover(model: Model) -> dict[Scope, Hashable]:
    """Give the nodes their scopes. The result has the design of each convolutional block that was found."""
    everything = list(model.graph.walk())
    weights = {node: held for node in everything if (held := weights_of(node))}
    # Keys, and the scopes of torch's exporters, are the author's structure, which is never redone.
    has_keys = are_keys(list(weights))
    from_torch = has_authors_scopes(model)
    if any(node.scope for node in everything):
        if not (has_keys or from_torch):
            normalize_scopes(model)
        drop_wrappers(everything, keeps_keys=has_keys or from_torch)
    finder = _Finder(everything, weights)
    for graph in (model.graph, *(g for node in everything for g in node.subgraphs)):
        if has_keys:
            scopes_from_keys(_canonical_order(graph))
        elif not from_torch:
            finder.blocks(_canonical_order(graph))
            restore_reshapes(graph)
        if _is_crowded(graph):
            finder.long_stretches(_canonical_order(graph))
    if finder.lost:
        model.notes.append(
            f"The modules that were found in the graph hold {counted(len(finder.lost), 'weight')} "
            f"under another key than in the file, such as {finder.lost[0]}."
        )
    return finder.designs


def has_authors_scopes(model: Model) -> bool:
    return model.is_from_torch or bool(model.class_names)


def _canonical_order(graph: Graph) -> list[Node]:
    """An order in which equal layers read the same, however the file had them."""
    order = running_order(graph.nodes, graph.sink.reads(), Node.reads)
    return [node for node in order if node.op != SIZES]


def _is_crowded(graph: Graph) -> bool:
    """Whether a scope has enough nodes for a long stretch. A node that is alone counts as its parent's."""
    sizes = Counter(node.scope for node in graph.nodes if node.op != SIZES)
    sizes.update([scope[:-1] for scope, size in sizes.items() if scope and size == 1])
    return max(sizes.values(), default=0) > _LONGEST_STRETCH


class _Finder:
    def __init__(self, nodes: list[Node], weights: dict[Node, list[Value]]) -> None:
        self.weights = weights
        self.taken: dict[Scope, set[str]] = defaultdict(set)
        for scope in {node.scope for node in nodes}:
            for depth, name in enumerate(scope):
                self.taken[scope[:depth]].add(name)
        self.lost: list[str] = []
        self.designs: dict[Scope, Hashable] = {}

    def blocks(self, nodes: list[Node]) -> None:
        # A scope that holds a single layer counts as its parent's.
        weights = Counter(
            n.scope[:depth] for n in nodes if n in self.weights for depth in range(len(n.scope) + 1)
        )
        levels: dict[Scope, list[Node]] = defaultdict(list)
        for node in nodes:
            levels[node.scope[:-1] if weights[node.scope] < 2 else node.scope].append(node)
        for scope, own in levels.items():
            # Blocks that the exporter named have their insides as it named them.
            if not any(name.isdigit() for name in scope):
                self._blocks(own, scope)

    def _blocks(self, nodes: list[Node], scope: Scope) -> None:
        exits = _side_exits(nodes)
        units = units_of([node for node in nodes if node not in exits], self.weights)
        labels = Labels(find_repeats(find_regions(units)), self.taken[scope])
        found = labels.scopes
        self.designs |= {(*scope, *path): design for path, design in labels.designs.items()}
        for node in exits:
            source = node.operands[0].producer
            if source in found and source is not None:
                others = (found[user] for user in node.operands[0].users if user in found)
                found[node] = common_scope([found[source], *others])
        for node, path in found.items():
            if path:
                self.taken[scope].add(path[0])
                self._move(node, (*scope, *path))
        _order_operands(nodes)

    def long_stretches(self, nodes: list[Node]) -> None:
        sizes = Counter(node.scope for node in nodes)

        def level(node: Node) -> Scope | None:
            return None if key_of(node) else node.scope[:-1] if sizes[node.scope] == 1 else node.scope

        for scope, stretch in [(scope, list(group)) for scope, group in groupby(nodes, level)]:
            if scope is None or len(stretch) <= _LONGEST_STRETCH or is_unrolled_loop(stretch):
                continue
            if scope[-1:] and stretch[0].scope[-1].isdigit() and stretch[0].scope != scope:
                continue  # the items of a list
            names = chain(["parts"], (f"parts_{number}" for number in count(2)))
            self.taken[scope].add(name := next(text for text in names if text not in self.taken[scope]))
            for index, (start, end) in enumerate(pairwise(narrow_cuts(stretch))):
                for node in stretch[start:end]:
                    self._move(node, (*scope, name, str(index)))

    def _move(self, node: Node, scope: Scope) -> None:
        node.scope = scope
        for weight in self.weights.get(node, ()):
            self.lost += [weight.name] if named_path(weight.name) else []
            weight.name = ""  # it would pull the weight out of its block
        for graph in node.subgraphs:
            for inner in graph.nodes:
                self._move(inner, scope)


def _side_exits(nodes: list[Node]) -> dict[Node, None]:
    """Views that only hand a value from the middle of the graph to its outputs, as for a cache."""
    own, ends = set(nodes), set[Node]()
    for node in reversed(nodes):
        if node.op in VIEWS and all(user in ends or user not in own for user in node.output.users):
            ends.add(node)
    exits: dict[Node, None] = {}
    for node in filter(ends.__contains__, nodes):
        source = node.operands[0]
        if source.producer in exits or any(user in own and user not in ends for user in source.users):
            exits[node] = None
    return exits


def _order_operands(nodes: list[Node]) -> None:
    """Write `a + b` and `b + a` the same way in all blocks, so that they can share a class."""
    depths: dict[Node | None, int] = {}
    firsts: dict[Hashable, list[Hashable]] = {}
    for node in nodes:
        depth = depths[node] = 1 + max([0] + [depths.get(value.producer, 0) for value in node.operands])
        if node.op not in ("Add", "Mul") or not node.scope:
            continue
        marks: list[Hashable] = [
            (maker.op, depth - depths[maker], maker.scope[len(node.scope) :][:1])
            if (maker := value.producer) and maker in depths and is_within(maker.scope, node.scope)
            else (value.data is None, value.shape == node.output.shape)
            for value in node.operands
        ]
        if firsts.setdefault((node.op, frozenset(marks)), marks) != marks:
            node.set_inputs(node.inputs[::-1])

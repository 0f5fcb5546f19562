"""Scopes from the names of weights, for a graph whose nodes have lost theirs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from unonnx.ir.graph import Node, Scope, Value
from unonnx.ir.paths import common_scope, named_path

Anchors = dict[Node, tuple[Scope, int]]  # a layer's scope, and how many steps away it is

# What PyTorch, Keras, Flax, Haiku and Paddle call a layer's weights.
_WEIGHT_NAME = re.compile(r"(weight|bias|gamma|beta|scale|offset|embedding|(\w+_)?kernel)\w*|[wb](_\d+)*")
_MOST_COUNTED_LAYERS = 40


def weights_of(node: Node) -> list[Value]:
    return [value for value in node.operands if value.is_weight]


def key_of(node: Node) -> Scope:
    """The path of the module that holds the node's weights, if their names are checkpoint keys."""
    paths = (named_path(weight.name) for weight in weights_of(node) if "." in weight.name)
    return next((p[:-1] for p in paths if len(p) > 1 and _WEIGHT_NAME.fullmatch(p[-1])), ())


def are_keys(weighted: list[Node]) -> bool:
    """Whether the weights' names say how the model is built.

    Names that only count layers, such as `conv2d_41.w_0`, do as long as one function can hold them all.
    """
    keys = [key for node in weighted if (key := key_of(node))]
    only_count = all(len(key) == 1 and re.search(r"_\d+$", key[0]) for key in keys)
    return 3 * len(keys) >= len(weighted) > 0 and not (only_count and len(keys) > _MOST_COUNTED_LAYERS)


def scopes_from_keys(nodes: list[Node]) -> None:
    """Put each node between the layers before it and after it. `nodes` is in running order."""
    weighted = [node for node in nodes if weights_of(node) and not _borrows(node)]
    unplaced = [node for node in weighted if not node.scope and len(key_of(node)) != 1]
    if 5 * len(unplaced) < len(weighted):
        return
    for node in weighted:
        node.scope = node.scope or key_of(node)
    _place_between([node for node in weighted if not node.scope], *_anchors_around(nodes))
    _place_between([node for node in nodes if not node.scope], *_anchors_around(nodes))


def _borrows(node: Node) -> bool:
    """Whether it only takes a part of a weight that a module uses whole."""
    return node.op == "Slice" and any(user.scope and user.op != "Slice" for user in node.operands[0].users)


def _place_between(nodes: list[Node], before: Anchors, after: Anchors) -> None:
    # The first and the last item of a list have no neighbour to show where they end, so they
    # follow the other items.
    depths: dict[Hashable, int] = defaultdict(int)
    guesses: list[tuple[Node, Scope, Hashable]] = []
    for node in nodes:
        if node.name.startswith("/") or node not in before:
            continue
        # A layer opens a block, and any other node closes one.
        anchor, distance = after.get(node, before[node]) if weights_of(node) else before[node]
        depth = len(common_scope([before[node][0], after.get(node, ((), 0))[0]]))
        depth += depth < len(anchor) - 1 and anchor[depth].isdigit()
        place: Hashable = (tuple("#" if name.isdigit() else name for name in anchor), distance, node.op)
        depths[place] = max(depths[place], depth)
        guesses.append((node, anchor, place))
    for node, anchor, place in guesses:
        node.scope = anchor[: depths[place]]


def _anchors_around(nodes: list[Node]) -> tuple[Anchors, Anchors]:
    """For each node, the nearest layer that leads to it, and the nearest that it leads to."""
    return (
        _nearest_anchors(nodes, lambda node: (value.producer for value in node.reads())),
        _nearest_anchors(nodes[::-1], lambda node: (user for v in node.outputs for user in v.users)),
    )


def _nearest_anchors(nodes: list[Node], neighbours: Callable[[Node], Iterable[Node | None]]) -> Anchors:
    nearest: dict[Node, tuple[int, int]] = {}
    for position, node in enumerate(nodes):
        if node.scope and weights_of(node):
            nearest[node] = (position, 0)
        elif found := [nearest[other] for other in neighbours(node) if other in nearest]:
            anchor, distance = max(found)
            nearest[node] = (anchor, distance + 1)
    return {node: (nodes[anchor].scope, distance) for node, (anchor, distance) in nearest.items()}

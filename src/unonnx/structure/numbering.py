"""Numbers for nameless layers, such that the blocks of one list agree and can share a class."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from difflib import SequenceMatcher

from unonnx.ir.graph import Node, Scope
from unonnx.structure.tree import Layer

_LONGEST_BLOCK = 32  # steps

_Step = tuple[str, Node | None]  # a layer's name and its node, or the name of a child


def numbers_from_peers(layers: Mapping[Node, Layer | None]) -> dict[Node, int]:
    """A block that only lacks layers of the longest in its list counts as that does: its norm is `norm2`."""
    lists: dict[Scope, dict[str, list[_Step]]] = defaultdict(lambda: defaultdict(list))
    for node, layer in layers.items():
        scope = node.scope
        for depth, name in enumerate(scope) if layer else ():
            if name.isdigit() and layer:
                steps = lists[scope[:depth]][name]
                step = (layer.name, node) if depth + 1 == len(scope) else (scope[depth + 1], None)
                steps += [step] * (steps[-1:] != [step])
    numbers: dict[Node, int] = {}
    for blocks in lists.values():
        longest = max(blocks.values(), key=len)
        for steps in blocks.values():
            if len(steps) < len(longest) <= _LONGEST_BLOCK:
                numbers |= _borrowed(steps, [name for name, _ in longest])
    return numbers


def _borrowed(steps: list[_Step], names: list[str]) -> dict[Node, int]:
    matches = SequenceMatcher(None, [name for name, _ in steps], names, autojunk=False).get_matching_blocks()
    places = [match.b + offset for match in matches for offset in range(match.size)]
    if len(places) < len(steps) or 2 * len(steps) <= len(names):
        return {}
    counts = Counter(names)
    pairs = zip(steps, places, strict=True)
    return {node: names[: at + 1].count(name) for (name, node), at in pairs if node and counts[name] > 1}

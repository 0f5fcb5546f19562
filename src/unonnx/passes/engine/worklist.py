"""Which nodes the rules must see again: those that a change could have brought into some rule's view."""

from __future__ import annotations

from collections.abc import Iterable

from unonnx.ir.graph import Node, Value

_FARTHEST_BACK = 16  # nodes that a rule looks through, toward the inputs
_FARTHEST_AHEAD = 2  # and toward the outputs
_MOST_INNER_USES = 8  # of a value inside a pattern


class Worklist:
    """For one sweep. It holds values, since one may have thousands of users and change thousands of times.

    A change ahead of the sweep is met in it. One behind it goes into the `following` list.
    """

    def __init__(self) -> None:
        self._nodes: set[Node] = set()
        self._reach: dict[Value, int] = {}  # how many more nodes downstream can see a change
        self._gained: dict[Value, int] = {}  # uses, by each value whose users have changed

    def __bool__(self) -> bool:
        return bool(self._nodes or self._reach)

    def wants(self, node: Node) -> bool:
        """Ask in running order, so that a change is passed on."""
        reach = 0
        for value in node.operands:
            if (own := self._reach.get(value, 0)) > reach:
                reach = own
        if reach > 1:
            for value in node.outputs:
                if self._reach.get(value, 0) < reach:
                    self._reach[value] = reach - 1
        return reach > 0 or node in self._nodes or bool(node.subgraphs)

    def changed(self, values: Iterable[Value]) -> None:
        """They have another producer or type than their users have seen."""
        for value in values:
            self._reach[value] = _FARTHEST_BACK

    def added(self, nodes: list[Node]) -> None:
        self._nodes.update(nodes)
        made = {value for node in nodes for value in node.outputs}
        self.used([value for node in nodes for value in node.operands if value not in made], 1)

    def used(self, values: Iterable[Value], more: int) -> None:
        for value in values:
            self._gained[value] = self._gained.get(value, 0) + more

    def following(self) -> Worklist:
        """A value that only swapped one user for another shows no more to patterns that pass through it."""
        later, values = Worklist(), [value for value in self._gained if value.uses]
        for value in values:
            gained = self._gained[value]
            if gained and len(value.uses) <= _MOST_INNER_USES and value.data is None:
                later._reach[value] = _FARTHEST_BACK
            elif gained or len(value.uses) > 1:
                later._reach[value] = 1
        for _ in range(_FARTHEST_AHEAD):
            producers = {value.producer for value in values if value.producer is not None} - later._nodes
            later._nodes |= producers
            values = [value for node in producers for value in node.operands]
        return later

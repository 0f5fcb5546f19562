"""The module tree.

Every weight and layer has one place in it. A function belongs to a module and reaches whatever is
below that module by path. Anything else that it needs is passed to it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from unonnx.ir.graph import Graph, Node, Scope, Value
from unonnx.ir.tensor import Data

# The name of the list that holds the layers of a model which is itself a list, like an nn.Sequential.
OWN_ITEMS = ""


def is_index(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 6 and str(int(name)) == name


def from_root(path: Scope) -> Scope:
    return (OWN_ITEMS, *path) if path and path[0].isdigit() else path


@dataclass(slots=True, eq=False)
class Stored:
    """A tensor in the weights file. `source` is the constant that it was made from."""

    data: Data
    source: Value | None = None
    trainable: bool = False

    @property
    def is_unchanged(self) -> bool:
        return self.source is not None and self.source.data is self.data


@dataclass(slots=True, eq=False)
class Layer:
    """One of the target's own layers."""

    name: str
    constructor: Any  # the target's code for it
    identity: Hashable  # equal for nodes that can call one and the same layer
    weights: dict[str, Stored]


@dataclass(slots=True, eq=False)
class Storage:
    """What the target stores for a node."""

    constants: list[Value]
    layer: Layer | None = None
    can_be_item: bool = False  # the target has a layer without weights for it


@dataclass(eq=False, repr=False, slots=True)
class Member:
    """A module, a list of modules, a layer or a weight."""

    name: str = ""
    parent: Member | None = None
    children: dict[str, Member] = field(default_factory=dict)
    functions: list[Function] = field(default_factory=list)
    layer: Layer | None = None
    weight: Stored | None = None
    is_list: bool = False
    is_sequential: bool = False
    is_branch: bool = False  # a module, though its children are numbered
    has_long_peer: bool = False  # of a list: it, or its like in another stage, has several modules
    numbering: tuple[str, int] | None = None  # of a list whose items the author named layer1, layer2...
    is_called: bool = False  # the author called it, so it is called however little it does
    design: Hashable = None  # of a block that was found in the graph. One class serves one design
    path: Scope = field(init=False)

    def __post_init__(self) -> None:
        self.path = (*self.parent.path, self.name) if self.parent else ()

    def child(self, name: str) -> Member:
        if name not in self.children:
            self.children[name] = Member(name, self)
        return self.children[name]

    def at(self, path: Scope) -> Member:
        member = self
        for name in path:
            member = member.child(name)
        return member

    def free_name(self, name: str) -> str:
        count = len(self.children) + 1 if f"{name}_9" in self.children else 2
        if name not in self.children:
            return name
        while f"{name}_{count}" in self.children:
            count += 1
        return f"{name}_{count}"

    def set_layer(self, layer: Layer) -> None:
        self.layer = layer
        for key, stored in layer.weights.items():
            self.child(key).weight = stored

    def walk(self) -> Iterator[Member]:
        pending = [self]
        while pending:
            yield (member := pending.pop())
            if member.children:
                pending += reversed(member.children.values())

    def branches(self) -> Iterator[Member]:
        """Itself and what is below it, but for layers and weights."""
        pending = [self]
        while pending:
            if not (member := pending.pop()).is_leaf:
                yield member
                pending += reversed(member.children.values())

    @property
    def is_leaf(self) -> bool:
        return self.layer is not None or self.weight is not None

    @property
    def is_empty(self) -> bool:
        if self.layer is not None or self.weight is not None or self.functions:
            return False
        return all(child.is_empty for child in self.children.values())

    @property
    def parameter_count(self) -> int:
        return sum(m.weight.data.size for m in self.walk() if m.weight and m.weight.trainable)


@dataclass(eq=False, repr=False)
class Function:
    """One call of a module."""

    module: Member
    inputs: list[Value]
    outputs: list[Value]
    steps: list[Node | Function] = field(default_factory=list)


@dataclass(eq=False)
class Tree:
    root: Member = field(default_factory=Member)
    weights: dict[Value, Member] = field(default_factory=dict)  # where a constant is stored as it is
    layers: dict[Node, Member] = field(default_factory=dict)
    list_items: dict[Node, Member] = field(default_factory=dict)  # a weightless node's place in a list
    subgraphs: dict[Graph, list[Node | Function]] = field(default_factory=dict)
    host: set[Value] = field(default_factory=set)  # computed on the host, where they are used
    counters: set[Value] = field(default_factory=set)  # host integers that are held in a variable

    def steps_among(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes that are not written out where their result is used."""
        return [node for node in nodes if node.output not in self.host]

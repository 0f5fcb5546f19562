"""Telling, before any code is written, that a module would be written just as an earlier one was.

The key holds all that a spelling can see: the members, the nodes and their wiring, every type, the contents
of constants, and the node that made each input. A module with anything more is not compared.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from unonnx.emit.select.likeness import is_traced
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import fingerprint
from unonnx.ir.graph import Node, Value
from unonnx.ir.paths import is_within
from unonnx.ir.tensor import Data
from unonnx.ir.types import DType
from unonnx.passes.engine.corners import zero_sign_shows
from unonnx.structure.tree import Function, Member

_LARGEST_COMPARED = 4096  # elements; a larger constant equals only itself


class Description(NamedTuple):
    key: Hashable
    parts: list[Any]  # its values and members. In modules with equal keys, they correspond in order


class Describer:
    """`originals` has the earlier module or function that each copy stands for."""

    def __init__(self, shared: SharedState, originals: Mapping[Any, Any]) -> None:
        self.shared, self.tree, self.originals = shared, shared.tree, originals
        self._graphs = {node: graph for graph in shared.tree.subgraphs for node in graph.nodes}

    def describe(self, module: Member) -> Description:
        self._path = module.path
        self._numbers: dict[Value, int] = {}
        self._called: set[Member | None] = set()
        members = list(_own_members(module))
        key: list[Hashable] = [module.is_called, module.numbering, *map(self._member, members)]
        for function in module.functions:
            key.append(tuple(map(self._value, function.inputs)))
            key += [self._call(s) if isinstance(s, Function) else self._node(s) for s in function.steps]
            key.append(tuple(map(self._value, function.outputs)))
        key += [self._value(m.weight.source) for m in members if m.weight]
        # Another module's code sizes the layers that this one holds and does not call, or calls in a child.
        key.append(frozenset(self._called ^ {member for member in members if member.layer}) - {None})
        return Description(tuple(key), [module, *members, *self._numbers])

    def _member(self, member: Member) -> Hashable:
        place = member.path[len(self._path) :]
        if layer := member.layer:
            return place, fingerprint(layer.constructor), *layer.weights
        if stored := member.weight:
            return place, stored.data.dtype, stored.data.shape, stored.trainable
        if _is_module(member):
            return place, self.originals.get(member, member)
        flags = member.is_list, member.is_sequential, member.has_long_peer, member.is_called
        return place, flags, member.numbering

    def _place(self, member: Member | None) -> Hashable:
        return member and (
            member.path[len(self._path) :] if is_within(member.path, self._path) else "outside"
        )

    def _call(self, function: Function) -> Hashable:
        method = self.shared.methods[function]
        passed = (*method.parameters.values(), *method.results.values())
        values = [
            v for one in passed for v in (one if isinstance(one, list) else [one]) if isinstance(v, Value)
        ]
        return self.originals.get(function, function), self._place(function.module), *map(self._value, values)

    def _node(self, node: Node) -> Hashable:
        self._called.add(member := self.tree.layers.get(node))
        held = [stored.source for stored in member.layer.weights.values()] if member and member.layer else ()
        return (
            _operator(node),
            # The one spelling that rests on nodes outside the module.
            node.op == "Where" and zero_sign_shows(self.shared.model, node.output),
            self._graphs.get(node),
            self._place(member),
            self._place(self.tree.list_items.get(node)),
            tuple([self._value(value, is_held=value in held) for value in node.inputs]),
            tuple([self._value(value, is_made=True) for value in node.outputs]),
        )

    def _value(self, value: Value | None, *, is_held: bool = False, is_made: bool = False) -> Hashable:
        """Its number if it has been described. `is_held` by the node's layer, or `is_made` by the node."""
        if value is None:
            return None
        if value in self._numbers:
            return self._numbers[value]
        self._numbers[value] = len(self._numbers)
        facts = value.type, value.elements, min(len(value.uses), 2)
        if (data := value.data) is not None:
            holder = self.tree.weights.get(value)
            # The contents of a stored tensor are not in the code, but another user may write them out.
            is_stored = (is_held and len(value.uses) == 1) or (value.trainable and (is_held or bool(holder)))
            contents = None if is_stored and data.size > 1 else _contents(data)
            may_be_embedding = value.name.endswith(".weight")
            return facts, value.trainable, value.kept, may_be_embedding, self._place(holder), contents
        maker = value.producer
        if maker is not None and value in self.tree.host:
            return facts, _operator(maker), *map(self._value, maker.inputs)
        if is_traced(value):
            return value
        return facts if is_made else (facts, maker and _operator(maker))


def _own_members(owner: Member) -> Iterator[Member]:
    """Down to the leaves and the next modules."""
    for member in owner.children.values():
        yield member
        if member.children and not member.is_leaf and not _is_module(member):
            yield from _own_members(member)


def _is_module(member: Member) -> bool:
    return not (member.is_list or member.is_empty)


def _operator(node: Node) -> Hashable:
    if not node.attributes:
        return node.op, node.version
    return node.op, node.version, *[(name, _attribute(given)) for name, given in node.attributes.items()]


def _attribute(given: Any) -> Hashable:
    if isinstance(given, tuple | list):
        return tuple(map(_attribute, given))
    if isinstance(given, Data):
        return _contents(given)
    return given.hex() if isinstance(given, float) else given  # 0.0 is not -0.0


def _contents(data: Data) -> Hashable:
    if data.size > _LARGEST_COMPARED or data.dtype == DType.STRING:
        return data
    return data.dtype, data.shape, data.load().tobytes()

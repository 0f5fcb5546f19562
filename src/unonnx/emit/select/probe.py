"""Trying a node's spellings without keeping the code: can it be written, and what does it store?"""

from __future__ import annotations

import os
from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from unonnx.emit import roles
from unonnx.emit.context import Context
from unonnx.emit.naming.uses import Uses
from unonnx.emit.select.binding import spell
from unonnx.emit.select.likeness import carried_over, likeness, new_layer
from unonnx.emit.select.sizes import INTEGER
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Block, Expr, Kind, Stmt, Var, fingerprint, name
from unonnx.errors import UnsupportedError
from unonnx.ir.dims import Dim
from unonnx.ir.graph import Graph, Node, Value
from unonnx.ir.ops.signatures import LINEAR, SIZES
from unonnx.ir.paths import named_path
from unonnx.ir.tensor import Data
from unonnx.structure.host import DIM
from unonnx.structure.tree import Layer, Member, Storage, Stored


class Finding(NamedTuple):
    node: Node
    operands: list[Value]  # when it was probed
    storage: Storage
    code: Block  # with the layer's constructor
    sizes: dict[Var, Dim]  # what each variable for a size in that code stands for


Findings = dict[Hashable, Finding]  # by likeness


class Prober:
    """`known` has what earlier probes found. Of nodes that are alike, only one is spelled."""

    def __init__(self, shared: SharedState, known: Findings) -> None:
        self.shared, self.known = shared, known
        self._is_checked = bool(os.environ.get("UNONNX_DEBUG"))
        self._roles: dict[tuple[Value, int], dict[Hashable, None]] = {}
        self.module = Member("probe", Member())

    def check(self, node: Node) -> None:
        if (key := likeness(node, self.shared.tree)) not in self.known:
            self._learn(key, node)
        elif self._is_checked:
            self._storage(node)

    def storage(self, node: Node, layers: bool) -> Storage | None:
        try:
            found = self._storage(node) if layers else self._run(node, layers=False).storage
        except UnsupportedError:
            return None
        if found.layer is not None and (role := roles.layer_name(node) or self._head_of(node)):
            return replace(found, layer=replace(found.layer, name=role))
        return found

    def finding(self, node: Node) -> Finding:
        """Of this node, or of one that is like it."""
        key = likeness(node, self.shared.tree)
        return self.known.get(key) or self._learn(key, node)

    def _head_of(self, node: Node) -> str:
        """The name of a projection in an attention that is not fused, in a file without names."""
        name = self._uses.meaning(node.output) if node.op == LINEAR and self._uses else ""
        return name if name in roles.HEADS else ""

    @cached_property
    def _uses(self) -> Uses | None:
        model = self.shared.model
        is_wanted = not model.is_from_torch and any(node.op == "Softmax" for node in model.graph.walk())
        return Uses(self.shared.tree.root) if is_wanted else None

    def _storage(self, node: Node) -> Storage:
        if (key := likeness(node, self.shared.tree)) not in self.known:
            return self._learn(key, node).storage
        first, operands, found, *_ = self.known[key]
        if first is not node or operands != node.operands:
            if (own := carried_over(found, operands, node)) is None:
                return self._run(node, layers=True).storage
            found = own
        if self._is_checked:
            assert _outline(found) == _outline(self._run(node, layers=True).storage), (
                f"{node} is not like {first}"
            )
        return found

    def _learn(self, key: Hashable | None, node: Node) -> Finding:
        found = self._run(node, layers=True)
        if key is not None:
            self.known[key] = found
        return found

    def _run(self, node: Node, *, layers: bool) -> Finding:
        probe = _Probe(self, layers)
        probe.node = node
        check_value = self.shared.language.check_value
        for value in (*node.operands, *node.outputs):
            if value.uses and value.data is None:
                check_value(value)
        trees: list[Expr | None] = []
        if node.op == "unonnx.Return":
            trees += map(probe.tensor, node.operands)
        elif node.op not in (SIZES, DIM):
            trees += spell(probe, node)
            trees += [probe.found_layer.constructor] if probe.found_layer else []
        probe.add(Stmt("do", values=[tree for tree in trees if tree is not None]))
        storage = Storage(list(probe.constants), probe.found_layer, probe.can_be_item)
        return Finding(node, list(node.operands), storage, probe.body, probe.sizes)

    def can_hold(self, node: Node, stored: Stored) -> bool:
        """Whether all users of the weight could call one layer, or reach the weight inside it."""
        weight = stored.source
        if weight is None or not weight.trainable or len(weight.uses) == 1:
            return True
        if (key := (weight, len(weight.uses))) not in self._roles:
            self._roles[key] = dict.fromkeys(_role(user, position) for user, position in weight.uses)
        if len(self._roles[key]) == 1:
            return True
        if any(user.op == "Gather" for user in weight.users):
            return node.op == "Gather" and stored.is_unchanged
        at_home = {_role(*use) for use in weight.uses if use[0].scope == node.scope}
        return stored.is_unchanged and len(at_home) == 1 and named_path(weight.name)[:-1] == node.scope != ()


def _outline(storage: Storage) -> object:
    if (layer := storage.layer) is None:
        return storage.constants
    weights = [(key, held.source, held.is_unchanged, held.trainable) for key, held in layer.weights.items()]
    return storage.constants, layer.name, fingerprint(layer.constructor), weights


def _role(node: Node, position: int) -> Hashable:
    weights = tuple(value if value and value.trainable else None for value in node.inputs)
    return node.op, position, repr(node.attributes), weights


class _Probe(Context):
    def __init__(self, prober: Prober, layers: bool) -> None:
        super().__init__(prober.shared, prober.module)
        self.prober, self.allows_layers = prober, layers
        self.can_be_item = False
        self.sizes: dict[Var, Dim] = {}
        self.forget_attempt()

    def forget_attempt(self) -> None:
        self.constants: dict[Value, None] = {}
        self.found_layer: Layer | None = None

    def is_host(self, value: Value) -> bool:
        return super().is_host(value) or (value.producer is not None and value.producer.op == SIZES)

    def host_list(self, value: Value) -> Any:
        if value.producer is not None and value.producer.op == SIZES:
            return [self.dim(size) for size in value.elements or value.producer.attribute("formulas")]  # type: ignore[arg-type]
        return super().host_list(value)

    def dim(self, size: Dim) -> Any:
        if isinstance(size, int):
            return size
        self.sizes[variable := Var("size", type=INTEGER, kind="host")] = size
        return variable

    def inline(self, graph: Graph) -> None:
        """A subgraph's nodes are probed on their own."""

    def layer(self, hint: str, constructor: Expr, /, **weights: Value | Stored | None) -> Expr:
        stored = {key: _stored(weight) for key, weight in weights.items() if weight is not None}
        if not self.allows_layers or not all(self.prober.can_hold(self.node, s) for s in stored.values()):
            raise UnsupportedError("its weights are shared with a different operator")
        self.found_layer = new_layer(hint, constructor, stored, self.node)
        return name(hint)

    def list_item(self, constructor: Expr) -> Expr:
        self.can_be_item = True
        return super().list_item(constructor)

    def store(self, hint: str, data: Data, *, trainable: bool = False) -> Expr:
        return name(hint)

    def _stored(self, value: Value) -> Expr:
        self.constants[value] = None
        return name("weight")

    def variable(self, value: Value, *hints: str, mutable: bool = False) -> Var:
        """No time is spent on a name."""
        kind: Kind = "host" if value in self.shared.tree.counters else "value"
        return Var("x", type=value.type, kind=kind, mutable=mutable)

    def _variable(self, value: Value) -> Expr:
        return self._values.get(value) or self.variable(value)


def _stored(weight: Value | Stored) -> Stored:
    if isinstance(weight, Stored):
        return weight
    if weight.data is None:
        raise UnsupportedError("its weights are not constants")
    return Stored(weight.data, weight, weight.trainable)

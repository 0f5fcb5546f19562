"""Giving each layer and weight its place in the module tree, under its checkpoint key if possible."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping

from unonnx.errors import counted
from unonnx.ir.graph import Model, Node, Scope, Value
from unonnx.ir.ops.signatures import ATTENTION
from unonnx.ir.ops.traits import VIEWS
from unonnx.ir.paths import common_scope, is_within, named_path
from unonnx.ir.types import DType
from unonnx.progress import tracked
from unonnx.structure.numbering import numbers_from_peers
from unonnx.structure.tree import Layer, Member, Storage, Stored, Tree, from_root

Probe = Callable[[Node, bool], Storage | None]  # the flag allows layers

# What an exporter puts around a layer's one operator.
_PLUMBING = VIEWS | {"Cast", "Concat", "Pad"}
_LAYING_OUT = VIEWS | {"Cast", "Slice", "Tile"}
_FARTHEST_COMPANION = 6  # nodes


def place(model: Model, tree: Tree, probe: Probe, *, flat: bool) -> None:
    nodes = tree.steps_among(model.graph.walk())
    storage = {node: _storage(node, probe, flat) for node in tracked((*nodes, model.graph.sink))}
    calls: dict[Hashable, list[Node]] = defaultdict(list)
    demands: dict[Value, list[Node]] = defaultdict(list)
    for node, held in storage.items():
        if held.layer is not None:
            calls[held.layer.identity].append(node)
        for value in held.constants:
            demands[value].append(node)

    folded = [node for node in nodes if _holds_batch_norm(model, node)]
    placer = _Placer(model, tree, storage, flat)
    for users in calls.values():
        layer = storage[users[0]].layer
        assert layer is not None
        placer.place_layer(layer, users, tied=any(w.source in demands for w in layer.weights.values()))
    placer.place_companions({value: users[0] for value, users in demands.items() if len(users) == 1})
    for value, users in demands.items():
        if value not in tree.weights:
            placer.place_weight(value, users)
    _report_losses(model, tree, folded)


def _storage(node: Node, probe: Probe, flat: bool) -> Storage:
    storage = probe(node, True) or Storage([])
    if storage.layer is not None and node.scope and not flat:
        # The author's own layer, with its own names for the weights, keeps those keys.
        for key, stored in storage.layer.weights.items():
            path = from_root(named_path(stored.source.name)) if stored.source and stored.is_unchanged else ()
            if path[:-1] == node.scope and path[-1] != key and not {"weight", "bias"} & {path[-1]}:
                return probe(node, False) or storage
    return storage


class _Placer:
    def __init__(self, model: Model, tree: Tree, storage: dict[Node, Storage], flat: bool) -> None:
        self.model, self.tree, self.flat = model, tree, flat
        self.residents: dict[Scope, set[Hashable]] = defaultdict(set)  # what else a scope holds
        self.stored: dict[Scope, set[Hashable]] = defaultdict(set)
        callers: dict[Hashable, Node] = {}  # the first of each layer, which stands for it
        for node, held in storage.items():
            mark = callers.setdefault(held.layer.identity, node) if held.layer else node
            if held.layer or held.constants or node.op not in _PLUMBING:
                self.residents[node.scope].add(mark)
            if held.layer or held.constants:
                self.stored[node.scope].add(mark)
        self.inner = {scope[:depth] for scope in self.stored for depth in range(len(scope))}  # above others
        self.lists = {s[:depth] for s in self.stored for depth, name in enumerate(s) if name.isdigit()}
        layers = {
            (n.scope, held.layer.name, held.layer.identity) for n, held in storage.items() if held.layer
        }
        self.names = Counter((scope, name) for scope, name, _ in layers)
        self.numbers: Counter[tuple[Scope, str]] = Counter()
        self.borrowed = numbers_from_peers({node: held.layer for node, held in storage.items()})

    def place_layer(self, layer: Layer, users: list[Node], *, tied: bool) -> None:
        member = self.tree.root.at(self._layer_path(layer, users[0], tied))
        member.set_layer(layer)
        for key, stored in layer.weights.items():
            if stored.source is not None and stored.is_unchanged:
                self.tree.weights.setdefault(stored.source, member.children[key])
        for node in users:
            self.tree.layers[node] = member
            node.scope = common_scope([node.scope, member.path[:-1]])

    def _layer_path(self, layer: Layer, node: Node, tied: bool) -> Scope:
        scope = node.scope
        paths = [self._key(w.source, 1) for w in layer.weights.values() if w.source is not None]
        owners = [path[:-1] for path in paths if len(path) > 1]
        alone = len(self.stored[scope]) == 1 and scope not in self.inner
        candidates = [owner for owner in owners if is_within(owner, scope) and (owner != scope or alone)]
        if paths and len(paths[0]) > 1 and not tied and not self.stored[paths[0][:-1]]:
            # A layer that was merged with its neighbour carries the neighbour's scope.
            candidates += [owner for owner in owners[:1] if is_within(scope, owner[:-1])]
        if scope and alone and (len(self.residents[scope]) == 1 or layer.name in scope[-1].lower()):
            candidates.append(scope)
        for path in candidates:
            if self._is_free(path) and path not in self.inner:
                return path
        owner = self._holder(scope)
        self.numbers[scope, layer.name] += 1
        number = self.numbers[scope, layer.name] if self.names[scope, layer.name] > 1 else ""
        return (*owner.path, owner.free_name(f"{layer.name}{self.borrowed.get(node, number)}"))

    def place_companions(self, weights: dict[Value, Node]) -> None:
        """Nameless weights that each go with one item of a list of weights are a list beside it."""
        groups: dict[tuple[Scope, str], list[tuple[str, Value]]] = defaultdict(list)
        for value, user in weights.items():
            if value.trainable and len(self._key(value, 0)) < 2 and (item := self._listed_before(user)):
                groups[user.scope, f"{item[0]}_{_role(value, user, True)}"].append((item[1], value))
        for (scope, name), found in groups.items():
            is_whole = {index for index, _ in found} == set(map(str, range(len(found))))
            if is_whole and len(found) > 1 and self._is_free((*scope, name)):
                for index, value in found:
                    assert value.data is not None
                    member = self.tree.weights[value] = self.tree.root.at((*scope, name, index))
                    member.weight = Stored(value.data, value, True)

    def _listed_before(self, user: Node) -> Scope:
        """The list and the position of the module's weight that was applied a few steps earlier."""
        node: Node | None = user
        for _ in range(_FARTHEST_COMPANION):
            if node is None or node.scope != user.scope:
                break
            for path in (self._key(value, 0) for value in node.operands if value.trainable):
                if len(path) > 1 and path[-1].isdigit() and path[:-2] == user.scope:
                    return path[-2:]
            node = next((value.producer for value in node.operands if value.producer), None)
        return ()

    def place_weight(self, value: Value, users: list[Node]) -> None:
        assert value.data is not None
        scope, path = common_scope(node.scope for node in users), self._key(value, 0)
        learned = value.trainable
        related = is_within(scope, path[:-1]) or is_within(path[:-1], scope)
        if not (len(path) > 1 and related and self._is_free(path)):
            # A bare name is a key only in a model that has no modules, or for what is learned.
            is_key = len(path) == 1 and learned and bool(re.fullmatch("[a-zA-Z_]{3,}", path[0]))
            is_key &= value.name not in self.model.record.folded_from  # named after an operator
            owner = self.tree.root if is_key and self.model.class_names else self._holder(scope)
            role = _role_by_layer(value, users[0], self.tree.layers) or _role(value, users[0], learned)
            # Any words say more than "table", as `cos_cache` does.
            is_told = role == "table" and len(path) == 1 and bool(re.fullmatch("[a-z]+(_[a-z]+)+", path[0]))
            is_told &= value.name not in self.model.record.folded_from
            name = path[-1] if path and (is_key or is_told or not scope) else role
            path = (*owner.path, owner.free_name(name))
        member = self.tree.weights[value] = self.tree.root.at(path)
        member.weight = Stored(value.data, value, learned)

    def _key(self, weight: Value, kept: int) -> Scope:
        """The path in a weight's name. In a flat model all but its last `kept` parts are one."""
        path = named_path(weight.name)
        if not self.flat or len(path) <= kept + 1:
            return path if self.flat or len(path) < 2 else from_root(path)
        return ("_".join(path[: len(path) - kept]), *path[len(path) - kept :])

    def _is_free(self, path: Scope) -> bool:
        member = self.tree.root
        for name in path:
            if member.is_leaf:
                return False
            if name not in member.children:
                return True
            member = member.children[name]
        return member.is_empty

    def _holder(self, scope: Scope) -> Member:
        """The module at `scope`, or the nearest one above it that can take new members."""
        member = self.tree.root
        for name in scope:
            if member.child(name).is_leaf:
                break
            member = member.child(name)
        while member.parent is not None and member.path in self.lists:
            member = member.parent
        return member


def _role(value: Value, user: Node, learned: bool) -> str:
    """A name for a weight, from what is done with it."""
    position = user.inputs.index(value) if value in user.inputs else 0
    names = user.signature.inputs
    given = names[position] if position < len(names) else ""
    if learned and given.endswith("mask"):
        return "attention_bias"
    if _is_added_to_scores(user):
        return "attention_bias" if learned else "mask"
    if len(given) > 2 and given not in ("data", "input", "inputs", "data_0"):
        return given.lower()
    if user.op == "Mul" and {"Cos", "Sin"} <= {node.op for node in user.output.users}:
        return "frequencies"
    if user.op in ("Mul", "Div"):
        return "scale"
    if user.op == "Exp" and all(node.op == "Mul" for node in user.output.users):
        return "log_scale"
    if user.op in ("Add", "Sub") or (given == "B" and learned and user.op != "MatMul"):
        return "bias" if learned else "offset"
    if value.dtype == DType.BOOL:
        return "mask"
    return "weight" if learned else "table" if value.dtype.is_float else "indices"


def _role_by_layer(value: Value, user: Node, layers: Mapping[Node, Member]) -> str:
    """A name for a weight, from the author's name for the layer that it meets once it is laid out."""
    while user.op in _LAYING_OUT and user.operands[0] is value and len(user.output.uses) == 1:
        value, ((user, _),) = user.output, user.output.uses
    if user.op == "Gather" and user in layers:
        return "position_ids" if layers[user].name.startswith("position_emb") else ""
    node = next((v.producer for v in user.operands if v is not value), None) if user.op == "MatMul" else None
    while node is not None and node.op in VIEWS:
        node = node.operands[0].producer
    words = set(layers[node].name.split("_")) if node and node in layers else set()
    # What the queries are multiplied by are keys, and the other way round.
    return "stored_keys" if words & {"q", "query"} else "stored_queries" if words & {"k", "key"} else ""


def _is_added_to_scores(node: Node) -> bool:
    """Whether it lays out, or adds up, what attention takes as its mask."""
    while node.op in (*VIEWS, "Add", "Expand") and len(node.output.uses) == 1:
        ((node, position),) = node.output.uses
        if (node.op, position) == (ATTENTION, 3):
            return True
    return False


def _holds_batch_norm(model: Model, node: Node) -> bool:
    if node.op != "Conv" or (bias := node.input(2)) is None:
        return False
    return bias.name.startswith("onnx::Conv") or "BatchNorm" in model.class_names.get(node.scope, "")


def _is_frozen_batch_norm(node: Node) -> bool:
    is_scale = node.op == "Mul" and any(value.trainable for value in node.operands)
    return is_scale and bool(re.search("batch_?norm", node.name, re.I)) and "layer_norm" not in node.name


def _report_losses(model: Model, tree: Tree, folded: list[Node]) -> None:
    if folded:
        model.notes.append(
            f"The exporter folded a BatchNorm into {counted(len(folded), 'convolution')}. Such weights "
            "differ from the checkpoint's, and the BatchNorm cannot be recovered."
        )
    if frozen := sum(map(_is_frozen_batch_norm, model.graph.walk())):
        model.notes.append(
            f"The exporter turned {counted(frozen, 'BatchNorm layer')} into a scale and a bias. Those can be "
            "trained, but the running statistics cannot be recovered."
        )
    renamed = [
        member
        for member in tree.root.walk()
        if (stored := member.weight) and stored.trainable and stored.source and stored.source.name
        if (owner := named_path(stored.source.name)[:-1]) and from_root(owner) != member.path[:-1]
    ]
    if renamed:
        source = renamed[0].weight and renamed[0].weight.source
        model.notes.append(
            f"The result has {counted(len(renamed), 'weight')} under another key than in the file, such as "
            f"{source and source.name} under {'.'.join(renamed[0].path)}."
        )

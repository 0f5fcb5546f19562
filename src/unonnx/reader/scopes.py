"""Which module each node came from, as far as the exporter says."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from functools import cache, lru_cache

from onnx import NodeProto

from unonnx.ir.graph import Model, Node, Scope
from unonnx.ir.ops.traits import BROADCASTING, UNARY
from unonnx.ir.paths import named_path
from unonnx.reader.namesakes import separate_namesakes

_DEEPEST = 32
_QUOTED = re.compile(r"'([^']*)'")
_INLINED_BRANCH = re.compile(r"If_(\d+)_(then|else)_branch__Inline_\d+__")
_CALL_NUMBER = re.compile(r"(.+)_\d+")


def scope_of(node: NodeProto, class_names: dict[Scope, str]) -> Scope:
    """The node's module path. Class names that the node reveals are added to `class_names`."""
    entries = node.metadata_props[:]
    metadata = {entry.key: entry.value for entry in entries} if entries else None
    if metadata and (paths := _text_list(metadata.get("pkg.torch.onnx.name_scopes", ""))):
        # The last entry is the operator itself.
        scopes = list(map(_scope_in_path, paths[:-1]))
        classes = _text_list(metadata.get("pkg.torch.onnx.class_hierarchy", ""))
        for scope, qualified in zip(scopes, classes, strict=False):
            class_names.setdefault(scope, qualified.rpartition(".")[2])
        return scopes[-1] if scopes else ()
    name = node.name
    if node.domain == "com.microsoft" and node.output and isinstance(name, str) and "/" not in name:
        name = node.output[0]  # an optimizer's node takes over the output of the last one that it replaces
    # TensorFlow Lite joins the names of the operators that it fused with semicolons.
    return _scope_in_name(name.partition(";")[0].rpartition("/")[0]) if isinstance(name, str) else ()


@lru_cache(maxsize=4096)
def _scope_in_path(path: str) -> Scope:
    return tuple(filter(None, path.split(".")))[:_DEEPEST]


def _text_list(text: str) -> list[str]:
    return _QUOTED.findall(text) if text.startswith("[") else []


@lru_cache(maxsize=4096)
def _scope_in_name(folder: str) -> Scope:
    scope: list[str] = []
    for frame in folder.split("/"):
        parts = list(filter(None, frame.split(".")))
        # The items of a container repeat its name: /layer1/layer1.0/
        for shared in range(min(len(parts) - 1, len(scope)), 0, -1):
            if scope[-shared:] == parts[:shared]:
                parts = parts[shared:]
                break
        scope += parts
    return tuple(scope[:_DEEPEST])


def settle_scopes(model: Model) -> None:
    """Correct the scopes against the names of the weights, which are the checkpoint's keys."""
    nodes = [node for node in model.graph.walk() if node.scope]
    model.is_from_torch = () in model.class_names
    model.is_from_torch |= any(node.name.startswith("/") for node in nodes)
    _shorten_branch_prefixes(nodes)
    owners = [
        (node, path[:-1])
        for node in nodes
        for value in node.operands
        if value.data is not None and len(path := named_path(value.name)) > 1
    ]
    _merge_later_calls(nodes, {name for _, path in owners for name in path})
    separate_namesakes(nodes, owners)
    moves = _missing_containers(owners)

    @cache
    def moved(scope: Scope) -> Scope:
        for depth in range(len(scope), 0, -1):
            if scope[:depth] in moves:
                return moves[scope[:depth]] + scope[depth:]
        return scope

    for node in nodes:
        node.scope = moved(node.scope)
    model.class_names = {moved(scope): name for scope, name in model.class_names.items()}
    if model.class_names:
        _adopt_replacements(model, nodes)


def _adopt_replacements(model: Model, scoped: list[Node]) -> None:
    """ONNX Runtime's quantizer drops a node's metadata. It joins the innermost block that it touches."""
    orphans = [n for n in model.graph.walk() if not n.scope and n.op.startswith("com.microsoft.")]
    if not orphans:
        return
    parents = {node.scope[:depth] for node in scoped for depth in range(len(node.scope))}
    layers = {
        n.scope for n in scoped if any(v.data is not None and named_path(v.name)[1:] for v in n.operands)
    }
    # A norm or an activation is a neighbour of the node. A Linear that kept its bias is its home.
    blocks = parents | ({n.scope for n in scoped if n.op not in UNARY | BROADCASTING} - layers)
    for node in orphans:
        users = [user.scope for value in node.outputs for user, _ in value.uses]
        sources = [value.producer.scope for value in node.operands if value.producer]
        homes = [s for s in users if model.class_names.get(s) == "Linear" and s in layers and not users[1:]]
        touched = [scope if scope in blocks else scope[:-1] for scope in users + sources]
        node.scope = max(homes or touched, key=len) if users else ()


def _shorten_branch_prefixes(nodes: list[Node]) -> None:
    """ONNX's inliner glues the path of a branch to the front of every name inside it."""
    for node in nodes:
        if branch := _INLINED_BRANCH.fullmatch(node.scope[0]):
            short = f"{branch[2]}_branch{'' if branch[1] == '0' else f'_{branch[1]}'}"
            node.scope = (short, *node.scope[1:])
            for value in node.operands:
                if value.data is not None and value.name.startswith(branch[0]):
                    value.name = f"{short}.{value.name.removeprefix(branch[0])}"


def _merge_later_calls(nodes: list[Node], attributes: set[str]) -> None:
    """TorchScript numbers a module's later calls."""
    known = {scope[:depth] for scope in {node.scope for node in nodes} for depth in range(1, len(scope) + 1)}
    for node in nodes:
        if not node.name.startswith("/"):
            continue
        later = _CALL_NUMBER.fullmatch(node.scope[-1])
        scope = (*node.scope[:-1], later[1]) if later and later[0] not in attributes else node.scope
        if scope in known:
            node.scope = scope


def _missing_containers(owners: list[tuple[Node, Scope]]) -> dict[Scope, Scope]:
    """A container that is never called is missing from the scopes, but not from the weights' names."""
    votes: dict[Scope, Counter[Scope]] = defaultdict(Counter)
    for node, path in owners:
        shared = 0
        while shared < min(len(path), len(node.scope)) and path[-1 - shared] == node.scope[-1 - shared]:
            shared += 1
        # Paths of one length that differ are two modules whose equal weights were merged.
        if len(path) != len(node.scope) or path == node.scope:
            for cut in range(shared):
                votes[node.scope[: len(node.scope) - cut]][path[: len(path) - cut]] += 1
    return {scope: paths.most_common(1)[0][0] for scope, paths in votes.items()}

"""Which module each node came from, as far as the exporter says."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from functools import lru_cache

from onnx import NodeProto

from unonnx.ir.graph import Model, Scope
from unonnx.ir.paths import named_path

_DEEPEST = 32
_CALL_NUMBER = re.compile(r"(.+)_\d+")


def scope_of(node: NodeProto, class_names: dict[Scope, str]) -> Scope:
    """The node's module path. Class names that the node reveals are added to `class_names`."""
    metadata = {entry.key: entry.value for entry in node.metadata_props}
    if paths := _text_list(metadata.get("pkg.torch.onnx.name_scopes", "")):
        # The last entry is the operator itself.
        scopes = [tuple(filter(None, path.split(".")))[:_DEEPEST] for path in paths[:-1]]
        classes = _text_list(metadata.get("pkg.torch.onnx.class_hierarchy", ""))
        for scope, qualified in zip(scopes, classes, strict=False):
            class_names.setdefault(scope, qualified.rpartition(".")[2])
        return scopes[-1] if scopes else ()
    return _scope_in_name(node.name.rpartition("/")[0]) if isinstance(node.name, str) else ()


def _text_list(text: str) -> list[str]:
    return re.findall(r"'([^']*)'", text) if text.startswith("[") else []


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
    owners = [
        (node, path[:-1])
        for node in nodes
        for value in node.operands
        if value.data is not None and len(path := named_path(value.name)) > 1
    ]
    known = {scope[:depth] for scope in {node.scope for node in nodes} for depth in range(1, len(scope) + 1)}
    # Only TorchScript numbers a module's later calls, and only there names start at the root.
    weighted = {name for _, path in owners for name in path}
    for node in nodes:
        later_call = node.name.startswith("/") and _CALL_NUMBER.fullmatch(node.scope[-1])
        if later_call and node.scope[-1] not in weighted and (*node.scope[:-1], later_call[1]) in known:
            node.scope = (*node.scope[:-1], later_call[1])

    # A container that is never called is missing from the scopes, but not from the weights' names.
    votes: dict[Scope, Counter[Scope]] = defaultdict(Counter)
    for node, path in owners:
        shared = 0
        while shared < min(len(path), len(node.scope)) and path[-1 - shared] == node.scope[-1 - shared]:
            shared += 1
        differing = (*path[: len(path) - shared], *node.scope[: len(node.scope) - shared])
        if shared and (len(path) != len(node.scope) or not differing):
            for cut in range(shared):
                votes[node.scope[: len(node.scope) - cut]][path[: len(path) - cut]] += 1
    moves = {scope: paths.most_common(1)[0][0] for scope, paths in votes.items()}

    def moved(scope: Scope) -> Scope:
        for depth in range(len(scope), 0, -1):
            if scope[:depth] in moves:
                return moves[scope[:depth]] + scope[depth:]
        return scope

    for node in nodes:
        node.scope = moved(node.scope)
    model.class_names = {moved(scope): name for scope, name in model.class_names.items()}

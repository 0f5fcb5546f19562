"""Lists of modules that the author called, which must be called here too: hooks and wrappers rely on it.

One whose items feed each other becomes a Sequential. Any other becomes a module that derives from a list.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache

from unonnx.ir.graph import Model, Node, Scope, Value
from unonnx.ir.paths import is_within, without_numbers
from unonnx.structure.discover.scopes import has_authors_scopes
from unonnx.structure.functions import SMALLEST_WEIGHTLESS
from unonnx.structure.placement import Probe
from unonnx.structure.tree import OWN_ITEMS, Member, Tree, is_index

_NUMBERED = re.compile(r"([A-Za-z][A-Za-z_]*)(0|[1-9][0-9]{0,3})")
_FEWEST_NUMBERED = 4


def keep_lists_callable(model: Model, tree: Tree, probe: Probe) -> None:
    lists = [m for m in tree.root.branches() if m.parent and m.path != (OWN_ITEMS,) and _holds_items(m)]
    steps = tree.steps_among(model.graph.walk())
    inside = _inside(lists if has_authors_scopes(model) else (), steps, lambda node: _home(tree, node))
    uncalled = {member for member in lists if not _was_called(model, member.path, inside.get(member, []))}
    _keep_joins(uncalled, steps)
    derived = []
    for member in reversed(lists):
        if member in uncalled:
            continue
        nodes = inside[member]
        _number_strays(tree, member, nodes)
        if uncalled.isdisjoint(member.children.values()) and (items := _chain(tree, member, nodes)):
            member.is_called = True
            _fill_gaps(member, items, probe)
        else:
            derived.append((member, nodes))
    with _class_names_following(model, tree):
        for member, nodes in derived:
            _hold_own_items(member, nodes, {})


def close_branches(model: Model, tree: Tree) -> None:
    """Like chains of unlike layers become modules, so that a list of one type can hold them."""
    owners = [m for m in tree.root.branches() if _holds_items(m) and len(m.children) > 1]
    groups = [list(m.children.values()) for m in owners if all(map(_holds_items, m.children.values()))]
    groups = [group for group in groups if len(set(map(_kinds, group))) == 1 < len(set(_kinds(group[0])))]
    members = [member for group in groups for member in group]
    inside = _inside(members, tree.steps_among(model.graph.walk()), lambda node: _home(tree, node))
    for group in groups:
        if all(_chain(tree, member, inside[member]) for member in group):
            for member in group:
                member.is_branch = True


def _kinds(member: Member) -> tuple[str, ...]:
    return tuple(
        child.layer.name if child.layer else "" for child in member.children.values() if not child.is_empty
    )


def _inside(
    members: Iterable[Member], nodes: Iterable[Node], home: Callable[[Node], Scope]
) -> dict[Member, list[Node]]:
    """The nodes at any depth of each member."""
    inside: dict[Member, list[Node]] = {member: [] for member in members}
    by_path = {member.path: held for member, held in inside.items()}

    @cache
    def around(path: Scope) -> list[list[Node]]:
        outer = around(path[:-1]) if path else []
        return [*outer, by_path[path]] if path in by_path else outer

    for node in nodes if inside else ():
        for held in around(home(node)):
            held.append(node)
    return inside


@contextmanager
def _class_names_following(model: Model, tree: Tree) -> Iterator[None]:
    """Keep each class name with its module, wherever that is moved meanwhile."""
    paths = {member: member.path for member in tree.root.walk()} if model.class_names else {}
    yield
    moves = {path: member.path for member, path in paths.items()}

    def moved(scope: Scope) -> Scope:
        return moves[scope] if scope in moves else (*moved(scope[:-1]), scope[-1])

    model.class_names = {moved(scope): name for scope, name in model.class_names.items()}


def _home(tree: Tree, node: Node) -> Scope:
    layer = tree.layers.get(node)
    return layer.path if layer and layer.path[:-1] == node.scope else node.scope


def _holds_items(member: Member) -> bool:
    if not any(map(is_index, member.children)):
        return False
    held = [child for child in member.children.values() if not child.is_empty]
    are_items = all(is_index(child.name) and not child.weight for child in held)
    return bool(held) and are_items and max(int(child.name) for child in held) <= 4 * len(held) + 8


def _was_called(model: Model, path: Scope, nodes: list[Node]) -> bool:
    """torch.export lists the modules that were called. TorchScript has a folder for each in a node's name."""
    if path in model.class_names:
        return model.class_names[path] not in ("ModuleList", "ModuleDict")
    start = max((at for at, name in enumerate(path) if not name.isdigit()), default=0)
    name = ".".join(path[start:]).removeprefix(".")
    item = re.compile(rf"[/.]{re.escape(name)}/{re.escape(name)}\.\d")  # /layer1/layer1.0/
    return any(node.name.startswith("/") and item.search(node.name) for node in nodes)


def _number_strays(tree: Tree, member: Member, nodes: list[Node]) -> None:
    """An activation that several lists share has the first one's path. It takes the next free place here."""
    depth = len(member.path)
    places = {node: "".join(_home(tree, node)[depth:][:1]) for node in nodes}
    taken = {*places.values(), *member.children}
    for node in nodes:
        if not places[node] or is_index(places[node]) or any(v.data is not None for v in node.operands):
            continue
        before = places.get(node.operands[0].producer or node, "") if node.operands else ""
        if is_index(before) and (place := str(int(before) + 1)) not in taken:
            taken.add(place)
            node.scope = (*member.path, place)


def _chain(tree: Tree, member: Member, nodes: list[Node]) -> dict[str, list[Node]]:
    """The nodes of each item, if each takes the one result of the item before it and nothing else."""
    items: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        name = "".join(_home(tree, node)[len(member.path) :][:1])
        if not is_index(name) or node.subgraphs:
            return {}
        items[name].append(node)
    if not {name for name, child in member.children.items() if not child.is_empty} <= items.keys():
        return {}
    passed: set[Value] | None = None
    for name in sorted(items, key=int):
        own, path = set(items[name]), (*member.path, name)
        if name in member.children and member.children[name].layer and len(own) > 1:
            return {}  # it has steps around the layer
        reads = {value for node in own for value in node.operands if _is_passed(tree, value, own, path)}
        results = {v for node in own for v in node.outputs if any(user not in own for user in v.users)}
        if len(reads) != 1 or len(results) != 1 or (passed is not None and reads != passed):
            return {}
        if passed is not None and any(user not in own for value in passed for user in value.users):
            return {}
        passed = results
    return items


def _is_passed(tree: Tree, value: Value, own: set[Node], path: Scope) -> bool:
    if value.data is not None:
        return value in tree.weights and not is_within(tree.weights[value].path, path)
    if value in tree.host and value.producer is not None:
        return any(_is_passed(tree, operand, own, path) for operand in value.producer.operands)
    return value.producer not in own


def _fill_gaps(member: Member, items: dict[str, list[Node]], probe: Probe) -> None:
    """An item without weights is one of the target's layers, or else a module of its own."""
    for name, nodes in items.items():
        storage = probe(nodes[0], True) if len(nodes) == 1 and member.child(name).is_empty else None
        if member.child(name).is_empty and not (storage and storage.can_be_item):
            member.child(name).is_called = True


def _keep_joins(lists: set[Member], nodes: list[Node]) -> None:
    """An item that only joins tensors stays a module. Its place in the list has to be filled anyway."""
    owners = {member.path: member for member in lists}
    joins = [node.scope for node in nodes if node.op == "Concat" and node.scope[:-1] in owners]
    if not joins:
        return
    sizes = Counter(node.scope for node in nodes)
    lasts = {m: max(int(name) for name, child in m.children.items() if not child.is_empty) for m in lists}
    for scope in joins:
        member, name = owners[scope[:-1]], scope[-1]
        if sizes[scope] == 1 and is_index(name) and int(name) < lasts[member] and member.child(name).is_empty:
            member.child(name).is_called = True


def list_numbered_children(model: Model, tree: Tree, *, keeps_names: bool) -> None:
    """`layer1`, `layer2` and so on are a list, if they are all of a module.

    They must add to one concatenation. If a list keeps its items' names, they may also be a stage's blocks.
    """
    numbered = {m: found for m in tree.root.branches() if m.parent and (found := _numbers(m))}
    if not numbered:
        return
    joins = Counter(node.scope for node in model.graph.nodes if node.op == "Concat")
    busy = {node.scope for node in tree.steps_among(model.graph.walk())}
    stages = {member for member in numbered if member.path not in busy and _holds_blocks(member)}
    long = {without_numbers(m.path) for m in stages if len(numbered[m][1]) >= _FEWEST_NUMBERED}
    growing = {m for m in numbered if min(joins[m.path], len(numbered[m][1])) >= _FEWEST_NUMBERED}
    stages = {member for member in stages if keeps_names and without_numbers(member.path) in long}
    chosen = [member for member in numbered if member in growing or member in stages]
    stems: dict[Member, str] = {}
    with _class_names_following(model, tree):
        for member, nodes in _inside(chosen, model.graph.walk(), lambda node: node.scope).items():
            stem, numbers = numbered[member]
            positions = {f"{stem}{number}": str(number - numbers.start) for number in numbers}
            steps = (node.scope[len(member.path) :] for node in tree.steps_among(nodes))
            others = Counter(path[0] for path in steps if path and path[0] not in positions)
            if max(others.values(), default=0) >= SMALLEST_WEIGHTLESS:
                continue  # that child becomes a module too, so the list would not be all
            items = _hold_own_items(member, nodes, positions)
            items.numbering = (stem, numbers.start)
            stems |= dict.fromkeys(items.children.values() if member in growing else (), stem)
    model.class_names = {item.path: stem for item, stem in stems.items()} | model.class_names


def _numbers(member: Member) -> tuple[str, range] | None:
    """The stem and the numbers of its children, if all are modules that count up under one name."""
    if any(child.is_leaf for child in member.children.values()):
        return None
    held = [child for child in member.children.values() if not child.is_empty]
    names = [_NUMBERED.fullmatch(child.name) for child in held]
    found = sorted((name[1], int(name[2])) for name in names if name)
    if not found or any(map(_may_be_list, held)):
        return None
    stem, first = found[0]
    numbers = range(first, first + len(held))
    return (stem, numbers) if found == [(stem, number) for number in numbers] else None


def _may_be_list(member: Member) -> bool:
    return not member.is_branch and all(
        is_index(name) for name, m in member.children.items() if not m.is_empty
    )


def _holds_blocks(member: Member) -> bool:
    """Whether its children have several layers each, and mostly the same."""
    held = [child for child in member.children.values() if not child.is_empty]
    layers = [{m.path[len(child.path) :] for m in child.walk() if m.layer} for child in held]
    return len(set.intersection(*layers)) > 1


def _hold_own_items(member: Member, nodes: list[Node], positions: dict[str, str]) -> Member:
    """Move the member's children into a list of which it is the class. `nodes` are those inside it."""
    depth, children = len(member.path), member.children

    def moved(path: Scope) -> Scope:
        if len(path) <= depth or not is_within(path, member.path):
            return path
        position = positions.get(path[depth], path[depth])
        return (*member.path, OWN_ITEMS, position, *path[depth + 1 :]) if is_index(position) else path

    member.children = {}
    items = member.child(OWN_ITEMS)
    for name, child in children.items():
        if is_index(positions.get(name, name)):
            child.name, child.parent = positions.get(name, name), items
            items.children[child.name] = child
            for inner in child.walk():
                inner.path = moved(inner.path)
    for node in nodes:
        node.scope = moved(node.scope)
    return items

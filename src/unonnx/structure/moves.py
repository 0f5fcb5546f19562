"""Moving nodes to the module in which an author would have had them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache

from unonnx.ir.graph import Graph, Node, Scope, Value
from unonnx.ir.ops.signatures import SIZES
from unonnx.ir.ops.traits import CHANNEL_NORMS, REARRANGING
from unonnx.ir.paths import common_scope, is_within
from unonnx.structure.discover.keys import weights_of
from unonnx.structure.host import DIM

# Cheap, and often merged with an equal node of a sibling module.
_REPEATABLE = {"ConstantOfShape", "Relu", "LeakyRelu", "Swish", "Gelu", "Mish"} | CHANNEL_NORMS - {
    "BatchNormalization"
}


def nest(graph: Graph) -> None:
    """Keep each node with a subgraph at or above everything inside it."""
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            nest(subgraph)
            inner = [n.scope for n in subgraph.nodes if n.scope or n.subgraphs or _reads_weight(n)]
            node.scope = common_scope([node.scope, *inner])


def _reads_weight(node: Node) -> bool:
    return any(value.is_weight for value in node.reads())


def _prefixes(scope: Scope) -> frozenset[Scope]:
    return frozenset([scope[:depth] for depth in range(1, len(scope) + 1)])


def unshare(graph: Graph) -> None:
    """Give each module its own copy of a cheap node that only exists to serve several of them."""
    nodes: list[Node] = []
    module_of = cache(_module_of)  # a wide join is asked once for each operand
    for node in graph.nodes:
        nodes.append(node)
        if not _is_worth_copying(node, module_of):
            continue
        nodes[-1:] = _copies(node, {user: module_of(user) for user in node.output.users})
    graph.nodes = nodes


def _copies(node: Node, homes: dict[Node, Scope]) -> list[Node]:
    """Replace the node by one in each scope. `homes` says which each user takes."""
    copies: dict[Scope, Node] = {}
    for user, position in list(node.output.uses):
        if (scope := homes[user]) not in copies:
            result = Value(type=node.output.type, elements=node.output.elements)
            copies[scope] = Node(node.op, node.inputs, [result], node.attributes, name=node.name, scope=scope)
        user.set_input(position, copies[scope].output)
    node.detach()
    return list(copies.values())


def localize_views(graph: Graph) -> None:
    """Make a view where it is used, if its tensor is there anyway. So only one of the two is passed."""
    module_of, nodes = cache(_module_of), list[Node]()

    @cache
    def reach(tensor: Value) -> frozenset[Scope]:
        """The modules that take the tensor for more than a view."""
        return frozenset().union(*(_prefixes(module_of(u)) for u in tensor.users if u.op not in REARRANGING))

    for node in graph.nodes:
        nodes.append(node)
        is_view = node.op in REARRANGING and "contiguous" not in node.attributes
        if not is_view or any(value.data is None for value in node.operands[1:]):
            continue
        users = {user: module_of(user) for user in node.output.users}
        if node.operands[0].data is not None or set(users.values()) <= {node.scope}:
            continue
        is_own = any(is_within(user.scope, node.scope) for user in users)
        homes = {
            user: _home_of_view(node, scope, reach(node.operands[0]), module_of) if is_own else node.scope
            for user, scope in users.items()
        }
        if set(homes.values()) != {node.scope}:
            nodes[-1:] = _copies(node, homes)
    graph.nodes = nodes


def sink_fills(graph: Graph) -> None:
    """A tensor that is made from sizes alone is made in the one module that takes it."""
    for node in graph.nodes:
        if node.op in ("ConstantOfShape", "Range") and all(map(_is_size, node.operands)):
            home = common_scope(map(_module_of, node.output.users))
            if is_within(home, node.scope) and not any(name.isdigit() for name in home[len(node.scope) :]):
                node.scope = home


def _is_size(value: Value) -> bool:
    return value.producer.op == SIZES if value.producer else value.data is not None


def _home_of_view(
    view: Node, user: Scope, reach: frozenset[Scope], module_of: Callable[[Node], Scope]
) -> Scope:
    home = max(_prefixes(user) & reach, key=len, default=())
    if is_within(home, view.scope):
        return home
    left = view.scope[: len(common_scope([view.scope, user])) + 1]
    leaves_anyway = any(not is_within(module_of(other), left) for other in view.operands[0].users)
    return home if leaves_anyway and not is_within(user, view.scope) else view.scope


def _module_of(node: Node) -> Scope:
    """The node's scope, less the name of the layer that it is."""
    if not weights_of(node):
        return node.scope
    return node.scope[: -2 if node.scope[-1:] and node.scope[-1].isdigit() else -1]


def _is_worth_copying(node: Node, module_of: Callable[[Node], Scope]) -> bool:
    """Whether several modules use the node, and each could make it from what it is passed anyway."""
    if node.op not in _REPEATABLE or len(node.output.uses) < 2:
        return False
    if _reads_weight(node) or any(value.uses for value in node.outputs[1:]):
        return False
    scopes = {module_of(user) for user in node.output.users}
    depth = len(common_scope(scopes))
    if len(scopes) < 2 or any(len(scope) == depth for scope in scopes):
        return False
    passed = {user.scope[: depth + 1] for user in node.operands[0].users if user is not node}
    return node.op == "ConstantOfShape" or all(scope[: depth + 1] in passed for scope in scopes)


def hoist_shared(graph: Graph, host: set[Value]) -> None:
    """Move what one item of a list computes for others too, without its weights, out of the list.

    Exporters leave a mask in the first layer that needs it.
    """
    reaches = _reaches(graph)
    movable = [node for node, reach in reaches.items() if reach != node.scope or node.output in host]
    if not movable:
        return
    weighted = {prefix for reach in set(reaches.values()) for prefix in _prefixes(reach)}
    readers = readers_in(graph)
    for node in reversed(movable):
        scopes = [user.scope for value in node.outputs for user in readers[value]]
        if scopes and node.output in host:
            node.scope = common_scope(scopes)
        elif scopes and node.op != DIM:
            target = common_scope([node.scope, *scopes])
            left = (node.scope[: depth + 1] for depth in range(len(target), len(node.scope)))
            item = next((scope for scope in left if scope[-1][-1:].isdigit()), None)
            if item is not None and item in weighted and not is_within(reaches[node], item):
                node.scope = target


def _reaches(graph: Graph) -> dict[Node, Scope]:
    """For each node, the innermost module around it on whose own weights its result depends."""
    reaches: dict[Node, Scope] = {}
    for node in graph.nodes:
        before = [reaches[value.producer] for value in node.reads() if value.producer]
        if node.scope in before or _reads_weight(node):
            reaches[node] = node.scope
        else:
            reaches[node] = max((common_scope([node.scope, reach]) for reach in before), key=len, default=())
    return reaches


def readers_in(graph: Graph) -> dict[Value, list[Node]]:
    """The graph's own nodes that take each value, be it inside a subgraph."""
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for value in node.reads():
            readers[value].append(node)
    return readers


def hoist_from_calls(graph: Graph) -> None:
    """Move what the first call of a module computes for the later ones too out of the module."""
    if not any(value.is_weight for node in graph.nodes for value in node.operands if len(value.uses) > 1):
        return
    calls = Counter((weight, node.scope) for node in graph.nodes for weight in weights_of(node))
    once = {prefix for (_, scope), count in calls.items() if count == 1 for prefix in _prefixes(scope)}
    repeated = {prefix for _, scope in calls for prefix in _prefixes(scope)} - once
    if not repeated:
        return
    learned: set[Value] = set()
    for node in graph.nodes:
        if any(value.trainable or value in learned for value in node.reads()):
            learned.update(node.outputs)
    moved: set[Node] = set()
    for node in reversed(graph.nodes):
        module = min(_prefixes(node.scope) & repeated, key=len, default=None)
        if module is None or not node.outputs or node.output in learned or _reads_weight(node):
            continue
        users = [user for value in node.outputs for user in value.users]
        alike = Counter((user.op, user.scope) for user in users if not learned.isdisjoint(user.outputs))
        if not moved.isdisjoint(users) or max(alike.values(), default=0) > 1:
            node.scope = module[:-1]
            moved.add(node)


def sink_splits(graph: Graph) -> None:
    """An optimizer's Split has no scope. It belongs to the module that takes all of its parts."""
    for node in graph.nodes:
        if node.op == "Split" and not node.scope and node.operands[0].data is None:
            users = {user for value in node.outputs for user, _ in value.uses}
            node.scope = common_scope(map(_module_of, users))


def hoist_opening_sums(graph: Graph) -> None:
    """A module that begins by adding two inputs is given their sum, if its twin elsewhere takes only one."""
    sums = {node.scope: node for node in graph.nodes if node.op == "Add" and _opens_its_module(node)}
    if not sums:
        return
    names = {scope[-1] for scope in sums}
    layers: dict[Scope, set[Scope]] = defaultdict(set)
    for node in filter(weights_of, graph.nodes):
        for depth in (depth for depth, name in enumerate(node.scope, 1) if name in names):
            layers[node.scope[:depth]].add(node.scope[depth - 1 :])
    plain = {frozenset(found) for scope, found in layers.items() if scope not in sums}
    for scope, node in sums.items():
        if frozenset(layers[scope]) in plain:
            node.scope = scope[:-1]


def _opens_its_module(node: Node) -> bool:
    if not node.scope or node.scope[-1].isdigit() or any(value.data is not None for value in node.operands):
        return False
    near = (other for value in node.operands for other in (value.producer, *value.users))
    return not any(other and other is not node and is_within(other.scope, node.scope) for other in near)


def hoist_joins(graph: Graph) -> None:
    """A module that only joins the tensors that it is given takes them joined, however many they are."""
    for node in graph.nodes:
        if node.op != "Concat" or not node.scope or not _grows(node):
            continue
        makers = [value.producer for value in node.operands[1:]]
        siblings = common_scope([node.scope, *(maker.scope for maker in makers if maker)])
        item = node.scope[: len(siblings) + 1]
        others = (user for value in node.operands for user in value.users if user is not node)
        if not any(is_within(user.scope, item) for user in others):
            node.scope = siblings


def _grows(join: Node) -> bool:
    """Whether another join has the same operands and one more."""
    return any(
        user.op == "Concat" and user.operands[:-1] == join.operands for user in join.operands[-1].users
    )

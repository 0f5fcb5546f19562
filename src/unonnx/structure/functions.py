"""Cutting the graph into the functions of the module tree."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise

from unonnx.ir.graph import Graph, Model, Node, Scope, Value
from unonnx.ir.paths import is_within, without_numbers
from unonnx.structure.calls import split_calls
from unonnx.structure.discover.keys import weights_of
from unonnx.structure.discover.scopes import has_authors_scopes
from unonnx.structure.order import ordered
from unonnx.structure.schedule import cluster
from unonnx.structure.tree import Function, Member, Tree, is_index

SMALLEST_WEIGHTLESS = 6  # nodes; anything shorter reads better in place
_SMALLEST_FRAGMENT = 3


def cut_into_functions(model: Model, tree: Tree) -> None:
    cutter = _Cutter(model, tree)
    main = Function(tree.root, model.graph.inputs, model.graph.outputs)
    tree.root.functions.append(main)
    main.steps = cutter.graph_steps(model.graph, tree.root)
    for module in cutter.modules.values():
        _put_usual_call_first(module.functions)
    _match_short_lists([member for member in tree.root.branches() if member.is_list], cutter.is_authors)


def _match_short_lists(lists: list[Member], is_authors: bool) -> None:
    """A list of one item is written like the longer ones in like modules, so that all share a class."""
    peers: dict[Hashable, list[Member]] = defaultdict(list)
    for held in lists:
        if not is_authors and held.parent is not None and len(held.parent.children) > 1:
            peers[held.name, frozenset(held.parent.children)].append(held)
        if any(name[-1:].isdigit() for name in held.path[:-1]):
            peers[without_numbers(held.path)].append(held)
    for alike in peers.values():
        calls = {held: [call for item in held.children.values() for call in item.functions] for held in alike}
        if any(len({call.module for call in found}) > 1 for found in calls.values()):
            are_chains = all(map(_is_chain, calls.values()))
            for held in alike:
                held.has_long_peer = True
                held.is_called |= are_chains and len(calls[held]) == 1


def _is_chain(calls: list[Function]) -> bool:
    """Whether each takes only the result of the one before, which nothing else takes."""
    if not all(len(call.inputs) == len(call.outputs) == 1 for call in calls):
        return False
    return all(
        before.outputs == call.inputs
        and all(is_within(u.scope, call.module.path) for u in call.inputs[0].users)
        for before, call in pairwise(calls)
    )


def _put_usual_call_first(functions: list[Function]) -> None:
    """The first is `forward`. A cell's first call is often another, for its state is a constant."""
    if len(functions) < 2:
        return
    kinds = Counter((len(function.inputs), len(function.steps)) for function in functions)
    functions.sort(key=lambda function: -kinds[len(function.inputs), len(function.steps)])


class _Cutter:
    def __init__(self, model: Model, tree: Tree) -> None:
        self.tree = tree
        self.is_authors = has_authors_scopes(model)
        self.reads: dict[Node | Function, list[Value]] = {}  # the variables that each step takes
        self.population = Counter(node.scope for node in tree.steps_among(model.graph.walk()))
        sizes: Counter[Scope] = Counter()
        for scope, count in self.population.items():
            for depth in range(1, len(scope) + 1):
                sizes[scope[:depth]] += count
        weighted = {member.path for member in tree.root.walk() if member.is_called or not member.is_empty}
        for scope, size in sizes.items():
            if scope not in weighted and size >= SMALLEST_WEIGHTLESS and (member := self._open(scope)):
                weighted.update(member.path[:depth] for depth in range(1, len(scope) + 1))
        self.modules: dict[Scope, Member] = {}
        for member in tree.root.branches():
            if member.path not in weighted or member.parent is None:
                continue
            names = [name for name, child in member.children.items() if child.path in weighted]
            member.is_list = _is_list(member, names)
            if not member.is_list and sizes[member.path]:
                self.modules[member.path] = member

    def _open(self, scope: Scope) -> Member | None:
        member = self.tree.root
        for name in scope:
            if (member := member.child(name)).is_leaf:
                return None
        return member

    def _variables(self, values: Iterable[Value]) -> list[Value]:
        """The variables that these values need. A host value is replaced by its operands."""
        found: list[Value] = []
        for value in values:
            if value in self.tree.host and value.producer is not None:
                found += self._variables(value.producer.operands)
            elif value.data is None:
                found.append(value)
        return found

    def graph_steps(self, graph: Graph, module: Member) -> list[Node | Function]:
        nodes = self.tree.steps_among(graph.nodes)
        for node in nodes:
            self.reads[node] = self._variables(node.reads())
        return self._steps(nodes, self._variables(graph.outputs), module)

    def _steps(self, nodes: list[Node], outputs: Sequence[Value], module: Member) -> list[Node | Function]:
        callees = {scope: self._callee(scope, module) for scope in {node.scope for node in nodes}}
        if not any(callees.values()):
            return self._finished([*reversed(nodes)], outputs, module)
        own = set(nodes)
        sources = {n: [v.producer for v in self.reads[n] if v.producer in own] for n in nodes}
        group_of: dict[Node, Hashable] = {node: callees[node.scope] or node for node in nodes}
        runs = cluster(nodes, group_of, sources, lambda knot: self._adopter(knot, group_of))
        runs = [call for run in runs for call in self._calls(run, group_of[run[0]])]
        run_counts = Counter(group_of[run[0]] for run in runs)
        run_of = {node: index for index, run in enumerate(runs) for node in run}
        shared = {v for n in nodes for v in self.reads[n] if run_of.get(v.producer) != run_of[n]}  # type: ignore[arg-type]
        shared.update(outputs)

        steps: list[Node | Function] = []
        for run in runs:
            callee = group_of[run[0]]
            results = [value for node in run for value in node.outputs if value in shared]
            if (
                isinstance(callee, Member)
                and results
                and not self._is_slight(run, callee, run_counts[callee])
            ):
                steps.append(self._function(callee, run, results))
            else:
                steps += run
        return self._finished(steps, outputs, module)

    def _finished(
        self, steps: list[Node | Function], outputs: Sequence[Value], module: Member
    ) -> list[Node | Function]:
        for step in steps:
            if isinstance(step, Node):
                self._find_list_item(step, module)
                for graph in step.subgraphs:
                    self.tree.subgraphs[graph] = self.graph_steps(graph, module)
        return ordered(steps, outputs, self.reads, self.tree, module)

    def _calls(self, run: list[Node], callee: Hashable) -> list[list[Node]]:
        if not isinstance(callee, Member):
            return [run]
        return split_calls(run, callee.path, self.reads, is_authors=self.is_authors)

    def _adopter(self, knot: list[Node], group_of: dict[Node, Hashable]) -> Member | None:
        """The module that takes in unscoped nodes which run between its own. None if it is called twice."""
        modules = {group for node in knot if isinstance(group := group_of[node], Member)}
        strays = [node for node in knot if group_of[node] is node]
        uses = Counter((weight, node.scope) for node in knot for weight in weights_of(node))
        is_one_call = len(modules) == 1 and max(uses.values(), default=0) == 1
        can_move = not any(node.subgraphs or weights_of(node) or node in self.tree.layers for node in strays)
        return modules.pop() if is_one_call and can_move else None

    def _is_slight(self, run: list[Node], callee: Member, runs: int) -> bool:
        """Whether it is short, and holds nothing or is less than a whole call, which uses every layer."""
        if len(run) >= _SMALLEST_FRAGMENT:
            return False
        if runs == 1:
            return not callee.is_called and not any(member.is_leaf for member in callee.walk())
        layers = {member for member in callee.walk() if member.layer}
        return not layers or layers != {self.tree.layers[node] for node in run if node in self.tree.layers}

    def _callee(self, scope: Scope, module: Member) -> Member | None:
        if len(scope) == len(module.path) or not is_within(scope, module.path):
            return None
        below = (scope[:depth] for depth in range(len(module.path) + 1, len(scope) + 1))
        return next((self.modules[path] for path in below if path in self.modules), None)

    def _function(self, module: Member, nodes: list[Node], results: list[Value]) -> Function:
        function = Function(module, [], _main_first(module, results) if len(results) > 1 else results)
        function.steps = self._steps(nodes, function.outputs, module)
        own = set(nodes)
        taken = {v: None for step in function.steps for v in self.reads[step] if v.producer not in own}
        function.inputs = self.reads[function] = list(taken)
        module.functions.append(function)
        return function

    def _find_list_item(self, node: Node, module: Member) -> None:
        """Note a node that was a whole item of one of the module's lists, such as an nn.ReLU."""
        scope = node.scope
        if self.population[scope] != 1 or not is_within(scope, module.path) or node in self.tree.layers:
            return
        owner = module
        for name in scope[len(module.path) : -1]:
            if name not in owner.children or not (owner := owner.children[name]).is_list:
                return
        if owner is not module and is_index(scope[-1]) and owner.child(scope[-1]).is_empty:
            self.tree.list_items[node] = owner.child(scope[-1])


def _is_list(member: Member, names: list[str]) -> bool:
    if (
        member.is_branch
        or not names
        or not all(map(is_index, names))
        or max(map(int, names)) > 4 * len(names) + 8
    ):
        return False
    weights = [member.children[name].weight for name in names]
    return not any(weights) or (all(w and w.trainable for w in weights) and max(map(int, names)) < len(names))


def _main_first(module: Member, results: list[Value]) -> list[Value]:
    """What is computed last is the main result. Not so in a pyramid, or in tables such as cos and sin."""
    last = None if _is_pyramid(module, results) or not module.parameter_count else results[-1].producer
    return sorted(results, key=lambda value: (value.producer is not last, _output_position(value)))


def _is_pyramid(module: Member, results: list[Value]) -> bool:
    shapes = {value.shape or () for value in results}
    if len(shapes) < len(results) or {len(shape) for shape in shapes} != {4}:
        return False
    # Of two maps, one that leads to the other is only kept for later.
    return len(results) > 2 or not any(is_within(user.scope, module.path) for user in results[0].users)


def _output_position(value: Value) -> int:
    return min((position for node, position in value.uses if node.op == "unonnx.Return"), default=-1)

"""Applying rules until none applies, with dead code and common subexpressions removed on the way."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from unonnx.errors import ShapeError
from unonnx.ir.graph import Graph, Model, Node, Value
from unonnx.ir.ops.signatures import ATTENTION, SIZES, schema
from unonnx.ir.ops.traits import CONTROL_FLOW, RANDOM, REDUCING
from unonnx.ir.paths import common_scope
from unonnx.ir.tensor import Data
from unonnx.ir.types import DType
from unonnx.passes.engine.builder import Builder, Replacement, Rule, replace
from unonnx.passes.engine.known_elements import known_elements
from unonnx.passes.engine.match import Rules
from unonnx.passes.engine.queries import axes_of, same_layer
from unonnx.passes.engine.symbols import Symbols
from unonnx.passes.engine.worklist import Worklist
from unonnx.progress import tracked
from unonnx.shapes.inference import infer_node

# Sizes cost nothing to repeat, and sharing them would tie modules together.
_NEVER_MERGED = RANDOM | CONTROL_FLOW | {SIZES}
_COMPARED_BY_CONTENT = 4096  # elements
_SPARE_REWRITES = 100

Seen = dict[Hashable, Node]  # the nodes of one graph, by `_key`


def apply_rules(model: Model, rules: Rules, *, merge: bool = True, untried: Rules | None = None) -> bool:
    """Sweep until nothing changes, and say whether anything did. A sweep sees its own results at once.

    The first sweep offers every node to `untried`, by default all the rules. Those that have been applied
    before, and all of them in later sweeps, meet only the nodes near a change.
    """
    bound = _Bound(model)
    first = sweep = _Sweep(model, rules, untried or rules, Worklist(), bound, merge)
    while worklist := sweep.run():
        sweep = _Sweep(model, rules, None, worklist, bound, merge)
    return bool(first.removed)


class _Line(NamedTuple):
    """The rules that led to a node, from the latest back."""

    length: int
    rule: Rule
    earlier: _Line | None


class _Bound:
    """Rules that never finish make an endless line of nodes, each the replacement of the one before.

    One that moves a node along the graph takes a step for each node, so the limit grows with the graph.
    """

    def __init__(self, model: Model) -> None:
        self.limit = _SPARE_REWRITES + sum(1 for _ in model.graph.walk())
        self.lines: dict[Node, _Line] = {}

    def record(self, rule: Rule, old: Node, new: list[Node]) -> None:
        earlier = self.lines.pop(old, None)
        line = _Line(earlier.length + 1 if earlier else 1, rule, earlier)
        if line.length > self.limit:
            names = set()
            for _ in range(_SPARE_REWRITES // 2):
                names.add(f"{line.rule.__module__}.{line.rule.__name__}")
                line = line.earlier or line
            raise RuntimeError(f"rewriting does not end at {old}. Still firing: {', '.join(sorted(names))}")
        for node in new:
            self.lines[node] = line


class _Sweep:
    def __init__(
        self,
        model: Model,
        rules: Rules,
        untried: Rules | None,
        worklist: Worklist,
        bound: _Bound,
        merge: bool,
    ) -> None:
        self.model, self.rules, self.untried, self.worklist = model, rules, untried, worklist
        self.bound, self.merge = bound, merge
        self.removed: set[Node] = set()
        self.stale: set[Node] = set()  # more is known about an input than when the node was typed
        self.symbols = Symbols(model, self.removed)
        self.activations = _Activations()
        # The first node of each operator on a value, until a second one gives a reason to compare them.
        self.firsts: dict[tuple[str, Value | None], tuple[Node, Seen] | None] = {}

    def run(self) -> Worklist:
        """What the next sweep must look at."""
        self._visit(self.model.graph, [{}])
        return self.worklist.following()

    def _visit(self, graph: Graph, seen: list[Seen]) -> None:
        """`seen` begins with this graph's, and goes outward."""
        self._remove_unused([node for node in graph.nodes if not (node.outputs and node.output.uses)])
        kept: list[Node] = []
        pending: list[Node] = []  # new nodes, which go first
        removed, stale = self.removed, self.stale
        b = Builder(self.model, graph.sink, self.symbols)
        with self.symbols.inside(graph):
            old = iter(tracked(graph.nodes))
            while node := pending.pop() if pending else next(old, None):
                if not node.outputs or not node.output.uses:
                    self._remove_unused([node])
                if node in removed:
                    continue
                if node in stale:
                    self._retype(node)
                is_due = self.untried is self.rules or self.worklist.wants(node)
                rules = self.rules if is_due else self.untried
                result = None if rules is None else self._by_rule(b, node, rules)
                if result is None and self.merge:
                    result = self._by_twin(node, seen)
                if result is not None:
                    self.worklist.added(b.nodes)
                    self._replace(node, result)
                    pending += reversed(b.nodes)
                    b.nodes = []
                    continue
                if node.subgraphs:
                    for subgraph in node.subgraphs:
                        self._visit(subgraph, [{}, *seen])
                    if any(subgraph.sink in stale for subgraph in node.subgraphs):
                        self._retype(node)
                kept.append(node)
                self.symbols.add(node.outputs)
                self.activations.unseen.append(node)
        graph.nodes = [node for node in kept if node not in removed]

    def _by_rule(self, b: Builder, node: Node, offered: Rules) -> Replacement:
        rules = offered.candidates(node)
        if len(node.outputs) > 1 or node.output.elements is not None:
            rules = (known_elements, *rules)
        b.origin = node
        for rule in rules:
            b.scope = node.scope
            if (result := rule(b, node)) is not None:
                self.bound.record(rule, node, b.nodes)
                return result
            if b.nodes:
                b.discard()
        return None

    def _by_twin(self, node: Node, seen: list[Seen]) -> Replacement:
        place = node.op, _first_variable(node)
        if place not in self.firsts:
            self.firsts[place] = node, seen[0]
            return None
        if not _is_pure(node):
            return None
        if first := self.firsts[place]:
            self.firsts[place] = None
            if first[0] not in self.removed and _is_pure(first[0]):
                first[1][_key(first[0])] = first[0]
        key = _key(node)
        twin = next((level[key] for level in seen if key in level), None)
        if (
            twin is None
            or twin in self.removed
            or _key(twin) != key
            or self._belongs_to_its_layer(twin, node)
        ):
            seen[0][key] = node
            return None
        twin.scope = common_scope([twin.scope, node.scope])
        return twin.outputs

    def _belongs_to_its_layer(self, twin: Node, node: Node) -> bool:
        """Equal nodes on an activation are not merged across layers, so that the layers stay alike."""
        return not same_layer(twin, node) and self.activations.reach(node)

    def _replace(self, node: Node, result: Value | Iterable[Value | None]) -> None:
        values = [result] if isinstance(result, Value) else list(result)
        before = [(old.type, old.elements, list(old.uses)) for old in node.outputs]
        read = node.reads()
        sources = [value.producer for value in read]
        self.worklist.used(read, -1)
        for old, new in zip(node.outputs, values, strict=False):
            if new is not None:
                self.worklist.changed([new])
                # An earlier node's result has users behind the sweep, and its producer has not met these.
                self.worklist.used([new] if new.uses else [], len(old.uses))
        replace(node, values)
        self.removed.add(node)
        for (old_type, elements, uses), new in zip(before, values, strict=False):
            if new is not None and (new.type != old_type or (new.data is not None and _has_gaps(elements))):
                self.stale.update(user for user, _ in uses)
        self._remove_unused(sources)

    def _retype(self, node: Node) -> None:
        before = [(value.type, value.elements) for value in node.outputs]
        # The node may sit in a branch that is never taken at these shapes.
        with suppress(ShapeError):
            infer_node(self.model, node)
        for value, known in zip(node.outputs, before, strict=True):
            if (value.type, value.elements) != known:
                self.stale.update(user for user, _ in value.uses)
                self.worklist.changed([value])

    def _remove_unused(self, pending: list[Node | None]) -> None:
        while pending:
            node = pending.pop()
            if node is None or node in self.removed or (node.outputs and node.output.uses):
                continue
            if not any(value.uses for value in reversed(node.outputs)):
                self.worklist.used(read := node.reads(), -1)
                pending += [value.producer for value in read]
                node.detach()
                self.removed.add(node)


class _Activations:
    """The values downstream of a weight matrix, as no mask or position is. Few sweeps ever ask."""

    def __init__(self) -> None:
        self.unseen: list[Node] = []  # in running order
        self._values: set[Value] = set()

    def reach(self, node: Node) -> bool:
        for earlier in self.unseen:
            if any(v in self._values or (v.trainable and v.tensor.rank > 1) for v in earlier.operands):
                self._values.update(earlier.outputs)
        self.unseen.clear()
        return not self._values.isdisjoint(node.operands)


def _has_gaps(elements: tuple[object, ...] | None) -> bool:
    return elements is None or not all(isinstance(element, int) for element in elements)


def _is_pure(node: Node) -> bool:
    """Nothing is assumed about an operator from a plug-in."""
    if node.op == ATTENTION:
        return not node.attribute("dropout")
    return node.op not in _NEVER_MERGED and (node.op.startswith("unonnx.") or schema(node.op) is not None)


def _first_variable(node: Node) -> Value | None:
    """The first operand that only equals itself."""
    for value in node.operands:
        if value.data is None and (value.producer is None or value.producer.op != SIZES):
            return value
    return None


def _key(node: Node) -> Hashable:
    attributes = frozenset((name, _attribute_key(given)) for name, given in node.attributes.items())
    inputs = list(map(_value_key, node.inputs))
    if node.op in REDUCING and (axes := axes_of(node.input("axes"), node.operands[0].shape)):
        inputs[1] = frozenset(axes)
    return node.op, len(node.outputs), attributes, *inputs


def _value_key(value: Value | None) -> Hashable:
    if value is None or value.is_weight:
        return value
    if value.data is not None:
        return _attribute_key(value.data)
    if value.producer is not None and value.producer.op == SIZES:
        return value.type, value.elements or value
    return value


def _attribute_key(given: Any) -> Hashable:
    if not isinstance(given, Data):
        return repr(given)  # which tells 0.0 from -0.0
    if given.size > _COMPARED_BY_CONTENT or given.dtype == DType.STRING:
        return given
    return given.dtype, given.shape, given.load().tobytes()

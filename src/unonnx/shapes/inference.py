"""The walk over a graph that gives every value a type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import filterfalse, islice
from typing import cast

from unonnx.errors import ShapeError
from unonnx.ir.dims import Dim, Formula, Symbol, as_atom, substitute, symbol, symbols
from unonnx.ir.graph import Graph, Model, Node
from unonnx.ir.types import UNKNOWN, TensorType, Type
from unonnx.progress import tracked
from unonnx.shapes import rules as rules  # importing them registers them
from unonnx.shapes.constraints import apply_schema
from unonnx.shapes.elements import elements_of
from unonnx.shapes.facts import Facts
from unonnx.shapes.lattice import ANY, forget, map_dims
from unonnx.shapes.registry import find_rule
from unonnx.shapes.rule_context import CannotTell, Context, Outcome

_LOOKAHEAD = 64  # nodes
_MOST_PASSES = 100  # over one subgraph; those of nested ones multiply


def infer(model: Model) -> None:
    """Type every value from the types of the inputs. It can run again after the graph has changed."""
    first = Inference(model)
    first.run()
    # torch.export puts `min(length, 512)` first, and a later node may show that the length is no more.
    if any(_is_decided(node, first.facts) for node in model.graph.nodes if node.op == "Min"):
        again = Inference(model)
        again.facts.sizes = [size for size in first.facts.sizes if symbols(size).isdisjoint(first.fresh)]
        again.run()


def _is_decided(least: Node, facts: Facts) -> bool:
    """Whether the facts at the end of the graph give this Min of sizes a simpler result than it has."""
    options = [size for value in least.operands for size in elements_of(value) or [None]]
    if least.output.elements is None or len(options) != len(least.operands) or None in options:
        return False
    return (facts.minimum(*cast(list[Dim], options)),) != least.output.elements


def infer_node(model: Model, node: Node) -> None:
    """Type one node's outputs, and its subgraphs. What the file's own nodes assume is on record by then."""
    Inference(model, records=False).visit(node)


class Inference:
    """One run for the compiler. Formulas become code, so a long one is replaced by a fresh symbol."""

    for_compiler = True
    longest_formula = 72

    def __init__(self, model: Model, *, records: bool = True) -> None:
        self.model = model
        self.records = records
        self._depth = 0  # of subgraphs
        self.facts = Facts()
        self.fresh: dict[str, Node] = {}  # each symbol made in this run, and where
        self.failed_branches: dict[Node, ShapeError] = {}  # why a branch that may be taken cannot run
        self._trying = False
        self._passes: dict[Graph, int] = {}
        self._lengths: dict[Formula, int] = {}
        self._unused: set[Node] = set()

    def run(self) -> None:
        if self.for_compiler:
            _find_unused(self.model.graph, self._unused)
        for position in tracked(range(len(self.model.graph.nodes))):
            self._step(self.model.graph.nodes, position)

    def _step(self, nodes: list[Node], position: int) -> None:
        node = nodes[position]
        if node in self._unused:
            self._visit_unused(node)
            return
        self.visit(node)
        if node.op == "If" and not self._trying and _has_open_rank(node) and self.may_repeat(node):
            self._rule_out_a_branch(nodes, position)

    def _visit_unused(self, node: Node) -> None:
        """A runtime may skip it, so it sets no limit on any size."""
        facts, records = self.facts, self.records
        self.facts, self.records = replace(facts, least=dict(facts.least), settled=set()), False
        try:
            self.visit(node)
        finally:
            self.facts, self.records = facts, records

    def may_repeat(self, node: Node) -> bool:
        """Whether this node's subgraphs are still below the limit on how often they are typed."""
        return all(self._passes.get(graph, 0) < _MOST_PASSES for graph in node.subgraphs)

    def _rule_out_a_branch(self, nodes: list[Node], position: int) -> None:
        """Where the nodes that follow cannot run after one branch, the model only runs through the other.

        Exporters write `squeeze(axis)` as an If on the size, which would leave all later ranks unknown.
        """
        condition = nodes[position].operands[0]
        if condition.elements is not None or condition.producer not in nodes[:position]:
            return
        possible = []
        for outcome in (0, 1):
            condition.elements = (outcome,)
            if self._can_run(nodes[position : position + _LOOKAHEAD]):
                possible.append(outcome)
        condition.elements = tuple(possible) if len(possible) == 1 else None
        self.visit(nodes[position])

    def _can_run(self, nodes: list[Node]) -> bool:
        outer, self.facts, self._trying = self.facts, self.facts.copy(), True
        try:
            for node in filterfalse(self._unused.__contains__, nodes):
                self.visit(node)
        except ShapeError:
            return False
        finally:
            self.facts, self._trying = outer, False
        return True

    def visit(self, node: Node) -> None:
        for output in node.outputs:
            output.elements = None
        self.failed_branches.pop(node, None)
        apply_schema(node, check_allowed=not self.for_compiler)
        context = Context(self, node)
        rule = self.model.shape_rules.get(node.op) or find_rule(node.op, node.version)
        if rule is None:
            self.without_rule(context)
            return
        try:
            rule(context)
        except (CannotTell, OverflowError):
            return

    def without_rule(self, context: Context) -> None:
        for position, output in enumerate(context.node.outputs):
            if output.declared is not None:
                context.set_type(map_dims(output.declared, lambda _: ANY), position)
        for graph in context.node.subgraphs:
            self.subgraph(graph, [forget(value.declared or UNKNOWN) for value in graph.inputs])

    def subgraph(self, graph: Graph, inputs: Sequence[Type]) -> Outcome:
        """Type a subgraph for these inputs. A node that cannot run leaves its outputs unknown."""
        outer, known, error = self.facts, len(self.fresh), None
        self.facts = outer.copy()
        self._passes[graph] = self._passes.get(graph, 0) + 1
        self._depth += 1
        for value, type_ in zip(graph.inputs, inputs, strict=True):
            value.type, value.elements = type_, None
            if isinstance(type_, TensorType):
                value.type = map_dims(type_, lambda dim: self.fresh_dim(graph.sink) if dim == ANY else dim)
        for position in range(len(graph.nodes)):
            try:
                self._step(graph.nodes, position)
            except ShapeError as raised:
                error = error or raised
        self.facts = outer
        self._depth -= 1
        return Outcome(frozenset(islice(reversed(self.fresh), len(self.fresh) - known)), error)

    def assume(self, condition: Dim) -> bool:
        """Take it that `condition` is 0 or more, if that is proved or can be asserted of the inputs."""
        if not isinstance(condition, Formula) or self.facts.le(0, condition):
            return self.facts.le(0, condition)
        if not self.records or self._trying:
            return True
        for formula, short in reversed(self.facts.named.items()):
            if isinstance(formula, Formula):  # it was too long, and got a symbol
                condition = substitute(condition, {str(short): formula})
        if not isinstance(condition, Formula) or not self.can_assert(condition):
            return False
        self.model.assumed.conditions[condition] = None
        return True

    def can_assert(self, condition: Formula) -> bool:
        """A subgraph may never run, so what it needs is not asked of the inputs."""
        return not self._depth and all(symbol(name) in self._given for name in symbols(condition))

    @cached_property
    def _given(self) -> set[Dim]:
        return {size for value in self.model.graph.inputs for size in value.shape or ()}

    def matches(self, a: Dim, b: Dim) -> bool:
        """Hears of two sizes that a node needs equal, or broadcasts. True takes them to be equal."""
        return False

    def rely_on(self, size: Dim) -> None:
        """Hears of a formula whose value a node counts on, such as a remainder that must be 0."""

    def fresh_dim(self, node: Node) -> Dim:
        dim = self.model.fresh_dim()
        self.fresh.update(dict.fromkeys(symbols(dim), node))
        return dim

    def is_too_long(self, dim: Formula) -> bool:
        if isinstance(as_atom(dim), Symbol):
            return False
        if len(dim.terms) > self.longest_formula:
            return True
        if dim not in self._lengths:
            # Each name counts as a short one, so that renaming a dim changes nothing.
            text = str(dim)
            self._lengths[dim] = len(text) - sum(
                (len(n) - 4) * text.count(n) for n in symbols(dim) if len(n) > 4
            )
        return self._lengths[dim] > self.longest_formula


def _find_unused(graph: Graph, unused: set[Node]) -> None:
    """Add the nodes that lead to no output of their graph."""
    for node in reversed(graph.nodes):
        for value in node.outputs:
            if value.uses and not (unused and unused.issuperset(value.users)):
                break
        else:
            unused.add(node)
        for subgraph in node.subgraphs:
            if node in unused:
                unused.add(subgraph.sink)
            _find_unused(subgraph, unused)


def _has_open_rank(node: Node) -> bool:
    """Whether an If lost a rank that each of its branches knows."""
    results = zip(node.outputs, *(branch.outputs for branch in node.subgraphs), strict=False)
    return any(joined.shape is None and None not in (a.shape, b.shape) for joined, a, b in results)

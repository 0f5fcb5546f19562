"""Patterns as data, and sets of rules indexed by the operator at their root.

`P.Mul("x", P.Sigmoid("x"))` matches in either operand order. In a pattern a string binds any value,
and the same one wherever it recurs. A number matches a constant scalar, and a list holds alternatives.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Union

import numpy as np

from unonnx.ir.graph import Node, Value
from unonnx.ir.ops.traits import BROADCASTING, COMMUTATIVE
from unonnx.ir.paths import common_scope
from unonnx.passes.engine.builder import Builder, Replacement, Rule
from unonnx.passes.engine.queries import number

Pattern = Union["Op", str, float, Sequence["Pattern"]]


@dataclass(frozen=True, slots=True)
class Op:
    """A node, by its first output. Inputs beyond those listed are the rule's to check."""

    op: str
    inputs: tuple[Pattern, ...]
    attributes: Mapping[str, Any]
    name: str = ""

    def named(self, name: str) -> Op:
        """Also bind the output. Where the name recurs, so must the very same node."""
        return replace(self, name=name)


class _Patterns:
    def __call__(self, op: str, /, *inputs: Pattern, **attributes: Any) -> Op:
        return Op(op, inputs, attributes)

    def __getattr__(self, op: str) -> Callable[..., Op]:
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *inputs, **attributes: Op(op, inputs, attributes)


P = _Patterns()


@dataclass(slots=True)
class Match:
    values: Mapping[str, Value] = field(default_factory=dict)
    nodes: tuple[Node, ...] = ()  # the root first

    def __getitem__(self, name: str) -> Value:
        return self.values[name]

    def get(self, name: str) -> Value | None:
        return self.values.get(name)

    def node(self, name: str) -> Node:
        producer = self.values[name].producer
        assert producer is not None
        return producer

    @property
    def is_closed(self) -> bool:
        """Whether nothing else needs what the nodes below the root compute."""
        inner = (value for node in self.nodes[1:] for value in node.outputs)
        return all(user in self.nodes for value in inner for user, _ in value.uses)


def matches(pattern: Pattern, value: Value | None, so_far: Match | None = None) -> Iterator[Match]:
    """Every way in which `pattern` describes `value`."""
    found = so_far or Match()
    if value is None:
        return
    if isinstance(pattern, Op):
        yield from _match_node(pattern, value, found)
    elif isinstance(pattern, str):
        if pattern not in found.values:
            yield Match({**found.values, pattern: value}, found.nodes)
        elif found[pattern] is value:
            yield found
    elif isinstance(pattern, int | float):
        if is_near(value, pattern):
            yield found
    else:
        for alternative in pattern:
            yield from matches(alternative, value, found)


def is_near(value: Value | None, wanted: float) -> bool:
    """Whether a constant is `wanted`: exactly if that is a multiple of a half, else to six digits."""
    given = number(value)
    if value is None or not isinstance(given, int | float) or given == wanted:
        return bool(given == wanted)
    if not value.dtype.is_float or math.isinf(wanted) or 2 * wanted == int(2 * wanted):
        return False
    return is_close(given, wanted) or given == np.array(wanted, value.dtype.numpy).item()


def is_close(given: float, wanted: float) -> bool:
    return math.isclose(given, wanted, rel_tol=3e-6)


def scaled(pattern: Pattern, factor: float) -> list[Op]:
    return [P.Mul(pattern, factor), P.Div(pattern, 1 / factor)]


def squared(pattern: str) -> list[Op]:
    return [P.Pow(pattern, 2), P.Mul(pattern, pattern)]


def _match_node(pattern: Op, value: Value, found: Match) -> Iterator[Match]:
    node = value.producer
    if node is None or node.op != pattern.op or node.output is not value:
        return
    if pattern.name in found.values:
        yield from matches(pattern.name, value, found)
        return
    if len(node.inputs) < len(pattern.inputs) or (node.op in COMMUTATIVE and len(node.inputs) != 2):
        return
    if any(node.attribute(name) != wanted for name, wanted in pattern.attributes.items()):
        return
    found = Match(
        {**found.values, pattern.name: value} if pattern.name else found.values, (*found.nodes, node)
    )
    yield from _match_all(pattern.inputs, node.inputs, found)
    if node.op in COMMUTATIVE:
        yield from _match_all(pattern.inputs, node.inputs[::-1], found)


def _match_all(patterns: Sequence[Pattern], values: Sequence[Value | None], found: Match) -> Iterator[Match]:
    if not patterns:
        yield found
        return
    for partial in matches(patterns[0], values[0], found):
        yield from _match_all(patterns[1:], values[1:], partial)


# A node's operator, then the ancestries of its first inputs. The rules that may match are cached by it.
Ancestry = tuple[Any, ...]
_ANCESTRY_INPUTS = 3
_ANCESTRIES_KEPT = 4096


def ancestry_of(node: Node) -> Ancestry:
    found: list[Any] = [node.op]
    for value in node.inputs[:_ANCESTRY_INPUTS]:
        if value is None or (source := value.producer) is None:
            found.append(())
            continue
        inner: list[Any] = [source.op]
        for operand in source.inputs[:_ANCESTRY_INPUTS]:
            inner.append((operand.producer.op,) if operand and operand.producer else ())
        found.append(tuple(inner))
    return tuple(found)


def _may_match(pattern: Pattern, ancestry: Ancestry) -> bool:
    if not isinstance(pattern, Op):
        if isinstance(pattern, str | int | float):
            return isinstance(pattern, str) or not ancestry
        return any(_may_match(alternative, ancestry) for alternative in pattern)
    if ancestry[:1] != (pattern.op,):
        return False
    orders = [ancestry[1:], ancestry[:0:-1]] if pattern.op in COMMUTATIVE else [ancestry[1:]]
    return any(all(map(_may_match, pattern.inputs, order)) for order in orders)


MatchRule = Callable[[Builder, Match], Replacement]


class Rules:
    """Rules in the order in which they are tried. `first + second` is a new set, and changes neither.

    A rule returns what replaces the node's outputs, or None. A replacement must make progress.
    """

    def __init__(self, entries: Iterable[tuple[frozenset[str], Op | None, Rule]] = ()) -> None:
        self._entries = list(entries)
        self._by_op: dict[str, tuple[Rule, ...] | None] = {}  # None where a pattern looks at the ancestry
        self._named = lru_cache(_ANCESTRIES_KEPT)(self._naming)
        self._by_ancestry = lru_cache(_ANCESTRIES_KEPT)(self._matching)

    def __add__(self, other: Rules) -> Rules:
        return Rules(self._entries + other._entries)

    def __contains__(self, op: str) -> bool:
        """Whether a rule names this operator."""
        return any(op in ops for ops, _, _ in self._entries)

    def candidates(self, node: Node) -> tuple[Rule, ...]:
        """The rules that may apply to this node."""
        if (op := node.op) not in self._by_op:
            has_patterns = any(pattern for pattern, _ in self._named(op))
            self._by_op[op] = None if has_patterns else self._matching((op,))
        found = self._by_op[op]
        return self._by_ancestry(ancestry_of(node)) if found is None else found

    def _naming(self, op: str) -> list[tuple[Op | None, Rule]]:
        return [(pattern, rule) for ops, pattern, rule in self._entries if op in ops or "*" in ops]

    def _matching(self, ancestry: Ancestry) -> tuple[Rule, ...]:
        named = self._named(ancestry[0])
        return tuple(rule for pattern, rule in named if pattern is None or _may_match(pattern, ancestry))

    def _add(self, ops: Iterable[str], pattern: Op | None, rule: Rule) -> None:
        self._entries.append((frozenset(ops), pattern, rule))
        self._by_op.clear()
        self._named.cache_clear()
        self._by_ancestry.cache_clear()

    def on(self, *ops: str) -> Callable[[Rule], Rule]:
        """Offer each node of these operators to the decorated `rule(builder, node)`. `*` stands for all."""

        def register(rule: Rule) -> Rule:
            self._add(ops, None, rule)
            return rule

        return register

    def match(self, *patterns: Op, shared: bool = False) -> Callable[[MatchRule], MatchRule]:
        """Offer each match to the decorated `rule(builder, match)`.

        The inner nodes must serve nothing else, and new nodes get the scope that holds them all.
        With `shared` the inner nodes may stay, and new nodes get the root's scope.
        """

        def register(rule: MatchRule) -> MatchRule:
            for pattern in patterns:
                self._add([pattern.op], pattern, _on_matches(pattern, rule, shared))
            return rule

        return register


def _on_matches(pattern: Op, rule: MatchRule, shared: bool) -> Rule:
    def attempt(b: Builder, node: Node) -> Replacement:
        for found in matches(pattern, node.output):
            if shared or found.is_closed:
                b.scope = node.scope if shared else common_scope(inner.scope for inner in found.nodes)
                if (replacement := rule(b, found)) is not None and _keeps_rank(found, replacement):
                    return replacement
                b.discard()
        return None

    attempt.__name__, attempt.__module__ = rule.__name__, rule.__module__
    return attempt


def _keeps_rank(found: Match, replacement: Replacement) -> bool:
    """Whether the rank stays. A matched number of shape [1, 1] may have added axes by broadcasting."""
    ranked = (v for node in found.nodes if node.op in BROADCASTING for v in node.operands if v.shape)
    if not isinstance(replacement, Value) or all(number(value) is None for value in ranked):
        return True
    old, new = found.nodes[0].output.shape, replacement.shape
    return old is not None and new is not None and len(old) == len(new)

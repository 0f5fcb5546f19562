"""A model's main widths, which become arguments of its own class and so stand once.

Each varying literal is traced to the axis that it sizes. Then every slot also gets the value that it
would have if one main width were changed, and arguments follow as they do between differing instances.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from unonnx.emit.classes.axes import Axes, TensorAxis, axes_of, is_fixed, size_of
from unonnx.emit.classes.slots import Cell, kind_of
from unonnx.emit.classes.written import RESULT, Axis, Written
from unonnx.emit.select.sizes import IN_FORMULA
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Expr, expr, subtrees
from unonnx.ir.graph import Node, Value
from unonnx.ir.ops.signatures import LINEAR
from unonnx.ir.ops.traits import CONVOLUTIONS, FEATURE_NORMS, RESHAPING, VIEWS
from unonnx.passes.engine.queries import made_by
from unonnx.structure.tree import Member

_FACTOR = 7  # by which a scenario changes its width
_NARROWEST = 8
_MOST_MULTIPLES = 10  # different ones, of the first width
_LARGEST_MULTIPLE = 64
_LARGEST_EXPANSION = 4
_FEWEST_USES = 8
_LEAST_COVERED = 0.7  # of the widths of all layers
_LARGEST_AXIS_NUMBER = 6


class Scenarios:
    """The model as it was converted, and then with each of `widths` changed in turn."""

    def __init__(
        self, sizes: SizedLiterals, widths: Iterable[tuple[str, int, Sequence[Hashable]]] = ()
    ) -> None:
        self.sizes, found = sizes, list(widths)
        self.count = 1 + len(found)
        self._scenario = {root: number for number, (_, _, roots) in enumerate(found, 1) for root in roots}
        self.arguments = [(name, self._cell(value, at)) for at, (name, value, _) in enumerate(found, 1)]

    def of_literal(self, literal: Expr) -> Cell:
        if self.count == 1:
            return (literal.text.value,)
        return self._cell(literal.text.value, self.changed_in(self.sizes.axis_of.get(literal)))

    def of_axis(self, axis: TensorAxis) -> Cell:
        return self._cell(size_of(axis), self.changed_in(axis) if self.count > 1 else 0)

    def changed_in(self, axis: TensorAxis | None) -> int:
        return self._scenario.get(self.sizes.axes.find(axis), 0)

    def _cell(self, value: object, changed_in: int) -> Cell:
        changed = value * _FACTOR if isinstance(value, int) and changed_in else value
        return tuple(changed if at and at == changed_in else value for at in range(self.count))


@dataclass
class _Trace:
    """What one module's code says about axes."""

    pinned: list[TensorAxis] = field(default_factory=list)
    joined: list[list[TensorAxis]] = field(default_factory=list)
    widths: list[tuple[TensorAxis, int]] = field(default_factory=list)  # of its layers


class SizedLiterals:
    """The axis whose size each varying literal is."""

    def __init__(self, shared: SharedState) -> None:
        self.shared, self.axes = shared, Axes(shared.model.graph)
        self.axis_of: dict[Expr, TensorAxis] = {}
        self.roles: dict[Expr, str] = {}  # such as "num_heads", where a literal is only called "size"
        self.sources: dict[Expr, list[Axis]] = {}  # the axes of its method's parameters that it comes from
        self._traces: dict[Member, _Trace] = {}
        self._trace = _Trace()  # of the module at hand
        self._copies: list[tuple[_Trace, Mapping[Any, Any]]] = []

    def trace(self, code: Written) -> None:
        self._trace = self._traces[code.module] = _Trace()
        for function in code.module.functions:
            for step in function.steps:
                if isinstance(step, Node):
                    self._trace_node(step)
        for member, declaration in code.weights.items():
            self._trace_weight(member, declaration)
        given: dict[TensorAxis | None, list[Axis]] = defaultdict(list)
        for axis, value in code.sizes.items():
            given[self.axes.find((value, axis[2]))] += [axis] * (axis[1] != RESULT)
        for literal in filter(self.axis_of.__contains__, code.literals):
            self.sources[literal] = given[self.axes.find(self.axis_of[literal])]

    def trace_like(self, original: Member, counterparts: Mapping[Any, Any]) -> None:
        """For a copy, which has these values in the place of its original's."""
        self._copies.append((self._traces[original], counterparts))

    def literal_like(self, literal: Expr, counterparts: Mapping[Any, Any]) -> Expr:
        """A copy's own literal."""
        made = Expr("varying", literal.text)
        self.roles[made] = self.roles.get(literal, "")
        if literal in self.axis_of:
            self.sources[made] = self.sources[literal]
            value, position = self.axis_of[literal]
            self.axis_of[made] = (counterparts[value], position)
        return made

    def settle(self) -> list[tuple[TensorAxis, int]]:
        """Complete `axes`, and return the widths of all layers."""
        traces = list(self._traces.values())
        for trace, own in self._copies:
            pinned = [(own[value], at) for value, at in trace.pinned]
            joined = [[(own[value], at) for value, at in axes] for axes in trace.joined]
            traces.append(_Trace(pinned, joined, [((own[value], at), n) for (value, at), n in trace.widths]))
        self.axes.settle([axes for t in traces for axes in t.joined], [a for t in traces for a in t.pinned])
        return [width for trace in traces for width in trace.widths]

    def _trace_node(self, node: Node) -> None:
        layer = self.shared.tree.layers.get(node)
        constructor = [expr(layer.layer.constructor)] if layer and layer.layer else []
        fixed = [
            (value, axis)
            for value in (*node.outputs, *node.operands)
            for axis, size in enumerate(value.shape or ())
            if isinstance(size, int) and size > 1
        ]
        if not fixed:
            return
        for value in node.operands:
            if value.data is not None and not constructor and value not in self.shared.tree.weights:
                self._trace.pinned += axes_of(value)
        is_shape = node.op in RESHAPING or node.op == "Expand"
        in_order = [axis for axis in fixed if is_shape and axis[0] is node.output]
        for tree in (
            tree for code in (*constructor, *self.shared.spelled.get(node, ())) for tree in subtrees(code)
        ):
            if tree.form == "literal" and type(tree.text) is int and tree.text > _LARGEST_AXIS_NUMBER:
                self._trace.pinned += [axis for axis in fixed if size_of(axis) == tree.text]
            elif tree.form == "varying" and tree.text.name == IN_FORMULA:
                self.roles[tree] = "size"
            elif tree.form == "varying" and isinstance(tree.text.value, tuple):
                self._trace.pinned += [a for a in fixed if size_of(a) in tree.text.value and _is_large(a)]
            elif tree.form == "varying" and kind_of(tree.text.name) in ("width", "size"):
                same = [axis for axis in in_order if size_of(axis) == tree.text.value][:1]
                in_order = in_order[in_order.index(same[0]) + 1 :] if same else in_order
                self._trace_literal(tree, same or _sized(node, tree, fixed))
                if constructor and tree in self.axis_of:
                    self._trace.widths.append((self.axis_of[tree], tree.text.value))

    def _trace_weight(self, member: Member, declaration: Expr) -> None:
        assert member.weight is not None
        literals = [tree for tree in subtrees(declaration) if tree.form == "varying"]
        axes = axes_of(member.weight.source)
        if [literal.text.value for literal in literals] != list(map(size_of, axes)):
            self._trace.pinned += axes
            return
        for literal, axis in zip(literals, axes, strict=True):
            self._trace_literal(literal, [axis] if is_fixed(axis) else [])
        source = member.weight.source
        if source is not None and any(user.op == "Conv" and at == 1 for user, at in source.uses):
            self.roles |= zip(literals, ("out_channels", "in_channels"), strict=False)

    def _trace_literal(self, literal: Expr, axes: list[TensorAxis]) -> None:
        if axes:
            self.roles[literal] = self.axes.role(axes[0]) if literal.text.name == "size" else ""
            same = list(dict.fromkeys([self.axis_of.setdefault(literal, axes[0]), *axes]))
            self._trace.joined += [same] * (len(same) > 1)


def _is_large(axis: TensorAxis) -> bool:
    size = size_of(axis)
    return isinstance(size, int) and size > _LARGEST_AXIS_NUMBER


def _sized(node: Node, literal: Expr, fixed: list[TensorAxis]) -> list[TensorAxis]:
    name, at = literal.text.name, 1 if node.op in CONVOLUTIONS else -1
    if name.endswith("groups") and not (node.op in CONVOLUTIONS and node.operands[1].tensor.dims[1] == 1):
        return []
    if name.startswith(("in_", "out_")) and (node.op == LINEAR or node.op in CONVOLUTIONS):
        fixed = axes_of(node.operands[0] if name.startswith("in_") else node.output)[at:][:1]
    elif node.op in FEATURE_NORMS and node.attribute("axis", -1) in (-1, len(node.output.shape or ()) - 1):
        # A sequence may be as long as it is wide.
        fixed = [(value, axis) for value, axis in fixed if axis == value.tensor.rank - 1]
    return [axis for axis in fixed if size_of(axis) == literal.text.value and is_fixed(axis)]


def main_widths(sizes: SizedLiterals) -> Scenarios | None:
    """One of which most are multiples, that of the MLPs if it is none, and the count of classes."""
    graph, axes = sizes.shared.model.graph, sizes.axes
    if any(node.subgraphs for node in graph.nodes):
        return None
    values: dict[TensorAxis | None, list[int]] = defaultdict(list)
    for axis, width in sizes.settle():
        values[axes.find(axis)].append(width)
    total = sum(map(len, values.values()))
    values.pop(None, None)
    results = {axes.find(axis) for value in graph.outputs for axis in axes_of(value)}
    classes = [root for root, own in values.items() if root in results and len(own) == 1]
    inner = {root: own for root, own in values.items() if root not in results or len(own) > 1}
    if not inner:
        return None
    streams = [
        size for node in graph.nodes if _is_residual(node) and axes.find(axes_of(node.output)[-1]) in inner
        if isinstance(size := node.output.tensor.dims[-1], int)
    ]  # fmt: skip
    uses = Counter(value for own in inner.values() for value in own)
    ((usual, count),) = uses.most_common(1)
    # The narrowest is the unit, unless most layers have one width that is far from it.
    is_dominant = 2 * count > total and usual > _LARGEST_EXPANSION * min(uses)
    first = min(streams) if streams else usual if is_dominant else min(uses)
    largest = {root: max(own) for root, own in inner.items()}
    roots = {root for root, own in inner.items() if all(_follows(n, first, largest[root]) for n in set(own))}
    multiples = {value for root in roots for value in inner[root]}
    widths = [("dim" if streams or not _convolves(graph.nodes) else "channels", first, list(roots))]
    rest = Counter(n for root, own in inner.items() if root not in roots for n in [min(own)] * len(own))
    if streams and rest and (hidden := rest.most_common(1)[0][0]) > first:
        widths.append(
            ("hidden_dim", hidden, [r for r in inner if r not in roots and min(inner[r]) == hidden])
        )
    covered = sum(len(inner[root]) for _, _, own in widths for root in own)
    if first < _NARROWEST or len(multiples) > _MOST_MULTIPLES:
        return None
    if covered < max(_FEWEST_USES, _LEAST_COVERED * total):
        return None
    is_classifier = len(graph.outputs) == len(classes) == 1 and len(graph.outputs[0].shape or ()) == 2
    widths += [("num_classes", values[classes[0]][0], classes)] if is_classifier else []
    return Scenarios(sizes, widths)


def _follows(value: int, width: int, largest: int) -> bool:
    """A multiple, or a part that grows with one, as the keys of grouped attention do with its queries."""
    is_part = width % value == 0 and largest % width == 0
    return is_part or (value % width == 0 and value // width <= _LARGEST_MULTIPLE)


def _convolves(nodes: list[Node]) -> bool:
    return sum(node.op in CONVOLUTIONS for node in nodes) > sum(node.op == LINEAR for node in nodes)


def _is_residual(node: Node) -> bool:
    """Whether it adds a Linear's result to a tensor of the same shape."""
    if node.op != "Add" or not node.output.shape:
        return False
    return all(v.shape == node.output.shape for v in node.operands) and any(map(_is_projected, node.operands))


def _is_projected(value: Value) -> bool:
    while node := made_by(value, *VIEWS, *FEATURE_NORMS, "Dropout"):
        value = node.operands[0]
    return made_by(value, LINEAR) is not None

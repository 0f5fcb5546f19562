"""A graph of units. Each node begins as one, and finding structure merges them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter

from unonnx.ir.graph import Node, Value
from unonnx.ir.ops.signatures import LINEAR, SIZES
from unonnx.ir.ops.traits import (
    CHANNEL_NORMS,
    CONVOLUTIONS,
    FEATURE_NORMS,
    POOLS,
    RECURRENT_CELLS,
    UNARY,
    named,
)

ACTIVATIONS = named("Elu Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Relu Selu Sigmoid Swish Tanh")
_CONVOLUTIONS = CONVOLUTIONS | {"ConvInteger", "QLinearConv"}
_PRODUCTS = named(f"{LINEAR} Einsum Gemm MatMul MatMulInteger QLinearMatMul com.microsoft.MatMulNBits")
CONVOLUTION_KINDS = ("depthwise", "pointwise", "spatial", "transposed")
POSITION = attrgetter("position")
_KINDS = {
    **dict.fromkeys(ACTIVATIONS | (UNARY - {"Cast", "Neg", "Not"}), "activation"),
    **dict.fromkeys(CHANNEL_NORMS | FEATURE_NORMS, "norm"),
    **dict.fromkeys(POOLS, "pool"),
    **dict.fromkeys(named("DepthToSpace Resize"), "resize"),
    **dict.fromkeys(named("GlobalAveragePool GlobalMaxPool ReduceMean"), "summary"),
    **dict.fromkeys(named("Attention Softmax unonnx.ScaledDotProductAttention"), "softmax"),
    **dict.fromkeys(RECURRENT_CELLS, "layer"),
}


@dataclass(eq=False, repr=False, slots=True)
class Unit:
    """A node, or units that belong together.

    A node's `kind` is layer, norm, activation, scale, pool, resize, summary, softmax, product or plain.
    A region is a residual, branches, a gate or a join. Other merges are a layer with what clings to it,
    a chain, a group, a list, a stage, or a part of a region that has a name. The parts of a loose unit
    count as its parent's.
    """

    kind: str
    last: Node  # makes the result
    position: int  # of that node in the running order
    family: Hashable  # equal for units that an author would write with one class
    traits: frozenset[str]  # the kinds of all that is in it, "down" or "up" if it resamples, and "shared"
    parts: Sequence[Unit] = ()
    leaves: Sequence[Unit] = ()  # one for each node
    reads: Sequence[Node | Value] = ()  # of a leaf: the nodes and the graph's inputs that it takes
    path: tuple[Hashable, ...] = ()  # the layers on its longest path
    layers: int = 0
    height: int = 0  # of the regions nested in it
    name: str = ""

    def form(self) -> int:
        """Equal for units with the same operators and edges, whatever their sizes."""
        forms: dict[Node | Value, int] = {}
        for leaf in sorted(self.leaves, key=POSITION):
            before = sorted({read: forms[read] for read in leaf.reads if read in forms}.values())
            forms[leaf.last] = hash((leaf.family, *before))
        return forms[self.last]

    def members(self) -> Iterator[Unit]:
        for part in self.parts:
            yield from part.members() if part.kind == "loose" else [part]

    @property
    def is_block(self) -> bool:
        return self.kind in ("residual", "branches", "chain", "group", "list", "stage")

    @property
    def is_normed_layer(self) -> bool:
        """Whether it is a layer with further weights behind it."""
        kinds = [part.kind for part in self.parts if part.kind != "plain"] if self.kind == "layer" else []
        return kinds[:1] == ["layer"] and ("norm" in kinds or "scale" in kinds)

    @property
    def is_light(self) -> bool:
        return not (self.layers or self.is_block)


def units_of(nodes: Iterable[Node], weights: Mapping[Node, list[Value]]) -> list[Unit]:
    """One for each node. `weights` has those of the nodes that hold any."""
    units: list[Unit] = []
    fixed: set[Node | Value] = set()  # computed from constants alone
    for position, node in enumerate(nodes):
        reads = [value.producer or value for value in node.reads() if value.data is None]
        if fixed.issuperset(reads):
            fixed.add(node)
        held = weights.get(node, ())
        kind, family = _classify(node, bool(held), fixed)
        is_shared = bool(held) and any(len(weight.uses) > 1 for weight in held)
        unit = Unit(kind, node, position, family, _traits(kind, _resampling(node, kind), is_shared))
        unit.leaves = [unit]
        unit.reads = [read for read in reads if isinstance(read, Value) or read.op != SIZES]
        if kind == "layer":
            unit.layers, unit.path = 1, (family,)
        units.append(unit)
    return units


def _classify(node: Node, has_weights: bool, fixed: set[Node | Value]) -> tuple[str, Hashable]:
    """A node's kind and family."""
    if kind := _KINDS.get(node.op):
        return kind, kind if kind == "activation" else node.op
    if node.op in _CONVOLUTIONS:
        return "layer", _convolution(node)
    if node.op in _PRODUCTS:
        holds = any(value.data is not None or value.producer in fixed for value in node.operands[:2])
        return ("layer", "linear") if holds or node.op == "QLinearMatMul" else ("product", node.op)
    if has_weights:
        return "layer" if node.op == "Gather" or node.subgraphs else "scale", node.op
    return "plain", node.op


def _resampling(node: Node, kind: str) -> str:
    if kind == "resize" or node.op == "ConvTranspose":
        return "up"
    return "down" if kind in ("layer", "pool") and max(node.attribute("strides") or [1]) > 1 else ""


@cache
def _traits(kind: str, resampling: str, is_shared: bool) -> frozenset[str]:
    return frozenset({kind, resampling or kind, "shared" if is_shared else kind})


def _convolution(node: Node) -> str:
    shape = node.operands[3 if node.op == "QLinearConv" else 1].shape or (0, 0, 0)
    if node.op == "ConvTranspose":
        return "transposed"
    is_grouped = node.attribute("group", 1) > 1
    if all(size == 1 for size in shape[2:]) and not (is_grouped and shape[1] == 1):
        return "pointwise"
    return "depthwise" if is_grouped else "spatial"


Edges = dict[Unit, dict[Unit, None]]  # ordered sets


class Level:
    """Sibling units, and the edges between them. What they read from outside stands in as an `input`."""

    def __init__(self, units: Sequence[Unit]) -> None:
        owners: dict[Node | Value, Unit] = {leaf.last: unit for unit in units for leaf in unit.leaves}
        self.sources: Edges = {unit: {} for unit in units}
        self.users: Edges = {unit: {} for unit in units}
        edges = ((read, unit) for unit in units for leaf in unit.leaves for read in leaf.reads)
        for read, unit in edges:
            if read not in owners:
                owners[read] = Unit("input", unit.last, -1, "input", frozenset())
                self.users[owners[read]] = {}
            if (source := owners[read]) is not unit:
                self.users[source][unit] = self.sources[unit][source] = None
        # Results that are also needed elsewhere.
        self.escaping = {
            unit
            for unit in units
            for value in unit.last.outputs
            for user, _ in value.uses
            if user not in owners and user.op != SIZES
        }

    def units(self) -> list[Unit]:
        return sorted(self.sources, key=POSITION)

    def after(self, unit: Unit) -> Unit | None:
        """The one unit that takes this one's results, if nothing else needs them."""
        users = self.users[unit]
        is_kept = unit in self.escaping or unit.kind == "input"
        return next(iter(users)) if len(users) == 1 and not is_kept else None

    def before(self, unit: Unit) -> Unit | None:
        """The unit's one source, if it serves no other."""
        sources = self.sources[unit]
        return source if len(sources) == 1 and self.after(source := next(iter(sources))) else None

    def chain(self, first: Unit) -> Iterator[Unit]:
        """The unit, and those after it for as long as nothing else needs their results."""
        unit: Unit | None = first
        while unit is not None:
            yield unit
            unit = self.after(unit)

    def merge(self, parts: Iterable[Unit], kind: str, family: Hashable = None) -> Unit:
        ordered = sorted(parts, key=POSITION)
        path = ordered[-1].path if kind == "list" else self._longest_path(ordered)
        return self.merge_as(ordered, kind, path if family is None else family, path)

    def attach(self, unit: Unit, other: Unit) -> Unit:
        """Add a unit to its neighbour, which stays what it was."""
        parts = [unit, other] if unit.position < other.position else [other, unit]
        merged = self.merge_as(parts, unit.kind, unit.family, unit.path)
        merged.name = unit.name
        if unit.parts:
            unit.kind, unit.name = "loose", ""
        return merged

    def merge_as(self, parts: list[Unit], kind: str, family: Hashable, path: tuple[Hashable, ...]) -> Unit:
        """`parts` is in running order."""
        leaves: list[Unit] = []
        unit = Unit(
            kind, parts[-1].last, parts[-1].position, family, frozenset([kind]), parts, leaves, (), path
        )
        for part in parts:
            leaves += part.leaves
            unit.traits |= part.traits
            unit.layers += part.layers
            unit.height = max(unit.height, part.height)
        inside = dict.fromkeys(parts)
        _redirect(self.sources, self.users, inside, unit)
        _redirect(self.users, self.sources, inside, unit)
        if not self.escaping.isdisjoint(inside):
            self.escaping.add(unit)
        return unit

    def _longest_path(self, parts: list[Unit]) -> tuple[Hashable, ...]:
        paths: dict[Unit, tuple[Hashable, ...]] = {}
        for part in parts:
            before = [paths[source] for source in self.sources[part] if source in paths]
            if len(before) > 1:
                before.sort(key=lambda path: (len(path), repr(path)))  # whatever the order of operands
            paths[part] = before[-1] + part.path if before else part.path
        return paths[parts[-1]]


def _redirect(edges: Edges, reverse: Edges, parts: Collection[Unit], unit: Unit) -> None:
    """Give `unit` the edges that lead out of its parts."""
    outside = edges[unit] = {}
    for part in parts:
        for other in edges.pop(part):
            if other not in parts:
                del reverse[other][part]
                outside[other] = reverse[other][unit] = None

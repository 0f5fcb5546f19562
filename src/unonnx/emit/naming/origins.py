"""What a value is, told from how it was made."""

from __future__ import annotations

from collections.abc import Mapping

from unonnx.emit import roles
from unonnx.emit.naming import words
from unonnx.emit.naming.uses import complex_parts
from unonnx.emit.syntax.identifiers import ORDINALS, identifier, singular, snake_case
from unonnx.ir.graph import Node, Scope, Value
from unonnx.ir.ops.signatures import RECURRENT
from unonnx.ir.ops.traits import UNARY, named
from unonnx.ir.paths import is_within, named_path
from unonnx.ir.types import DType
from unonnx.passes.engine.queries import made_by, splat
from unonnx.structure.tree import Member

_SURE = ("cos", "sin", "noise", "weights", "angle", "spectrum")  # worth more than `x`
# Descriptions that say what a value is, and not only which operator made it.
TELLING = named(
    "cumulative distances edge edges grid offsets ones positions positive positives ratio step steps zeros"
)
_PICKING = named("Gather GatherElements GatherND")
_FARTHEST = 4


class Origins:
    """It takes names only from the layers and modules inside `scope`."""

    def __init__(self, layers: Mapping[Node, Member], scope: Scope) -> None:
        self.layers, self.scope = layers, scope

    def meaning(self, value: Value) -> str:
        if name := roles.origin(value, _SURE):
            return name if name != "weights" or len(value.shape or ()) > 2 else "probabilities"
        source = roles.source(value)
        if (node := source.producer) is None:
            return ""
        if node.op == RECURRENT:
            return ("", "hidden", "cell")[node.outputs.index(source)]
        if node.op == "Sqrt" and complex_parts(node.operands[0]):
            return "magnitude"
        if node.op == "Where" and _is_turned_angle(source):
            return "phase"
        if node.op in roles.SPLITTING:
            fused = (words.part_nouns(name) for name in self._path(node.operands[0], past_activations=False))
            nouns = next((nouns for nouns in fused if len(nouns) == len(node.outputs)), None)
            return nouns[node.outputs.index(source)] if nouns else ""
        own = self._path(value, past_activations=False)[-1:]
        return next((noun for name in own if (noun := words.result_noun(name)) in roles.HEADS), "")

    def noun(self, value: Value) -> str:
        """The author's word for it: that of the layer that made it, or of the weight that it is."""
        if weight := _weight_behind(value):
            path = named_path(weight.name)
            return snake_case(identifier(path[-1], "weight")) if path and not path[-1].isdigit() else ""
        part = roles.source(value)
        if (split := made_by(part, *roles.SPLITTING)) and len(split.outputs) <= len(ORDINALS):
            whole = split.operands[0]
            name = roles.given_name(whole) if whole.producer is None and whole.data is None else ""
            if singular(name) != name:
                return f"{ORDINALS[split.outputs.index(part)]}_{singular(name)}"
        return next(filter(None, map(words.result_noun, self._path(value))), "")

    def output_name(self, value: Value) -> str:
        path = self._path(value)
        return words.output_of(path[0]) if path and not any(name.isdigit() for name in path[:2]) else ""

    def _path(self, value: Value, *, past_activations: bool = True) -> Scope:
        """From the scope down to the layer or the module that made the value."""
        node = roles.source(value, scaled_too=True).producer
        path = self._place(node)
        if past_activations and node and node.op in UNARY:
            inner = self._place(roles.source(node.operands[0], scaled_too=True).producer)
            path = inner if is_within(inner, path) else path
        return path[len(self.scope) :] if is_within(path, self.scope) else ()

    def _place(self, node: Node | None) -> Scope:
        return () if node is None else self.layers[node].path if node in self.layers else node.scope


def description(value: Value, distance: int = 0) -> str:
    """A word for the last step that made it. That is true, but tells less than what it is for."""
    value = roles.source(value, scaled_too=True)
    if (node := value.producer) is None or not node.operands or distance > 2 * _FARTHEST:
        return roles.origin(value)
    if value.dtype == DType.BOOL:
        return "inside" if _tests_range(node) else "outside" if _is_outside(node) else ""
    if node.op == "ConstantOfShape":
        return {0: "zeros", 1: "ones"}.get(splat(value), "filled")
    if node.op == "Sub" and _are_neighbours(*node.operands):
        return "steps"
    if (
        node.op == "Concat"
        and value.dtype.is_float
        and all(
            _is_coordinate(v) or description(v, distance + _FARTHEST + 1) == "grid" for v in node.operands
        )
    ):
        return "grid"
    if node.op == "Div" and value.dtype.is_float:
        return "ratios"
    inner = description(node.operands[0], distance + 1)
    if node.op == "Sub" and inner == "positions" and node.operands[1].data is None:
        return "offsets"
    if inner == "offsets" and node.op in ("Abs", "Neg"):
        return "distances" if node.op == "Abs" else inner
    if node.op in _PICKING and node.operands[1].data is None and singular(inner) != inner:
        return singular(inner)
    if node.op == "Gather" and node.operands[1].shape == () and made_by(node.operands[0], *_PICKING):
        return inner
    if node.op in ("Pad", "Concat") and inner in ("cumulative", "edges"):
        return "edges"  # of the intervals whose lengths were summed
    is_moved = node.op == "Slice" or (node.op in ("Add", "Sub") and node.operands[1].data is not None)
    if is_moved and inner in ("cumulative", "edges", "positions", "positives", "offsets"):
        return inner
    return roles.origin(value)


def _is_turned_angle(value: Value, distance: int = 0) -> bool:
    """Whether it is an arctangent, moved to its quadrant as in a spelled-out atan2."""
    if (node := value.producer) is None or node.op not in ("Add", "Sub", "Where") or distance == _FARTHEST:
        return node is not None and node.op == "Atan"
    terms = [v for v in node.operands if v.dtype.is_float and v.data is None]
    return bool(terms) and all(_is_turned_angle(term, distance + 1) for term in terms)


def is_window(mask: Value) -> bool:
    """Whether it lets each position see only a band of others."""
    bounds, pending = 0, [mask]
    for _ in range(4 * _FARTHEST):
        node = roles.source(pending.pop()).producer if pending else None
        if node is not None and node.op in ("And", "Not", "Where"):
            pending += node.operands[: 2 if node.op == "And" else 1]
        elif node is not None and node.op.startswith(("Less", "Greater")):
            sides = list(map(description, node.operands))
            bounds += 2 * ("distances" in sides) + ("offsets" in sides or sides == ["positions"] * 2)
    return bounds > 1


def _is_coordinate(value: Value) -> bool:
    """Whether it is a range, perhaps shifted, that is repeated along another axis."""
    line = roles.source(value, scaled_too=True)
    if (shift := made_by(line, "Add")) and shift.operands[1].data is not None:
        line = roles.source(shift.operands[0], scaled_too=True)
    return made_by(line, "Range") is not None and len(value.shape or ()) > 2


def _tests_range(node: Node) -> bool:
    """Whether it is `(x >= low) & (x <= high)`, or the like."""
    if node.op != "And":
        return False
    above, below = (
        {test.operands[0] for side in node.operands if (test := made_by(side, op, f"{op}OrEqual"))}
        for op in ("Greater", "Less")
    )
    return bool(above & below)


def _is_outside(node: Node) -> bool:
    return node.op == "Not" and (inner := node.operands[0].producer) is not None and _tests_range(inner)


def _are_neighbours(later: Value, earlier: Value) -> bool:
    """Whether they are one tensor, shifted."""
    return later is not earlier and _unshifted(later) is _unshifted(earlier)


def _unshifted(value: Value) -> Value:
    for _ in range(_FARTHEST):
        if node := made_by(value, "Pad", "Slice"):
            value = node.operands[0]
    return value


def _weight_behind(value: Value) -> Value | None:
    for _ in range(_FARTHEST):
        value = roles.source(value)
        if (node := made_by(value, "Pad", "Slice", "Tile")) is None:
            break
        value = node.operands[0]
    return value if value.data is not None and value.is_weight else None

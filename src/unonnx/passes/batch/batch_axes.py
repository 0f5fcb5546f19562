"""Which axis of each input is the batch.

A choice made here cannot make a result wrong, only the interface: whatever axes are chosen, each
slice along them gives what it gives alone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from unonnx.errors import UnsupportedError
from unonnx.ir.dims import product, symbols
from unonnx.ir.graph import Graph, Model, Node, Value
from unonnx.ir.ops.traits import RECURRENT_CELLS
from unonnx.passes.batch.lanes import RULES
from unonnx.passes.batch.layouts import Stuck

Axis = tuple[Value, int]


def may_have_a_batch(model: Model) -> bool:
    """Some input has an axis of size 1, and none has a batch that is free already."""
    shapes = [value.shape for value in model.graph.inputs if value.shape]
    named = (name for shape in shapes for dim in shape for name in symbols(dim))
    return any(1 in shape for shape in shapes) and not any("batch" in name.lower() for name in named)


def batch_axes(model: Model, given: dict[Value, int]) -> dict[Value, int]:
    """A leading 1, unless the graph lines another 1 up with the batch, as it does in a recurrent state."""
    inputs = [value for value in model.graph.inputs if value.shape]
    has_a_choice = any(1 in value.tensor.dims[1:] for value in inputs)
    links = _links(model) if has_a_choice else {}
    reached: set[Axis] = set()

    def spread(*starts: Axis) -> None:
        pending = list(starts)
        while pending:
            if (axis := pending.pop()) not in reached:
                reached.add(axis)
                pending += links.get(axis, ())

    def found(value: Value) -> int | None:
        return next(
            (i for i, dim in enumerate(value.shape or ()) if dim == 1 and (value, i) in reached), None
        )

    spread(*given.items())
    for node in model.graph.walk():
        if node.op in RECURRENT_CELLS:
            spread((node.operands[0], 1 - node.attribute("layout")))
    # A vector of one is as likely a setting, so it only goes along with others.
    leading = [v for v in inputs if v.tensor.rank > 1] or inputs
    for value in leading:
        if value.tensor.dims[0] == 1 and found(value) is None:
            spread((value, 0))
    axes = {value: axis for value in inputs if (axis := found(value)) is not None} | given
    vectors = {value: 0 for value in inputs if value.shape == (1,)}
    return vectors | axes if any(value in axes for value in leading) else {}


def _links(model: Model) -> dict[Axis, list[Axis]]:
    links: dict[Axis, list[Axis]] = defaultdict(list)
    for node in model.graph.walk():
        for first, *others in _lined_up(node):
            for other in others:
                links[first].append(other)
                links[other].append(first)
    return links


def _lined_up(node: Node) -> Iterator[list[Axis]]:
    """Groups of axes of size 1 that are one axis to the node."""
    for group in _groups(node):
        units = [
            (v, i)
            for v, i in group
            if v.data is None and v.shape and 0 <= i < len(v.shape) and v.shape[i] == 1
        ]
        if len(units) > 1:
            yield units


def _groups(node: Node) -> Iterator[list[Axis]]:
    if node.op in ("Reshape", "Flatten"):
        before, after = (_units_by_depth(value) for value in (node.operands[0], node.output))
        yield from (
            [axes[0], after[depth][0]]
            for depth, axes in before.items()
            if len(axes) == len(after[depth]) == 1
        )
    for pair in _passed(node):
        yield from ([(value, axis) for value in pair] for axis in range(len(pair[0].shape or ())))
    if node.op in RULES:
        with suppress(Stuck, UnsupportedError):
            lanes, groups = RULES[node.op](node), defaultdict(list)
            for position, labels in lanes.inputs.items():
                if (value := node.input(position)) is not None:
                    lacking = len(labels) - value.tensor.rank if position in lanes.broadcasts else 0
                    for axis, label in enumerate(labels):
                        groups[label].append((value, axis - lacking))
            for position, value in enumerate(node.outputs):
                for axis, label in enumerate(lanes.outputs[min(position, len(lanes.outputs) - 1)]):
                    groups[label].append((value, axis))
            yield from (group for label, group in groups.items() if label is not None)


def _units_by_depth(value: Value) -> dict[object, list[Axis]]:
    units: dict[object, list[Axis]] = defaultdict(list)
    for axis, dim in enumerate(shape := value.shape or ()):
        if dim == 1:
            units[product(shape[:axis])].append((value, axis))
    return units


def _passed(node: Node) -> Iterator[tuple[Value, Value]]:
    """Values that control flow hands on as they are."""
    body: Graph
    for body in node.subgraphs:
        if node.op == "If":
            yield from zip(node.outputs, body.outputs, strict=False)
        elif node.op == "Loop":
            yield from ((a, b) for a, b in zip(node.inputs[2:], body.inputs[2:], strict=False) if a)
            yield from zip(body.inputs[2:], body.outputs[1:], strict=False)
        elif node.op == "Scan":
            states = body.inputs[: -node.attribute("num_scan_inputs")]
            yield from zip(node.operands, states, strict=False)
            yield from zip(states, body.outputs, strict=False)

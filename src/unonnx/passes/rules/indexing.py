"""Slices and gathers that take everything, or that spell a simpler index."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from unonnx.ir.dims import Dim, provably_le
from unonnx.ir.graph import Node, Value
from unonnx.ir.types import Shape
from unonnx.passes.builder import Builder, Replacement
from unonnx.passes.facts import axes_of, fixed, integers, made_by, only_from, sizes, splat, static
from unonnx.passes.match import POLISH, SIMPLIFY, Match, P

_OPEN_END = 2**63 - 1
_MOST_CHUNKS = 8


class Span(NamedTuple):
    start: Dim
    end: Dim
    step: Dim = 1


def spans_of(node: Node) -> dict[int, Span] | None:
    """What a Slice takes on each axis that it names."""
    starts, ends = sizes(node.input("starts")), sizes(node.input("ends"))
    if starts is None or ends is None or (shape := node.operands[0].shape) is None:
        return None
    axes = axes_of(node.input("axes"), shape) if node.has("axes") else range(len(starts))
    steps = sizes(node.input("steps")) if node.has("steps") else (1,) * len(starts)
    if axes is None or steps is None:
        return None
    return {axis: Span(*bounds) for axis, *bounds in zip(axes, starts, ends, steps, strict=True)}


def sliced(b: Builder, x: Value, spans: dict[int, Span]) -> Value | None:
    if not spans:
        return x
    axes = sorted(spans)
    starts, ends, steps = (b.sizes(column) for column in zip(*(spans[axis] for axis in axes), strict=True))
    return starts and ends and steps and b.Slice(x, starts, ends, axes, steps)


@SIMPLIFY.on("Slice")
def whole_axes(b: Builder, node: Node) -> Replacement:
    x, spans = node.operands[0], spans_of(node)
    if spans is None:
        return None
    dims = x.tensor.dims
    partial = {axis: span for axis, span in spans.items() if not _is_whole(span, dims[axis])}
    return sliced(b, x, partial) if len(partial) < len(spans) or not spans else None


def _is_whole(span: Span, size: Dim) -> bool:
    # Exporters write an open end as the largest int32 or int64.
    open_ended = isinstance(span.end, int) and span.end >= 2**31 - 1
    return span.step == 1 and span.start == 0 and (open_ended or provably_le(size, span.end))


@SIMPLIFY.match(P.Slice(P.Slice("x").named("inner")), shared=True)
def merged_slices(b: Builder, m: Match) -> Replacement:
    first, second = spans_of(m.node("inner")), spans_of(b.origin)
    if first is None or second is None or first.keys() & second.keys():
        return None
    return sliced(b, m["x"], first | second) if m.node("inner").scope == b.origin.scope else None


@SIMPLIFY.match(P.Squeeze(P.Slice("x").named("part"), "axes"))
def single_index(b: Builder, m: Match) -> Replacement:
    spans, axes = spans_of(m.node("part")), axes_of(m["axes"], m["x"].shape)
    if spans is None or axes is None or len(axes) != 1 or axes[0] not in spans:
        return None
    start, _, step = spans.pop(axes[0])
    size = m["x"].tensor.dims[axes[0]]
    # A start before the first element would be clamped to it.
    if step != 1 or not isinstance(start, int) or not (start >= -1 or provably_le(-start, size)):
        return None
    rest = sliced(b, m["x"], spans)
    return rest and b.Gather(rest, start, axis=axes[0])


class Run(NamedTuple):
    """Consecutive integers along one axis, which is counted from the end."""

    start: Dim
    length: Dim
    axis: int


def run_of(value: Value, depth: int = 4) -> Run | None:
    """The run that a tensor holds, repeated along all its other axes."""
    if not value.dtype.is_integer or not value.shape:
        return None
    if (array := fixed(value)) is not None:
        long = [axis - array.ndim for axis, dim in enumerate(array.shape) if dim != 1] or [-1]
        if len(long) == 1 and array.size and (np.diff(array.ravel().astype(np.int64)) == 1).all():
            return Run(int(array.flat[0]), array.size, long[0])
    elif node := made_by(value, "Range"):
        start = sizes(node.operands[0])
        if start and integers(node.operands[2]) == (1,):
            return Run(start[0], value.shape[0], -1)
    elif depth and (node := made_by(value, "Expand", "Unsqueeze")):
        run = run_of(node.operands[0], depth - 1)
        if run is None or node.op == "Expand":
            return run if run and value.shape[run.axis] == run.length else None
        if (added := axes_of(node.operands[1], value.shape)) is not None:
            kept = [axis for axis in range(len(value.shape)) if axis not in added]
            return run._replace(axis=kept[run.axis] - len(value.shape))
    return None


def _span_of(run: Run | None) -> Span | None:
    return Span(run.start, run.start + run.length) if run and provably_le(0, run.start) else None


@SIMPLIFY.on("Gather")
def gathered_run(b: Builder, node: Node) -> Replacement:
    """A lookup in a table of weights stays one, and so does one that may be out of range."""
    x, indices = node.operands
    if x.data is not None or not x.shape or len(indices.shape or ()) != 1:
        return None
    axis = node.attribute("axis") % len(x.shape)
    span = _span_of(run_of(indices))
    return sliced(b, x, {axis: span}) if span and provably_le(span.end, x.shape[axis]) else None


@SIMPLIFY.match(
    P.Gather(P.Flatten("x", axis=2), P.Add("columns", P.Mul("rows", "width")), axis=0), shared=True
)
def gathered_block_of_a_matrix(b: Builder, m: Match) -> Replacement:
    """TorchScript's `x[rows[:, None], columns]`, through positions in the flattened matrix."""
    x, rows, columns, shape = m["x"], run_of(m["rows"]), run_of(m["columns"]), b.origin.output.shape
    if not rows or not columns or not shape or not x.shape or x.shape[1:] != sizes(m["width"]):
        return None
    spans = [_span_of(rows), _span_of(columns)]
    # A column past the end would be read from the next row.
    if not spans[0] or not spans[1] or not provably_le(spans[1].end, x.shape[1]) or rows.axis >= columns.axis:
        return None
    units = [axis for axis in range(len(shape)) if axis + 1 - len(shape) not in (rows.axis, columns.axis)]
    part = sliced(b, x, {0: spans[0], 1: spans[1]})
    return b.Unsqueeze(part, units) if part and all(shape[axis] == 1 for axis in units) else None


@SIMPLIFY.match(P.GreaterOrEqual("positions", "bound"), shared=True)
def position_in_range(b: Builder, m: Match) -> Replacement:
    run, bound, shape = run_of(m["positions"]), sizes(m["bound"]), b.origin.output.shape
    if (
        not run
        or not bound
        or shape is None
        or m["bound"].shape != ()
        or not provably_le(bound[0], run.start)
    ):
        return None
    target = b.sizes(shape)
    return target and b.Expand(True, target)


def _grid(indices: Value, shape: Shape | None) -> tuple[dict[int, Span], list[int | None]] | None:
    """Index tuples that cover a block in order: its spans, and the axis of the grid that each runs along."""
    stacked, grid = made_by(indices, "Concat"), indices.shape
    if stacked is None or shape is None or not grid or len(stacked.inputs) != grid[-1]:
        return None
    if stacked.attribute("axis") % len(grid) != len(grid) - 1:
        return None
    spans: dict[int, Span] = {}
    axes: list[int | None] = []
    for position, index in enumerate(stacked.operands):
        if (fill := splat(index)) is not None:
            run: Run | None = Run(fill if fill >= 0 else shape[position] + fill, 1, -1)
        else:
            run = run_of(index)
        if run is None or (span := _span_of(run)) is None:
            return None
        spans[position] = span
        axes.append(None if run.length == 1 else run.axis + len(grid))
    long = [axis for axis, dim in enumerate(grid[:-1]) if dim != 1]
    return (spans, axes) if [axis for axis in axes if axis is not None] == long else None


@SIMPLIFY.on("GatherND")
def gathered_block(b: Builder, node: Node) -> Replacement:
    """`x[rows[:, None], columns]` with two ranges is a slice."""
    x, indices = node.operands
    if node.attribute("batch_dims") or (grid := _grid(indices, x.shape)) is None:
        return None
    spans, axes = grid
    part = sliced(b, x, spans)
    if part and (single := [position for position, axis in enumerate(axes) if axis is None]):
        part = b.Squeeze(part, single)
    units = [axis for axis in range(indices.tensor.rank - 1) if axis not in axes]
    return b.Unsqueeze(part, units) if part and units else part


@SIMPLIFY.on("ScatterND")
def assigned_block(b: Builder, node: Node) -> Replacement:
    """`x[..., start:end] = update` is a concatenation, which needs no index for each element."""
    x, indices, update = node.operands
    if node.attribute("reduction") != "none" or (grid := _grid(indices, x.shape)) is None:
        return None
    dims = x.tensor.dims
    partial = {axis: span for axis, span in grid[0].items() if span[:2] != (0, dims[axis])}
    if not partial:
        return b.reshape(update, dims)
    (axis, (start, end, _)), *others = partial.items()
    if others or not provably_le(end, dims[axis]):
        return None
    before = [sliced(b, x, {axis: Span(0, start)})] if start != 0 else []
    after = [sliced(b, x, {axis: Span(end, _OPEN_END)})] if end != dims[axis] else []
    parts = [*before, b.reshape(update, (*dims[:axis], end - start, *dims[axis + 1 :])), *after]
    return b.Concat(*parts, axis=axis) if all(parts) else None


@SIMPLIFY.match(P.Add(P.Range("start", "limit", 1), "offset"))
def shifted_range(b: Builder, m: Match) -> Replacement:
    start, limit, offset = (sizes(m[name]) for name in ("start", "limit", "offset"))
    if not start or not limit or not offset or m["offset"].shape != ():
        return None
    b.scope = b.origin.scope
    first, last = (b.sizes([bound[0] + offset[0]], m["start"].dtype, scalar=True) for bound in (start, limit))
    return first and last and b.Range(first, last, 1)


@POLISH.on("Slice")
def chunks(b: Builder, node: Node) -> Replacement:
    """Slices that share out an axis are one Split. Each becomes a Split of its own, and those merge."""
    x, own = node.operands[0], _static_part(node)
    if own is None or x.data is not None or len(x.uses) > _MOST_CHUNKS:
        return None
    axis, edges = own[0], {own[1:]}
    for sibling in x.users:
        if sibling.scope != node.scope or sibling.input(0) is not x:
            continue
        if sibling.op == "Slice" and (part := _static_part(sibling)) and part[0] == axis:
            edges.add(part[1:])
        elif sibling.op == "Split" and sibling.attribute("axis") == axis:
            edges.update(pairwise(accumulate(integers(sibling.input("split")) or (), initial=0)))
    parts = sorted(edges)
    if len(parts) < 2 or [start for start, _ in parts] + [x.tensor.dims[axis]] != [0] + [e for _, e in parts]:
        return None
    pieces = b.multi("Split", len(parts), x, [end - start for start, end in parts], axis=axis)
    return pieces[parts.index(own[1:])]


def _static_part(node: Node) -> tuple[int, int, int] | None:
    """The axis, start and end of a plain Slice along one axis of known size."""
    spans = spans_of(node)
    if not spans or len(spans) > 1:
        return None
    ((axis, span),) = spans.items()
    known = static((*span, node.operands[0].tensor.dims[axis]))
    if known is None or known[2] != 1:
        return None
    start, end, _ = slice(*known[:2]).indices(known[3])
    return (axis, start, end) if start < end else None


@SIMPLIFY.on("Concat")
def rejoined_split(b: Builder, node: Node) -> Replacement:
    split = only_from(node.operands[0], "Split")
    whole = split and split.outputs == node.operands and split.attribute("axis") == node.attribute("axis")
    return split.operands[0] if split and whole else None

"""Slices that take everything, that follow one another, or that share out an axis."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import NamedTuple

from unonnx.ir.dims import Dim, provably_le
from unonnx.ir.graph import Node, Value
from unonnx.passes.engine.builder import Builder, Replacement
from unonnx.passes.engine.match import Match, P, Rules
from unonnx.passes.engine.queries import axes_of, integers, made_by, only_from, sizes, static

SIMPLIFY, POLISH = Rules(), Rules()
OPEN_END = 2**63 - 1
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
    open_ended = isinstance(span.end, int) and span.end >= 2**31 - 1  # as inference reads it
    return span.step == 1 and span.start == 0 and (open_ended or provably_le(size, span.end))


@SIMPLIFY.match(P.Slice(P.Slice("x").named("inner")), shared=True)
def merged_slices(b: Builder, m: Match) -> Replacement:
    first, second = spans_of(m.node("inner")), spans_of(b.origin)
    if first is None or second is None or first.keys() & second.keys():
        return None
    return sliced(b, m["x"], first | second) if m.node("inner").scope == b.origin.scope else None


@SIMPLIFY.match(P.Slice(P.Slice("x").named("inner")))
def trimmed_at_both_ends(b: Builder, m: Match) -> Replacement:
    """`x[2:][:-3]` is `x[2:-3]`, however short it is."""
    first, second = spans_of(m.node("inner")), spans_of(b.origin)
    if not first or not second or len(first) > 1 or first.keys() != second.keys():
        return None
    if m.node("inner").scope != b.origin.scope:
        return None
    (axis,) = first
    for front, back in ((first[axis], second[axis]), (second[axis], first[axis])):
        start, end = front.start, back.end
        are_trims = isinstance(start, int) and isinstance(end, int) and end < 0 <= start
        if are_trims and (front, back) == (Span(start, OPEN_END), Span(0, end)):
            return sliced(b, m["x"], {axis: Span(start, end)})
    return None


@SIMPLIFY.match(P.Slice(P.Pad("x", "pads").named("padded")), shared=True)
def inside_of_a_padding(b: Builder, m: Match) -> Replacement:
    pad, own, pads = m.node("padded"), _static_part(b.origin), integers(m["pads"])
    if own is None or not pads or pad.has("axes") or pad.scope != b.origin.scope or not m["x"].shape:
        return None
    (axis, start, end), size = own, m["x"].shape[own[0]]
    before, after = pads[axis :: len(pads) // 2]
    if sum(map(abs, pads)) != before + after or start < before or not provably_le(end - before, size):
        return None
    return sliced(b, m["x"], {axis: Span(start - before, end - before)})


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


@SIMPLIFY.on("Slice")
def part_of_a_part(b: Builder, node: Node) -> Replacement:
    """Take the elements from where a Slice or a Concat along the same axis got them."""
    inner, own = made_by(node.operands[0], "Slice", "Concat"), _static_part(node)
    if inner is None or own is None or inner.scope != node.scope:
        return None
    axis, start, end = own
    if inner.op == "Slice":
        first = _static_part(inner)
        if first is None or first[0] != axis:
            return None
        return sliced(b, inner.operands[0], {axis: Span(first[1] + start, first[1] + end)})
    lengths = static(tuple(part.shape[axis] for part in inner.operands if part.shape))
    if inner.attribute("axis") % node.output.tensor.rank != axis or len(lengths or ()) != len(inner.inputs):
        return None
    edges = pairwise(accumulate(lengths or (), initial=0))
    taken = [
        (part, Span(max(start - low, 0), min(end, high) - low))
        for part, (low, high) in zip(inner.operands, edges, strict=True)
        if low < end and start < high
    ]
    if len(taken) > 1 and len(inner.output.uses) > 1:
        return None
    return b.Concat(*(sliced(b, part, {axis: span}) for part, span in taken), axis=axis)


@SIMPLIFY.on("Split")
def one_part_needed(b: Builder, node: Node) -> Replacement:
    x, axis = node.operands[0], node.attribute("axis")
    lengths = static(tuple(part.shape[axis] for part in node.outputs if part.shape))
    used = [position for position, part in enumerate(node.outputs) if part.uses]
    if lengths is None or len(lengths) != len(node.outputs) or len(used) != 1 or x.shape is None:
        return None
    if any(user is not node and user.op in ("Slice", "Split") for user, _ in x.uses):
        return None  # it may be about to merge with them
    start = sum(lengths[: used[0]])
    return [*[None] * used[0], sliced(b, x, {axis % len(x.shape): Span(start, start + lengths[used[0]])})]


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

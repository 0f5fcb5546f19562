"""Operators that pick elements, or write to picked places."""

from __future__ import annotations

import numpy as np

from unonnx.errors import UnsupportedError
from unonnx.ir.dims import Dim, Formula, maximum, minimum, product, provably_different, provably_le
from unonnx.ir.graph import Value
from unonnx.ir.ops.traits import RESHAPING
from unonnx.ir.types import DType, Shape
from unonnx.shapes.elements import elements_of, is_small
from unonnx.shapes.facts import Facts
from unonnx.shapes.registry import rule
from unonnx.shapes.rule_context import Context
from unonnx.shapes.rules.expectations import expect_at_most

_ENDLESS = 2**31 - 1  # exporters write this, or anything larger, for "to the end"
_BEYOND_ANY_SIZE = 2**62


@rule("Slice")
def slice_(ctx: Context) -> None:
    shape = list(ctx.shape(0))
    lengths = [known[0] for key in ("starts", "ends", "axes") if (known := ctx.known_shape(key, 1))]
    count = next((n for n in lengths if isinstance(n, int)), None)
    if ctx.attribute("starts") is not None:
        count = len(ctx.attribute("starts"))
    given = ctx.ints("axes") if ctx.has("axes") else None if count is None else range(count)
    if given is None:
        ctx.set(ctx.unknowns(len(shape)))
        return
    axes = ctx.axes(given, len(shape))
    starts, ends = ctx.vector("starts", len(axes)), ctx.vector("ends", len(axes))
    steps = ctx.vector("steps", len(axes)) if ctx.has("steps") else (1,) * len(axes)
    array = ctx.array(0)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step == 0:
            ctx.fail("steps", "steps other than 0", list(steps))
        if start is None or end is None or not isinstance(step, int):
            arguments = (
                start,
                end,
                step,
                *(ctx.node.input(key) for key in ("starts", "ends", "axes", "steps")),
            )
            shape[axis], array = ctx.unknown(("Slice", shape[axis], axis, *arguments)), None
            continue
        size = shape[axis]
        _assume_within_reach(ctx, size, start, end, step)
        shape[axis] = length = _slice_length(ctx.facts, size, start, end, step)
        if array is not None and isinstance(start, int) and isinstance(size, int) and isinstance(length, int):
            first = min(max(start + size if start < 0 else start, 0), size - (step < 0))
            array = array.take(np.array([first + i * step for i in range(length)], np.int64), axis)
        else:
            array = None
    ctx.set(shape, elements=array)


def _assume_within_reach(ctx: Context, size: Dim, start: Dim, end: Dim, step: int) -> None:
    """A bound past 32 bits is read as the edge of the axis. So it is, unless the axis is longer still."""
    bounds = (start, step) if end == _ENDLESS else (start, end, step)  # that end is the edge to ONNX Runtime
    if any(isinstance(bound, int) and _ENDLESS <= abs(bound) < _BEYOND_ANY_SIZE for bound in bounds):
        if isinstance(size, int) and size > _ENDLESS and ctx.inference.for_compiler:
            raise UnsupportedError(f"{ctx.node}: it cuts an axis of {size} elements at a bound past 32 bits")
        ctx.inference.assume(_ENDLESS - size)


def _slice_length(facts: Facts, size: Dim, start: Dim, end: Dim, step: int) -> Dim:
    if step > 0:
        lows, highs = _limits(facts, size, start, 0, lower=True), _limits(facts, size, end, size, lower=False)
    elif isinstance(end, int) and end in (_ENDLESS, 2**63 - 1):
        return _slice_length(facts, size, start, -(2**63), step)  # as ONNX Runtime reads it
    else:
        # Backward, the start is clamped to [0, size - 1] and the end to [-1, size - 1].
        lows = _limits(facts, size, end, -1, lower=True)
        highs = [facts.maximum(h, 0) for h in _limits(facts, size, start, size - 1, lower=False)[1:]] + [
            size - 1
        ]
    span = facts.maximum(facts.minimum(*(high - low for high in highs for low in lows)), 0)
    return minimum(span, 1) if abs(step) >= _ENDLESS else (span + abs(step) - 1) // abs(step)


def _limits(facts: Facts, size: Dim, index: Dim, edge: Dim, *, lower: bool) -> list[Dim]:
    """Positions whose greatest, or else least, is where `index` lands once clamped to the edge."""
    if isinstance(index, int) and abs(index) >= _ENDLESS and not isinstance(size, int):
        return [edge] if (index < 0) == lower else [edge, size if lower else -1]
    if facts.le(0, index):
        position = index
    elif facts.le(index, -1):
        position = index + size
    else:
        position = index + size * minimum(maximum(-index, 0), 1)
    return [position] if lower and facts.le(edge, position) else [edge, position]


@rule("Gather")
def gather(ctx: Context) -> None:
    data = ctx.shape(0, min_rank=1)
    axis = ctx.axis(ctx.attribute("axis"), len(data))
    shape = (*data[:axis], *ctx.shape(1), *data[axis + 1 :])
    indices, size, elements = elements_of(ctx.value(1)), data[axis], None
    if indices is not None and not set(indices) <= {0, -1}:
        ctx.inference.rely_on(size)
    if indices is not None and isinstance(size, int):
        numbers = [index for index in indices if isinstance(index, int)]
        for index in numbers:
            if not -size <= index < size:
                ctx.fail(1, f"indices in [{-size}, {size - 1}]", index)
        if len(numbers) == len(indices) and is_small(shape) and (array := ctx.array(0)) is not None:
            elements = array.take(np.array(numbers, np.int64), axis)
    if ctx.value(0).data is not None:
        count = _count_of_positions(ctx.value(1))
        if count is not None and isinstance(spare := size - count, Formula):
            ctx.facts.add_size(spare)  # a table of positions limits the length
    ctx.set(shape, elements=elements)


def _count_of_positions(indices: Value) -> Dim | None:
    """If they count from 0."""
    while (node := indices.producer) is not None and node.op in RESHAPING:
        indices = node.operands[0]
    if node is None or node.op != "Range" or not indices.shape:
        return None
    start, _, step = map(elements_of, node.operands)
    return indices.shape[0] if (start, step) == ((0,), (1,)) else None


def _rank_of_any(ctx: Context, *positions: int) -> int | None:
    """The rank that these inputs must share."""
    shapes = (ctx.known_shape(position, min_rank=1) for position in positions)
    rank = next((len(shape) for shape in shapes if shape is not None), None)
    for position in positions:
        ctx.known_shape(position, rank)
    return rank


@rule("GatherElements")
def gather_elements(ctx: Context) -> None:
    shape = ctx.shape(1, _rank_of_any(ctx, 0, 1))
    axis = ctx.axis(ctx.attribute("axis"), len(shape))
    for other, size in enumerate(ctx.known_shape(0) or ()):
        if other != axis:
            expect_at_most(ctx, 1, shape[other], size, f"a size on axis {other}")
    ctx.set(shape)


@rule("GatherND")
def gather_nd(ctx: Context) -> None:
    ctx.known_shape(1, min_rank=1)
    data, indices, batch = ctx.shape(0, min_rank=1), ctx.shape(1), ctx.attribute("batch_dims", 0)
    if not 0 <= batch < min(len(data), len(indices)):
        ctx.fail("batch_dims", f"a number below the ranks {len(data)} and {len(indices)}", batch)
    for axis, size in enumerate(data[:batch]):
        if provably_different(size, 1):  # ONNX Runtime lets a batch of one serve for all
            ctx.same(1, indices[axis], size, f"batch axis {axis} to have size")
    if isinstance(depth := indices[-1], int):
        if depth > len(data) - batch:
            ctx.fail(1, f"a last dim of at most {len(data) - batch}", depth)
        ctx.set((*indices[:-1], *data[batch + depth :]))


@rule("ScatterElements", "Scatter")
def scatter_elements(ctx: Context) -> None:
    shape = ctx.shape(0, _rank_of_any(ctx, 0, 1, 2))
    ctx.axis(ctx.attribute("axis"), len(shape))
    if (indices := ctx.known_shape(1)) is not None:
        ctx.expect(2, indices)
    ctx.set(shape)


@rule("ScatterND")
def scatter_nd(ctx: Context) -> None:
    indices = ctx.known_shape(1, min_rank=1)
    data = ctx.shape(0, min_rank=1)
    if indices is not None and isinstance(depth := indices[-1], int):
        if depth > len(data):
            ctx.fail(1, f"a last dim of at most the data's rank {len(data)}", depth)
        ctx.expect(2, (*indices[:-1], *data[depth:]))
    ctx.set(data, elements=_scattered(ctx, data))


def _scattered(ctx: Context, shape: Shape) -> list[Dim | None] | None:
    """Exporters write `sizes[i] = n` this way."""
    if len(shape) != 1 or not is_small(shape) or ctx.attribute("reduction", "none") != "none":
        return None
    data, indices, updates = elements_of(ctx.value(0)), ctx.ints(1), elements_of(ctx.value(2))
    if data is None or indices is None or updates is None or len(indices) != len(updates):
        return None
    result = list(data)
    for index, update in zip(indices, updates, strict=True):
        if not -len(data) <= index < len(data):
            ctx.fail(1, f"indices in [{-len(data)}, {len(data) - 1}]", index)
        result[index] = update
    return result


@rule("TensorScatter")
def tensor_scatter(ctx: Context) -> None:
    ctx.known_shape(2, 1)
    cache = ctx.shape(0, min_rank=2)
    axis = ctx.axis(ctx.attribute("axis"), len(cache))
    if axis == 0:
        ctx.fail(0, "an axis other than the batch axis", f"axis {ctx.attribute('axis')}")
    ctx.expect(1, [None if i == axis else dim for i, dim in enumerate(cache)])
    if (update := ctx.known_shape(1)) is not None and provably_le(cache[axis] + 1, update[axis]):
        ctx.fail(1, f"at most the cache's size {cache[axis]} on axis {axis}", update[axis])
    ctx.expect(2, cache[:1])
    ctx.set(cache)


@rule("TopK")
def top_k(ctx: Context) -> None:
    shape = list(ctx.shape(0, min_rank=1))
    axis, key = ctx.axis(ctx.attribute("axis"), len(shape)), "k" if ctx.node.version < 10 else "K"
    k = ctx.size(key)
    if provably_le(shape[axis] + 1, k):
        ctx.fail(key, f"at most the size {shape[axis]} of axis {axis}", k)
    shape[axis] = k
    ctx.set(shape)
    ctx.set(shape, output=1)


@rule("NonZero")
def non_zero(ctx: Context) -> None:
    shape, elements = ctx.known_shape(0), elements_of(ctx.value(0))
    count = (
        ctx.unknown(("nonzero", ctx.value(0))) if (known := _count_nonzero(ctx, elements)) is None else known
    )
    # For a scalar, ONNX Runtime gives one row and the specification none.
    ctx.set([len(shape) if shape else ctx.unknown(), count])


def _count_nonzero(ctx: Context, elements: tuple[Dim | None, ...] | None) -> Dim | None:
    producer = ctx.value(0).producer
    while producer is not None and producer.op == "Cast" and producer.output.dtype != DType.STRING:
        producer = producer.operands[0].producer
    if producer is not None and producer.op == "ConstantOfShape" and (shape := ctx.known_shape(0)):
        fill = producer.attribute("value")
        if fill is not None and fill.load().item() == 1:
            return product(shape)  # opsets without Range write it as NonZero of ones
    zeros = [None if element is None else ctx.facts.equal(element, 0) for element in elements or ()]
    return None if elements is None or None in zeros else zeros.count(False)


@rule("Compress")
def compress(ctx: Context) -> None:
    ctx.known_shape(1, 1)
    axis, condition = ctx.attribute("axis"), ctx.ints(1)
    data = ctx.known_shape(0, min_rank=1)
    shape = list(ctx.shape(0)) if axis is not None else [ctx.unknown() if data is None else product(data)]
    axis = ctx.axis(axis or 0, len(shape))
    size = shape[axis]
    if condition is not None and ctx.facts.le(len(condition), size):
        shape[axis] = sum(condition)
    else:
        shape[axis] = ctx.unknown(("Compress", ctx.value(1), size))
    ctx.set(shape)


@rule("Unique")
def unique(ctx: Context) -> None:
    axis, data, count = ctx.attribute("axis"), ctx.known_shape(0), ctx.unknown()
    for output in (1, 3):
        ctx.set([count], output=output)
    if axis is None:
        ctx.set([count])
        ctx.set([ctx.unknown() if data is None else product(data)], output=2)
    else:
        data = ctx.shape(0)
        axis = ctx.axis(axis, len(data))
        ctx.set((*data[:axis], count, *data[axis + 1 :]))
        ctx.set([data[axis]], output=2)

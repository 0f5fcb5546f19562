"""Operators that change a tensor's shape, or the order of its elements."""

from __future__ import annotations

from unonnx.emit.context import Context
from unonnx.emit.select.spelling import HostList, Scalars, Tensor
from unonnx.emit.syntax.code import Expr, name, varying
from unonnx.ir import dims
from unonnx.ir.graph import Value
from unonnx.ir.ops.signatures import ROLL
from unonnx.passes.engine import queries
from unonnx.targets.burn.empties import may_be_empty
from unonnx.targets.burn.ops.operands import constants, result_rank, squeezed
from unonnx.targets.burn.syntax import generic, ops, rank_of, ref, sizes, spell, usize, vec


def _to_one_element(c: Context, x: Tensor) -> Expr:
    return x if rank_of(x) == result_rank(c) else x.reshape([1] * result_rank(c))


@spell("Reshape")
def reshape(c: Context, x: Tensor, shape: Value, *, allowzero: int) -> Expr:
    old, new = x.type.dims, c.node.output.tensor.dims
    if not new:
        return x if old in ((), (1,)) else x.reshape([1])
    items, formulas = c.host_list(shape), queries.sizes(shape)
    if formulas is None or not isinstance(items, list):
        return generic(ops.reshape_to, len(new), "_", "_")(x, ref(items), bool(allowzero))
    if c.has_chance_units:
        items = [varying("size", 1, annotation="i64") if item == 1 else item for item in items]
    # To Burn a 0 always means "as before", which is right only where the size was 0 before.
    doubtful = [
        axis
        for axis, size in enumerate(formulas)
        if allowzero and size != -1 and dims.bounds(size)[0] < 1 and old[axis : axis + 1] != (size,)
    ]
    if len(doubtful) == 1 and not isinstance(formulas[doubtful[0]], int):
        others = [size for axis, size in enumerate(formulas) if axis != doubtful[0]]
        if all(isinstance(size, int) and size > 0 for size in others):
            return x.reshape(sizes([-1 if axis in doubtful else n for axis, n in enumerate(items)]))
    if not may_be_empty(c, [formulas[axis] for axis in doubtful]):
        return x.reshape(sizes(items))
    return generic(ops.reshape_to, len(new), "_", "_")(x, ref(sizes(items)), True)


@spell("Flatten")
def flatten(c: Context, x: Tensor, *, axis: int) -> Expr:
    rank = x.type.rank
    axis += rank if axis < 0 else 0
    if rank >= 2 and axis in (1, rank - 1):
        return x if rank == 2 else generic(x.flatten, 2)(*((1, -1) if axis == 1 else (0, -2)))
    if 0 < axis < rank:
        return generic(generic(x.flatten, axis + 1)(axis, -1).flatten, 2)(0, -2)
    return x.reshape([-1, 1] if axis else [1, -1])


@spell("Squeeze")
def squeeze(c: Context, x: Tensor, axes: HostList | None) -> Expr:
    if axes is None or axes == []:
        axes = [axis for axis, size in enumerate(x.type.dims) if size == 1]
    return squeezed(c, x, rank_of(x), axes)


@spell("Unsqueeze")
def unsqueeze(c: Context, x: Tensor, axes: HostList) -> Expr:
    rank, known = result_rank(c), constants(axes)
    if not x.type.rank or rank == x.type.rank:
        return _to_one_element(c, x)
    added = sorted(axis % rank for axis in known or ())
    if not added or may_be_empty(c, x.type.dims[added[0] :]):
        return generic(ops.unsqueeze, rank, "_", "_")(x, ref(axes))
    if added == list(range(len(added))):
        return generic(x.unsqueeze, rank)()
    if len(added) == 1:
        return generic(x.unsqueeze_dim, rank)(added[0])
    return generic(x.unsqueeze_dims, rank)(ref(added))


@spell("Transpose")
def transpose(c: Context, x: Tensor, *, perm: tuple[int, ...] | None) -> Expr:
    order = queries.permutation(c.node) or []
    moved = [axis for axis, source in enumerate(order) if axis != source]
    if not moved:
        return x
    if len(moved) > 2:
        return x.permute(order)
    return x.transpose() if len(order) == 2 else x.swap_dims(*moved)


@spell("Expand")
def expand(c: Context, x: Tensor, shape: Value) -> Expr:
    new, items = c.node.output.tensor.dims, c.host_list(shape)
    if not new:
        return x
    formulas = queries.sizes(shape)
    if formulas is not None and isinstance(items, list) and not may_be_empty(c, new):
        missing = len(new) - len(items)
        wanted, items = [1] * missing + list(formulas), [1] * missing + items
        old = [1] * (len(new) - x.type.rank) + list(x.type.dims)
        # Burn broadcasts one way only, and keeps a size where it is given -1.
        if all(a == 1 or b in (1, a) for a, b in zip(old, wanted, strict=True)):
            return x.expand(sizes([n if a == 1 else -1 for a, n in zip(old, items, strict=True)]))
    return generic(ops.broadcast, len(new), "_", "_")(x, ref(items))


@spell("Tile")
def tile(c: Context, x: Tensor, repeats: Scalars) -> Expr:
    repeated = [axis for axis, times in enumerate(repeats) if times != 1]
    if len(repeated) == 1:
        return x.repeat_dim(repeated[0], usize(repeats[repeated[0]]))
    return x.repeat(ref([usize(times) for times in repeats])) if repeated else x


@spell("Concat")
def concatenate(c: Context, *parts: Tensor, axis: int) -> Expr:
    return name("Tensor").cat(vec(parts), axis)


@spell(ROLL)
def roll(c: Context, x: Tensor, *, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Expr:
    amounts = [varying("shift", shift, annotation="i64") for shift in shifts]
    return x.roll(ref(amounts), ref(list(axes))) if axes[1:] else x.roll_dim(*amounts, *axes)

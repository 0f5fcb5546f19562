"""Operators that rearrange, repeat, join, cut or pad without looking at the elements."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any

from unonnx.emit.context import Context
from unonnx.emit.select.spelling import HostList, Scalars, Tensor
from unonnx.emit.syntax.code import Expr, Var, name, varying
from unonnx.errors import UnsupportedError
from unonnx.ir import dims
from unonnx.ir.dims import Dim, Symbol
from unonnx.ir.graph import Node, Value
from unonnx.ir.ops.signatures import ROLL, UNBIND
from unonnx.ir.types import DType, Shape
from unonnx.passes.engine.queries import axes_of, made_by, only_from, permutation, static
from unonnx.passes.engine.queries import sizes as formulas
from unonnx.targets.torch.idioms import (
    called,
    constants,
    definition,
    last_as_negative,
    may_be_empty,
    rank_of,
    subscript,
    untransposed,
    varying_integer,
)
from unonnx.targets.torch.padding_modes import PAD_MODES
from unonnx.targets.torch.syntax import F, new, nn, number, ops, sizes, spell, spread, torch, unless


@spell("Shape")
def shape_of(c: Context, x: Tensor, *, start: int, end: int | None) -> Expr:
    part = x.shape[unless(0, start) : end] if start or end is not None else x.shape
    return torch.tensor(part, **new(c, DType.INT64))


@spell("Size")
def element_count(c: Context, x: Tensor) -> Expr:
    return torch.full((), x.numel(), device=c.device)


@spell("Reshape")
def reshape(c: Context, x: Tensor, shape: Value, *, allowzero: int) -> Expr:
    result, wanted = c.node.output.shape, formulas(shape)
    # Without sizes, all of a model's shuffles are one function.
    if _starts_shuffle(c.node):
        return x.unflatten(1, (varying_integer("groups", c.node.output.tensor.dims[1]), -1))
    if (turn := only_from(x.value, "Transpose")) and _starts_shuffle(turn.operands[0].producer):
        return x.flatten(1, 2)
    if (interleaved := _interleaved(c, x, result)) is not None:
        return interleaved
    if (
        wanted is not None
        and (not _is_plain(wanted, result) or _is_flat_image(x, result))
        and (merged := _merged_axes(x.type.shape, result))
    ):
        return _flatten(x, *merged)
    items = c.host_list(shape)
    if not isinstance(items, list) or (0 in items and not allowzero and x.type.shape is None):
        return x.reshape(items) if allowzero else ops.reshape_keeping(x, items)
    if not allowzero and (may_copy := _may_copy(wanted, result)):
        if len(may_copy) > 1 or not all(
            isinstance(n, int) and n > 0 for n in items[: may_copy[0]] + items[may_copy[0] + 1 :]
        ):
            return ops.reshape_keeping(x, items)
        items[may_copy[0]] = -1
    if not allowzero:
        items = [c.size(x, axis) if item == 0 else item for axis, item in enumerate(items)]
    unknown = [axis for axis, item in enumerate(items) if not isinstance(item, int)]
    if -1 in items:
        # torch cannot work out -1 beside a size that turns out to be 0.
        if (unknown or 0 in items) and result and isinstance(size := result[items.index(-1)], int):
            items[items.index(-1)] = size
    elif len(unknown) == 1 and 0 not in items and wanted and not _is_name(wanted[unknown[0]]):
        items[unknown[0]] = -1
    if c.has_chance_units:
        items = [varying("size", 1) if item == 1 else item for item in items]
    return x.reshape(*spread(items))


def _interleaved(c: Context, x: Tensor, result: Shape | None) -> Expr | None:
    """A new axis that is merged into the one before it: of copies, or of a stack."""
    if (merged := _merged_axes(x.type.shape, result)) is None or merged[1] != merged[0] + 1:
        return None
    (axis, new), count = merged, x.type.dims[merged[1]]
    if new == x.type.rank - 1 and called(c, x, "stack", torch) and _stacks_on(x.value, new):
        return x.flatten(-2)
    spread = only_from(x.value, "Expand")
    lift = spread and only_from(spread.operands[0], "Unsqueeze")
    if (
        not lift
        or not isinstance(count, int)
        or not (spread and lift.scope == spread.scope == c.node.scope)  # else a module's call made them
        or lift.output.shape != (*x.type.dims[:new], 1, *x.type.dims[new + 1 :])
    ):
        return None
    added, expanded = axes_of(lift.operands[1], lift.output.shape) or (), called(c, x, "expand")
    lifted = definition(c, expanded[0]) if expanded and new in added else None
    if lifted is None or lifted.form not in ("call", "index"):
        return None
    source = lifted.parts[0].parts[0] if lifted.form == "call" else lifted.parts[0]
    others = dict.fromkeys(at - (at > new) for at in added if at != new)
    return subscript(source, others, x.type.rank - 1).repeat_interleave(varying("repeats", count), dim=axis)


def _stacks_on(value: Value, axis: int) -> bool:
    stack = made_by(value, "Concat")
    return stack is not None and stack.attribute("axis") % value.tensor.rank == axis


def _starts_shuffle(split: Node | None) -> bool:
    """Whether it parts the channels into groups, which are then interleaved."""
    if split is None or split.op != "Reshape" or len(split.output.uses) != 1:
        return False
    whole, parts, (turn,) = split.operands[0].shape, split.output.shape, split.output.users
    if not whole or not parts or _merged_axes(parts, whole) != (1, 2) or not all(static(parts[1:3]) or [0]):
        return False
    is_swap = turn.op == "Transpose" and permutation(turn) == [0, 2, 1, *range(3, len(parts))]
    users = turn.output.users if is_swap else []
    return len(users) == 1 and all(user.op == "Reshape" and user.output.shape == whole for user in users)


def _may_copy(wanted: Shape | None, result: Shape | None) -> list[int]:
    """The axes whose computed size is not the result's when it comes out as 0."""
    pairs = enumerate(zip(wanted or (), result or (), strict=False))
    return [axis for axis, (size, final) in pairs if not isinstance(size, int) and size != final]


def _is_name(size: Dim) -> bool:
    return isinstance(dims.as_atom(size), Symbol)


def _is_plain(wanted: Shape, result: Shape | None) -> bool:
    """Whether a reshape reads well as it is, and is safe for empty tensors."""
    if -1 in wanted and result and not isinstance(result[wanted.index(-1)], int):
        return all(isinstance(size, int) and size for size in wanted)
    return all(isinstance(size, int) or _is_name(size) for size in wanted)


def _is_flat_image(x: Tensor, result: Shape | None) -> bool:
    """Whether it may turn an image into a sequence, which `flatten` says without a size."""
    is_image = x.type.shape is not None and len(x.type.shape) == 4 and made_by(x.value, "Transpose") is None
    return is_image and result is not None and len(result) == 3 and result[:2] == x.type.dims[:2]


def _merged_axes(before: Shape | None, after: Shape | None) -> tuple[int, int] | None:
    """The first and last of the neighbouring axes that became one."""
    if before is None or after is None or len(after) >= len(before):
        return None
    for first in range(len(after)):
        last = first + len(before) - len(after)
        if before[:first] == after[:first] and before[last + 1 :] == after[first + 1 :]:
            return (first, last) if dims.product(before[first : last + 1]) == after[first] else None
    return None


def _flatten(x: Tensor, first: int, last: int) -> Expr:
    if last < x.type.rank - 1:
        return x.flatten(first, last)
    return x.flatten(first) if first else x.flatten()


@spell("Flatten")
def flatten(c: Context, x: Tensor, *, axis: int) -> Expr:
    rank = rank_of(x)
    if axis == 0 or (rank is not None and axis == -rank):
        return x.reshape(1, -1)
    if rank is not None and axis == rank:
        return x.reshape(-1, 1)
    if rank is not None and axis % rank == 1:
        try:
            return c.list_item(nn.Flatten())(x)
        except UnsupportedError:
            return x.flatten(1)
    if rank is not None and axis % rank == rank - 1:
        return x.flatten(0, -2)
    return ops.as_matrix(x, axis)


@spell("Transpose")
def transpose(c: Context, x: Tensor, *, perm: tuple[int, ...] | None, contiguous: int | None) -> Expr:
    if contiguous:
        return transpose(c, x, perm=perm, contiguous=None).contiguous()
    if perm is None and x.type.shape is None:
        return x.permute(name("list")(name("range")(x.ndim))[::-1])
    order = [axis % len(perm) for axis in perm] if perm else list(reversed(range(x.type.rank)))
    moved = [axis for axis, source in enumerate(order) if axis != source]
    if len(moved) != 2:
        return x.permute(*order) if moved else x
    if len(order) == 2:
        return untransposed(c, x) or x.T
    return x.transpose(*((-2, -1) if moved[0] == len(order) - 2 >= 2 else moved))


@spell("Squeeze")
def squeeze(c: Context, x: Tensor, axes: HostList | None) -> Expr:
    if axes is None:
        return x.squeeze()
    if not isinstance(axes, list):
        return x.squeeze(axes)
    if not axes:
        return x if x.type.shape is not None and c.node.output.shape == x.type.shape else x.squeeze()
    return x.squeeze(axes[0] if len(axes) == 1 else tuple(axes))


@spell("Unsqueeze")
def unsqueeze(c: Context, x: Tensor, axes: HostList) -> Expr:
    if isinstance(axes, list) and len(axes) == 1:
        return x.unsqueeze(axes[0])
    known = constants(axes)
    if known is None or x.type.shape is None:
        return ops.insert_axes(x, axes)
    return subscript(x, dict.fromkeys(known), x.type.rank + len(known))


@spell("Expand")
def expand(c: Context, x: Tensor, shape: Value) -> Expr:
    """ONNX broadcasts both ways, and `expand` only one."""
    items, own, result = c.host_list(shape), x.type.shape, c.node.output.shape
    if not isinstance(items, list) or own is None or result is None:
        return ops.broadcast(x, items)
    wanted = formulas(shape) or [None] * len(items)
    arguments: list[Any] = []
    for size, item, formula, final in zip_longest(*(s[::-1] for s in (own, items, wanted, result))):
        if size is not None and (item is None or formula in (1, size) or size == final):
            arguments.append(-1)
        elif size in (None, 1) or formula == final:
            arguments.append(item)
        else:
            return ops.broadcast(x, items)
    return x.expand(*spread(arguments[::-1]))


@spell("Tile")
def tile(c: Context, x: Tensor, repeats: HostList) -> Expr:
    return x.repeat(*spread(repeats))


@spell("Concat")
def concat(c: Context, *parts: Tensor, axis: int) -> Expr:
    if len(parts) == 1:
        return parts[0]
    rank = next((part.type.rank for part in parts if part.type.shape), 0)
    axis = last_as_negative(parts[0], axis)
    sources = [called(c, part, "unsqueeze") or () for part in parts]
    if rank and all(s and s[1].form == "literal" and s[1].text % rank == axis % rank for s in sources):
        return torch.stack([source[0] for source in sources if source], dim=unless(0, axis))
    return torch.cat(list(parts), dim=unless(0, axis))


@spell(ROLL)
def roll(c: Context, x: Tensor, *, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Expr:
    amounts = tuple(varying("shift", shift) for shift in shifts)
    return x.roll(amounts, dims=axes) if axes[1:] else x.roll(*amounts, dims=last_as_negative(x, *axes))


@spell(UNBIND)
def unbind(c: Context, x: Tensor, *, axis: int) -> list[Var]:
    return c.unpack(x.unbind(*([last_as_negative(x, axis)] if axis else [])))


@spell("Split")
def split(
    c: Context, x: Tensor, lengths: HostList | None, *, axis: int, num_outputs: int | None
) -> list[Var]:
    count, dim = len(c.node.outputs), unless(0, last_as_negative(x, axis))
    size = None if x.type.shape is None else x.type.shape[axis]
    if num_outputs not in (None, count):
        raise UnsupportedError(f"num_outputs is {num_outputs}, and the node has {count} outputs")
    if lengths is None or lengths == []:
        if size is not None and size % count == 0:
            return c.unpack(x.chunk(count, dim=dim))
        if not isinstance(size, int):
            return c.unpack(ops.split_into(x, count, dim=axis))
        step = -(-size // count)
        lengths = [max(0, min(step, size - part * step)) for part in range(count)]
    if (known := constants(lengths)) and len(set(known)) == 1 and sum(known) == size:
        return c.unpack(x.chunk(count, dim=dim))
    return c.unpack(x.split(sizes(lengths) if isinstance(lengths, list) else lengths, dim=dim))


@spell("Pad")
def native_pad(
    c: Context, x: Tensor, pads: Scalars, fill: Value | None, axes: tuple[int, ...] | None, *, mode: str
) -> Expr:
    count = len(pads) // 2
    rank = count if axes is None else x.type.rank
    positions = range(count) if axes is None else [axis % rank for axis in axes]
    widths = {a: pair for i, a in enumerate(positions) if (pair := (pads[i], pads[i + count])) != (0, 0)}
    if not widths:
        return x
    flat = [width for axis in range(rank - 1, min(widths) - 1, -1) for width in widths.get(axis, (0, 0))]
    if mode == "constant":
        for axis, pair in widths.items():
            if (
                constants(list(pair))
                and min(pair) < 0 < max(pair)
                and not dims.provably_le(-min(pair), _extent(x, axis))
            ):
                raise UnsupportedError("it may crop more than the axis has")
        value = 0 if fill is None or fill.shape == (0,) else _constant_fill(c, fill)
        return F.pad(x, _padding(flat), value=unless(0, value))
    flat += [0, 0] * (rank - 2 - len(flat) // 2)
    if mode not in PAD_MODES or len(flat) > 2 * min(3, rank - 1) or not _torch_can_pad(c, x, positions, mode):
        raise UnsupportedError("F.pad does not have this form")
    return F.pad(x, _padding(flat), mode=PAD_MODES[mode])


def _extent(x: Tensor, axis: int) -> Dim:
    return 0 if x.type.shape is None else x.type.shape[axis]


def _padding(widths: list[Any]) -> Any:
    if constants(widths):
        return varying("padding", tuple(widths))
    return tuple(width if width == 0 else varying_integer("padding", width) for width in widths)


def _constant_fill(c: Context, fill: Value) -> Any:
    value = c.scalar(fill) if fill.data is not None and c.is_scalar(fill) else None
    if value is None or (isinstance(value, int) and abs(value) > 2**53):  # F.pad takes a float
        raise UnsupportedError("the value to pad with is no small constant")
    return number(c, value, fill.dtype)


def _torch_can_pad(c: Context, x: Tensor, axes: Any, mode: str) -> bool:
    widths = formulas(c.node.input("pads"))
    if widths is None or not x.type.dtype.is_float or 0 in x.type.dims:
        return False
    pairs = list(zip(widths, [*axes, *axes], strict=True))
    padded = {axis for width, axis in pairs if width != 0}
    if any(may_be_empty(x, axis) for axis in range(1, x.type.rank) if axis not in padded):
        return False
    for width, axis in pairs:
        size = x.type.dims[axis]
        is_too_wide = {
            "reflect": dims.provably_le(size, width),
            "wrap": not dims.provably_le(width, size),
        }.get(mode)
        if width != 0 and (is_too_wide or not dims.provably_le(0, width)):
            return False
    return True


@spell("Pad")
def pad(
    c: Context, x: Tensor, pads: HostList, fill: Value | None, axes: HostList | None, *, mode: str
) -> Expr:
    if mode == "constant":
        value = None if fill is None or fill.shape == (0,) else c.tensor(fill)
        return ops.pad_with(x, pads, value=value, axes=axes)
    if mode not in PAD_MODES:
        raise UnsupportedError(f"mode {mode!r:.40} is not supported")
    return ops.pad_from_inside(x, pads, mode, axes=axes)


@spell("DepthToSpace")
def pixel_shuffle_item(c: Context, x: Tensor, *, blocksize: int, mode: str) -> Expr:
    if mode != "CRD":
        raise UnsupportedError("torch has no layer for it")
    return c.list_item(nn.PixelShuffle(blocksize))(x)


@spell("DepthToSpace", "SpaceToDepth")
def move_blocks(c: Context, x: Tensor, *, blocksize: int, mode: str) -> Expr:
    functions = {
        ("DepthToSpace", "CRD"): F.pixel_shuffle,
        ("DepthToSpace", "DCR"): ops.depth_to_space,
        ("SpaceToDepth", "CRD"): F.pixel_unshuffle,
        ("SpaceToDepth", "DCR"): ops.space_to_depth,
    }
    if (c.node.op, mode) not in functions:
        raise UnsupportedError(f"mode {mode!r:.40} is not supported")
    return functions[c.node.op, mode](x, blocksize)

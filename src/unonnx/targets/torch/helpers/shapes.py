"""Changes of shape that torch has no single call for."""

import math

import torch
from torch import Tensor


def reshape_keeping(x: Tensor, shape: list[int]) -> Tensor:
    """Reshape, where a 0 keeps the size that the axis has."""
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])


def as_matrix(x: Tensor, dim: int) -> Tensor:
    """The axes before `dim` become the rows, and the others the columns."""
    return x.reshape(math.prod(x.shape[:dim]), math.prod(x.shape[dim:]))


def insert_axes(x: Tensor, axes: list[int]) -> Tensor:
    """Add axes of size 1 at these positions of the result."""
    for axis in sorted([axis % (x.ndim + len(axes)) for axis in axes]):
        x = x.unsqueeze(axis)
    return x


def broadcast(x: Tensor, shape: list[int]) -> Tensor:
    """Expand, where a 1 in `shape` keeps the size that the axis has."""
    extra = len(shape) - x.ndim
    sizes = [-1 if size == 1 and axis >= extra else size for axis, size in enumerate(shape)]
    return x.expand([-1] * -extra + sizes)


def split_into(x: Tensor, count: int, dim: int) -> tuple[Tensor, ...]:
    """Like `chunk`, but always `count` parts: the last ones may be short or empty."""
    step = (x.shape[dim] + count - 1) // count
    return x.tensor_split([part * step for part in range(1, count)], dim)


def pieces(x: Tensor, size: int | list[int], dim: int) -> list[Tensor]:
    """Like `split`, but an empty axis has no piece of a fixed size."""
    return list(torch.split(x, size, dim)) if x.shape[dim] or isinstance(size, list) else []


def without_item(items: list[Tensor], position: int) -> list[Tensor]:
    rest = list(items)
    del rest[position]
    return rest


def pad_with(
    x: Tensor, pads: list[int], value: Tensor | None = None, axes: list[int] | None = None
) -> Tensor:
    """Pad with one value. `pads` has the widths before each axis, then those after it."""
    fill = x.new_zeros(()) if value is None else value.squeeze()
    for i, axis in enumerate(range(x.ndim) if axes is None else axes):
        before, after = pads[i], pads[i + len(pads) // 2]
        if before or after:
            shape, size = list(x.shape), x.shape[axis]
            shape[axis] = max(before, after, 0)
            border = fill.expand(shape)
            x = torch.cat([border, x, border], axis).narrow(axis, shape[axis] - before, before + size + after)
    return x


def pad_from_inside(x: Tensor, pads: list[int], mode: str, axes: list[int] | None = None) -> Tensor:
    """Pad with the tensor's own elements, after cropping where a width is negative."""
    for i, axis in enumerate(range(x.ndim) if axes is None else axes):
        before, after = pads[i], pads[i + len(pads) // 2]
        size = x.shape[axis] + min(before, 0) + min(after, 0)
        x = x.narrow(axis, max(-before, 0), size)
        if before <= 0 and after <= 0:
            continue
        index = torch.arange(-max(before, 0), size + max(after, 0), device=x.device)
        if mode == "reflect" and size > 1:
            index = size - 1 - (index % (2 * size - 2) - (size - 1)).abs()
        x = x.index_select(axis, index % size if mode == "wrap" else index.clamp(0, size - 1))
    return x


def depth_to_space(x: Tensor, block: int) -> Tensor:
    """Like `pixel_shuffle`, for channels that are ordered by their place in the block first."""
    x = torch.unflatten(x, 1, (block, block, x.shape[1] // block**2))
    return x.permute(0, 3, 4, 1, 5, 2).flatten(4).flatten(2, 3)


def space_to_depth(x: Tensor, block: int) -> Tensor:
    """Like `pixel_unshuffle`, with the channels ordered by their place in the block first."""
    batch, channels, height, width = x.shape
    x = x.reshape(batch, channels, height // block, block, width // block, block)
    return x.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)

"""Convolutions and pools in the forms that torch lacks. Pads are listed as `F.pad` takes them."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def pad_same(
    x: Tensor, kernel: Sequence[int], stride: Sequence[int], more_before: bool = False, value: float = 0.0
) -> Tensor:
    """Pad so that a window takes ceil(size / stride) steps along each spatial axis."""
    pads: list[int] = []
    for size, span, step in zip(x.shape[2:], kernel, stride, strict=True):
        total = max(span - 1 - (size - 1) % step, 0)
        before = (total + more_before) // 2
        pads = [before, total - before, *pads]
    return F.pad(x, pads, value=value)


def patches(x: Tensor, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> Tensor:
    """What a sliding window sees, flattened into a new last axis."""
    for axis, (size, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True), 2):
        x = x.unfold(axis, (size - 1) * gap + 1, step)[..., ::gap]
    return x.flatten(-len(kernel))


def conv_nd(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """A convolution over any number of axes."""
    seen = patches(x, weight.shape[2:], stride, dilation).unflatten(1, (groups, -1))
    y = torch.einsum("ngc...k,gmck->ngm...", seen, weight.flatten(2).unflatten(0, (groups, -1))).flatten(1, 2)
    return y if bias is None else y + bias.view(-1, *[1] * len(stride))


def fold_nd(
    columns: Tensor,
    size: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    pads: Sequence[int],
) -> Tensor:
    """`F.fold` over any number of axes."""
    padded = [n + pads[-2 * axis - 2] + pads[-2 * axis - 1] for axis, n in enumerate(size)]
    places = torch.arange(math.prod(padded), device=columns.device).view(1, 1, *padded)
    places = patches(places, kernel, stride, dilation).movedim(-1, 0).flatten()
    columns = columns.unflatten(1, (-1, math.prod(kernel))).flatten(2)
    image = columns.new_zeros(*columns.shape[:2], math.prod(padded)).index_add(2, places, columns)
    return F.pad(image.unflatten(2, padded), [-pad for pad in pads])


def conv_transpose_nd(
    x: Tensor, weight: Tensor, stride: Sequence[int], dilation: Sequence[int], groups: int
) -> Tensor:
    """A transposed convolution over any number of axes, with nothing cut off."""
    kernel = weight.shape[2:]
    axes = zip(x.shape[2:], kernel, stride, dilation, strict=True)
    size = [(n - 1) * step + (k - 1) * gap + 1 for n, k, step, gap in axes]
    columns = weight.flatten(1).unflatten(0, (groups, -1)).mT @ x.flatten(2).unflatten(1, (groups, -1))
    return fold_nd(columns.flatten(1, 2), size, kernel, stride, dilation, [0, 0] * len(size))


def deform_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    stride: Sequence[int],
    dilation: Sequence[int],
    pads_before: Sequence[int],
    groups: int = 1,
) -> Tensor:
    """A convolution whose taps are moved by `offset` and weighted by `mask`."""
    space, kernel, out = x.shape[2:], weight.shape[2:], offset.shape[2:]
    rank, taps = len(space), math.prod(kernel)
    offset = offset.flatten(2).unflatten(1, (-1, taps, rank))  # [batch, offset group, tap, axis, place]
    grid = torch.meshgrid(*(torch.arange(n, device=x.device) for n in (*kernel, *out)), indexing="ij")
    corners = [(x.new_zeros((), dtype=torch.long), x.new_ones(()))]  # flat index and weight
    for axis, size in enumerate(space):
        regular = grid[axis] * dilation[axis] + grid[rank + axis] * stride[axis] - pads_before[axis]
        position = (regular.reshape(taps, -1) + offset[:, :, :, axis]).flatten(2)
        sides = [position.floor().long() + side for side in (0, 1)]
        shares = [(1 - (position - at).abs()) * ((at >= 0) & (at < size)) for at in sides]
        corners = [
            (index * size + at.clamp(0, size - 1), share * part)
            for index, share in corners
            for at, part in zip(sides, shares, strict=True)
        ]
    image = x.flatten(2).unflatten(1, (offset.shape[1], -1))
    seen = x.new_zeros(())
    for index, share in corners:
        seen = seen + image.take_along_dim(index[:, :, None], 3) * share[:, :, None]
    if mask is not None:
        seen = seen * mask.unflatten(1, (-1, 1, taps)).flatten(3)
    seen = seen.unflatten(3, (taps, -1)).flatten(1, 3).unflatten(1, (groups, -1))
    y = (weight.flatten(1).unflatten(0, (groups, -1)) @ seen).flatten(1, 2)
    return torch.unflatten(y if bias is None else y + bias[:, None], 2, out)


def avg_pool(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    pads: Sequence[int],
) -> Tensor:
    """The mean of each window, not counting the pads."""
    total, count = (
        patches(F.pad(values, pads), kernel, stride, dilation).sum(-1)
        for values in (x, x.new_ones(1, 1, *x.shape[2:]))
    )
    return total / count.clamp(min=1)


def max_pool_with_indices(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    pads: Sequence[int],
    column_major: bool = False,
) -> tuple[Tensor, Tensor]:
    """The first maximum of each window, and its position in the whole flattened tensor."""
    places = torch.arange(x.numel(), device=x.device).view(x.shape)
    if column_major:
        places = places.view(*x.shape[:2], *x.shape[:1:-1]).permute(0, 1, *range(x.dim() - 1, 1, -1))
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    seen = patches(F.pad(x, pads, value=lowest), kernel, stride, dilation)
    places = patches(F.pad(places, pads, value=-1), kernel, stride, dilation)
    largest = seen.amax(-1, keepdim=True)
    first = (~(seen < largest) & (places >= 0)).byte().argmax(-1, keepdim=True)
    return largest.squeeze(-1), places.gather(-1, first).squeeze(-1)


def max_unpool(x: Tensor, indices: Tensor, size: Sequence[int]) -> Tensor:
    """Zeros of this size, with `x` at positions in the whole flattened tensor."""
    return x.new_zeros(math.prod(size)).scatter(0, indices.flatten(), x.flatten()).view(*size)

"""Reductions, products and ranges that torch has no single call for."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def max_over(x: Tensor, dims: Sequence[int], keepdim: bool = False) -> Tensor:
    """Like `amax`, but over an empty axis it gives the lowest value of the type."""
    if x.numel():
        return x.amax(tuple(dims), keepdim)
    lowest = -math.inf if x.is_floating_point() else x.dtype != torch.bool and torch.iinfo(x.dtype).min
    return torch.full_like(x.sum(tuple(dims), keepdim), lowest, dtype=x.dtype)


def min_over(x: Tensor, dims: Sequence[int], keepdim: bool = False) -> Tensor:
    """Like `amin`, but over an empty axis it gives the highest value of the type."""
    if x.numel():
        return x.amin(tuple(dims), keepdim)
    highest = math.inf if x.is_floating_point() else x.dtype == torch.bool or torch.iinfo(x.dtype).max
    return torch.full_like(x.sum(tuple(dims), keepdim), highest, dtype=x.dtype)


def product(x: Tensor, dims: Sequence[int], keepdim: bool = False) -> Tensor:
    for dim in dims:
        x = x.prod(dim, keepdim=True, dtype=x.dtype)
    return x if keepdim else x.squeeze(tuple(dims))


def integer_mean(x: Tensor, dims: Sequence[int], keepdim: bool = False) -> Tensor:
    """The mean, rounded toward zero."""
    count = max(math.prod([x.shape[dim] for dim in dims]), 1)
    return x.sum(tuple(dims), keepdim).div(count, rounding_mode="trunc").to(x.dtype)


def log_softmax(x: Tensor, dim: int) -> Tensor:
    """Like `F.log_softmax`, which rounds the value of a dominant class to 0."""
    if not x.shape[dim]:
        return x
    peak, position = x.max(dim, keepdim=True)
    shifted = x.to(torch.promote_types(x.dtype, torch.float32)) - peak
    others = shifted.exp().scatter(dim, position, 0).sum(dim, keepdim=True)
    return (shifted - others.log1p()).to(x.dtype)


def delay(x: Tensor, dim: int, first: int) -> Tensor:
    """Move every element one place along an axis, and put `first` in front."""
    shape = list(x.shape)
    shape[dim] = 1
    return torch.cat([x.new_full(shape, first), x], dim).narrow(dim, 0, x.shape[dim])


def grouped_matmul(x: Tensor, weights: Tensor, groups: Tensor) -> Tensor:
    """`result[row, i] = x[row] @ weights[groups[row, i]]`, with one product for each group."""
    result = x.new_zeros(*groups.shape, weights.shape[-1])
    for group, weight in enumerate(weights):
        rows, slots = torch.where(groups == group)
        result[rows, slots] = x[rows] @ weight
    return result


def count_up(start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    """`start + i * step` for as long as that falls short of `limit`."""
    if start.is_floating_point():
        wide = torch.promote_types(start.dtype, torch.float32)
        count = math.ceil((limit.to(wide) - start.to(wide)).item() / step.item())
    else:
        wide, count = torch.int64, len(range(int(start), int(limit), int(step)))
    return (start + torch.arange(max(count, 0), dtype=wide, device=start.device) * step).to(start.dtype)

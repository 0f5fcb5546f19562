"""Sampling at computed positions."""

import itertools

import torch
from torch import Tensor


def grid_taps(
    grid: Tensor, size: int, mode: str, padding: str, align_corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """For coordinates from -1 to 1 along one axis, the index and weight of each element that counts."""
    at = (grid + 1) / 2 * (size - 1) if align_corners else ((grid + 1) * size - 1) / 2
    taps = []
    for shift in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
        index = at.round() if mode == "nearest" else at.floor() + shift
        far = (at - index).abs()
        weight = torch.ones_like(far) if mode == "nearest" else 1 - far
        if mode == "cubic":
            weight = (
                (1.25 * far - 2.25) * far * far + 1 if shift in (0, 1) else 0.75 * weight * (far - 2) ** 2
            )
        if padding == "zeros":
            weight = weight * ((index >= 0) & (index < size))
        if padding == "reflection":
            period = max(2 * (size - align_corners), 1)
            index = torch.minimum(index % period, period - (not align_corners) - index % period)
        taps.append((index.clamp(0, size - 1).long(), weight))
    return taps


def grid_sample(x: Tensor, grid: Tensor, mode: str, padding: str, align_corners: bool) -> Tensor:
    """`F.grid_sample` in every mode over any number of axes."""
    coordinates = zip(reversed(grid.unbind(-1)), x.shape[2:], strict=True)
    axes = [grid_taps(along, size, mode, padding, align_corners) for along, size in coordinates]
    batch = torch.arange(x.shape[0], device=x.device).view(-1, *[1] * len(axes))
    y = grid.new_zeros(())
    for corner in itertools.product(*axes):
        indices, weights = zip(*corner, strict=True)
        y = y + x.movedim(1, -1)[(batch, *indices)] * torch.stack(weights, -1).prod(-1, keepdim=True)
    return y.movedim(-1, 1).to(x.dtype)

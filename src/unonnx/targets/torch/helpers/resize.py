"""Resizing in the forms that `F.interpolate` lacks. Positions are float32, as in ONNX Runtime."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def scaled_sizes(x: Tensor, dims: Sequence[int], scales: Sequence[float]) -> list[int]:
    """The sizes of these axes after scaling in float32."""
    old = torch.tensor([x.shape[dim] for dim in dims], dtype=torch.float32, device="cpu")
    return (old * old.new_tensor(scales)).long().tolist()


def fit_aspect(
    x: Tensor, dims: Sequence[int], sizes: Sequence[int], cover: bool
) -> tuple[list[int], list[float]]:
    """Sizes and scales that keep the aspect ratio, and fit into `sizes` or cover them."""
    old = torch.tensor([x.shape[dim] for dim in dims], dtype=torch.float32, device="cpu")
    ratios = old.new_tensor(sizes) / old
    scale = ratios.max() if cover else ratios.min()
    return (old * scale + 0.5).long().tolist(), [scale.item()] * len(dims)


def source_positions(
    x: Tensor, dim: int, size: int, scale: float | None, coordinates: str, crop: Sequence[float] = (0, 1)
) -> Tensor:
    """Where along an axis of `x` each element of the resized axis lies."""
    old = x.shape[dim]
    at = torch.arange(size, dtype=torch.float32, device=x.device)
    factor = at.new_full((), size) / old if scale is None else at.new_full((), scale)
    if coordinates == "asymmetric":
        return at / factor
    if coordinates == "align_corners":
        return at * (old - 1) / max(size - 1, 1)
    if coordinates == "tf_crop_and_resize":
        start, end = (at.new_full((), edge) for edge in crop)
        if size == 1:
            return at + 0.5 * (start + end) * (old - 1)
        return start * (old - 1) + at * (end - start) * (old - 1) / (size - 1)
    if coordinates == "tf_half_pixel_for_nn":
        return (at + 0.5) / factor
    if coordinates == "pytorch_half_pixel" and size == 1:
        return at
    if coordinates == "half_pixel_symmetric":
        return old / 2 * (1 - size / (factor * old)) + (at + 0.5) / factor - 0.5
    return (at + 0.5) / factor - 0.5


def sample_nearest(x: Tensor, dim: int, positions: Tensor, rounding: str) -> Tensor:
    """The elements nearest to positions along an axis."""
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0.0)
    whole = (
        (positions + shift).ceil()
        if rounding in ("ceil", "round_prefer_floor")
        else (positions + shift).floor()
    )
    return x.index_select(dim, whole.long().clamp(0, x.shape[dim] - 1))


def sample_filtered(
    x: Tensor, dim: int, positions: Tensor, cubic: float | None, stretch: float, exclude_outside: bool
) -> Tensor:
    """Values at positions along an axis, by a linear filter or a cubic one with this coefficient."""
    reach = math.ceil((1 if cubic is None else 2) * stretch)
    taps = positions.floor().long()[:, None] + torch.arange(1 - reach, reach + 1, device=x.device)
    far = (taps - positions[:, None]).abs() / stretch
    weights = (1 - far).clamp(min=0)
    if cubic is not None:
        inner = ((cubic + 2) * far - (cubic + 3)) * far * far + 1
        weights = torch.where(far < 1, inner, cubic * (far - 1) * (far - 2) ** 2 * (far < 2))
    inside = taps.clamp(0, x.shape[dim] - 1)
    if exclude_outside:
        weights = weights * (inside == taps)
    weights = weights / weights.sum(1, keepdim=True)
    return (x.movedim(dim, -1)[..., inside] * weights).sum(-1).movedim(-1, dim)


def resize(
    x: Tensor,
    dims: Sequence[int],
    sizes: Sequence[int],
    scales: Sequence[float] | None = None,
    *,
    mode: str,
    coordinates: str = "half_pixel",
    cubic: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    roi: Sequence[float] | None = None,
    outside: float = 0.0,
) -> Tensor:
    """ONNX's Resize. The mode is "linear", "cubic", or how to round to the nearest element."""
    if roi is None and [x.shape[dim] for dim in dims] == list(sizes):
        return x
    y, masks = x, []
    for i, (dim, size) in enumerate(zip(dims, sizes, strict=True)):
        old, scale = x.shape[dim], scales[i] if scales else None
        if roi is None and (scale == 1 or ((scale is None or antialias) and size == old)):
            continue
        positions = source_positions(x, dim, size, scale, coordinates, roi[i :: len(dims)] if roi else (0, 1))
        if mode in ("linear", "cubic"):
            stretch = max(1 / scale if scale else old / max(size, 1), 1) if antialias else 1
            y = sample_filtered(
                y, dim, positions, cubic if mode == "cubic" else None, stretch, exclude_outside
            )
        else:
            y = sample_nearest(y, dim, positions, mode)
        if roi is not None:
            masks.append(((positions < 0) | (positions > old - 1)).view(-1, *[1] * (x.dim() - 1 - dim)))
    for mask in masks:
        y = y.masked_fill(mask, outside)
    if y.is_floating_point() and not x.is_floating_point():
        limits = torch.iinfo(x.dtype)
        y = (y.round() if antialias else y).clamp(limits.min, limits.max)
    return y.to(x.dtype)

"""Regions of interest and boxes."""

import itertools
import math

import torch
from torch import Tensor


def roi_taps(
    start: Tensor, extent: Tensor, bins: int, size: int, ratio: int
) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """Along one axis: the two indices and weights [roi, bin, sample], and which samples a roi has."""
    step = (extent / bins)[:, None, None]
    count = torch.full_like(step, ratio) if ratio > 0 else step.ceil().clamp(min=0)
    most = ratio if ratio > 0 else int(max(count.flatten().tolist(), default=1))
    sample = torch.arange(max(most, 1), device=start.device)
    at = start[:, None, None] + torch.arange(bins, device=start.device)[:, None] * step
    at = at + (sample + 0.5) * step / count.clamp(min=1)
    counts = (at >= -1) & (at <= size) & (sample < count)
    at = at.clamp(0, size - 1)
    low = at.floor()
    taps = [
        (low.long(), (1 - (at - low)) * counts),
        ((low.long() + 1).clamp(max=size - 1), (at - low) * counts),
    ]
    return taps, sample < count


def roi_align(
    x: Tensor,
    rois: Tensor,
    batch: Tensor,
    size: tuple[int, int],
    scale: float = 1.0,
    ratio: int = 0,
    aligned: bool = True,
    mode: str = "avg",
) -> Tensor:
    """Bilinear samples in each bin of each roi (x1, y1, x2, y2), and their mean or largest term."""
    corners = rois.float() * scale - (0.5 if aligned else 0)
    extent = (corners[:, 2:] - corners[:, :2]).clamp(min=-math.inf if aligned else 1)
    rows, in_rows = roi_taps(corners[:, 1], extent[:, 1], size[0], x.shape[2], ratio)
    columns, in_columns = roi_taps(corners[:, 0], extent[:, 0], size[1], x.shape[3], ratio)
    # The axes are roi, row, row sample, column, column sample and channel.
    used = in_rows[..., None, None, None] & in_columns[:, None, None, ..., None]
    image, batch = x.movedim(1, -1), batch.view(-1, 1, 1, 1, 1)
    terms = []
    for (row, row_weight), (column, column_weight) in itertools.product(rows, columns):
        weight = row_weight[..., None, None] * column_weight[:, None, None]
        term = image[batch, row[..., None, None], column[:, None, None]] * weight[..., None]
        terms.append(term.sum((2, 4)) if mode == "avg" else term.where(used, -math.inf).amax((2, 4)))
    count = used.sum((2, 4))
    y = torch.stack(terms)
    y = y.sum(0) / count.clamp(min=1) if mode == "avg" else y.amax(0).where(count > 0, 0)
    return y.movedim(-1, 1).to(x.dtype)


def roi_bins(first: Tensor, last: Tensor, bins: int, size: int) -> tuple[Tensor, Tensor]:
    """Along one axis: the indices [roi, bin, sample] in each bin, and which bins hold any."""
    edges = torch.arange(bins + 1, device=first.device) * ((last - first + 1).clamp(min=1) / bins)[:, None]
    start = (edges[:, :-1].floor() + first[:, None]).clamp(0, size).long()
    end = (edges[:, 1:].ceil() + first[:, None]).clamp(0, size).long()
    sample = torch.arange(max([1, *(end - start).flatten().tolist()]), device=first.device)
    return torch.minimum(start[..., None] + sample, end[..., None] - 1).clamp(min=0), end > start


def max_roi_pool(x: Tensor, rois: Tensor, size: tuple[int, int], scale: float = 1.0) -> Tensor:
    """The maximum in each bin of each roi (batch, x1, y1, x2, y2)."""
    corners = rois[:, 1:].float() * scale
    corners = (corners + corners.sign() / 2).trunc()
    rows, has_rows = roi_bins(corners[:, 1], corners[:, 3], size[0], x.shape[2])
    columns, has_columns = roi_bins(corners[:, 0], corners[:, 2], size[1], x.shape[3])
    seen = x.movedim(1, -1)[
        rois[:, 0].long().view(-1, 1, 1, 1, 1), rows[..., None, None], columns[:, None, None]
    ]
    return seen.amax((2, 4)).movedim(-1, 1).where(has_rows[:, None, :, None] & has_columns[:, None, None], 0)


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: int,
    iou_threshold: float = 0.0,
    score_threshold: float | None = None,
    centered: bool = False,
) -> Tensor:
    """Rows of (batch, class, box), best first. Each round picks one box for every batch and class."""
    one, other = boxes[..., :2], boxes[..., 2:]
    low, high = (one - other / 2, one + other / 2) if centered else (one.minimum(other), one.maximum(other))
    area = (high - low).prod(-1)
    left = ~scores.isnan() if score_threshold is None else scores > score_threshold
    # Boxes that no class wants are dropped at once, since most are.
    wanted = left.flatten(0, 1).any(0).nonzero()[:, 0]
    low, high, area, left = low[:, wanted], high[:, wanted], area[:, wanted], left[..., wanted]
    scores = scores[..., wanted].clamp(min=torch.finfo(scores.dtype).min)
    batch = torch.arange(boxes.shape[0], device=boxes.device)[:, None]
    picks = [wanted.new_zeros(*scores.shape[:2], 0)]
    while len(picks) <= limit and left.any():
        best = scores.where(left, -math.inf).argmax(-1)
        picks.append(wanted[best].where(left.any(-1), -1)[..., None])
        sides = high[batch, best, None].minimum(high[:, None]) - low[batch, best, None].maximum(low[:, None])
        overlap = sides.clamp(min=0).prod(-1)
        iou = overlap / (area[batch, best, None] + area[:, None] - overlap)
        left = (left & ~(iou > iou_threshold)).scatter(-1, best[..., None], False)
    chosen = torch.cat(picks, -1)
    return torch.cat([(chosen >= 0).nonzero()[:, :2], chosen[chosen >= 0][:, None]], 1)

"""Steps of classical models."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor


def find_sorted(x: Tensor, keys: Tensor) -> Tensor:
    """The position of each element among the sorted keys, or their number for a stranger."""
    positions = torch.searchsorted(keys, x.contiguous()).clamp(max=len(keys) - 1)
    return torch.where(keys[positions] == x, positions, len(keys))


def descend_trees(
    x: Tensor, roots: Tensor, features: Tensor, thresholds: Tensor, branches: Tensor, depth: int
) -> Tensor:
    """The leaf that each sample reaches in each tree.

    A node has four branches: for a feature below, at and above its threshold, and for NaN.
    """
    nodes = roots.expand(x.shape[0], -1)
    for _ in range(depth):
        value, threshold = x.gather(1, features[nodes]), thresholds[nodes]
        nodes = branches[nodes, (value >= threshold).long() + (value > threshold) + 3 * value.isnan()]
    return nodes


def couple_pairs(pairwise: Tensor, classes: int) -> Tensor:
    """Class probabilities from those of each pair, by the iteration of Wu, Lin and Weng."""
    first, second = torch.triu_indices(classes, classes, 1, device=pairwise.device)
    beats = pairwise.new_zeros(len(pairwise), classes, classes)
    beats[:, first, second], beats[:, second, first] = pairwise, 1 - pairwise
    q = torch.diag_embed(beats.square().sum(1)) - beats * beats.mT
    p = pairwise.new_full((len(pairwise), classes), 1 / classes)
    for _ in range(100):
        qp = (q @ p[..., None])[..., 0]
        unsettled = (qp - (p * qp).sum(1, keepdim=True)).abs().amax(1) >= 0.005 / classes
        if not unsettled.any():
            break
        for i, unit in enumerate(torch.eye(classes, dtype=p.dtype, device=p.device)):
            qp = (q @ p[..., None])[..., 0]
            step = (unsettled * ((p * qp).sum(1) - qp[:, i]) / q[:, i, i])[:, None]
            p = (p + step * unit) / (1 + step)
    return p


def zip_map(scores: Tensor, labels: Sequence[Any]) -> list[dict[Any, float]]:
    return [dict(zip(labels, row, strict=True)) for row in torch.atleast_2d(scores).tolist()]


def map_values(mapping: Mapping[Any, Any], keys: Sequence[Any] | None, default: Any) -> list[Any]:
    """The value of each key. No keys means the mapping's own, in order."""
    return [mapping.get(key, default) for key in (sorted(mapping) if keys is None else keys)]

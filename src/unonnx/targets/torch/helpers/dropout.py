"""Dropout."""

import torch
from torch import Tensor


def dropout_with_mask(x: Tensor, p: float, training: bool) -> tuple[Tensor, Tensor]:
    """Dropout, and where it kept an element."""
    p = p if training else 0.0
    kept = torch.rand(x.shape, device=x.device) >= p
    return x * kept / (1 - p), kept

"""Indices as ONNX counts them."""

import torch
from torch import Tensor


def from_end(indices: Tensor, size: int) -> Tensor:
    """Count negative indices from the end of an axis."""
    return torch.where(indices < 0, indices + size, indices)

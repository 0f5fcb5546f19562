"""Signal processing."""

import math

import torch
from torch import Tensor


def mel_weight_matrix(
    bands: int, dft_length: int, sample_rate: int, low: float, high: float, device: torch.device
) -> Tensor:
    """Triangular filters [frequency, band] whose corners are whole bins, evenly spaced in mels."""
    first, last = math.log1p(low / 700), math.log1p(high / 700)
    hertz = [700 * math.expm1(first + i * (last - first) / (bands + 2)) for i in range(bands + 2)]
    hertz[0] = low
    corners = torch.tensor([(dft_length + 1) * f // sample_rate for f in hertz], device=device)
    left, center, right = corners[:-2], corners[1:-1], corners[2:]
    bins = torch.arange(dft_length // 2 + 1, device=device)[:, None]
    side = torch.where(bins < center, center - left, right - center)
    return (1 - (bins - center).abs() / side.clamp(min=1)).clamp(min=0)

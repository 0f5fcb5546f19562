"""The cache of ONNX Runtime's grouped attention."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unonnx.targets.torch.helpers.indices import write_cache


def extend_cache(past: Tensor, new: Tensor, cached: Tensor, total: int) -> Tensor:
    """Each batch item's `cached` rows of the past, then the new ones, in room for `total` rows or more."""
    room = F.pad(past, (0, 0, 0, max(total - past.shape[2], 0)))
    is_free = torch.arange(room.shape[2], device=past.device) >= cached[:, None]
    return write_cache(room.masked_fill(is_free[:, None, :, None], 0), new, cached, dim=2)

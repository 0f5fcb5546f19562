"""Recurrent layers on sequences of different lengths."""

from typing import Any

from torch import Tensor, nn


def run_packed(layer: nn.RNNBase, x: Tensor, lengths: Tensor, state: Any = None) -> tuple[Tensor, Any]:
    """Run each sequence up to its own length. Later steps give zeros, and so does an empty sequence."""
    packed = nn.utils.rnn.pack_padded_sequence(x, lengths.clamp(min=1).cpu(), layer.batch_first, False)
    y, state = layer(packed, state)
    y, _ = nn.utils.rnn.pad_packed_sequence(y, layer.batch_first, total_length=x.shape[layer.batch_first])
    empty = (lengths == 0)[:, None]
    y = y.masked_fill(empty[:, None] if layer.batch_first else empty, 0)
    if isinstance(state, tuple):
        return y, tuple(part.masked_fill(empty, 0) for part in state)
    return y, state.masked_fill(empty, 0)

"""Fusions back to what the author wrote. Importing a module registers its rules."""

from unonnx.passes.fuse import (
    activations,
    angles,
    attention,
    convolution,
    einsum,
    linear,
    moments,
    norms,
    quantized,
    recurrent,
    rotary,
)

__all__ = [
    "activations",
    "angles",
    "attention",
    "convolution",
    "einsum",
    "linear",
    "moments",
    "norms",
    "quantized",
    "recurrent",
    "rotary",
]

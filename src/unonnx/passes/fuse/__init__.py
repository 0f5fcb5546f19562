"""Fusions back to what the author wrote. Importing a module registers its rules."""

from unonnx.passes.fuse import activations, attention, convolution, linear, norms, recurrent, rotary

__all__ = ["activations", "attention", "convolution", "linear", "norms", "recurrent", "rotary"]

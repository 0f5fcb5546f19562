"""Simplifications. Importing a module registers its rules."""

from unonnx.passes.rules import fold, identities

__all__ = ["fold", "identities"]

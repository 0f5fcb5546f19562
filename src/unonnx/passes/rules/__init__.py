"""Simplifications. Importing a module registers its rules, and earlier rules are tried first."""

# isort: off
from unonnx.passes.rules import fold, identities, broadcasts, layout, indexing, control, weights

__all__ = ["broadcasts", "control", "fold", "identities", "indexing", "layout", "weights"]

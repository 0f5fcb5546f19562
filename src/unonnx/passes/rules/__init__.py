"""Simplifications. Importing a module registers its rules, and earlier rules are tried first."""

# isort: off
from unonnx.passes.rules import (
    weights,
    fold,
    identities,
    broadcasts,
    layout,
    slices,
    indexing,
    control,
    training,
)

__all__ = [
    "broadcasts",
    "control",
    "fold",
    "identities",
    "indexing",
    "layout",
    "slices",
    "training",
    "weights",
]

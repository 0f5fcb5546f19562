"""Scopes for nodes that the exporter left without."""

from __future__ import annotations

from unonnx.ir.graph import Model


def discover(model: Model) -> None:
    """Change nothing but `node.scope` and `model.class_names`."""

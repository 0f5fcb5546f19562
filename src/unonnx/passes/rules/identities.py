"""Operators that do nothing, and algebra that holds for every value."""

from __future__ import annotations

from unonnx.ir.graph import Node
from unonnx.passes.builder import Builder, Replacement
from unonnx.passes.match import TIDY


@TIDY.on("Identity")
def identity(b: Builder, node: Node) -> Replacement:
    return node.operands[0]

"""Deciding an If whose one branch gives a rank that the nodes after it cannot take.

TorchScript writes `squeeze(dim)` of a dynamic axis so, and every rank after it would be unknown.
"""

from __future__ import annotations

from collections.abc import Sequence

from unonnx.errors import ShapeError
from unonnx.ir.graph import Graph, Model, Node, Value
from unonnx.ir.tensor import Data
from unonnx.shapes.engine import infer_node

_LOOKAHEAD = 256  # nodes, which keeps the time linear


def decide_branches(model: Model, graph: Graph | None = None) -> bool:
    """Give such an If a constant condition. Say whether there was one."""
    nodes = (graph or model.graph).nodes
    changed = False
    for position, node in enumerate(nodes):
        if node.op == "If" and _ranks_differ(node):
            following = nodes[position + 1 : position + _LOOKAHEAD]
            then, otherwise = (_can_run(model, node, branch, following) for branch in _branches(node))
            if then != otherwise:
                node.set_input(0, Value.constant(Data.of(then)))
                changed = True
                continue
        for subgraph in node.subgraphs:
            changed |= decide_branches(model, subgraph)
    return changed


def _branches(node: Node) -> list[Graph]:
    return [node.attribute("then_branch"), node.attribute("else_branch")]


def _ranks_differ(node: Node) -> bool:
    pairs = zip(*(branch.outputs for branch in _branches(node)), strict=False)
    return any(a.shape is not None and b.shape is not None and len(a.shape) != len(b.shape) for a, b in pairs)


def _can_run(model: Model, choice: Node, branch: Graph, following: Sequence[Node]) -> bool:
    """Type what depends on the If as if the branch were taken, then restore the types."""
    affected = set(choice.outputs)
    saved = [(value, value.type, value.elements) for value in choice.outputs]
    for output, result in zip(choice.outputs, branch.outputs, strict=False):
        output.type = result.type
    try:
        for node in following:
            if not affected.isdisjoint(node.reads()):
                affected.update(node.outputs)
                saved += [(value, value.type, value.elements) for value in _defined_by(node)]
                infer_node(model, node)
    except ShapeError:
        return False
    finally:
        for value, known, elements in saved:
            value.type, value.elements = known, elements
    return True


def _defined_by(node: Node) -> list[Value]:
    inner = (value for graph in node.subgraphs for each in graph.nodes for value in _defined_by(each))
    return [*node.outputs, *(value for graph in node.subgraphs for value in graph.inputs), *inner]

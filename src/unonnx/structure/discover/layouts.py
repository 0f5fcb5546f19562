"""Giving the last block of a stage back the reshape that was merged with the one after it."""

from __future__ import annotations

from collections.abc import Hashable

from unonnx.ir.graph import Graph, Node, Value
from unonnx.ir.paths import is_within


def restore_reshapes(graph: Graph) -> None:
    """An item of a list that a reshape follows ends with the reshape that an earlier item ends with."""
    closing: dict[Hashable, Node] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.op == "Reshape" and (maker := node.operands[0].producer) and _is_item(maker):
            taken = node.operands[0]
            key = (maker.scope[:-1], maker.op, taken.dtype, taken.shape)
            if is_within(node.scope, maker.scope):
                if not any(is_within(user.scope, maker.scope) for user in node.output.users):
                    closing[key] = node
            elif (
                key in closing and len(taken.uses) == 1 and _ignores_layout(node) and taken.shape is not None
            ):
                peer = closing[key]
                result = Value(type=peer.output.type)
                inputs = [taken, *peer.inputs[1:]]
                nodes.append(Node("Reshape", inputs, [result], dict(peer.attributes), scope=maker.scope))
                node.set_input(0, result)
        nodes.append(node)
    graph.nodes = nodes


def _is_item(node: Node) -> bool:
    return bool(node.scope) and node.scope[-1].isdigit()


def _ignores_layout(reshape: Node) -> bool:
    """Whether its result is the same for any shape of its operand. A size of 0 would be copied from there."""
    target = reshape.operands[1]
    return bool(reshape.attribute("allowzero")) or (
        target.data is not None and bool(target.data.load().all())
    )

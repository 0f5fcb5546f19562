"""Axes of size 1 in front, which torch's broadcasting adds by itself."""

from __future__ import annotations

from unonnx.ir.graph import Graph, Node, Value
from unonnx.ir.ops.traits import BROADCASTING, UNARY
from unonnx.ir.tensor import Data
from unonnx.ir.types import DType, TensorType
from unonnx.passes.engine.queries import axes_of

_ELEMENTWISE = BROADCASTING | UNARY
_MOST_FOLLOWED = 12  # values


def drop_leading_axes(graph: Graph) -> None:
    own, dropped = set(graph.nodes), set()
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            drop_leading_axes(subgraph)
        if node.op != "Unsqueeze" or not (x := node.operands[0]).shape or x.elements is not None:
            continue
        added = sorted(axes_of(node.operands[1], node.output.shape) or ())
        leading = sum(axis == position for position, axis in enumerate(added))
        if not leading or (ranks := _lower_ranks(node, leading, own)) is None:
            continue
        for value, rank in ranks.items():
            value.type = TensorType(value.dtype, value.tensor.dims[-rank:])
        if rest := [axis - leading for axis in added[leading:]]:
            node.set_input(1, Value.constant(Data.of(rest, DType.INT64)))
        else:
            node.output.replace_with(x)
            node.detach()
            dropped.add(node)
    if dropped:
        graph.nodes = [node for node in graph.nodes if node not in dropped]


def _lower_ranks(lift: Node, leading: int, own: set[Node]) -> dict[Value, int] | None:
    """The values that lose axes too, until another operand brings them back. None if anything could tell."""
    ranks, pending = {lift.output: lift.output.tensor.rank - leading}, [lift.output]
    while pending:
        for user in pending.pop().users:
            if user not in own or user.op not in _ELEMENTWISE or user.scope != lift.scope:
                return None
            if user.output.shape is None or user.output.elements is not None:
                return None
            # A constant may be written as a plain number, which has no axes.
            tensors = [value for value in user.operands if value.data is None or value.is_weight]
            rank = max(ranks.get(value, len(value.shape or ())) for value in tensors)
            if rank < ranks.get(user.output, user.output.tensor.rank):
                if len(ranks) == _MOST_FOLLOWED or any(
                    len(v.shape or ()) > rank for v in user.operands if v.data
                ):
                    return None
                ranks[user.output] = rank
                pending.append(user.output)
    return ranks

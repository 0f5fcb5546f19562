"""Last rewrites for what torch says in one call, or does not need said."""

from __future__ import annotations

from unonnx.ir.graph import Graph, Node, Value
from unonnx.ir.ops.signatures import UNBIND
from unonnx.ir.tensor import Data
from unonnx.ir.types import DType, TensorType
from unonnx.passes.engine.queries import axes_of, only_from, permutation, same_layer, scalar
from unonnx.shapes.registry import rule
from unonnx.shapes.rule_context import Context
from unonnx.targets.torch.dtypes import lacking

_MOST_PARTS = 8


@rule("Unbind", domain="unonnx")
def _type_parts(ctx: Context) -> None:
    shape = list(ctx.shape(0))
    ctx.same(0, shape.pop(ctx.attribute("axis")), len(ctx.node.outputs))
    for output in range(len(ctx.node.outputs)):
        ctx.set(shape, ctx.dtype(0), output=output)


def use_shorthands(graph: Graph) -> None:
    left, nodes = set(graph.nodes), []
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            use_shorthands(subgraph)
        if node not in left:
            continue
        if node.op in ("Flatten", "Squeeze") and (pool := _flattened_pool(node)) in left and pool:
            x, shape = pool.operands[0], pool.operands[0].tensor.dims
            axes = Value.constant(Data.of(list(range(2, len(shape))), DType.INT64))
            for old in (node, pool):
                old.detach()
            left -= {node, pool}
            node = Node(
                "ReduceMean", [x, axes], node.outputs, {"keepdims": 0}, name=pool.name, scope=node.scope
            )
            left.add(node)
        found = (
            _squeezed_parts(node) if node.op == "Split" else _picks(node, left) if node.op == "Gather" else []
        )
        if len(found) > 1 and all(part in left and part.scope == node.scope for part in found):
            axis, x = node.attribute("axis"), node.operands[0]
            for old in {node, *found}:
                old.detach()
            left -= {node, *found}
            parts = [part.output for part in found]
            if (turns := _equal_transposes(parts, node)) and left.issuperset(turns):
                nodes.append(turn := _transposed_first(x, axis % x.tensor.rank, turns))
                left.difference_update(turns)
                left.add(turn)
                x, axis, parts = turn.output, 0, [old.output for old in turns]
            node = Node(UNBIND, [x], parts, {"axis": axis}, scope=node.scope)
            left.add(node)
        nodes.append(node)
    graph.nodes = [node for node in nodes if node in left]


def _flattened_pool(node: Node) -> Node | None:
    """The global pool whose kept axes this node removes."""
    pool, shape = only_from(node.operands[0], "GlobalAveragePool"), node.operands[0].shape
    is_flat = shape is not None and len(shape) > 2 and node.output.shape == shape[:2]
    return pool if pool and is_flat and same_layer(pool, node) and pool.operands[0].shape else None


def _can_unbind(node: Node) -> bool:
    x = node.operands[0]
    return x.data is None and x.elements is None and x.dtype != DType.STRING and not lacking(node)


def _squeezed_parts(split: Node) -> list[Node]:
    """For each part, the Squeeze that removes the axis and is its only user."""
    shape, users = split.operands[0].shape, [user for part in split.outputs for user, _ in part.uses]
    if not shape or not _can_unbind(split) or any(len(part.uses) != 1 for part in split.outputs):
        return []
    axis = split.attribute("axis") % len(shape)
    are_squeezed = all(user.op == "Squeeze" and axes_of(user.input(1), shape) == [axis] for user in users)
    return users if are_squeezed and shape[axis] == len(users) else []


def _picks(gather: Node, nearby: set[Node]) -> list[Node]:
    """The Gathers that take each element of a short axis once, in order."""
    x, axis = gather.operands[0], gather.attribute("axis")
    count = x.shape[axis] if x.shape else None
    if not isinstance(count, int) or not 0 < count <= len(x.uses) <= _MOST_PARTS or not _can_unbind(gather):
        return []
    picks = {}
    for user in filter(nearby.__contains__, x.users):  # another branch may pick them too
        index = scalar(user.operands[1]) if user.op == "Gather" and user.operands[0] is x else None
        if (
            index is not None
            and -count <= index < count
            and (user.attribute("axis") - axis) % x.tensor.rank == 0
        ):
            picks[index % count] = user
    return (
        [picks[index] for index in range(count)] if len(picks) == count and gather in picks.values() else []
    )


def _equal_transposes(parts: list[Value], source: Node) -> list[Node]:
    """For each part its only user, if they all turn it alike."""
    if any(len(part.uses) != 1 for part in parts):
        return []
    turns = [user for part in parts for user in part.users]
    first = ("Transpose", source.scope, turns[0].attributes)
    are_alike = all((turn.op, turn.scope, turn.attributes) == first for turn in turns)
    return turns if are_alike and list(turns[0].attributes) == ["perm"] else []


def _transposed_first(x: Value, axis: int, turns: list[Node]) -> Node:
    """One transpose in place of `turns`, which also brings the axis to the front."""
    perm = (axis, *(source + (source >= axis) for source in permutation(turns[0]) or ()))
    turned = Value("", TensorType(x.dtype, tuple(x.tensor.dims[source] for source in perm)))
    for turn in turns:
        turn.detach()
    return Node("Transpose", [x], [turned], {"perm": perm}, scope=turns[0].scope)

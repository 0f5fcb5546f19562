"""Angles and positions stay float32 when the model is moved to half precision, as authors keep them.

bfloat16 tells apart only 641 of the first 2,048 positions. So what is computed from positions and tables
alone, on the way to a sine, a comparison or an index, is pinned, and is cast where it meets anything else.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from unonnx.emit.program import ClassDef
from unonnx.emit.syntax.code import Expr
from unonnx.ir.graph import Graph, Model, Node, Scope, Value
from unonnx.ir.ops.signatures import LINEAR
from unonnx.ir.ops.traits import BROADCASTING, COMPARING, PLAIN_REDUCING, SELECTING, UNARY, named
from unonnx.ir.types import DType, PinnedType, TensorType
from unonnx.targets.torch.syntax import ops

_WAVES = ("Cos", "Sin")
_PRODUCTS = named("Einsum Gemm MatMul") | {LINEAR}
_STEPS = UNARY | BROADCASTING | SELECTING | PLAIN_REDUCING | _PRODUCTS
_STEPS |= named("Concat ConstantOfShape CumSum GatherND Pad Range ScatterND")


def pin_angles(model: Model) -> None:
    pinned = _angles_and_positions(model)
    steps = {value.producer for value in pinned if value.producer}
    # A parameter follows the model, and so does an input that serves anything else.
    own = {v for v in pinned if v.producer or (not v.trainable and (v.data or steps.issuperset(v.users)))}
    for value in own:
        value.type = PinnedType(value.dtype, value.shape)
    if pinned:
        _insert_casts(model.graph, steps, own)


def _angles_and_positions(model: Model) -> set[Value]:
    """The cones in which anything counts. For a wave, frequencies or a time for each sample say so too."""
    ends = [
        node
        for node in model.graph.walk()
        if node.op in _WAVES or node.op in COMPARING or (node.op == "Cast" and node.output.dtype.is_integer)
        if _singles(node)
    ]
    has_waves = any(node.op in _WAVES for node in ends)
    if not ends or not (has_waves or any(map(_counts, model.graph.walk()))):
        return set()
    plain = _before_any_layer(model)
    tables = [value for value in plain if value.data is not None and value.data.size > 1]
    counting = _spread(set(), (value for value in plain if value.producer and _counts(value.producer)), plain)
    tabled = _spread(set(), (table for table in tables if not table.trainable), plain)
    learned = _spread(set(), (table for table in tables if table.trainable), plain)
    timed = _spread(set(), (value for value in model.graph.inputs if len(value.shape or ()) < 2), plain)
    pinned: set[Value] = set()
    for node in ends:
        if not plain.issuperset(operands := _singles(node)):
            continue
        counts, has_table, has_weights, has_times = (
            not reached.isdisjoint(operands) for reached in (counting, tabled, learned, timed)
        )
        if node.op in _WAVES:
            is_angle = counts or has_table or (has_weights and has_times)
            cone = _cone(node, pinned) | {node.output} if is_angle else set()
        elif any(map(_is_fed, cone := _cone(node, pinned) if counts else set())):
            continue
        pinned |= cone
        _spread(counting, (value for value in cone if value.producer), plain)
    return pinned


def _singles(node: Node) -> list[Value]:
    return [value for value in node.operands if value.dtype == DType.FLOAT32]


def _before_any_layer(model: Model) -> set[Value]:
    """The float32 values that come from integers, constants and inputs by plain arithmetic."""
    plain = set(model.graph.inputs)
    for node in model.graph.walk():
        plain.update(value for value in node.operands if value.data is not None)
        is_layer = (node.op in _PRODUCTS or node.op in SELECTING) and any(
            v.trainable and v.tensor.rank > 1 for v in node.operands
        )
        is_known = all(value in plain or not value.dtype.is_float for value in node.operands)
        if node.op in _STEPS and is_known and not is_layer:
            plain.update(node.outputs)
    return plain


def _cone(node: Node, pinned: set[Value]) -> set[Value]:
    """The float32 values that lead to the node, as far back as those that are pinned already."""
    cone, pending, makers = set[Value](), _singles(node), set[Node]()
    while pending:
        cone.add(value := pending.pop())
        if (maker := value.producer) is not None and value not in pinned and maker not in makers:
            makers.add(maker)
            pending += [*_singles(maker), *maker.outputs]
    return cone


def _spread(reached: set[Value], sources: Iterable[Value], plain: set[Value]) -> set[Value]:
    """Add these values to `reached`, and the plain ones in whose cone they are."""
    pending = list(sources)
    while pending:
        if (value := pending.pop()) in plain and value not in reached:
            reached.add(value)
            for user in value.users if value.dtype == DType.FLOAT32 else ():
                pending += user.outputs if user.outputs and user.output not in reached else ()
    return reached


def _counts(maker: Node) -> bool:
    return maker.op == "Range" or (maker.op == "Cast" and maker.operands[0].dtype.is_integer)


def _is_fed(value: Value) -> bool:
    return value.producer is None and value.data is None


def _insert_casts(graph: Graph, steps: set[Node], pinned: set[Value]) -> None:
    nodes: list[Node] = []
    for node in (*graph.nodes, graph.sink):
        for position, value in enumerate(node.inputs):
            # Numbers are literals, which have no type.
            if value and value.producer is None and value.dtype == DType.FLOAT32 and not _is_number(value):
                is_entry = node in steps and (value not in pinned or value.data is None)
                if is_entry or (value in pinned and _leaves(node, steps)):
                    nodes.append(_cast(value, node.scope, PinnedType if is_entry else TensorType))
                    node.set_input(position, nodes[-1].output)
        for subgraph in node.subgraphs:
            _insert_casts(subgraph, steps, pinned)
        nodes.append(node)
        for value in pinned.intersection(node.outputs) if node in steps else ():
            if uses := [use for use in value.uses if _leaves(use[0], steps)]:
                nodes.append(_cast(value, node.scope, TensorType))
                for user, position in uses:
                    user.set_input(position, nodes[-1].output)
    graph.nodes = nodes[:-1]


def _is_number(value: Value) -> bool:
    return value.data is not None and value.data.size == 1 and not value.is_weight


def _leaves(user: Node, steps: set[Node]) -> bool:
    """Whether the user needs the model's own dtype. A comparison takes any two, and so does a cast."""
    return user not in steps and user.op not in COMPARING and user.op not in ("Cast", "Shape", "unonnx.Sizes")


def _cast(value: Value, scope: Scope, kind: type[TensorType]) -> Node:
    result = Value(value.name if value.producer else "", kind(value.dtype, value.shape))
    return Node("Cast", [value], [result], {"to": int(DType.FLOAT32)}, scope=scope)


def decorators(definition: ClassDef) -> Iterator[Expr]:
    """What keeps `.to(dtype)` from rounding a class's pinned buffers."""
    weights = ((field.name, field.member.weight) for field in definition.fields)
    names = [
        name for name, held in weights if held and held.source and isinstance(held.source.type, PinnedType)
    ]
    if names:
        yield ops.keeps_float32(*names)

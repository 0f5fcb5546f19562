"""Which nodes are so alike that one probe answers for all of them."""

from __future__ import annotations

from collections.abc import Hashable

from unonnx.emit.syntax.code import Expr, fingerprint
from unonnx.ir.graph import Node, Value
from unonnx.ir.ops.signatures import LINEAR, SIZES
from unonnx.ir.ops.traits import CONVOLUTIONS
from unonnx.ir.types import DType
from unonnx.structure.tree import Layer, Storage, Stored, Tree

_BLIND_TO_WEIGHTS = CONVOLUTIONS | {LINEAR}  # their spellings see only the shapes of what trains
_LARGEST_COMPARED = 16  # elements


def likeness(node: Node, tree: Tree) -> Hashable | None:
    """All that the choice of a spelling rests on. None if it rests on other nodes too."""
    key: list[Hashable] = [node.op, repr(node.attributes) if node.attributes else None, len(node.inputs)]
    for value in node.inputs:
        if value is None:
            key.append(None)
        elif value.data is not None:
            if value.trainable and len(value.uses) > 1:
                return None
            key += value.type, value.trainable, value.kept, len(value.uses) > 1, _contents(node, value)
        elif value.producer is not None and value.producer.op == SIZES:
            key += SIZES, value.type, value.elements or value
        elif value in tree.host or value in tree.counters:
            return None
        else:
            key += value.type, value.elements, value.producer is None, is_traced(value) and value
    for value in node.outputs:
        if value in tree.counters:
            return None
        key += value.type, value.elements, bool(value.uses)
    is_plain = not node.subgraphs and len(set(node.operands)) == len(node.operands)
    return tuple(key) if is_plain else None


def is_traced(value: Value) -> bool:
    """Whether a spelling may follow it far back, as with indices and sequences. It is then like no other."""
    return not (value.dtype.is_float or value.dtype == DType.BOOL)


def _contents(node: Node, constant: Value) -> Hashable:
    assert constant.data is not None
    if constant.trainable and node.op in _BLIND_TO_WEIGHTS:
        return None
    if constant.is_weight or constant.data.size > _LARGEST_COMPARED or constant.dtype == DType.STRING:
        return constant, constant.data
    return constant.data.load().tobytes()


def new_layer(hint: str, constructor: Expr, weights: dict[str, Stored], node: Node) -> Layer:
    sources = tuple(weight.source for weight in weights.values())
    is_shared = any(source is not None and source.trainable and len(source.uses) > 1 for source in sources)
    return Layer(hint, constructor, (fingerprint(constructor), sources) if is_shared else node, weights)


def carried_over(found: Storage, operands: list[Value], node: Node) -> Storage | None:
    """What `node` stores, if a like node with these operands stores `found`. None for a derived weight."""
    if not found.constants and found.layer is None:
        return found
    own = dict(zip(operands, node.operands, strict=True))
    if any(constant not in own for constant in found.constants):
        return None
    layer = found.layer
    if layer is not None:
        weights: dict[str, Stored] = {}
        for key, stored in layer.weights.items():
            if stored.source not in own or not stored.is_unchanged:
                return None
            source = own[stored.source]
            assert source.data is not None
            weights[key] = Stored(source.data, source, stored.trainable)
        layer = new_layer(layer.name, _with_own_literals(layer.constructor), weights, node)
    return Storage([own[constant] for constant in found.constants], layer, found.can_be_item)


def _with_own_literals(tree: Expr) -> Expr:
    """Each varying literal is traced to an axis of its own node."""
    if tree.form != "varying" and not tree.parts:
        return tree
    return Expr(tree.form, tree.text, [_with_own_literals(part) for part in tree.parts])

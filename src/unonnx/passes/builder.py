"""Making new nodes, and replacing old ones with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unonnx.ir.graph import Graph, Model, Node, Value
from unonnx.ir.signatures import schema
from unonnx.ir.tensor import Data
from unonnx.ir.types import DType
from unonnx.shapes.engine import infer_node

Input = Value | ArrayLike | None
Replacement = Value | Sequence[Value | None] | None


class Builder:
    """Makes typed nodes, of the newest opset, that take the name and scope of `origin`.

    `b.Mul(x, 0.5)` is `b.op("Mul", x, 0.5)`. A plain number or list becomes a constant, with the
    dtype of another input where the schema says that the two agree.
    """

    def __init__(self, model: Model, origin: Node) -> None:
        self.model = model
        self.origin = origin
        self.nodes: list[Node] = []

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.op, op)

    def op(self, op: str, /, *inputs: Input, **attributes: Any) -> Value:
        return self.multi(op, 1, *inputs, **attributes)[0]

    def multi(self, op: str, count: int, /, *inputs: Input, **attributes: Any) -> list[Value]:
        """A node with `count` outputs. An attribute that is None is left out."""
        values = [self._value(op, inputs, position) for position in range(len(inputs))]
        given = {k: tuple(v) if isinstance(v, list) else v for k, v in attributes.items() if v is not None}
        outputs = [Value() for _ in range(count)]
        return self.add(Node(op, values, outputs, given, name=self.origin.name, scope=self.origin.scope))

    def add(self, node: Node) -> list[Value]:
        self.nodes.append(node)
        infer_node(self.model, node)
        return node.outputs

    def constant(self, values: ArrayLike, dtype: DType | None = None) -> Value:
        return Value.constant(Data.of(values, dtype))

    def size(self, x: Value, axis: int) -> Value:
        """One dim of `x` as an int64 vector of length 1, ready for Concat."""
        return self.Shape(x, start=axis, end=axis + 1 or None)

    def discard(self) -> None:
        for node in self.nodes:
            node.detach()
        self.nodes.clear()

    def _value(self, op: str, inputs: Sequence[Input], position: int) -> Value | None:
        given = inputs[position]
        if given is None or isinstance(given, Value):
            return given
        if isinstance(given, np.ndarray | np.generic):
            return self.constant(given)
        if found := schema(op):
            variables = [found.inputs[min(i, len(found.inputs) - 1)].type_str for i in range(len(inputs))]
            for other, variable in zip(inputs, variables, strict=True):
                if isinstance(other, Value) and other.dtype and variable == variables[position]:
                    return self.constant(given, other.dtype)
        array = np.asarray(given)
        if not array.size:
            return self.constant(array, DType.INT64)
        return self.constant(array, DType.FLOAT32 if array.dtype.kind == "f" else None)


Rule = Callable[[Builder, Node], Replacement]


def rewrite(model: Model, rule: Rule, graph: Graph | None = None) -> bool:
    """Offer each node to `rule` once, subgraphs first. Say whether anything changed.

    The rule returns what replaces the node's outputs (None for an unused one), or None to keep it.
    """
    graph = graph or model.graph
    changed = False
    kept: list[Node] = []
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            changed |= rewrite(model, rule, subgraph)
        builder = Builder(model, node)
        result = rule(builder, node)
        if result is None:
            builder.discard()
            kept.append(node)
        else:
            replace(node, result)
            kept += builder.nodes
            changed = True
    graph.nodes = kept
    return changed


def replace(node: Node, result: Value | Sequence[Value | None]) -> None:
    """Move the uses of the node's outputs to `result`, and detach the node."""
    values = [result] if isinstance(result, Value) else list(result)
    values += [None] * (len(node.outputs) - len(values))
    for old, new in zip(node.outputs, values, strict=False):
        if new is None:
            assert not old.uses, f"the replacement of {node} lacks an output that is used"
            continue
        if new.producer is not None and not new.uses and not new.name:
            # Types downstream are written in the old value's symbols.
            new.name = old.name
            if old.shape is not None and new.elements is None:
                new.type = old.type
        old.replace_with(new)
    node.detach()

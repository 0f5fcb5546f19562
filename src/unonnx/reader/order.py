"""Putting nodes into an order that can be run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx import GraphProto, NodeProto

from unonnx.errors import UnonnxError


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def in_running_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Each node after those it reads from. An order that already works is kept."""
    nodes = list(nodes)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    finished: dict[int, bool] = {}  # False while the node is on the stack
    ordered = []
    for root, node in enumerate(nodes):
        if root in finished:
            continue
        finished[root] = False
        stack = [(root, _reads(node))]
        while stack:
            index, names = stack[-1]
            for name in names:
                producer = producers.get(name)
                if producer is None or finished.get(producer):
                    continue
                if producer in finished:
                    raise UnonnxError(f"the graph has a cycle: value {name!r} depends on itself")
                finished[producer] = False
                stack.append((producer, _reads(nodes[producer])))
                break
            else:
                stack.pop()
                finished[index] = True
                ordered.append(nodes[index])
    return ordered


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in subgraphs(node):
        own = {name for inner in graph.node for name in inner.output}
        own.update(value.name for value in graph.input)
        own.update(tensor.name for tensor in graph.initializer)
        own.update(tensor.values.name for tensor in graph.sparse_initializer)
        for inner in graph.node:
            yield from (name for name in _reads(inner) if name not in own)
        yield from (value.name for value in graph.output if value.name not in own)

"""How a finished graph will be spelled, roughly and cheaply, to tell whether two will read alike."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from unonnx.emit.select.probe import Finding, Findings, Prober
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Expr, Stmt, Var, fingerprint, statements
from unonnx.errors import UnsupportedError
from unonnx.ir.dims import symbols
from unonnx.ir.graph import Model, Node
from unonnx.ir.ops.signatures import SIZES
from unonnx.ir.types import Type
from unonnx.structure.decoder_cache import find_cache


class Sketch(NamedTuple):
    code: list[Hashable]  # of each node, with nothing to tell one variable from another
    read: set[str]  # the symbols whose values that code reads


def sketch(shared: SharedState, probed: Findings) -> Sketch:
    prober, found = Prober(shared, probed), Sketch([], set())
    known: dict[Stmt, Hashable] = {}
    for node in _steps(shared.model):
        try:
            finding = prober.finding(node)
        except UnsupportedError:  # writing the code will say why
            found.code.append(node)
            continue
        if (last := finding.code[-1]) not in known:
            known[last] = _code(finding, found.read)
        found.code.append(known[last])
    cache = find_cache(shared.model)  # which changes how the model is called
    found.code.append(cache and cache.outputs)
    return found


def twin_types(model: Model, twin: Model) -> dict[Type, Type]:
    """For models with the same sketch: what each type in the first is in the second."""
    pairs = [*zip(model.graph.inputs, twin.graph.inputs, strict=True)]
    for node, other in zip(_steps(model), _steps(twin), strict=True):
        pairs += zip(node.outputs, other.outputs, strict=False)
        for graph, other_graph in zip(node.subgraphs, other.subgraphs, strict=False):
            pairs += zip(graph.inputs, other_graph.inputs, strict=False)
    return {value.type: other.type for value, other in reversed(pairs)}


def _steps(model: Model) -> list[Node]:
    return [node for node in model.graph.walk() if node.op != SIZES] + [model.graph.sink]


def _code(finding: Finding, read: set[str]) -> Hashable:
    def anonymous(tree: Expr) -> Hashable | None:
        if not isinstance(tree, Var):
            return None
        read.update(symbols(finding.sizes.get(tree, 0)))
        return tree.kind

    return tuple(
        (s.form, *(fingerprint(tree, anonymous) for tree in s.values)) for s in statements(finding.code)
    )

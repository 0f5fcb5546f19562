"""Values, nodes and nested graphs.

Every value is defined once. A constant has no producer and belongs to no graph, and a subgraph
refers to the values of enclosing graphs directly. Nodes are kept in an order that can be run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from unonnx.errors import UnsupportedError
from unonnx.ir.assumptions import Assumptions
from unonnx.ir.batch import Batch
from unonnx.ir.dims import Dim, symbol
from unonnx.ir.exporter_record import ExporterRecord, Verdict
from unonnx.ir.ops.signatures import NEWEST, Signature, signature
from unonnx.ir.origin import Place
from unonnx.ir.tensor import Data
from unonnx.ir.types import UNKNOWN, Shape, TensorType, Type

Scope = tuple[str, ...]  # a module's attribute path, such as ("encoder", "layer", "0")


class Value:
    """`tensor`, `dtype` and `shape` follow `type`. They say nothing of a value that is no tensor."""

    __slots__ = (
        "_type", "data", "declared", "dtype", "elements", "kept", "name", "producer", "shape", "tensor",
        "trainable", "uses",
    )  # fmt: skip

    def __init__(
        self,
        name: str = "",
        type: Type = UNKNOWN,
        data: Data | None = None,
        trainable: bool = False,
        *,
        elements: tuple[Dim | None, ...] | None = None,
    ) -> None:
        self.name = name  # text from the model: neither unique nor safe to print
        self.type = type
        self.data = data
        self.trainable = trainable  # a parameter, as `passes/learned/` decides
        self.kept = False  # a buffer of the author's: it does not train, but keeps its key and its shape
        # The flattened contents of a small integer or bool tensor, with None for what is not known.
        self.elements = elements
        self.declared: Type | None = None  # what the file claims, which may be stale
        self.producer: Node | None = None
        self.uses: dict[tuple[Node, int], None] = {}  # an ordered set

    @property
    def type(self) -> Type:
        return self._type

    @type.setter
    def type(self, type_: Type) -> None:
        self._type = type_
        self.tensor = tensor = type_ if isinstance(type_, TensorType) else UNKNOWN
        self.dtype, self.shape = tensor.dtype, tensor.shape

    @staticmethod
    def constant(data: Data, name: str = "", *, trainable: bool = False) -> Value:
        return Value(name, TensorType(data.dtype, data.shape), data, trainable)

    @property
    def is_weight(self) -> bool:
        """Whether it is stored as it is, and never folded into something else."""
        return self.trainable or self.kept

    @property
    def users(self) -> list[Node]:
        return list({node: None for node, _ in self.uses})

    def replace_with(self, other: Value) -> None:
        for node, position in list(self.uses):
            node.set_input(position, other)

    def untie(self, uses: Sequence[tuple[Node, int]]) -> Value:
        """Give some uses of a constant a copy of their own. The nodes must still be the file's."""
        places = tuple((node.place, position) for node, position in uses if node.place)
        assert self.data is not None and len(places) == len(uses), f"{self} is untied after a rewrite"
        copy = Value.constant(self.data.copied(places), self.name, trainable=self.trainable)
        for node, position in uses:
            node.set_input(position, copy)
        return copy

    def __repr__(self) -> str:
        return f"Value({self.name!r}: {self.type})"


class Node:
    """Attributes are ints, floats, strs, `Data`, `Graph`s, types, or tuples of those.

    `operands`, `output` and `subgraphs` are read so often that they are stored, not computed.
    """

    __slots__ = (
        "attributes", "inputs", "name", "op", "operands", "output", "outputs", "place", "scope", "subgraphs",
        "version",
    )  # fmt: skip

    def __init__(
        self,
        op: str,
        inputs: Iterable[Value | None],
        outputs: Iterable[Value],
        attributes: dict[str, Any] | None = None,
        *,
        version: int = NEWEST,
        name: str = "",
        scope: Scope = (),
        place: Place | None = None,
    ) -> None:
        self.op = op
        self.version = version  # the opset that gives the node its meaning
        self.name = name
        self.scope = scope
        self.place = place  # only a node that the file itself has
        self.attributes = attributes or {}
        self.subgraphs: Sequence[Graph] = (
            [given for given in attributes.values() if isinstance(given, Graph)] if attributes else ()
        )
        self.inputs: list[Value | None] = []  # None where omitted; change only through the setters
        self.operands: Sequence[Value]  # the inputs that are present. It follows `set_input`
        self.outputs = list(outputs)  # an omitted output is a value with no name and no use
        self.set_inputs(inputs)
        for output in self.outputs:
            output.producer = self
        if self.outputs:
            self.output = self.outputs[0]

    @property
    def signature(self) -> Signature:
        return signature(self.op, self.version)

    def input(self, key: int | str) -> Value | None:
        """An input by position or by its name in the schema. None when it is omitted."""
        if isinstance(key, str):
            names = signature(self.op, self.version).inputs
            if key not in names:
                return None
            key = names.index(key)
        return self.inputs[key] if key < len(self.inputs) else None

    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute, else its default in the node's own opset, else `default`."""
        if name in self.attributes:
            return self.attributes[name]
        return signature(self.op, self.version).defaults.get(name, default)

    def has(self, name: str) -> bool:
        """Whether an argument is given, as an input or as an attribute."""
        return self.input(name) is not None or self.attribute(name) is not None

    def static(self, name: str) -> Any:
        """An attribute, or a constant input as a number or a tuple. None when it is omitted."""
        value = self.input(name)
        if value is None:
            return self.attribute(name)
        if value.data is None:
            raise UnsupportedError(f"{name} must be a constant")
        array = value.data.load()
        return tuple(array.ravel().tolist()) if array.ndim else array.item()

    def set_input(self, position: int, value: Value | None) -> None:
        if (old := self.inputs[position]) is not None:
            del old.uses[self, position]
        self.inputs[position] = value
        if value is not None:
            value.uses[self, position] = None
        if value is None or self.operands is not self.inputs:
            self._list_operands()

    def set_inputs(self, values: Iterable[Value | None]) -> None:
        values = list(values)
        for position, old in enumerate(self.inputs):
            if old is not None:
                del old.uses[self, position]
        self.inputs = values
        for position, value in enumerate(values):
            if value is not None:
                value.uses[self, position] = None
        self._list_operands()

    def _list_operands(self) -> None:
        inputs: Any = self.inputs
        self.operands = [value for value in inputs if value is not None] if None in inputs else inputs

    def take_subgraph(self, name: str) -> Graph:
        """Remove an attribute's graph, so that it outlives the node."""
        taken: Graph = self.attributes.pop(name)
        self.subgraphs = [graph for graph in self.subgraphs if graph is not taken]
        return taken

    def reads(self) -> Sequence[Value]:
        """The inputs, then what the subgraphs take from outside."""
        if not self.subgraphs:
            return self.operands
        return [*self.operands, *(value for graph in self.subgraphs for value in graph.captures())]

    def detach(self) -> None:
        """Give up every use. Call it when the node leaves its graph."""
        self.set_inputs(())
        for graph in self.subgraphs:
            for node in (*graph.nodes, graph.sink):
                node.detach()

    def __repr__(self) -> str:
        label = self.name or (self.output.name if self.outputs else "")
        return f"{self.op} node {label!r}"


class Graph:
    __slots__ = ("inputs", "nodes", "sink")

    def __init__(self, inputs: Sequence[Value], nodes: Sequence[Node], outputs: Sequence[Value]) -> None:
        self.inputs = list(inputs)
        self.nodes = list(nodes)
        # Outputs are the inputs of a node outside `nodes`, so they are uses like any other.
        self.sink = Node("unonnx.Return", outputs, ())

    @property
    def outputs(self) -> list[Value]:
        return list(self.sink.operands)

    def walk(self) -> Iterator[Node]:
        """Every node, each before those of its subgraphs."""
        for node in self.nodes:
            yield node
            for graph in node.subgraphs:
                yield from graph.walk()

    def values(self) -> Iterator[Value]:
        """Those that are defined here or in a subgraph."""
        yield from self.inputs
        for node in self.nodes:
            yield from node.outputs
            for graph in node.subgraphs:
                yield from graph.values()

    def captures(self) -> list[Value]:
        """The values that are used here and defined elsewhere, constants included."""
        own = {value for node in self.nodes for value in node.outputs}.union(self.inputs)
        return list({v: None for node in (*self.nodes, self.sink) for v in node.reads() if v not in own})


@dataclass(eq=False)
class Model:
    graph: Graph
    output_names: list[str] = field(default_factory=list)  # kept here, since passes replace the values
    opsets: dict[str, int] = field(default_factory=dict)
    source_name: str = "model.onnx"
    class_names: dict[Scope, str] = field(default_factory=dict)  # where the exporter kept them
    is_from_torch: bool = False  # the scopes are the paths of PyTorch modules
    record: ExporterRecord = field(default_factory=ExporterRecord)
    verdicts: dict[Value, Verdict] = field(default_factory=dict)  # on each tensor of the file
    notes: list[str] = field(default_factory=list)  # for the report: what was lost or changed
    symbols: set[str] = field(default_factory=set)  # every dim name that is taken
    shape_rules: dict[str, Callable[[Any], None]] = field(default_factory=dict)  # of its own plug-ins
    assumed: Assumptions = field(default_factory=Assumptions)
    chance_units: set[Shape | None] = field(default_factory=set)  # see passes/peers.py
    batch: Batch | None = None  # set if a batch of 1 was freed
    _fresh_count: int = 0

    def fresh_dim(self) -> Dim:
        """A new symbol for a size that no formula gives."""
        while (name := f"unk{self._fresh_count}") in self.symbols:
            self._fresh_count += 1
        self.symbols.add(name)
        return symbol(name)

"""Graphs, nodes and function calls, from protobuf to our own graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto

from unonnx import limits
from unonnx.errors import ShapeError, UnonnxError, UnsupportedError, counted
from unonnx.ir.dims import Dim, symbol
from unonnx.ir.graph import Graph, Model, Node, Scope, Value
from unonnx.ir.ops.legacy import own_name
from unonnx.ir.ops.signatures import qualified
from unonnx.ir.origin import InFile, Place, Route
from unonnx.ir.tensor import Data
from unonnx.ir.types import DType, TensorType, Type
from unonnx.progress import tracked
from unonnx.reader import checks
from unonnx.reader.declared import read_dtype, read_type
from unonnx.reader.order import in_running_order
from unonnx.reader.scopes import scope_of
from unonnx.reader.sources import external_fields
from unonnx.reader.tensors import TensorReader, read_text

# An attribute's type, where it is known, and what makes its value at a given depth of nesting.
# A graph is made anew for each place that it is forwarded to.
Argument = tuple[int | None, Callable[[int], Any]]

_FIELD_TYPES = {
    "f": "FLOAT", "i": "INT", "s": "STRING", "t": "TENSOR", "g": "GRAPH",
    "floats": "FLOATS", "ints": "INTS", "strings": "STRINGS", "tensors": "TENSORS",
}  # fmt: skip
_CONSTANT_DTYPES = {"float": DType.FLOAT32, "int": DType.INT64, "string": DType.STRING}


@dataclass(slots=True)
class Frame:
    """Where names are looked up: one graph, or one call of a function."""

    opsets: Mapping[str, int]
    outer: Frame | None = None
    names: dict[str, Value | None] = field(default_factory=dict)  # None for an omitted argument
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    scope: Scope | None = None  # inside a function, the scope of all its nodes
    call_name: str = ""
    calls: int = 0
    depth: int = 0
    route: Route = ()

    def define(self, name: str, value: Value | None) -> None:
        if name in self.names:
            raise UnonnxError(f"value {name!r} is defined twice")
        if name:
            self.names[name] = value

    def place(self, outputs: Iterable[str]) -> Place:
        """Of the node with these outputs."""
        return Place(self.route, next(filter(None, outputs), ""))

    def find(self, name: str, user: str) -> Value | None:
        frame: Frame | None = self
        while frame is not None:
            if name in frame.names:
                return frame.names[name]
            frame = frame.outer
        raise UnonnxError(f"value {name!r} is undefined, but {user} uses it")

    def results(self, names: Iterable[str], user: str) -> list[Value]:
        values = []
        for name in names:
            if (value := self.find(name, user)) is None:
                raise UnonnxError(f"{user} is {name!r}, an input that the call omits")
            values.append(value)
        return values


@dataclass
class GraphReader:
    model: Model
    tensors: TensorReader
    functions: Mapping[checks.FunctionKey, FunctionProto] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    from_file: bool = True  # false for an operator's own definition, which is valid and has no weights
    scopes: bool = True
    known: dict[Place, Data] = field(default_factory=dict)
    definitions: list[tuple[GraphProto, dict[str, Value]]] = field(default_factory=list)
    _types: dict[bytes, Type] = field(default_factory=dict)  # a file declares few that differ
    _calls: Counter[Scope] = field(default_factory=Counter)

    def graph(self, proto: GraphProto, frame: Frame) -> Graph:
        if frame.depth > limits.GRAPH_NESTING:
            raise UnonnxError(f"graph {proto.name!r} is nested past the limit of {limits.GRAPH_NESTING}")
        for tensor in proto.initializer:
            checks.require_text(tensor.name)
            frame.define(tensor.name, self._stored(tensor, Place(frame.route, tensor.name), initializer=True))
        for sparse in proto.sparse_initializer:
            checks.require_text(name := sparse.values.name)
            data = self.tensors.sparse(sparse, name)
            frame.define(name, self._constant(data, Place(frame.route, name), initializer=True))
        weights = set(frame.names)
        inputs = [Value(info.name) for info in proto.input if info.name not in weights]
        for value in inputs:
            checks.require_text(value.name)
            frame.define(value.name, value)
        nodes: list[Node] = []
        self._nodes(proto.node, frame, nodes)
        outputs = frame.results((info.name for info in proto.output), "the graph's output")
        self._declare([*proto.value_info, *proto.output, *proto.input], frame)
        if frame.scope is None:
            self.definitions.append((proto, {name: v for name, v in frame.names.items() if v is not None}))
        return Graph(inputs, nodes, outputs)

    def inline(
        self, function: FunctionProto, inputs: Sequence[Value | None], frame: Frame, nodes: list[Node]
    ) -> list[Value | None]:
        """Append the function's nodes, and return its outputs. `frame` is a new one, for this call."""
        checks.check_function_depth(frame.calls - 1, function.name)
        if len(inputs) > len(function.input):
            raise UnonnxError(
                f"function {function.name!r} takes {counted(len(function.input), 'input')}, "
                f"and is given {len(inputs)}"
            )
        frame.opsets = {**frame.opsets, **checks.read_opsets(function.opset_import)}
        defaults = self._arguments(function.attribute_proto, replace(frame, names={}, arguments={}))
        frame.arguments = {**defaults, **frame.arguments}
        checks.require_text(*function.input)
        for position, name in enumerate(function.input):
            frame.define(name, inputs[position] if position < len(inputs) else None)
        self._nodes(function.node, frame, nodes)
        # An operator's definition leaves out the optional outputs that the node does not ask for.
        return [frame.names.get(name) for name in function.output]

    def _declare(self, infos: Iterable[ValueInfoProto], frame: Frame) -> None:
        for info in infos:
            value = frame.names.get(info.name)
            if value is not None and (proto := info.type).WhichOneof("value"):
                if (key := proto.SerializeToString()) not in self._types:
                    self._types[key] = read_type(proto, info.name, self._declared_dim)
                value.declared = self._types[key]

    def _declared_dim(self, name: str, axis: int = 0) -> Dim:
        if name in self.dims:
            return self.dims[name]
        if name:
            self.model.symbols.add(name)
        return symbol(name)

    def _nodes(self, protos: Sequence[NodeProto], frame: Frame, nodes: list[Node]) -> None:
        for proto in tracked(in_running_order(protos)):
            names, name, op_type = proto.output[:], proto.name, proto.op_type
            checks.require_text(name, op_type, proto.domain, *names)
            label = f"{op_type} node {name or (names[0] if names else '')!r}"
            inputs = [frame.find(given, label) if given else None for given in proto.input[:]]
            while inputs and inputs[-1] is None:
                inputs.pop()
            function = self.functions.get(checks.callee(proto)) if self.functions else None
            if function is None:
                outputs = self._operator(proto, inputs, names, frame, nodes, label)
            else:
                outputs = self._call(proto, function, inputs, frame, nodes)
            for name, value in zip(names, outputs, strict=False):
                frame.define(name, value)

    def _operator(
        self,
        proto: NodeProto,
        inputs: list[Value | None],
        outputs: list[str],
        frame: Frame,
        nodes: list[Node],
        label: str,
    ) -> Sequence[Value | None]:
        domain = checks.domain_of(proto.domain)
        if domain == "unonnx":
            raise UnsupportedError(f"{label} is in the domain 'unonnx', which is reserved")
        if not domain and domain not in frame.opsets:
            raise UnonnxError("the model imports no opset of ai.onnx: it is truncated or invalid")
        op, version = _operator_of(domain, proto.op_type, frame.opsets.get(domain, 1))
        place = frame.place(outputs)
        if op == "Constant":
            return [self._constant_node(proto, len(outputs), place, frame, label)]
        if op == "Identity" and len(inputs) == len(outputs) == 1 and not (frame.depth or frame.calls):
            # Exporters store equal weights once and copy them by Identity. They are separate weights.
            (source,) = inputs
            if source is not None and source.data is not None:
                return [Value.constant(source.data.copied([(place, 0)]), outputs[0])]
        attributes, kinds = {}, {}
        if given := proto.attribute[:]:
            for name, (kind, make) in self._arguments(given, frame, place.name).items():
                attributes[name], kinds[name] = make(frame.depth), kind or 0
        node = Node(
            op,
            inputs,
            map(Value, outputs),
            attributes,
            version=version,
            name=self._name(proto, frame),
            scope=self._scope(proto, frame),
            place=place if self.from_file else None,
        )
        if self.from_file:
            checks.check_node(node, kinds)
        nodes.append(node)
        return node.outputs

    def _call(
        self,
        proto: NodeProto,
        function: FunctionProto,
        inputs: list[Value | None],
        frame: Frame,
        nodes: list[Node],
    ) -> Sequence[Value | None]:
        scope = self._scope(proto, frame)
        if not _wraps_an_operator(function):
            count = self._calls[*scope, function.name]
            self._calls[*scope, function.name] += 1
            scope = (*scope, f"{function.name}_{count}" if count else function.name)
            self.model.class_names[scope] = function.name
        call = frame.place(proto.output).name
        inner = Frame(
            frame.opsets,
            arguments=self._arguments(proto.attribute, frame, call),
            scope=scope,
            call_name=self._name(proto, frame) or function.name,
            calls=frame.calls + 1,
            depth=frame.depth,
            route=(*frame.route, (call, "")),
        )
        outputs = self.inline(function, inputs, inner, nodes)
        if len(proto.output) > len(outputs):
            raise UnonnxError(f"function {function.name!r} has fewer outputs than its call")
        for name, formal, value in zip(proto.output, function.output, outputs, strict=False):
            inner.find(formal, f"the output of function {function.name!r}")
            if name and value is not None and value not in inputs:
                value.name = name
        return outputs

    def _name(self, proto: NodeProto, frame: Frame) -> str:
        return (
            f"{frame.call_name}/{proto.name}" if frame.calls and proto.name else proto.name or frame.call_name
        )

    def _scope(self, proto: NodeProto, frame: Frame) -> Scope:
        if frame.scope is None and self.scopes:
            return scope_of(proto, self.model.class_names)
        return frame.scope or ()

    def _arguments(
        self, attributes: Iterable[AttributeProto], frame: Frame, owner: str = ""
    ) -> dict[str, Argument]:
        arguments: dict[str, Argument] = {}
        for attribute in attributes:
            checks.require_text(name := attribute.name)
            if not attribute.ref_attr_name:
                kind = _attribute_type(attribute)
                arguments[name] = kind, partial(self._attribute, attribute, kind, frame, owner)
            elif not frame.calls:
                raise UnonnxError(
                    f"attribute {attribute.name!r} refers to a function's, outside any function"
                )
            elif forwarded := frame.arguments.get(attribute.ref_attr_name):
                if forwarded[0] == AttributeProto.GRAPH != attribute.type:
                    raise UnonnxError(
                        f"attribute {attribute.name!r} is given a graph, but is of another type"
                    )
                arguments[attribute.name] = forwarded
        return arguments

    def _attribute(self, proto: AttributeProto, kind: int, frame: Frame, owner: str, depth: int) -> Any:
        name = proto.name
        match kind:
            case AttributeProto.INT:
                return proto.i
            case AttributeProto.INTS:
                return tuple(proto.ints[:])
            case AttributeProto.FLOAT:
                return proto.f
            case AttributeProto.FLOATS:
                return tuple(proto.floats)
            case AttributeProto.STRING:
                return proto.s.decode(errors="backslashreplace")  # custom operators keep bytes here
            case AttributeProto.STRINGS:
                return tuple(read_text(text, name) for text in proto.strings)
            case AttributeProto.TENSOR:
                return self.tensors.dense(proto.t, proto.t.name or name)
            case AttributeProto.TENSORS:
                return tuple(self.tensors.dense(tensor, name) for tensor in proto.tensors)
            case AttributeProto.SPARSE_TENSOR:
                return self.tensors.sparse(proto.sparse_tensor, name)
            case AttributeProto.TYPE_PROTO:
                return read_type(proto.tp, name, self._declared_dim)
            case AttributeProto.GRAPH:
                route = (*frame.route, (owner, name))
                return self.graph(
                    proto.g, replace(frame, outer=frame, names={}, depth=depth + 1, route=route)
                )
        raise UnsupportedError(f"attribute {name!r} is of type {AttributeProto.AttributeType.Name(kind)}")

    def _constant_node(self, proto: NodeProto, outputs: int, place: Place, frame: Frame, label: str) -> Value:
        attributes = proto.attribute[:]
        arguments = self._arguments(attributes, frame)
        if len(arguments) != 1 or outputs != 1:
            raise ShapeError(f"{label} must have one value attribute and one output")
        if attributes[0].HasField("t"):
            return self._stored(attributes[0].t, place)
        ((form, (_, make)),) = arguments.items()
        content = make(frame.depth)
        if isinstance(content, Data):
            return self._constant(content, place)
        dtype = _CONSTANT_DTYPES.get(form.removeprefix("value_").removesuffix("s"))
        items = content if isinstance(content, tuple) else (content,)
        wanted = str if dtype is DType.STRING else int | float
        if dtype is None or not all(isinstance(item, wanted) for item in items):
            raise ShapeError(f"{label} has no usable value in its attribute {form!r}")
        return self._constant(Data.of(np.array(content, dtype.numpy)), place)

    def _stored(self, tensor: TensorProto, place: Place, *, initializer: bool = False) -> Value:
        name = place.name
        if not (self.tensors.check_weights or self.tensors.source.path) and external_fields(tensor):
            return Value(name, TensorType(read_dtype(tensor.data_type, name), tuple(tensor.dims)))
        # Only in the main graph is a name sure to stand for one tensor.
        if place.route or not (name and self.from_file) or (data := self.known.get(place)) is None:
            data = self.known[place] = self.tensors.dense(tensor, name)
        return self._constant(data, place, initializer=initializer)

    def _constant(self, data: Data, place: Place, *, initializer: bool = False) -> Value:
        if not self.from_file:
            return Value.constant(data, place.name)
        if not initializer:
            self.model.record.in_nodes.add(place)
        return Value.constant(data.with_origin(InFile(place)), place.name)


@lru_cache(1024)
def _operator_of(domain: str, op_type: str, opset: int) -> tuple[str, int]:
    """The qualified name, and the version that gives it its meaning."""
    op = own_name(qualified(domain, op_type.replace(".", "_")), opset)  # a dot would join the domain
    return op, checks.defined_version(op, opset)


def _attribute_type(attribute: AttributeProto) -> int:
    """Early versions of ONNX did not record the type, so it may follow from the field that is set."""
    if attribute.type:
        return attribute.type
    for descriptor, _ in attribute.ListFields():
        if descriptor.name in _FIELD_TYPES:
            return int(getattr(AttributeProto, _FIELD_TYPES[descriptor.name]))
    raise UnonnxError(f"attribute {attribute.name!r} has neither a type nor a value")


def _wraps_an_operator(function: FunctionProto) -> bool:
    """Whether a function is an exporter's spelling of one operator, rather than an author's module."""
    checks.require_text(function.name)
    if function.domain.startswith("pkg.onnxscript") or function.name.lstrip("_").startswith("aten_"):
        return True
    return sum(node.op_type != "Constant" for node in function.node) <= 1

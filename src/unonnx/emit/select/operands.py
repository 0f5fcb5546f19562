"""A value in the form that a spelling wants: a tensor, a number on the host, a list or a size."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from unonnx.emit.select.examples import Examples
from unonnx.emit.select.sizes import INTEGER, ShapeRead, SizeSources
from unonnx.emit.select.spelling import HostList, Scalar, Scalars, Tensor, shortest
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Block, Expr, Stmt, Var, assign
from unonnx.errors import UnsupportedError
from unonnx.ir import dims
from unonnx.ir.dims import Dim
from unonnx.ir.graph import Value
from unonnx.ir.ops.signatures import SIZES
from unonnx.ir.paths import is_within
from unonnx.ir.types import DType, SequenceType, TensorType
from unonnx.structure.host import HOST_OPERATORS
from unonnx.structure.size_recipes import express
from unonnx.structure.tree import Member


class Operands(Examples):
    def __init__(self, shared: SharedState, module: Member) -> None:
        super().__init__(shared, module)
        self.shape_reads: dict[Stmt, ShapeRead] = {}  # by the statement that stands in for each
        self._sizes = SizeSources()

    def bind(self, value: Value, code: Expr) -> None:
        self._values[value] = code
        if isinstance(code, Var) and not code.mutable and code.kind != "host":
            self._add_example(value)
        if read := self._sizes.learn(value, code):
            self.add(placeholder := Stmt("sizes"))
            self.shape_reads[placeholder] = read

    @contextmanager
    def block(self) -> Iterator[Block]:
        """Collects statements for the inside of a branch or a loop."""
        outer = self.body, self._sizes, self._examples
        self.body, self._sizes, self._examples = [], SizeSources(self._sizes), dict(self._examples)
        try:
            yield self.body
        finally:
            self.body, self._sizes, self._examples = outer

    def tensor(self, value: Value) -> Tensor:
        if self.is_host(value):
            return Tensor(self.language.tensor_from_host(self, self.scalars(value), value.tensor), value)
        if value.data is None:
            return Tensor(self._variable(value), value)
        if self.language.inlines(value):
            return Tensor(self.language.constant(self, value), value)
        return Tensor(self._stored(value), value)

    def is_scalar(self, value: Value) -> bool:
        """Whether the value is one number that is known without reading a tensor."""
        if value.data is not None:
            is_number = value.dtype.is_float or value.dtype.is_integer or value.dtype == DType.BOOL
            return is_number and value.data.size == 1 and not value.trainable
        return self.is_host(value) and value.shape in ((), (1,))

    def scalar(self, value: Value) -> Scalar:
        if value.data is None and not self.is_host(value):
            return self.language.read_scalar(self, self.tensor(value))
        items = self.scalars(value)
        if len(items) != 1:
            raise UnsupportedError(f"an operand has {len(items)} elements where one is expected")
        return items[0]  # type: ignore[no-any-return]

    def scalars(self, value: Value) -> Scalars:
        items = self.host_list(value)
        if isinstance(items, list):
            return items
        length = dims.product(value.tensor.dims)
        if not isinstance(length, int):
            raise UnsupportedError("the length of an operand is not known before the model runs")
        if length == 1:
            return [self.let(self.scalar(value), "value", type=TensorType(value.dtype, ()), kind="host")]
        known = value.elements or (None,) * length
        held = Var("values", type=SequenceType(TensorType(value.dtype, ())), kind="host")
        self.add(assign(held, items))
        return [item if isinstance(item, int) else held[position] for position, item in enumerate(known)]

    def host_list(self, value: Value) -> HostList:
        if value.data is not None:
            return list(shortest(tuple(value.data.load().ravel().tolist()), value.dtype))
        if value in self.shared.tree.counters:
            return [self._variable(value)]
        node = value.producer
        if node is None or value not in self.shared.tree.host:
            return self.language.read_list(self, self.tensor(value))
        if node.op == SIZES:
            return [self.dim(size) for size in value.elements or node.attribute("formulas")]  # type: ignore[arg-type]
        if not (op := HOST_OPERATORS[node.op]):
            return self.scalars(node.operands[0])
        return [self.language.host_operation(op, [self.scalar(operand) for operand in node.operands])]

    def dim(self, size: Dim) -> Any:
        """A size of one of the node's inputs, or a formula over such: an int or an Expr."""
        if (recipe := express(size, self._sizes)) is not None:
            return self._sizes.code(self.shared, recipe)
        assert not isinstance(size, int)
        if self.is_root:
            raise UnsupportedError(f"the size {size} cannot be read from any tensor at hand")
        name = self.shared.size_name(size) or "length"
        return self.request(size, Var(name, type=INTEGER, kind="host"))

    def knows(self, size: Dim) -> bool:
        """Whether `dim` can give this size."""
        return dims.symbols(size) <= self.shared.named_sizes or express(size, self._sizes) is not None

    def size(self, x: Tensor, axis: int) -> Any:
        return self.dim(x.type.dims[axis])

    def _stored(self, value: Value) -> Expr:
        if (holder := self.shared.tree.weights.get(value)) is None:
            raise UnsupportedError("the constant is not stored")  # a later spelling does without it
        if not is_within(holder.path, self.module.path):
            return self.request(value, Var(*self.namer.parameter(value), type=value.type))
        return self.language.weight(self.shared.paths.reference(self.module, holder), holder)

"""What the shared code generator asks of a target's language."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from unonnx.emit.select.spelling import Scalar, Tensor
from unonnx.emit.syntax.code import Block, Code, Expr, Stmt, Var, varying
from unonnx.ir.graph import Node, Value
from unonnx.ir.types import DType, TensorType, Type
from unonnx.structure.tree import Member, Stored


class Site(Protocol):
    """The function in which a tensor is made."""

    @property
    def device(self) -> Expr: ...

    def example_of(self, dtype: DType) -> Expr | None: ...

    def first_weight(self) -> Expr | None: ...

    def passed_dtype(self, dtype: DType) -> Expr | None:
        """A parameter by which the caller passes the dtype. None in the model's own `forward`."""


class CacheVar(Var):
    """A decoder's cache, as a parameter or a result of the model's `forward`."""

    __slots__ = ()


class Language(ABC):
    reserved: frozenset[str]  # no variable or class gets one of these names
    reserved_members: frozenset[str]
    # A statically typed language: a list holds modules of one class, no layer stands alone in a
    # sequence, and a statement cannot both declare and reassign.
    is_static: bool

    @abstractmethod
    def name_for(self, text: str, fallback: str) -> str:
        """An identifier for a member or an input, as close to the model's text as the language allows."""

    def check_value(self, value: Value) -> None:  # noqa: B027
        """Raise UnsupportedError for a value that no variable can hold."""

    def check_node(self, node: Node) -> None:  # noqa: B027
        """Raise UnsupportedError for a node that is to be kept from every spelling."""

    # Between the host and the device

    @abstractmethod
    def inlines(self, constant: Value) -> bool:
        """Whether a constant is written into the code, rather than stored with the weights."""

    @abstractmethod
    def constant(self, c: Site, constant: Value) -> Expr: ...

    @abstractmethod
    def tensor_from_host(self, c: Site, items: Sequence[Scalar], type: TensorType) -> Expr: ...

    @abstractmethod
    def read_scalar(self, c: Site, tensor: Tensor) -> Expr:
        """The one element of a tensor, on the host."""

    @abstractmethod
    def read_list(self, c: Site, tensor: Tensor) -> Expr:
        """The elements of a tensor, as a flat list on the host."""

    @abstractmethod
    def read_dims(self, tensor: Expr, rank: int, sizes: Mapping[int, Var]) -> Block:
        """Statements that give each variable the size of its axis."""

    @abstractmethod
    def shape_of(self, tensor: Expr) -> Expr: ...

    @abstractmethod
    def check_shape(self, tensor: Expr, expected: ExpectedShape) -> Block:
        """Statements that stop the model, also in an optimized build, and name the input."""

    @abstractmethod
    def check_size(self, size: Expr, op: str, limit: int, message: str) -> Block:
        """The same, unless `size op limit` holds. `op` is one of == >= <=."""

    @abstractmethod
    def for_contents(self, holder: Expr, new_item: Callable[[], Var], body: Callable[[Var], Block]) -> Block:
        """`body` for each item of a sequence, or for the content of an optional that has one."""

    @abstractmethod
    def host_operation(self, op: str, operands: Sequence[Code]) -> Expr:
        """One of + - * // % min max == < <= > >= and or not, with Python's meaning."""

    @abstractmethod
    def device_of(self, c: Site, tensor: Expr | None) -> Expr:
        """The tensor's device, or the model's when it has no tensor input."""

    @abstractmethod
    def dtype(self, c: Site, dtype: DType) -> Expr: ...

    # Modules

    @abstractmethod
    def weight(self, reference: Expr, member: Member) -> Expr:
        """The tensor that a stored weight holds."""

    @abstractmethod
    def declare_weight(self, stored: Stored) -> Expr:
        """What the constructor assigns to a weight's attribute."""

    @abstractmethod
    def call(self, module: Expr, method: str, arguments: Sequence[Expr]) -> Expr: ...

    def layer_type(self, constructor: Expr) -> Hashable:
        """Equal for layers that one list can hold."""
        return None

    # Constructor arguments, whose annotations only a statically typed language needs

    identity: Expr | None = None  # a module that stands in for one that is left out
    size_annotation = ""  # of a size that is read from a tensor
    size_division = "//"

    def convert_size(self, size: Expr, annotation: str, wanted: str) -> Expr:
        return size

    @abstractmethod
    def function_type(self, operand: Type) -> str:
        """The annotation of an elementwise function."""

    def list_type(self, annotation: str) -> str:
        return ""

    # A decoder's cache

    @abstractmethod
    def zeros(self, c: Site, shape: Sequence[Code], dtype: DType) -> Expr: ...

    @abstractmethod
    def open_cache(self, parameter: CacheVar, empties: Sequence[Expr], count: int) -> tuple[Block, Var]:
        """Statements that leave `count` tensors in a list, and that list. With none given, `empties` repeat.

        The last statement is the `if` that fills it.
        """

    def cache_result(self, tensors: Expr) -> Expr | None:
        """The one result that holds the list. None if its tensors are returned like any others."""
        return None

    # Loops over repeated modules

    def count(self, name: str, value: int) -> Expr:
        """How often something is repeated, in which otherwise equal modules may differ."""
        return varying(name, value)

    @abstractmethod
    def loop_over(
        self, modules: Sequence[ModuleRange], lists: Sequence[tuple[Var, Expr]], count: int, body: Block
    ) -> Stmt:
        """`count` steps, with an item of each module range and of each (item, list) at each."""

    @abstractmethod
    def new_list(self, items: Sequence[Expr]) -> Expr: ...

    @abstractmethod
    def extend(self, target: Var, items: Sequence[Expr]) -> Block: ...

    @abstractmethod
    def extend_with(self, target: Var, parts: Sequence[Var]) -> Block:
        """Each part is an item, or a list of items."""

    @abstractmethod
    def list_item(self, source: Var, position: int) -> Expr: ...

    @abstractmethod
    def list_length(self, source: Var) -> Expr: ...

    @abstractmethod
    def list_view(self, source: Var, start: int, stop: int | None, step: int) -> Expr:
        """Some items of a list, to loop over."""

    @abstractmethod
    def list_of(self, view: Expr) -> Expr: ...

    @abstractmethod
    def chained(self, views: Sequence[Expr]) -> Expr:
        """A list of the items of each view in turn."""

    @abstractmethod
    def pop(self, source: Var) -> Expr: ...

    def pop_list(self, source: Var, count: int) -> Expr:
        """The last items, taken from the list, with the very last first."""
        return self.new_list([self.pop(source) for _ in range(count)])

    @abstractmethod
    def counting(self, start: int, stop: int) -> Expr: ...


@dataclass(frozen=True)
class ExpectedShape:
    name: str  # of the input
    sizes: Sequence[int | Expr | None]  # None for any
    twin: tuple[Expr, str] | None  # another input that must have the very same shape, and its name
    text: str  # for a message


@dataclass(frozen=True)
class ModuleRange:
    item: Var
    modules: Expr
    positions: range
    length: int  # of the whole list
    is_plain: bool  # and not of a class that derives from a list

    @property
    def is_whole(self) -> bool:
        return self.positions == range(self.length)

    @property
    def bounds(self) -> tuple[int | None, int | None]:
        """The start and the stop of a slice, less those that are implied."""
        first, last, step = self.positions[0], self.positions[-1], self.positions.step
        start = None if first == (0 if step > 0 else self.length - 1) else first
        return start, last + (1 if step > 0 else -1) if 0 <= last + step < self.length else None

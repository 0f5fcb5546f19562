"""A whole model as classes, ready for a target to print."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from unonnx.emit.syntax.code import Block, Expr, Var, subtrees
from unonnx.ir.dims import Formula
from unonnx.ir.graph import Value
from unonnx.ir.tensor import Data
from unonnx.ir.types import DType
from unonnx.structure.tree import Member

# What a caller passes: a value, a list of values, a size, a dtype to follow, or its device.
Argument = Value | list[Value] | Formula | DType | Literal["device"]


@dataclass(eq=False)
class Method:
    parameters: dict[Var, Argument]
    body: Block  # it ends with a return
    results: dict[Var, Value | list[Value]]  # the variables only lend their types
    name: str = "forward"
    names: dict[Var, str] = field(default_factory=dict)  # "_" for what is never read


@dataclass(eq=False)
class Field:
    """`value` is a layer's constructor, a weight's declaration, or one of these forms:

    new(text: ClassDef; arguments...)
    optional(condition, value, what stands in for it otherwise)
    members(text: "list", "sequential", "weights", or how the items are numbered; entries...)

    An entry gives some of a list's items, where None is a gap:

    run(text: the name of the index, if the item reads it; count, item)
    when(condition, item)
    table(text: the names of the columns; item, rows...)

    Unless the language is static, a table's item may be a table, and `rows(list)` may stand for its rows.
    """

    name: str  # empty for a list from which the class derives
    value: Expr
    member: Member  # for a list, its first item
    is_list: bool = False


class ConstructorArgument(NamedTuple):
    values: list[Hashable]  # one for each instance
    annotation: str
    default: Hashable = ...

    def is_default(self, passed: Expr) -> bool:
        return passed.form == "varying" and repr(passed.text.value) == repr(self.default)


@dataclass(eq=False)
class ClassDef:
    """`argument(text: name)` is a variable of the constructor in a field, and what was kept in a method.

    In a method, `has(text: names of fields)` says whether these optional fields are there.
    """

    instances: list[Member]
    fields: list[Field]
    methods: list[Method]
    arguments: dict[str, ConstructorArgument] = field(default_factory=dict)
    derived: dict[str, Expr] = field(default_factory=dict)  # the constructor's other variables
    kept: dict[str, tuple[Expr, str]] = field(default_factory=dict)  # what methods read, and its annotation
    functions: list[Method] = field(default_factory=list)  # free ones, which it is the first to call
    name: str = ""

    def held_classes(self) -> list[ClassDef]:
        return [tree.text for field in self.fields for tree in subtrees(field.value) if tree.form == "new"]


@dataclass(eq=False)
class Program:
    classes: list[ClassDef]  # each after those that it uses, so the last is the model
    weights: dict[str, Data]
    paths: dict[Member, str]

"""The statements and variables of the function that is being written."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from unonnx.emit import roles
from unonnx.emit.naming.hints import Namer
from unonnx.emit.program import Argument
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Block, Code, Expr, Stmt, Var, assign, expr, stmt
from unonnx.ir.graph import Node, Value
from unonnx.ir.types import DType
from unonnx.structure.tree import Member


class Body:
    def __init__(self, shared: SharedState, module: Member) -> None:
        self.shared = shared
        self.language = shared.language
        self.module = module
        self.node: Node = shared.model.graph.sink  # the one being written
        self.is_root = module.parent is None
        self.parameters: dict[Var, Argument] = {}
        self.body: Block = []
        self._requests: dict[Any, Var] = {}
        self._values: dict[Value, Expr] = {}

    @property
    def namer(self) -> Namer:
        return self.shared.namer(self.module)

    def is_host(self, value: Value) -> bool:
        return value in self.shared.tree.host or value in self.shared.tree.counters

    def request(self, argument: Argument, parameter: Var) -> Var:
        """A parameter by which the caller passes what this function cannot find out."""
        key = (DType, argument) if isinstance(argument, DType) else argument
        if key not in self._requests:
            self._requests[key] = parameter
            self.parameters[parameter] = argument
        return self._requests[key]

    def add(self, *statements: Stmt) -> None:
        self.body += statements

    def let(self, code: Code, hint: str = "y", **facts: Any) -> Expr:
        """An expression that can be used twice without being computed twice."""
        if (tree := expr(code)).form in ("variable", "literal"):
            return tree
        self.add(assign(variable := Var(hint, **facts), tree))
        return variable

    def unpack(self, code: Code, outputs: Sequence[Value | str] | None = None) -> list[Var]:
        """Variables for the items of a tuple: by default one for each output of the node."""
        targets = [Var(o) if isinstance(o, str) else self.variable(o) for o in outputs or self.node.outputs]
        self.add(stmt("unpack", targets, [code]))
        return targets

    def variable(self, value: Value, *hints: str, mutable: bool = False) -> Var:
        """A new variable that suits the value. `bind` makes it stand for it."""
        is_counter = value in self.shared.tree.counters
        return Var(
            type=value.type,
            kind="host" if is_counter else "value",
            mutable=mutable,
            pinned=bool(roles.role(value)),
            find_hints=partial(_hints, self.shared, self.module, value, hints),
        )

    def _variable(self, value: Value) -> Expr:
        return self._values[value]


def _hints(shared: SharedState, module: Member, value: Value, given: tuple[str, ...]) -> tuple[str, ...]:
    is_counter = value in shared.tree.counters
    hints = given or (("length",) if is_counter else shared.namer(module).local(value))
    if module.parent is not None or value.producer is None:
        return hints
    sink, names = shared.model.graph.sink, shared.model.output_names
    returned = (roles.output_name(names[at]) for user, at in value.uses if user is sink)
    return (*filter(None, returned), *hints)

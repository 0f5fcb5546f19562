"""Writing the steps of a function: its nodes, and its calls of other modules."""

from __future__ import annotations

from collections.abc import Sequence

from unonnx.emit.context import Context
from unonnx.emit.program import Argument
from unonnx.emit.select.binding import spell
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Expr, Var, assign, expr, stmt
from unonnx.ir.graph import Graph, Node, Value
from unonnx.ir.types import DType
from unonnx.progress import tracked
from unonnx.structure.host import DIM
from unonnx.structure.tree import Function, Member


class Writer(Context):
    def __init__(self, shared: SharedState, module: Member) -> None:
        super().__init__(shared, module)
        self.packed: dict[Var, list[Expr]] = {}  # lists made only to be passed on
        self.unpacked: dict[Var, list[Var]] = {}  # and lists that were only returned

    def inline(self, graph: Graph) -> None:
        node = self.node
        self.write(self.shared.tree.subgraphs[graph])
        self.node = node

    def write(self, steps: Sequence[Node | Function]) -> None:
        for step in tracked(steps, "steps"):
            if isinstance(step, Function):
                self._call(step)
            elif step.op == DIM:
                self._define(
                    step.output, expr(self.dim(step.operands[0].tensor.dims[step.attribute("axis")]))
                )
            else:
                written = len(self.body)
                results = spell(self, step)
                helping = [value for statement in self.body[written:] for value in statement.values]
                self.shared.spelled[step] = helping + [code for code in results if code is not None]
                for value, code in zip(step.outputs, results, strict=True):
                    if code is not None:
                        self._define(value, code)

    def _define(self, value: Value, code: Expr) -> None:
        if not isinstance(code, Var) or code.mutable:
            self.add(assign(variable := self.variable(value), code))
            code = variable
        self.bind(value, code)

    def _call(self, function: Function) -> None:
        method = self.shared.methods[function]
        self.node = Node("unonnx.Call", (), ())
        arguments = [self._argument(*pair) for pair in method.parameters.items()]
        module = self.shared.paths.reference(self.module, function.module)
        targets = [
            self.variable(result) if isinstance(result, Value) else variable.twin()
            for variable, result in method.results.items()
        ]
        form = "assign" if len(targets) == 1 else "unpack"
        self.add(stmt(form, targets, [self.language.call(module, method.name, arguments)]))
        for target, result in zip(targets, method.results.values(), strict=True):
            if isinstance(result, Value):
                self.bind(result, target)
                continue
            self.unpacked[target] = [self.variable(value) for value in result]
            for position, (value, item) in enumerate(zip(result, self.unpacked[target], strict=True)):
                self.add(assign(item, self.language.list_item(target, position)))
                self.bind(value, item)

    def _argument(self, parameter: Var, argument: Argument) -> Expr:
        if isinstance(argument, Value):
            return expr(self.scalar(argument) if parameter.kind == "host" else self.tensor(argument))
        if isinstance(argument, list):
            items = [expr(self.tensor(value)) for value in argument]
            self.add(
                assign(held := Var(*parameter.hints, type=parameter.type), self.language.new_list(items))
            )
            self.packed[held] = items
            return held
        if isinstance(argument, DType):
            return self.language.dtype(self, argument)
        return self.device if isinstance(argument, str) else expr(self.dim(argument))

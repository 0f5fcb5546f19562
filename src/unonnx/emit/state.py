"""What all functions of one model share while they are written."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from unonnx.emit import roles
from unonnx.emit.language import Language
from unonnx.emit.member_paths import MemberPaths
from unonnx.emit.naming.hints import Namer
from unonnx.emit.program import Method
from unonnx.emit.select.spelling import Spellings
from unonnx.emit.syntax.code import Expr
from unonnx.ir import dims
from unonnx.ir.dims import Dim
from unonnx.ir.graph import Model, Node, Value
from unonnx.ir.ops.traits import CONVOLUTIONS
from unonnx.structure.tree import Function, Member, Tree


@dataclass(eq=False)
class SharedState:
    model: Model
    language: Language
    spellings: Spellings
    tree: Tree
    methods: dict[Function, Method] = field(default_factory=dict)
    spelled: dict[Node, list[Expr]] = field(default_factory=dict)  # the expressions that each node became

    def __post_init__(self) -> None:
        self.paths = MemberPaths(self.language)
        self._namers: dict[Member, Namer] = {}
        sizes = (size for value in self.model.graph.inputs for size in value.shape or ())
        self.named_sizes = {name for size in sizes for name in dims.symbols(size)}

    @cached_property
    def has_images(self) -> bool:
        graph = self.model.graph
        taken = (value for value in graph.inputs if "past" not in value.name)
        made = (node.output for node in graph.walk() if node.op in CONVOLUTIONS)
        return any(len(value.shape or ()) > 3 for value in chain(taken, made))

    @cached_property
    def positions(self) -> dict[Value, int]:
        """Of each value that a node makes, in the graph's order."""
        made = (value for node in self.model.graph.walk() for value in node.outputs)
        return {value: position for position, value in enumerate(made)}

    @cached_property
    def most_inputs(self) -> Counter[str]:
        """That a module of each name takes. A position in a list is no name."""
        most: Counter[str] = Counter()
        for module in self.tree.root.branches():
            for function in () if module.name.isdigit() else module.functions:
                most[module.name] = max(most[module.name], len(function.inputs))
        return most

    def namer(self, module: Member) -> Namer:
        if module not in self._namers:
            self._namers[module] = Namer(self.tree.layers, module)
        return self._namers[module]

    def size_name(self, size: Dim) -> str:
        first = next((value.shape for value in self.model.graph.inputs), None) or ()
        is_batch = len(first) > 1 and size == first[0]
        return roles.size_name(size, self.named_sizes) or ("batch" if is_batch else "")

"""What the graph itself demands of its inputs' sizes, found by typing it with a symbol for each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from unonnx.errors import ShapeError
from unonnx.ir.dims import Dim, Symbol, as_atom, substitute, symbols
from unonnx.ir.graph import Model, Node, Value
from unonnx.ir.ops.signatures import SIZES
from unonnx.ir.types import Type
from unonnx.shapes.inference import Inference


def demands(model: Model, types: Mapping[Value, Type], declared: Mapping[str, Dim]) -> dict[str, Dim]:
    """What some of the symbols in `declared` must be: their declared size, or another of them.

    `types` gives inputs those symbols. A demand that is missed costs a good message, never a right result.
    """
    walk = _Shadow(model, declared)
    with _types_restored(model):
        for value, type_ in types.items():
            value.type = type_
        walk.run()
    return walk.solve(walk.counted_on)


def fixed_by_graph(model: Model) -> dict[str, int]:
    """Named sizes that a node of the main graph needs to be one number, such as a cache's head size."""
    walk = _Listener(model)
    with _types_restored(model), suppress(ShapeError):
        walk.run()
    return {name: sizes.pop() for name, sizes in walk.needed.items() if len(sizes) == 1}


class _Listener(Inference):
    def __init__(self, model: Model) -> None:
        super().__init__(model, records=False)
        self.needed: defaultdict[str, set[int]] = defaultdict(set)
        self.is_listening = False

    def visit(self, node: Node) -> None:
        self.is_listening = not self._depth and node.op != "Reshape"  # which only guesses at a batch
        super().visit(node)

    def matches(self, a: Dim, b: Dim) -> bool:
        for named, size in ((a, b), (b, a)):
            if self.is_listening and isinstance(size, int) and isinstance(as_atom(named), Symbol):
                self.needed[str(named)].add(size)
        return False


class _Shadow(Inference):
    longest_formula = 400  # a fresh symbol would hide the inputs' own

    def __init__(self, model: Model, declared: Mapping[str, Dim]) -> None:
        super().__init__(model)
        self.declared = declared
        self.pairs: dict[tuple[Dim, Dim], None] = {}
        self.counted_on: dict[Dim, None] = {}
        self.bound: dict[str, Dim] = {}
        self._followers: defaultdict[str, set[str]] = defaultdict(set)  # the symbols bound to each
        self._order = {name: position for position, name in enumerate(declared)}

    def run(self) -> None:
        """It stops once every symbol is fixed, as the first layer often shows."""
        nodes = self.model.graph.nodes
        for position in range(len(nodes)):
            self._step(nodes, position)
            if position.bit_count() == 1 and self.solve(()) == self.declared:
                return

    def visit(self, node: Node) -> None:
        if node.op != SIZES and any(value.data is None for value in node.reads()):
            with suppress(ShapeError):
                super().visit(node)

    def assume(self, condition: Dim) -> bool:
        return True

    def matches(self, a: Dim, b: Dim) -> bool:
        first, second = substitute(a, self.declared), substitute(b, self.declared)
        if first == second:
            self.pairs[a, b] = None
        elif 1 in (first, second):  # it is there to be stretched
            self.rely_on((a if first == 1 else b) - 1)
        return first == second

    def rely_on(self, size: Dim) -> None:
        if self._open(size):
            self.counted_on[size] = None

    def solve(self, counted_on: Iterable[Dim]) -> dict[str, Dim]:
        self.bound, known = {}, None
        self._followers.clear()
        while known != len(self.bound):
            known = len(self.bound)
            for pair in self.pairs:
                self._match(*(substitute(size, self.bound) for size in pair))
            for size in counted_on:
                self._pin(size)
        return self.bound

    def _match(self, a: Dim, b: Dim) -> None:
        """Two formulas that agree at some sizes only, as across a U-Net, are left to the running model."""
        if a == b:
            return
        if not self._open(a) or not self._open(b):
            self._pin(a - b)
        elif isinstance(as_atom(a), Symbol) and isinstance(as_atom(b), Symbol):
            first, second = self._open(a - b)
            self._bind(second, a if str(a) == first else b)

    def _pin(self, size: Dim) -> None:
        """Fix symbols as declared until `size` is a number. The last axes go first, to spare a batch."""
        while names := self._open(size := substitute(size, self.bound)):
            self._bind(names[-1], self.declared[names[-1]])

    def _bind(self, name: str, size: Dim) -> None:
        followers = self._followers.pop(name, set())
        for other in followers:
            self.bound[other] = substitute(self.bound[other], {name: size})
        self.bound[name] = size
        for leader in symbols(size):
            self._followers[leader] |= {name, *followers}

    def _open(self, size: Dim) -> list[str]:
        """In the order of their declaration."""
        return sorted(filter(self._order.__contains__, symbols(size)), key=self._order.__getitem__)


@contextmanager
def _types_restored(model: Model) -> Iterator[None]:
    saved = [(value, value.type, value.elements) for value in model.graph.values()]
    try:
        yield
    finally:
        for value, type_, elements in saved:
            if value.type is not type_:
                value.type = type_
            value.elements = elements

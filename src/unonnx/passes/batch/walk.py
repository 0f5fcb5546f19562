"""Writing a graph anew for a batch. The old one stays as it is until `commit`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from unonnx.errors import ShapeError, UnsupportedError
from unonnx.ir.dims import Dim, symbol
from unonnx.ir.graph import Graph, Model, Node, Value
from unonnx.ir.ops.signatures import SIZES
from unonnx.ir.ops.traits import RANDOM
from unonnx.ir.types import TensorType
from unonnx.passes.batch import subgraphs as subgraphs  # importing it registers its rules
from unonnx.passes.batch.lanes import RULES, rank
from unonnx.passes.batch.layouts import FRONT, Batched, Layout, Stuck
from unonnx.passes.batch.special import SPECIAL
from unonnx.passes.batch.step import Step
from unonnx.passes.engine.builder import Builder
from unonnx.passes.engine.symbols import Symbols

_NOISE = RANDOM - {"Dropout"}  # each sample draws its own
_MAY_SHARE = ("CastLike", "Shape", "Size", SIZES)  # their result may be the same for every sample
_NO_RULE = "has no rule for a batch"


class InTheWay(Exception):
    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"{node} {reason}")
        self.node = node


def check_for_rules(graph: Graph, inputs: Iterable[Value]) -> None:
    """Find the commonest obstacle before any node is written, among the nodes that surely get the batch."""
    batched = set(inputs)
    for node in graph.nodes:
        if not batched.isdisjoint(node.operands) and not node.subgraphs and node.op not in _MAY_SHARE:
            if node.op not in RULES and node.op not in SPECIAL:
                raise InTheWay(node, _NO_RULE)
            batched.update(node.outputs)


class Walk:
    """Nodes that read no batch are kept, and belong to both the old graph and the new one."""

    def __init__(self, model: Model, batch: str) -> None:
        self.model = model
        self.batch: Dim = symbol(batch)
        self.batched: dict[Value, Batched] = {}  # by the value for one sample
        self._symbols = Symbols(model, ())
        self._symbols.of_inputs.add(batch)
        self._successors: dict[Value, Value] = {}  # of shared values whose nodes are written anew
        self._builders: list[Builder] = []
        self._graphs: list[Graph] = []

    def share(self, old: Value, new: Value) -> None:
        self._successors[old] = new

    def step(self, node: Node) -> Step:
        self._builders.append(Builder(self.model, node, self._symbols))
        return Step(self, node, self._builders[-1])

    def subgraph(
        self, graph: Graph, inputs: Sequence[Layout | None], outputs: Sequence[Layout | None]
    ) -> tuple[Graph, list[Layout | None]]:
        """`graph` for a batch, and the layouts of its outputs. Where `outputs` has one, it is that."""

        def choose(position: int, x: Batched | None) -> Layout | None:
            return outputs[position] or (x and x.layout)

        return self.graph(graph, inputs, choose)

    def graph(
        self,
        graph: Graph,
        inputs: Sequence[Layout | None],
        choose: Callable[[int, Batched | None], Layout | None],
    ) -> tuple[Graph, list[Layout | None]]:
        for value in (*graph.inputs, *(value for node in graph.nodes for value in node.outputs)):
            self.batched.pop(value, None)  # a loop's body is written until its state settles
            self._successors.pop(value, None)
        new = Graph([self._input(*pair) for pair in zip(graph.inputs, inputs, strict=True)], [], [])
        self._graphs.append(new)
        with self._symbols.inside(new):
            for node in graph.nodes:
                new.nodes += self._node(node)
            results, layouts = [], []
            for position, value in enumerate(graph.outputs):
                layout, s = choose(position, self.batched.get(value)), self.step(value.producer or graph.sink)
                s.b.scope = graph.sink.scope
                results.append(value if layout is None else s.take(value, layout))
                layouts.append(layout)
                new.nodes += s.b.nodes
        new.sink.set_inputs(results)
        new.sink.scope = graph.sink.scope
        return new, layouts

    def _input(self, old: Value, layout: Layout | None) -> Value:
        if layout is None:
            return old
        rank(old)
        new = Value(old.name, TensorType(old.dtype, layout.shape(old.tensor.dims, self.batch)))
        self.batched[old] = Batched(new, old.tensor.dims, layout)
        return new

    def _node(self, node: Node) -> list[Node]:
        inner = (part for graph in node.subgraphs for part in graph.walk())
        if any(value in self.batched for value in node.reads()) or any(
            n.op in _NOISE for n in (node, *inner)
        ):
            s = self.step(node)
            try:
                self._write(s, node)
            except (Stuck, ShapeError, UnsupportedError, OverflowError) as error:
                reason = str(error) if isinstance(error, Stuck) else f"cannot be followed: {error}"
                raise InTheWay(node, reason) from None
            nodes = s.b.nodes
        else:
            nodes = [node]
        self._symbols.add(value for made in nodes for value in made.outputs if value.name or value.uses)
        return nodes

    def _write(self, s: Step, node: Node) -> None:
        if node.op in SPECIAL and SPECIAL[node.op](s, node):
            return
        if node.op not in RULES:
            raise Stuck(_NO_RULE)
        if node.op in _NOISE and not s.of(shared := node.operands[0]):
            is_first = rank(shared) and (shared.tensor.dims[0] == 1 or node.op == "Multinomial")
            layout = Layout(0) if is_first else FRONT
            s.give(node.output, s.b.copy(node, s.take(shared, layout)), layout)
        else:
            s.follow(RULES[node.op](node))

    def through(self, step: Step, write: Callable[[Builder], Value]) -> None:
        b, old = self.step(step.node).b, step.node.output
        result = write(b)
        # Only results that are used get a batch.
        self._graphs.append(Graph([], [], [result]))
        for node in b.nodes:
            try:
                step.b.nodes += self._node(node)
            except InTheWay as error:
                raise Stuck(
                    f"needs {error.node.op}, which {str(error).removeprefix(f'{error.node} ')}"
                ) from None
        if (x := self.batched.get(result)) is None:
            self.share(old, result)
        else:
            step.give(old, x.value, x.layout)

    def commit(self, new: Graph) -> None:
        """Make `new` the model's graph. Its inputs stay the same values."""
        graph = self.model.graph
        old = _all_nodes(graph)
        for before, after in zip(graph.inputs, new.inputs, strict=True):
            before.type = after.type
            self._successors[after] = before
        for before, after in self._successors.items():
            if before is not after:
                before.replace_with(after)
        graph.nodes, graph.sink = new.nodes, new.sink
        self.release(old)

    def release(self, old: Sequence[Node] = ()) -> None:
        """Let every node that the model does not hold give up its uses."""
        kept = set(_all_nodes(self.model.graph))
        made = [node for b in self._builders for node in b.nodes] + [graph.sink for graph in self._graphs]
        for node in (*old, *made):
            if node not in kept:
                node.set_inputs(())


def _all_nodes(graph: Graph) -> list[Node]:
    nodes = list(graph.walk())
    return [*nodes, graph.sink, *(inner.sink for node in nodes for inner in node.subgraphs)]

"""Writing one node for a whole batch, in the layout that its lanes allow and that moves the least."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from unonnx.ir.dims import Dim, exact_div, provably_different, substitute, symbols
from unonnx.ir.graph import Graph, Node, Value
from unonnx.ir.types import Shape, TensorType
from unonnx.passes.batch.lanes import Label, Labels, Lanes, rank
from unonnx.passes.batch.layouts import (
    FRONT,
    Batched,
    Layout,
    Stuck,
    laid_out,
    layouts_at,
    repeated,
    sizes_of,
)
from unonnx.passes.engine.builder import Builder
from unonnx.passes.engine.queries import made_by

_TRIAL_BATCH = 7
PAIRS_SAMPLES = "would pair each sample with every other"


class Walker(Protocol):
    """What a step may ask of the `Walk` that takes it."""

    batch: Dim
    batched: dict[Value, Batched]

    def share(self, old: Value, new: Value) -> None: ...
    def through(self, step: Step, write: Callable[[Builder], Value]) -> None: ...
    def subgraph(
        self, graph: Graph, inputs: Sequence[Layout | None], outputs: Sequence[Layout | None]
    ) -> tuple[Graph, list[Layout | None]]: ...


@dataclass
class Step:
    walk: Walker
    node: Node  # for one sample
    b: Builder  # takes the nodes for the batch

    @property
    def batch(self) -> Dim:
        return self.walk.batch

    def of(self, value: Value | None) -> Batched | None:
        """None for a value that all samples share."""
        return None if value is None else self.walk.batched.get(value)

    def take(self, value: Value, layout: Layout, sample: Shape | None = None) -> Value:
        """The value of every sample, even if they share it."""
        if (x := self.of(value)) is None:
            return repeated(self.b, value, layout, self.batch)
        return laid_out(self.b, x, layout, self.batch, sample)

    def give(self, old: Value, new: Value, layout: Layout) -> None:
        rank(old)
        sample = old.tensor.dims
        wanted = layout.shape(sample, self.batch)
        if new.shape is not None and new.shape != wanted and self._contradict(new.shape, wanted):
            raise RuntimeError(f"batching {self.node} gives {new.type}, and should give {list(wanted)}")
        if new.producer is not None and not new.uses and not new.name:
            # Types downstream are written in the old value's symbols.
            new.name, new.type, new.elements = old.name, TensorType(old.dtype, wanted), None
        if layout == FRONT and sample[:1] == (1,):
            new, layout = laid_out(self.b, Batched(new, sample, FRONT), Layout(0), self.batch), Layout(0)
        self.walk.batched[old] = Batched(new, sample, layout)

    def _contradict(self, one: Shape, other: Shape) -> bool:
        trial = dict.fromkeys(symbols(self.batch), _TRIAL_BATCH)
        pairs = ((substitute(a, trial), substitute(b, trial)) for a, b in zip(one, other, strict=False))
        return len(one) != len(other) or any(provably_different(a, b) for a, b in pairs)

    def copy(self, inputs: Sequence[Value | None], changes: Mapping[str, Any]) -> list[Value]:
        """The node on other inputs. `changes` holds attributes and integer inputs, by name."""
        given, attributes = list(inputs), dict(self.node.attributes)
        for name, change in changes.items():
            if name in (names := self.node.signature.inputs):
                given += [None] * (names.index(name) + 1 - len(given))
                is_vector = isinstance(change, list)
                given[names.index(name)] = sizes_of(self.b, change) if is_vector else self.b.constant(change)
            else:
                attributes[name] = change
        return self.b.multi(self.node.op, len(self.node.outputs), *given, **attributes)

    def follow(self, lanes: Lanes) -> None:
        for position, value in enumerate(self.node.inputs):
            if self.of(value) and position not in lanes.inputs:
                names = self.node.signature.inputs
                raise Stuck(f"would need its own {names[min(position, len(names) - 1)]} for each sample")
        operands = [
            _Operand(position, value, self.of(value), labels, position in lanes.broadcasts)
            for position, labels in lanes.inputs.items()
            if (value := self.node.input(position)) is not None
        ]
        self._check_that_it_is_a_batch(lanes)
        if self._pairs_samples(operands):
            raise Stuck(PAIRS_SAMPLES)
        for seat in self._seats(lanes, operands):
            if seat is None:
                return self._in_front(lanes, operands)
            return self._in_lane(lanes, operands, *seat)
        raise Stuck("has no axis along which it keeps samples apart")

    def _check_that_it_is_a_batch(self, lanes: Lanes) -> None:
        """Nobody sums or steps along a single element. Whoever passes more wants them to meet."""
        x = self.of(self.node.inputs[0])
        if x is not None and x.own_axis is not None and x.own_axis == lanes.across:
            others = zip(x.sample, lanes.inputs[0], strict=False)
            if not any(dim == 1 and label == "n" for dim, label in others):
                raise Stuck("works along that axis, so it is no batch")

    def _pairs_samples(self, operands: list[_Operand]) -> bool:
        """As `a @ b.T` and `a[:, None] - b` do. Sample by sample would give only their diagonal."""
        # Each is counted from the last axis, where broadcasting lines them up.
        axes = [o.x.own_axis - len(o.x.sample) for o in operands if o.x and o.x.own_axis is not None]
        if self.node.op == "MatMul":
            return axes == [-2, -1]
        is_spread = any(o.x and made_by(o.value, "Unsqueeze") for o in operands)
        return is_spread and self.node.op in ("Add", "Sub", "Mul", "Div") and len(set(axes)) > 1

    def _seats(self, lanes: Lanes, operands: list[_Operand]) -> Iterator[tuple[Label, Dim] | None]:
        """Where the batch can go, the best first: a lane with its `outer`, or None for a new axis."""
        held = sorted(((o, o.x) for o in operands if o.x), key=lambda pair: pair[1].own_axis is None)

        def usable(label: Label | None, outer: Dim, *, copying: bool) -> bool:
            if label is None or not all(label in labels for labels in lanes.outputs):
                return False
            rank(self.node.output)
            full = self.node.output.tensor.dims[lanes.outputs[0].index(label)]
            return exact_div(full, outer) is not None and all(o.fits(label, full, copying) for o in operands)

        for operand, x in held:
            if x.layout == FRONT and lanes.in_front is not None:
                yield None
            for layout in (x.layout, *layouts_at(x.depth, x.sample)):
                label = operand.label(layout.axis)
                if label is not None and usable(label, layout.outer, copying=False):
                    yield label, layout.outer
        if lanes.in_front is not None:
            yield None
        for label in lanes.outputs[0]:
            if label is not None and usable(label, 1, copying=True):
                yield label, 1

    def _in_lane(self, lanes: Lanes, operands: list[_Operand], label: Label, outer: Dim) -> None:
        inputs = list(self.node.inputs)
        for operand in operands:
            if label in operand.labels and (operand.x or not operand.stretches(label)):
                axis = operand.labels.index(label) - operand.lacking
                sample = (1,) * -axis + operand.value.tensor.dims
                inputs[operand.position] = self.take(operand.value, Layout(max(axis, 0), outer), sample)
        layouts = [Layout(labels.index(label), outer) for labels in lanes.outputs]
        self._finish(lanes, inputs, {}, layouts)

    def _in_front(self, lanes: Lanes, operands: list[_Operand]) -> None:
        inputs = list(self.node.inputs)
        for operand in operands:
            if operand.x or not operand.broadcasts:
                sample = (1,) * operand.lacking + operand.value.tensor.dims
                inputs[operand.position] = self.take(operand.value, FRONT, sample)
        self._finish(lanes, inputs, lanes.in_front or {}, [FRONT])

    def _finish(
        self, lanes: Lanes, inputs: list[Value | None], changes: Mapping[str, Any], layouts: list[Layout]
    ) -> None:
        if lanes.shape_input is not None:
            shape = layouts[0].shape(self.node.output.tensor.dims, self.batch)
            if self.node.op == "AffineGrid":
                shape = (shape[0], 1, *shape[1:-1])
            inputs[lanes.shape_input] = sizes_of(self.b, shape)
        for position, (old, new) in enumerate(
            zip(self.node.outputs, self.copy(inputs, changes), strict=True)
        ):
            if old.uses:
                self.give(old, new, layouts[min(position, len(layouts) - 1)])


@dataclass(frozen=True)
class _Operand:
    position: int
    value: Value
    x: Batched | None
    labels: Labels
    broadcasts: bool

    @property
    def lacking(self) -> int:
        """How many leading axes broadcasting adds."""
        count = rank(self.value)
        return len(self.labels) - count if self.broadcasts else 0

    def label(self, axis: int | None) -> Label | None:
        return (
            None
            if axis is None or axis + self.lacking >= len(self.labels)
            else self.labels[axis + self.lacking]
        )

    def size(self, label: Label) -> Dim:
        axis = self.labels.index(label) - self.lacking
        return 1 if axis < 0 else self.value.tensor.dims[axis]

    def stretches(self, label: Label) -> bool:
        return self.broadcasts and self.size(label) == 1

    def fits(self, label: Label, full: Dim, copying: bool) -> bool:
        """Whether it can follow a batch in this lane. Without `copying`, what is shared is not tiled."""
        if label not in self.labels:
            return self.x is None
        if self.x is None and self.stretches(label):
            return True
        return self.size(label) == full and (self.x is not None or full == 1 or copying)

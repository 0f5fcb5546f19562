"""The stage that frees a batch of 1, or says what is in the way."""

from __future__ import annotations

from collections.abc import Container, Mapping
from itertools import count

from unonnx.errors import Refused
from unonnx.ir.batch import Batch
from unonnx.ir.graph import Model, Value
from unonnx.passes.batch.batch_axes import batch_axes, may_have_a_batch
from unonnx.passes.batch.layouts import Batched, Layout, Stuck
from unonnx.passes.batch.walk import InTheWay, Walk, check_for_rules
from unonnx.passes.engine.sweep import apply_rules
from unonnx.passes.redeclare.request import Request
from unonnx.passes.simplify import KEEPING_AXES, TIDY


def free_batch(model: Model, request: Request, *, simplify: bool = True) -> None:
    """A batch that the user named must come free. Any other stays 1 if it cannot, or if they fixed it."""
    if not request.batch and not may_have_a_batch(model):
        return
    found = batch_axes(model, request.batch_axes)
    if not found or (not request.batch and not request.fixed.isdisjoint(found.items())):
        return
    # Sizes become formulas, and what only seemed to index or branch becomes plain.
    apply_rules(model, KEEPING_AXES if simplify else TIDY, merge=False)
    axes = dict(pair for pair in batch_axes(model, request.batch_axes).items() if pair not in request.fixed)
    names = ("batch" + "_" * length for length in count())
    name = request.batch or next(name for name in names if name not in _input_symbols(model))
    try:
        check_for_rules(model.graph, [value for value in axes if value.shape != (1,)])
        _free(model, name, axes, request.batch_axes)
    except InTheWay as error:
        if request.batch:
            raise Refused(f"{model.source_name} cannot take any {name}", [str(error)]) from None
        model.notes.append(f"The batch stays 1, since {error}.")


def _input_symbols(model: Model) -> set[str]:
    return {str(dim) for value in model.graph.inputs for dim in value.shape or ()}


def _free(model: Model, name: str, axes: Mapping[Value, int], required: Container[Value]) -> None:
    """A vector of one that cannot differ between samples, such as a size, is shared by them."""
    axes = dict(axes)
    while axes:
        try:
            return _attempt(model, name, axes)
        except InTheWay as error:
            settings = [v for v in _sources(error) if v in axes and v.shape == (1,) and v not in required]
            if not settings or len(settings) == len(axes):
                raise
            for value in settings:
                del axes[value]


def _sources(error: InTheWay) -> set[Value]:
    seen: set[Value] = set()
    pending = list(error.node.reads())
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            pending += value.producer.reads() if value.producer else []
    return seen


def _attempt(model: Model, name: str, axes: Mapping[Value, int]) -> None:
    graph, walk = model.graph, Walk(model, name)
    has_other_tensors = any(
        value.shape != () and value.shape != (1,) for value in graph.inputs if value not in axes
    )

    def choose(position: int, x: Batched | None) -> Layout | None:
        """The batch takes an axis of size 1. If there is none, the samples follow one another."""
        value = graph.outputs[position]
        if x is None:
            return Layout(0) if (value.shape or ())[:1] == (1,) else None
        if x.own_axis is not None or (x.layout == Layout(0) and not has_other_tensors):
            return x.layout
        if 1 in x.sample:
            return Layout(x.sample.index(1))
        if not x.sample or has_other_tensors:
            where = f"gives the output {model.output_names[position]!r}, which has no axis for it"
            raise InTheWay(value.producer or graph.sink, where)
        return Layout(0)

    try:
        new, layouts = walk.graph(
            graph, [Layout(axes[v]) if v in axes else None for v in graph.inputs], choose
        )
    except (InTheWay, Stuck) as error:
        walk.release()
        raise error if isinstance(error, InTheWay) else InTheWay(graph.sink, str(error)) from None
    outputs = tuple(layout and layout.axis for layout in layouts)
    for output, value, axis in zip(model.output_names, graph.outputs, outputs, strict=True):
        if axis is not None and value.tensor.dims[axis] != 1:
            model.notes.append(
                f"The output {output!r} has no axis for a batch. "
                "The samples' results follow one another on its first axis."
            )
    model.batch = Batch(name, {value.name: axis for value, axis in axes.items()}, outputs)
    model.symbols.add(name)
    walk.commit(new)

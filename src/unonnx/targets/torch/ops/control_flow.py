"""If, Loop and Scan as Python's own statements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from unonnx.emit.code import Expr, Var, assign, choice, expr, name, stmt, unary
from unonnx.emit.context import Context
from unonnx.emit.spelling import Scalar, Tensor
from unonnx.ir import dims
from unonnx.ir.graph import Graph, Value
from unonnx.ir.types import SequenceType
from unonnx.targets.torch.syntax import new, spell, torch, unless

Ints = tuple[int, ...]


@spell("If")
def branch(c: Context, condition: Value, *, then_branch: Graph, else_branch: Graph) -> list[Var]:
    test = _truth(c, condition)
    results = [c.variable(value, mutable=True) for value in c.node.outputs]
    blocks = []
    for graph in (then_branch, else_branch):
        with c.block() as block:
            c.inline(graph)
            c.add(stmt("assign", results, [c.tensor(value) for value in graph.outputs]))
        blocks.append(block)
    c.add(stmt("if", (), [test], *blocks))
    return results


def _truth(c: Context, condition: Value) -> Any:
    return c.scalar(condition) if c.is_scalar(condition) else c.tensor(condition)


@spell("Loop")
def loop(
    c: Context, trips: Scalar | None, condition: Value | None, *initial: Tensor, body: Graph
) -> list[Expr]:
    counter, condition_in, *states = body.inputs
    condition_out, *outputs = body.outputs
    # Without a condition, ONNX Runtime still stops when the body says so.
    stays_true = condition_out is condition_in or _is_true(condition_out)
    can_stop = not (stays_true and (condition is None or _is_true(condition)))
    carried = _carry(c, states, initial)
    running = c.variable(condition_in, "keep_going", mutable=True)
    if can_stop or condition_in.uses:
        given = torch.full((), True, device=c.device) if condition is None else c.tensor(condition)
        c.add(assign(running, given))
    step = c.variable(counter, "step", "i", "j", mutable=trips is None)
    collected = _lists(c, outputs[len(states) :])
    with c.block() as block:
        if can_stop and trips is not None:
            c.add(stmt("if", (), [unary("not", running)], [stmt("break")]))
        for value, variable in zip(body.inputs, [step, running, *carried], strict=True):
            c.bind(value, variable)
        c.inline(body)
        _collect(c, collected, outputs[len(states) :])
        updates = dict(zip(carried, map(c.tensor, outputs), strict=False))
        extra: dict[Var, Expr] = {running: c.tensor(condition_out)} if can_stop else {}
        extra |= {step: step + 1} if trips is None else {}
        c.add(stmt("assign", [*updates, *extra], [*updates.values(), *extra.values()]))
    if trips is None:
        c.add(assign(step, 0), stmt("while", (), [running if can_stop else True], block))
    else:
        c.add(stmt("for", [step], [name("range")(trips)], block))
    may_be_empty = can_stop or not isinstance(trips, int) or trips < 1
    results = zip(collected, c.node.outputs[len(states) :], outputs[len(states) :], strict=True)
    return [*carried, *(_stack(c, items, result, item, 0, may_be_empty) for items, result, item in results)]


def _is_true(value: Value) -> bool:
    return value.data is not None and bool(value.data.load().all())


@spell("Scan")
def scan(
    c: Context,
    *inputs: Tensor,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Ints | None,
    scan_input_directions: Ints | None,
    scan_output_axes: Ints | None,
    scan_output_directions: Ints | None,
) -> list[Expr]:
    count = len(inputs) - num_scan_inputs
    states, outputs = body.inputs[:count], body.outputs[count:]
    carried = _carry(c, states, inputs[:count])
    collected = _lists(c, outputs)
    axes = scan_input_axes or (0,) * num_scan_inputs
    sources = [
        (x.flip(axis) if backwards else x).unbind(*([axis] if axis else []))
        for x, axis, backwards in zip(
            inputs[count:], axes, scan_input_directions or (0,) * len(axes), strict=True
        )
    ]
    items = [c.variable(value, "item", "other") for value in body.inputs[count:]]
    with c.block() as block:
        for value, variable in zip(body.inputs, [*carried, *items], strict=True):
            c.bind(value, variable)
        c.inline(body)
        _collect(c, collected, outputs)
        c.add(stmt("assign", carried, [c.tensor(value) for value in body.outputs[:count]]))
    c.add(
        stmt("for", items, [sources[0] if len(sources) == 1 else name("zip")(*sources, strict=True)], block)
    )
    shape = inputs[count].type.shape
    may_be_empty = shape is None or dims.bounds(shape[axes[0]])[0] < 1
    stacked = []
    for position, (held, item) in enumerate(zip(collected, outputs, strict=True)):
        backwards = bool(scan_output_directions and scan_output_directions[position])
        axis = scan_output_axes[position] if scan_output_axes else 0
        stacked.append(_stack(c, held, c.node.outputs[count + position], item, axis, may_be_empty, backwards))
    return [*carried, *stacked]


@spell("SequenceMap")
def sequence_map(c: Context, *inputs: Tensor, body: Graph) -> list[Var]:
    collected = _lists(c, body.outputs)
    is_sequence = [isinstance(x.value.type, SequenceType) for x in inputs]
    sources = [x for x, varies in zip(inputs, is_sequence, strict=True) if varies]
    given = [
        c.variable(v, "item", "other") if varies else c.let(x)
        for v, x, varies in zip(body.inputs, inputs, is_sequence, strict=True)
    ]
    with c.block() as block:
        for value, code in zip(body.inputs, given, strict=True):
            c.bind(value, code)
        c.inline(body)
        _collect(c, collected, body.outputs)
    items = [
        code for code, varies in zip(given, is_sequence, strict=True) if varies and isinstance(code, Var)
    ]
    c.add(
        stmt("for", items, [sources[0] if len(sources) == 1 else name("zip")(*sources, strict=True)], block)
    )
    return collected


def _carry(c: Context, states: Sequence[Value], initial: Sequence[Tensor]) -> list[Var]:
    carried = [c.variable(value, "state", "carry", mutable=True) for value in states]
    c.add(*(assign(variable, value) for variable, value in zip(carried, initial, strict=True)))
    return carried


def _lists(c: Context, outputs: Sequence[Value]) -> list[Var]:
    lists = [Var("steps", "history", mutable=True) for _ in outputs]
    c.add(*(assign(held, []) for held in lists))
    return lists


def _collect(c: Context, lists: Sequence[Var], values: Sequence[Value]) -> None:
    for held, value in zip(lists, values, strict=True):
        c.add(*c.language.extend(held, [expr(c.tensor(value))]))


def _stack(
    c: Context, items: Var, result: Value, item: Value, axis: int, may_be_empty: bool, backwards: bool = False
) -> Expr:
    stacked = torch.stack(items[::-1] if backwards else items, dim=unless(0, axis))
    if not may_be_empty or not result.dtype:
        return stacked
    # With no step to look at, a size that only the body could tell is 0.
    shape: list[Any] = [c.dim(size) if c.knows(size) else 0 for size in item.shape or ()]
    shape.insert(axis if axis >= 0 else axis + len(shape) + 1, 0)
    return choice(items, stacked, torch.zeros(*shape, **new(c, result.dtype)))

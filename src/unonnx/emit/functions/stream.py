"""The main stream of a method: the longest way from its input to its result."""

from __future__ import annotations

from typing import NamedTuple

from unonnx.emit.program import Method
from unonnx.emit.syntax.code import Expr, Var, statements
from unonnx.ir.types import SequenceType, TensorType

_ASIDE = ("dtype", "device", "shape", "pop")  # facts about a tensor, and a skip connection


class _Step(NamedTuple):
    length: tuple[bool, int]  # whether it starts at the main input, and how many operators it has
    variable: Var | None
    before: _Step | None


def main_stream(method: Method) -> set[Var]:
    main = max(method.parameters, key=_prominence, default=None)
    latest = {v: _Step((v is main, 0), v, None) for v in method.parameters}
    step = None
    for statement in statements(method.body):
        ways = [way for value in statement.values for way in _ways(value, 0, latest)]
        step = max(ways, key=lambda way: way.length, default=_Step((False, 0), None, None))
        # A statement without a target adds to a list.
        for target in statement.reads()[:1] if statement.form == "do" else statement.targets:
            if target not in latest or latest[target].length <= step.length:  # of two branches, the longer
                latest[target] = _Step(step.length, target, step)
    if main is not None and isinstance(main.type, SequenceType):  # no item outranks another
        return {variable for variable, last in latest.items() if last.length[0]}
    stream: set[Var] = set()
    while step is not None:
        stream.update([step.variable] if step.variable else ())
        step = step.before
    return stream


def _prominence(parameter: Var) -> tuple[bool, bool, bool]:
    held, name = parameter.type, parameter.hints[0]
    is_features = isinstance(held, TensorType) and held.dtype.is_float and len(held.shape or ()) > 2
    return name in ("x", "features"), "input" in name or name.endswith("tokens"), is_features


def _ways(tree: Expr, depth: int, latest: dict[Var, _Step]) -> list[_Step]:
    """The way through each variable that the expression computes with."""
    if isinstance(tree, Var):
        known = latest.get(tree) if tree.kind == "value" else None
        return [known._replace(length=(known.length[0], known.length[1] + depth))] if known else []
    if tree.form == "attribute" and tree.text in _ASIDE:
        return []
    depth += tree.form in ("call", "binary")
    return [way for part in tree.parts for way in _ways(part, depth, latest)]

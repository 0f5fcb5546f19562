"""A sequence of plain layers that the constructors would spell out again and again becomes a class."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial

from unonnx.emit.classes.arguments import Solver
from unonnx.emit.classes.slots import Mismatch
from unonnx.emit.classes.written import Written, runs_of, shape_of
from unonnx.emit.program import ClassDef, Field
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Expr, subtrees, transform
from unonnx.structure.tree import Member

_FEWEST_PLACES = 6  # in the text, to pay for a class


def with_sequence_classes(solver: Solver, classes: list[ClassDef]) -> Solver:
    """A solver in which such sequences are modules, or else the same one."""
    shared = solver.shared
    places: Counter[Hashable] = Counter()
    for definition in classes:
        fields = solver.twin(definition.instances[0]).fields
        places.update(shape for field in fields if field.name for shape in _spelled_out(shared, field.value))
    shapes = {shape for shape, count in places.items() if count >= _FEWEST_PLACES}
    if not shapes:
        return solver
    found: dict[Hashable, list[Written]] = defaultdict(list)
    changed = {own: _without(shared, own, shapes, found) for own in dict.fromkeys(solver.written.values())}
    written = {module: changed[own] for module, own in solver.written.items()}
    for group in found.values():
        written |= {own.module: own for own in group}
        definition = ClassDef([own.module for own in group], [], [])
        shared.paths.classes |= dict.fromkeys(definition.instances, definition)
    result = Solver(shared, written, solver.scenarios)
    try:
        for definition in classes:
            result.solution(definition)
    except Mismatch:  # some instances of a class have the sequence with an item less
        return solver
    return result


def _is_plain(tree: Expr) -> bool:
    is_sequence = tree.form == "members" and tree.text == "sequential"
    return is_sequence and all(item.form not in ("members", "new") for item in tree.parts)


def _spelled_out(shared: SharedState, tree: Expr) -> Iterator[Hashable]:
    """The shape of each plain sequence, where a run of like items counts once."""
    if _is_plain(tree):
        yield shape_of(shared, tree)
    elif tree.form == "members":
        for run in runs_of(shared, tree):
            yield from _spelled_out(shared, run[0])


def _without(
    shared: SharedState, own: Written, shapes: set[Hashable], found: dict[Hashable, list[Written]]
) -> Written:
    """The module with children in the place of those sequences, which are added to `found`."""
    children: list[Member] = []

    def change(tree: Expr, holder: Member) -> Expr | None:
        if not _is_plain(tree) or (shape := shape_of(shared, tree)) not in shapes:
            return None
        # It stands for its code alone, so it needs no place in the module tree.
        children.append(member := Member(holder.name, holder.parent, is_list=True))
        code = Written(member, [Field("", tree, member, is_list=True)], key=shape)
        code.literals = [part for part in subtrees(tree) if part.form == "varying"]
        code.lengths = tuple(map(len, runs_of(shared, tree)))
        found[shape].append(code)
        return Expr("new", member)

    fields = [
        replace(f, value=transform(f.value, partial(change, holder=f.member))) if f.name else f
        for f in own.fields
    ]
    return replace(own, fields=fields, children=own.children + children)

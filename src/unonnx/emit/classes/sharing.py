"""From modules to classes.

Every module is written out first. Those whose code is the same but for numbers share a class, and so do
those whose code nearly agrees, if one class with an optional part is shorter than two.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice

from unonnx.emit.classes.arguments import Solution, Solver
from unonnx.emit.classes.copies import Modules
from unonnx.emit.classes.names import are_told_apart, name_classes
from unonnx.emit.classes.recurring import extract_functions
from unonnx.emit.classes.sequences import with_sequence_classes
from unonnx.emit.classes.slots import Mismatch
from unonnx.emit.classes.widths import Scenarios, SizedLiterals, main_widths
from unonnx.emit.classes.written import Written
from unonnx.emit.functions.finishing import finish_methods
from unonnx.emit.program import ClassDef, Program
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.identifiers import Namespace
from unonnx.structure.schedule import post_order
from unonnx.structure.tree import Member

_MOST_ARGUMENTS = 10  # of modules that have the same code
_MOST_ARGUMENTS_BY_CHOICE = 8
_CANDIDATES_TRIED = 3
_CLASSES_COMPARED = 32  # of the first with a signature, and as many of the latest
_LONGEST_ALIGNED = 200  # statements
_MOST_VARIANTS = 64  # for a class to be tried with one more


def write_program(shared: SharedState) -> Program:
    levels: dict[int, list[Member]] = defaultdict(list)
    _sort_by_height(shared.tree.root, levels)
    sharing = _Sharing(shared)
    for height in sorted(levels):
        sharing.add_level(levels[height])
    classes = sharing.finished()
    name_classes(shared, {definition: sharing.variants(definition) for definition in classes})
    reserved = shared.language.reserved | {definition.name for definition in classes}
    namespace = Namespace(reserved)
    extract_functions(classes, namespace)
    finish_methods(shared, classes, reserved | namespace.taken)
    paths = {m: shared.paths.key(m) for m in shared.tree.root.walk() if not m.is_empty and not m.is_list}
    return Program(classes, {key: m.weight.data for m, key in paths.items() if m.weight}, paths)


def _sort_by_height(member: Member, levels: dict[int, list[Member]]) -> int:
    if member.is_leaf or member.is_empty:
        return 0
    height = max((_sort_by_height(child, levels) for child in member.children.values()), default=0)
    if member.is_list:
        return height
    levels[height].append(member)
    return height + 1


class _Sharing:
    """A module joins a class before its parent is written, and never leaves it. A class stays open."""

    def __init__(self, shared: SharedState) -> None:
        self.shared = shared
        self.sizes = SizedLiterals(shared)
        self.modules = Modules(shared, self.sizes)
        self.written = self.modules.written
        self.solver = Solver(shared, self.written, Scenarios(self.sizes))
        self.by_signature: dict[Hashable, list[ClassDef]] = defaultdict(list)
        self._twins: dict[ClassDef, dict[Written, None]] = defaultdict(dict)  # of each class's instances

    def add_level(self, modules: list[Member]) -> None:
        self.modules.write(modules)
        firsts: dict[Hashable, Written] = {}
        distinct = dict.fromkeys(map(self.written.__getitem__, modules))
        alike = {own: firsts.setdefault(own.key, own) for own in distinct}
        groups = _grouped(modules, lambda module: alike[self.written[module]])
        for group in sorted(groups, key=len, reverse=True):
            for part, solution in self._parts(group):
                self._place(part, solution)

    def finished(self) -> list[ClassDef]:
        """Each class after those that it holds."""
        root = self.shared.paths.classes[self.shared.tree.root]
        classes = post_order([root], self._held)
        solver = with_sequence_classes(self._with_main_widths(classes), classes)
        classes = post_order([root], lambda definition: solver.solution(definition).definition.held_classes())
        for definition in classes:
            made = solver.solution(definition).definition
            definition.fields, definition.methods = made.fields, made.methods
            definition.arguments, definition.derived, definition.kept = (
                made.arguments,
                made.derived,
                made.kept,
            )
        return classes

    def _with_main_widths(self, classes: list[ClassDef]) -> Solver:
        if (widths := main_widths(self.sizes)) is None:
            return self.solver
        solver = Solver(self.shared, self.modules.told_apart(widths), widths)
        for definition in classes:
            old, new = self.solver.solution(definition), solver.solution(definition)
            # A width that only some instances of a class follow would take an argument of its own.
            if new.width > max(old.width, _MOST_ARGUMENTS_BY_CHOICE) or new.differences > old.differences:
                return self.solver
        return solver

    def variants(self, definition: ClassDef) -> list[Member]:
        """One instance for each set of numbers."""
        return [own.module for own in self._twins[definition]] or definition.instances[:1]

    def _held(self, definition: ClassDef) -> list[ClassDef]:
        modules = self._twins[definition]
        return list(dict.fromkeys(self.shared.paths.classes[c] for own in modules for c in own.children))

    def _parts(self, group: list[Member]) -> Iterator[tuple[list[Member], Solution]]:
        """Modules with the same code, apart only where one class would take too many arguments."""
        solution = self.solver.solve(group)
        parts = [group]
        if solution.width > _MOST_ARGUMENTS:
            parts = _grouped(group, lambda module: self.written[module].lengths)
            parts = parts if len(parts) > 1 else _grouped(group, self.solver.twin)
        if len(parts) == 1:
            yield group, solution
            return
        for part in parts:
            yield from self._parts(part)

    def _place(self, modules: list[Member], alone: Solution) -> None:
        first = self.written[modules[0]]
        choices: list[tuple[float, ClassDef, Solution]] = []
        for candidate in self._candidates(first):
            try:
                joint = self.solver.solve([*self.variants(candidate), *modules])
            except Mismatch:
                continue
            before = self.solver.solution(candidate)
            if joint.width <= max(_MOST_ARGUMENTS_BY_CHOICE, before.width, alone.width):
                choices.append((before.cost + alone.cost - joint.cost, candidate, joint))
        saved, definition, solution = max(choices, key=lambda found: found[0], default=(0, None, alone))
        if saved <= 0 or definition is None:
            definition, solution = ClassDef([], [], []), alone
            self.by_signature[first.signature].append(definition)
        definition.instances += modules
        self._twins[definition] |= dict.fromkeys(map(self.solver.twin, modules))
        self.shared.paths.classes |= dict.fromkeys(modules, definition)
        self.solver.settle(definition, solution)

    def _candidates(self, module: Written) -> list[ClassDef]:
        """The classes with most of the module's fields, unless its author told them apart from it."""
        if module.module.parent is None or any(len(m.body) > _LONGEST_ALIGNED for m in module.methods):
            return []
        own = {field.name for field in module.fields}
        likeness: dict[ClassDef, float] = {}
        known = self.by_signature[module.signature]
        for definition in dict.fromkeys(known[:_CLASSES_COMPARED] + known[-_CLASSES_COMPARED:]):
            fields = {field.name for field in self.solver.solution(definition).definition.fields}
            shared = len(own & fields) / max(len(own | fields), 1)
            first = definition.instances[0]
            is_equal = self.written[first].key == module.key
            if shared >= 0.5:
                likeness[definition] = shared + is_equal
        if not likeness:
            return []
        inside = set(post_order([self.shared.paths.classes[child] for child in module.children], self._held))
        ranked = sorted((d for d in likeness if d not in inside), key=likeness.__getitem__, reverse=True)
        allowed = (
            d
            for d in ranked
            if likeness[d] > 1 or not are_told_apart(self.shared, d.instances[0], module.module)
        )
        tried = islice(allowed, _CANDIDATES_TRIED)
        return [d for d in tried if len(self.variants(d)) < _MOST_VARIANTS]


def _grouped(modules: Iterable[Member], key: Callable[[Member], Hashable]) -> list[list[Member]]:
    groups: dict[Hashable, list[Member]] = defaultdict(list)
    for module in modules:
        groups[key(module)].append(module)
    return list(groups.values())

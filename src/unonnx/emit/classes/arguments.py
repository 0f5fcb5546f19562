"""From the modules that share a class to its constructor's arguments, its fields and its methods."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from unonnx.emit.classes.columns import Column, Operation, code_of, columns_in
from unonnx.emit.classes.derivation import Derivation
from unonnx.emit.classes.repetition import INDEX
from unonnx.emit.classes.slots import Cell, Listed, Slot, exact, exact_cell, slots_in
from unonnx.emit.classes.templates import Template
from unonnx.emit.classes.tensor_sizes import TensorSizes
from unonnx.emit.classes.widths import Scenarios
from unonnx.emit.classes.written import RESULT, Axis, Written
from unonnx.emit.program import ClassDef, ConstructorArgument, Method
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Expr, fingerprint, statements, substitute, transform
from unonnx.emit.syntax.identifiers import Namespace
from unonnx.structure.tree import Member

_USES_OF_A_LOCAL = 3  # a formula that the constructor would repeat this often gets a name
_ARGUMENTS_ON_A_LINE = 3
_STATEMENTS_ON_A_LINE = 2
_LINES_OF_A_CLASS = 9  # with a charge for one more name


@dataclass
class Solution:
    definition: ClassDef  # without instances or a name
    arguments: list[Slot]
    conditions: int = 0

    @property
    def width(self) -> int:
        """The number of arguments, where a list counts as several."""
        return sum(4 if isinstance(next(iter(a.values.values())), Listed) else 1 for a in self.arguments)

    @property
    def differences(self) -> int:
        """The number of arguments in which the converted model's own instances differ."""
        return sum(len(set(map(exact, argument.values.values()))) > 1 for argument in self.arguments)

    @property
    def cost(self) -> float:
        """Roughly its lines, with those of its callers, and a charge for what a reader must keep in mind."""
        made = self.definition
        lines: float = _LINES_OF_A_CLASS + sum(_lines(field.value) for field in made.fields)
        lines += len(made.kept) + len(made.derived)
        lines += sum(
            1 + len(list(statements(method.body))) / _STATEMENTS_ON_A_LINE for method in made.methods
        )
        extra = max(0, self.width - _ARGUMENTS_ON_A_LINE)
        return lines + (extra > 0) * 2 + (extra > 1) * self.width + 2 * self.conditions


class Solver:
    def __init__(self, shared: SharedState, written: Mapping[Member, Written], scenarios: Scenarios) -> None:
        self.shared, self.written, self.scenarios = shared, written, scenarios
        self._solutions: dict[ClassDef, Solution] = {}
        self._holders: dict[ClassDef, set[ClassDef]] = defaultdict(set)
        self._twins: dict[Written, Written] = {}
        self._configurations: dict[Hashable, Written] = {}

    def twin(self, module: Member) -> Written:
        """The first module that is like this one in every number, and stands for it."""
        if (own := self.written[module]) not in self._twins:
            key = (
                own.key,
                own.lengths,
                tuple(exact_cell(self.scenarios.of_literal(literal)) for literal in own.literals),
                tuple(map(self.twin, own.children)),
                tuple((axis, self.scenarios.of_axis((value, axis[2]))) for axis, value in own.sizes.items()),
            )
            self._twins[own] = self._configurations.setdefault(key, own)
        return self._twins[own]

    def solution(self, definition: ClassDef) -> Solution:
        if definition not in self._solutions:
            self._keep(definition, self.solve(definition.instances))
        return self._solutions[definition]

    def settle(self, definition: ClassDef, solution: Solution) -> None:
        """Note a class's new solution, which outdates those of the classes that hold it."""
        outdated = [definition] if definition in self._solutions else []
        while outdated:
            changed = outdated.pop()
            self._solutions.pop(changed, None)
            outdated += self._holders.pop(changed, ())
        self._keep(definition, solution)

    def _keep(self, definition: ClassDef, solution: Solution) -> None:
        self._solutions[definition] = solution
        for held in solution.definition.held_classes():
            self._holders[held].add(definition)

    def solve(self, instances: Sequence[Member]) -> Solution:
        """It raises Mismatch if they are too different."""
        modules = list(dict.fromkeys(map(self.twin, instances)))
        template = Template(self.shared, modules, self.scenarios, self._passed_to, self.twin)
        return _Constructor(template, self.scenarios).solution()

    def _passed_to(self, child: Member) -> list[tuple[Slot, Cell]]:
        arguments = self.solution(self.shared.paths.classes[child]).arguments
        return [(argument, argument.cells[self.twin(child)]) for argument in arguments]


class _Constructor:
    def __init__(self, template: Template, scenarios: Scenarios) -> None:
        self.template, self.scenarios = template, scenarios
        self.language, self.modules = template.shared.language, template.modules
        self.made = ClassDef([], template.fields, template.methods)
        self.sizes = self._sizes()
        self.names = Namespace(self.language.reserved | self.language.reserved_members)
        self.names.taken = {field.name for field in self.made.fields} | {m.name for m in self.made.methods}
        self.names.taken.add(INDEX)

    def _sizes(self) -> dict[Axis, Slot]:
        """The axes of the methods' parameters and results that are fixed in every instance."""
        annotation = self.language.size_annotation
        return {
            axis: Slot(
                "size",
                {m: self.scenarios.of_axis((m.sizes[axis], axis[2])) for m in self.modules},
                ...,
                annotation,
            )
            for axis in self.modules[0].sizes
            if all(axis in module.sizes for module in self.modules)
        }

    def solution(self) -> Solution:
        made, count = self.made, self.scenarios.count
        in_fields = slots_in(field.value for field in made.fields)
        in_methods: list[Slot] = []
        code: dict[Slot, Expr] = {}
        for position, method in enumerate(made.methods):
            slots = slots_in(value for statement in statements(method.body) for value in statement.values)
            sizes = {axis: slot for axis, slot in self.sizes.items() if axis[0] == position}
            code |= TensorSizes(self.language, method, sizes, in_fields, self.modules, count).read(slots)
            in_methods += [slot for slot in slots if slot not in code]

        derivation = Derivation(
            self.language,
            self.modules,
            in_fields + in_methods,
            count,
            given=self._given(),
            ports=self._ports(),
            main_widths=[
                Slot(name, dict.fromkeys(self.modules, cell)) for name, cell in self.scenarios.arguments
            ],
        )
        derivation.solve(self.names.taken)
        arguments = derivation.arguments
        self.names.taken |= {argument.name for argument in arguments}
        if self.modules[0].module.parent is None:  # the model is built with no arguments
            arguments = [replace(slot, default=slot.values[self.modules[0]]) for slot in arguments]
        made.arguments = {
            slot.name: ConstructorArgument(list(slot.values.values()), slot.annotation, slot.default)
            for slot in arguments
        }
        code |= self._derived(derivation, in_fields)
        code |= {slot: self._kept(derivation, slot) for slot in in_methods}

        def fill(tree: Expr) -> Expr | None:
            if tree.form == "table":
                names, item = self._table(tree)
                return Expr("table", names, [transform(part, fill) for part in (item, *tree.parts[1:])])
            if tree.form == "members":
                filled = {part: transform(part, fill) for part in dict.fromkeys(tree.parts)}
                return _with_repeats(tree.text, [filled[part] for part in tree.parts])
            return code[tree.text] if tree.form == "slot" else None

        for field in made.fields:
            field.value = transform(field.value, fill)
        for method in made.methods:
            substitute(method.body, fill)
        return Solution(made, arguments, len(self.template.conditions))

    def _given(self) -> list[Slot]:
        if self.modules[0].module.parent is not None:
            return []
        annotation = self.language.count("width", 0).text.annotation
        return [
            Slot(
                name if self.names.is_free(name) else f"model_{name}",
                {self.modules[0]: cell},
                cell[0],
                annotation,
            )
            for name, cell in self.scenarios.arguments
        ]

    def _ports(self) -> list[tuple[str, Slot]]:
        method: Method | None = next(iter(self.made.methods), None)
        parameters = list(method.parameters) if method else []
        ports = []
        for (index, position, _), slot in self.sizes.items():
            if index or slot.is_constant:
                continue
            hint = "out" if position == RESULT else "in" if position == 0 else parameters[position].hints[0]
            ports.append((hint if len(hint) > 1 else "condition", slot))
        return sorted(ports, key=lambda port: port[0] not in ("in", "out"))

    def _derived(self, derivation: Derivation, slots: list[Slot]) -> dict[Slot, Expr]:
        code = {slot: derivation.code(slot) for slot in slots}
        formulas = [s for s in slots if s.kind == "width" and isinstance(derivation.term(s), Operation)]
        for key, uses in Counter(fingerprint(code[slot]) for slot in formulas).items():
            same = [slot for slot in formulas if fingerprint(code[slot]) == key]
            is_inner = not derivation.ports.role(derivation.columns[same[0]])
            noun = "channels" if same[0].name.endswith("channels") else "dim"
            name = f"{'hidden' if is_inner else 'out'}_{noun}"
            if uses >= _USES_OF_A_LOCAL and self.names.is_free(name) and len(self.modules) > 1:
                self.made.derived[self.names.unique(name)] = code[same[0]]
                code |= dict.fromkeys(same, Expr("argument", name))
        return code

    def _kept(self, derivation: Derivation, slot: Slot) -> Expr:
        """A method reads an attribute: one for the slot, if it has a telling name, or else the arguments."""
        term, kept = derivation.term(slot), self.made.kept
        if term is None or (slot.is_constant and slot.kind != "width"):
            return slot.literal()
        is_rest = isinstance(term, Operation) and term.symbol == "-"
        wish = "remainder" if is_rest and slot.name == "size" else slot.name
        if wish != "size" and (isinstance(term, Operation) or slot.kind == "flag"):
            value = derivation.code(slot)
            same = (name for name, (held, _) in kept.items() if fingerprint(held) == fingerprint(value))
            if (name := next(same, None)) is None:
                name = term.name if isinstance(term, Column) else self.names.unique(wish)
                kept[name] = (value, slot.annotation)
            return Expr("argument", name)
        for base in columns_in(term):
            kept[base.name] = (Expr("argument", base.name), base.annotation)
        return code_of(self.language, term, slot.annotation, lambda base: Expr("argument", base.name))

    def _table(self, table: Expr) -> tuple[tuple[str, ...], Expr]:
        """Its columns, named apart from the constructor's own arguments, and its item."""
        own = Namespace(self.names.taken)
        names = {name: own.unique(name if own.is_free(name) else f"item_{name}") for name in table.text}

        def rename(tree: Expr) -> Expr | None:
            return Expr("argument", names.get(tree.text, tree.text)) if tree.form == "argument" else None

        return tuple(names.values()), transform(table.parts[0], rename)


def _lines(value: Expr) -> int:
    """A list of several items is spread over lines."""
    if value.form != "members":
        return max(map(_lines, value.parts), default=1) if value.form in ("optional", "run", "when") else 1
    return sum(map(_lines, value.parts)) + 3 * (len(value.parts) > 1)


def _with_repeats(kind: str, entries: list[Expr]) -> Expr:
    """Neighbours that turn out equal are written once, with a count."""
    joined: list[Expr] = []
    item_key = cache(_item_key)
    for entry in entries:
        count = _fixed_count(entry)
        before = _fixed_count(joined[-1]) if joined else 0
        if count and before and item_key(entry.parts[1]) == item_key(joined[-1].parts[1]):
            count += before
            joined.pop()
        joined.append(Expr("run", None, [count, entry.parts[1]]) if count else entry)
    return Expr("members", kind, joined)


def _fixed_count(entry: Expr) -> int:
    if entry.form != "run" or entry.text is not None:
        return 0
    count = entry.parts[0]
    return count.text if count.form == "literal" else count.text.value if count.form == "varying" else 0


def _item_key(item: Expr) -> Hashable:
    return fingerprint(item, lambda t: ("value", exact(t.text.value)) if t.form == "varying" else None)

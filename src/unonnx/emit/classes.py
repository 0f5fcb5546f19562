"""From modules to classes.

Every module is written out. Those whose code is the same, settings apart, then share one class, so
sharing can never change what a module computes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import groupby

from unonnx.emit.class_names import name_classes
from unonnx.emit.code import (
    Block,
    Expr,
    Setting,
    Var,
    expr,
    fingerprint,
    setting,
    statements,
    transform,
)
from unonnx.emit.context import Unit
from unonnx.emit.identifiers import Namespace
from unonnx.emit.methods import write_method
from unonnx.emit.naming import name_variables
from unonnx.emit.program import WIDTHS, ClassDef, ConstructorArgument, Field, Method, Program
from unonnx.ir.types import TensorType, Type
from unonnx.structure.schedule import post_order
from unonnx.structure.tree import Member

_MOST_ARGUMENTS = 10


def write_program(unit: Unit) -> Program:
    levels: dict[int, list[Member]] = defaultdict(list)
    _sort_by_height(unit.tree.root, levels)
    builder = _Classes(unit)
    for height in sorted(levels):
        builder.add_level(levels[height])
    classes = post_order([unit.layout.classes[unit.tree.root]], ClassDef.held_classes)
    name_classes(unit, classes)
    reserved = unit.language.reserved | {definition.name for definition in classes}
    for definition in classes:
        for method in definition.methods:
            name_variables(method, reserved, is_static=unit.language.is_static)
    paths = {m: unit.layout.key(m) for m in unit.tree.root.walk() if not m.is_empty and not m.is_list}
    return Program(classes, {key: m.weight.data for m, key in paths.items() if m.weight}, paths)


def _sort_by_height(member: Member, levels: dict[int, list[Member]]) -> int:
    if member.is_leaf or member.is_empty:
        return 0
    height = max((_sort_by_height(child, levels) for child in member.children.values()), default=0)
    if member.is_list:
        return height
    levels[height].append(member)
    return height + 1


class _Classes:
    def __init__(self, unit: Unit) -> None:
        self.unit, self.layout = unit, unit.layout
        self.arguments: dict[Member, list[Expr]] = {}

    def add_level(self, modules: list[Member]) -> None:
        """Modules of one height, which are the only ones that can be equal."""
        alike: dict[Hashable, list[tuple[ClassDef, list[Setting]]]] = defaultdict(list)
        for module in modules:
            methods = self._methods(module)
            definition = ClassDef([module], list(self._fields(module)), methods)
            settings: list[Setting] = []
            key = (
                *((field.name, _code_key(field.value, {}, settings)) for field in definition.fields),
                *(_method_key(method, settings) for method in methods),
            )
            alike[key].append((definition, settings))
        for group in alike.values():
            columns = {_column(found) for found in zip(*(settings for _, settings in group), strict=True)}
            if sum(len(set(column)) > 1 for column in columns) <= _MOST_ARGUMENTS:
                self._merge(group)
                continue
            exact: dict[Hashable, list[tuple[ClassDef, list[Setting]]]] = defaultdict(list)
            for entry in group:
                exact[_column(entry[1])].append(entry)
            for part in exact.values():
                self._merge(part)

    def _methods(self, module: Member) -> list[Method]:
        distinct: dict[Hashable, Method] = {}
        for function in module.functions:
            method = self.unit.methods[function] = write_method(self.unit, function)
            settings: list[Setting] = []
            first = distinct.setdefault((_method_key(method, settings), _column(settings)), method)
            if first is method and len(distinct) > 1:
                method.name = self.layout.namespace(module).claim(f"forward_{len(distinct)}")
            method.name = first.name
        return list(distinct.values())

    def _fields(self, module: Member) -> Iterator[Field]:
        lists: dict[str | int, list[Member]] = {}
        for member in self._held(module):
            lists.setdefault(next(iter(self.layout.access(member)[1]), ""), []).append(member)
        for name, members in lists.items():
            first = members[0]
            if len(self.layout.access(first)[1]) < 2:
                yield Field(str(name), self._construct(first), first, first.is_list)
            else:
                yield Field(str(name), self._list("list", list(map(self._construct, members))), first, True)

    def _held(self, owner: Member) -> Iterator[Member]:
        for member in self.layout.items(owner) if owner.is_list else self.layout.in_order_of_use(owner):
            if member.is_list and self.unit.language.is_static:
                yield from self._held(member)
            elif not member.is_empty:
                yield member

    def _construct(self, member: Member) -> Expr:
        if member.layer is not None:
            return expr(member.layer.constructor)
        if member.weight is not None:
            return self.unit.language.declare_weight(member.weight)
        if not member.is_list:
            return Expr("new", self.layout.classes[member], self.arguments[member])
        present = {int(item.name): item for item in self.layout.items(member)}
        items = [self._construct(present[i]) if i in present else expr(None) for i in range(max(present) + 1)]
        holds_weights = any(item.weight for item in present.values())
        return self._list(
            "weights" if holds_weights else "sequential" if member.is_sequential else "list", items
        )

    def _list(self, kind: str, items: list[Expr]) -> Expr:
        runs = [list(run) for _, run in groupby(items, fingerprint)]
        counts = [setting("depth", len(run), annotation="usize") if len(run) > 1 else 1 for run in runs]
        return Expr(
            "members", kind, [Expr("run", None, [n, run[0]]) for n, run in zip(counts, runs, strict=True)]
        )

    def _merge(self, group: list[tuple[ClassDef, list[Setting]]]) -> None:
        definition = group[0][0]
        definition.instances = [other.instances[0] for other, _ in group]
        columns = list(zip(*(settings for _, settings in group), strict=True))
        varying: dict[Hashable, list[tuple[Setting, ...]]] = defaultdict(list)
        for column in columns:
            if len(set(_column(column))) > 1:
                varying[_column(column)].append(column)
        # Widths come first, and arguments with a default last.
        order = sorted(
            varying,
            key=lambda k: (_default(varying[k]) is not ..., not varying[k][0][0].name.endswith(WIDTHS)),
        )
        varying = {key: varying[key] for key in order}
        namespace = Namespace(self.unit.language.reserved | self.unit.language.reserved_members)
        namespace.taken |= {field.name for field in definition.fields}
        names = {
            key: namespace.claim(_argument_name([c[0].name for c in same])) for key, same in varying.items()
        }
        definition.arguments = {
            names[k]: ConstructorArgument([s.value for s in same[0]], same[0][0].annotation, _default(same))
            for k, same in varying.items()
        }
        for position, instance in enumerate(definition.instances):
            self.layout.classes[instance] = definition
            own = definition.arguments.items()
            self.arguments[instance] = [
                setting(name, a.values[position], a.default, a.annotation) for name, a in own
            ]

        remaining = iter(columns)
        used: list[str] = []

        def resolve(tree: Expr) -> Expr | None:
            if tree.form != "setting":
                return None
            if (name := names.get(_column(next(remaining)))) is None:
                return tree
            used.append(name)
            return Expr("argument", name)

        for field in definition.fields:
            field.value = transform(field.value, resolve)
        used.clear()
        for method in definition.methods:
            for statement in statements(method.body):
                statement.values = [transform(value, resolve) for value in statement.values]
        definition.kept = list(dict.fromkeys(used))


def _column(settings: Iterable[Setting]) -> tuple[str, ...]:
    return tuple(f"{found.value!r}{found.annotation}" for found in settings)


def _default(columns: list[tuple[Setting, ...]]) -> Hashable:
    """The default of the library argument that this one feeds, if some instance keeps it."""
    default = columns[0][0].default
    return default if any(found.value == default for found in columns[0]) else ...


def _argument_name(names: list[str]) -> str:
    """One layer's out_channels that are the next one's in_channels are `hidden_channels`."""
    widths = [name for name in names if name.endswith(WIDTHS)]
    if not widths:
        return next((name for name in names if name != "size"), "size")
    sides = {name.partition("_")[0] for name in widths}
    unit = widths[0].rpartition("_")[2]
    if not {"in", "out"} <= sides:
        return widths[0]
    return f"hidden_{unit}" if widths[0].startswith("out") else unit


def _code_key(tree: Expr, numbers: dict[Var, int], settings: list[Setting]) -> Hashable:
    def leaf(part: Expr) -> Hashable | None:
        if isinstance(part, Var):
            return numbers.setdefault(part, len(numbers))
        if part.form == "setting":
            settings.append(part.text)
            return part.text.name, part.text.annotation
        return None

    return fingerprint(tree, leaf)


def _method_key(method: Method, settings: list[Setting]) -> Hashable:
    numbers = {variable: number for number, variable in enumerate(method.parameters)}

    def block_key(block: Block) -> Hashable:
        return tuple(
            (
                statement.form,
                tuple(_code_key(value, numbers, settings) for value in statement.values),
                tuple(numbers.setdefault(target, len(numbers)) for target in statement.targets),
                tuple(map(block_key, statement.blocks)),
            )
            for statement in block
        )

    signature = tuple((v.kind, _type_key(v.type)) for v in (*method.parameters, *method.results))
    return signature, block_key(method.body)


def _type_key(held: Type | None) -> Hashable:
    if held is None or isinstance(held, TensorType):
        return held and (held.dtype, None if held.shape is None else len(held.shape))
    return type(held).__name__, _type_key(held.element)

"""The code that several modules have in common, with a slot wherever they may differ."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

from unonnx.emit.classes.alignment import Instances, align, merge_bodies
from unonnx.emit.classes.repetition import Run
from unonnx.emit.classes.slots import Cell, Mismatch, Slot
from unonnx.emit.classes.widths import Scenarios
from unonnx.emit.classes.written import Written, runs_of, shape_of
from unonnx.emit.member_paths import SELF
from unonnx.emit.program import Field, Method
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Block, Expr, Stmt, Var, attribute, fingerprint, statements, subtrees
from unonnx.emit.syntax.identifiers import snake_case
from unonnx.ir.types import TensorType
from unonnx.structure.tree import Member

_MOST_OPTIONAL_ITEMS = 2
_STEP_WORDS = {"pool": "pool", "roll": "shift", "interpolate": "resize", "pad": "pad"}


class Template:
    """It raises Mismatch if the modules are too different."""

    def __init__(
        self,
        shared: SharedState,
        modules: list[Written],
        scenarios: Scenarios,
        arguments: Callable[[Member], list[tuple[Slot, Cell]]],
        twin: Callable[[Member], Written],
    ) -> None:
        self.shared, self.modules = shared, modules
        self.scenarios, self.arguments, self.twin = scenarios, arguments, twin
        self.conditions: set[Instances] = set()
        self._owner = ""
        self._method: int | None = None
        self._holders: dict[str, Instances] = {}  # of each optional field
        self._flag_names: dict[Instances, str] = {}
        self.fields = self._fields()
        self._owner = ""
        self.methods = [self._merge_method(position) for position in range(len(modules[0].methods))]

    # Fields

    def _fields(self) -> list[Field]:
        named = {module: {field.name: field for field in module.fields} for module in self.modules}
        names = list(named[self.modules[0]])
        for own in named.values():
            position = 0
            for name in own if list(own) != names else ():
                if name not in names:
                    names.insert(position, name)
                position = names.index(name) + 1
        fields = []
        for name in names:
            self._owner = name
            present = {module: own[name] for module, own in named.items() if name in own}
            value = self._value({module: field.value for module, field in present.items()})
            if len(present) < len(named):
                if not name:
                    raise Mismatch
                self._holders[name] = frozenset(present)
                flag = self._flag(f"has_{snake_case(name)}", frozenset(present), self.modules)
                value = Expr("optional", None, [flag, value, None])
            fields.append(replace(next(iter(present.values())), value=value))
        return fields

    def _value(self, trees: dict[Any, Expr]) -> Expr:
        first = next(iter(trees.values()))
        if any(tree.form != first.form for tree in trees.values()):
            raise Mismatch
        if first.form == "members":
            if any(tree.text != first.text for tree in trees.values()):
                raise Mismatch
            return Expr("members", first.text, self._entries(trees))
        if len(trees) > 1 and len({shape_of(self.shared, tree) for tree in trees.values()}) > 1:
            raise Mismatch
        if first.form != "new":
            return self._tree(trees)
        given = {key: self.arguments(tree.text) for key, tree in trees.items()}
        slots = [
            replace(
                slot, cells={key: own[at][1] for key, own in given.items()}, owner=self._owner, method=None
            )
            for at, (slot, _) in enumerate(next(iter(given.values())))
        ]
        return Expr("new", self.shared.paths.classes[first.text], [slot.tree() for slot in slots])

    def _entries(self, lists: dict[Any, Expr]) -> list[Expr]:
        first = next(iter(lists.values()))
        if len(lists) > 1 and len({shape_of(self.shared, tree) for tree in lists.values()}) > 1:
            if first.text != "sequential":
                raise Mismatch
            return self._optional_items(lists)
        runs = {key: runs_of(self.shared, tree) for key, tree in lists.items()}
        entries: list[Expr] = []
        known: dict[Hashable, list[Expr]] = {}  # a long list has the same runs again and again
        for items in zip(*runs.values(), strict=True):
            key = tuple(tuple(self.twin(i.text) if i.form == "new" else i for i in run) for run in items)
            if key not in known:
                own = dict(zip(runs, items, strict=True))
                run = Run(self.shared.language, own, self._value, self._owner, self.scenarios.count)
                known[key] = run.entries()
            entries += known[key]
        return entries

    def _optional_items(self, lists: dict[Any, Expr]) -> list[Expr]:
        """A sequence that some instances have with an item more."""
        if (entries := self._with_gaps(lists)) is not None:
            return entries
        entries = []
        order = align({key: list(map(self._item_key, tree.parts)) for key, tree in lists.items()})
        rows = [{key: lists[key].parts[position] for key, position in found.items()} for found in order]
        # Every instance can have the gaps at the end, unless they move its last item.
        end = max((at for at, items in enumerate(rows) if len(items) == len(lists)), default=len(rows))
        filled = [items for at, items in enumerate(rows) if at <= end or not _is_gap(items)]
        is_last_alone = len(filled) == end + 2 and all(r.keys() >= filled[-1].keys() for r in rows[end:])
        if not is_last_alone:
            filled = rows
        if sum(len(items) < len(lists) for items in filled) > min(_MOST_OPTIONAL_ITEMS, len(filled) // 2):
            raise Mismatch
        for found in rows:
            entry = Expr("run", None, [1, self._value(found)])
            if is_last_alone and found is filled[-1]:
                item = entry.parts[1]
                is_activation = item.form == "call" and item.parts[0].form == "slot"
                flag = self._flag(
                    "activate" if is_activation else "has_last_layer", frozenset(found), list(lists)
                )
                entry = Expr(
                    "run", None, [1, Expr("optional", None, [flag, item, self.shared.language.identity])]
                )
            elif len(found) < len(lists) and any(found is items for items in filled):
                name = "has_first_layer" if not entries else "has_inner_layer"
                name = "has_last_layer" if found is rows[-1] else name
                entry = Expr("when", None, [self._flag(name, frozenset(found), list(lists)), entry.parts[1]])
            entries.append(entry)
        return entries

    def _with_gaps(self, lists: dict[Any, Expr]) -> list[Expr] | None:
        """Sequences of one length, of which some have a gap in the place of one layer."""
        if len({len(tree.parts) for tree in lists.values()}) > 1:
            return None
        rows = [
            dict(zip(lists, row, strict=True)) for row in zip(*(t.parts for t in lists.values()), strict=True)
        ]
        rows = [{key: item for key, item in row.items() if item.form != "literal"} or row for row in rows]
        is_alike = all(len({shape_of(self.shared, item) for item in row.values()}) == 1 for row in rows)
        if not is_alike or sum(len(row) < len(lists) for row in rows) > 1:
            return None
        entries: list[Expr] = []
        for row in rows:
            item = self._value(row)
            if len(row) < len(lists):
                callee = str(item.parts[0].text).lower() if item.form == "call" else ""
                word = _step_word(callee, "inner_layer" if entries else "first_layer")
                flag = self._flag(f"has_{word}", frozenset(row), list(lists))
                item = Expr("optional", None, [flag, item, self.shared.language.identity])
            entries.append(Expr("run", None, [1, item]))
        return entries

    def _item_key(self, item: Expr) -> Hashable:
        """A depthwise convolution is lined up with its like, though any two could share a line."""
        trees = self.twin(item.text).literals if item.form == "new" and item.text.is_list else subtrees(item)
        literals = (tree.text for tree in trees if tree.form == "varying")
        return shape_of(self.shared, item), any(v.name == "groups" and v.value != 1 for v in literals)

    def _flag(self, name: str, holders: Instances, everyone: list[Any]) -> Expr:
        self.conditions.add(holders)
        cells = {key: (key in holders,) * self.scenarios.count for key in everyone}
        annotation = "bool" if self.shared.language.is_static else ""
        return Slot(name, cells, ..., annotation, self._owner, self._method).tree()

    def _tree(self, trees: Mapping[Any, Expr], parent: Expr | None = None, position: int = 0) -> Expr:
        """From trees of one shape. Its variables are the first tree's."""
        first = next(iter(trees.values()))
        if first.form == "varying":
            cells = {key: self.scenarios.of_literal(tree) for key, tree in trees.items()}
            found, sizes = first.text, self.scenarios.sizes
            # With one head, the model's width is the size of a head too.
            roles = {sizes.roles[tree] for tree in trees.values() if tree in sizes.roles}
            name = (len(roles) == 1 and roles.pop()) or found.name
            slot = Slot(name, cells, found.default, found.annotation, self._owner, self._method)
            slot.siblings, slot.position = parent, position
            sources = [sizes.sources.get(tree, []) for tree in trees.values()]
            slot.source = next((axis for axis in sources[0] if all(axis in own for own in sources)), None)
            return slot.tree()
        if not first.parts:
            return first
        rows = zip(*(tree.parts for tree in trees.values()), strict=True)
        parts = [self._tree(dict(zip(trees, row, strict=True)), first, at) for at, row in enumerate(rows)]
        return Expr(first.form, first.text, parts)

    # Methods

    def _merge_method(self, position: int) -> Method:
        self._method = position
        methods = {module: module.methods[position] for module in self.modules}
        if len({module.method_keys[position] for module in self.modules}) == 1:
            body = self._block({module: method.body for module, method in methods.items()})
        else:
            body = merge_bodies(
                self.shared.language, methods, self._statement, self._condition, self._weights()
            )
        return replace(methods[self.modules[0]], body=body, names={})

    def _weights(self) -> dict[Hashable, TensorType]:
        found = {}
        for field in self.fields:
            if (stored := field.member.weight) and not field.is_list and field.name not in self._holders:
                code = self.shared.language.weight(attribute(SELF, field.name), field.member)
                found[fingerprint(code)] = TensorType(stored.data.dtype, stored.data.shape)
        return found

    def _block(self, blocks: Mapping[Any, Block]) -> Block:
        rows = zip(*blocks.values(), strict=True)
        return [self._statement(dict(zip(blocks, row, strict=True))) for row in rows]

    def _statement(self, alike: dict[Any, Stmt]) -> Stmt:
        first = next(iter(alike.values()))
        values = [self._tree({k: s.values[at] for k, s in alike.items()}) for at in range(len(first.values))]
        blocks = [self._block({k: s.blocks[at] for k, s in alike.items()}) for at in range(len(first.blocks))]
        return Stmt(first.form, list(first.targets), values, blocks)

    def _condition(self, instances: Instances, body: Block, bypass: Var) -> Expr | None:
        trees = [tree for s in statements(body) for value in s.values for tree in subtrees(value)]
        used = dict.fromkeys(t.text for t in trees if t.form == "attribute" and t.parts[0] is SELF)
        optional = [name for name in used if self._holders.get(name) == instances]
        if not optional:
            name = _flag_name(body)
            if self._flag_names.setdefault(instances, name) != name:
                raise Mismatch  # one flag for unrelated steps would hide another kind of block
            return self._flag(name, instances, self.modules)
        call = body[0].values[0]
        is_one_call = len(body) == 1 and call.form == "call" and call.parts[1:] == (bypass,)
        is_field = is_one_call and call.parts[0].form == "attribute" and call.parts[0].parts[0] is SELF
        identity = self.shared.language.identity
        if identity is not None and is_field and body[0].form == "assign" and self._is_used_once(optional[0]):
            field = next(field for field in self.fields if field.name == optional[0])
            field.value = Expr("optional", None, [*field.value.parts[:2], identity])
            return None
        return Expr("has", tuple(optional))

    def _is_used_once(self, name: str) -> bool:
        for module in self._holders[name]:
            values = (v for method in module.methods for s in statements(method.body) for v in s.values)
            trees = (tree for value in values for tree in subtrees(value))
            if sum(t.form == "attribute" and t.text == name and t.parts[0] is SELF for t in trees) > 1:
                return False
        return True


def _is_gap(items: dict[Any, Expr]) -> bool:
    return next(iter(items.values())).form == "literal"


def _flag_name(body: Block) -> str:
    """From what the last of the optional statements does, unless one of them adds a residual."""
    sums = (s.values[0] for s in body if s.values and (s.values[0].form, s.values[0].text) == ("binary", "+"))
    if any(all(isinstance(part, Var) for part in total.parts) for total in sums):
        return "residual"
    value = body[-1].values[0]
    if value.form == "binary":
        return {"+": "add_offset", "*": "scale", "/": "scale", "-": "subtract"}.get(value.text, "combine")
    function = value.parts[0] if value.form == "call" else value
    while function.form == "generic":
        function = function.parts[0]
    if function.form == "slot":
        return "activate"
    if function.form != "attribute":
        return "transform"
    verb = snake_case(function.text)
    return f"use_{_step_word(verb, verb)}"


def _step_word(function: str, default: str) -> str:
    return next((word for part, word in _STEP_WORDS.items() if part in function), default)

"""The attribute by which code reaches each member."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from itertools import groupby

from unonnx.emit.language import Language
from unonnx.emit.program import ClassDef
from unonnx.emit.syntax.code import Expr, attribute, fingerprint, name
from unonnx.emit.syntax.identifiers import Namespace
from unonnx.structure.tree import OWN_ITEMS, Member, is_index

SELF = name("self")
Access = tuple[str | int, ...]  # a name, then positions in lists


class MemberPaths:
    def __init__(self, language: Language) -> None:
        self.language = language
        self.classes: dict[Member, ClassDef] = {}
        self._namespaces: dict[Member, Namespace] = {}
        self._lists: dict[tuple[Member, Hashable], tuple[Member, Access]] = {}
        self._keys: dict[Member, str] = {}
        self._first_use: dict[Member, int] = {}
        self._access: dict[Member, tuple[Member, Access]] = {}

    def namespace(self, module: Member) -> Namespace:
        if module not in self._namespaces:
            self._namespaces[module] = Namespace(self.language.reserved_members)
        return self._namespaces[module]

    def access(self, member: Member) -> tuple[Member, Access]:
        """The module or layer that has the member as a field or in a list, and the way from it."""
        if member not in self._access:
            owner = member.parent
            while owner is not None and owner.is_list:
                owner = owner.parent
            assert owner is not None
            # Names that are valid as they stand go first, so that they stay the checkpoint's.
            for child in sorted(
                owner.children.values(), key=lambda m: self.language.name_for(m.name, "layer") != m.name
            ):
                if child not in self._access:
                    self._lay_out(owner, child, child.name or "layers")
            if member not in self._access:  # an item that came after its list was laid out
                assert member.parent is not None
                self._access[member] = (owner, (*self.access(member.parent)[1], int(member.name)))
        return self._access[member]

    def lay_out_alike(self, module: Member, counterparts: Mapping[Member, Member]) -> None:
        """Give another module's members the places that those of `module` have."""
        for member, counterpart in counterparts.items():
            if member is not module and member in self._access:
                owner, steps = self._access[member]
                self._access[counterpart] = (counterparts[owner], steps)

    def _lay_out(self, owner: Member, member: Member, text: str) -> None:
        if owner.layer is not None:
            self._access[member] = (owner, (member.name,))
        elif self._is_whole_model(member):
            self._access[member] = (owner, ())
        elif not (member.is_list and self.language.is_static):
            self._access[member] = (owner, (self._unique_name(owner, text),))
        else:
            self._access[member] = (owner, ())
            items = self.items(member)
            runs = [list(run) for _, run in groupby(items, self._type)]
            longest = max(runs, key=len, default=None)
            # A list of one module stays a list where like modules have more, so that all share a class.
            is_short = member.has_long_peer and [item.name for item in items if item.functions] == ["0"]
            for run in runs:
                is_list = len(run) > 1 or (is_short and len(items) == 1)
                label = text if run is longest and is_list else f"{text}_{run[0].name}"
                if not is_list:
                    self._lay_out(owner, run[0], label)
                else:
                    field = self._unique_name(owner, label)
                    self._access |= {item: (owner, (field, index)) for index, item in enumerate(run)}

    def _is_whole_model(self, member: Member) -> bool:
        """Whether the model's class can derive from this list, so that keys begin with a number."""
        if member.name != OWN_ITEMS or not member.is_list or self.language.is_static or member.parent is None:
            return False
        others = (other for other in member.parent.children.values() if other is not member)
        return all(other.weight or other.is_empty for other in others) and not self.items(member)[0].weight

    def _unique_name(self, owner: Member, text: str) -> str:
        return self.namespace(owner).unique(self.language.name_for(text, "layer"))

    def _type(self, member: Member) -> Hashable:
        if member.layer is not None:
            return self.language.layer_type(member.layer.constructor)
        return self.classes.get(member, member)

    def in_order_of_use(self, module: Member) -> list[Member]:
        return sorted(module.children.values(), key=lambda m: self._first_use.get(m, len(self._first_use)))

    def items(self, modules: Member) -> list[Member]:
        present = [m for m in modules.children.values() if is_index(m.name) and not m.is_empty]
        return sorted(present, key=lambda member: int(member.name))

    def reference(self, module: Member, member: Member) -> Expr:
        """The member, as the methods of `module` write it."""
        if member is module:
            return SELF
        owner, steps = self.access(member)
        used: Member | None = member
        while used is not None and used is not owner:
            self._first_use.setdefault(used, len(self._first_use))
            used = used.parent
        code = self.reference(module, owner)
        if owner is not module and (key := self._key_in_dictionary(member)):
            return code[key]
        for step in steps:
            code = attribute(code, step) if isinstance(step, str) else Expr("item", step, [code])
        if code.form == "item" and member.parent is not None:
            self._lists[module, fingerprint(code.parts[0])] = (member.parent, steps[:-1])
        return code

    def key(self, member: Member) -> str:
        if member.parent is None:
            return ""
        if member not in self._keys:
            owner, steps = (member.parent, (member.name,)) if member.parent.layer else self.access(member)
            own = self._key_in_dictionary(member) or ".".join(map(str, steps))
            self._keys[member] = ".".join(filter(None, (self.key(owner), own)))
        return self._keys[member]

    def _key_in_dictionary(self, member: Member) -> str | None:
        if member.parent is None or not member.parent.numbering or self.language.is_static:
            return None
        stem, first = member.parent.numbering
        return f"{stem}{first + int(member.name)}"

    def listed(self, module: Member, modules: Expr) -> dict[int, Member]:
        """By position, the items of the list that `reference` wrote as `modules`."""
        if (owner := self._lists.get((module, fingerprint(modules)))) is None:
            return {}
        parent, steps = owner
        places = ((self.access(item)[1], item) for item in self.items(parent))
        return {int(place[-1]): item for place, item in places if place[:-1] == steps}

    def length(self, module: Member, modules: Expr) -> int | None:
        """Of that list, if it is known. A shared class may end a sequence with layers that do nothing."""
        parent, _ = self._lists.get((module, fingerprint(modules)), (None, ()))
        if parent is None or parent.is_sequential:
            return None
        return 1 + max(self.listed(module, modules), default=-1) or None

    def is_plain_list(self, module: Member, modules: Expr) -> bool:
        """Whether that list is sure not to become a class of its own."""
        parent, steps = self._lists.get((module, fingerprint(modules)), (None, ()))
        return parent is not None and bool(steps) and not (parent.is_sequential or parent.is_called)

"""Which units become modules, and under which names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

from unonnx.ir.graph import Node, Scope
from unonnx.structure.discover.inner import is_plain_step, only_looks_up
from unonnx.structure.discover.keys import weights_of
from unonnx.structure.discover.roles import alternating_lists, name_by_place, parallel_lists
from unonnx.structure.discover.units import CONVOLUTION_KINDS, POSITION, Unit

_LISTS = ("blocks", "layers", "stages")
Listed = tuple[str, list[Unit]]  # a list's name and its items


class Labels:
    """`scopes` has a path for each node that is in a module or has a name, from where the units are."""

    def __init__(self, units: list[Unit], taken: set[str]) -> None:
        self.scopes: dict[Node, Scope] = {}
        self.designs: dict[Scope, Hashable] = {}
        merged = list(_merged(units))
        self._families = Counter(map(_kind_of, merged))
        self._has_repeats = any(self._recurs(unit) for unit in merged if unit.is_block)
        self._long_lists = {
            (owner.family, part.family)
            for owner in merged
            if owner.layers > 1
            for part in owner.members()
            if part.kind == "list" and len(part.parts) > 1
        }
        self._homes: dict[Hashable, Scope] = {}
        self._fill(units, (), taken, is_top=True)

    def _recurs(self, unit: Unit) -> bool:
        return self._families[_kind_of(unit)] > 1

    def _is_module(self, unit: Unit) -> bool:
        return self._is_worth_a_module(unit) and (unit.kind == "part" or not _is_recurrence(unit))

    def _is_worth_a_module(self, unit: Unit) -> bool:
        if unit.kind in ("list", "sequence"):
            return self._has_repeats or unit.kind == "list"
        if unit.kind == "layer":
            return unit.is_normed_layer and self._recurs(unit)
        if unit.kind in ("part", "gate"):
            return self._has_repeats or self._recurs(unit)
        return unit.is_block and unit.layers > 1 and self._has_repeats

    def _members(self, units: Iterable[Unit], is_layer: bool) -> Iterator[Unit]:
        """The modules and nodes that stand directly in one module."""
        for unit in units:
            is_wrapper = is_layer and unit.kind == "residual" and _only_wraps(unit)
            if not unit.parts or (self._is_module(unit) and not is_wrapper):
                yield unit
                continue
            if unit.kind == "layer" and unit.name not in ("conv", ""):
                next(leaf for leaf in unit.leaves if leaf.layers).name = unit.name
            yield from self._members(unit.parts, is_layer)

    def _fill(
        self,
        units: Iterable[Unit],
        scope: Scope,
        taken: set[str],
        *,
        is_layer: bool = False,
        is_top: bool = False,
    ) -> None:
        members = sorted(self._members(units, is_layer), key=POSITION)
        self.scopes |= {unit.last: scope for unit in members}
        if self._has_repeats and len(members) > 2 and sum(unit.layers for unit in members) > 2:
            self._place_named(*_roles(members, is_top=is_top), scope, taken)
        elif names := _named(members):
            self._place_named(names, [], scope, taken)

    def _place_named(
        self, names: dict[Unit, str], lists: list[Listed], scope: Scope, taken: set[str]
    ) -> None:
        everything: list[tuple[str, Unit | list[Unit]]] = [(name, unit) for unit, name in names.items()]
        everything += lists
        everything.sort(key=lambda entry: _first(entry[1]).position)
        firsts = {_identity(_first(held)): name for name, held in everything}
        labels = dict(zip(firsts, _labels(list(firsts.values()), taken), strict=True))
        for _, held in everything:
            path = (*scope, labels[identity := _identity(_first(held))])
            if isinstance(held, Unit):
                self._place(held, self._homes.get(identity, path))
            else:
                for index, item in enumerate(held):
                    self._place(item, (*path, str(index)))

    def _place(self, unit: Unit, scope: Scope) -> None:
        self._homes.setdefault(_identity(unit), scope)
        if not unit.parts:
            self.scopes[unit.last] = scope
        elif unit.kind in ("list", "sequence"):
            self._fill_list(unit, scope)
        else:
            if design := _design(unit):
                self.designs[scope] = design
            self._fill(self._unlisted(unit), scope, set(), is_layer=unit.kind in ("group", "residual"))

    def _unlisted(self, owner: Unit) -> Iterator[Unit]:
        """Its members. A list of one item is that item, unless like modules have more."""
        for unit in owner.members():
            is_lone = unit.kind == "list" and (owner.family, unit.family) not in self._long_lists
            yield unit.parts[0] if is_lone and len(unit.parts) == 1 else unit

    def _fill_list(self, unit: Unit, scope: Scope) -> None:
        if unit.kind == "sequence" or (not unit.parts[0].is_block and is_plain_step(unit)):
            items = sorted(self._members(unit.parts, False), key=POSITION)
        else:
            items = [part for part in unit.parts if part.family == unit.family]
        self.scopes |= {leaf.last: scope[:-1] for leaf in unit.leaves}
        is_shared = len(items) > 1 and len({_identity(item) for item in items}) == 1
        for index, item in enumerate(items):
            if is_shared or (len(items) == len(scope) == 1):
                self._place(item, (*scope[:-1], scope[-1].removesuffix("s")))
            else:
                self._place(item, self._homes.get(_identity(item), (*scope, str(index))))


def _roles(members: list[Unit], *, is_top: bool) -> tuple[dict[Unit, str], list[Listed]]:
    """The members that have a name of their own, and the lists that others form."""
    lists = list(parallel_lists(members, is_top=is_top))
    listed = {part for _, items in lists for item in items for part in (item, *item.parts)}
    free = [unit for unit in members if unit not in listed]
    names = name_by_place(members, _named(free), listed) if is_top else _named(free)
    lists += alternating_lists(free, names)
    listed = {item for _, items in lists for item in items}
    return {unit: name for unit, name in names.items() if unit not in listed}, lists


def _first(held: Unit | list[Unit]) -> Unit:
    return held if isinstance(held, Unit) else held[0]


def _labels(names: list[str], taken: set[str]) -> Iterator[str]:
    """Names that occur more than once are numbered."""
    totals, numbers = Counter(names), Counter[str]()
    for name in names:
        numbers[name] += 1
        label = f"{name}{numbers[name]}" if totals[name] > 1 else name
        while label in taken:
            label += "_"
        yield label


def _merged(units: Iterable[Unit]) -> Iterator[Unit]:
    """Those that have parts, at every depth."""
    pending = list(units)
    while pending:
        if (unit := pending.pop()).parts:
            pending += unit.parts
            yield unit


def _kind_of(unit: Unit) -> Hashable:
    if unit.kind == "layer":
        return unit.is_normed_layer
    return unit.name if unit.kind in ("part", "gate") else (unit.family, unit.kind in ("list", "loose"))


def _design(unit: Unit) -> Hashable:
    """The kinds of convolution that make a block what it is, whatever its activations and its options."""
    if unit.kind in ("gate", "branches"):
        return unit.kind
    path = unit.family if unit.kind in ("residual", "chain") else unit.path
    inner = {part.kind for part in unit.members()} if unit.kind == "group" else set[str]()
    is_composed = not inner.isdisjoint(("list", "residual", "group")) or unit.kind == "stage"
    if not isinstance(path, tuple) or is_composed or not unit.traits.isdisjoint(("softmax", "branches")):
        return None
    kinds = tuple(token[0] for token in path if isinstance(token, tuple) and token[0] in CONVOLUTION_KINDS)
    return kinds if len(kinds) > 1 else None


def _identity(unit: Unit) -> Hashable:
    """Equal for two calls of one module."""
    if "shared" not in unit.traits:
        return unit
    return unit.kind, unit.form(), tuple(weight for leaf in unit.leaves for weight in weights_of(leaf.last))


def _is_recurrence(unit: Unit) -> bool:
    """Whether it calls its layers over and over, as the steps of an unrolled loop do."""
    if "shared" not in unit.traits or "softmax" in unit.traits:
        return False
    layers = (leaf.last for leaf in unit.leaves if leaf.layers)
    return any(len(w.uses) > 2 for n in layers for w in weights_of(n)[:1])


def _only_wraps(residual: Unit) -> bool:
    """Whether it has no layers but those of its attention or its MLP."""
    return all(part.kind == "part" or part.is_light for part in residual.members())


def _named(members: list[Unit]) -> dict[Unit, str]:
    """The members of one module that have a name in it, less its number."""
    names = {unit: name for unit in members if (name := _name(unit))}
    if "conv" in names.values():  # plain convolutions count along with those that have a norm
        names = {u: names.get(u, "conv") for u in members if u in names or u.last.op == "Conv"}
    if len(names) > 1 and sum(name in (*_LISTS, "stage") for name in names.values()) > 1:
        return {unit: "stage" if name in _LISTS else name for unit, name in names.items()}
    return names


def _name(unit: Unit) -> str:
    if unit.name or not unit.parts:
        return unit.name
    members = list(unit.members())
    if unit.kind == "list":
        if not unit.parts[0].is_block and any(leaf.last.op == "Conv" for leaf in members[0].leaves):
            return "features"
        if _is_stage(members[0]):
            return "stages"
        is_dense = all(leaf.last.op != "Conv" for leaf in members[0].leaves)
        return "layers" if is_dense or _name(unit.parts[0]) == "layer" else "blocks"
    if _is_stage(unit):
        return "stage"
    if only_looks_up(unit):
        return "embeddings"
    has_core = any(part.kind == "residual" and _only_wraps(part) for part in (unit, *members))
    return "layer" if has_core and "softmax" in unit.traits else "block" if unit.is_block else ""


def _is_stage(unit: Unit) -> bool:
    holds_list = unit.kind in ("group", "stage") and any(part.kind == "list" for part in unit.members())
    return holds_list and (unit.kind == "stage" or bool(unit.traits & {"up", "down"}))

"""Names for constructor arguments, from the part that each plays."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from unonnx.emit.classes.columns import Column
from unonnx.emit.classes.slots import Slot
from unonnx.emit.language import Language
from unonnx.emit.syntax.identifiers import ORDINALS, Namespace, identifier, singular, snake_case

_LONGEST_STEM = 12
_ROLES = ("inout", "in", "out")
_VAGUE = re.compile(
    r"(in_|out_|num_|hidden_|embedding_)?(channels|features|dim|size)|normalized_shape|groups"
)


class Ports:
    """The sizes of a module's tensors: "in" for its main input, "out", or another parameter's name."""

    def __init__(self, sizes: list[tuple[str, Column]], main_widths: list[Column]) -> None:
        self.sizes = sizes
        self.main_widths = {width.key: width.name for width in main_widths}

    def role(self, column: Column) -> str:
        if column.kind not in ("width", "size"):
            return ""
        roles = [role for role, size in self.sizes if size.key == column.key]
        return "inout" if {"in", "out"} <= set(roles) else next(iter(roles), "")

    def rank(self, column: Column) -> int:
        if column.key in self.main_widths:
            return -1
        role = self.role(column)
        return _ROLES.index(role) if role in _ROLES else len(_ROLES)

    def place(self, column: Column) -> int:
        """Widths are listed in the order in which the data has them, and then those of other inputs."""
        role, roles = self.role(column), {role for role, _ in self.sizes}
        is_first_width = column.key == next(iter(self.main_widths), None)
        if column.kind != "width" or (is_first_width and "in" not in roles):
            return 0
        return {"inout": 0, "in": 0, "": 1, "out": 2}.get(role, 3)


def name_arguments(columns: list[Column], ports: Ports, language: Language, taken: set[str]) -> None:
    namespace = Namespace(language.reserved | language.reserved_members)
    namespace.taken |= taken
    wishes = {column: list(_wishes(column, columns, ports)) for column in columns}
    claims = Counter(own[0] for own in wishes.values())
    for column, (best, *others) in wishes.items():
        # Of two strides neither is the stride, but the most used inner width is still the hidden one.
        is_disputed = claims[best] > 1 and column.kind != "width"
        rivals = [own for rival, own in wishes.items() if rival is not column and own[0] == best]
        names = [name for name in others if not is_disputed or not any(name in own for own in rivals)]
        earlier = sum(own[0] == best and rival.order < column.order for rival, own in wishes.items())
        names[:0] = [] if is_disputed else [best]
        names += [f"{ordinal}_{best}" for ordinal in ORDINALS[earlier:]]
        column.name = namespace.unique(next(filter(namespace.is_free, names), best))


def _wishes(column: Column, columns: list[Column], ports: Ports) -> Iterator[str]:
    """From the best name to the worst."""
    slots, role = column.slots, ports.role(column)
    if column.key in ports.main_widths:
        yield ports.main_widths[column.key]
    is_width = column.kind == "width" and not all(slot.name.endswith("groups") for slot in slots)
    names = sorted((slot.name for slot in slots), key=lambda name: (name == "size", name.endswith("padding")))
    plain = names[0]  # a padding follows from what it equals
    is_stored = any(slot.owner for slot in slots)
    if not is_width and not (role and is_stored and plain == "size"):
        if plain == "size" and not is_stored:  # one that a shape has twice is the side of a square
            plain = "resolution" if len({slot.siblings for slot in slots}) < len(slots) else "length"
        if plain == "padding" and not is_stored and isinstance(column.values[column.rows[0]], tuple):
            plain = "pads"
        owned = [f"{_stem(slot)}_{plain}" for slot in slots if slot.owner]
        yield from owned[:1] if plain == "size" else ()
        yield plain
        yield from ["act"] if plain == "activation" else ()
        yield from _by_axis(column, columns, plain)
        yield from owned[:1]
        return
    is_image = any(slot.name.endswith("channels") for other in columns for slot in other.slots)
    if flat := sum(slot.name.endswith(("in_features", "out_features", "dim")) for slot in slots):
        is_image = sum(slot.name.endswith("channels") for slot in slots) > flat
    noun = "channels" if is_image else "dim"
    has_both = {"in", "out"} <= set(map(ports.role, columns))
    if role == "inout" or (role == "in" and not has_both and not all(s.name[:3] == "in_" for s in slots)):
        yield noun
    is_first = not role and all(slot.name.startswith("in_") and not slot.method for slot in slots)
    if is_first and column.order == 0 and "in" not in map(ports.role, columns):
        yield f"in_{noun}"  # of tensors that are joined on their way in
    if role:
        yield f"{'in' if role == 'inout' else role}_{noun}"
    yield from (slot.name for slot in slots if slot.kind == "width" and not _VAGUE.fullmatch(slot.name))
    owned = [f"{_stem(slot)}_{noun}" for slot in slots if slot.owner]
    is_passed_on = {"in", "out"} <= {slot.name.partition("_")[0] for slot in slots}
    if sum(slot.owner == slots[0].owner for other in columns for slot in other.slots[:1]) > 2:
        owned = [f"inner_{noun}"]  # a field that takes most of the arguments says nothing of this one
    if not ports.sizes and not (is_passed_on and slots[0].owner != slots[-1].owner):
        yield noun if is_passed_on and sum(other.kind == "width" for other in columns) == 1 else slots[0].name
    is_final = all(
        slot.name.startswith("out_") for slot in slots
    )  # no layer takes it in, so it is not hidden
    if not column.is_full or (
        len(set(owned)) == 1 and (is_final or _has_busier_rival(column, columns, ports))
    ):
        yield from owned[:1]
    yield f"hidden_{noun}"
    yield from owned


def _has_busier_rival(column: Column, columns: list[Column], ports: Ports) -> bool:
    inner = (other for other in columns if other.kind == "width" and not ports.role(other))
    return any(len(other.slots) > len(column.slots) for other in inner)


def _by_axis(column: Column, columns: list[Column], name: str) -> Iterator[str]:
    """For a layer that takes one setting for each of two axes."""
    calls = {slot.siblings for slot in column.slots if slot.siblings is not None}
    pair = [c for c in columns if any(s.siblings in calls and s.name == name for s in c.slots)]
    if len(pair) == 2 and column.kind == "window":
        order = [slot for call in calls for slot in column.slots if slot.siblings is call]
        yield f"{'horizontal' if order[0].position % 2 else 'vertical'}_{name}"


def _stem(slot: Slot) -> str:
    stem = singular(snake_case(identifier(slot.owner, "layer")))
    return stem if len(stem) <= _LONGEST_STEM else stem.rpartition("_")[2]

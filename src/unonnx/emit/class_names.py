"""Names for classes: the exporter's, or else from the attributes that hold their instances."""

from __future__ import annotations

import re
from collections import Counter

from unonnx.emit.context import Unit
from unonnx.emit.identifiers import Namespace, camel_case, identifier, singular
from unonnx.emit.program import ClassDef
from unonnx.structure.tree import Member

_CONTAINERS = {"Sequential", "ModuleList", "ModuleDict", "Module"}


def name_classes(unit: Unit, classes: list[ClassDef]) -> None:
    namespace = Namespace(unit.language.reserved)
    classes[-1].name = namespace.claim("Model")
    wishes = {definition: _class_names(unit, definition) for definition in classes[:-1]}
    # The class with the most instances has the first claim on a name.
    for definition in sorted(wishes, key=lambda d: -len(d.instances)):
        free = [name for name in wishes[definition] if namespace.is_free(name)]
        definition.name = namespace.claim((free or wishes[definition])[0], "")


def _class_names(unit: Unit, definition: ClassDef) -> list[str]:
    given = unit.model.class_names.get(definition.instances[0].path, "")
    names = [camel_case(identifier(given, "Block"))] if given and given not in _CONTAINERS else []
    # The name that most instances go by.
    path = Counter(_words(instance) for instance in definition.instances).most_common(1)[0][0]
    own = camel_case(path[-1] if len(path[-1]) > 2 else "block")
    outer = [camel_case(word) + own for word in reversed(path[:-1]) if word != path[-1]]
    return [*names, own, *outer[:2], f"{own}Block"]


def _words(member: Member) -> tuple[str, ...]:
    words: list[str] = []
    for name in member.path:
        if name.isdigit() and words:
            words[-1] = singular(words[-1])
        else:
            words.append(re.sub(r"_?\d+$", "", identifier(name, "block")) or "block")
    return tuple(words)

"""Names for classes and methods: the exporter's, or the attributes' that hold them, or what they are."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import filterfalse
from string import ascii_uppercase

from unonnx.emit.classes.anatomy import Anatomy, chain_name
from unonnx.emit.member_paths import SELF
from unonnx.emit.naming.origins import Origins
from unonnx.emit.program import ClassDef, Method
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import statements, subtrees
from unonnx.emit.syntax.identifiers import ORDINALS, Namespace, camel_case, identifier, singular, snake_case
from unonnx.ir.graph import Value
from unonnx.structure.tree import Member

_CONTAINERS = {"Sequential", "ModuleList", "ModuleDict", "Module"}
_PLAIN = {"block", "layer", "stage", "module", "net", "network", "model", "branch", "features", "body"}
_OPERATORS = {"conv", "lstm", "gru", "linear", "relu", "pool"}
_SHORTEST_WORD = 3


def _given_name(shared: SharedState, module: Member) -> str:
    name = shared.model.class_names.get(module.path, "")
    return "" if not name or name in _CONTAINERS else camel_case(identifier(name, "Block"))


def are_told_apart(shared: SharedState, one: Member, other: Member) -> bool:
    """Whether the author has different words for them, such as a downsampler and an upsampler."""
    if one.design and other.design and one.design != other.design:
        return True
    if _given_name(shared, one) or _given_name(shared, other):
        return _given_name(shared, one) != _given_name(shared, other)
    words = [_word(module) for module in (one, other)]
    is_telling = all(len(word) >= _SHORTEST_WORD and word not in _PLAIN | _OPERATORS for word in words)
    return is_telling and not _common_word(words)


def name_classes(shared: SharedState, variants: dict[ClassDef, list[Member]]) -> None:
    """`variants` has the instances of each class that differ. The last class is the model's."""
    classes = list(variants)
    positions = {definition: position for position, definition in enumerate(classes)}
    namespace = Namespace(shared.language.reserved | {"Self"})
    classes[-1].name = namespace.unique("Model")
    rivals: dict[str, list[_Class]] = defaultdict(list)
    authors = set(shared.model.class_names.values())
    for definition in classes[:-1]:
        described = _Class(shared, definition, variants[definition], authors)
        rivals[described.name].append(described)
    # No class takes, as its second choice, the name that another would have.
    firsts = {name: namespace.is_free(name) for name in rivals}
    namespace.taken |= rivals.keys()
    for name, group in rivals.items():
        # The plainest class has the first claim on a name.
        group.sort(key=lambda c: (len(c.traits), len(c.definition.fields), -len(c.definition.instances)))
        known = {c.definition for c in group}
        group.sort(key=lambda c: not known.isdisjoint(_wrapped(c.definition)))
        tally = _Tally(group)
        left = [c for c in group if len(group) == 1 or not _take(c, c.telling_names(tally), namespace)]
        if len(left) == 2 and _take(left[0], left[0].telling_names(tally, must_yield=True), namespace):
            del left[0]
        if len(left) == 1 and firsts[name]:
            left[0].definition.name = name
            continue
        for described in sorted(left, key=lambda c: positions[c.definition]):
            lettered = (f"{name}{letter}" for letter in ascii_uppercase)
            if not _take(described, lettered if firsts[name] else [f"{name}Module", *lettered], namespace):
                described.definition.name = namespace.unique(name, "")


def _take(described: _Class, wishes: Iterator[str] | Sequence[str], namespace: Namespace) -> bool:
    name = next(filter(namespace.is_free, wishes), "")
    described.definition.name = name and namespace.unique(name)
    return bool(name)


class _Class:
    def __init__(
        self, shared: SharedState, definition: ClassDef, variants: list[Member], known: set[str]
    ) -> None:
        """`known` are the names of the author's classes."""
        self.definition, self.sink = definition, shared.model.graph.sink
        self.known = known
        self.anatomies = list(map(Anatomy, variants))
        self.largest = max(self.anatomies, key=lambda anatomy: len(anatomy.nodes))
        self.kind = chain_name(self.anatomies) or self.largest.kind()
        traits = [anatomy.traits() for anatomy in self.anatomies]
        self.traits = [word for word in traits[0] if all(word in own for own in traits)]
        self.is_named_by_author = bool(given := _given_name(shared, definition.instances[0]))
        if definition.instances[0].is_list:
            self.kind = self.name = _sequence_name(definition)
        else:
            self.name = given or self._own_name()

    def _own_name(self) -> str:
        instances = self.definition.instances
        word = _common_word(list(map(_word, instances)))
        if word == "model" and len(instances) == 1:
            return "Network"
        if word == "self":
            return f"Self{camel_case(_owner_word(instances[0])) or self.kind or 'Block'}"
        last = word.rpartition("_")[2]
        is_untrue = last in _OPERATORS and not self.largest.has(last)
        is_plain = word in _PLAIN or word in _OPERATORS or len(word) < _SHORTEST_WORD or is_untrue
        if not is_plain:
            return camel_case(word)
        if word == "branch" and not self.largest.chain:
            return "Branch"
        if self.kind and not (word in ("layer", "block") and self.kind == "TransformerBlock"):
            return "Stage" if word == "stage" and self.largest.holds_blocks else self.kind
        if word in ("block", "") and self.largest.holds_blocks and self.largest.is_strided:
            return "Stage"
        if word in ("layer", "block", "stage", "branch", "features", "body") or (
            len(word) == 2 and not is_untrue
        ):
            return camel_case(word)
        results = (value for function in instances[0].functions for value in function.outputs)
        if len(instances) == 1 and any(user is self.sink for value in results for user in value.users):
            return "Head"
        owner = _common_word([_list_word(module) for module in instances])
        is_telling = len(owner) >= _SHORTEST_WORD and owner not in _PLAIN | _OPERATORS
        return "Layer" if owner == "layer" else f"{camel_case(owner) if is_telling else ''}Block"

    def _qualified(self, word: str) -> str:
        """An author's names may begin with the model's: GptAttention becomes GptCrossAttention."""
        last = re.search(r"(?<=.)[A-Z][a-z]+$", self.name) if self.is_named_by_author else None
        stem = self.name[: last.start()] if last else ""
        is_shared = any(name != self.name and name.startswith(stem) for name in self.known)
        return stem + word + last[0] if last and is_shared else word + self.name

    @cached_property
    def owners(self) -> set[str]:
        return {_owner_word(module) for module in self.definition.instances}

    def telling_names(self, group: _Tally, *, must_yield: bool = False) -> Iterator[str]:
        """Names that tell it from others that would have its name. The first keeps that if it can."""
        fields = self.definition.fields
        if not group.definitions.isdisjoint(_wrapped(self.definition)):
            yield f"{self.name}Wrapper"
        if not self.kind and not group.definitions.isdisjoint(self.definition.held_classes()):
            yield f"{self.name}Stack"
        if self is group.first and not must_yield:
            return
        if self.kind and not self.is_named_by_author and group.kinds[self.kind] == 1:
            yield self.kind
        traits = [word for word in self.traits if group.traits[word] - 1 < (len(group.definitions) - 1) / 2]
        owner, *other_owners = self.owners
        is_own = not other_owners and owner and owner not in _PLAIN and group.owners[owner] == 1
        owners = [camel_case(owner)] if is_own else []
        # A part of a model is told by where it is, and a block that recurs by what it does.
        words = [*owners, *traits] if len(self.definition.instances) == 1 else [*traits, *owners]
        yield from (self._qualified(word) for word in words if word not in self.name)
        places = {_place_in_list(module) for module in self.definition.instances}
        by_presence = sorted(fields, key=lambda field: field.value.form == "optional")
        extra = [field.name for field in by_presence if group.fields[field.name] == 1]
        word = _without_numbers(extra[0]) if 0 < len(extra) < len(fields) else ""
        if word and group.field_words[word] == 1 and word not in _PLAIN | _OPERATORS:
            is_short = self.name == self.name.capitalize()
            yield (
                self._qualified(camel_case(singular(word)))
                if is_short
                else f"{self.name}With{camel_case(word)}"
            )
        if len(places) == 1 and len(group.definitions) == 2:
            yield from map(self._qualified, filter(None, places))


def _place_in_list(module: Member) -> str:
    if module.parent is None or not module.parent.is_list or len(module.parent.children) < 2:
        return ""
    return {"0": "First", str(len(module.parent.children) - 1): "Last"}.get(module.name, "")


def _sequence_name(definition: ClassDef) -> str:
    """From its layers: ConvRelu, or ConvAct if the activation is an argument."""
    words = []
    for entry in definition.fields[0].value.parts:
        for layer in entry.parts[0 if entry.form == "table" else 1].parts[:1]:
            name = layer.text.value.name if layer.form == "varying" else layer.text
            words.append(name if layer.form in ("varying", "attribute") else "Act")
    name = "".join(re.sub(r"\dd$", "", word).capitalize() for word in dict.fromkeys(words))
    return name if len(set(words)) > 1 else f"{name}Layer"


def _wrapped(definition: ClassDef) -> Iterator[ClassDef]:
    """The classes inside it, as long as each holds nothing but the next."""
    while len(definition.fields) == 1 and definition.fields[0].value.form == "new":
        yield (definition := definition.fields[0].value.text)


class _Tally:
    """How many of the classes that would have one name have each feature."""

    def __init__(self, group: list[_Class]) -> None:
        self.first, self.definitions = group[0], {c.definition for c in group}
        rivals = group if len(group) > 1 else []
        self.kinds = Counter(c.kind for c in rivals)
        self.traits = Counter(word for c in rivals for word in set(c.traits))
        self.owners = Counter(word for c in rivals for word in c.owners)
        self.fields = Counter(field.name for c in rivals for field in c.definition.fields)
        self.field_words = Counter(
            word for c in rivals for word in {_without_numbers(field.name) for field in c.definition.fields}
        )


@lru_cache(1024)
def _without_numbers(name: str) -> str:
    """`Mixed_5b` is "mixed", and `branch7x7_2` is "branch"."""
    words = (re.sub(r"\d.*", "", word) for word in identifier(name, "_").split("_"))
    return snake_case("_".join(filter(None, words)))


def _list_word(module: Member) -> str:
    """The name of the attribute that holds the module, or the list that it is in."""
    return _without_numbers(next(filterfalse(str.isdigit, reversed(module.path)), ""))


def _word(module: Member) -> str:
    """An item of `resnets` is a resnet, but one of `backbone` is no backbone."""
    word = _list_word(module)
    if not module.name.isdigit():
        return word
    if module.parent is not None and module.parent.name.isdigit():
        return "block"
    if not word or (word in ("layer", "block") and not module.path[-2][-1].isdigit()):
        return word or "layer"
    return singular(word) if singular(word) != word and word != "features" else ""


def _owner_word(module: Member) -> str:
    owner = module.parent
    while owner is not None and (owner.is_list or _word(owner) in _PLAIN | {""}):
        owner = owner.parent
    return "" if owner is None else _word(owner)


def _common_word(words: list[str]) -> str:
    """`then_branch` and `else_branch` are branches."""
    split = [word.split("_") for word in dict.fromkeys(words)]
    return "_".join(part for part in split[0] if all(part in other for other in split))


def method_name(method: Method, earlier: list[Method], origins: Origins) -> str:
    """For a module's further method: after its two results, or the first field that only it uses."""
    nouns = [origins.noun(result) if isinstance(result, Value) else "" for result in method.results.values()]
    if len(set(nouns)) == len(nouns) == 2 and all(nouns):
        return f"forward_{'_and_'.join(nouns)}"
    known = {name for other in earlier for name in _fields_used(other)}
    own = (snake_case(identifier(name, "layer")) for name in _fields_used(method) if name not in known)
    words = (word for word in own if len(word) >= _SHORTEST_WORD and not word[-1].isdigit())
    ordinal = ORDINALS[len(earlier)] if len(earlier) < len(ORDINALS) else len(earlier) + 1
    return f"forward_{next(words, ordinal)}"


def _fields_used(method: Method) -> list[str]:
    trees = (tree for s in statements(method.body) for value in s.values for tree in subtrees(value))
    return [tree.text for tree in trees if tree.form == "attribute" and tree.parts[0] is SELF]

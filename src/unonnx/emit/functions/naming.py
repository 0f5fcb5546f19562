"""Choosing each variable's name, so that a name is used again once its value is dead."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from heapq import heappop, heappush
from itertools import chain, count, takewhile

from unonnx.emit.functions.measures import room_in
from unonnx.emit.functions.stream import main_stream
from unonnx.emit.naming.origins import TELLING
from unonnx.emit.program import Method
from unonnx.emit.syntax.code import Block, Expr, Stmt, Var, subtrees
from unonnx.emit.syntax.identifiers import ORDINALS, Namespace, identifier, snake_case
from unonnx.ir.types import SequenceType

_LETTERS = ("x", "y", "z", "h")
_LAST_LETTERS = ("u", "v", "w", "t", "a", "b", "c", "d", "e", "g", "m", "p", "q", "r", "s")
_SHORT_LIFE = 5  # statements


class _Lifetimes:
    def __init__(self, method: Method, counts_declarations: bool) -> None:
        self.counts_declarations = counts_declarations
        self.starts = dict.fromkeys(method.parameters, 0)
        self.ends = dict(self.starts)
        self.read: set[Var] = set()
        self.copies: dict[Var, Var] = {}
        self.origins: dict[Var, Stmt] = {}
        self.mentions: dict[Var, list[Stmt]] = defaultdict(list)
        self.depths: dict[Stmt, int] = {}
        self.now = 0
        self._visit(method.body, 0)

    def _visit(self, block: Block, depth: int) -> set[Var]:
        touched: set[Var] = set()
        for statement in block:
            if statement.form == "declare" and not self.counts_declarations:
                continue
            self.now += 1
            entry, reads = self.now, statement.reads()
            self.read.update(reads)
            for variable in (*reads, *statement.targets):
                self.starts.setdefault(variable, entry)
                self.ends[variable] = entry
                self.mentions[variable].append(statement)
            self.depths[statement] = depth
            for target in statement.targets:
                self.origins.setdefault(target, statement)
                self.ends[target] = entry + 1 if len(statement.targets) > 1 or statement.blocks else entry
            if statement.form == "assign":
                pairs = zip(statement.targets, statement.values, strict=True)
                self.copies |= {t: v for t, v in pairs if isinstance(v, Var) and self.starts[t] == entry}
            inside = set(reads).union(*(self._visit(inner, depth + 1) for inner in statement.blocks))
            if statement.form in ("for", "while"):
                self.now += 1  # what was made before a loop and is used in it lives to its end
                self.ends |= {variable: self.now for variable in inside if self.starts[variable] < entry}
            touched |= inside | set(statement.targets)
        return touched


class _Numbered:
    """Names such as `x_2`. A busy one is not looked at again until its value is dead."""

    def __init__(self, reserved: Container[str], busy_until: Mapping[str, int]) -> None:
        self.reserved, self.busy_until = reserved, busy_until
        self.free: dict[str, list[int]] = defaultdict(list)  # heaps, for each stem
        self.busy: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self.unseen: dict[str, Iterator[int]] = defaultdict(lambda: count(2))

    def first(self, stem: str, now: int) -> str:
        """The one with the lowest number that is free. `now` never goes back."""
        free, busy = self.free[stem], self.busy[stem]
        while busy and busy[0][0] <= now:
            heappush(free, heappop(busy)[1])
        while True:
            number = heappop(free) if free else next(self.unseen[stem])
            if (name := f"{stem}_{number}") not in self.reserved:
                heappush(busy, (until := self.busy_until.get(name, 0), number))
                if until <= now:
                    return name


def name_variables(method: Method, reserved: Container[str], *, is_static: bool, is_entry: bool) -> None:
    names = _Names(method, reserved, is_static=is_static)
    names.name_parameters(is_entry=is_entry)
    for variable in names.lifetimes.starts:
        if variable not in method.parameters:
            names.name_local(variable, is_entry=is_entry)


class _Names:
    def __init__(self, method: Method, reserved: Container[str], *, is_static: bool) -> None:
        self.method, self.reserved = method, reserved
        self.lifetimes = lifetimes = _Lifetimes(method, is_static)
        # The characters that each line has to spare. A formatter lays out long lines of Rust well.
        self.room = {} if is_static else {s: room_in(s, depth) for s, depth in lifetimes.depths.items()}
        self.stream = main_stream(method)
        self.busy_until: dict[str, int] = {}
        self.numbered = _Numbered(reserved, self.busy_until)

    def name_parameters(self, *, is_entry: bool) -> None:
        given, namespace = self.method.parameters, Namespace(self.reserved)
        # Names that are valid as they stand go first, since callers pass inputs by name.
        for variable in sorted(given, key=lambda v: getattr(given[v], "name", "") != v.hints[0]):
            # The model's own inputs keep their names, even if that takes an underscore.
            stem = variable.hints[0]
            wishes = variable.hints if is_entry else chain(variable.hints[:1], self._wishes(variable, None))
            wish = next(filter(namespace.is_free, wishes), "")
            name = namespace.unique(wish or (stem if is_entry else self.numbered.first(stem, 0)))
            self.method.names[variable], self.busy_until[name] = name, max(1, self.lifetimes.ends[variable])

    def name_local(self, variable: Var, *, is_entry: bool) -> None:
        names, lifetimes = self.method.names, self.lifetimes
        if variable not in lifetimes.read:
            names[variable] = "_"
            return
        source, start = lifetimes.copies.get(variable), lifetimes.starts[variable]
        if is_entry and source in self.method.parameters and variable.mutable and variable.hints[0] == "x":
            source = None  # after a few layers, `images` are no images
        copied = [names[source]] if source is not None and source in names else []
        wishes = chain(copied, self._wishes(variable, lifetimes.origins.get(variable)))
        free = (n for n in wishes if n not in self.reserved and self.busy_until.get(n, 0) <= start)
        name = next(free, "") or self.numbered.first(variable.hints[0], start)
        names[variable], self.busy_until[name] = name, lifetimes.ends[variable]
        for statement in lifetimes.mentions[variable] if self.room else ():
            self.room[statement] -= len(name) - len(variable.hints[0])

    def _fits(self, variable: Var, name: str) -> bool:
        """Whether the name breaks no line."""
        mentions = Counter(self.lifetimes.mentions[variable] if self.room else ())
        return all(
            self.room[s] >= count * (len(name) - len(variable.hints[0])) for s, count in mentions.items()
        )

    def _wishes(self, variable: Var, origin: Stmt | None) -> Iterator[str]:
        """From the best name to the worst. A number tells nothing, so it comes after all of these."""
        hints, stem = variable.hints, variable.hints[0]
        operands = [self.method.names.get(read, "") for read in origin.reads()] if origin else []
        if variable.kind == "value" and not set(hints).isdisjoint(_LETTERS):
            yield from self._plain_wishes(variable, operands)
        else:
            # The next state of `other_cos` keeps that name.
            yield from (name for name in _counted(stem) if name in operands and stem not in operands)
            yield from hints
        if origin is not None and origin.form == "for":
            yield f"current_{stem}"
        if variable.kind == "value" and not isinstance(variable.type, SequenceType):
            yield from (f"other_{hint}" for hint in hints if hint.endswith(stem))
        source = _source(origin.values[0]) if origin and origin.form in ("assign", "unpack") else ""
        yield from [f"{source}_{stem}"] if source and self._fits(variable, f"{source}_{stem}") else ()
        yield from _counted(stem)

    def _plain_wishes(self, variable: Var, operands: list[str]) -> Iterator[str]:
        """Only the main stream is `x`. What lives long has a word, and no word is used for two things."""
        hints = variable.hints
        yield from takewhile(lambda hint: hint not in _LETTERS, hints)
        # A result that is only handed on is no longer the stream.
        if [statement.form for statement in self.lifetimes.mentions[variable]] == ["unpack", "return"]:
            yield from (hint for hint in takewhile("y".__ne__, hints[1:]) if self._fits(variable, hint))
        is_main = variable in self.stream
        yield from ["x"] if "x" in hints and (is_main or operands[:1] == ["x"] == operands[-1:]) else ()
        words = [hint for hint in hints if hint not in _LETTERS and self._fits(variable, hint)]
        yield from (word for word in words if "y" in hints and hints.index(word) < hints.index("y"))
        yield from (name for name in operands if name in words)
        fresh = [word for word in words if word not in self.busy_until]
        made = [word for word in fresh if not word.endswith("_out")]
        telling = [word for word in words if word in TELLING]
        others = [name for word in telling if self._fits(variable, name := f"other_{word}")]
        yield from telling
        if self.lifetimes.ends[variable] - self.lifetimes.starts[variable] > _SHORT_LIFE:
            yield from (*others, *made)
        yield from (name for name in operands if name in _LETTERS[1:] or name in _LAST_LETTERS)
        yield from ("y", "z", *made, *others, "h", *fresh, *_LAST_LETTERS)


def _counted(stem: str) -> Iterator[str]:
    return (f"{word}_{stem}" for word in ("other", *ORDINALS[2:]))


def _source(value: Expr) -> str:
    """The attribute of the module that a value comes from."""
    fields = (t for t in subtrees(value) if t.form == "attribute" and t.parts[0].text == "self")
    found = next((tree for tree in fields if tree.parts[0].form == "name"), None)
    return "" if found is None else snake_case(identifier(found.text, "layer"))

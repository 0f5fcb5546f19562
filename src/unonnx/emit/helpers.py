"""Helpers: functions in a target's own language, of which a result gets only those that it uses."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from unonnx.errors import UnonnxError
from unonnx.structure.schedule import post_order


@dataclass(frozen=True)
class Definition:
    source: str
    names: Iterable[str] = field(compare=False)  # every name that it mentions


Parser = Callable[[str], dict[str, Definition]]


@dataclass(frozen=True)
class Helpers:
    """The definitions in the files that match `pattern`, and those of plug-ins, in one namespace."""

    pattern: Path
    parse: Parser
    parse_own: Parser | None = None  # a quicker one, for those files
    added: dict[str, Definition] = field(default_factory=dict)

    def copy(self) -> Helpers:
        return replace(self, added=dict(self.added))

    @property
    def known(self) -> dict[str, Definition]:
        return _read(self.pattern, self.parse_own or self.parse) | self.added

    def sources(self, used: Iterable[str]) -> list[str]:
        """The used definitions, each after those that it mentions."""
        known = self.known
        needed = post_order(used, lambda name: [other for other in known[name].names if other in known])
        return [known[name].source for name in needed]

    def add(self, text: str) -> tuple[str, str]:
        """The name and the source of the last definition. One whose name is taken gets another."""
        known = self.known
        for old, definition in self.parse(text).items():
            if old in known and not definition.source.startswith(("import ", "from ")):
                new = old
                while new in known:
                    new = f"custom_{new}" if new.islower() else f"CUSTOM_{new}"
                is_called = r"(?=[(<]|::<)" if old.islower() else ""
                text = re.sub(rf"(?<![.\w])(?<!::){old}\b{is_called}", new, text)
        if not (own := self.parse(text)):
            raise UnonnxError("the plug-in's code has no function")
        for key, definition in own.items():
            if key not in known:
                self.added[key] = definition
            elif _meaning(known[key].source) != _meaning(definition.source):
                raise UnonnxError(f"the plug-in has `{definition.source}`, but {key} is taken in ops")
        return list(own)[-1], list(own.values())[-1].source


@cache
def _read(pattern: Path, parse: Parser) -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    for path in sorted(pattern.parent.glob(pattern.name)):
        for name, definition in parse(path.read_text(encoding="utf-8")).items():
            assert found.setdefault(name, definition) == definition, f"two helpers are called {name}"
    return found


def _meaning(line: str) -> str:
    return re.sub(r"^from (\S+) import ", r"import \1.", line).partition(" as ")[0]

"""Helpers: functions in a target's own language, of which a result gets only those that it uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from unonnx.structure.schedule import post_order


@dataclass(frozen=True)
class Definition:
    source: str
    names: tuple[str, ...]  # every name that it mentions


def read_definitions(
    paths: Iterable[Path], parse: Callable[[str], dict[str, Definition]]
) -> dict[str, Definition]:
    """The definitions of all files, which share one namespace."""
    found: dict[str, Definition] = {}
    for path in sorted(paths):
        for name, definition in parse(path.read_text(encoding="utf-8")).items():
            assert found.setdefault(name, definition) == definition, f"two helpers are called {name}"
    return found


def needed_sources(known: Mapping[str, Definition], used: Iterable[str]) -> list[str]:
    """The used definitions, each after those that it mentions."""
    needed = post_order(used, lambda name: [other for other in known[name].names if other in known])
    return [known[name].source for name in needed]

"""Assembling ops.py from the helpers that a model uses."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from unonnx.structure.schedule import post_order


@dataclass(frozen=True)
class Definition:
    source: str
    names: tuple[str, ...]  # every name that it mentions


def definitions_in(text: str) -> dict[str, Definition]:
    """The top-level functions, constants and imports of a file, less imports of other helpers."""
    lines, found = text.splitlines(), {}
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            if module is None or not module.startswith(("unonnx", "__future__")):
                for alias in node.names:
                    source = (
                        f"from {module} import {ast.unparse(alias)}"
                        if module
                        else f"import {ast.unparse(alias)}"
                    )
                    found[alias.asname or alias.name] = Definition(source, ())
        elif isinstance(node, ast.FunctionDef | ast.Assign):
            first = min([node.lineno, *(d.lineno for d in getattr(node, "decorator_list", ()))])
            names = tuple(dict.fromkeys(n.id for n in ast.walk(node) if isinstance(n, ast.Name)))
            name = node.name if isinstance(node, ast.FunctionDef) else ast.unparse(node.targets[0])
            local = {n.arg for n in ast.walk(node) if isinstance(n, ast.arg)}
            local |= {
                n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
            }
            source = "\n".join(lines[first - 1 : node.end_lineno])
            found[name] = Definition(source, tuple(n for n in names if n not in local))
    return found


@cache
def definitions() -> dict[str, Definition]:
    """All helpers share one namespace. Plug-ins add to it."""
    found: dict[str, Definition] = {}
    for path in sorted(Path(__file__).with_name("helpers").glob("*.py")):
        for name, definition in definitions_in(path.read_text(encoding="utf-8")).items():
            assert found.setdefault(name, definition) == definition, f"two helpers are called {name}"
    return found


def ops_source(used: Iterable[str]) -> str:
    known = definitions()
    needed = post_order(used, lambda name: [other for other in known[name].names if other in known])
    sources = [known[name].source for name in needed]
    imports = [source for source in sources if source.startswith(("import ", "from "))]
    groups = [
        sorted(
            (line for line in imports if ("torch" in line) == is_torch),
            key=lambda line: (line[0] == "f", line),
        )
        for is_torch in (False, True)
    ]
    return "\n\n".join([*map("\n".join, groups), *(source for source in sources if source not in imports)])
